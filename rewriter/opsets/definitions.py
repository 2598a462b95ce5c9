"""ONNX defines many operators as functions of simpler ones. This file fetches that body for one call."""

import functools
from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir

from ..graph.attributes import attribute_for
from ..graph.nodes import Value, type_proto


def definition(
    schema: onnx.defs.OpSchema, inputs: Sequence[Value | None], attributes: dict[str, Any], count: int
) -> tuple[ir.Function, int] | None:
    """The body and the opset that it is spelled in, if the operator has one."""
    api: Any = schema  # the stubs lack the function accessors
    if api.has_context_dependent_function:
        node = onnx.NodeProto(
            op_type=schema.name,
            input=["" if x is None else f"x{i}" for i, x in enumerate(inputs)],
            output=[f"y{i}" for i in range(count)],
            attribute=[ir.serde.serialize_attribute(attribute_for(schema, *item)) for item in attributes.items()],
        )
        types = [b"" if x is None else type_proto(x).SerializeToString() for x in inputs]
        opset = max(api.context_dependent_function_opset_versions)
        body = api.get_context_dependent_function_with_opset_version(opset, node.SerializeToString(), types)
    elif api.has_function:
        opset = max(api.function_opset_versions)
        body = api.get_function_with_opset_version(opset)
    else:
        return None
    try:
        return (ir.serde.deserialize_function(onnx.FunctionProto.FromString(body)), opset) if body else None
    except ir.serde.SerdeError:  # for some calls ONNX builds a body that is not valid
        return None


@functools.cache
def default_attributes(schema: onnx.defs.OpSchema) -> dict[str, Any]:
    return {
        name: ir.serde.deserialize_attribute(formal.default_value).value
        for name, formal in schema.attributes.items()
        if formal.default_value.name
    }
