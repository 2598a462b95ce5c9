"""The gamma function's logarithm and its derivatives, Hurwitz's zeta, and the incomplete gamma functions."""

import math
from functools import partial, reduce

import numpy as np

from rewriter import INT_TO_FLOAT, Op, Size, Tensor, Unsupported, aten

from ..kernels.elementary import log1p
from ..kernels.polynomials import fitted, horner, precision
from .gaussian import ndtr
from .references import special as reference

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_STIRLING_FROM = 6.0
_NEARLY_NORMAL = 1e7  # a shape from which the cube root of a gamma variable is normal to 1e-9
_MOST_TERMS = 30_000  # the series needs about 8 sqrt(shape)


def _bernoulli(x: Tensor) -> list[tuple[int, float]]:
    """The even indices and numbers that an asymptotic series needs in this type."""
    return [(2 * k, b) for k, b in enumerate(_BERNOULLI[: None if x.dtype == np.float64 else 4], 1)]


def _shift(x: Tensor) -> int:
    """How many steps of a recurrence take any positive argument to where those series are exact."""
    return 9 if x.dtype == np.float64 else 6


def _offset(op: Op, x: Tensor) -> Tensor:
    """The exact distance of |x| from the nearest whole number, with a sign."""
    fraction = abs(x) - op.Floor(abs(x))
    return op.Where(fraction > 0.5, fraction - 1, fraction)


def _slope_from_two(t: float) -> float:
    """lgamma(2 + t) / t, which has no zero to lose digits at."""
    return math.lgamma(2 + t) / t


def _lgamma_of_positive(op: Op, x: Tensor) -> Tensor:
    t = x - op.Where(x < 1.5, op.Where(x < 0.5, 0, op.tensor(1, x.dtype)), 2)
    steps = op.Where(x < 1.5, op.Log(x), 0) + op.Where(x < 0.5, log1p(x), 0)
    near = t * fitted(_slope_from_two, t, -0.5, _STIRLING_FROM - 2) - steps
    series = horner(1 / x**2, [b / (k * (k - 1)) for k, b in _bernoulli(x)]) / x
    return op.Where(x < _STIRLING_FROM, near, (x - 0.5) * (op.Log(x) - 1) + (series + (math.log(math.tau) - 1) / 2))


@aten("lgamma", "special_gammaln", promote=INT_TO_FLOAT, widen=True, reference=reference.lgamma)
def lgamma(op: Op, x: Tensor) -> Tensor:
    direct, sine = _lgamma_of_positive(op, abs(x)), op.Sin(abs(_offset(op, x)) * math.pi)
    reflected = -(op.Log(sine / math.pi) + (op.Log(abs(x)) + direct))
    return op.Where(x < 0, op.Where(sine > 0, reflected, math.inf), direct)


@aten("mvlgamma", "special_multigammaln", promote=INT_TO_FLOAT, widen=True, reference=reference.mvlgamma)
def mvlgamma(op: Op, x: Tensor, p: int) -> Tensor:
    if p < 1:
        raise Unsupported(f"its dimension is {p}")
    return lgamma(op, x.unsqueeze(-1) - op.arange(p, x.dtype) / 2).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


@aten("digamma", "special_digamma", "special_psi", promote=INT_TO_FLOAT, widen=True, reference=reference.named("psi"))
def digamma(op: Op, x: Tensor) -> Tensor:
    z, offset = op.Where(x < 0, 1 - x, x), _offset(op, x)
    far = z + _shift(x)
    series = horner(1 / far**2, [b / k for k, b in _bernoulli(x)]) / far**2 + 0.5 / far
    # The last step takes `x` itself, since the sign of a zero picks the side of the pole.
    direct = op.Log(far) - sum((1 / (z + k) for k in range(_shift(x) - 1, 0, -1)), series)
    cotangent = op.Sin((0.5 - abs(offset)) * math.pi) / op.Sin(offset * math.pi)
    reflection = op.Where(abs(offset) > 0, cotangent * math.pi, math.nan)
    return op.Where(x < 0, direct - 1 / z + reflection, direct - 1 / x)


