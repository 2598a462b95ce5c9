"""Patches, tap by tap."""

from typing import Any

import numpy as np

from rewriter import Array


def _taps(sizes: Any, *window: list[int]) -> tuple[list[Any], Any, list[int]]:
    """For each tap, the index of what it reads in the padded image; the pads; and how many blocks there are."""
    kernel, dilation, pads, stride = (np.broadcast_to(it, 2) for it in window)
    blocks = (sizes + 2 * pads - dilation * (kernel - 1) - 1) // stride + 1
    if min(blocks) < 1:
        raise ValueError(f"an image of {sizes} is too small for the window")
    taps = [
        (..., *(slice(t * d, t * d + (count - 1) * s + 1, s) for t, d, count, s in zip(tap, dilation, blocks, stride)))
        for tap in np.ndindex(*kernel)
    ]
    return taps, pads, blocks.tolist()


def im2col(x: Array, *window: list[int]) -> Array:
    taps, pads, blocks = _taps(x.shape[-2:], *window)
    padded = np.pad(x, [*[(0, 0)] * (x.ndim - 2), *((pad, pad) for pad in pads)])
    columns = np.stack([padded[tap] for tap in taps], -3)
    return columns.reshape(*x.shape[:-3], x.shape[-3] * len(taps), blocks[0] * blocks[1])


def col2im(x: Array, output_size: list[int], *window: list[int]) -> Array:
    height, width = sizes = np.broadcast_to(output_size, 2)
    taps, (top, left), blocks = _taps(sizes, *window)
    columns = x.reshape(*x.shape[:-2], x.shape[-2] // len(taps), len(taps), *blocks)
    padded = np.zeros((*columns.shape[:-3], height + 2 * top, width + 2 * left), x.dtype)
    for i, tap in enumerate(taps):
        padded[tap] += columns[..., i, :, :]
    return padded[..., top : top + height, left : left + width]


def pixel_shuffle(x: Array, r: int) -> Array:
    *batch, channels, height, width = x.shape
    if channels % r**2:
        raise ValueError(f"{channels} channels are no multiple of {r**2}")
    y = np.empty((*batch, channels // r**2, height * r, width * r), x.dtype)
    for i, j in np.ndindex(r, r):
        y[..., i::r, j::r] = x[..., i * r + j :: r**2, :, :]
    return y


def pixel_unshuffle(x: Array, r: int) -> Array:
    *batch, channels, height, width = x.shape
    if height % r or width % r:
        raise ValueError(f"an image of {height} by {width} has no cells of {r}")
    y = np.empty((*batch, channels * r**2, height // r, width // r), x.dtype)
    for i, j in np.ndindex(r, r):
        y[..., i * r + j :: r**2, :, :] = x[..., i::r, j::r]
    return y
