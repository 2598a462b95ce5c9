"""Turns off the two shortcuts by which ONNX Runtime's quantised kernels stray from their operators' meaning.

`accuracy_level` lets a product round its float operand to 8 bits. And without VNNI, a product of uint8 and int8 sums
pairs in 16 bits, which saturate; that of two uint8 does not. A model goes in, and is changed in place.
"""

from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np
import onnx

# For each operator that may saturate: the positions of its weights, each with that of its zero point.
SATURATING = {
    "DynamicQuantizeLSTM": {1: 9, 2: 11},
    "DynamicQuantizeMatMul": {1: 3},
    "MatMulInteger": {1: 3},
    "MatMulIntegerToFloat": {1: 5},
    "QAttention": {1: 7},
    "QGemm": {3: 5},
    "QLinearConv": {3: 5},
    "QLinearMatMul": {3: 5},
}


def depends_on_threads(node: onnx.NodeProto, feeds: Mapping[str, Any]) -> bool:
    """Each thread of this kernel rounds its own rows of a batch, so no run of the whole original can be matched."""
    return node.op_type == "DynamicQuantizeLSTM" and np.shape(feeds.get(node.input[0], ()))[1:2] > (1,)


def without_rounding(node: onnx.NodeProto) -> None:
    for attribute in node.attribute if node.domain == "com.microsoft" else ():
        if attribute.name == "accuracy_level":
            attribute.i = 1


def without_saturation(node: onnx.NodeProto, feeds: MutableMapping[str, Any]) -> None:
    """Feeds int8 weights as uint8, with their zero point moved along. `feeds` holds all that the node reads."""
    for weight, zero_point in SATURATING.get(node.op_type, {}).items():
        first, codes = (feeds.get(node.input[position]) for position in (0, weight))
        if first is None or codes is None or first.dtype == np.int8 or codes.dtype != np.int8:
            continue
        node.input.extend([""] * (zero_point + 1 - len(node.input)))
        for position in (weight, zero_point):
            signed = feeds.get(node.input[position], np.zeros((), np.int8))
            node.input[position] = f"{node.output[0]}/unsigned{position}"
            feeds[node.input[position]] = np.asarray(signed.view(np.uint8) ^ 128)
