"""Pooling, window by window."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from rewriter import Array

Windows = list[list[range]]  # for each spatial axis, the positions of each window; some may lie in the padding


def _each(values: list[int] | None, n: int, default: int) -> list[int]:
    given: list[int] = np.ravel(values or default).tolist()
    return given * n if len(given) == 1 else given


def _sliding(x: Array, n: int, kernel: list[int], stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Windows:
    windows = []
    for size, k, s, p, d in zip(
        x.shape[-n:], _each(kernel, n, 1), _each(stride or kernel, n, 1), _each(padding, n, 0), _each(dilation, n, 1)
    ):
        count = (math.ceil if ceil_mode else math.floor)((size + 2 * p - d * (k - 1) - 1) / s) + 1
        if ceil_mode and (count - 1) * s >= size + p:
            count -= 1
        if count < 1:
            raise ValueError(f"a size of {size} is too small for the window")
        windows.append([range(i * s - p, i * s - p + d * (k - 1) + 1, d) for i in range(count)])
    return windows


def _adaptive(x: Array, n: int, output_size: list[int]) -> Windows:
    return [
        [range(math.floor(i * size / count), math.ceil((i + 1) * size / count)) for i in range(count)]
        for size, count in zip(x.shape[-n:], _each(output_size, n, 1))
    ]


def _taps(x: Array, windows: Windows) -> Iterator[tuple[Array, Array, Array]]:
    """For the k-th element of every window at once: its value, whether it lies in the input, and its position."""
    spatial = x.shape[x.ndim - len(windows) :]
    planes = x.reshape(*x.shape[: -len(windows)], math.prod(spatial))
    by_axis = []
    for axis, (along, size) in enumerate(zip(windows, spatial)):
        start, step, length = np.array([(it.start, it.step, len(it)) for it in along], int).reshape(-1, 3).T
        taps = np.arange(length.max(initial=0))[:, None]
        at, later = start + taps * step, spatial[axis + 1 :]
        inside, shape = (taps < length) & (at >= 0) & (at < size), (*at.shape, *[1] * len(later))
        by_axis.append(list(zip((at * inside * math.prod(later)).reshape(shape), inside.reshape(shape))))
    for tap in itertools.product(*by_axis):
        offsets, insides = zip(*tap)
        position = functools.reduce(np.add, offsets)
        yield planes[..., position], functools.reduce(np.logical_and, insides), position


def _sum_and_count(x: Array, windows: Windows) -> tuple[Any, Any]:
    total, count = np.zeros([*x.shape[: -len(windows)], *map(len, windows)]), np.zeros(list(map(len, windows)))
    for values, inside, _ in _taps(x, windows):
        total += np.where(inside, values, 0)
        count += inside
    return total, count


def _maxima(x: Array, windows: Windows) -> tuple[Array, Array]:
    shape = [*x.shape[: -len(windows)], *map(len, windows)]
    best, index = np.full(shape, -np.inf if x.dtype.kind == "f" else 0, x.dtype), np.full(shape, -1)
    for values, inside, position in _taps(x, windows):
        better = inside & ((index < 0) | (values > best) | np.isnan(values))
        best, index = np.where(better, values, best), np.where(better, position, index)
    return best, index


def avg_pool(
    n: int,
    x: Array,
    kernel: list[int],
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_pads: bool,
    divisor: int | None,
) -> Any:
    windows = _sliding(x, n, kernel, stride, padding, None, ceil_mode)
    total, count = _sum_and_count(x, windows)
    if count_pads:
        limits = np.add(x.shape[-n:], _each(padding, n, 0))
        count = math.prod(
            np.ix_(*([min(it.stop, limit) - it.start for it in axis] for axis, limit in zip(windows, limits)))
        )
    return total / (divisor or count)


def max_pool(n: int, x: Array, kernel: list[int], stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
    return _maxima(x, _sliding(x, n, kernel, stride, padding, dilation, ceil_mode))


def adaptive_avg_pool(n: int, x: Array, output_size: list[int]) -> Any:
    for axis, windows in enumerate(_adaptive(x, n, output_size), x.ndim - n):
        means = [x.take(window, axis).mean(axis, np.float64, keepdims=True) for window in windows]
        x = np.concatenate(means, axis) if means else x.take([], axis)
    return x


def adaptive_max_pool(n: int, x: Array, output_size: list[int]) -> Any:
    return _maxima(x, _adaptive(x, n, output_size))


def max_unpool(n: int, x: Array, indices: Array, output_size: list[int], stride: Any, padding: Any) -> Array:
    size, planes = math.prod(output_size[-n:]), math.prod(x.shape[:-n])
    if indices.shape != x.shape or (indices.size and not 0 <= indices.min() <= indices.max() < size):
        raise ValueError("an index lies outside the output")
    y = np.zeros((planes, size), x.dtype)
    np.put_along_axis(
        y, indices.reshape(planes, math.prod(x.shape[-n:])), x.reshape(planes, math.prod(x.shape[-n:])), 1
    )
    return y.reshape(*x.shape[:-n], *output_size[-n:])


def fractional_max_pool(n: int, x: Array, kernel: list[int], counts: list[int], samples: Array) -> tuple[Array, Array]:
    planes, spatial = x.reshape(-1, *x.shape[-n:]), x.shape[-n:]
    if samples.size != len(planes) * n or any(k + count - 1 > size for k, count, size in zip(kernel, counts, spatial)):
        raise ValueError("the windows or the samples do not fit the input")
    numbers, found = np.arange(np.prod(spatial)).reshape(spatial), []
    for plane, drawn in zip(planes, samples.reshape(-1, n)[:, :: -1 if n == 2 else 1]):
        starts = []
        for u, size, k, count in zip(drawn, spatial, kernel, counts):
            step = x.dtype.type(size - k) / max(count - 1, 1)
            starts.append([*(int((i + u) * step) - int(u * step) for i in range(count - 1)), size - k])
        windows = np.lib.stride_tricks.sliding_window_view(numbers, kernel)[np.ix_(*starts)].reshape(*counts, -1)
        found.append(np.take_along_axis(windows, plane.ravel()[windows].argmax(-1)[..., None], -1).ravel())
    shape = (*x.shape[:-n], *counts)
    values = [plane.ravel()[places] for plane, places in zip(planes, found)]
    return np.array(values, x.dtype).reshape(shape), np.array(found, np.int64).reshape(shape)
