"""Operators that select elements by their values: the largest, the nonzero, the distinct, and the best boxes."""

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.ordering import count_up_to, largest_places, mirrored
from ..kernels.windows import product


@node("TopK", name="TopK.largest", plainer=True)
def sorted_largest(
    op: Op, x: Tensor, k: Size, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    if largest and sorted:
        raise Unsupported
    values, places = op.several(2, "TopK", x if largest else mirrored(x), [k], axis=axis)
    return values if largest else mirrored(values), places


@node("TopK", name="TopK.last_axis", plainer=True)
def along_last_axis(op: Op, x: Tensor, k: Size, *, axis: int = -1, **attributes: int) -> tuple[Tensor, ...]:
    if x.axis(axis) == x.rank - 1:
        raise Unsupported
    return tuple(it.transpose(axis, -1) for it in op.several(2, "TopK", x.transpose(axis, -1), [k], **attributes))


@node("TopK")
def top_k(
    op: Op, x: Tensor, k: Size, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    places = largest_places(op, (x if largest else mirrored(x)).transpose(axis, -1), k).transpose(axis, -1)
    return op.GatherElements(x, places, axis=axis), places


@node("NonZero", name="NonZero.float", plainer=True, limits="integers and bool")
def nonzero_as_float(op: Op, x: Tensor) -> Tensor:
    if x.dtype == np.float32:
        raise Unsupported
    return op.NonZero(x.cast(bool).cast(np.float32))


@node("NonZero", limits="no scalar")
def nonzero(op: Op, x: Tensor) -> Tensor:
    """Nonzero element i stands where the running count first passes i."""
    if not x.rank:
        raise Unsupported("runtimes disagree on the shape that a scalar gives")
    marks = x.flatten().cast(bool).cast(np.int64)
    flat = count_up_to(op, op.CumSum(marks, 0), op.arange(marks.sum()))
    return coordinates(op, flat, x.sizes)


def coordinates(op: Op, flat: Tensor, sizes: list[Size]) -> Tensor:
    """A row for each axis, from places in the flattened tensor."""
    rows = [op.Div(flat, op.maximum(product(sizes[dim + 1 :]), 1)) for dim in range(len(sizes) - 1)] + [flat]
    return op.stack([rows[0], *(rows[dim] - rows[dim - 1] * sizes[dim] for dim in range(1, len(sizes)))])


@node("Compress")
def compress(op: Op, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    source = x.flatten() if axis is None else x
    known = condition.constant
    return source.take(axis or 0, op.NonZero(condition)[0] if known is None else np.flatnonzero(known))


def _ascending(op: Op, keys: Tensor) -> Tensor:
    return op.several(2, "TopK", keys, [keys.size(0)], largest=0)[1]


@node("Unique", limits="no NaN; along an axis, static sizes on the others")
def unique(op: Op, x: Tensor, *, axis: int | None = None, sorted: bool = True) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A stable sort brings equal slices together, each run with its first occurrence in front."""
    source, dim = (x.flatten(), 0) if axis is None else (x, axis)
    size = source.size(dim)
    rows = source.movedim(dim, 0).unsqueeze(-1).flatten(1)
    order = op.arange(size)
    for column in reversed(range(rows.static(1))):
        order = order.take(0, _ascending(op, rows[:, column].take(0, order)))
    ordered = rows.take(0, order)
    is_first = op.concat([op.tensor([True]), ~op.Equal(ordered[1:], ordered[:-1]).all(1)])[:size]
    starts = op.NonZero(is_first)[0]
    firsts, counts = order.take(0, starts), op.concat([starts, op.tensor([size])])[1:] - starts
    inverse = (op.CumSum(is_first.cast(np.int64), 0) - 1).take(0, _ascending(op, order))
    if not sorted:
        by_place = _ascending(op, firsts)
        firsts, counts, inverse = (
            firsts.take(0, by_place),
            counts.take(0, by_place),
            _ascending(op, by_place).take(0, inverse),
        )
    return source.take(dim, firsts), firsts, inverse, counts


def _overlaps(op: Op, box: Tensor, boxes: Tensor) -> Tensor:
    """Intersection over union. A box is its two lower bounds, then its two upper ones."""
    areas = [(it[..., 2] - it[..., 0]) * (it[..., 3] - it[..., 1]) for it in (box, boxes)]
    sides = op.Relu(op.Min(box[..., 2:], boxes[..., 2:]) - op.Max(box[..., :2], boxes[..., :2]))
    common = sides[..., 0] * sides[..., 1]
    return op.Where(common > 0, common / (areas[0] + areas[1] - common), 0)


@node("NonMaxSuppression", limits="without Loop, a static bound on the boxes of a class")
def suppression(
    op: Op,
    boxes: Tensor,
    scores: Tensor,
    most: Size = 0,
    iou: Tensor | None = None,
    lowest: Tensor | None = None,
    *,
    center_point_box: bool = False,
) -> Tensor:
    _, classes, count = scores.sizes
    turns = op.maximum(op.minimum(most, count), 0) if isinstance(most, int) or op.allows("Loop") else count
    if turns == 0:
        return op.full([0, 3], 0, np.int64)
    waiting = op.full(scores.sizes, True, bool) if lowest is None else scores > lowest.reshape([])
    chosen = leaders(op, boxes, scores, waiting, turns, most, iou, center_point_box)
    found = op.NonZero(chosen > -1)
    return op.stack(
        [found[0], found[1], chosen.flatten().take(0, (found[0] * classes + found[1]) * turns + found[2])], 1
    )


def leaders(
    op: Op, boxes: Tensor, scores: Tensor, waiting: Tensor, turns: Size, most: Size, iou: Tensor | None, centred: bool
) -> Tensor:
    """Each turn takes the best box that is waiting in each class, and strikes out those that overlap it.

    The result is [images, classes, turns], with -1 once none is left.
    """
    first, second = boxes[..., :2], boxes[..., 2:]
    first, second = (first - second / 2, first + second / 2) if centred else (first, second)
    corners, (batch, _, count) = op.concat([op.Min(first, second), op.Max(first, second)], 2), scores.sizes
    starts = (op.arange(batch) * count).unsqueeze(1, 2)

    def turn(i: Size, waiting: Tensor) -> list[Tensor]:
        leader = op.ArgMax(op.Where(waiting, scores, -np.inf), axis=2)
        overlaps = _overlaps(op, corners.flatten(0, 1).take(0, leader + starts), corners.unsqueeze(1))
        leaves = op.Equal(leader, op.arange(count)) | (overlaps > (0 if iou is None else iou.reshape([])))
        is_chosen = waiting.any(2, True)
        if not isinstance(most, int):
            is_chosen &= op.tensor(i) < most
        return [waiting & ~leaves, op.Where(is_chosen, leader, -1)]

    return op.loop(turns, turn, waiting)[1].squeeze(3).movedim(0, 2)
