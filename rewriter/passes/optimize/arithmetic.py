"""Arithmetic without effect. Constants are compared exactly: `x + 1e-12` stays, and so does `x + 0.0` for its -0."""

import math

import numpy as np

from ...graph.nodes import Node, Value, onnx_type
from .editor import Editor, simplifies
from .matching import made_by, operand, orders

_NEUTRAL = {"Add": 0, "And": 1, "Div": 1, "Max": -math.inf, "Min": math.inf, "Mul": 1, "Or": 0, "Pow": 1, "Sub": 0}
_READ = 2**16  # elements of a constant that is searched for another number


def _is_all(value: Value, wanted: float) -> bool:
    array = value.constant(_READ)
    return array is not None and array.dtype.kind in "biuf" and bool((array == wanted).all())


def _covers(x: Value, other: Value, result: Value) -> bool:
    """Whether broadcasting with `other` leaves `x` as it is."""
    return other.shape == () or (x.shape is not None and x.shape == result.shape)


@simplifies(" ".join(_NEUTRAL))
def neutral_operand(editor: Editor, node: Node) -> Value | None:
    for x, other in orders(node):
        if _is_all(other, _NEUTRAL[node.op_type]) and _covers(x, other, node.outputs[0]):
            array = np.asarray(other.constant())
            is_float_zero = node.op_type in ("Add", "Sub") and array.dtype.kind == "f"
            if not is_float_zero or (np.signbit(array) == (node.op_type == "Add")).all():
                return x
    return None


@simplifies("Not")
def not_not(editor: Editor, node: Node) -> Value | None:
    return operand(inner) if (inner := made_by(operand(node), "Not")) else None


@simplifies("Relu")
def relu_twice(editor: Editor, node: Node) -> Value | None:
    return operand(node) if made_by(operand(node), "Relu") else None


@simplifies("Where")
def plainer_condition(editor: Editor, node: Node) -> Value | None:
    condition, yes, no = (operand(node, position) for position in range(3))
    for truth, chosen in ((True, yes), (False, no)):
        if _is_all(condition, truth) and chosen.shape is not None and chosen.shape == node.outputs[0].shape:
            return chosen
    inner = editor.only_for(condition, "Not")
    return editor.emit("Where", operand(inner), no, yes) if inner else None


@simplifies("Cast CastLike")
def one_cast(editor: Editor, node: Node) -> Value | None:
    x, dtype = operand(node), node.outputs[0].dtype
    if x.dtype is None or dtype is None:
        return None
    if x.dtype == dtype:
        return x
    if dtype.isbuiltin != 1 or dtype.kind not in "biuf":
        return None
    source = operand(inner) if (inner := made_by(x, "Cast")) else Value()
    if source.dtype is not None and source.dtype.isbuiltin == x.dtype.isbuiltin == 1 and x.dtype.kind in "iuf":
        is_lossless = source.dtype.kind in ("b", x.dtype.kind) and np.can_cast(source.dtype, x.dtype)
        if is_lossless and source.dtype == dtype:
            return source
        if is_lossless and editor.readers[x] <= 1:
            return editor.emit("Cast", source, to=int(onnx_type(dtype)))
    return editor.emit("Cast", x, to=int(onnx_type(dtype))) if node.op_type == "CastLike" else None


@simplifies("Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Sub Where")
def broadcast_by_itself(editor: Editor, node: Node) -> Value | None:
    """An Expand is needless where another operand has each size that it adds."""
    inputs = list(filter(None, node.inputs))
    if any(value.shape is None for value in inputs):
        return None
    for position, value in enumerate(inputs):
        if (inner := made_by(value, "Expand")) and operand(inner).shape is not None:
            fewer = [*inputs[:position], operand(inner), *inputs[position + 1 :]]
            shapes = [(it.shape or ())[::-1] for it in fewer]
            sizes = enumerate((value.shape or ())[::-1])
            if all(any(shape[axis : axis + 1] == (size,) for shape in shapes) for axis, size in sizes):
                return editor.emit(node.op_type, *fewer)
    return None
