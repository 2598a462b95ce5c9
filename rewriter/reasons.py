"""Why a node was not rewritten, as types. Code branches on the type, and the text for the user is made from it."""

from collections.abc import Iterable

from .errors import Unsupported


class Mismatch(Unsupported):
    """The arguments are not of the form that this rule takes; another overload may."""


class Illegal(Unsupported):
    """The target does not allow the node."""

    def __init__(self, op_type: str, why: str) -> None:
        super().__init__(f"{op_type}: {why}")
        self.op_type, self.why = op_type, why


class Avoided(Illegal):
    """The runtime failed on a node of this signature. Unless that `is_firm`, it stays if nothing can replace it."""

    def __init__(self, op_type: str, why: str, is_firm: bool) -> None:
        super().__init__(op_type, why)
        self.is_firm = is_firm


class NeedsOpset(Unsupported):
    """The rule would work at another opset: a newer one, or an older one for which there is a kernel."""

    def __init__(self, what: str, opset: int) -> None:
        super().__init__(f"{what} needs opset {opset}", way_out=f"pass --opset {opset}, or let the opset be chosen")
        self.what, self.opset = what, opset


class NeedsStaticSize(Unsupported):
    """The rule would work if a size were known now."""

    way_out = "export the model with that size fixed"


class NoRule(Unsupported):
    def __init__(self) -> None:
        super().__init__("no rule takes this operator", way_out="write one, and pass it with --rules")


class RuleSkipped(Unsupported):
    def __init__(self) -> None:
        super().__init__("its rule was turned off", way_out="drop it from --skip")


class RuleRaised(Unsupported):
    """A rule's code failed. That blocks the node, even where it could have stayed."""

    def __init__(self, rule: str, failure: str) -> None:
        super().__init__(f"the rule {rule} raised {failure}")


class FollowsBlocked(Unsupported):
    def __init__(self) -> None:
        super().__init__("it follows a blocked node, so its input types are unknown", way_out="")


class Several(Unsupported):
    """The reasons of several candidates for one node, each said once."""

    def __init__(self, reasons: Iterable[Unsupported]) -> None:
        flat = [part for it in reasons for part in (it.parts if isinstance(it, Several) else [it])]
        self.parts: list[Unsupported] = list({str(part): part for part in flat if any(part.args)}.values())
        super().__init__("; ".join(map(str, self.parts)))
        self.way_out = next((part.way_out for part in self.parts if part.way_out is not None), None)


class NoOtherForm(Several):
    """A standard node that may not stay: why not, and what its other forms lack."""

    def __init__(self, op_type: str, reasons: Iterable[Unsupported], has_rules: bool) -> None:
        super().__init__(reasons)
        lacking: dict[str, dict[str, None]] = {}
        texts = []
        for part in self.parts:
            if isinstance(part, Illegal) and part.op_type != op_type:
                lacking.setdefault(part.why, {})[part.op_type] = None
            else:
                texts.append(str(part))
        texts += [f"its other forms need {' or '.join(op_types)} ({why})" for why, op_types in lacking.items()]
        if not has_rules and not lacking:
            texts.append("no rule gives it another form")
        elif lacking and self.way_out is None:
            self.way_out = "allow one of these operators, or pass a rule of your own with --rules"
        self.args = ("; ".join(texts),)
