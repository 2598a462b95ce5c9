"""Turns a node whose results are known into constants, where that does not swell the file.

Sizes are inferred first, so nothing is computed to learn that it is too large.
"""

import contextlib
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...graph.matching import is_pure, operand
from ...graph.nodes import Node, Value
from ...runtimes.failures import CannotLoad, Rejected
from ...shapes.folding import fold, is_quantized_weight
from ..legalize.static_shapes import Evaluator
from .editor import Editor

_SMALL = 2**12  # bytes that a result may take, whatever it is made from
_COMPUTED = 2**20  # elements of an input or a result
_MOVES = frozenset({"Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})


def folded(editor: Editor, node: Node, evaluator: Evaluator) -> list[Value] | None:
    try:
        return _folded(editor, node, evaluator)
    except Unsupported:
        return None


def _folded(editor: Editor, node: Node, evaluator: Evaluator) -> list[Value] | None:
    inputs = list(filter(None, node.inputs))
    is_known = all(value.array is not None for value in node.outputs)
    if not (is_known or (inputs and all(value.is_constant for value in inputs))):
        return None
    if not all(map(_is_plain, node.outputs)) or not is_pure(node) or _keeps_quantized(node):
        return None
    # What the file holds for this node alone is freed.
    freed = sum(_bytes(value) for value in inputs if value.is_stored and editor.readers[value] <= 1)
    if sum(map(_bytes, node.outputs)) > max(_SMALL, freed):
        return None
    if is_known:
        return [editor.constant(np.asarray(value.array)) for value in node.outputs]
    if not all(map(_is_plain, inputs)):
        return None
    if node.op_type in _MOVES:
        order = node.attributes.get("perm")
        with contextlib.suppress(Unsupported):
            move = (lambda array: array.transpose(order)) if node.op_type == "Transpose" else np.asarray
            return [editor.derived(operand(node), node.outputs[0].shape or (), move)]
    if any((value.count or 0) > _COMPUTED for value in (*inputs, *node.outputs)):
        return None
    return _computed(editor, node, evaluator)


def _computed(editor: Editor, node: Node, evaluator: Evaluator) -> list[Value] | None:
    """In NumPy if it knows the operator, or else in ONNX Runtime."""
    arrays = [value.constant() if value else None for value in node.inputs]
    results: list[Any] = [fold(node.op_type, arrays, node.attributes)]
    if results[0] is None:
        is_partial = any(value.origin is not None and not value.origin.name for value in node.outputs)
        if is_partial or node.op_type == "Div":  # an integer division by zero can kill the process
            return None
        try:
            results = [*evaluator.run([node], node.outputs, lambda value: np.empty(0))]
        except (CannotLoad, Rejected):
            return None
    if [np.shape(result) for result in results] != [value.shape for value in node.outputs]:
        return None
    return [editor.constant(np.asarray(result, value.dtype)) for result, value in zip(results, node.outputs)]


def _is_plain(value: Value) -> bool:
    """Whether it has a static size and a type that NumPy computes in as a runtime does."""
    return (
        value.count is not None
        and value.dtype is not None
        and value.dtype.isbuiltin == 1
        and value.dtype.kind in "biuf"
    )


def _bytes(value: Value) -> int:
    return (value.count or 0) * np.dtype(value.dtype).itemsize


def _keeps_quantized(node: Node) -> bool:
    """A runtime picks its integer kernels by these nodes."""
    first = operand(node)
    is_unpacking = node.op_type == "Cast" and is_quantized_weight(first.dtype, first.count or 0)
    return is_unpacking or node.op_type.endswith(("QuantizeLinear", "quantizeLinear"))
