"""Operators that pick or place elements, for opsets and targets that lack them. Most become a Gather."""

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.windows import product


def from_front(op: Op, index: Tensor, size: Size) -> Tensor:
    """`index` as int64, with negative entries counted from the end."""
    index = index.cast(np.int64)
    return op.Where(index < 0, index + size, index)


def positions_along(op: Op, size: Size, dim: int, rank: int) -> Tensor:
    """0, 1, 2, ... on one axis of a tensor of this rank, ready to broadcast."""
    return op.arange(size).unsqueeze(*(axis for axis in range(rank) if axis != dim % rank))


def flat_positions(op: Op, x: Tensor, index: Tensor, axis: int) -> Tensor:
    """Where in the flattened `x` each entry of a GatherElements or ScatterElements index points."""
    axis, sizes = x.axis(axis), x.sizes
    others = [dim for dim in range(x.rank) if dim != axis and index.shape[dim] != 1]
    base = sum(positions_along(op, index.size(dim), dim, x.rank) * product(sizes[dim + 1 :]) for dim in others)
    return from_front(op, index, sizes[axis]) * product(sizes[axis + 1 :]) + base


def flat_rows(op: Op, sizes: list[Size], index: Tensor) -> Tensor:
    """The coordinates on the last axis of a GatherND or ScatterND index, as one number each."""
    rows = from_front(op, index[..., 0], sizes[0])
    for dim in range(1, index.static(-1)):
        rows = rows * sizes[dim] + from_front(op, index[..., dim], sizes[dim])
    return rows


@node("GatherElements")
def gather_elements(op: Op, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    return x.flatten().take(0, flat_positions(op, x, index, axis))


@node("GatherND", limits="a static number of coordinates")
def gather_nd(op: Op, x: Tensor, index: Tensor, *, batch_dims: int = 0) -> Tensor:
    end = batch_dims + index.static(-1)
    rows = flat_rows(op, x.sizes[batch_dims:], index)
    for dim in range(batch_dims):
        rows = rows + positions_along(op, x.size(dim), dim, rows.rank) * product(x.sizes[dim + 1 : end])
    return x.flatten(0, end - 1).take(0, rows)


@node("Trilu")
def triangle(op: Op, x: Tensor, k: Tensor | None = None, *, upper: bool = True) -> Tensor:
    rows, columns = op.arange(x.size(-2))[:, None] + (0 if k is None else k.reshape([])), op.arange(x.size(-1))
    return op.Where(columns < rows if upper else columns > rows, np.zeros((), x.dtype), x)


@node("OneHot")
def one_hot(op: Op, index: Tensor, depth: Size, values: Tensor, *, axis: int = -1) -> Tensor:
    hot = op.Equal(from_front(op, index, depth).unsqueeze(axis), positions_along(op, depth, axis, index.rank + 1))
    return op.Where(hot, values[1], values[0])


@node("Slice", limits="constant axes and steps")
def strided_slice(
    op: Op,
    x: Tensor,
    starts: list[Size],
    ends: list[Size],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> Tensor:
    """Opset 9 has neither steps nor bounds that are known only at run time."""
    for dim, start, end, step in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts)):
        size, back = x.size(dim), int(step < 0)
        first, stop = _clamped(op, start, size, 0, size - back), _clamped(op, end, size, -back, size - back)
        span = first - stop if back else stop - first
        x = x.take(dim, op.arange((op.maximum(span, 0) + (abs(step) - 1)) // abs(step)) * step + first)
    return x


def _clamped(op: Op, bound: Size, size: Size, low: Size, high: Size) -> Size:
    if isinstance(bound, Tensor):
        return op.minimum(op.maximum(from_front(op, bound, size), low), high)
    if bound == 0:
        return 0 if high == size else op.minimum(0, high)
    if abs(bound) >= 2**62:
        return high if bound > 0 else low
    return op.minimum(op.maximum(bound + size if bound < 0 else bound, low), high)


@node("TopK", limits="the smallest elements, by way of the largest")
def top_k(
    op: Op, x: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    if largest and sorted:
        raise Unsupported("")
    top = 0 if x.is_float else np.iinfo(x.dtype).max if x.dtype.kind == "u" else -1  # no integer overflows

    def mirrored(values: Tensor) -> Tensor:
        return values if largest else -values if x.is_float else top - values

    values, indices = op.several(2, "TopK", mirrored(x), k, axis=axis)
    return mirrored(values), indices


@node("Pad", limits="constant axes")
def padded(
    op: Op,
    x: Tensor,
    pads: list[Size],
    value: Tensor | float | None = None,
    axes: list[int] | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """Below opset 11 the amounts must be constants and the elements floats, and below 19 nothing wraps."""
    dims = [x.axis(dim) for dim in axes or range(x.rank)]
    for dim, before, after in zip(dims, pads, pads[len(dims) :]):
        if before == 0 and after == 0:
            continue
        x = x.slice(dim, op.maximum(-before, 0), x.size(dim) - op.maximum(-after, 0))
        size, before, after = x.size(dim), op.maximum(before, 0), op.maximum(after, 0)
        if mode == "constant":
            filler = op.tensor(0 if value is None else value, x.dtype).reshape([])
            ends = [filler.expand([*x.sizes[:dim], amount, *x.sizes[dim + 1 :]]) for amount in (before, after)]
        else:
            outside = op.arange(before) - before, op.arange(after) + size
            ends = [x.take(dim, _folded_back(op, positions, size, mode)) for positions in outside]
        x = op.concat([ends[0], x, ends[1]], dim)
    return x


def _folded_back(op: Op, positions: Tensor, size: Size, mode: str) -> Tensor:
    if mode == "wrap":
        return positions % size
    if mode == "edge":
        return (positions > 0).cast(np.int64) * (size - 1)
    return size - 1 - abs(positions % op.maximum(2 * size - 2, 1) - (size - 1))
