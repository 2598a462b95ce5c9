"""Normalisation layers, from NumPy's mean and variance."""

from typing import Any

import numpy as np

from rewriter import Array


def _normalized(x: Array, axes: tuple[int, ...], eps: float) -> tuple[Array, Array, Array]:
    mean, inverse = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + eps) ** -0.5
    return (x - mean) * inverse, mean, inverse


def _per_channel(x: Array, weight: Array | None, bias: Array | None) -> Array:
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    return x * (1 if weight is None else weight.reshape(shape)) + (0 if bias is None else bias.reshape(shape))


def batch_norm(x: Array, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> tuple[Array, ...]:
    training, _, eps = settings[:3]
    if x.shape == (0,):
        return (x,)
    if training:
        y, mean, inverse = _normalized(x, (0, *range(2, x.ndim)), eps)
        return _per_channel(y, weight, bias), mean.ravel(), inverse.ravel()
    y = _per_channel(_per_channel(x, None, -mean), (variance + eps) ** -0.5, None)
    return _per_channel(y, weight, bias), np.empty(0), np.empty(0)


def batch_norm_in_mode(training: bool, x: Array, weight: Any, bias: Any, *rest: Any) -> tuple[Array, ...]:
    mean, variance, momentum, eps = rest
    return *batch_norm(x, weight, bias, mean, variance, training, momentum, eps), np.empty(0, np.uint8)


def instance_norm(x: Array, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Array:
    if not settings[0]:
        return batch_norm(x, weight, bias, mean, variance, *settings)[0]
    return _per_channel(_normalized(x, tuple(range(2, x.ndim)), settings[2])[0], weight, bias)


def group_norm(x: Array, groups: int, weight: Array | None, bias: Array | None, eps: float) -> tuple[Array, ...]:
    y, mean, inverse = _normalized(np.stack(np.split(x, groups, 1), 1), tuple(range(2, x.ndim + 1)), eps)
    return _per_channel(y.reshape(x.shape), weight, bias), *(it.reshape(len(x), groups) for it in (mean, inverse))


def _last_axes(x: Array, shape: list[int]) -> tuple[int, ...]:
    if x.shape[-len(shape) :] != tuple(shape):
        raise ValueError(f"an input of {x.shape} does not end in {shape}")
    return tuple(range(-len(shape), 0))


def layer_norm(x: Array, shape: list[int], weight: Any, bias: Any, eps: float, *_: bool) -> tuple[Array, ...]:
    y, mean, inverse = _normalized(x, _last_axes(x, shape), eps)
    return y * (1 if weight is None else weight) + (0 if bias is None else bias), mean, inverse


def rms_norm(x: Array, shape: list[int], weight: Array | None, eps: float | None) -> tuple[Array, Array]:
    inverse = (
        np.mean(x * x, _last_axes(x, shape), keepdims=True) + (np.finfo(x.dtype).eps if eps is None else eps)
    ) ** -0.5
    return x * inverse * (1 if weight is None else weight), inverse


def weight_norm(v: Array, g: Array, dim: int) -> Array:
    axes = None if dim == -1 else tuple(np.delete(range(v.ndim), dim))
    return np.asarray(g * v / np.sqrt(np.sum(v * v, axes, keepdims=True)))
