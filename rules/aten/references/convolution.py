"""Convolution, as one matrix product for each tap of the kernel."""

import math
from typing import Any

import numpy as np

from rewriter import Array


def _each(values: Any, n: int, default: int) -> Array:
    return np.broadcast_to(values or default, n)


def _under(tap: tuple[int, ...], counts: Any, stride: Array, dilation: Array) -> tuple[Any, ...]:
    """The index of the positions that one tap meets."""
    return (..., *(slice(t * d, t * d + (c - 1) * s + 1, s) for t, c, s, d in zip(tap, counts, stride, dilation)))


def _by_group(x: Array, groups: int) -> Array:
    return x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _biased(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape(y.shape[1], *[1] * (y.ndim - 2))


def conv(x: Array, weight: Array, bias: Array | None, stride: Any, padding: Any, dilation: Any, groups: int) -> Array:
    if x.ndim < weight.ndim:
        return np.squeeze(conv(x[None], weight, bias, stride, padding, dilation, groups), 0)
    n = weight.ndim - 2
    stride, dilation = _each(stride, n, 1), _each(dilation, n, 1)
    reach = dilation * (np.array(weight.shape[2:]) - 1)
    total = reach * (padding == "same") if isinstance(padding, str) else 2 * _each(padding, n, 0)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(total // 2, total - total // 2)])
    counts = (padded.shape[2:] - reach - 1) // stride + 1
    if min(counts) < 1:
        raise ValueError(f"an input of {x.shape} is too small for the kernel")
    filters = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    y: Any = sum(
        np.ascontiguousarray(filters[..., *tap]) @ _by_group(padded[_under(tap, counts, stride, dilation)], groups)
        for tap in np.ndindex(weight.shape[2:])
    )
    return _biased(y.reshape(len(x), len(weight), *counts), bias)


def conv_transpose(
    x: Array, weight: Array, bias: Array | None, stride: Any, padding: Any, extra: Any, groups: int, dilation: Any
) -> Array:
    if x.ndim < weight.ndim:
        return np.squeeze(conv_transpose(x[None], weight, bias, stride, padding, extra, groups, dilation), 0)
    n = weight.ndim - 2
    stride, dilation, padding = _each(stride, n, 1), _each(dilation, n, 1), _each(padding, n, 0)
    sizes = (np.array(x.shape[2:]) - 1) * stride + (np.array(weight.shape[2:]) - 1) * dilation + 1 + _each(extra, n, 0)
    if min(sizes - 2 * padding) < 1:
        raise ValueError(f"an input of {x.shape} is too small for the padding")
    y = np.zeros((len(x), weight.shape[1] * groups, *sizes), x.dtype)
    filters = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    for tap in np.ndindex(weight.shape[2:]):
        spread = np.ascontiguousarray(filters[..., *tap]).mT @ _by_group(x, groups)
        y[_under(tap, x.shape[2:], stride, dilation)] += spread.reshape(*y.shape[:2], *x.shape[2:])
    return _biased(y[(slice(None), slice(None), *map(slice, padding, sizes - padding))], bias)


def convolution(x: Array, weight: Array, bias: Array | None, *settings: Any) -> Array:
    stride, padding, dilation, transposed, extra, groups = settings[:6]
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, extra, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)


def conv_tbc(x: Array, weight: Array, bias: Array, pad: int) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(pad, pad), (0, 0), (0, 0)]), len(weight), 0)
    return np.asarray(np.einsum("tbik,kio->tbo", windows, weight, optimize=True) + bias)
