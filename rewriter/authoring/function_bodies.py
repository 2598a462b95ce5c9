"""Replays finished ONNX nodes through the builder: an operator's definition, or a fragment that a rule made.

Each is then respelled, inferred and legalised like a node that a rule emits.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from ..errors import Unsupported
from ..graph.attributes import attributes_of, constant_of
from ..opsets.definitions import default_attributes, definition
from ..opsets.respell import in_rule_spelling
from .tensor import Builder, Tensor


def replay(
    op: Builder, nodes: Iterable[ir.Node], values: dict[ir.Value, Any], opset: int, outer: dict[str, Any] | None = None
) -> None:
    """Adds each node's results to `values`. `outer` holds the attributes that a function's nodes refer to."""
    for node in nodes:
        attributes = attributes_of(node)
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name:
                attributes[name] = (outer or {}).get(attribute.ref_attr_name)
        attributes = {name: value for name, value in attributes.items() if value is not None}
        inputs = [None if value is None else values.get(value) for value in node.inputs]
        if node.domain or any(isinstance(value, ir.Graph) for value in attributes.values()):
            raise Unsupported(f"its replacement holds {node.op_type}, which is no plain standard node")
        if node.op_type == "Constant":
            results = [op.tensor(constant_of(attributes))]
        elif node.op_type == "CastLike":
            results = [op.tensor(inputs[0], op.tensor(inputs[1]).dtype)]
        elif node.op_type == "Identity":
            results = [op.tensor(inputs[0])]
        else:
            attributes = in_rule_spelling(node.op_type, attributes, opset)
            results = op.several(len(node.outputs), node.op_type, *inputs, **attributes)
        values.update(zip(node.outputs, results))


def expand(
    op: Builder, schema: onnx.defs.OpSchema, inputs: Sequence[Tensor | None], attributes: dict[str, Any], count: int
) -> list[Tensor]:
    """The results of an operator that ONNX defines as a function of others."""
    found = definition(schema, [None if x is None else x._value for x in inputs], attributes, count)
    if found is None:
        raise Unsupported
    function, opset = found
    values: dict[ir.Value, Any] = dict(zip(function.inputs, inputs))
    replay(op, function, values, opset, default_attributes(schema) | attributes)
    return [values[output] for output in function.outputs[:count]]
