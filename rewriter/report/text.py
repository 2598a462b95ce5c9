"""The report as a few lines for a terminal."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from ..record import Blocker, Comparison, Precision, Report, Rewritten, Summary
from .precision import facts, operators_of
from .quoting import quoted
from .speed import choice_text, latency_facts, tuning_summary

_LISTED, _BLOCKED_LISTED = 5, 3
Item = TypeVar("Item")


def printable(text: str) -> str:
    """Control characters in a model's names would otherwise drive the terminal."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def kinds(report: Report) -> list[list[Rewritten]]:
    return grouped(report.rewrites, lambda it: (it.operator, it.rule))


def worst(comparisons: Iterable[Comparison | None]) -> Comparison | None:
    return max(filter(None, comparisons), key=lambda it: (bool(it.problem), it.share), default=None)


def replacement_of(rewrites: Sequence[Rewritten], most: int = 4) -> str:
    counts: Counter[str] = Counter()
    for rewrite in rewrites:
        counts.update(rewrite.replacement)
    names = [name for name, _ in counts.most_common(most)]
    more = f" and {len(counts) - most} more" if len(counts) > most else ""
    return ", ".join(names) + more if names else "no node"


def size_text(size: int) -> str:
    unit, factor = next(it for it in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)) if size >= it[1] or it[1] == 1)
    return f"{size / factor:.{0 if unit == 'B' else 1}f} {unit}"


def change_of(before: Summary, after: Summary) -> str:
    parts = []
    for name, old, new in (("opset", before.opset, after.opset), ("nodes", before.nodes, after.nodes)):
        if old is not None and new is not None:
            parts.append(f"{name} {old} -> {new}")
    if before.bytes is not None and after.bytes is not None:
        parts.append(f"size {size_text(before.bytes)} -> {size_text(after.bytes)}")
    return ", ".join(parts)


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [min(64, max(map(len, column))) for column in zip(*rows)]
    return ("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)


def render(report: Report, verbose: bool = False) -> str:
    return "\n".join(map(printable, _lines(report, verbose)))


def _lines(report: Report, verbose: bool) -> Iterator[str]:
    if report.rewrites:
        rows = [("nodes", "operator", "became", "largest error" if report.comparisons else "")]
        for group in kinds(report):
            check = worst(it.check for it in group)
            error = "" if check is None else "DIFFERS" if check.problem else f"{check.error:.1e}"
            rows.append((f"{len(group):5}", group[0].operator, replacement_of(group), error))
        yield from table(rows)
        yield ""
    yield from (f"interface: {change}" for change in report.interface)
    for repair in report.repairs:
        count = f", {len(repair.nodes)} node{'s' * (len(repair.nodes) > 1)}" if repair.nodes else ""
        yield f"repaired for {report.runtime}: {repair.subject}{count}, by {repair.replacement}"
        yield f"  it said: {repair.fault if verbose else quoted(repair.fault, 200)}"
    if report.precision:
        yield from _precision_lines(report.precision, verbose)
    if report.tuning:
        yield tuning_summary(report.tuning)
        yield from (f"  {choice_text(chosen)}" for chosen in report.tuning.chosen)
    if report.latency:
        yield from latency_facts(report.latency)
    for rewrite in report.rewrites if verbose else ():
        yield f"{rewrite.node}: {rewrite.operator} was taken by the rule {rewrite.rule}"
        yield from (f"  declined by {reason}" for reason in rewrite.declined)
    if change := change_of(report.before, report.after):
        yield change
    for checks in grouped(report.comparisons, lambda it: it.against):
        if (check := worst(checks)) and not check.problem:
            error = f"largest error {check.error:.1e} of {check.tolerance:.1e} allowed, at {check.subject}"
            yield f"against {check.against}: {error if check.error else 'exact'}"
    yield from (f"checked on {name}" for name in dict.fromkeys(report.input_sets))
    if report.fell_back:
        yield f"left to the CPU: {_listed(report.fell_back, verbose)}"
    if report.converted:
        yield f"converted: {', '.join(report.converted.files)}"
        for kind, ports in (("input", report.converted.inputs), ("output", report.converted.outputs)):
            for it in ports:
                yield f"  {kind} {it['onnx_name']} is {it['name']}: {it['type']}{it['shape']}, {it['layout']}"
    for allowed in report.allowances if verbose else ():
        yield f"allowed for {_listed(allowed.subjects, False)}: {allowed.meaning}"
    if report.allowances and not verbose:
        yield f"allowances used: {', '.join(it.name for it in report.allowances)} (--verbose explains them)"
    yield from (f"note: {text}" for text in report.notes)
    for doubts in grouped(report.unchecked, lambda it: (it.reason, it.way_out)):
        yield f"not checked: {_listed([it.subject for it in doubts], verbose)}"
        yield f"  because {doubts[0].reason}" + (f"; {doubts[0].way_out}" if doubts[0].way_out else "")
    yield from blocker_lines(report.blockers, verbose)


def _precision_lines(precision: Precision, verbose: bool) -> Iterator[str]:
    first, *others = facts(precision)
    yield f"precision: {first}"
    for kept in precision.kept:
        yield f"  float32 where {kept.why}: {', '.join(kept.nodes) if verbose else operators_of(kept)}"
    errors = sorted(precision.errors.items(), key=lambda it: -it[1])
    yield f"  errors: {_listed([f'{error:.2g} at {name}' for name, error in errors], verbose)}"
    yield from (f"  {fact}" for fact in others)


def blocker_lines(blockers: Sequence[Blocker], verbose: bool = False) -> Iterator[str]:
    """Each operator once, with its commonest reasons and a few nodes for each. `verbose` lists them all."""
    most = None if verbose else _BLOCKED_LISTED
    for same_operator in grouped(blockers, lambda it: it.operator):
        yield ""
        yield f"blocked: {same_operator[0].operator}, {len(same_operator)} node{'s' * (len(same_operator) > 1)}"
        groups = sorted(grouped(same_operator, lambda it: it.reason), key=len, reverse=True)
        for group in groups[:most]:
            yield f"  why: {group[0].reason}"
            for blocker in group[:most]:
                yield f"    {blocker.node}" + (f"  ({blocker.where})" if blocker.where else "")
                yield from (f"      declined by {reason}" for reason in blocker.declined if verbose)
            if more := len(group) - len(group[:most]):
                yield f"    and {more} more"
            if group[0].way_out:
                yield f"  way out: {group[0].way_out}" + ". A start:" * bool(group[0].starter_rule)
            if group[0].starter_rule:
                yield from ("", *textwrap.indent(group[0].starter_rule, "    ").splitlines())
        if more := len(groups) - len(groups[:most]):
            yield f"  and {more} more reason{'s' * (more > 1)}, which --verbose lists"


def _listed(names: Sequence[str], every: bool) -> str:
    return (
        ", ".join(names)
        if every or len(names) <= _LISTED
        else f"{', '.join(names[:_LISTED])} and {len(names) - _LISTED} more"
    )
