"""Special functions by SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from rewriter import Array


def named(name: str) -> Callable[..., Any]:
    return lambda *arrays: getattr(scipy.special, name)(*(it.astype(np.float64) for it in arrays))


def lgamma(x: Array) -> Any:
    return np.where(np.isinf(x), np.inf, named("gammaln")(x))


def mvlgamma(x: Array, p: int) -> Any:
    return sum(lgamma((x - j / 2).astype(np.float64)) for j in range(p)) + np.log(np.pi) * p * (p - 1) / 4


def polygamma(n: int, x: Array) -> Any:
    return np.where((x == np.inf) & (n > 0), 0, scipy.special.polygamma(n, x.astype(np.float64)))


def bessel_i(order: int, scaled: bool, x: Array) -> Any:
    y = named(f"i{order}{'e' * scaled}")(x)
    return y if scaled else np.where(np.isinf(x), x * np.sign(x) ** (1 - order), y)
