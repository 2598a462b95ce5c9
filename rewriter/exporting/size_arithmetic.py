"""Makes an exported model round its sizes as Python does.

Both exporters compute `int(height * (800 / width))` in float32, and Python in float64. The two land on different sides
of a whole number at many sizes, and a detector then resizes its image by one pixel more or less.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Min", "Max", "Reciprocal"})
_ON_SIZES = _ARITHMETIC | {"Cast", "Ceil", "Concat", "Constant", "Floor", "Gather", "Slice", "Squeeze", "Unsqueeze"}
_ON_SIZES |= {"ReduceMax", "ReduceMin", "Reshape"}


def round_in_float64(graph: ir.Graph, is_pythons: Callable[[ir.Node], bool] = lambda _: True) -> bool:
    """Redoes each rounding of plain arithmetic on sizes that `is_pythons` own. Says whether there was one."""
    sizes: set[ir.Value | None] = set(graph.initializers.values())
    changed = False
    for node in list(graph):
        if node.op_type in ("Shape", "Size") or (node.op_type in _ON_SIZES and sizes.issuperset(node.inputs)):
            sizes.update(node.outputs)
        truncates = node.op_type == "Cast" and node.attributes["to"].value == ir.DataType.INT64
        rounds = truncates or node.op_type in ("Floor", "Ceil")
        if rounds and node.inputs[0] in sizes and _is_float32_formula(node.inputs[0]) and is_pythons(node):
            made: list[ir.Node] = []
            result = _widened(node.inputs[0], made)
            result = result if truncates else _add(made, node.op_type, result)
            result = _add(made, "Cast", result, to=int(ir.DataType.INT64 if truncates else ir.DataType.FLOAT))
            ir.convenience.replace_nodes_and_values(graph, node, [node], made, node.outputs, [result])
            sizes.add(result)
            changed = True
    return changed


def _is_float32_formula(value: Any) -> bool:
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        return tensor.dtype == ir.DataType.FLOAT and not tensor.shape.rank()
    if (node := value.producer()) is None:
        return False
    if node.op_type == "Cast":
        return bool(node.attributes["to"].value == ir.DataType.FLOAT)
    return node.op_type in _ARITHMETIC and all(map(_is_float32_formula, node.inputs))


def _widened(value: Any, made: list[ir.Node]) -> ir.Value:
    node, widen = value.producer(), functools.partial(_widened, made=made)
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        # The shortest decimal that gives this float32 is the number that the source code had.
        number = float(str(tensor.numpy()))
        return _add(made, "Constant", value=ir.tensor(np.array(number)))
    if node.op_type == "Cast":
        (x,) = node.inputs
        return widen(x) if _is_float32_formula(x) else _add(made, "Cast", x, to=int(ir.DataType.DOUBLE))
    first = node.inputs[0].producer()
    if node.op_type == "Mul" and first is not None and first.op_type == "Reciprocal":  # how `number / tensor` is traced
        return _add(made, "Div", widen(node.inputs[1]), widen(first.inputs[0]))
    return _add(made, node.op_type, *map(widen, node.inputs))


def _add(made: list[ir.Node], op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
    made.append(ir.node(op_type, inputs, attributes))
    return made[-1].outputs[0]
