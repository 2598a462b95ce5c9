"""Scatters: those that combine what lands on one place as ones that overwrite, and those as a Gather."""

import numpy as np

from rewriter import Op, Tensor, node

from ..kernels.elementary import widened
from ..kernels.ordering import count_up_to, halvings, neutral
from ..kernels.windows import product
from .layout import flat_positions, flat_rows, from_front

_COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_REDUCE = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
_SINCE = {"none": 9, "add": 16, "mul": 16, "max": 18, "min": 18}
_DENSE_UP_TO = 2**16  # pairs of a place and an update


@node("ScatterElements")
def scatter_elements(
    op: Op, x: Tensor, index: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    rows = flat_positions(op, x, index, axis).expand(updates.sizes).flatten()
    if reduction == "mean":
        return _averaged(op, x.flatten(), rows, updates.flatten()).reshape(x.sizes)
    if reduction == "none" and op.allows("ScatterND"):
        return op.ScatterND(x.flatten(), rows[:, None], updates.flatten()).reshape(x.sizes)
    return _combined(op, x.flatten(), rows, updates.flatten(), reduction).reshape(x.sizes)


@node("ScatterND", limits="a static number of coordinates")
def scatter_nd(op: Op, x: Tensor, index: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if not (depth := index.static(-1)):  # each update is for the whole tensor
        first = op.full([*index.sizes[:-1], 1], 0, np.int64)
        return op.ScatterND(x.unsqueeze(0), first, updates, reduction=reduction).squeeze(0)
    rows = flat_rows(op, x.sizes, index).flatten()
    updates = updates.reshape([rows.size(0), *x.sizes[depth:]])
    if reduction == "mean":
        return _averaged(op, x.flatten(0, depth - 1), rows, updates).reshape(x.sizes)
    return scatter_along(op, x.flatten(0, depth - 1), 0, rows, updates, reduction).reshape(x.sizes)


def has_scatter(op: Op, reduction: str) -> bool:
    return op.opset >= _SINCE[reduction] and op.allows("ScatterElements")


def scatter_along(
    op: Op, x: Tensor, dim: int, index: Tensor, updates: Tensor, reduction: str, is_sorted: bool = False
) -> Tensor:
    """Slice `index[i]` of `x` is combined with slice i of `updates`. `is_sorted` promises rising natural indices.

    It avoids ScatterND, whose threads may race on a repeated index in ONNX Runtime.
    """
    if 0 in updates.shape:
        return x
    is_native = has_scatter(op, reduction)
    if not is_sorted and (op.opset < 11 or not is_native):
        index = from_front(op, index, x.size(dim))
    if is_native:
        spread = index.unsqueeze(*(axis for axis in range(x.rank) if axis != dim)).expand(updates.sizes)
        return op.ScatterElements(x, spread, updates, axis=dim, reduction=reduction)
    if reduction != "none" and op.opset >= op.source_opset:
        op.suggest_opset(_SINCE[reduction], f"a scatter with `{reduction}`")
    return _combined(op, x.movedim(dim, 0), index, updates.movedim(dim, 0), reduction, is_sorted).movedim(0, dim)


def _per_row(vector: Tensor, like: Tensor) -> Tensor:
    return vector.unsqueeze(*range(vector.rank, vector.rank + like.rank - 1))


def _averaged(op: Op, x: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """The mean of each row and its updates. For integers it is rounded down."""
    dtype = widened(x).dtype if x.is_float else np.dtype(np.int64)
    totals = scatter_along(op, x.cast(dtype), 0, rows, updates.cast(dtype), "add")
    counts = scatter_along(op, op.full([x.size(0)], 1, dtype), 0, rows, op.full(rows.sizes, 1, dtype), "add")
    return (totals / _per_row(counts, x) if x.is_float else totals // _per_row(counts, x)).cast(x.dtype)


def _overwritten(op: Op, x: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """Without any scatter: each row of `x` looks for the last update that is meant for it, or else keeps itself."""
    size, count = x.size(0), rows.size(0)
    if isinstance(size, int) and rows.constant is not None:
        table = np.arange(size)
        table[rows.constant] = size + np.arange(rows.static(0))
        return op.concat([x, updates]).take(0, table)
    places, pairs = op.arange(size), product([size, count])
    if isinstance(pairs, int) and pairs <= _DENSE_UP_TO:
        sources = op.Where(op.Equal(places[:, None], rows), op.arange(count) + size, places[:, None]).max(1)
    else:
        ordered, order = op.several(2, "TopK", rows, [count], largest=0)
        last = count_up_to(op, ordered, places)
        is_meant = op.Equal(ordered.pad({0: (1, 0)}, -1).take(0, last), places)
        sources = op.Where(is_meant, order.pad({0: (1, 0)}).take(0, last) + size, places)
    return op.concat([x, updates]).take(0, sources)


def _combined(op: Op, x: Tensor, rows: Tensor, updates: Tensor, reduction: str, is_sorted: bool = False) -> Tensor:
    """`x[rows[i]]` is combined with `updates[i]`, for each i."""
    if x.dtype.kind == "b":
        return _combined(op, x.cast(np.int32), rows, updates.cast(np.int32), reduction).cast(bool)
    if 0 in updates.shape:
        return x
    if reduction == "none":
        return _overwritten(op, x, rows, updates)
    combine, pairs = getattr(op, _COMBINE[reduction]), product([x.size(0), updates.numel])
    # The runtime's reductions round large integers.
    if isinstance(pairs, int) and pairs <= _DENSE_UP_TO and x.is_float:
        lands = _per_row(op.Equal(op.arange(x.size(0))[:, None], rows), updates)
        totals = op.Where(lands, updates, neutral(reduction, x.dtype)).reduce(_REDUCE[reduction], 1)
        return op.tensor(combine(x, totals))

    # Sorting brings equal rows together, and a scan leaves the total of each run in its last place.
    count = rows.size(0)
    if not is_sorted:
        rows, order = op.several(2, "TopK", rows, [count], axis=0)
        updates = updates.take(0, order)

    def scan(_: object, values: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
        same = op.Equal(rows[distance:], rows[:-distance])
        later = op.Where(_per_row(same, x), combine(values[distance:], values[:-distance]), values[distance:])
        return op.concat([values[:distance], later]), distance * 2

    totals, _ = op.loop(
        halvings(op, count - 1),
        scan,
        updates,
        op.tensor(1),
        unroll=64,
        until=lambda _, distance: ~op.Equal(rows[distance:], rows[:-distance]).any(),
    )
    is_last = ~op.Equal(rows, op.concat([rows, op.tensor([-1])])[1:])
    places = op.Where(is_last, rows, x.size(0))  # partial totals go to a spare row
    spare = op.concat([x, op.full([1, *x.sizes[1:]], 0, x.dtype)])
    results = combine(x.take(0, rows), totals)
    if op.allows("ScatterND"):
        return op.ScatterND(spare, places[:, None], results)[:-1].reshape(x.sizes)
    return op.ScatterElements(spare, _per_row(places, x).expand(updates.sizes), results, axis=0)[:-1].reshape(x.sizes)