def _zeta_of_positive(op: Op, s: Tensor, q: Tensor) -> Tensor:
    """Euler and Maclaurin: the first terms, then the integral of the rest with its corrections."""
    count = _shift(q) + 3
    far, series = q + count, op.tensor(0, q.dtype)
    for k, b in reversed(_bernoulli(q)):
        series = (s + (k - 1)) / far * ((s + k) / far) * series + b / math.factorial(k)
    power = far ** (1 - s)
    rest = op.Where(power > 0, power * (1 / (s - 1) + (0.5 + s / far * series) / far), power)
    return reduce(Tensor.__add__, ((q + k) ** -s for k in reversed(range(count))), rest)


def _zeta(op: Op, s: Tensor, q: Tensor) -> Tensor:
    """For s above 1, and whole where q is negative. Then the terms below zero are the difference of two more sums."""
    q = q.expand(op.broadcast_sizes(s.sizes, q.sizes))
    starts = [abs(op.Where(q < 0, q - op.Floor(q), q)), abs(op.Ceil(q) - q), abs(q) + 1]
    above, below, beyond = _zeta_of_positive(op, s, op.stack(starts))
    sign = 1 - 2 * (s % 2)
    # At a half-integer and an odd s, the first two cancel and only the third is left.
    reflected = op.Where(op.Floor(q) < q, (above + sign * below) - sign * beyond, math.inf)
    return op.Where(q < 0, reflected, above)


@aten("special_zeta", promote=INT_TO_FLOAT, widen=True, reference=reference.named("zeta"))
def zeta(op: Op, s: Tensor, q: Tensor) -> Tensor:
    undefined = (s < 1) | ((q < 0) & (op.Floor(q) < q) & (op.Floor(s) < s))
    pole = op.Equal(s, 1) | ((q <= 0) & op.Equal(op.Floor(q), q))
    return op.Where(undefined & ~op.Equal(s, 1), math.nan, op.Where(pole, math.inf, _zeta(op, s, q)))


@aten(
    "polygamma", "special_polygamma", promote=INT_TO_FLOAT, widen=True, reference=reference.polygamma, limits="n <= 30"
)
def polygamma(op: Op, n: int, x: Tensor) -> Tensor:
    if not 0 <= n <= 30:
        raise Unsupported(f"the order {n} is not between 0 and 30")
    return _zeta(op, op.tensor(n + 1, x.dtype), x) * float((-1) ** (n + 1) * math.factorial(n)) if n else digamma(op, x)


def incomplete_gamma(upper: bool, op: Op, a: Tensor, x: Tensor) -> Tensor:
    """The lower tail by its series below a + 1, else the upper by Legendre's continued fraction, summed as a series.

    It works in float64, because their common factor is the exponential of a difference of large numbers.
    """
    dtype, tolerance = a.dtype, precision(a) / 100
    a, x = op.broadcast(a.cast(np.float64), x.cast(np.float64))
    low, summed = x < a + 1, (a > 0) & (a < _NEARLY_NORMAL) & (x > 0)

    def step(i: Size, total: Tensor, term: Tensor, d: Tensor) -> list[Tensor]:
        k = op.tensor(i + 1, np.float64)
        numerator = k * (k - a) * d
        d = 1 / (x - a + (2 * k + 1) - numerator)
        term = term * op.Where(low, x / (a + k), numerator * d)
        return [total + term, term, d]

    first = op.Where(summed, 1 / op.Where(low, a, x - a + 1), 0)
    total, *_ = op.loop(
        _MOST_TERMS, step, first, first, first, until=lambda total, term, _: ~(abs(term) > total * tolerance).any()
    )
    tail = total * op.Exp(a * op.Log(x) - x - _lgamma_of_positive(op, a))
    deviation = ((x / a) ** (1 / 3) - 1 + 1 / (9 * a)) * op.Sqrt(9 * a)  # Wilson and Hilferty
    y = op.Where(summed, op.Where(low ^ upper, tail, 1 - tail), ndtr(op, -deviation if upper else deviation))
    # Where either is zero or infinite, all the mass lies on one side.
    limit = op.Where(x > a, op.tensor(not upper, y.dtype), op.Where(x < a, op.tensor(upper, y.dtype), math.nan))
    inside = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    return op.Where((a < 0) | (x < 0), math.nan, op.Where(inside, y, limit)).cast(dtype)


aten("igamma", "special_gammainc", promote=INT_TO_FLOAT, widen=True, reference=reference.named("gammainc"))(
    partial(incomplete_gamma, False)
)
aten("igammac", "special_gammaincc", promote=INT_TO_FLOAT, widen=True, reference=reference.named("gammaincc"))(
    partial(incomplete_gamma, True)
)
