"""Comparisons, and the operators that choose between values."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import SAME_TYPE, Array, Complex, Op, Tensor, aten, result_type

from ..kernels.parts import Value, cast


def _binary(names: str, op_type: str, reference: Callable[..., Any]) -> None:
    @aten(*names.split(), promote=SAME_TYPE, reference=reference)
    def rule(op: Op, x: Tensor, other: Tensor) -> Tensor:
        return op.several(1, op_type, x, other)[0]


_binary("lt less", "Less", np.less)
_binary("le less_equal", "LessOrEqual", np.less_equal)
_binary("gt greater", "Greater", np.greater)
_binary("ge greater_equal", "GreaterOrEqual", np.greater_equal)
_binary("maximum max", "Max", np.maximum)
_binary("minimum min", "Min", np.minimum)


@aten("eq", promote=SAME_TYPE, reference=np.equal)
def eq(op: Op, x: Value, other: Value) -> Tensor:
    if isinstance(x, Tensor) and isinstance(other, Tensor):
        return op.Equal(x, other)
    a, b = Complex.of(x), Complex.of(other)
    return op.Equal(a.re, b.re) & op.Equal(a.im, b.im)


@aten("ne", "not_equal", promote=SAME_TYPE, reference=np.not_equal)
def ne(op: Op, x: Value, other: Value) -> Tensor:
    return ~eq(op, x, other)


@aten("fmax", promote=SAME_TYPE, reference=np.fmax)
def fmax(op: Op, x: Tensor, other: Tensor) -> Tensor:
    return op.Where((x > other) | op.IsNaN(other), x, other) if x.is_float else op.Max(x, other)


@aten("fmin", promote=SAME_TYPE, reference=np.fmin)
def fmin(op: Op, x: Tensor, other: Tensor) -> Tensor:
    return op.Where((x < other) | op.IsNaN(other), x, other) if x.is_float else op.Min(x, other)


def _clamped(x: Array, low: Array | None, high: Array | None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@aten("clamp", "clip", promote=SAME_TYPE, reference=_clamped)
def clamp(op: Op, x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    bounds = [it.constant for it in (min, max) if it is not None and it.constant is not None and not it.rank]
    # Clip's missing bound is the largest finite number, and it ignores a bound that is NaN.
    if x.dtype == np.float32 and len(bounds) == 2 and bounds[0] <= bounds[1]:
        return op.Clip(x, min, max)
    x = x if min is None else op.Max(x, min)
    return x if max is None else op.Min(x, max)


@aten("clamp_min", promote=SAME_TYPE, reference=np.maximum)
def clamp_min(op: Op, x: Tensor, min: Tensor) -> Tensor:
    return op.Max(x, min)


@aten("clamp_max", promote=SAME_TYPE, reference=np.minimum)
def clamp_max(op: Op, x: Tensor, max: Tensor) -> Tensor:
    return op.Min(x, max)


@aten("where", "_s_where", reference=np.where)
def where(op: Op, condition: Tensor, x: Value, other: Value) -> Value:
    dtype, chosen = result_type(x, other), functools.partial(op.Where, condition.cast(bool))
    a, b = cast(x, dtype), cast(other, dtype)
    if isinstance(a, Complex) and isinstance(b, Complex):
        return Complex(chosen(a.re, b.re), chosen(a.im, b.im))
    return chosen(a, b)


@aten("masked_fill", reference=lambda x, mask, value: np.where(mask, value.astype(x.dtype), x))
def masked_fill(op: Op, x: Value, mask: Tensor, value: Value) -> Value:
    return where(op, mask, cast(value, x.dtype), x)
