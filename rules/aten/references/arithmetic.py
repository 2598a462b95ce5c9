"""NumPy references for arithmetic."""

from typing import Any

import numpy as np

from rewriter import Array


def scaled(x: Array, factor: float) -> Any:
    """Keeps integers and booleans what they are."""
    return x if factor == 1 else x * np.array(factor).astype(x.dtype)


def divisor(y: Array) -> Array:
    if y.dtype.kind in "iu" and not y.all():
        raise ZeroDivisionError("integer division by zero")
    return y


def divide(x: Array, y: Array, rounding_mode: str | None) -> Any:
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        return x // divisor(y)
    return (x - np.fmod(x, divisor(y))) // y if x.dtype.kind in "iu" else np.trunc(x / y)


def power(x: Array, exponent: Array) -> Any:
    if x.dtype.kind == "f" and not exponent.ndim and exponent in (0.5, -0.5):
        return np.sqrt(x) ** (2 * exponent)  # PyTorch takes the root, which differs at -0 and -inf
    if x.dtype.kind not in "iu":
        return np.power(x, exponent)
    if np.any((exponent > 127) & (abs(x) > 1)):
        raise OverflowError("the power has no value in any integer type")
    return np.where((exponent < 0) & (abs(x) != 1), 0, np.power(x, abs(exponent)))
