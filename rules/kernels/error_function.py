"""The error function, for opsets and targets that lack Erf."""

import functools
import math

import numpy as np

from rewriter import Tensor

from .polynomials import horner

_SATURATED = 4.0  # from here on, float32 holds 1
_DEGREE = 6


@functools.cache
def _inner_polynomial() -> list[float]:
    """P in erf(x) = tanh(x * P(x * x)), fitted with the weight that an error of P has in the result."""
    x = np.linspace(0.01, _SATURATED, 400)
    y = np.array([math.erf(it) for it in x])
    fit = np.polynomial.polynomial.polyfit(x * x, np.arctanh(y) / x, _DEGREE, w=(1 - y * y) * x / y + 1e-6)
    return [float(it) for it in fit]


def erf(x: Tensor) -> Tensor:
    op = x.op
    if x.dtype != np.float64:
        x = op.Clip(x, -_SATURATED, _SATURATED)
        return op.Tanh(x * horner(x * x, _inner_polynomial()))
    # 2 / sqrt(pi) * x * exp(-x * x) * sum((2 * x * x)**n / (2n + 1)!!) has no term that cancels.
    x = op.Clip(x, -6.0, 6.0)
    doubled, series = 2 * x * x, op.tensor(1, x.dtype)
    for odd in range(201, 1, -2):
        series = 1 + doubled / odd * series
    return x * op.Exp(-x * x) * series * (2 / math.sqrt(math.pi))
