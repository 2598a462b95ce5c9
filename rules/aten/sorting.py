"""Sorting, and the statistics that rest on it. Ties keep their order, and NaN counts as the largest value."""

import math

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, aten

from ..kernels.elementary import widened
from .references import order as reference
from .searching import rank_in
from .views import at_least

_TIES = "the largest finite float32 or float64 ties with infinity"


def sort_keys(op: Op, x: Tensor) -> Tensor:
    """Values in the same order but without NaN, on which TopK is not defined."""
    if not x.is_float:
        return x
    x = widened(x)
    return op.Where(op.IsNaN(x), math.inf, op.Min(x, float(np.finfo(x.dtype).max)))


@aten("topk", reference=reference.topk, align=reference.same_top, limits=_TIES)
def topk(op: Op, x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    if not x.rank or k == 0 or 0 in x.shape or x.shape[dim] == 1:
        values = x.slice(dim, 0, k) if x.rank else x
        return values, op.full(values.sizes, 0, np.int64)
    values, order = op.several(2, "TopK", sort_keys(op, x), [k], axis=dim, largest=largest)
    return (op.GatherElements(x, order, axis=dim) if x.is_float else values), order


@aten("sort", reference=reference.stable_sort, limits=_TIES)
def stable_sort(op: Op, x: Tensor, stable: bool | None, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    return sort(op, x, dim, descending)


@aten("sort", reference=reference.sort, align=reference.same_order, limits=_TIES)
def sort(op: Op, x: Tensor, dim: int = -1, descending: bool = False, *others: object) -> tuple[Tensor, Tensor]:
    if others:
        raise Unsupported("")
    return topk(op, x, x.size(dim) if x.rank else 1, dim, descending)


@aten("argsort", reference=lambda *arguments: reference.stable_sort(*arguments)[1], limits=_TIES)
def stable_argsort(op: Op, x: Tensor, stable: bool, dim: int, descending: bool) -> Tensor:
    return sort(op, x, dim, descending)[1]


@aten("argsort", reference=lambda *arguments: reference.sort(*arguments)[1], align=reference.same_order, limits=_TIES)
def argsort(op: Op, x: Tensor, dim: int = -1, descending: bool = False, *others: object) -> Tensor:
    return sort(op, x, dim, descending, *others)[1]


@aten("msort", reference=lambda x: reference.sort(x, 0, False)[0], limits=_TIES)
def msort(op: Op, x: Tensor) -> Tensor:
    return sort(op, x, 0)[0]


# One element of each sorted line


def _shaped(x: Tensor, dim: int, keepdim: bool, values: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return (values, indices) if keepdim and x.rank else (values.squeeze(dim), indices.squeeze(dim))


def _numbers(op: Op, x: Tensor, dim: int) -> Tensor:
    """How many elements of each line are not NaN."""
    return (~op.IsNaN(x)).cast(np.int64).sum(dim, keepdim=True)


@aten("kthvalue", reference=reference.kthvalue, align=reference.same_kth, limits=_TIES)
def kthvalue(op: Op, x: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, indices = topk(op, at_least(x, 1), k, dim, largest=False)
    return _shaped(x, dim, keepdim, values.slice(dim, -1), indices.slice(dim, -1))


def _median(name: str, skips_nan: bool) -> None:
    @aten(name, reference=reference.median(skips_nan), align=reference.same_choice, limits=_TIES)
    def median(op: Op, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        if dim is None:
            if 0 in x.shape and not x.is_float:
                raise Unsupported("no integers have no median")
            return op.tensor(math.nan, x.dtype) if 0 in x.shape else median(op, x.flatten(), 0)[0]
        lines = at_least(x, 1)
        size = lines.size(dim)
        if not x.is_float:
            return kthvalue(op, x, (size + 1) // 2, dim, keepdim)
        numbers = _numbers(op, lines, dim)
        # The first NaN follows the last number.
        place = op.Div(numbers - 1, 2) if skips_nan else op.Where(numbers < size, numbers, (size - 1) // 2)
        indices = op.GatherElements(sort(op, lines, dim)[1], place, axis=dim)
        return _shaped(x, dim, keepdim, op.GatherElements(lines, indices, axis=dim), indices)


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@aten("mode", reference=reference.mode, align=reference.same_choice, limits=_TIES)
def mode(op: Op, x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The smallest of the most frequent values, at its last position."""
    values, order = sort(op, at_least(x, 1).movedim(dim, -1))
    keys = sort_keys(op, values)
    earlier = op.arange(keys.size(-1)) - rank_in(op, keys, keys, right=False, is_sorted=True)
    if x.is_float:
        earlier = op.Where(op.IsNaN(values), 0, earlier)  # no NaN equals another
    place = op.ArgMax(earlier.cast(np.int32), axis=-1)
    return _shaped(x, dim, keepdim, *(op.GatherElements(it, place, axis=-1).movedim(-1, dim) for it in (values, order)))


def _quantile(name: str, skips_nan: bool) -> None:
    @aten(name, reference=reference.quantile(skips_nan), limits=_TIES)
    def quantile(
        op: Op, x: Tensor, q: Tensor, dim: int | None = None, keepdim: bool = False, interpolation: str = "linear"
    ) -> Tensor:
        lines = sort(op, x.flatten() if dim is None or not x.rank else x.movedim(dim, -1))[0]
        size, numbers, levels = lines.size(-1), _numbers(op, lines, -1), at_least(q, 1).cast(x.dtype)
        if skips_nan:
            ranks = levels * op.Max(numbers.cast(x.dtype) - 1, 0.0)
        else:
            ranks = op.Where(numbers < size, 1.0, levels) * op.tensor(size - 1, x.dtype)
        result = _interpolated(op, lines, ranks, interpolation).movedim(-1, 0)
        if keepdim and x.rank:
            result = result.unsqueeze(*(range(1, x.rank + 1) if dim is None else [x.axis(dim) + 1]))
        return result if q.rank else result.squeeze(0)


def _interpolated(op: Op, lines: Tensor, ranks: Tensor, interpolation: str) -> Tensor:
    def at(rounding: str) -> Tensor:
        return op.GatherElements(lines, getattr(op, rounding)(ranks).cast(np.int64), axis=-1)

    if rounding := {"lower": "Floor", "higher": "Ceil", "nearest": "Round"}.get(interpolation):
        return at(rounding)
    if interpolation not in ("linear", "midpoint"):
        raise Unsupported(f"the interpolation {interpolation!r} is not known")
    below, above = at("Floor"), at("Ceil")
    if interpolation == "midpoint":
        return above - (above - below) * 0.5
    weight = ranks - op.Floor(ranks)
    return op.Where(weight < 0.5, below + (above - below) * weight, above - (above - below) * (1 - weight))


_quantile("quantile", skips_nan=False)
_quantile("nanquantile", skips_nan=True)
