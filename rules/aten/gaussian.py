"""The tails of the error function and of the normal distribution, and their inverses."""

import math
import statistics

import numpy as np

from rewriter import INT_TO_FLOAT, Op, Tensor, aten

from ..kernels.elementary import log1p
from ..kernels.polynomials import fitted
from .references import special as reference

_KNEE = 3.0  # where the map of the half line to [0, 1] is at one half
_CENTRE = 5.0  # of the inverse, as -log(1 - y * y)
_UNDERFLOW = 40.0  # beyond it, a Gaussian is zero in every type


def _scaled_tail(u: float) -> float:
    """erfcx(x) / u, where u = knee / (knee + x)."""
    x = fraction = _KNEE / u - _KNEE
    if x < 2:
        return math.erfc(x) * math.exp(x * x) / u
    for k in range(200, 0, -1):  # Laplace's continued fraction
        fraction = x + k / 2 / fraction
    return 1 / (math.sqrt(math.pi) * fraction * u)


def _erfcx_of_magnitude(x: Tensor) -> Tensor:
    u = _KNEE / (abs(x) + _KNEE)
    return u * fitted(_scaled_tail, u, 0, 1)


def _gaussian(op: Op, x: Tensor, factor: float) -> Tensor:
    """exp(factor * x * x). The square of a coarse part is exact, so no rounding is magnified."""
    x = op.Where(abs(x) > _UNDERFLOW, _UNDERFLOW, abs(x))
    coarse = op.Floor(x * 16) / 16
    return op.Exp(coarse**2 * factor) * op.Exp((x - coarse) * (x + coarse) * factor)


@aten("special_erfcx", promote=INT_TO_FLOAT, widen=True, reference=reference.named("erfcx"))
def erfcx(op: Op, x: Tensor) -> Tensor:
    return op.Where(x < 0, 2 * _gaussian(op, x, 1) - _erfcx_of_magnitude(x), _erfcx_of_magnitude(x))


@aten("erfc", "special_erfc", promote=INT_TO_FLOAT, widen=True, reference=reference.named("erfc"))
def erfc(op: Op, x: Tensor) -> Tensor:
    tail = _erfcx_of_magnitude(x) * _gaussian(op, x, -1)
    return op.Where(x < 0, 2 - tail, tail)


def _normal_tail(op: Op, x: Tensor) -> tuple[Tensor, Tensor]:
    """The mass beyond |x|, and the same without its Gaussian factor."""
    scaled = _erfcx_of_magnitude(x * math.sqrt(0.5)) * 0.5
    return scaled * _gaussian(op, x, -0.5), scaled


@aten("special_ndtr", promote=INT_TO_FLOAT, widen=True, reference=reference.named("ndtr"))
def ndtr(op: Op, x: Tensor) -> Tensor:
    tail, _ = _normal_tail(op, x)
    return op.Where(x < 0, tail, 1 - tail)


@aten("special_log_ndtr", promote=INT_TO_FLOAT, widen=True, reference=reference.named("log_ndtr"))
def log_ndtr(op: Op, x: Tensor) -> Tensor:
    tail, scaled = _normal_tail(op, x)
    return op.Where(x < 0, op.Log(scaled) - x * 0.5 * x, log1p(-tail))


def _inverse_ratio(w: float) -> float:
    """erfinv(y) / y, where w = -log(1 - y * y)."""
    y = math.sqrt(-math.expm1(-w))
    tail = math.exp(-w) / (2 + 2 * y)
    return -statistics.NormalDist().inv_cdf(tail) / (math.sqrt(2) * y)


def _inverse_tail(log_w: float) -> float:
    return _inverse_ratio(math.exp(log_w)) / math.exp(log_w / 2)


def _erfinv(op: Op, y: Tensor, rest: Tensor) -> Tensor:
    """`rest` is 1 - y * y, which the caller knows more exactly than `y` tells."""
    w, deepest = -op.Log(rest), min(-math.log(np.finfo(y.dtype).smallest_subnormal), 700)  # the samples underflow next
    tail = op.Sqrt(w) * fitted(_inverse_tail, op.Log(w), math.log(_CENTRE), math.log(deepest))
    return y * op.Where(w < _CENTRE, fitted(_inverse_ratio, w, 0, _CENTRE), op.Where(rest > 0, tail, w))


@aten("erfinv", "special_erfinv", promote=INT_TO_FLOAT, widen=True, reference=reference.named("erfinv"))
def erfinv(op: Op, y: Tensor) -> Tensor:
    return _erfinv(op, y, (1 - y) * (1 + y))


@aten("special_ndtri", promote=INT_TO_FLOAT, widen=True, reference=reference.named("ndtri"))
def ndtri(op: Op, p: Tensor) -> Tensor:
    return _erfinv(op, 2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2)
