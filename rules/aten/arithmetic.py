"""The four operations, remainders and powers."""

import functools
import typing

import numpy as np

from rewriter import INT_TO_FLOAT, SAME_TYPE, Complex, DType, Op, Tensor, Unsupported, aten

from ..kernels.elementary import complex_exp, complex_log
from ..kernels.parts import Value, cast, is_nonzero
from .references import arithmetic as reference

Scalar = int | float  # an integer stays one, with all its digits
Kind = typing.TypeVar("Kind", Tensor, Complex)
Same = typing.TypeVar("Same", bound=Value)


def inexact(x: Same) -> Same:
    """Integers and booleans become float32, as in PyTorch."""
    return typing.cast(Same, cast(x, np.float32)) if x.dtype.kind in "biu" else x


def accumulator(x: Value, dtype: DType | None) -> Value:
    """`x` in the type that PyTorch sums it in."""
    return cast(x, np.int64 if dtype is None and x.dtype.kind in "biu" else dtype)


def scalar_of(x: Value) -> float | None:
    """The value of a real scalar that is known now."""
    known = x.constant if isinstance(x, Tensor) else None
    return None if known is None or known.ndim else known.item()


@aten("add", promote=SAME_TYPE, reference=lambda x, y, alpha: x + reference.scaled(y, alpha))
def add(op: Op, x: Value, other: Value, alpha: Scalar = 1) -> Value:
    return x + other * alpha


@aten("sub", "subtract", promote=SAME_TYPE, reference=lambda x, y, alpha: x - reference.scaled(y, alpha))
def sub(op: Op, x: Value, other: Value, alpha: Scalar = 1) -> Value:
    return x - other * alpha


@aten("rsub", promote=SAME_TYPE, reference=lambda x, y, alpha: y - reference.scaled(x, alpha))
def rsub(op: Op, x: Value, other: Value, alpha: Scalar = 1) -> Value:
    return other - x * alpha


@aten("mul", "multiply", promote=SAME_TYPE, reference=np.multiply)
def mul(op: Op, x: Value, other: Value) -> Value:
    return x * other


@aten("neg", "negative", reference=np.negative)
def neg(op: Op, x: Value) -> Value:
    return -x


@aten("square", reference=np.square)
def square(op: Op, x: Value) -> Value:
    x = cast(x, np.int64) if x.dtype == bool else x
    return x * x


@aten("addcmul", promote=SAME_TYPE, widen=True, reference=lambda x, a, b, value: x + reference.scaled(a, value) * b)
def addcmul(op: Op, x: Value, tensor1: Value, tensor2: Value, value: Scalar = 1) -> Value:
    return x + tensor1 * value * tensor2


@aten("addcdiv", promote=INT_TO_FLOAT, widen=True, reference=lambda x, a, b, value: x + value * a / b)
def addcdiv(op: Op, x: Value, tensor1: Value, tensor2: Value, value: Scalar = 1) -> Value:
    return x + tensor1 * value / tensor2


@aten("lerp", promote=SAME_TYPE, widen=True, reference=lambda x, end, weight: x + weight * (end - x))
def lerp(op: Op, x: Value, end: Value, weight: Value) -> Value:
    step, known = end - x, scalar_of(weight)
    # Starting from the nearer end makes the weights 0 and 1 exact.
    if isinstance(step, Complex) or isinstance(weight, Complex) or (known is not None and abs(known) < 0.5):
        return x + step * weight
    if known is not None:
        return end + step * (weight - 1)
    return op.Where(abs(weight) < 0.5, x + step * weight, end + step * (weight - 1))


# Division


def truncated(op: Op, x: Tensor) -> Tensor:
    return op.Where(x > 0, op.Floor(x), op.Ceil(x)) if x.is_float else x


@aten("true_divide", promote=INT_TO_FLOAT, reference=np.true_divide)
def true_divide(op: Op, x: Value, other: Value) -> Value:
    return x / other


