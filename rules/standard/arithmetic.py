"""Elementwise arithmetic. Integers stay exact: they pass through a float only where that loses nothing."""

import math
from functools import partial, reduce

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from ..kernels import elementary
from ..kernels.error_function import erf

_LARGEST_UNROLLED_POWER = 64
_QUOTIENT_BITS = 28  # with the 24 bits of a float32 divisor, a product is exact in float64


def _broadcast_first(op_type: str, op: Op, a: Tensor, b: Tensor) -> Tensor:
    if a.shape == b.shape or a.dtype != b.dtype:
        raise Unsupported
    return op.several(1, op_type, *op.broadcast(a, b))[0]


def _in_pairs(op_type: str, op: Op, *terms: Tensor) -> Tensor:
    if len(terms) == 2:
        raise Unsupported
    return reduce(getattr(op, op_type), terms)


def _as_a_tree(op_type: str, op: Op, *terms: Tensor, **attributes: int) -> Tensor:
    """Joins neighbours, as many at a time as the target allows, until one is left."""
    most = op.max_inputs
    if most is None or not 1 < most < len(terms):
        raise Unsupported
    while len(terms) > 1:
        groups = [terms[start : start + most] for start in range(0, len(terms), most)]
        terms = tuple(getattr(op, op_type)(*group, **attributes) if group[1:] else group[0] for group in groups)
    return terms[0]


for _op_type in ("Concat", "Max", "Min", "Sum"):
    node(_op_type, name=f"{_op_type}.tree", plainer=True)(partial(_as_a_tree, _op_type))
for _op_type in ("Max", "Min"):
    node(_op_type, name=f"{_op_type}.pairs", plainer=True)(partial(_in_pairs, _op_type))
for _op_type in ("Add", "Div", "Max", "Min", "Mul", "Sub", "Equal", "Greater", "Less", "And", "Or"):
    node(_op_type, name=f"{_op_type}.expanded", plainer=True)(partial(_broadcast_first, _op_type))


@node("Sum", widen=True)
def total(op: Op, *terms: Tensor) -> Tensor:
    return reduce(op.Add, terms)


@node("Mean", widen=True)
def mean(op: Op, *terms: Tensor) -> Tensor:
    if op.max_inputs and op.allows("Sum"):
        return op.Sum(*terms) / len(terms)
    return total(op, *terms) / len(terms)


@node("Neg", name="Neg.product")
def negative(op: Op, x: Tensor) -> Tensor:
    return x * -1


