"""Reading a tensor between its elements, for every rule that samples or resizes. Positions count in pixels."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rewriter import Op, Size, Tensor

_FEW_CHANNELS = 4  # up to here, gathering single elements beats gathering rows of channels


@dataclass(frozen=True)
class Kernel:
    """The weight of an element at a given distance. It is zero from `radius` on."""

    radius: int
    weight: Callable[[Tensor], Tensor]


LINEAR = Kernel(1, lambda distance: distance.op.Relu(1 - distance))


def cubic(a: float) -> Kernel:
    def weight(distance: Tensor) -> Tensor:
        # Each piece is zero at the ends of its interval, so clipping selects it.
        near, far = clamp(distance, 0, 1), clamp(distance, 1, 2)
        return (((a + 2) * near - 1) * near - 1) * (near - 1) + a * (far - 1) * (far - 2) ** 2

    return Kernel(2, weight)


def real(x: Tensor, size: Size | float) -> Tensor:
    """A size as a scalar of the type of `x`."""
    return x.op.tensor(size, x.dtype)


def clamp(x: Tensor, low: Size, high: Size) -> Tensor:
    if isinstance(low, int) and isinstance(high, int):
        return x.op.Clip(x, low, high)
    return x.op.Min(x.op.Max(x, real(x, low)), real(x, high))


def reflect(position: Tensor, size: Size, align_corners: bool) -> Tensor:
    """Mirrors at the centres of the outer pixels, or at their outer edges."""
    margin = 0 if align_corners else 0.5
    span = real(position, position.op.maximum(size - 1, 1) if align_corners else size)
    return span - abs((position + margin) % (span * 2) - span) - margin


def to_pixels(grid: Tensor, sizes: Sequence[Size], align_corners: bool) -> list[Tensor]:
    """A grid [N, *points, n], from -1 to 1 and with the last axis first, as one [N, points] for each axis."""
    planes = grid.flatten(1, -2).movedim(2, 0) + 1  # far quicker than slicing the last axis
    units = [planes[i] for i in reversed(range(len(sizes)))]
    if align_corners:
        return [unit * (real(unit, size - 1) / 2) for unit, size in zip(units, sizes)]
    return [unit * (real(unit, size) / 2) - 0.5 for unit, size in zip(units, sizes)]


def _taps(op: Op, position: Tensor, mode: str) -> list[tuple[Tensor, Tensor | int]]:
    """The pixels around each position, and their weights. A NaN reaches only the weights: it is no index."""
    start = op.Round(position) if mode == "nearest" else op.Floor(position)
    t = position - start
    start = op.Where(op.IsNaN(t), -4.0, start)
    if mode == "nearest":
        return [(start, 1)]
    if mode == "linear":
        return [(start, 1 - t), (start + 1, t)]
    return [(start + k, cubic(-0.75).weight(abs(t - k))) for k in (-1, 0, 1, 2)]


def sample(
    op: Op,
    x: Tensor,
    positions: Sequence[Tensor],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
    factor: Tensor | int = 1,
) -> Tensor:
    """[N, points, C]: `x` [N, C, *spatial] at `positions`, one [N, points] for each axis, times `factor`."""
    if padding == "zeros":  # a frame of zeros stands for all that lies outside
        x = x.pad(dict.fromkeys(range(2, x.rank), (1, 1)))
    by_element = isinstance(x.shape[1], int) and x.shape[1] <= _FEW_CHANNELS and op.allows("GatherElements")
    axes, stride = [], op.tensor(1)
    for position, size in reversed(list(zip(positions, x.sizes[2:]))):
        taps = []
        for pixel, weight in _taps(op, position, mode):
            inside = reflect(pixel, size, align_corners) if padding == "reflection" else pixel + int(padding == "zeros")
            taps.append((clamp(inside, 0, size - 1).cast(np.int64) * stride, weight))
        axes.append(taps)
        stride = stride * size
    axes[0] = [
        (index if by_element else index + op.arange(x.size(0))[:, None] * stride, w * factor) for index, w in axes[0]
    ]
    table = x.flatten(2) if by_element else x.movedim(1, -1).flatten(0, -2)

    def corner(taps: Sequence[tuple[Tensor, Tensor | int]]) -> Tensor:
        index = functools.reduce(operator.add, (index for index, _ in taps))
        weight = functools.reduce(operator.mul, (weight for _, weight in taps))
        if by_element:
            values = op.GatherElements(table, index.unsqueeze(1).expand([*x.sizes[:2], index.size(1)]), axis=2)
        else:
            values = table.take(0, index)
        return values if isinstance(weight, int) else values * weight.unsqueeze(1 if by_element else 2)

    total: Tensor = functools.reduce(operator.add, map(corner, itertools.product(*axes)))
    return total.transpose() if by_element else total


def channels_first(samples: Tensor, sizes: Sequence[Size]) -> Tensor:
    """[N, points, C] as [N, C, *sizes]."""
    moved = samples if samples.shape[2] == 1 else samples.transpose()
    return moved.reshape([samples.size(0), samples.size(2), *sizes])


def _along_rows(x: Tensor, axis: int, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Gather copies whole rows quickly and single elements slowly, so the last axis changes places first."""
    if axis == x.rank - 1 and x.rank > 1:
        return function(x.transpose(), axis - 1).transpose()
    return function(x, axis)


def pick(x: Tensor, axis: int, pixels: Tensor) -> Tensor:
    """The elements at `pixels`, which are whole floats, with the edge repeated."""
    index = clamp(pixels, 0, x.size(axis) - 1).cast(np.int64)
    return _along_rows(x, axis, lambda x, axis: x.take(axis, index))


def resample(
    op: Op, x: Tensor, axis: int, centres: Tensor, kernel: Kernel, stretch: Tensor | None = None, inside: bool = False
) -> Tensor:
    """A weighted mean around each of `centres` along one axis.

    `stretch` widens the kernel, against aliasing. Pixels past the edge repeat it, or are left out if `inside`.
    """
    width = real(x, 1) if stretch is None else op.Max(stretch, 1.0)
    count = op.Ceil(width * (2 * kernel.radius)).cast(np.int64)
    steps = op.arange(count if count.constant is None else int(count.constant), x.dtype)
    pixels = op.Floor(centres - width * kernel.radius)[:, None] + (steps + 1)
    clamped = clamp(pixels, 0, x.size(axis) - 1)
    weights = kernel.weight(abs(pixels - centres[:, None]) / width)
    if inside:
        weights = weights * op.Relu(1 - abs(pixels - clamped))
    if inside or stretch is not None:
        weights = weights / weights.sum(1, keepdim=True)

    def mean(x: Tensor, axis: int) -> Tensor:
        return (x.take(axis, clamped.cast(np.int64)) * weights.unsqueeze(*range(axis + 1 - x.rank, 0))).sum(axis + 1)

    return _along_rows(x, axis, mean)
