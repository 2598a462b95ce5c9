"""What the rules cover, for `--list-rules`."""

from ..authoring.registry import Registry
from ..authoring.rule import Rule
from ..options import Options
from .text import printable, table


def limits_of(rules: list[Rule]) -> str:
    notes = [rule.limits for rule in rules]
    notes += [f"for opset {rule.until} and below" for rule in rules if rule.until]
    notes += ["random, so reported as unchecked" for rule in rules if rule.random]
    return "; ".join(dict.fromkeys(filter(None, notes)))


def listing(options: Options) -> str:
    registry = Registry(options.rules, options.skip)
    rows = [("operator", "rule", "limits")]
    for operator, rules in sorted(registry.rules.items()):
        rows.append((operator, ", ".join(dict.fromkeys(rule.name for rule in rules)), limits_of(rules)))
    rows += dict.fromkeys(("(several nodes)", pattern.name, pattern.rule.limits) for pattern in registry.patterns)
    for flag, by_operator in (("--optimize", registry.clean_ups), ("--tune", registry.forms)):
        rows += dict.fromkeys((f"(with {flag})", it.name, it.limits) for rules in by_operator.values() for it in rules)
    summary = f"{len(registry.rules)} operators; targets: {', '.join(sorted(registry.targets))}"
    return "\n".join(map(printable, (*table(rows), "", summary)))
