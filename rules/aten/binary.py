"""Elementwise functions of two arguments, beyond arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import INT_TO_FLOAT, SAME_TYPE, Op, Tensor, Unsupported, aten, result_type

from ..kernels import elementary
from ..kernels.parts import Value, cast
from .arithmetic import fmod, inexact, power
from .comparison import eq
from .references import elementwise as reference
from .unary import absolute, times_power_of_two


def _times(x: Tensor, logarithm: Tensor, y: Tensor) -> Tensor:
    """Zero times anything but a NaN in `y` is zero."""
    return x.op.Where(x.cast(bool) | x.op.IsNaN(y), x * logarithm, 0)


def _logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    return a.op.Max(a, b) + elementary.softplus(elementary.gap(a, b) * -math.log(2)) / math.log(2)


def _real(names: str, formula: Callable[[Tensor, Tensor], Tensor], numpy: Callable[..., Any], limits: str = "") -> None:
    @aten(*names.split(), promote=INT_TO_FLOAT, widen=True, reference=numpy, limits=limits)
    def rule(op: Op, x: Tensor, other: Tensor) -> Tensor:
        return formula(x, other)


_real("atan2 arctan2", elementary.atan2, np.arctan2)
_real("hypot", elementary.hypot, np.hypot)
_real("copysign", elementary.copysign, np.copysign, "a NaN counts as positive")
_real("logaddexp", elementary.logaddexp, np.logaddexp)
_real("logaddexp2", _logaddexp2, np.logaddexp2)
_real("xlogy special_xlogy", lambda x, y: _times(x, x.op.Log(y), y), reference.xlogy)
_real("special_xlog1py", lambda x, y: _times(x, elementary.log1p(y), y), reference.xlog1py)


@aten("heaviside", promote=SAME_TYPE, reference=lambda x, values: np.where(x == 0, values, x > 0))
def heaviside(op: Op, x: Tensor, values: Tensor) -> Tensor:
    return op.Where(x.cast(bool), (x > 0).cast(x.dtype), values)


@aten("float_power", reference=np.float_power)
def float_power(op: Op, x: Value, exponent: Value) -> Value:
    x, exponent = (cast(it, np.complex128 if it.dtype.kind == "c" else np.float64) for it in (x, exponent))
    return power(op, x, exponent)


@aten("ldexp", reference=reference.ldexp)
def ldexp(op: Op, x: Tensor, other: Tensor) -> Tensor:
    dtype = result_type(x, other, 1.0)
    wide = np.float32 if dtype.itemsize < 4 else dtype
    x, exponent = x.cast(wide), other.cast(wide)
    return (x * 2**exponent if other.is_float else times_power_of_two(x, exponent)).cast(dtype)


@aten("nextafter", promote=SAME_TYPE, reference=np.nextafter, limits="float32 and float64")
def nextafter(op: Op, x: Tensor, other: Tensor) -> Tensor:
    """Adds between 0.6 and 1.2 of the gap between two floats, and lets the sum round."""
    if x.dtype not in (np.float32, np.float64):
        raise Unsupported(f"it takes float32 or float64, not {x.dtype.name}")
    limits = np.finfo(x.dtype)
    scale = op.Where(abs(x) < 1, op.tensor(2.0**60, x.dtype), 1)  # keeps the step itself from underflowing
    step = op.Max(abs(x) * scale * (0.6 * float(limits.eps)), scale * float(limits.smallest_subnormal))
    moved = (x * scale + op.Where(other > x, step, -step)) / scale
    moved = op.Where(op.IsInf(x), op.Sign(x) * float(limits.max), moved)
    return op.Where((other > x) | (other < x), moved, op.Where(op.IsNaN(x), x, other))


@aten("isclose", promote=SAME_TYPE, reference=np.isclose)
def isclose(op: Op, x: Value, other: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    close = eq(op, x, other)
    if equal_nan:
        close = close | ~(eq(op, x, x) | eq(op, other, other))
    x, other = inexact(x), inexact(other)
    error = absolute(op, x - other)
    return close | (error < math.inf) & (error <= atol + rtol * absolute(op, other))


@aten("gcd", promote=SAME_TYPE, reference=np.gcd)
def gcd(op: Op, x: Tensor, other: Tensor) -> Tensor:
    def euclid(_: object, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        divisor = op.Where(b.cast(bool), b, 1)
        return op.Where(b.cast(bool), b, a), fmod(op, a, divisor)

    # Fibonacci numbers take longest: 1.45 steps for each bit. Most pairs are done after a few.
    steps = 12 * x.dtype.itemsize + 2
    unroll = 0 if op.allows("Loop") else steps
    return op.loop(steps, euclid, *op.broadcast(abs(x), abs(other)), unroll=unroll, until=lambda a, b: ~b.any())[0]


@aten("lcm", promote=SAME_TYPE, reference=lambda x, y: abs(np.lcm(x, y)))
def lcm(op: Op, x: Tensor, other: Tensor) -> Tensor:
    common = gcd(op, x, other)
    return abs(op.Div(x, op.Where(common.cast(bool), common, 1)) * other)
