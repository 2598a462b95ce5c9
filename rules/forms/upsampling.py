"""ConvTranspose and Resize, and a Conv behind a Resize, which is cheaper on the small image."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from rewriter import Array, Op, Size, Tensor, Unsupported, node

from ..standard.convolution import Convolution
from .layers import of_a_layer, require

_MOST_PHASES = 16  # that become a node each


def _interleaved(y: Tensor, factors: Sequence[int]) -> Tensor:
    """From a block of channels for each phase to one image, in which the phases take turns."""
    rank, channels = len(factors), y.static(1) // math.prod(factors)
    if rank == 2 and factors[0] == factors[1]:
        return y.op.DepthToSpace(y, blocksize=factors[0])
    batch, _, *sides = y.sizes
    order = [0, rank + 1, *itertools.chain(*((rank + 2 + axis, 1 + axis) for axis in range(rank)))]
    phases = y.reshape([batch, *factors, channels, *sides]).permute(order)
    return phases.reshape([batch, channels, *(side * factor for side, factor in zip(sides, factors))])


def _filters_of_phases(weight: Array, strides: tuple[int, ...], group: int) -> Array:
    """Phase `p` of the result meets only the taps `p`, `p + stride` and so on, in reverse order."""
    rank = len(strides)
    padded = np.pad(weight, [(0, 0), (0, 0), *((0, -taps % it) for taps, it in zip(weight.shape[2:], strides))])
    phases = []
    for firsts in itertools.product(*map(range, strides)):
        taps = [slice(first, None, stride) for first, stride in zip(firsts, strides)]
        phases.append(padded[slice(None), slice(None), *taps])
    flipped = np.flip(np.stack(phases), tuple(range(3, 3 + rank)))
    return flipped.reshape(len(phases), group, -1, *flipped.shape[2:]).swapaxes(2, 3)


@node("ConvTranspose", scope="tune", name="ConvTranspose.by_phases")
def transposed_by_phases(
    op: Op, *inputs: Tensor | None, auto_pad: str = "NOTSET", output_padding: list[int] | None = None, **attributes: Any
) -> Tensor:
    """One Conv computes every phase of the result, without the zeros between the input's elements."""
    require(auto_pad == "NOTSET" and "output_shape" not in attributes)
    it = Convolution.of(*inputs, **attributes)  # type: ignore[arg-type]
    require(it.x.dtype == np.float32 and max(it.dilations) == 1 and it.x.rank <= 4)
    taps = [-(-kernel // stride) for kernel, stride in zip(it.kernel, it.strides)]
    count, filters = math.prod(it.strides), it.weight.static(1) * it.group
    shape = [count * filters, it.weight.static(0) // it.group, *taps]
    weight = it.weight.repacked(shape, np.float32, _filters_of_phases, tuple(it.strides), it.group)
    # All phases together are longer than the result. Whole steps of that are saved by padding less.
    extras, ones = output_padding or [0] * len(taps), [1] * len(taps)
    fronts = [int(it) for it in it.before]  # type: ignore[arg-type]
    backs = [int(a) + n * s - k - e for a, n, s, k, e in zip(it.after, taps, it.strides, it.kernel, extras)]  # type: ignore[arg-type]
    require(min(*fronts, *backs) >= 0)
    saved = [[min(cut // s, n - 1) for cut, s, n in zip(cuts, it.strides, taps)] for cuts in (fronts, backs)]
    before, after = ([n - 1 - steps for n, steps in zip(taps, side)] for side in saved)
    layer = Convolution(it.x, weight, it.bias, [*before], [*after], ones, ones, it.group)
    if it.group == 1:
        phases = [replace(layer, bias=None if it.bias is None else op.concat([it.bias] * count))]
    else:  # a Conv for each, so that a depthwise one stays that
        require(count <= _MOST_PHASES)
        phases = [replace(layer, weight=weight.slice(0, i * filters, (i + 1) * filters)) for i in range(count)]
    y = _interleaved(op.concat([phase.emit() for phase in phases], 1), it.strides)
    for axis, (front, back, first, last, stride) in enumerate(zip(fronts, backs, *saved, it.strides), 2):
        y = y.slice(axis, front - first * stride, last * stride - back or None)
    return y


@node("Resize", scope="tune", name="Resize.products")
def resize_by_products(
    op: Op,
    x: Tensor,
    roi: Tensor | None = None,
    scales: list[float] | None = None,
    sizes: list[Size] | None = None,
    **attributes: Any,
) -> Tensor:
    """Interpolation is linear, so the same Resize of an identity matrix is the matrix that does it along one axis."""
    require(op.opset >= 11 and x.dtype == np.float32 and x.rank == 4 and attributes.get("mode") in ("linear", "cubic"))
    require(attributes.keys().isdisjoint({"axes", "keep_aspect_ratio_policy"}))
    require(attributes.get("coordinate_transformation_mode") != "tf_crop_and_resize")
    require(scales[:2] == [1, 1] if scales else sizes and sizes[:2] == x.sizes[:2])
    for axis in (3, 2):
        positions = op.arange(x.size(axis))
        identity = op.Equal(positions[:, None], positions).cast(np.float32).unsqueeze(0, 1)
        if scales:
            factors = np.array([it if place == axis else 1 for place, it in enumerate(scales)], np.float32)
            matrix = op.Resize(identity, None, factors, **attributes)
        else:
            wanted = [
                new if place == axis else old for place, (old, new) in enumerate(zip(identity.sizes, sizes or ()))
            ]
            matrix = op.Resize(identity, None, None, wanted, **attributes)
        x = x @ matrix.squeeze(0, 1) if axis == 3 else matrix.squeeze(0, 1) @ x
    return x


def _repetition(x: Tensor) -> tuple[Tensor, list[int]] | None:
    """The small image and a factor for each spatial axis, if `x` only repeats its pixels."""
    resize = x.made_by("Resize")
    if resize is None or x.op.opset < 11 or "axes" in resize.attributes:
        return None
    get, small = resize.attributes.get, resize[0]
    rounding = get("coordinate_transformation_mode", "half_pixel"), get("nearest_mode", "round_prefer_floor")
    is_centred = rounding[0] in ("half_pixel", "pytorch_half_pixel") and rounding[1].startswith("round")
    if get("mode", "nearest") != "nearest" or not (is_centred or rounding == ("asymmetric", "floor")):
        return None
    scales = resize[2].constant if len(resize.inputs) == 3 else None
    if scales is None and all(isinstance(it, int) and it for it in (*x.shape[2:], *small.shape[2:])):
        ratios = [x.static(axis) / small.static(axis) for axis in range(2, x.rank)]
        scales = np.array([1, 1, *ratios]) if x.shape[:2] == small.shape[:2] else None
    # In floats, only a power of two is sure to put every position on the same side of a pixel's edge.
    if scales is None or scales[:2].tolist() != [1, 1] or not set(scales[2:].tolist()) <= {1, 2, 4, 8}:
        return None
    return small, [int(it) for it in scales[2:]]


def _repeated(x: Tensor, factors: Sequence[int]) -> Tensor:
    scales = np.array([1, 1, *factors], np.float32)
    return x.op.Resize(x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _channels(weight: Array, first: int, last: int) -> Array:
    return weight[:, first:last]


def _before_the_resize(op: Op, it: Convolution) -> Tensor:
    """A kernel of 1 commutes with repeating pixels. Behind a Concat, as in a feature pyramid, for that part alone."""
    require(it.group == 1 and max(*it.kernel, *it.strides) == 1 and not any((*it.before, *it.after)))
    joined = it.x.made_by("Concat")
    parts = [op.tensor(x) for x in joined.inputs] if joined and joined.attributes["axis"] == 1 else [it.x]
    require(len(parts) <= 2 and any(map(_repetition, parts)))
    terms, first = list[Tensor](), 0
    for part in parts:
        last = first + part.static(1)
        weight = it.weight.repacked([it.weight.shape[0], last - first, *it.kernel], np.float32, _channels, first, last)
        layer = replace(it, x=part, weight=weight, bias=None if terms else it.bias)
        if found := _repetition(part):
            terms.append(_repeated(replace(layer, x=found[0]).emit(), found[1]))
        else:
            terms.append(layer.emit())
        first = last
    return reduce(op.Add, terms)


def _summed_taps(weight: Array) -> Array:
    """On a doubled image, three taps meet two pixels: the first two the same one, or else the last two."""
    joins = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]], float)
    return np.einsum("pik,qjl,fckl->pqfcij", joins, joins, weight, optimize=True)  # type: ignore[no-any-return]


def _phase(weight: Array, row: int, column: int) -> Array:
    return _summed_taps(weight)[row, column]  # type: ignore[no-any-return]


def _on_the_small_image(op: Op, it: Convolution) -> Tensor:
    """A 3x3 Conv of a doubled image, as in a decoder, is four 2x2 Convs of the image itself: 16 products for 36."""
    if (found := _repetition(it.x)) is None or found[1] != [2, 2] or it.kernel != [3, 3]:
        raise Unsupported
    require(it.group == 1 and {*it.before, *it.after, *it.strides, *it.dilations} == {1})
    phases = []
    for row, column in itertools.product((0, 1), (0, 1)):
        weight = it.weight.repacked([*it.weight.shape[:2], 2, 2], np.float32, _phase, row, column)
        before: list[Size] = [1 - row, 1 - column]
        phases.append(replace(it, x=found[0], weight=weight, before=before, after=[row, column]).emit())
    return _interleaved(op.concat(phases, 1), [2, 2])


node("Conv", scope="tune", name="Conv.before_the_resize")(of_a_layer(_before_the_resize))
node("Conv", scope="tune", name="Conv.on_the_small_image")(of_a_layer(_on_the_small_image))
