"""A Conv with other axes or channels, or as a matrix product. A runtime has fast kernels for only some shapes."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from rewriter import ELEMENTWISE, Array, Op, Tensor, Unsupported, node

from ..kernels.windows import shifted_copies
from ..standard.convolution import Convolution
from ..standard.normalization import affine
from .layers import channels_first, channels_last, of_a_layer, require

_LONGEST_ACTIVATION = 8  # nodes
_FEW_CHANNELS = 16
_MOST_TAPS = 9  # that become a node each


def _with_a_unit_axis(op: Op, it: Convolution, axis: int) -> Tensor:
    """A sequence as an image of one row or one column."""
    require(it.x.rank == 3)

    def around(values: Sequence[Any], neutral: int) -> list[Any]:
        return [neutral, *values] if axis == 2 else [*values, neutral]

    weight = it.weight.repacked([*it.weight.shape[:2], *around(it.kernel, 1)], np.float32, np.asarray)
    geometry = around(it.before, 0), around(it.after, 0), around(it.strides, 1), around(it.dilations, 1)
    return Convolution(it.x.unsqueeze(axis), weight, it.bias, *geometry, it.group).emit().squeeze(axis)


def _swapped(op: Op, it: Convolution) -> Tensor:
    """Kernels run along the rows of an image, so a narrow one is better turned."""
    require(it.x.rank == 4 and isinstance(width := it.x.shape[3], int) and width < 8 and it.x.shape[2] != width)
    weight = it.weight.repacked([*it.weight.shape[:2], *it.kernel[::-1]], np.float32, np.swapaxes, 2, 3)
    geometry = it.before[::-1], it.after[::-1], it.strides[::-1], it.dilations[::-1]
    return Convolution(it.x.transpose(), weight, it.bias, *geometry, it.group).emit().transpose()


def _is_on_patches(it: Convolution) -> bool:
    """Whether its windows lie side by side, as with a kernel of 1 or in a vision transformer's first layer."""
    return it.group == 1 and it.kernel == it.strides and max(it.dilations) == 1 and not any((*it.before, *it.after))


def _weights_first(op: Op, it: Convolution) -> Tensor:
    require(_is_on_patches(it) and max(it.kernel) == 1)
    filters, channels = it.weight.static(0), it.weight.static(1)
    y = it.weight.repacked([filters, channels], np.float32, np.asarray) @ it.x.flatten(2)
    return affine(y.reshape([it.x.size(0), filters, *it.x.sizes[2:]]), None, it.bias, it.x.rank - 2)


def _as_columns(weight: Array) -> Array:
    return weight.reshape(len(weight), -1).T


