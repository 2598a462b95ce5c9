"""Reductions and running results. All come down to ReduceSum and ReduceMax, and those to elementwise operators."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from ..kernels.elementary import logaddexp
from ..kernels.ordering import flipped, mirrored, neutral
from ..kernels.scanning import running
from ..kernels.windows import product
from .layout import positions_along

Reduction = Callable[[Tensor, list[int]], Tensor]  # keeps the reduced axes


def _folded(reduction: str, op_type: str, x: Tensor, dims: list[int]) -> Tensor:
    """Combines the two halves of each axis until one element is left."""
    op, combine = cast(Op, x.op), getattr(x.op, op_type)
    for dim in dims:
        if not isinstance(size := x.shape[dim], int) or not size:
            x = running(op, combine, x.pad({dim: (1, 0)}, neutral(reduction, x.dtype)), dim).slice(dim, -1)
            continue
        while size > 1:
            half = size // 2
            pairs = combine(x.slice(dim, 0, half), x.slice(dim, size - half))
            x, size = op.concat([pairs, x.slice(dim, half, half + 1)], dim) if size % 2 else pairs, size - half
    return x


def _sum(x: Tensor, dims: list[int]) -> Tensor:
    if not x.is_float or not x.op.allows("MatMul") or 0 in x.shape:
        return _folded("add", "Add", x, dims)
    for dim in dims:
        x = (x.transpose(dim, -1) @ x.op.full([x.size(dim), 1], 1, x.dtype)).transpose(dim, -1)
    return x


def _max(x: Tensor, dims: list[int]) -> Tensor:
    return x.any(dims, True) if x.dtype == bool else _folded("max", "Max", x, dims)


def _min(x: Tensor, dims: list[int]) -> Tensor:
    return mirrored(mirrored(x).max(dims, True))


def _mean(x: Tensor, dims: list[int]) -> Tensor:
    wide = x if x.is_float or x.dtype.itemsize > 4 else x.cast(np.int64)
    count = x.op.tensor(product([x.size(dim) for dim in dims]), wide.dtype)
    return x.op.Div(wide.sum(dims, True), count if x.is_float else x.op.Max(count, 1)).cast(x.dtype)


def _log_sum_exp(x: Tensor, dims: list[int]) -> Tensor:
    """The largest term is taken out first, unless it is infinite."""
    op, largest = x.op, x.max(dims, True)
    shift = op.Where(abs(largest) < math.inf, largest, 0)
    return op.Log(op.Exp(x - shift).sum(dims, True)) + shift


def _real(reduction: Reduction) -> Reduction:
    """A root or a logarithm of integers is computed in float64 and truncated, as by the kernels."""
    return lambda x, dims: reduction(x if x.is_float else x.cast(np.float64), dims).cast(x.dtype)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _sum,
    "ReduceMax": _max,
    "ReduceMin": _min,
    "ReduceMean": _mean,
    "ReduceProd": partial(_folded, "mul", "Mul"),
    "ReduceL1": lambda x, dims: abs(x).sum(dims, True),
    "ReduceSumSquare": lambda x, dims: (x * x).sum(dims, True),
    "ReduceL2": _real(lambda x, dims: x.op.Sqrt((x * x).sum(dims, True))),
    "ReduceLogSum": _real(lambda x, dims: x.op.Log(x.sum(dims, True))),
    "ReduceLogSumExp": _real(_log_sum_exp),
}


def _reduction(
    op_type: str,
    stays: bool,
    op: Op,
    x: Tensor,
    axes: list[int] | None = None,
    *,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Tensor:
    """If the operator `stays`, its axes are listed from the front, and kept."""
    dims = sorted({x.axis(axis) for axis in axes}) if axes else [] if noop_with_empty_axes else list(range(x.rank))
    if stays and (not dims or (dims == axes and keepdims and not noop_with_empty_axes)):
        raise Unsupported
    reduced = x.reduce(op_type, dims, True) if stays else _REDUCTIONS[op_type](x, dims)
    return reduced if keepdims else reduced.squeeze(*dims)


for _op_type in _REDUCTIONS:
    node(_op_type, name=f"{_op_type}.explicit", plainer=True)(partial(_reduction, _op_type, True))
    node(_op_type, widen=True, limits="constant axes")(partial(_reduction, _op_type, False))


def _global(op_type: str, op: Op, x: Tensor) -> Tensor:
    return x.reduce(op_type, range(2, x.rank), True)


node("GlobalAveragePool")(partial(_global, "ReduceMean"))
node("GlobalMaxPool")(partial(_global, "ReduceMax"))


@node("GlobalLpPool", widen=True)
def global_lp_pool(op: Op, x: Tensor, *, p: int = 2) -> Tensor:
    return _global("ReduceSum", op, abs(x) ** p) ** (1 / p)


# Where the extreme lies


@node("ArgMax", name="ArgMax.first", plainer=True)
def last_maximum(op: Op, x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    if not select_last_index:
        raise Unsupported
    return x.size(axis) - 1 - op.ArgMax(flipped(x, axis), axis=axis, keepdims=keepdims)


@node("ArgMax")
def arg_max(op: Op, x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    """The maxima are numbered so that the wanted one has the highest number."""
    places, last = positions_along(op, x.size(axis), axis, x.rank), x.size(axis) - 1
    is_maximum = (~(x < x.max(axis, True))).cast(np.int32)
    best = (is_maximum * (places if select_last_index else last - places).cast(np.int32)).max(axis, keepdims)
    return best.cast(np.int64) if select_last_index else last - best.cast(np.int64)


@node("ArgMin")
def arg_min(op: Op, x: Tensor, **attributes: int) -> Tensor:
    return op.ArgMax(mirrored(x), **attributes)


# Running results


def _cumulative(
    combine: Callable[[Tensor], Tensor], start: int, x: Tensor, axis: int, exclusive: bool, reverse: bool
) -> Tensor:
    x = flipped(x, axis) if reverse else x
    x = combine(x.pad({axis: (1, 0)}, start).slice(axis, 0, -1) if exclusive else x)
    return flipped(x, axis) if reverse else x


@node("CumSum", name="CumSum.forward", plainer=True, limits="a constant axis")
def forward_sum(op: Op, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    if not exclusive and not reverse and axis >= 0:
        raise Unsupported
    return _cumulative(lambda x: op.CumSum(x, x.axis(axis)), 0, x, axis, exclusive, reverse)


@node("CumSum", name="CumSum.int32", plainer=True, limits="a constant axis; small integers")
def sum_of_small_integers(op: Op, x: Tensor, axis: int, **attributes: Any) -> Tensor:
    """Such as the running count of a mask, for a runtime that keeps int64 for sizes."""
    length = size if isinstance(size := x.shape[axis], int) else 2**30  # no dynamic axis is as long
    if x.dtype != np.int64 or x.range.peak * length >= 2**31:
        raise Unsupported
    return op.CumSum(x.cast(np.int32), axis, **attributes).cast(np.int64)


@node("CumSum", widen=True, limits="a constant axis")
def running_sum(op: Op, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return _cumulative(lambda x: running(op, op.Add, x, axis), 0, x, axis, exclusive, reverse)


@node("CumProd", widen=True, limits="a constant axis")
def running_product(op: Op, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return _cumulative(lambda x: running(op, op.Mul, x, axis), 1, x, axis, exclusive, reverse)


@node("LogCumSumExp", widen=True)
def running_log_sum_exp(op: Op, x: Tensor, *, axis: int = 0) -> Tensor:
    return running(op, logaddexp, x, axis)
