"""`--io-type`: an input or output gets another element type. A Cast is added only where the graph needs the old one."""

import numpy as np
import onnx_ir as ir

from ..errors import InputError
from ..graph.nodes import DType, is_float, onnx_type
from ..graph.traits import COMPARISONS, MEASURES, MOVERS
from .editing import Editor, input_or_output, is_standard

_INDEXED = ("Gather", "GatherElements", "ScatterElements")  # their indices may be int32 or int64
_ARRANGING = MOVERS - {"Concat", "Pad"}  # no other operand shares the type of the first
_INDEX_TYPES = (np.dtype("int32"), np.dtype("int64"))
_INTEGER_COMPARISONS = 11  # the opset from which ONNX Runtime compares both of those


def type_of(editor: Editor, name: str) -> DType:
    value = input_or_output("--io-type", name, editor.graph)
    dtype = value.dtype.numpy() if value.dtype else editor.known(value).dtype
    if dtype is None or not (is_float(dtype) or dtype.kind in "biu"):
        raise InputError(f"--io-type: {name} holds no numbers of a known type")
    return dtype


def retype(editor: Editor, name: str, new: DType) -> None:
    value, old = input_or_output("--io-type", name, editor.graph), type_of(editor, name)
    if new == old:
        return
    if value.is_graph_input():
        _retype_input(editor, value, old, new)
    else:
        value = _retype_output(editor, value, old, new)
    value.type = ir.TensorType(onnx_type(new))


def _retype_input(editor: Editor, value: ir.Value, old: DType, new: DType) -> None:
    """Each reader that can work in the new type does. The others share one Cast."""
    able = [use for use in value.uses() if _takes(editor, *use, old, new)]
    editor.through(value, "Cast", to=onnx_type(old))
    for node, position in able:
        node.replace_input_with(position, value)
        _adapt(editor, node, position, new)


def _takes(editor: Editor, node: ir.Node, position: int, old: DType, new: DType) -> bool:
    are_indices = old in _INDEX_TYPES and new in _INDEX_TYPES
    if is_standard(node, *MEASURES) or (is_standard(node, *_INDEXED) and position == 1 and are_indices):
        return True
    if is_standard(node, "Cast"):  # the Cast to the old type would change no value, or only round it on the way back
        return _holds(old, new) or (is_float(old) and is_float(new) and node.attributes.get_int("to") == onnx_type(new))
    if is_standard(node, *COMPARISONS) and are_indices and editor.model.opset_imports[""] >= _INTEGER_COMPARISONS:
        other = editor.known(node.inputs[1 - position]).constant()
        return other is not None and np.array_equal(other.astype(new), other)
    if is_standard(node, *_ARRANGING) and position == 0 and new.itemsize >= 4:  # all runtimes move such types
        if any(value.is_graph_output() for value in node.outputs):
            return False
        return all(_takes(editor, *use, old, new) for value in node.outputs for use in value.uses())
    return False


def _adapt(editor: Editor, node: ir.Node, position: int, new: DType) -> None:
    """For a node that `_takes` the new type, and now gets it."""
    result = node.outputs[0]
    if node.op_type == "Cast" and node.attributes.get_int("to") == onnx_type(new) and not result.is_graph_output():
        result.replace_all_uses_with(node.inputs[0])  # type: ignore[arg-type]
    elif node.op_type in COMPARISONS and (other := editor.known(node.inputs[1 - position]).constant()) is not None:
        node.replace_input_with(1 - position, editor.constant(other.astype(new), "compared"))
    elif node.op_type in _ARRANGING and position == 0:
        for value in node.outputs:
            value.type = ir.TensorType(onnx_type(new))
            for use in list(value.uses()):
                _adapt(editor, *use, new)


def _retype_output(editor: Editor, value: ir.Value, old: DType, new: DType) -> ir.Value:
    source, producer = value, value.producer()
    if producer and is_standard(producer, "Cast") and (inner := producer.inputs[0]):
        before = inner.dtype.numpy() if inner.is_graph_input() and inner.dtype else editor.known(inner).dtype
        if before == new and (_holds(old, new) or (is_float(old) and is_float(new))):
            return editor.replace_output(value, inner)
        if before is not None and _holds(old, before):
            source = inner
    return editor.replace_output(value, editor.add(None, "Cast", source, to=onnx_type(new)))


def _holds(wide: DType, narrow: DType) -> bool:
    return bool(np.can_cast(narrow, wide, "safe")) and not (narrow.kind in "iu" and narrow.itemsize == wide.itemsize)
