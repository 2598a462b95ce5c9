"""Sampling, corner by corner."""

import itertools
import math
from typing import Any

import numpy as np

from rewriter import Array


def keys(distance: Array, a: float) -> Array:
    """The cubic convolution kernel."""
    d = np.abs(distance)
    return np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, np.where(d < 2, a * (d**3 - 5 * d**2 + 8 * d - 4), 0))


def read(x: Array, pixels: list[Array]) -> Array:
    """[N, *points, C]: `x` [N, C, *spatial] at whole `pixels` [N, *points], and zero outside."""
    inside = np.all([(at >= 0) & (at < size) for at, size in zip(pixels, x.shape[2:])], axis=0)
    batch = np.arange(len(x)).reshape(-1, *[1] * (inside.ndim - 1))
    values = np.moveaxis(x, 1, -1)[(batch, *(np.where(inside, at, 0).astype(np.intp) for at in pixels))]
    return np.where(inside[..., None], values, 0)


def multilinear(x: Array, positions: list[Array]) -> Array:
    """As `read`, between pixels."""
    total: Any = 0
    for corner in itertools.product((0, 1), repeat=len(positions)):
        pixels = [np.floor(at) + side for at, side in zip(positions, corner)]
        weight: Any = math.prod(1 - np.abs(at - pixel) for at, pixel in zip(positions, pixels))
        total = total + read(x, pixels) * weight[..., None]
    return np.asarray(total)


def _confined(at: Array, size: int, padding_mode: int, align_corners: bool) -> Array:
    if padding_mode == 2:
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        flips, extra = np.divmod(np.abs(at - low), max(span, 1))
        at = low + np.where(flips % 2, span - extra, extra)
    return np.clip(at, 0, size - 1) if padding_mode else at


def grid_sampler(x: Array, grid: Array, mode: int, padding_mode: int, align_corners: bool) -> Array:
    sizes = x.shape[2:]
    if grid.ndim != x.ndim or len(grid) != len(x) or grid.shape[-1] != len(sizes) or 0 in sizes:
        raise ValueError(f"a grid of {grid.shape} does not suit an input of {x.shape}")
    positions = [
        (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        for unit, size in zip(np.moveaxis(grid, -1, 0)[::-1], sizes)
    ]

    def confined(points: list[Array]) -> list[Array]:
        return [_confined(at, size, padding_mode, align_corners) for at, size in zip(points, sizes)]

    y: Any = 0
    if mode == 0:
        y = multilinear(x, confined(positions))
    elif mode == 1:
        y = read(x, [np.rint(at) for at in confined(positions)])
    else:
        for steps in itertools.product((-1, 0, 1, 2), repeat=2):
            row, column = (np.floor(at) + step for at, step in zip(positions, steps))
            weight = keys(positions[0] - row, -0.75) * keys(positions[1] - column, -0.75)
            y = y + read(x, confined([row, column])) * weight[..., None]
    return np.moveaxis(np.asarray(y), -1, 1)


def affine_grid(theta: Array, size: list[int], align_corners: bool | None) -> Array:
    if theta.shape != (size[0], len(size) - 2, len(size) - 1):
        raise ValueError(f"matrices of {theta.shape} do not suit a size of {size}")
    lines = [np.linspace(-1, 1, count) for count in size[2:]]
    if align_corners is not None:
        lines = [line * (len(line) > 1 if align_corners else 1 - 1 / len(line)) for line in lines]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.asarray(np.einsum("nij,...j->n...i", theta, points), theta.dtype)


def deform_conv2d(x: Array, weight: Array, offset: Array, mask: Any, bias: Array | None, *settings: int) -> Array:
    """`settings` are two strides, two pads, two dilations, groups, offset groups, and whether the mask counts."""
    stride, pad, dilation, (groups, offset_groups, use_mask) = settings[:2], settings[2:4], settings[4:6], settings[6:]
    kernel = weight.shape[2:]
    sizes = [(x.shape[2 + i] + 2 * pad[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1 for i in (0, 1)]
    if offset.shape != (len(x), offset_groups * 2 * math.prod(kernel), *sizes):
        raise ValueError(f"offsets of {offset.shape} do not suit an output of {sizes}")
    planes = x.reshape(len(x) * offset_groups, -1, *x.shape[2:])
    offset = offset.reshape(len(planes), *kernel, 2, *sizes)
    y = np.zeros((len(x), groups, len(weight) // groups, math.prod(sizes)), x.dtype)
    for tap in np.ndindex(*kernel):
        regular = [(at * stride[i] - pad[i] + tap[i] * dilation[i]) for i, at in enumerate(np.indices(sizes))]
        values = multilinear(planes, [regular[i].astype(x.dtype) + offset[:, *tap, i] for i in (0, 1)])
        if use_mask:
            values = values * mask.reshape(len(planes), *kernel, *sizes, 1)[:, *tap]
        columns = np.moveaxis(values, -1, 1).reshape(len(x), groups, -1, math.prod(sizes))
        y += weight[..., *tap].reshape(groups, -1, weight.shape[1]) @ columns
    y = y.reshape(len(x), len(weight), *sizes)
    return y if bias is None else y + bias[:, None, None]
