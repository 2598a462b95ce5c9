"""The operators that make a padded tensor, and those that use one as an index."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported

from ..standard.selection import coordinates, leaders
from .arranging import aligned, padded
from .padded import Count, Operand, Padded, numbers, optional, plain


def true_places(op: Op, mask: Tensor) -> Padded:
    """Of a vector, in order. The false ones follow as padding, so that the scatter writes each place once."""
    size, marks = mask.size(0), mask.cast(np.int32)
    own, rank = op.arange(size), op.CumSum(marks, 0).cast(np.int64)
    count = marks.sum().cast(np.int64)
    destination = op.Where(mask, rank - 1, count + own - rank)
    return Padded(op.ScatterElements(own, destination, own, axis=0), 0, Count(count, size), holds_places=True)


def nonzero(op: Op, x: Operand) -> Padded:
    tensor = x.filled(0) if isinstance(x, Padded) else plain(op, x)
    if not tensor.rank:
        raise Unsupported("runtimes disagree on the shape that a scalar gives")
    flat = true_places(op, tensor.flatten().cast(bool))
    return flat.like(coordinates(op, flat.tensor, tensor.sizes), 1)


def compress(op: Op, x: Operand, condition: Operand, *, axis: int | None = None) -> Operand:
    mask = condition.filled(0) if isinstance(condition, Padded) else plain(op, condition)
    return gather(op, plain(op, x).flatten() if axis is None else x, true_places(op, mask), axis=axis or 0)


def suppression(
    op: Op,
    boxes: Operand,
    scores: Operand,
    most: Operand = None,
    iou: Operand = None,
    lowest: Operand = None,
    *,
    center_point_box: bool = False,
    rows_read: float = math.inf,
) -> Padded:
    """No class can give more rows than the `rows_read` that a later Slice leaves, so that bounds the turns too."""
    if (isinstance(boxes, Padded) and boxes.axis != 1) or (isinstance(scores, Padded) and scores.axis != 2):
        raise Unsupported("its number of images or classes depends on data")
    corners, merits = (x.tensor if isinstance(x, Padded) else plain(op, x) for x in (boxes, scores))
    waiting = op.full(merits.sizes, True, bool) if lowest is None else merits > plain(op, lowest).reshape([])
    if isinstance(scores, Padded):
        waiting = waiting & scores.is_true
    limit = int(min(0 if most is None else numbers(most)[0], rows_read))
    turns = op.maximum(op.minimum(limit, merits.size(2)), 0)
    if turns == 0:
        raise Unsupported("it selects nothing")
    chosen = leaders(op, corners, merits, waiting, turns, limit, optional(op, iou), center_point_box)
    flat, is_one_class = chosen.flatten(), chosen.shape[:2] == (1, 1)
    if is_one_class:  # its true rows come first already
        count = Count((flat > -1).cast(np.int32).sum().cast(np.int64), turns)
        places, rows = Padded(op.arange(turns), 0, count, holds_places=True), flat
    else:
        places = true_places(op, flat > -1)
        rows = flat.take(0, places.tensor)
    image, group, _ = coordinates(op, places.tensor, chosen.sizes)
    return places.like(op.stack([image, group, op.Where(rows > -1, rows, 0)], 1))


def _indices(op: Op, index: Operand, lengths: Size) -> Tensor:
    """Safe to use on the padded tensor: the padding points to the first place, and none counts from the end."""
    if isinstance(index, Padded) and index.holds_places:
        return index.filled(0)
    tensor = index.filled(0) if isinstance(index, Padded) else plain(op, index)
    return (
        tensor
        if tensor.range.low >= 0
        else op.Where(tensor < 0, tensor + op.tensor(lengths).cast(tensor.dtype), tensor)
    )


def gather(op: Op, x: Operand, index: Operand, *, axis: int = 0) -> Operand:
    data = x.tensor if isinstance(x, Padded) else plain(op, x)
    axis = data.axis(axis)
    if isinstance(x, Padded) and x.axis != axis:
        plain_index = plain(op, index)
        return x.like(data.take(axis, plain_index), x.axis + (plain_index.rank - 1) * (axis < x.axis))
    result = data.take(axis, _indices(op, index, x.length.value if isinstance(x, Padded) else data.size(axis)))
    if not isinstance(index, Padded):
        return result
    return Padded(result, axis + index.axis, index.count, index.factor, isinstance(x, Padded) and x.holds_places)


def gather_nd(op: Op, x: Operand, index: Operand, *, batch_dims: int = 0) -> Padded:
    rows, data = padded(index), x.tensor if isinstance(x, Padded) else plain(op, x)
    is_a_row_of_data = not isinstance(x, Padded) or (x.axis < rows.tensor.static(-1) and rows.holds_places)
    if batch_dims or rows.axis == rows.tensor.rank - 1 or not is_a_row_of_data:
        raise Unsupported("it has two sizes that depend on data")
    if rows.tensor.shape[-1] == 1:
        return rows.computed(data.take(0, rows.filled(0).squeeze(-1)))
    return rows.computed(op.GatherND(data, rows.filled(0)))


def gather_elements(op: Op, x: Operand, index: Operand, *, axis: int = 0) -> Padded:
    rows = padded(index)
    if isinstance(x, Padded):
        x.require_other_axes([axis])
        return rows.computed(op.GatherElements(aligned(op, [x, rows])[0][0], rows.filled(0), axis=axis))
    if rows.tensor.axis(axis) != rows.axis:
        raise Unsupported("it has a size that depends on data beside its axis")
    return rows.computed(op.GatherElements(plain(op, x), rows.filled(0), axis=axis))


def scatter_nd(op: Op, x: Operand, index: Operand, updates: Operand, *, reduction: str = "none") -> Operand:
    """The rows of padding write into one more row of the data, which is then cut off."""
    rows, new = padded(index), padded(updates)
    data, depth = x.tensor if isinstance(x, Padded) else plain(op, x), rows.tensor.static(-1)
    if (rows.axis, rows.length) != (new.axis, new.length) or (isinstance(x, Padded) and x.axis):
        raise Unsupported("it has two sizes that depend on data")
    lengths: list[Size] = [x.length.value if isinstance(x, Padded) else data.size(0), *data.sizes[1:depth]]
    places = op.Where(rows.tensor < 0, rows.tensor + op.tensor(lengths), rows.tensor)
    places = op.Where(rows.is_true, places, op.tensor([data.size(0), *[0] * (depth - 1)]))
    longer = op.concat([data, op.full([1, *data.sizes[1:]], 0, data.dtype)])
    result = op.ScatterND(longer, places, new.tensor, reduction=None if reduction == "none" else reduction)
    result = result.slice(0, 0, data.size(0))
    return x.computed(result) if isinstance(x, Padded) else result


FORMS: dict[str, Callable[..., Any]] = {
    "Compress": compress,
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "NonMaxSuppression": suppression,
    "NonZero": nonzero,
    "ScatterND": scatter_nd,
}
