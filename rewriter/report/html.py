"""The report as one page that needs no network and runs no script. What the user must act on comes first."""

import importlib.resources
import math
import shlex
from collections.abc import Iterator

from ..record import Blocker, Comparison, Converted, Latency, Precision, Report, Rewritten, Tuning
from . import drawing
from .markup import ROWS, bar, bullets, escaped, names, table
from .precision import facts, operators_of
from .quoting import quoted
from .speed import time_text, tuning_summary
from .text import change_of, grouped, kinds, replacement_of, worst

_OPEN_KINDS = 3  # of rewrite; the others are folded
_TONES = {"equivalent": "good", "different": "bad", "blocked": "bad", "bad input": "bad"}


def render(report: Report) -> str:
    style = importlib.resources.files(__package__).joinpath("page.css").read_text("utf-8")
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>rewriter: {escaped(report.verdict)}</title><style>{style}</style><main>"
    )
    sections = list(_sections(report))
    links = "".join(f"<a href=#s{number}>{title}</a>" for number, (title, _) in enumerate(sections))
    body = [f"<h2 id=s{number}>{title}</h2>{content}" for number, (title, content) in enumerate(sections)]
    return "\n".join((head, _header(report), f"<nav>{links}</nav>", *body, "</main></html>\n"))


def _header(report: Report) -> str:
    details = (report.before.path, f"target {report.target}", report.runtime, change_of(report.before, report.after))
    retry = ""
    if report.retry:
        retry = f"<p>It was tried again, and works, with <code>{escaped(shlex.join(report.retry))}</code></p>"
    return (
        f'<header class="{_TONES.get(report.verdict, "open")}"><h1>{escaped(report.verdict.capitalize())}</h1>'
        f"<p>{escaped(report.message)}</p>{retry}"
        f"<p class=faint>{' · '.join(escaped(it) for it in details if it)}</p></header>"
    )


def _sections(report: Report) -> Iterator[tuple[str, str]]:
    """Each title, with its markup."""
    if report.blockers:
        yield "Blockers", "".join(map(_blockers, grouped(report.blockers, lambda it: (it.operator, it.reason))))
    if report.unchecked:
        rows = [[escaped(it.subject), escaped(it.reason), escaped(it.way_out)] for it in report.unchecked]
        yield "Not checked", table(("What", "Why", "Way out"), rows)
    if report.interface:
        yield "Interface", bullets(report.interface)
    if report.repairs:
        yield "Repairs", _repairs(report)
    if report.fell_back:
        lead = f"<p>{escaped(report.runtime)} leaves these nodes to the CPU. <code>--no-fallback</code> refuses that."
        yield "Placement", lead + bullets(report.fell_back, ROWS)
    if report.converted:
        yield "Converted files", _converted(report.converted)
    if report.precision:
        yield "Precision", _precision(report.precision)
    if report.latency:
        yield "Latency", _latency(report.latency)
    if report.tuning:
        yield "Tuning", _tuning(report.tuning)
    if report.outputs:
        checks = sorted(report.outputs, key=_hardest_first)
        rows = [[escaped(it.subject), escaped(it.against), _error(it)] for it in checks]
        yield "Outputs", table(("What", "Compared with", "Error of tolerance"), rows)
    if report.allowances:
        rows = [[escaped(it.name), escaped(it.meaning), names(it.subjects)] for it in report.allowances]
        yield "Allowances used", table(("Name", "What it lets pass", "Where"), rows)
    if report.rewrites:
        groups = sorted(kinds(report), key=lambda group: not any(it.check and it.check.problem for it in group))
        yield "Rewrites", "".join(_kind(group, place < _OPEN_KINDS) for place, group in enumerate(groups))
    if report.input_sets:
        yield "Inputs", bullets(list(dict.fromkeys(report.input_sets)))
    if report.notes:
        yield "Notes", bullets(report.notes)


def _blockers(group: list[Blocker]) -> str:
    first = group[0]
    parts = [f"<p class=wrong>{escaped(first.reason)}</p>"]
    if first.way_out:
        parts.append(f"<p>Way out: {escaped(first.way_out)}</p>")
    if first.starter_rule:
        parts.append("<pre>" + "\n".join(map(escaped, first.starter_rule.splitlines())) + "</pre>")
    parts.append(table(("Node", "From"), [[escaped(it.node), escaped(it.where)] for it in group[:ROWS]], len(group)))
    summary = f"<b>{escaped(first.operator)}</b> &times; {len(group):,}"
    return f"<details open><summary>{summary}</summary>{''.join(parts)}</details>"


