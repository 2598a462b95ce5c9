"""Converts attributes between ONNX's typed form and the plain Python values that rules and inference use."""

import functools
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .nodes import is_stored_tensor


def attributes_of(node: ir.Node) -> dict[str, Any]:
    """A node's attributes as plain values. Tensors stay unread."""
    return {
        name: list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value
        for name, attribute in node.attributes.data.items()
    }


def constant_of(attributes: dict[str, Any]) -> ir.TensorProtocol | None:
    """The tensor that a Constant node with these attributes holds."""
    for name, value in attributes.items():
        if is_stored_tensor(value):
            return value
        if name.startswith(("value_int", "value_float")):
            return ir.tensor(np.array(value, np.int64 if "int" in name else np.float32))
    return None


@functools.cache
def attribute_types(schema: onnx.defs.OpSchema) -> dict[str, ir.AttributeType]:
    formals: dict[str, Any] = schema.attributes  # the stubs lack the enum's members
    return {name: ir.AttributeType[formal.type.name] for name, formal in formals.items()}


def attribute_for(schema: onnx.defs.OpSchema, name: str, value: Any) -> ir.Attr:
    """A plain value as an attribute of the type that the schema wants."""
    kind = attribute_types(schema).get(name)
    if kind is None:
        raise ValueError(f"it has no attribute {name!r}")
    if kind == ir.AttributeType.TENSOR and isinstance(value, np.ndarray):
        value = ir.tensor(value)
    elif kind == ir.AttributeType.INT and isinstance(value, np.dtype):
        value = int(ir.DataType.from_numpy(value))
    return ir.Attr(name, kind, value)


def frozen(attributes: dict[str, Any]) -> tuple[object, ...]:
    """Attributes as a dictionary key."""
    return tuple(
        (name, (value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else repr(value))
        for name, value in attributes.items()
    )
