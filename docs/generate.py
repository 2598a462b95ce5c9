"""Writes the manual's generated tables from the code: `python docs/generate.py`.

Each stands between `<!-- generated: NAME -->` and `<!-- end -->`. A test fails when one is out of date.
"""

import re
from pathlib import Path

from rewriter import cli
from rewriter.authoring.registry import BUILT_IN, Registry
from rewriter.check.allowances import Allowance
from rewriter.report.catalogue import limits_of
from rewriter.report.text import grouped

BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
MOST_NAMES = 100  # of operators in one cell


def heading(*titles):
    return [row(*titles), "|---" * len(titles) + "|"]


def row(*cells):
    return f"| {' | '.join(cells)} |"


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def flags():
    for group in cli._parser()._action_groups:
        if group.description:
            yield from heading(group.title[0].upper() + group.title[1:], "")
            for action in group._group_actions:
                usage = f"{action.option_strings[0]} {action.metavar or ''}".strip()
                is_repeated = type(action).__name__ in ("_AppendAction", "_ExtendAction")
                meaning = re.sub(r"--[a-z-]+", r"`\g<0>`", action.help)
                yield row(f"`{usage}`", f"{meaning}. May be repeated" if is_repeated else meaning)
            yield ""


def allowances():
    yield from heading("Allowance", "What it lets pass")
    yield from (row(f"`{it.label}`", it.value) for it in Allowance)


def operators():
    registry = Registry()
    rules = [rule for found in registry.rules.values() for rule in found if rule.module.startswith(BUILT_IN)]
    for family in sorted(grouped(rules, lambda rule: rule.module), key=lambda group: group[0].module):
        title = family[0].module.removeprefix(f"{BUILT_IN}.").replace(".", ": ").replace("_", " ")
        yield f"## {title}\n"
        by_operator = sorted(grouped(family, lambda rule: rule.operator), key=lambda group: group[0].operator)
        for alike in sorted(grouped(by_operator, limits_of), key=lambda group: bool(limits_of(group[0]))):
            names = code(group[0].operator.removeprefix("aten::") for group in alike)
            limits = limits_of(alike[0])
            yield f"- {names}: {limits}" if limits else f"- {names}"
        yield ""
    yield "## Patterns\n"
    patterns = [it for it in registry.patterns if it.rule.module.startswith(BUILT_IN)]
    yield from dict.fromkeys(f"- `{it.name}`: {it.rule.limits}" for it in patterns)


def targets():
    for name, target in sorted(Registry().targets.items()):
        limits = [(it, "always") for it in target.limits] + [(it, "when not asked") for it in target.table]
        if not limits:
            continue
        yield f"## `{name}`\n"
        yield f"For {target.version}. Source: {target.source}.\n" if target.source else f"For {target.version}.\n"
        yield from heading("Operators", "Why", "Applies")
        for limit, applies in limits:
            names = sorted(limit.op_types.split())
            yield row(code(names) if len(names) <= MOST_NAMES else "most", limit.why, applies)
        yield ""


TABLES = {it.__name__: it for it in (flags, allowances, operators, targets)}


def filled(text):
    def block(match):
        start, name, end = match.groups()
        return start + "\n" + "\n".join(TABLES[name]()).strip() + "\n\n" + end

    return BLOCK.sub(block, text)


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
