"""A node and its replacement as two small SVG graphs."""

from collections.abc import Sequence

from ..record import Rewritten
from .markup import escaped

_BOX_WIDTH, _BOX_HEIGHT, _STEP_X, _STEP_Y, _LETTERS = 176, 38, 190, 58, 27
_Box = tuple[str, str, str, list[int]]  # its style, its two lines, and the boxes that feed it


def _argument(rewrite: Rewritten, position: int) -> _Box:
    return "value", f"input {position}", rewrite.inputs[position], []


def before(rewrite: Rewritten) -> str:
    boxes = [_argument(rewrite, i) for i in range(min(len(rewrite.inputs), 2))]
    return _drawing([*boxes, ("old", rewrite.operator, ", ".join(rewrite.outputs), list(range(len(boxes))))])


def after(rewrite: Rewritten) -> str:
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
            f'<g class={style} transform="translate({x} {y})"><title>{escaped(title)}: {escaped(detail)}</title>'
            f"<rect width={_BOX_WIDTH} height={_BOX_HEIGHT} rx=6 />"
            f"<text x={middle} y=16>{escaped(title, _LETTERS)}</text>"
            f"<text x={middle} y=30 class=shape>{escaped(detail, _LETTERS + 3)}</text></g>"
        )
    width, height = (columns - 1) * _STEP_X + _BOX_WIDTH + 2, max(rows) * _STEP_Y + _BOX_HEIGHT + 2
    return f'<svg width={width} viewBox="0 0 {width} {height}" role=img>{"".join(edges)}{"".join(shapes)}</svg>'
