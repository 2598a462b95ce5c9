"""What the check has established so far, over all input sets."""

from dataclasses import dataclass, field

import onnx_ir as ir

from ..record import Comparison


class Different(Exception):
    """The rewritten model does not do what the original does. `rule` is the one at fault, if one is."""

    def __init__(self, comparison: Comparison, rule: str | None = None) -> None:
        super().__init__(comparison.problem)
        self.comparison, self.rule = comparison, rule


@dataclass
class Findings:
    agreed: dict[ir.Node, Comparison] = field(default_factory=dict)
    doubts: dict[ir.Node, tuple[str, str]] = field(default_factory=dict)  # why it is not shown, and the way out
    choices: set[str] = field(default_factory=set)  # rules whose results differ from the reference's, yet are right

    def record(self, node: ir.Node, comparison: Comparison) -> None:
        if node not in self.agreed or comparison.share > self.agreed[node].share:
            self.agreed[node] = comparison
