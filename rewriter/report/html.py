"""The report as one page that needs no network and runs no script. Every text passes through `_text`."""

import html
import importlib.resources
import math
from collections.abc import Iterator, Sequence

from ..record import Blocker, Comparison, Precision, Report, Rewritten
from .precision import facts, operators_of
from .text import change_of, grouped, kinds, printable, replacement_of, worst

_ROWS = 20  # of one table; the JSON report has all
_BOX_WIDTH, _BOX_HEIGHT, _STEP_X, _STEP_Y, _LETTERS = 176, 38, 190, 58, 27
_TONES = {"equivalent": "good", "different": "bad", "blocked": "bad", "bad input": "bad"}


def _text(value: object, most: int = 2000) -> str:
    text = str(value)
    return html.escape(printable(text if len(text) <= most else text[: most - 1] + "…"))


def render(report: Report) -> str:
    style = importlib.resources.files(__package__).joinpath("page.css").read_text("utf-8")
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>rewriter: {_text(report.verdict)}</title><style>{style}</style><main>"
    )
    return "\n".join((head, *_body(report), "</main></html>\n"))


def _body(report: Report) -> Iterator[str]:
    facts = (report.before.path, f"target {report.target}", report.runtime, change_of(report.before, report.after))
    yield f'<header class="{_TONES.get(report.verdict, "open")}"><h1>{_text(report.verdict.capitalize())}</h1>'
    yield f"<p>{_text(report.message)}</p><p class=faint>{' · '.join(map(_text, filter(None, facts)))}</p></header>"
    if report.blockers:
        yield "<h2>Blockers</h2>"
        yield from map(_blockers, grouped(report.blockers, lambda it: (it.operator, it.reason)))
    if report.unchecked:
        yield "<h2>Not checked</h2>"
        rows = [[_text(it.subject), _text(it.reason), _text(it.way_out)] for it in report.unchecked[:_ROWS]]
        yield _table(("What", "Why", "Way out"), rows, len(report.unchecked))
    if report.interface:
        yield f"<h2>Interface</h2><ul>{''.join(f'<li>{_text(change)}' for change in report.interface)}</ul>"
    if report.precision:
        yield from _precision(report.precision)
    if report.repairs:
        yield f"<h2>Repairs for {_text(report.runtime)}</h2>"
        rows = [
            [_text(it.subject), _text(len(it.nodes) or ""), _text(it.fault, 400), _text(it.replacement)]
            for it in report.repairs[:_ROWS]
        ]
        yield _table(("What", "Nodes", "What the runtime did", "Replaced by"), rows, len(report.repairs))
    if report.rewrites:
        yield f"<h2>Rewrites <span class=faint>{len(report.rewrites):,}</span></h2>"
        groups = sorted(kinds(report), key=lambda group: not any(it.check and it.check.problem for it in group))
        yield from (_kind(group, is_open=place < 8) for place, group in enumerate(groups))
    if report.outputs:
        yield "<h2>Outputs</h2>"
        checks = sorted(report.outputs, key=lambda it: (not it.problem, -it.share))[:_ROWS]
        rows = [[_text(it.subject), _text(it.against), _gauge(it)] for it in checks]
        yield _table(("What", "Compared with", "Error of tolerance"), rows, len(report.outputs))
    if report.allowances:
        yield "<h2>Allowances used</h2>"
        rows = [[_text(it.name), _text(it.meaning), _text(", ".join(it.subjects), 200)] for it in report.allowances]
        yield _table(("Name", "What it lets pass", "Where"), rows, len(rows))
    for title, lines in (("Inputs", report.input_sets), ("Notes", report.notes)):
        if lines:
            yield f"<h2>{title}</h2><ul>{''.join(f'<li>{_text(line)}' for line in lines[:200])}</ul>"


def _precision(precision: Precision) -> Iterator[str]:
    yield f"<h2>Precision</h2><ul>{''.join(f'<li>{_text(fact)}' for fact in facts(precision))}</ul>"
    if precision.kept:
        rows = [[_text(it.why, 400), _text(operators_of(it)), _text(", ".join(it.nodes), 200)] for it in precision.kept]
        yield _table(("In float32, where", "Operators", "Nodes"), rows, len(rows))


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]], total: int) -> str:
    cells = "".join("<tr>" + "".join(f"<td>{cell}" for cell in row) for row in rows)
    more = (
        f"<p class=faint>and {total - len(rows):,} more, which the JSON report lists</p>" if total > len(rows) else ""
    )
    return f"<table><tr>{''.join(f'<th>{title}' for title in titles)}{cells}</table>{more}"


