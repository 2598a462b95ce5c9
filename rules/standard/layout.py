"""Operators that pick or place elements, for opsets and targets that lack them. Most become a Gather."""

from functools import partial

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.windows import product

_MOST_SLICES = 256


def from_front(op: Op, index: Tensor, size: Size) -> Tensor:
    """`index` as int64, with negative entries counted from the end."""
    index = index.cast(np.int64)
    return index if index.range.low >= 0 else op.Where(index < 0, index + size, index)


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


@node("Gather", name="Gather.vector", plainer=True)
def gather_by_vector(op: Op, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    if index.rank == 1:
        raise Unsupported
    return x.take(axis, index.reshape([index.numel])).unflatten(axis, index.sizes)


def _from_front_only(
    op_type: str, op: Op, x: Tensor, index: Tensor, *rest: Tensor, axis: int = 0, **attributes: str
) -> Tensor:
    """An index may be negative only from opset 11 on."""
    if index.range.low >= 0 or 0 in index.shape:
        raise Unsupported
    size = x.size(axis)
    if op.allows("Where") or index.constant is not None:
        return op.several(1, op_type, x, from_front(op, index, size), *rest, axis=axis, **attributes)[0]
    shifted = index.cast(np.int64) + size
    return op.several(1, op_type, x, shifted - op.Div(shifted, size) * size, *rest, axis=axis, **attributes)[0]


for _op_type in ("Gather", "GatherElements", "ScatterElements"):
    node(_op_type, name=f"{_op_type}.from_front", plainer=True)(partial(_from_front_only, _op_type))


@node("Gather", limits="constant indices, in few runs")
def gather_by_slices(op: Op, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    if (known := index.constant) is None:
        raise Unsupported("only constant indices have another form")
    places = known.ravel().astype(np.int64)
    runs = np.split(places, np.flatnonzero((np.diff(places) != 1) | (places[1:] == 0)) + 1)
    if len(runs) > _MOST_SLICES:
        raise Unsupported(f"its indices would take more than {_MOST_SLICES} slices")
    parts = [x.slice(axis, int(run[0]), int(run[-1]) + 1 or None) if run.size else x.slice(axis, 0, 0) for run in runs]
    return op.concat(parts, axis).unflatten(axis, index.sizes)


@node("GatherElements")
def gather_elements(op: Op, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    return x.flatten().take(0, flat_positions(op, x, index, axis))


@node("GatherND", limits="a static number of coordinates")
def gather_nd(op: Op, x: Tensor, index: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not index.static(-1):
        raise Unsupported("its indices have no coordinates")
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
def one_hot(op: Op, index: Tensor, length: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    depth = op.maximum(length.cast(np.int64).reshape([]), 0)
    hot = op.Equal(from_front(op, index, depth).unsqueeze(axis), positions_along(op, depth, axis, index.rank + 1))
    return op.Where(hot, values[1], values[0])


@node("Slice", name="Slice.from_front", plainer=True, limits="constant bounds on static sizes")
def slice_from_front(
    op: Op, x: Tensor, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Tensor:
    """One axis at a time, with bounds that lie within it."""
    dims, strides = axes or list(range(len(starts))), steps or [1] * len(starts)
    if min(strides, default=0) < 1 or not all(isinstance(x.shape[dim], int) for dim in dims):
        raise Unsupported
    bounds = [slice(*given).indices(x.static(dim)) for dim, *given in zip(dims, starts, ends, strides)]
    if axes == [x.axis(dims[0])] and bounds == [(*starts, *ends, *strides)]:
        raise Unsupported
    for dim, given in zip(dims, bounds):
        x = x.slice(dim, *given)
    return x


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
        if (start, step) == (-1, -1) and isinstance(end, int) and end <= -(2**31 - 1):  # a flip keeps the very size
            x = x.take(dim, (size - 1) - op.arange(size))
            continue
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


@node("ReverseSequence")
def reverse_sequence(op: Op, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times = positions_along(op, x.size(time_axis), time_axis, 2)
    lengths = lengths.unsqueeze(time_axis)
    sources = op.Where(times < lengths, lengths - 1 - times, times)
    samples = positions_along(op, x.size(batch_axis), batch_axis, 2)
    rows, columns = (samples, sources) if time_axis else (sources, samples)
    return x.flatten(0, 1).take(0, rows * x.size(1) + columns)


@node("CenterCropPad")
def centred(op: Op, x: Tensor, shape: list[Size], *, axes: list[int] | None = None) -> Tensor:
    for dim, size in zip(axes or range(x.rank), shape):
        missing = op.maximum(size - x.size(dim), 0)
        start = op.maximum(x.size(dim) - size, 0) // 2
        x = x.slice(dim, start, start + size).pad({dim: (missing // 2, missing - missing // 2)})
    return x


@node("Pad", name="Pad.every_axis", plainer=True, limits="constant axes")
def padded_on_every_axis(
    op: Op, x: Tensor, pads: list[Size], value: Tensor | None = None, axes: list[int] | None = None, **attributes: str
) -> Tensor:
    if axes is None:
        raise Unsupported
    sides = [dict(zip(map(x.axis, axes), side)) for side in (pads, pads[len(axes) :])]
    return op.Pad(x, [side.get(dim, 0) for side in sides for dim in range(x.rank)], value, **attributes)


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
        added = op.maximum(before, 0), op.maximum(after, 0)
        if mode == "constant":  # cropping comes last, because it may reach into the other side's padding
            filler = op.tensor(0 if value is None else value, x.dtype).reshape([])
            ends = [filler.expand([*x.sizes[:dim], amount, *x.sizes[dim + 1 :]]) for amount in added]
            x = _cropped(op, op.concat([ends[0], x, ends[1]], dim), dim, before, after)
        else:
            x = _cropped(op, x, dim, before, after)
            outside = op.arange(added[0]) - added[0], op.arange(added[1]) + x.size(dim)
            ends = [x.take(dim, _folded_back(op, positions, x.size(dim), mode)) for positions in outside]
            x = op.concat([ends[0], x, ends[1]], dim)
    return x


def _cropped(op: Op, x: Tensor, dim: int, before: Size, after: Size) -> Tensor:
    return x.slice(dim, op.maximum(-before, 0), x.size(dim) - op.maximum(-after, 0))


def _folded_back(op: Op, positions: Tensor, size: Size, mode: str) -> Tensor:
    if mode == "wrap":
        return positions % size
    if mode == "edge":
        return (positions > 0).cast(np.int64) * (size - 1)
    return size - 1 - abs(positions % op.maximum(2 * size - 2, 1) - (size - 1))
