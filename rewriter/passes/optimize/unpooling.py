"""A MaxUnpool without indices: masks say which tap of each window of its MaxPool was the first to hold the maximum."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...authoring.restrictions import VIEWS
from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.matching import operand, operator_of
from ...graph.nodes import Node, Shape, Value

_MOST_TAPS = 27


def unpooled(x: Tensor, indices: Value, copy_of: Callable[[Value], Value], shape: Shape) -> Tensor:
    """`indices` is of the old graph, and must come from a MaxPool whose input has as many elements as the result."""
    pool = _pool_behind(indices)
    source, pooled = Tensor(x.op, copy_of(operand(pool))), pool.outputs[0].shape or ()
    if not all(isinstance(it, int) for it in (*shape, *pooled)) or source.numel != math.prod(shape):
        raise Unsupported
    return _placed(x.reshape(list(map(int, pooled))), source, pool.attributes).reshape(list(map(int, shape)))


def _pool_behind(indices: Value) -> Node:
    """PyTorch counts within each plane, so constants that cancel may lie between the two nodes."""
    shift = np.zeros((), np.int64)
    while (node := indices.producer) and operator_of(node) in ("Add", "Sub", *VIEWS):
        if node.op_type in ("Add", "Sub"):
            term = operand(node, 1).constant()
            if term is None or indices.count is None or operand(node).shape != indices.shape:
                raise Unsupported
            shift = shift + np.broadcast_to(term, list(map(int, indices.shape or ()))).ravel() * (
                1 if node.op_type == "Add" else -1
            )
        indices = operand(node)
    if node is None or operator_of(node) != "MaxPool" or shift.any():
        raise Unsupported
    return node


def _placed(x: Tensor, source: Tensor, pool: Mapping[str, Any]) -> Tensor:
    """`x`, put at the places from which a MaxPool with the attributes `pool` took the maxima of `source`."""
    op, kernel, spatial = x.op, list(pool["kernel_shape"]), range(2, x.rank)
    strides, before = pool.get("strides", [1] * len(kernel)), pool.get("pads", [0] * len(kernel))[: len(kernel)]
    is_plain = pool.get("auto_pad", "NOTSET") == "NOTSET" and set(pool.get("dilations", [1])) == {1}
    if not is_plain or pool.get("storage_order") or np.prod(kernel) > _MOST_TAPS or x.dtype != source.dtype:
        raise Unsupported
    maxima = op.MaxPool(source, **pool)
    sizes, channels = [source.static(axis) for axis in spatial], x.static(1)
    covered = [(x.static(axis) - 1) * stride + k for axis, stride, k in zip(spatial, strides, kernel)]
    after = [max(length - start - size, 0) for length, start, size in zip(covered, before, sizes)]
    is_real = np.pad(np.ones(sizes), list(zip(before, after)))
    geometry = {"kernel_shape": kernel, "strides": strides, "group": channels}

    def picking(tap: tuple[int, ...]) -> Tensor:
        weight = np.zeros([channels, 1, *kernel])
        weight.reshape(channels, -1)[:, np.ravel_multi_index(tap, kernel)] = 1
        return op.tensor(weight, x.dtype)

    masks, is_open = {}, op.tensor(1, x.dtype)
    for tap in np.ndindex(*kernel):
        is_maximum = 1 - op.Sign(maxima - op.Conv(source, picking(tap), pads=[*before, *after], **geometry))
        places = (start + stride * np.arange(x.static(axis)) for start, stride, axis in zip(tap, strides, spatial))
        if not (inside := is_real[np.ix_(*places)]).all():
            is_maximum = is_maximum * op.tensor(inside[None, None], x.dtype)
        masks[tap] = is_maximum * is_open
        is_open = is_open - masks[tap]

    # Where windows overlap, the last one to name a place wins, and it reaches that place by its earliest tap.
    overlaps, result = any(k > stride for k, stride in zip(kernel, strides)), None
    for tap, mask in reversed(masks.items()):
        placed = op.ConvTranspose(x * mask, picking(tap), **geometry)
        if result is not None and overlaps:
            result = result * (1 - op.ConvTranspose(mask, picking(tap), **geometry))
        result = placed if result is None else result + placed
    assert result is not None
    for axis, start, size, length in zip(spatial, before, sizes, covered):
        result = result.pad({axis: (0, max(start + size - length, 0))}).slice(axis, start, start + size)
    return result
