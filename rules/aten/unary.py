"""Elementwise functions of one argument."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import INT_TO_FLOAT, Complex, Op, Tensor, Unsupported, aten

from ..kernels import elementary
from ..kernels.elementary import complex_cos, complex_exp, complex_log, complex_sin, complex_sqrt, complex_tanh
from ..kernels.parts import Value, is_nonzero
from .arithmetic import truncated
from .references import elementwise as reference


def _complex_sigmoid(z: Complex) -> Complex:
    """Numerator and denominator are scaled so that neither overflows."""
    shift = z.re.op.Min(z.re, 0)
    return Complex.of(z.re.op.Exp(shift)) / (complex_exp(shift - z) + z.re.op.Exp(shift))


def _analytic(
    names: str,
    real: str | Callable[[Tensor], Tensor],
    numpy: Callable[..., Any],
    on_complex: Callable[[Complex], Complex] | None = None,
) -> None:
    """`real` is an operator of ONNX or a formula."""
    function = functools.partial(elementary.standard, real) if isinstance(real, str) else real

    @aten(*names.split(), promote=INT_TO_FLOAT, widen=not isinstance(real, str), reference=numpy)
    def rule(op: Op, x: Value) -> Value:
        if isinstance(x, Tensor):
            return function(x)
        if on_complex is None:
            raise Unsupported("its input must not be complex")
        return on_complex(x)


def _turned(z: Complex) -> Complex:
    """Times i."""
    return Complex(-z.im, z.re)


def _sideways(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """Leads from an odd circular function to its hyperbolic twin, and back."""
    return lambda z: -_turned(function(_turned(z)))


def _complex_sinc(z: Complex) -> Complex:
    op, ratio, nonzero = z.re.op, complex_sin(z * math.pi) / (z * math.pi), is_nonzero(z)
    return Complex(op.Where(nonzero, ratio.re, 1), op.Where(nonzero, ratio.im, 0))


def _sinc(x: Tensor) -> Tensor:
    return x.op.Where(x.cast(bool), x.op.Sin(x * math.pi) / (x * math.pi), 1)


def _spherical_bessel(x: Tensor) -> Tensor:
    return x.op.Where(x.op.IsInf(x), 0, x.op.Where(x.cast(bool), x.op.Sin(x) / x, 1))


def _entropy(x: Tensor) -> Tensor:
    return x.op.Where(x < 0, -math.inf, x.op.Where(x > 0, -x * x.op.Log(x), x))


_LN2, _LN10 = math.log(2), math.log(10)

_analytic("reciprocal", "Reciprocal", np.reciprocal, lambda z: 1 / z)
_analytic("sqrt", "Sqrt", np.sqrt, complex_sqrt)
_analytic("rsqrt", lambda x: x.op.Reciprocal(x.op.Sqrt(x)), lambda x: 1 / np.sqrt(x), lambda z: 1 / complex_sqrt(z))
_analytic("exp", "Exp", np.exp, complex_exp)
_analytic("exp2 special_exp2", lambda x: 2**x, np.exp2, lambda z: complex_exp(z * _LN2))
_analytic("expm1 special_expm1", elementary.expm1, np.expm1, elementary.complex_expm1)
_analytic("log", "Log", np.log, complex_log)
_analytic("log10", lambda x: _logarithm(x, 10), np.log10, lambda z: complex_log(z) / _LN10)
_analytic("log2", lambda x: _logarithm(x, 2), np.log2, lambda z: complex_log(z) / _LN2)
_analytic("log1p special_log1p", elementary.log1p, np.log1p, elementary.complex_log1p)
_analytic("sigmoid special_expit", elementary.sigmoid, reference.sigmoid, _complex_sigmoid)
_analytic("erf special_erf", "Erf", reference.erf)
_analytic("special_entr", _entropy, reference.entropy)
_analytic("sin", "Sin", np.sin, complex_sin)
_analytic("cos", "Cos", np.cos, complex_cos)
_analytic("tan", "Tan", np.tan, _sideways(complex_tanh))
_analytic("asin arcsin", "Asin", np.arcsin, elementary.complex_asin)
_analytic("acos arccos", "Acos", np.arccos, elementary.complex_acos)
_analytic("atan arctan", "Atan", np.arctan, _sideways(elementary.complex_atanh))
_analytic("sinh", "Sinh", np.sinh, _sideways(complex_sin))
_analytic("cosh", "Cosh", np.cosh, lambda z: complex_cos(_turned(z)))
_analytic("tanh", "Tanh", np.tanh, complex_tanh)
_analytic("asinh arcsinh", "Asinh", np.arcsinh, _sideways(elementary.complex_asin))
_analytic("acosh arccosh", "Acosh", np.arccosh, elementary.complex_acosh)
_analytic("atanh arctanh", "Atanh", np.arctanh, elementary.complex_atanh)
_analytic("sinc special_sinc", _sinc, np.sinc, _complex_sinc)
_analytic(
    "special_spherical_bessel_j0",
    _spherical_bessel,
    lambda x: np.where(np.isinf(x), 0, np.sinc(x.astype(float) / np.pi)),
)
_analytic("deg2rad", lambda x: x * (math.pi / 180), np.deg2rad)
_analytic("rad2deg", lambda x: x * (180 / math.pi), np.rad2deg)


def _logarithm(x: Tensor, base: int) -> Tensor:
    """Whole at the powers of the base, because models floor it to choose a level or a bucket."""
    op = x.op
    rough = op.Log(x) / math.log(base)
    whole = op.Round(rough)
    return op.Where(op.Equal(base**whole, x), whole, rough)


@aten("logit", "special_logit", promote=INT_TO_FLOAT, widen=True, reference=reference.logit)
def logit(op: Op, x: Tensor, eps: float | None = None) -> Tensor:
    if eps is not None and eps >= 0:
        x = op.Where(x < eps, eps, op.Min(x, 1 - op.tensor(eps, x.dtype)))
    return op.Log(x / (1 - x))


# Sign and size


@aten("abs", "absolute", reference=np.abs)
def absolute(op: Op, x: Value) -> Tensor:
    return abs(x) if isinstance(x, Tensor) else elementary.hypot(x.re, x.im)


@aten("sign", "sgn", reference=reference.sign)
def sign(op: Op, x: Value) -> Value:
    if isinstance(x, Complex):
        size = absolute(op, x)
        return x / op.Where(size > 0, size, 1)
    return op.Where(op.IsNaN(x), 0, op.Sign(x)) if x.is_float else op.Sign(x)


@aten("signbit", reference=np.signbit, limits="a NaN counts as positive")
def signbit(op: Op, x: Tensor) -> Tensor:
    return elementary.signbit(x)


@aten("angle", promote=INT_TO_FLOAT, reference=lambda x: np.angle(x + 0.0 if np.isrealobj(x) else x))
def angle(op: Op, x: Value) -> Tensor:
    if isinstance(x, Complex):
        return elementary.atan2(x.im, x.re)
    return op.Where(op.IsNaN(x), x, (x < 0).cast(x.dtype) * math.pi)


# Rounding


def _rounding(names: str, function: Callable[[Op, Tensor], Tensor], numpy: Callable[..., Any]) -> None:
    @aten(*names.split(), reference=numpy)
    def rule(op: Op, x: Tensor) -> Tensor:
        return function(op, x) if x.is_float else x


_rounding("floor", lambda op, x: op.Floor(x), np.floor)
_rounding("ceil", lambda op, x: op.Ceil(x), np.ceil)
_rounding("trunc fix", truncated, np.trunc)
_rounding("frac", lambda op, x: x - truncated(op, x), lambda x: np.fmod(x, 1))


@aten("round", "special_round", widen=True, reference=np.round)
def round_(op: Op, x: Tensor, decimals: int = 0) -> Tensor:
    if not x.is_float:
        if decimals < 0:
            raise Unsupported("integers cannot be rounded to negative decimals")
        return x
    scale = 10.0 ** abs(decimals)
    return op.Round(x * scale) / scale if decimals >= 0 else op.Round(x / scale) * scale


def times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, since the power may be out of range when the product is not."""
    reach = 3 * (np.finfo(x.dtype).maxexp - 3)
    exponent = x.op.Max(x.op.Min(exponent, reach), -reach)
    third = x.op.Round(exponent / 3)
    return x * 2**third * 2**third * 2 ** (exponent - 2 * third)


