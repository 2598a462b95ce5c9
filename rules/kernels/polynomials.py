"""Polynomials on tensors. Their coefficients are derived while rewriting, to the precision of the model's type."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import chebyshev

from rewriter import Tensor

_POINTS = 48
_NOISE = 1e-14  # of the functions that are sampled


def precision(x: Tensor) -> float:
    """The relative size of the first term that a series may leave out."""
    return max(float(np.finfo(x.dtype).eps) / 8, _NOISE)


def horner(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    y = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        y = y * x + coefficient
    return y


@functools.cache
def _interpolant(function: Callable[[float], float], low: float, high: float, tolerance: float) -> list[float]:
    series = chebyshev.chebinterpolate(np.vectorize(lambda t: function(low + (t + 1) * (high - low) / 2)), _POINTS)
    return [float(it) for it in chebyshev.cheb2poly(chebyshev.chebtrim(series, tolerance * abs(series[0])))]


def fitted(function: Callable[[float], float], x: Tensor, low: float, high: float) -> Tensor:
    """Chebyshev's interpolant, for a smooth function that keeps its order of magnitude from `low` to `high`."""
    return horner((x - (low + high) / 2) * (2 / (high - low)), _interpolant(function, low, high, precision(x)))