def _weights_last(op: Op, it: Convolution) -> Tensor:
    require(_is_on_patches(it))
    filters, depth = it.weight.static(0), it.weight.static(1) * math.prod(it.kernel)
    weight = it.weight.repacked([depth, filters], np.float32, _as_columns)
    if max(it.kernel) == 1:
        return channels_first(channels_last(it.x) @ weight, it.bias)
    x, rank = it.x, len(it.kernel)
    counts = [side // taps for side, taps in zip(x.sizes[2:], it.kernel)]
    for axis, (count, taps) in enumerate(zip(counts, it.kernel), 2):
        x = x.slice(axis, 0, count * taps)
    x = x.reshape([*x.sizes[:2], *itertools.chain(*zip(counts, it.kernel))])
    patches = x.permute([0, *range(2, 2 + 2 * rank, 2), 1, *range(3, 3 + 2 * rank, 2)])
    return channels_first(patches.reshape([x.size(0), *counts, depth]) @ weight, it.bias)


def _shifted_sum(op: Op, it: Convolution) -> Tensor:
    """A depthwise Conv, as a product for each tap."""
    channels = it.weight.static(0)
    require(it.group == channels == it.x.shape[1] and channels > 1 and math.prod(it.kernel) <= _MOST_TAPS)
    weights = np.asarray(it.weight.constant).reshape(channels, -1, *[1] * len(it.kernel))
    copies = shifted_copies(it.unpadded().x, it.kernel, it.strides, it.dilations)
    terms = [x * weights[:, number] for number, x in enumerate(copies)]
    return affine(reduce(op.Add, terms), None, it.bias, len(it.kernel))


def _by_block(weight: Array, block: tuple[int, ...]) -> Array:
    """The taps within a block become channels, and the blocks become the taps."""
    padded = np.pad(weight, [(0, 0), (0, 0), *((0, -taps % it) for taps, it in zip(weight.shape[2:], block))])
    places = [[slice(first, None, size) for first in range(size)] for size in block]
    return np.concatenate([padded[:, :, *taps] for taps in itertools.product(*places)], 1)


def _space_to_depth(it: Convolution, block: Sequence[int]) -> Tensor:
    """Kernels go through 8 or 16 channels at once, so a first layer leaves most of them idle. Its taps can fill them.

    On each axis a block is one tap, one stride or the whole window.
    """
    filters, channels = it.weight.static(0), it.weight.static(1)
    require(it.group == 1 and max(it.dilations) == 1 and channels <= _FEW_CHANNELS)
    require(1 < math.prod(block) <= _MOST_TAPS)
    steps = [stride if size > 1 else 1 for stride, size in zip(it.strides, block)]
    after = [pad + -taps % size for pad, taps, size in zip(it.after, it.kernel, block)]
    x = it.x.op.concat(shifted_copies(replace(it, after=after).unpadded().x, block, steps, it.dilations), 1)
    kernel = [math.ceil(taps / size) for taps, size in zip(it.kernel, block)]
    weight = it.weight.repacked([filters, channels * math.prod(block), *kernel], np.float32, _by_block, tuple(block))
    return Convolution.of(x, weight, it.bias, strides=[a // b for a, b in zip(it.strides, steps)]).emit()


def _phases_as_channels(op: Op, it: Convolution) -> Tensor:
    require(it.strides != it.kernel)
    return _space_to_depth(it, it.strides)


def _taps_as_channels(op: Op, it: Convolution) -> Tensor:
    """Of a large kernel, only those along a row."""
    is_small = math.prod(it.kernel) <= _MOST_TAPS
    return _space_to_depth(it, it.kernel if is_small else [*[1] * (len(it.kernel) - 1), it.kernel[-1]])


def _filters(weight: Array, first: int, last: int) -> Array:
    return weight[first:last]


def _some_channels(x: Tensor, first: int, last: int, known: dict[Tensor, Tensor]) -> Tensor:
    """Of a Conv and its activation, computed with those filters alone."""
    if x.is_constant:
        require(set(x.shape) <= {1})
        return x
    if x in known:
        return known[x]
    if (step := x.made_by("Conv", *ELEMENTWISE)) is None or len(known) > _LONGEST_ACTIVATION:
        raise Unsupported
    known[x] = x  # so that the depth counts
    if step.op_type == "Conv":
        require(step.attributes.get("group", 1) == 1)
        weights = [step[position] for position in range(1, len(step.inputs))]
        some = [it.repacked([last - first, *it.shape[1:]], it.dtype, _filters, first, last) for it in weights]
        known[x] = step.again(step[0], *some)
        return known[x]
    require(all(it is None or it.is_constant or it.shape == x.shape for it in step.inputs))
    known[x] = step.again(*(None if it is None else _some_channels(it, first, last, known) for it in step.inputs))
    return known[x]


@node("Split", scope="tune", name="Split.a_conv_for_each")
def conv_for_each_part(
    op: Op, x: Tensor, split: list[int] | None = None, *, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    """A runtime that keeps channels in blocks leaves that layout for a Split, and goes back to it afterwards."""
    require(x.axis(axis) == 1 and not x.is_constant and (split or x.static(1) % op.outputs == 0))
    ends = list(itertools.accumulate(split or [x.static(1) // op.outputs] * op.outputs))
    require(ends[0] > 0 and len(set(ends)) == len(ends))
    return tuple(_some_channels(x, first, last, {}) for first, last in zip([0, *ends], ends))


node("Conv", scope="tune", name="Conv.one_row")(of_a_layer(_with_a_unit_axis, 2))
node("Conv", scope="tune", name="Conv.one_column")(of_a_layer(_with_a_unit_axis, 3))
node("Conv", scope="tune", name="Conv.swapped_axes")(of_a_layer(_swapped))
node("Conv", scope="tune", name="Conv.weights_first")(of_a_layer(_weights_first))
node("Conv", scope="tune", name="Conv.weights_last")(of_a_layer(_weights_last))
node("Conv", scope="tune", name="Conv.shifted_sum")(of_a_layer(_shifted_sum))
node("Conv", scope="tune", name="Conv.phases_as_channels")(of_a_layer(_phases_as_channels))
node("Conv", scope="tune", name="Conv.taps_as_channels")(of_a_layer(_taps_as_channels))
