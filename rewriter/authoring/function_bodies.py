"""Replays finished ONNX nodes through the builder: an operator's definition, or a fragment that a rule made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import Unsupported
from ..graph.nodes import Value, attributes_of, is_stored_tensor
from ..opsets.respell import attribute_for, in_rule_spelling, schema_at
from ..runtimes.kernels import stand_ins
from ..shapes.inference import type_proto

if TYPE_CHECKING:
    from .builder import Op
    from .tensor import Tensor


def constant_of(attributes: dict[str, Any]) -> ir.TensorProtocol | None:
    """The tensor that a Constant node with these attributes holds."""
    for name, value in attributes.items():
        if is_stored_tensor(value):
            return value
        if name.startswith(("value_int", "value_float")):
            return ir.tensor(np.array(value, np.int64 if "int" in name else np.float32))
    return None


def replay(
    op: Op, nodes: Iterable[ir.Node], values: dict[ir.Value, Any], opset: int, outer: dict[str, Any] | None = None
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


def replay_spelled(op: Op, graph: ir.Graph, inputs: Sequence[Value | None]) -> tuple[Tensor, ...]:
    """The outputs of a graph in the model's own opset, whose input `x{i}` is `inputs[i]`."""
    emitter = op._emitter
    values = {value: op.tensor(value.const_value) for value in graph.initializers.values()}
    values |= {
        value: op._tensor_of(inputs[int(name[1:])]) for value in graph.inputs if (name := value.name or "")[0] == "x"
    }
    for node in graph:
        given = [values[value]._value if value else None for value in node.inputs]
        attributes, schema = attributes_of(node), schema_at(node.op_type, op.opset)
        if (
            node.op_type == "Constant"
            or not schema
            or emitter.target.limits_on(node.op_type)
            or stand_ins(schema, given, attributes)
        ):
            replay(op, [node], values, op.opset)
            continue
        outputs = emitter.inference.outputs(schema, given, attributes, len(node.outputs), 0)
        emitter.add(node.op_type, given, attributes, outputs)
        values.update(zip(node.outputs, map(op._tensor_of, outputs)))
    return tuple(values[value] for value in graph.outputs)


def expand(
    op: Op, schema: onnx.defs.OpSchema, inputs: Sequence[Tensor | None], attributes: dict[str, Any], count: int
) -> list[Tensor]:
    """The results of an operator that ONNX defines as a function of others."""
    api: Any = schema  # the stubs lack the function accessors
    if api.has_context_dependent_function:
        node = onnx.NodeProto(
            op_type=schema.name,
            input=["" if x is None else f"x{i}" for i, x in enumerate(inputs)],
            output=[f"y{i}" for i in range(count)],
            attribute=[ir.serde.serialize_attribute(attribute_for(schema, *item)) for item in attributes.items()],
        )
        types = [b"" if x is None else type_proto(x._value).SerializeToString() for x in inputs]
        opset = max(api.context_dependent_function_opset_versions)
        body = api.get_context_dependent_function_with_opset_version(opset, node.SerializeToString(), types)
    elif api.has_function:
        opset = max(api.function_opset_versions)
        body = api.get_function_with_opset_version(opset)
    else:
        body = b""
    if not body:
        raise Unsupported
    function = ir.serde.deserialize_function(onnx.FunctionProto.FromString(body))
    defaults = {
        name: ir.serde.deserialize_attribute(formal.default_value).value
        for name, formal in schema.attributes.items()
        if formal.default_value.name
    }
    values: dict[ir.Value, Any] = dict(zip(function.inputs, inputs))
    replay(op, function, values, opset, defaults | attributes)
    return [values[output] for output in function.outputs[:count]]
