"""Sums, products, extremes and counts along axes. An empty list of axes means all of them, unless noted."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rewriter import INT_TO_FLOAT, SAME_TYPE, Complex, DType, Op, Size, Tensor, aten

from ..kernels.elementary import widened
from ..kernels.parts import Value, each_part, is_nonzero, part_of
from ..kernels.windows import product
from .arithmetic import accumulator
from .binary import isclose
from .comparison import eq
from .cumulative import cumprod
from .references import reductions as reference

Dims = list[int] | None
_SHORT_SUM = 2**17


def count_of(x: Tensor, dims: Sequence[int] | None) -> Size:
    """How many elements each result of a reduction covers."""
    return product([x.size(dim) for dim in dims or range(x.rank)]) if x.rank else 1


def total(x: Tensor, dims: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """A long sum goes row by row. In one run, ONNX Runtime's is off by 1e-4 after four million floats."""
    axes, count = sorted(map(x.axis, dims or range(x.rank))), count_of(x, dims)
    if x.dtype == np.float32 and len(axes) > 1 and not (isinstance(count, int) and count <= _SHORT_SUM):
        x = x.sum(axes[-1], True)
    return x.sum(axes, keepdim)


def average(x: Tensor, dims: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """ONNX Runtime's mean of nothing is 0, where PyTorch's is NaN."""
    count = count_of(x, dims)
    if isinstance(count, int) and 0 < count <= _SHORT_SUM:
        return x.mean(dims or None, keepdim)
    wide = widened(x)
    return (total(wide, dims, keepdim) / x.op.tensor(count, wide.dtype)).cast(x.dtype)


def _nansum(x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    return total(x.op.Where(x.op.IsNaN(x), 0, x) if x.is_float else x, dims, keepdim)


def _nanmean(x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    wide = widened(x)
    count = (~x.op.IsNaN(x)).cast(np.int64).sum(dims, keepdim)
    return (_nansum(wide, dims, keepdim) / count.cast(wide.dtype)).cast(x.dtype)


def _product(x: Value, dims: Dims, keepdim: bool) -> Value:
    part = part_of(x)
    if isinstance(x, Tensor) and (x.is_float or x.dtype == bool):
        return x.prod(dims, keepdim) if x.is_float else x.all(dims, keepdim)
    # ReduceProd takes no complex numbers, and rounds integers above 2**53. The 1 in front serves an empty axis.
    if dims is None or not part.rank:
        x, dims, keepdim = each_part(x, lambda it: it.reshape([it.numel])), [0], False
    (dim,) = dims
    x = (
        x.pad({dim: (1, 0)}, 1)
        if isinstance(x, Tensor)
        else Complex(x.re.pad({dim: (1, 0)}, 1), x.im.pad({dim: (1, 0)}))
    )
    op: Any = part.op
    return each_part(cumprod(op, x, dim, x.dtype), lambda it: it.slice(dim, -1) if keepdim else it.take(dim, -1))


def _linear(reduce: Callable[[Tensor, Dims, bool], Tensor]) -> Callable[[Value, Dims, bool], Value]:
    return lambda x, dims, keepdim: each_part(x, lambda part: reduce(part, dims, keepdim))


def _accumulating(name: str, reduce: Callable[[Any, Dims, bool], Value], numpy: Callable[..., Any], kind: Any) -> None:
    """Declares both overloads. The one without axes has its type as the second argument."""

    @aten(name, reference=lambda x, dtype: reference.accumulated(numpy, x, None, False, dtype))
    def whole(op: Op, x: kind, dtype: DType | None = None) -> Value:
        return along(op, x, None, False, dtype)

    @aten(name, reference=lambda *arguments: reference.accumulated(numpy, *arguments))
    def along(op: Op, x: kind, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
        return reduce(accumulator(x, dtype), dim or None, keepdim)


_accumulating("sum", _linear(total), np.sum, Value)
_accumulating("mean", _linear(average), np.mean, Value)
_accumulating("prod", _product, np.prod, Value)
_accumulating("nansum", _nansum, np.nansum, Tensor)
_accumulating("nanmean", _nanmean, np.nanmean, Tensor)


@aten("logsumexp", "special_logsumexp", promote=INT_TO_FLOAT, widen=True, reference=reference.logsumexp)
def logsumexp(op: Op, x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    peak = x.max(dim or None, True)
    shift = op.Where(abs(peak) < math.inf, peak, 0)
    result = op.Log(total(op.Exp(x - shift), dim, True)) + shift
    return result if keepdim or not x.rank else result.squeeze(*(dim or range(x.rank)))


# Extremes


def extreme(x: Tensor, side: str, dims: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """`side` is "Max" or "Min". A NaN wins, as in PyTorch; ONNX Runtime loses it."""
    found = x.reduce(f"Reduce{side}", dims or None, keepdim)
    return x.op.Where(x.op.IsNaN(x).any(dims or None, keepdim), math.nan, found) if x.is_float else found


def extreme_index(x: Tensor, side: str, dim: int, keepdim: bool = False) -> Tensor:
    """Of the first NaN, or else of the first extreme value."""
    op = x.op
    if not x.rank:
        return op.tensor(0)
    if x.is_float:
        lost = op.IsNaN(x)
        x = op.Where(lost.any(dim, True), (lost if side == "Max" else ~lost).cast(x.dtype), x)
    return op.several(1, f"Arg{side}", x, axis=x.axis(dim), keepdims=keepdim)[0]


def _extremes(side: str, value: Callable[..., Any], index: Callable[..., Any]) -> None:
    name = side.lower()

    @aten(f"a{name}", f"{name}_values", reference=lambda *arguments: reference.reduced(value, *arguments))
    def values(op: Op, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return extreme(x, side, dim, keepdim)

    @aten(f"arg{name}", reference=lambda *arguments: reference.reduced(index, *arguments))
    def indices(op: Op, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        if dim is None:
            return extreme_index(x.reshape([x.numel]), side, 0).reshape([1] * x.rank * keepdim)
        return extreme_index(x, side, dim, keepdim)

    @aten(name, reference=value)
    def whole(op: Op, x: Tensor) -> Tensor:
        return extreme(x, side)

    @aten(name, reference=lambda *arguments: tuple(reference.reduced(it, *arguments) for it in (value, index)))
    def both(op: Op, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor | None]:
        return extreme(x, side, [dim], keepdim), extreme_index(x, side, dim, keepdim) if op.wants(1) else None


_extremes("Max", np.max, np.argmax)
_extremes("Min", np.min, np.argmin)


@aten("aminmax", "_aminmax", reference=lambda *given: tuple(reference.reduced(it, *given) for it in (np.min, np.max)))
def aminmax(op: Op, x: Tensor, dim: Dims = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return extreme(x, "Min", dim, keepdim), extreme(x, "Max", dim, keepdim)


# Truth


def _quantifier(name: str, reduce: Callable[[Tensor, Dims, bool], Tensor], numpy: Callable[..., Any]) -> None:
    """Here an empty list means no axis."""

    @aten(name, reference=lambda *arguments: reference.quantified(numpy, *arguments))
    def rule(op: Op, x: Value, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return reduce(is_nonzero(x), dim, keepdim).cast(np.uint8 if x.dtype == np.uint8 else bool)


_quantifier("all", Tensor.all, np.all)
_quantifier("any", Tensor.any, np.any)


@aten("count_nonzero", reference=lambda x, dim: reference.reduced(np.count_nonzero, x, dim, False))
def count_nonzero(op: Op, x: Value, dim: Dims = None) -> Tensor:
    return is_nonzero(x).cast(np.int64).sum(dim or None)


@aten("allclose", promote=SAME_TYPE, reference=np.allclose)
def allclose(op: Op, x: Value, other: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return isclose(op, x, other, rtol, atol, equal_nan).all()


@aten("equal", promote=SAME_TYPE, reference=np.array_equal, limits="shapes that are known to be equal, or static")
def equal(op: Op, x: Tensor, other: Tensor) -> Tensor:
    if x.shape == other.shape:
        return eq(op, x, other).all()
    for it in (x, other) if x.rank == other.rank else ():
        for dim in range(it.rank):
            it.static(dim)
    return op.tensor(False)
