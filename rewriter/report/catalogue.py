"""What the rules cover: for `--list-rules`, and as the page docs/operators.md."""

from collections.abc import Iterator

from ..authoring.registry import BUILT_IN, Registry
from ..authoring.rule import Rule
from ..options import Options
from .text import grouped, printable, table


def _limits(rules: list[Rule]) -> str:
    notes = [rule.limits for rule in rules]
    notes += [f"for opset {rule.until} and below" for rule in rules if rule.until]
    notes += ["random, so reported as unchecked" for rule in rules if rule.random]
    return "; ".join(dict.fromkeys(filter(None, notes)))


def listing(options: Options) -> str:
    registry = Registry(options.rules, options.skip)
    rows = [("operator", "rule", "limits")]
    for operator, rules in sorted(registry.rules.items()):
        rows.append((operator, ", ".join(dict.fromkeys(rule.name for rule in rules)), _limits(rules)))
    rows += dict.fromkeys(("(several nodes)", pattern.name, pattern.rule.limits) for pattern in registry.patterns)
    summary = f"{len(registry.rules)} operators; targets: {', '.join(sorted(registry.targets))}"
    return "\n".join(map(printable, (*table(rows), "", summary)))


def markdown() -> str:
    return "\n".join(_page(Registry())) + "\n"


def _page(registry: Registry) -> Iterator[str]:
    rules = [rule for found in registry.rules.values() for rule in found if rule.module.startswith(BUILT_IN)]
    operators = {rule.operator for rule in rules}
    yield "# Operators\n"
    yield "Generated from the registry by `python -m rewriter.report.catalogue > docs/operators.md`.\n"
    yield (
        f"The built-in rules cover {len(operators)} operator names, {sum(it.startswith('aten::') for it in operators)} "
        "of them PyTorch's, shown here without `aten::`. In-place spellings such as `add_` take the same rule. A rule "
        "works with dynamic sizes unless its limits say otherwise. An argument that it does not handle is refused."
    )
    for family in sorted(grouped(rules, lambda rule: rule.module), key=lambda group: group[0].module):
        yield f"\n## {family[0].module.removeprefix(BUILT_IN + '.').replace('.', ': ').replace('_', ' ')}\n"
        by_operator = sorted(grouped(family, lambda rule: rule.operator), key=lambda group: group[0].operator)
        for same in sorted(grouped(by_operator, _limits), key=lambda group: bool(_limits(group[0]))):
            names = ", ".join(f"`{group[0].operator.removeprefix('aten::')}`" for group in same)
            yield f"- {names}: {_limits(same[0])}" if _limits(same[0]) else f"- {names}"
    yield "\n## Patterns\n"
    yield from dict.fromkeys(
        f"- `{it.name}`: {it.rule.limits}" for it in registry.patterns if it.rule.module.startswith(BUILT_IN)
    )


if __name__ == "__main__":
    print(markdown(), end="")
