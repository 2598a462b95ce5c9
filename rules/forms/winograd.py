"""A Conv with fewer multiplications, by the method of Toom and Cook, which in two axes goes by Winograd's name.

A filter of `k` taps on a tile of `m + k - 1` inputs gives `m` outputs. Seen as polynomials and evaluated at `m + k - 1`
points, that takes one product at each point in place of `m * k`, and over the channels each is a matrix product:

    y = A ((G w) * (B x))

Rounding is about ten times as coarse, and an input that is not finite spoils its whole tile.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from rewriter import Array, Op, Size, Tensor, node

from ..standard.convolution import Convolution
from .layers import channels_first, channels_last, of_a_layer, outer_sum, require

# With infinity, these keep the rounding smallest for their count.
_POINTS = {
    4: (0, 1, -1),
    5: (0, 1, -1, 0.5),
    6: (0, 1, -1, 0.5, -2),
    7: (0, 1, -1, 0.5, -0.5, 2),
    8: (0, 1, -1, 0.5, -0.5, 2, -2),
}
_MANY_WEIGHTS = 128 * 128  # for each tap
_FEWEST_CHANNELS = 32  # below that, the transforms cost more than they save


def _powers(count: int, degrees: int) -> Array:
    """Evaluates a polynomial at `count` points, of which the last is infinity."""
    finite = np.vander(np.array(_POINTS[count], float), degrees, increasing=True)
    return np.vstack([finite, np.eye(degrees)[-1]])


def _transforms(outputs: int, taps: int) -> tuple[Array, Array, Array]:
    """A, G and B along one axis."""
    if taps == 1:
        return np.eye(1), np.eye(1), np.eye(1)
    count = outputs + taps - 1
    points = np.array(_POINTS[count], float)
    # The divisions go into G, which is applied in float64, so that B holds only short binary fractions.
    divisors = np.array([*(np.prod(point - points[points != point]) for point in points), 1])[:, None]
    interpolation = np.linalg.inv(_powers(count, count)).T
    return _powers(count, outputs).T, _powers(count, taps) / divisors, np.round(interpolation * divisors, 10)


@functools.cache
def _joint_transforms(tile: tuple[int, ...], kernel: tuple[int, ...]) -> list[Array]:
    return [functools.reduce(np.kron, along) for along in zip(*map(_transforms, tile, kernel))]


def _transformed(weight: Array, tile: tuple[int, ...], order: tuple[int, ...]) -> Array:
    """The points first, and then the channels and the filters, in that `order` of a weight's axes."""
    filters, channels, *kernel = weight.shape
    taps = weight.reshape(filters, channels, -1).transpose(2, *order).reshape(-1, channels * filters)
    return np.asarray(_joint_transforms(tile, tuple(kernel))[1] @ taps)


def _steps(sizes: Sequence[Size]) -> list[Size]:
    """How far apart neighbours along each axis lie, once the axes are flattened."""
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def _grid(vectors: Sequence[Array], steps: Sequence[Size], op: Op) -> Tensor:
    return outer_sum([op.tensor(vector) * step for vector, step in zip(vectors, steps)]).reshape([-1])


def _by_tiles(op: Op, it: Convolution, points_in_one: int, points_in_two: int, weights_first: bool) -> Tensor:
    """A dilated filter sees `dilation` interleaved sequences, so a block of the input holds that many tiles."""
    kernel, dilations = it.kernel, it.dilations
    filters, channels = it.weight.static(0), it.weight.static(1)
    long_axes = sum(taps > 1 for taps in kernel)
    require(it.group == 1 and max(it.strides) == 1 and min(filters, channels) >= _FEWEST_CHANNELS)
    require(long_axes in (1, 2))
    points = points_in_one if long_axes == 1 else points_in_two
    require(max(kernel) < points and (filters * channels >= _MANY_WEIGHTS or not weights_first))
    tile = [points + 1 - taps if taps > 1 else 1 for taps in kernel]
    a, _, b = _joint_transforms(tuple(tile), tuple(kernel))

    x = channels_last(it.x)
    batch, *sides = x.sizes[:-1]
    reaches = [(taps - 1) * dilation for taps, dilation in zip(kernel, dilations)]
    spans = [outputs * dilation for outputs, dilation in zip(tile, dilations)]
    lengths = [side + (front + back - reach) for side, front, back, reach in zip(sides, it.before, it.after, reaches)]
    blocks = [_quotient(op, length + (span - 1), span) for length, span in zip(lengths, spans)]
    padded = [count * span + reach for count, span, reach in zip(blocks, spans, reaches)]
    ends = [whole - side - before for whole, side, before in zip(padded, sides, it.before)]
    rows = x.pad(dict(enumerate(zip(it.before, ends), 1))).reshape([-1, channels])

    # One Gather cuts out all the tiles: [points, tiles, channels].
    steps = _steps([batch, *padded])
    starts = [_strided(op, count, span, np.arange(d)) for count, span, d in zip(blocks, spans, dilations)]
    firsts = outer_sum([vector * step for vector, step in zip([op.arange(batch), *starts], steps)]).reshape([-1])
    within = _grid([np.arange(m + k - 1) * d for m, k, d in zip(tile, kernel, dilations)], steps[1:], op)
    tiles = op.Gather(rows, outer_sum([within, firsts]).reshape([-1]), axis=0)

    evaluated = (op.tensor(b, np.float32) @ tiles.reshape([len(b), -1])).reshape([len(b), -1, channels])
    if weights_first:  # a runtime copies the second operand into a layout of its own, so that is better the small one
        weight = it.weight.repacked([len(b), filters, channels], np.float32, _transformed, tuple(tile), (0, 1))
        products = (weight @ evaluated.transpose()).transpose()
    else:
        weight = it.weight.repacked([len(b), channels, filters], np.float32, _transformed, tuple(tile), (1, 0))
        products = evaluated @ weight
    outputs = op.tensor(a, np.float32) @ products.reshape([len(b), -1])

    # Another puts the outputs, which are [place in the tile, tiles, filters], in their order, without the overhang.
    counts = [batch, *(count * dilation for count, dilation in zip(blocks, dilations))]
    steps, places = _steps([*tile, *counts]), [op.arange(batch) * math.prod(counts[1:])]
    for axis, (count, length, m, d) in enumerate(zip(blocks, lengths, tile, dilations)):
        in_a_block = _grid([np.arange(m), np.arange(d)], [steps[axis], steps[len(tile) + 1 + axis]], op)
        places.append(_strided(op, count, d * steps[len(tile) + 1 + axis], in_a_block).slice(0, 0, length))
    y = op.Gather(outputs.reshape([-1, filters]), outer_sum(places).reshape([-1]), axis=0)
    return channels_first(y.reshape([batch, *lengths, filters]), it.bias)


def _quotient(op: Op, size: Size, divisor: int) -> Size:
    if isinstance(size, int):
        return size // divisor
    return size if divisor == 1 else op.Div(size, divisor)


def _strided(op: Op, count: Size, step: Size, offsets: Array | Tensor) -> Tensor:
    """The offsets, `count` times, each time `step` further on."""
    return outer_sum([op.arange(count) * step, op.tensor(offsets)]).reshape([-1])


node("Conv", scope="tune", name="Conv.winograd")(of_a_layer(_by_tiles, 8, 6, False))
node("Conv", scope="tune", name="Conv.winograd_small")(of_a_layer(_by_tiles, 6, 4, False))
node("Conv", scope="tune", name="Conv.winograd_weights_first")(of_a_layer(_by_tiles, 8, 6, True))