@node("Sub", name="Sub.sum")
def difference(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != b.dtype:
        raise Unsupported
    return a + b * np.array(-1).astype(b.dtype)  # an unsigned type wraps


@node("Abs", name="Abs.select")
def magnitude(op: Op, x: Tensor) -> Tensor:
    return x if x.dtype.kind == "u" else op.Max(x, -x)


@node("Sign")
def sign(op: Op, x: Tensor) -> Tensor:
    """Zero and NaN pass through."""
    return op.Where(x > 0, 1, x if x.dtype.kind == "u" else op.Where(x < 0, -1, x))


@node("Reciprocal", name="Reciprocal.quotient")
def reciprocal(op: Op, x: Tensor) -> Tensor:
    if not x.is_float:
        raise Unsupported
    return 1 / x


def _extreme(largest: bool, op: Op, *terms: Tensor) -> Tensor:
    def better(a: Tensor, b: Tensor) -> Tensor:
        wins = a > b if largest else a < b
        return op.Where(wins | op.IsNaN(a) if a.is_float else wins, a, b)

    if len({x.dtype for x in terms}) > 1:
        raise Unsupported
    return reduce(better, terms)


node("Max", name="Max.select")(partial(_extreme, True))
node("Min", name="Min.select")(partial(_extreme, False))


@node("Clip", name="Clip.bounds")
def clip(op: Op, x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    x = x if min is None else op.Max(x, min.cast(x.dtype))
    return x if max is None else op.Min(x, max.cast(x.dtype))


# Rounding


@node("Ceil")
def ceiling(op: Op, x: Tensor) -> Tensor:
    return -op.Floor(-x)


@node("Floor", widen=True)
def floor(op: Op, x: Tensor) -> Tensor:
    """A cast truncates. A float too large for it is whole already."""
    is_small = abs(x) < 2.0 ** np.finfo(x.dtype).nmant
    whole = op.Where(is_small, x, 0).cast(f"int{8 * x.dtype.itemsize}").cast(x.dtype)
    return op.Where(is_small, whole - (whole > x).cast(x.dtype), x)


@node("Round")
def round_to_even(op: Op, x: Tensor) -> Tensor:
    below = op.Floor(x)
    odd = below > op.Floor(below * 0.5) * 2
    return below + ((x - below > 0.5) | odd & ~(x - below < 0.5)).cast(x.dtype)


# Division


@node("Div", name="Div.integers", limits="integers but uint64")
def integer_quotient(op: Op, a: Tensor, b: Tensor) -> Tensor:
    """Estimates that fall short gain 20 bits each, and leave at most one divisor over.

    They are in float32, since that is all the precision that many runtimes give a float64.
    """
    if a.dtype != b.dtype or a.dtype.kind not in "iu" or a.dtype == np.uint64:
        raise Unsupported
    if a.dtype.itemsize < 4:
        return (a.cast(np.float32) / b.cast(np.float32)).cast(a.dtype)
    if a.dtype == np.uint32:
        return integer_quotient(op, a.cast(np.int64), b.cast(np.int64)).cast(a.dtype)

    def estimate(rest: Tensor) -> Tensor:
        ratio = rest.cast(np.float32) / b.cast(np.float32)
        return (ratio - ratio * 2.0**-21).cast(a.dtype)  # ONNX Runtime's optimiser drops a factor so near to 1

    quotient = estimate(a)
    for _ in range(a.dtype.itemsize // 2 - 1):
        quotient += estimate(a - quotient * b)
    rest, unit = (op.Where(it > 0, -it, it) for it in (a - quotient * b, b))  # the lowest integer has no magnitude
    return quotient + op.Where(rest > unit, 0, op.Sign(a) * op.Sign(b))


def _with_sign_of_divisor(op: Op, rest: Tensor, b: Tensor) -> Tensor:
    if b.dtype.kind == "u":
        return rest
    return op.Where((rest < 0) & (b > 0) | (rest > 0) & (b < 0), rest + b, rest)


@node("Mod", name="Mod.truncated", plainer=True)
def floored_modulo(op: Op, a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    """Floats have only `fmod=1` until opset 28. It may go through float64, which does not hold 64-bit integers."""
    if fmod or not (a.is_float or a.dtype.itemsize < 8):
        raise Unsupported
    return _with_sign_of_divisor(op, op.Mod(a, b, fmod=1), b)


def _float_remainder(op: Op, a: Tensor, b: Tensor) -> Tensor:
    """Long division in float64, by multiples of the divisor that shrink from the type's whole range down."""
    if a.dtype == np.float64:
        raise Unsupported("float64 has no other exact form")
    kind = np.finfo(np.float16 if a.dtype == np.float16 else np.float32)
    size, unit = abs(a).cast(np.float64), abs(b).cast(np.float64)
    rest = size
    for shift in reversed(range(0, kind.maxexp - kind.minexp + kind.nmant, _QUOTIENT_BITS)):
        rest = rest % (unit * 2.0**shift)
    return op.Sign(a) * op.Where(size < unit, size, rest).cast(a.dtype)


@node("Mod", limits="no float64")
def modulo(op: Op, a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    rest = _float_remainder(op, a, b) if a.is_float else a - op.Div(a, b) * b
    return rest if fmod else _with_sign_of_divisor(op, rest, b)


# Powers


@node("Pow", name="Pow.product", widen=True, limits="a small whole exponent")
def whole_power(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.constant
    if known is None or known.size != 1 or known.ndim > x.rank or known.item() not in range(_LARGEST_UNROLLED_POWER):
        raise Unsupported
    result = op.full(x.sizes, 1, x.dtype) if not known.item() else x
    for bit in f"{int(known.item()):b}"[1:]:
        result = result * result * (x if bit == "1" else 1)
    return result


@node("Pow", name="Pow.integers", limits="integers")
def integer_power(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    """By squaring. Past six bits of the exponent only 0, 1 and -1 do not overflow, and for them parity decides."""
    if x.is_float or exponent.is_float:
        raise Unsupported
    signed = exponent.cast(np.int64)
    rest = op.Where(abs(signed) > 63, abs(signed) % 2 + 62, abs(signed))
    result, square = op.tensor(1, x.dtype), x
    for _ in range(6):
        half = op.Div(rest, 2)
        result, square, rest = result * op.Where(rest > half * 2, square, 1), square * square, half
    return op.Where((signed < 0) & (abs(x) > 1), 0, result)


@node("Pow", name="Pow.one_type", plainer=True)
def power_in_one_type(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    """Two types are valid from opset 12 on. An integer to a fractional power is computed in float64 anyway."""
    if x.dtype == exponent.dtype or not (x.is_float or exponent.is_float):
        raise Unsupported
    dtype = elementary.widened(x).dtype if x.is_float else np.float64
    return op.Pow(x.cast(dtype), exponent.cast(dtype)).cast(x.dtype)


@node("Pow", name="Pow.exponential", widen=True, limits="floats")
def power(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    if not x.is_float:
        raise Unsupported
    y = exponent.cast(x.dtype)
    size = op.Where(op.Equal(y, 0) | op.Equal(abs(x), 1), 1, op.Exp(y * op.Log(abs(x))))
    signed = op.Where(y > op.Floor(y), math.nan, op.Where(y > op.Floor(y * 0.5) * 2, -size, size))
    return op.Where(x < 0, signed, size)


@node("Sqrt", name="Sqrt.power")
def root(op: Op, x: Tensor) -> Tensor:
    if not x.is_float:
        raise Unsupported
    return op.Pow(x, 0.5)


# Functions with a formula


def _by_formula(op_type: str, op: Op, x: Tensor) -> Tensor:
    if not x.is_float:
        raise Unsupported
    return _FORMULAS[op_type](x)


_FORMULAS = elementary.FORMULAS | {
    "Cos": lambda x: 1 - 2 * x.op.Sin(x * 0.5) ** 2,
    "Erf": erf,
    "Expm1": elementary.expm1,
    "Log1p": elementary.log1p,
    "Sigmoid": elementary.sigmoid,
    "Tanh": elementary.tanh,
}
for _op_type in _FORMULAS:
    node(_op_type, widen=True)(partial(_by_formula, _op_type))