@aten("frexp", widen=True, reference=np.frexp)
def frexp(op: Op, x: Tensor) -> tuple[Tensor, Tensor]:
    logarithm = op.Log(abs(x))
    ordinary = abs(logarithm) < math.inf
    # The nearest power of two leaves between 0.7 and 1.5, however the logarithm was rounded.
    nearest = op.Where(ordinary, op.Round(logarithm / _LN2), 0)
    rest = times_power_of_two(x, -nearest)
    carry = (ordinary & (abs(rest) >= 1)).cast(x.dtype)
    return rest / (1 + carry), (nearest + carry).cast(np.int32)


# Values that are not finite


def _test(name: str, test: Callable[[Op, Tensor], Tensor], numpy: Callable[..., Any]) -> None:
    """Never true for an integer, and true for a complex number if it is for either part."""

    @aten(name, reference=numpy)
    def rule(op: Op, x: Value) -> Tensor:
        if isinstance(x, Complex):
            return test(op, x.re) | test(op, x.im)
        return test(op, x) if x.is_float else op.full(x.sizes, False, bool)


_test("isnan", lambda op, x: op.IsNaN(x), np.isnan)
_test("isinf", lambda op, x: op.IsInf(x), np.isinf)
_test("isposinf", lambda op, x: op.IsInf(x, detect_negative=0), np.isposinf)
_test("isneginf", lambda op, x: op.IsInf(x, detect_positive=0), np.isneginf)


@aten("isfinite", reference=np.isfinite)
def isfinite(op: Op, x: Value) -> Tensor:
    if isinstance(x, Complex):
        return isfinite(op, x.re) & isfinite(op, x.im)
    return abs(x) < math.inf if x.is_float else op.full(x.sizes, True, bool)


@aten("nan_to_num", per_part=True, reference=reference.nan_to_num, align=reference.within_own_type)
def nan_to_num(op: Op, x: Tensor, nan: float = 0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    if not x.is_float:
        return x
    largest = float(np.nextafter(*np.array([math.inf, 0], x.dtype)))
    result = op.Where(op.IsNaN(x), nan, x)
    result = op.Where(x > largest, largest if posinf is None else posinf, result)
    return op.Where(x < -largest, -largest if neginf is None else neginf, result)
