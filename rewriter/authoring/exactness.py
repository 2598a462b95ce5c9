"""Keeps integer arithmetic out of floats that are too short for it.

Many forms of an integer operator go through float32. A runtime that computes all floats in float16 rounds the integers
above 2,048 there. The check would miss that, since generated integers are small and a compiler computes nothing.
"""

from collections.abc import Sequence

from ..errors import Unsupported
from ..graph.nodes import Node, Value, is_float
from ..graph.target import WHOLE_IN
from .emitter import Emitter


def require_exact(emitter: Emitter, start: int, inputs: Sequence[Value | None], outputs: Sequence[Value]) -> None:
    """The nodes from `start` on replace one with these inputs and outputs. If it has no floats, they may not round."""
    if emitter.target.precision != "float16" or any(map(_is_float, (*inputs, *outputs))):
        return
    own_types = {value.dtype for value in inputs if value}  # a product of bytes is wider, and gets scaled as a float
    for node in emitter.graph.nodes[start:]:
        integers = _cast_to_or_from_floats(node)
        if integers is None or (integers is node.outputs[0] and integers.dtype not in own_types):
            continue
        if emitter.ranges[integers].peak > WHOLE_IN["float16"]:
            raise Unsupported("its other form needs float32, and the target computes in float16")


def _cast_to_or_from_floats(node: Node) -> Value | None:
    """The integer side of such a Cast."""
    if node.op_type != "Cast" or _is_float(node.inputs[0]) == _is_float(node.outputs[0]):
        return None
    return node.outputs[0] if _is_float(node.inputs[0]) else node.inputs[0]


def _is_float(value: Value | None) -> bool:
    return value is not None and value.dtype is not None and is_float(value.dtype)
