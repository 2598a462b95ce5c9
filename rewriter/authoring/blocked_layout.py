"""Tells the block size of a session that ONNX Runtime saved: 8 channels with AVX2, and 16 with AVX-512.

The file does not state it, but its filters show it. Each output channel, input channel and tap of a trained filter has
a scale of its own, and padding has none. Read with the wrong block, those scales are mixed up.
"""

import numpy as np
import onnx_ir as ir

from ..graph.draft import array_of
from ..graph.nodes import Array

DOMAIN = "com.microsoft.nchwc"
UNKNOWN = 0
_CERTAIN = 10  # standard deviations of the difference that chance makes between the two readings


def block_of(model: ir.Model) -> int | None:
    """None if the model has no blocked filter, so that every block size gives the same outputs."""
    if DOMAIN not in model.meta:
        convolutions = [it for it in model.graph.all_nodes() if (it.domain, it.op_type) == (DOMAIN, "Conv")]
        tensors = [value.const_value for node in convolutions for value in node.inputs[1:2] if value]
        filters = [array_of(it) for it in tensors if it is not None and len(it.shape) == 4 and it.size]
        model.meta[DOMAIN] = _most_likely(filters) if convolutions else None
    return model.meta[DOMAIN]  # type: ignore[no-any-return]


def _most_likely(filters: list[Array]) -> int:
    possible = [block for block in (8, 16) if all(_fits(it, block) for it in filters)]
    if len(possible) < 2:
        return possible[0] if possible else UNKNOWN
    gain = sum(_likelihood(it, 16) - _likelihood(it, 8) for it in filters)
    by_chance = np.sqrt(sum(len(it) + it.shape[1] for it in filters))
    if not abs(gain) > _CERTAIN * by_chance:
        return UNKNOWN
    return 16 if gain > 0 else 8


def _fits(stored: Array, block: int) -> bool:
    outputs, inputs = stored.shape[:2]
    return bool(outputs % block == 0 and (inputs < block or inputs % block == 0))


def _likelihood(stored: Array, block: int) -> float:
    """Its logarithm, for Gaussian weights whose variance is the product of those three scales."""
    outputs, inputs = stored.shape[:2]
    inner = block if inputs >= block else 1
    squares = np.square(stored, dtype=np.float64).reshape(outputs // block, inputs // inner, -1, inner, block)
    squares += 1e-12 * squares.mean() + 1e-300
    total = 0.0
    for others in ((1, 2, 3), (0, 2, 4), (0, 1, 3, 4)) * 2:  # than those of an output, an input and a tap
        factors = squares.mean(others, keepdims=True)
        squares /= factors
        total -= np.log(factors).mean() * squares.size / 2
    return total
