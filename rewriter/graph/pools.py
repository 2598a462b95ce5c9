"""What the windows of a pool cover."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .attributes import attributes_of
from .nodes import Value

# What may lie between a MaxPool and the reader of its indices, as when they are counted within each plane.
_RENUMBER = ("Add", "Cast", "Identity", "Reshape", "Squeeze", "Sub", "Unsqueeze")


def _spans(pool: Mapping[str, Any]) -> list[int]:
    kernel = pool.get("kernel_shape", ())
    return [d * (k - 1) + 1 for k, d in zip(kernel, pool.get("dilations") or [1] * len(kernel))]


def strides_of(pool: Mapping[str, Any]) -> list[int]:
    return pool.get("strides") or [1] * len(pool.get("kernel_shape", ()))


def below_one_window(sizes: Sequence[int], pool: Mapping[str, Any]) -> list[bool]:
    """For each spatial axis, whether the specification has no result because the padded input is too short.

    ONNX Runtime rounds the count of windows towards zero, and so gives one where less than a stride is lacking.
    """
    n = len(sizes)
    if pool.get("ceil_mode") or pool.get("auto_pad", "NOTSET").startswith("SAME"):
        return [False] * n
    pads = pool.get("pads") or [0] * 2 * n
    return [before + size + after < span for size, before, after, span in zip(sizes, pads[:n], pads[n:], _spans(pool))]


def overlap_behind(indices: Value) -> list[int] | None:
    """On each spatial axis, how many later windows share elements with one, in the MaxPool that gave these indices."""
    value: Value | None = indices
    while value and (node := value.producer):
        if node.op_type == "MaxPool" or node.source.op_type == "MaxPool":
            pool = attributes_of(node.source) if node.source.op_type == "MaxPool" else node.attributes
            return [math.ceil(span / stride) - 1 for span, stride in zip(_spans(pool), strides_of(pool))]
        value = node.inputs[0] if node.op_type in _RENUMBER else None
    return None