def _gauge(check: Comparison | None) -> str:
    """The bar spans four decades, and ends at the tolerance."""
    if check is None:
        return "<span class=faint>not checked</span>"
    if check.problem:
        return f"<span class=wrong>{_text(check.problem)}</span>"
    width = max(0.0, min(1.0, 1 + math.log10(check.share) / 4)) if check.share else 0
    figures = f"{check.error:.1e} of {check.tolerance:.1e}" if check.error else "exact"
    return f'<span class=figures><span class=gauge><span style="width:{width:.0%}"></span></span>{figures}</span>'


def _blockers(group: list[Blocker]) -> str:
    first = group[0]
    way_out = f"<p>Way out: {_text(first.way_out)}</p>" if first.way_out else ""
    starter = "\n".join(map(_text, first.starter_rule.splitlines()))
    table = _table(("Node", "From"), [[_text(it.node), _text(it.where)] for it in group[:_ROWS]], len(group))
    return (
        f"<details open><summary><b>{_text(first.operator)}</b> &times; {len(group):,}</summary>"
        f"<p class=wrong>{_text(first.reason)}</p>{way_out}{f'<pre>{starter}</pre>' * bool(starter)}{table}</details>"
    )


def _kind(group: list[Rewritten], is_open: bool) -> str:
    first = group[0]
    hardest = sorted(group, key=lambda it: (not (it.check and it.check.problem), -it.check.share if it.check else -2))
    rows = [
        [_text(it.node), _text(it.where), _text(it.check.against if it.check else ""), _gauge(it.check)]
        for it in hardest[:_ROWS]
    ]
    return (
        f"<details{' open' * is_open}><summary><b>{_text(first.operator)}</b> &times; {len(group):,} "
        f"<span class=faint>became {_text(replacement_of(group))}</span>{_gauge(worst(it.check for it in group))}"
        f"</summary><div class=drawings>{_before(first)}<span class=arrow>→</span>{_after(first)}</div>"
        f"{_table(('Node', 'From', 'Compared with', 'Error of tolerance'), rows, len(group))}</details>"
    )


_Box = tuple[str, str, str, list[int]]  # its style, its two lines, and the boxes that feed it


def _argument(rewrite: Rewritten, position: int) -> _Box:
    return "value", f"input {position}", rewrite.inputs[position], []


def _before(rewrite: Rewritten) -> str:
    boxes = [_argument(rewrite, i) for i in range(min(len(rewrite.inputs), 2))]
    return _drawing([*boxes, ("old", rewrite.operator, ", ".join(rewrite.outputs), list(range(len(boxes))))])


def _after(rewrite: Rewritten) -> str:
    used = sorted({-1 - source for drawn in rewrite.drawing for source in drawn.inputs if source < 0})
    boxes = [_argument(rewrite, position) for position in used]
    for drawn in rewrite.drawing:
        sources = [source + len(used) if source >= 0 else used.index(-1 - source) for source in drawn.inputs]
        boxes.append(("new", drawn.op_type, drawn.result, sources))
    if (rest := sum(rewrite.replacement.values()) - len(rewrite.drawing)) > 0:
        boxes.append(("value", f"and {rest:,} more nodes", ", ".join(rewrite.outputs), [len(boxes) - 1]))
    return _drawing(boxes or [("value", "no node", ", ".join(rewrite.outputs), [])])


def _drawing(boxes: Sequence[_Box]) -> str:
    """Each box lies one row below the lowest that feeds it."""
    rows: list[int] = []
    for *_, sources in boxes:
        rows.append(1 + max((rows[source] for source in sources), default=-1))
    columns = max(map(rows.count, rows))
    corners = [
        ((rows[:i].count(row) + (columns - rows.count(row)) / 2) * _STEP_X + 1, row * _STEP_Y + 1)
        for i, row in enumerate(rows)
    ]
    edges, shapes, middle = [], [], _BOX_WIDTH / 2
    for (style, title, detail, sources), (x, y) in zip(boxes, corners):
        for from_x, from_y in (corners[source] for source in sources):
            bend = 0 if y - from_y == _STEP_Y else middle * 1.3  # goes round the rows between
            start, end = from_x + middle, x + middle
            controls = f"{start + bend} {from_y + _STEP_Y} {end + bend} {y - 20}"
            edges.append(f'<path d="M{start} {from_y + _BOX_HEIGHT}C{controls} {end} {y}"/>')
        shapes.append(
            f'<g class={style} transform="translate({x} {y})"><title>{_text(title)}: {_text(detail)}</title>'
            f"<rect width={_BOX_WIDTH} height={_BOX_HEIGHT} rx=6 />"
            f"<text x={middle} y=16>{_text(title, _LETTERS)}</text>"
            f"<text x={middle} y=30 class=shape>{_text(detail, _LETTERS + 3)}</text></g>"
        )
    width, height = (columns - 1) * _STEP_X + _BOX_WIDTH + 2, max(rows) * _STEP_Y + _BOX_HEIGHT + 2
    return f'<svg width={width} viewBox="0 0 {width} {height}" role=img>{"".join(edges)}{"".join(shapes)}</svg>'
