"""Histograms, distinct values and membership."""

import math

import numpy as np

from rewriter import SAME_TYPE, Op, Size, Tensor, Unsupported, aten

from ..kernels.windows import product
from ..standard.scatter import scatter_along
from .creation import evenly_spaced
from .indexing import true_positions
from .references import order as reference
from .searching import rank_in
from .sorting import sort

_COMPARE_UP_TO = 64  # candidates of `isin`; more are sorted and searched


def _tally(op: Op, bins: Tensor, weights: Tensor, size: Size) -> Tensor:
    return scatter_along(op, op.full([size], 0, weights.dtype), 0, bins, weights.expand(bins.sizes), "add")


@aten("bincount", reference=reference.bincount)
def bincount(op: Op, x: Tensor, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
    x = x.cast(np.int64)
    size = op.concat([x + 1, op.tensor([minlength])]).max()
    if weights is None or x.shape == (0,):
        return _tally(op, x, op.tensor(1), size)
    return _tally(op, x, weights if weights.dtype == np.float32 else weights.cast(np.float64), size)


def _outer_edges(op: Op, x: Tensor, given: list[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """The given range or else that of the data, widened if it is a single point."""
    if given is None and 0 not in x.shape:
        low, high = x.min(), x.max()
    else:
        low, high = (op.tensor(edge, x.dtype) for edge in given or (0, 1))
    spread = (~(low < high)).cast(x.dtype) * margin
    return low - spread, high + spread


def _binned(op: Op, x: Tensor, bins: Tensor, size: Size, low: Tensor, high: Tensor, weights: Tensor) -> Tensor:
    """The last bin includes its right edge. What lies outside goes to a spare bin."""
    bins = op.Where((x >= low) & (x <= high), op.Min(bins, size - 1), size)
    return _tally(op, bins, weights, size + 1)[:size]


@aten("histc", reference=reference.histc, limits="not in float16 or bfloat16")
def histc(op: Op, x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if x.is_float and x.dtype.itemsize < 4:
        raise Unsupported(f"PyTorch's bins depend on how it rounds in {x.dtype.name}; cast the input to float32")
    data = x.flatten() if x.is_float else x.flatten().cast(np.float64)
    low, high = _outer_edges(op, data, None if min == max else [min, max], 1)
    places = ((data - low) * bins / (high - low)).cast(np.int64)
    return _binned(op, data, places, bins, low, high, op.tensor(1, data.dtype)).cast(x.dtype)


@aten("histogram", reference=reference.histogram)
def histogram(
    op: Op, x: Tensor, bins: int, range: list[float] | None, weight: Tensor | None, density: bool
) -> tuple[Tensor, Tensor]:
    edges = evenly_spaced(op, *_outer_edges(op, x, range, 0.5), bins + 1).cast(x.dtype)
    return histogram_between(op, x, edges, weight, density)


@aten("histogram", reference=lambda x, edges, *rest: reference.histogram(x, edges, None, *rest))
def histogram_between(
    op: Op, x: Tensor, edges: Tensor, weight: Tensor | None = None, density: bool = False
) -> tuple[Tensor, Tensor]:
    x, weight = x.flatten(), op.tensor(1, x.dtype) if weight is None else weight.flatten()
    places = rank_in(op, edges, x, right=True) - 1
    totals = _binned(op, x, places, edges.size(0) - 1, edges[0], edges[-1], weight)
    return (totals / totals.sum() / (edges[1:] - edges[:-1]) if density else totals), edges


@aten("histogramdd", reference=reference.histogramdd)
def histogramdd(
    op: Op,
    x: Tensor,
    bins: list[Tensor] | list[int],
    range: list[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    count = len(bins) if len(bins) > 1 else x.static(-1)  # one number of bins may stand for every coordinate
    columns = list(x.reshape([product(x.sizes[:-1]), count]).transpose())
    edges, cell, volumes = list[Tensor](), op.tensor(0), op.tensor(1, x.dtype)
    weight = op.tensor(1, x.dtype) if weight is None else weight.flatten()
    for dim, column in enumerate(columns):
        along = bins[dim % len(bins)]
        if isinstance(along, int):
            low, high = _outer_edges(op, column, range and range[2 * dim : 2 * dim + 2], 0.5)
            along = evenly_spaced(op, low, high, along + 1).cast(x.dtype)
        size = along.size(0) - 1
        cell = cell * size + op.Min(op.Max(rank_in(op, along, column, right=True) - 1, 0), size - 1)
        weight = op.Where((column >= along[0]) & (column <= along[-1]), weight, 0)
        volumes = volumes[..., None] * (along[1:] - along[:-1])
        edges.append(along)
    totals = _tally(op, cell, weight, volumes.numel).reshape(volumes.sizes)
    return (totals / totals.sum() / volumes if density else totals), edges


@aten("isin", promote=SAME_TYPE, reference=lambda x, among, assume_unique, invert: np.isin(x, among, invert=invert))
def isin(op: Op, x: Tensor, candidates: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    candidates = candidates.flatten()
    size = candidates.size(0)
    if size == 0 or 0 in x.shape:
        return op.full(x.sizes, invert, bool)
    if isinstance(size, int) and size <= _COMPARE_UP_TO:
        found = op.Equal(x[..., None], candidates).any(-1)
    else:
        ordered = sort(op, candidates)[0]
        keys = op.Where(op.IsNaN(ordered), math.inf, ordered) if x.is_float else ordered
        places = rank_in(op, keys, x, right=False)
        found = op.Equal(op.concat([ordered, op.full([1], 0, x.dtype)]).take(0, places), x) & (places < size)
    return ~found if invert else found


def _runs(op: Op, x: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The first slice of each run of equal ones, the run of each slice, and the lengths of the runs."""
    size = x.size(dim)
    if size == 0:
        return x, op.arange(0), op.arange(0)
    positions, others = op.arange(size), [axis for axis in range(x.rank) if axis != dim]
    is_first = positions < 1
    before = x.take(dim, positions - (~is_first).cast(np.int64))
    differs = ~op.Equal(x, before)
    is_first |= differs.any(others) if others else differs
    starts = true_positions(op, is_first)
    lengths = op.concat([starts, op.tensor([size])])[1:] - starts
    return x.take(dim, starts), op.CumSum(is_first.cast(np.int64), 0) - 1, lengths


@aten("unique_consecutive", reference=reference.unique_consecutive)
def unique_consecutive(
    op: Op, x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    if dim is not None and x.rank:
        return _runs(op, x, x.axis(dim))
    values, inverse, counts = _runs(op, x.flatten(), 0)
    return values, inverse.reshape(x.sizes), counts


@aten("unique_dim_consecutive", reference=lambda x, dim, *_: reference.unique_consecutive(x, True, True, dim))
def unique_dim_consecutive(
    op: Op, x: Tensor, dim: int, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    return _runs(op, x, x.axis(dim))


@aten("_unique2", "_unique", "unique", reference=reference.unique)
def unique(
    op: Op, x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    ordered, order = sort(op, x.flatten())
    values, runs, counts = _runs(op, ordered, 0)
    return values, scatter_along(op, runs, 0, order, runs, "none").reshape(x.sizes), counts


@aten("unique_dim", reference=reference.unique_dim, limits="slices without NaN")
def unique_dim(
    op: Op, x: Tensor, dim: int, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    if x.shape[dim] == 0:
        return _runs(op, x, x.axis(dim))
    values, _, inverse, counts = op.several(4, "Unique", x, axis=dim)
    return values, inverse, counts
