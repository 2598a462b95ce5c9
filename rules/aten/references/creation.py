"""New tensors in NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rewriter import Array, DType


def full(size: Sequence[int], value: Array, dtype: DType | None, *placement: object) -> Array:
    return np.broadcast_to(value.astype(dtype or value.dtype), size)


def any_values(got: tuple[Array], want: tuple[Array], *arguments: object) -> tuple[Any, Any]:
    """Of uninitialised memory, only the shape and the type can be compared."""
    return (np.zeros_like(got[0]),), (np.zeros_like(want[0]),)


def arange(*bounds: Array, dtype: DType | None, **placement: object) -> Array:
    numbers = [bound.item() for bound in bounds]
    values: Array = np.arange(*numbers)
    if dtype is not None and dtype.kind in "iu" and len(numbers) > 1:
        values = int(numbers[0]) + int([*numbers, 1][2]) * np.arange(len(values))
    return values.astype(dtype or values.dtype)


def _spaced(start: Array, end: Array, steps: int, dtype: DType | None) -> Array:
    kind = int if dtype is not None and dtype.kind in "iu" else float
    return np.linspace(kind(start), kind(end), steps)


def linspace(start: Array, end: Array, steps: int, dtype: DType | None, *placement: object) -> Array:
    return _spaced(start, end, steps, dtype).astype(dtype or np.float32)


def logspace(start: Array, end: Array, steps: int, base: float, dtype: DType | None, *placement: object) -> Array:
    return np.asarray(base ** _spaced(start, end, steps, dtype), dtype or np.float32)


def one_hot(x: Array, classes: int) -> Array:
    if (x < 0).any():
        raise ValueError("a class is negative")
    hot = np.zeros((*x.shape, x.max() + 1 if classes == -1 else classes), np.int64)
    np.put_along_axis(hot, x[..., None], 1, -1)
    return hot


_WINDOWS: dict[str, Callable[..., Array]] = {
    "hann": np.hanning,
    "hamming": lambda n, alpha=0.54, beta=0.46: alpha - beta * np.cos(np.linspace(0, 2 * math.pi, n)),
    "blackman": np.blackman,
    "bartlett": np.bartlett,
    "kaiser": lambda n, beta=12.0: np.kaiser(n, beta),
}


def window(name: str) -> Callable[..., Array]:
    def values(length: int, periodic: float = 1, *parameters: float, **options: object) -> Array:
        return np.ones(length) if length < 2 else _WINDOWS[name](length + int(periodic), *parameters)[:length]

    return values
