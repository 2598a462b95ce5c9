"""Scatters that combine what lands on one place, for opsets and targets whose scatters only overwrite."""

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from .layout import flat_positions, flat_rows, product

_COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_REDUCE = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
_DENSE_UP_TO = 2**16  # pairs of a place and an update


def neutral(reduction: str, dtype: np.dtype[np.generic]) -> float:
    """The value that leaves another unchanged."""
    if reduction in ("add", "mul") or dtype.kind == "b":
        return int(reduction in ("mul", "min"))
    low, high = (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return low if reduction == "max" else high


@node("ScatterElements")
def scatter_elements(
    op: Op, x: Tensor, index: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    if reduction == "none" and not op.allows("ScatterND"):
        raise Unsupported("")
    rows = flat_positions(op, x, index, axis).flatten()
    if reduction == "none":
        return op.ScatterND(x.flatten(), rows[:, None], updates.flatten()).reshape(x.sizes)
    return _combined(op, x.flatten(), rows, updates.flatten(), reduction).reshape(x.sizes)


@node("ScatterND", limits="a static number of coordinates")
def scatter_nd(op: Op, x: Tensor, index: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth = index.static(-1)
    rows, table = flat_rows(op, x.sizes, index).flatten(), x.flatten(0, depth - 1)
    updates = updates.reshape([rows.size(0), *x.sizes[depth:]])
    if reduction == "none" or (
        op.opset >= (16 if reduction in ("add", "mul") else 18) and op.allows("ScatterElements")
    ):
        spread = _per_row(rows, updates).expand(updates.sizes)
        return op.ScatterElements(table, spread, updates, axis=0, reduction=reduction).reshape(x.sizes)
    return _combined(op, table, rows, updates, reduction).reshape(x.sizes)


def _per_row(vector: Tensor, like: Tensor) -> Tensor:
    return vector.unsqueeze(*range(vector.rank, vector.rank + like.rank - 1))


def _combined(op: Op, x: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """`x[rows[i]]` is combined with `updates[i]`, for each i."""
    if x.dtype.kind == "b":
        return _combined(op, x.cast(np.int32), rows, updates.cast(np.int32), reduction).cast(bool)
    if 0 in updates.shape:
        return x
    combine, pairs = getattr(op, _COMBINE[reduction]), product([x.size(0), updates.numel])
    # The runtime's reductions round large integers.
    if isinstance(pairs, int) and pairs <= _DENSE_UP_TO and x.is_float:
        lands = _per_row(op.Equal(op.arange(x.size(0))[:, None], rows), updates)
        totals = op.Where(lands, updates, neutral(reduction, x.dtype)).reduce(_REDUCE[reduction], 1)
        return op.tensor(combine(x, totals))

    # Sorting brings equal rows together, and a scan leaves the total of each run in its last place.
    count = rows.size(0)
    rows, order = op.several(2, "TopK", rows, [count], axis=0)

    def scan(values: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
        same = op.Equal(rows[distance:], rows[:-distance])
        later = op.Where(_per_row(same, x), combine(values[distance:], values[:-distance]), values[distance:])
        return op.concat([values[:distance], later]), distance * 2

    totals, _ = op.loop(
        (count - 1).bit_length() if isinstance(count, int) else count,
        lambda _, *state: scan(*state),
        updates.take(0, order),
        op.tensor(1),
        unroll=64,
        until=lambda _, distance: ~op.Equal(rows[distance:], rows[:-distance]).any(),
    )
    is_last = rows > op.concat([rows, op.tensor([-1])])[1:]
    places = op.Where(is_last, rows, x.size(0))  # partial totals go to a spare row
    spare = op.concat([x, op.full([1, *x.sizes[1:]], 0, x.dtype)])
    results = combine(x.take(0, rows), totals)
    if op.allows("ScatterND"):
        return op.ScatterND(spare, places[:, None], results)[:-1]
    return op.ScatterElements(spare, _per_row(places, x).expand(updates.sizes), results, axis=0)[:-1]