def _repairs(report: Report) -> str:
    rows = []
    for repair in report.repairs:
        what = f"<b>{escaped(repair.subject)}</b>"
        if repair.nodes:
            what += f" &times;&nbsp;{len(repair.nodes):,}<br><span class=faint>{escaped(repair.nodes[0], 32)}</span>"
        rows.append([what, escaped(quoted(repair.fault, 300)), escaped(repair.replacement)])
    return table(("What", f"What {escaped(report.runtime)} did", "Replaced by"), rows)


def _converted(converted: Converted) -> str:
    rows = [
        [kind, *(escaped(port[key]) for key in ("onnx_name", "name", "type", "shape", "layout"))]
        for kind, ports in (("input", converted.inputs), ("output", converted.outputs))
        for port in ports
    ]
    return bullets(converted.files) + table(("", "In ONNX", "There", "Type", "Shape", "Layout"), rows)


def _precision(precision: Precision) -> str:
    parts = [bullets(list(facts(precision)))]
    limit = precision.max_error
    errors = sorted(precision.errors.items(), key=lambda it: -it[1])
    rows = [[escaped(name), bar(error / limit, f"{error:.2g} of {limit:g}")] for name, error in errors]
    if rows:
        parts.append(table(("Output", "L2 error over L2 norm"), rows))
    rows = [[escaped(it.why, 400), escaped(operators_of(it)), names(it.nodes)] for it in precision.kept]
    if rows:
        parts.append(table(("In float32, where", "Operators", "Nodes"), rows))
    return "".join(parts)


def _latency(latency: Latency) -> str:
    times = {f"the result in {latency.runtime}": latency.milliseconds}
    if latency.beside and latency.beside_milliseconds:
        times[latency.beside] = latency.beside_milliseconds
    if latency.faster_with and latency.faster_milliseconds:
        times[f"with {shlex.join(latency.faster_with)}, which was tried and works"] = latency.faster_milliseconds
    longest = max(times.values()) or 1
    rows = [[escaped(what), bar(time / longest, time_text(time))] for what, time in times.items()]
    return table(("File", "One run"), rows) + f"<p class=faint>on {escaped(latency.inputs)}</p>"


def _tuning(tuning: Tuning) -> str:
    summary = f"<p>{escaped(tuning_summary(tuning))}</p>"
    if not tuning.chosen:
        return summary
    rows = [[escaped(it.form), f"{it.gain:.2f}&times;", names(it.nodes) or "the whole model"] for it in tuning.chosen]
    return summary + table(("Form", "Gain", "Where"), rows)


def _kind(group: list[Rewritten], is_open: bool) -> str:
    """The rewrites of one operator by one rule."""
    first = group[0]
    rows = []
    for rewrite in sorted(group, key=lambda it: _hardest_first(it.check))[:ROWS]:
        against = rewrite.check.against if rewrite.check else ""
        rows.append([escaped(rewrite.node), escaped(rewrite.where), escaped(against), _error(rewrite.check)])
    summary = (
        f"<b>{escaped(first.operator)}</b> &times; {len(group):,} "
        f"<span class=faint>became {escaped(replacement_of(group))}</span>{_error(worst(it.check for it in group))}"
    )
    return (
        f"<details{' open' if is_open else ''}><summary>{summary}</summary>"
        f"<div class=drawings>{drawing.before(first)}<span class=arrow>→</span>{drawing.after(first)}</div>"
        f"{table(('Node', 'From', 'Compared with', 'Error of tolerance'), rows, len(group))}</details>"
    )


def _hardest_first(check: Comparison | None) -> tuple[int, float]:
    """Differences, then what was not checked, then the rest by the share of its tolerance that it used."""
    if check is None:
        return 1, 0.0
    if check.problem:
        return 0, -check.share
    return 2, -check.share


def _error(check: Comparison | None) -> str:
    if check is None:
        return "<span class=faint>not checked</span>"
    if check.problem:
        return f"<span class=wrong>{escaped(check.problem)}</span>"
    if not check.error:
        return bar(0, "exact")
    # The bar spans four decades, and ends at the tolerance.
    return bar(1 + math.log10(max(check.share, 1e-4)) / 4, f"{check.error:.1e} of {check.tolerance:.1e}")