@aten("div", "divide", promote=SAME_TYPE, reference=reference.divide)
def div(op: Op, x: Value, other: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return inexact(x) / inexact(other)
    if isinstance(x, Complex) or isinstance(other, Complex) or rounding_mode not in ("floor", "trunc"):
        raise Unsupported(f"{x.dtype.name} has no division with rounding_mode={rounding_mode!r}")
    return floor_divide(op, x, other) if rounding_mode == "floor" else truncated(op, op.Div(x, other))


@aten("fmod", promote=SAME_TYPE, reference=lambda x, y: np.fmod(x, reference.divisor(y)))
def fmod(op: Op, x: Tensor, other: Tensor) -> Tensor:
    # ONNX Runtime takes the fmod of integers through float64.
    return op.Mod(x, other, fmod=1) if x.is_float else x - op.Div(x, other) * other


def _overshoots(rest: Tensor, divisor: Tensor) -> Tensor:
    """Where truncating the quotient rounded it up."""
    return rest * rest.op.Sign(divisor) < 0


@aten("remainder", promote=SAME_TYPE, reference=lambda x, y: np.remainder(x, reference.divisor(y)))
def remainder(op: Op, x: Tensor, other: Tensor) -> Tensor:
    if not x.is_float:
        return x % other
    rest = fmod(op, x, other)
    return op.Where(_overshoots(rest, other), rest + other, rest)


@aten("floor_divide", "floordiv", promote=SAME_TYPE, widen=True, reference=lambda x, y: reference.divide(x, y, "floor"))
def floor_divide(op: Op, x: Tensor, other: Tensor) -> Tensor:
    if not x.is_float:
        return x // other
    # Flooring the rounded quotient would make 1 // 0.1 ten; it is nine.
    rest = fmod(op, x, other)
    whole = op.Round((x - rest) / other) - _overshoots(rest, other).cast(x.dtype)
    return whole if scalar_of(other) else op.Where(other.cast(bool), whole, x / other)


# Powers


def _by_squaring(x: Kind, exponent: int) -> Kind:
    squares = [x]
    while 2 ** len(squares) <= exponent:
        squares.append(squares[-1] * squares[-1])
    return functools.reduce(lambda a, b: a * b, (it for bit, it in enumerate(squares) if exponent >> bit & 1))


def _integer_power(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    """ONNX Runtime's Pow goes through float64. Beyond 127, only bases of size 1 or 0 do not overflow."""
    bits = op.Where((exponent < 0) | (exponent > 127), 126 + exponent % 2, exponent)
    result, squared = op.tensor(1, x.dtype), x
    for _ in range(7):
        result = result * op.Where((bits % 2).cast(bool), squared, 1)
        bits, squared = op.Div(bits, 2), squared * squared
    return op.Where((exponent < 0) & ~op.Equal(abs(x), 1), 0, result)


def _complex_power(op: Op, x: Complex, exponent: Value) -> Complex:
    known = scalar_of(exponent)
    if known and abs(known) <= 64 and known == int(known):
        return _by_squaring(x if known > 0 else 1 / x, int(abs(known)))
    result, vanishes = complex_exp(complex_log(x) * exponent), ~is_nonzero(x)
    at_zero = Complex.of(0 ** Complex.of(exponent).re)
    return Complex(op.Where(vanishes, at_zero.re, result.re), op.Where(vanishes, 0, result.im))


@aten("pow", promote=SAME_TYPE, reference=reference.power)
def power(op: Op, x: Value, exponent: Value) -> Value:
    if isinstance(x, Complex) or isinstance(exponent, Complex):
        return _complex_power(op, Complex.of(x), exponent)
    known = scalar_of(exponent)
    if x.is_float:
        return op.Sqrt(x) if known == 0.5 else 1 / op.Sqrt(x) if known == -0.5 else x**exponent
    return _by_squaring(x, int(known)) if known and known > 0 else _integer_power(op, x, exponent)
