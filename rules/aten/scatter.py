"""Writing elements by index or by mask. Where two writes meet and PyTorch leaves the winner open, the last wins."""

import functools
from collections.abc import Callable

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, aten

from ..kernels.ordering import neutral
from ..kernels.windows import product
from ..standard.layout import from_front, positions_along
from ..standard.scatter import scatter_along
from .indexing import Subscript, is_mask, true_positions, within_bounds
from .references import indexing as reference
from .searching import rank_in
from .views import at_least, sliced

_REDUCTIONS = {"sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul"}
_REDUCTIONS |= {"amax": "max", "max": "max", "amin": "min", "min": "min"}

Write = Callable[[Tensor, Tensor, str], Tensor]  # (destination, updates, ONNX's reduction), to places fixed before


def _reduced(op: Op, write: Write, x: Tensor, src: Tensor, reduce: str, include_self: bool) -> Tensor:
    if reduce not in _REDUCTIONS:
        raise Unsupported(f"the reduction {reduce!r} is not known")
    reduction = _REDUCTIONS[reduce]
    if not include_self:
        x = write(x, op.full(src.sizes, neutral(reduction, x.dtype), x.dtype), "none")
    result = write(x, src, reduction)
    if reduction in ("max", "min") and x.is_float:  # ONNX's maximum may lose a NaN
        return write(result, op.Where(op.IsNaN(src), src, 0.0), "add")
    if reduce != "mean":
        return result
    counter = x.dtype if x.is_float else np.dtype(np.int64)
    counts = write(op.full(x.sizes, int(include_self), counter), op.full(src.sizes, 1, counter), "add")
    counts = counts if include_self else op.Max(counts, 1)
    return result / counts if x.is_float else (result.cast(counter) // counts).cast(x.dtype)


# An index for each element


def _by_element(op: Op, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str | None, keep: bool) -> Tensor:
    if 0 in index.shape:
        return x
    table, index, src = at_least(x, 1), at_least(index, 1), src.cast(x.dtype)
    src = src[tuple(slice(size) for size in index.sizes)].reshape(index.sizes) if src.rank else src.expand(index.sizes)

    def write(destination: Tensor, updates: Tensor, reduction: str) -> Tensor:
        return op.ScatterElements(destination, index, updates, axis=dim, reduction=reduction)

    result = write(table, src, "none") if reduce is None else _reduced(op, write, table, src, reduce, keep)
    return result.reshape(x.sizes)


@aten("scatter", per_part=True, reference=reference.scatter)
def scatter(op: Op, x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _by_element(op, x, dim, index, src, None, True)


@aten("scatter_add", per_part=True, reference=functools.partial(reference.scatter, reduce="sum"))
def scatter_add(op: Op, x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _by_element(op, x, dim, index, src, "sum", True)


@aten("scatter_reduce", "scatter", widen=True, reference=reference.scatter)
def scatter_reduce(
    op: Op, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    return _by_element(op, x, dim, index, src, reduce, include_self)


@aten("put", per_part=True, reference=reference.put)
def put(op: Op, x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    written = scatter_along(op, x.flatten(), 0, index.flatten(), source.flatten(), "add" if accumulate else "none")
    return written.reshape(x.sizes)


@aten("masked_scatter", per_part=True, reference=reference.masked_scatter)
def masked_scatter(op: Op, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = op.broadcast(x, mask)
    positions = true_positions(op, mask)
    return put(op, x, positions, source.flatten()[: positions.size(0)])


# An index for each slice


def _by_slice(op: Op, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str | None, keep: bool = True) -> Tensor:
    table, index, dim = at_least(x, 1), at_least(index, 1), x.axis(dim)
    src = src.cast(x.dtype).expand([*table.sizes[:dim], index.size(0), *table.sizes[dim + 1 :]])

    def write(destination: Tensor, updates: Tensor, reduction: str) -> Tensor:
        return scatter_along(op, destination, dim, index, updates, reduction)

    result = write(table, src, "none") if reduce is None else _reduced(op, write, table, src, reduce, keep)
    return result.reshape(x.sizes)


@aten("index_copy", "index_fill", per_part=True, reference=reference.index_reduce)
def index_copy(op: Op, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _by_slice(op, x, dim, index, source, None)


@aten("index_add", per_part=True, reference=reference.index_add)
def index_add(op: Op, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    scale = alpha if source.is_float else op.tensor(int(alpha)).cast(source.dtype)
    return _by_slice(op, x, dim, index, source * scale, "sum")


@aten("index_reduce", widen=True, reference=reference.index_reduce)
def index_reduce(
    op: Op, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    return _by_slice(op, x, dim, index, source, reduce, include_self)


@aten("select_scatter", per_part=True, reference=lambda x, src, dim, index: reference.assigned(x, src, dim, index))
def select_scatter(op: Op, x: Tensor, src: Tensor, dim: int, index: Size) -> Tensor:
    chosen = op.Equal(positions_along(op, x.size(dim), dim, x.rank), from_front(op, op.tensor(index), x.size(dim)))
    return op.Where(chosen, src.cast(x.dtype).unsqueeze(dim), x)


@aten(
    "slice_scatter", per_part=True, reference=lambda x, src, dim, *part: reference.assigned(x, src, dim, slice(*part))
)
def slice_scatter(
    op: Op, x: Tensor, src: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Tensor:
    if step != 1:
        return index_copy(op, x, dim, sliced(op, op.arange(x.size(dim)), 0, start, end, step), src)
    before = x.slice(dim, 0, 0 if start is None else start)
    after = x.slice(dim, before.size(dim) + src.size(dim))
    return op.concat([before, src.cast(x.dtype), after], dim).reshape(x.sizes)


# Advanced indexing


@aten("index_put", "_unsafe_index_put", "_index_put_impl", per_part=True, reference=reference.index_put)
def index_put(
    op: Op, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    values = values.cast(x.dtype)
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) == 1 and is_mask(given[0][1]) and values.numel == 1 and not accumulate:
        dim, mask = given[0]
        return op.Where(mask.cast(bool).unsqueeze(*range(mask.rank, x.rank - dim)), values.reshape([]), x)
    subscript = Subscript.of(op, x, indices)
    table, axis, index = subscript.table, subscript.axis, at_least(subscript.index, 1)
    sizes = [*table.sizes[:axis], *subscript.index.sizes, *table.sizes[axis + 1 :]]
    values = values.squeeze(*range(values.rank - len(sizes))).expand(sizes)
    values = values.flatten(axis, axis + index.rank - 1) if subscript.index.rank else values.unsqueeze(axis)
    table = scatter_along(op, table, axis, index.flatten(), values, "add" if accumulate else "none")
    return table.reshape(subscript.sizes).permute(np.argsort(subscript.order).tolist()).reshape(x.sizes)


@aten("index_put", per_part=True, reference=lambda x, *indices, **rest: reference.index_put(x, list(indices), **rest))
def index_put_spread(op: Op, x: Tensor, *indices: Tensor | None, values: Tensor, accumulate: bool) -> Tensor:
    """Up to PyTorch 1.10, each index is an input of its own."""
    return index_put(op, x, list(indices), values, accumulate)


@aten("_unsafe_masked_index_put_accumulate", reference=reference.masked_accumulate)
def masked_accumulate(op: Op, x: Tensor, mask: Tensor, indices: list[Tensor | None], values: Tensor) -> Tensor:
    if 0 in x.shape:
        return x
    return index_put(op, x, within_bounds(op, x, indices), op.Where(mask.cast(bool), values, 0), accumulate=True)


@aten("segment_reduce", widen=True, reference=reference.segment_reduce)
def segment_reduce(
    op: Op,
    data: Tensor,
    reduce: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """The axes before `axis` have segments of their own. What lies outside every segment goes to two spare ones."""
    reduction = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "min": "min"}.get(reduce)
    if offsets is None and lengths is not None:
        offsets = op.CumSum(lengths.cast(np.int64).pad({-1: (1, 0)}), lengths.rank - 1)
    if offsets is None or indices is not None or reduction is None:
        raise Unsupported(f"it needs lengths or offsets, and a known reduction; it has {reduce!r}")
    offsets, axis = offsets.cast(np.int64), data.axis(axis)
    batch, trailing, slots = data.sizes[:axis], data.sizes[axis + 1 :], offsets.size(-1) + 1
    places = rank_in(op, offsets, op.arange(data.size(axis)).expand(data.sizes[: axis + 1]), right=True)
    places = places + (op.arange(product(batch)) * slots).reshape([*batch, 1])
    start = neutral(reduction, data.dtype) if initial is None else initial
    totals = op.full([product(batch) * slots, *trailing], start, data.dtype)
    totals = scatter_along(op, totals, 0, places.flatten(), data.flatten(0, axis), reduction, is_sorted=True)
    totals = totals.reshape([*batch, slots, *trailing]).slice(axis, 1, -1)
    if reduce != "mean":
        return totals
    counts = (offsets[..., 1:] - offsets[..., :-1]).cast(data.dtype).unsqueeze(*range(axis + 1, data.rank))
    return totals / (counts if initial is None else op.Max(counts, 1))
