"""Resizing, as one matrix of weights for each axis."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from rewriter import Array

from .sampling import keys

_KERNELS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda d: np.maximum(1 - np.abs(d), 0),
    "cubic": lambda d: keys(d, -0.5),
    "lanczos": lambda d: np.sinc(d) * np.sinc(d / 3) * (np.abs(d) < 3),
}


def _as_written(scale: float) -> float:
    """The exporter rounds scales to float32, and 10 times that 0.7 is less than 7."""
    simple = float(Fraction(scale).limit_denominator(1000))
    return simple if float(np.float32(simple)) == scale else scale


def scale_factors(n: int, scales: tuple[Any, ...]) -> list[float | None]:
    """The trailing arguments of any overload, as a scale or None for each axis."""
    given = scales[0] if scales and isinstance(scales[0], list) else scales
    return [_as_written(scale) if scale and scale > 0 else None for scale in [*given, *[None] * n][:n]]


def _axes(x: Array, n: int, output_size: list[int] | None, scales: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    factors: list[Any] = scale_factors(n, scales)
    counts = np.broadcast_to(output_size or [int(size * factor) for size, factor in zip(x.shape[2:], factors)], n)
    if min(*counts, *x.shape[2:]) < 1:
        raise ValueError("an axis to resize is empty")
    return zip(range(2, 2 + n), x.shape[2:], counts.tolist(), factors)


def nearest(n: int, shift: float, x: Array, output_size: list[int] | None, *scales: Any) -> Array:
    axes = list(_axes(x, n, output_size, scales))
    shortcuts = n == 2 and not shift and sum(count for _, _, count, _ in axes) <= 128
    for axis, size, count, factor in axes:
        step = size / count if factor is None or (shortcuts and count in (size, 2 * size)) else 1 / factor
        pixels = (np.arange(count, dtype=np.float32) + shift) * np.float32(step)
        x = x.take(pixels.astype(np.intp), axis, mode="clip")
    return x


def interpolate(
    n: int, mode: str, antialias: bool, x: Array, output_size: list[int] | None, align_corners: bool, *scales: Any
) -> Array:
    for axis, size, count, factor in _axes(x, n, output_size, scales):
        if count == size and (antialias or mode == "linear"):
            continue
        # Positions have the precision of the data, as in every runtime.
        i, scale = np.arange(count, dtype=x.dtype), factor or count / size
        centres = i * (size - 1) / max(count - 1, 1) if align_corners else (i + 0.5) / scale - 0.5
        if antialias:
            step = (size - 1) / (count - 1) if align_corners and count > 1 else 0 if align_corners else 1 / scale
            centres = (i + 0.5) * step - 0.5 if align_corners else centres
            matrix = _KERNELS[mode]((np.arange(size) - centres[:, None]) / max(step, 1))
            matrix /= matrix.sum(1, keepdims=True)
            pixels = np.argsort(matrix == 0, axis=1, kind="stable")[:, : np.count_nonzero(matrix, axis=1).max()]
            weights = np.take_along_axis(matrix, pixels, 1)
        else:
            pixels = np.floor(centres).astype(np.intp)[:, None] + ([0, 1] if mode == "linear" else [-1, 0, 1, 2])
            distance = pixels - centres[:, None]
            weights = _KERNELS[mode](distance) if mode == "linear" else keys(distance, -0.75)
        taps = np.moveaxis(x, axis, -1).take(pixels, -1, mode="clip")
        x = np.moveaxis(np.einsum("...ot,ot->...o", taps, weights.astype(x.dtype)), -1, axis)
    return x
