"""Takes a call as rules spell it, and gives the schema, inputs and attributes that it has at the model's opset.

For instance `ReduceMean(x, [1])` becomes `ReduceMean<axes=[1]>(x)` below opset 18.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..graph.attributes import attribute_types
from ..graph.nodes import Value, constant_value
from .versions import RULE_OPSET, rule_schema, schema_at

_ATTRIBUTE_OF_INPUT = {"constant_value": "value", "K": "k"}
_OLD_NAMES = {"ScatterElements": "Scatter"}
_OLD_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}
_OLD_DEFAULTS: dict[str, tuple[int, dict[str, Any]]] = {  # before this opset, these were implied
    "DFT": (20, {"axis": 1}),
    "Hardmax": (13, {"axis": 1}),
    "LogSoftmax": (13, {"axis": 1}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
    "Softmax": (13, {"axis": 1}),
}


class Misfit(Exception):
    """The call cannot be spelled at this opset."""


@functools.cache
def input_names(schema: onnx.defs.OpSchema) -> list[str]:
    return [formal.name for formal in schema.inputs]


def in_rule_spelling(op_type: str, attributes: dict[str, Any], opset: int) -> dict[str, Any]:
    """The attributes of a model's own node, as a rule expects them."""
    until, defaults = _OLD_DEFAULTS.get(op_type, (0, {}))
    attributes = {**defaults, **attributes} if opset < until else dict(attributes)
    if op_type == "GridSample" and "mode" in attributes:
        attributes["mode"] = attributes["mode"].removeprefix("bi")
    return attributes


def spell(
    op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], opset: int
) -> tuple[onnx.defs.OpSchema, list[Value | None], dict[str, Any]]:
    """Constant inputs that were attributes in that opset become attributes. Raises Misfit."""
    written, schema = (
        rule_schema(op_type),
        schema_at(op_type, opset) or schema_at(_OLD_NAMES.get(op_type, op_type), opset),
    )
    if written is None or schema is None:
        raise Misfit(op_type)
    spelled, attributes = list(inputs), dict(attributes)
    if opset < RULE_OPSET:
        _respell_by_hand(op_type, spelled, attributes, opset)
    while len(spelled) > schema.max_input:
        name, value = input_names(written)[len(spelled) - 1], spelled.pop()
        name = _ATTRIBUTE_OF_INPUT.get(name, name)
        if value is None:
            continue
        array, kind = value.constant(), attribute_types(schema).get(name)
        if array is None or kind is None:
            raise Misfit(f"{op_type} with {name} as an input")
        attributes[name] = array.ravel().tolist() if kind == ir.AttributeType.INTS else array.item()
    for name in sorted(attributes.keys() - attribute_types(schema).keys()):
        if not _is_default(written, name, attributes.pop(name)):
            raise Misfit(f"{op_type} with {name}")
    while spelled and spelled[-1] is None:
        spelled.pop()
    return schema, spelled, attributes


def _is_default(schema: onnx.defs.OpSchema, name: str, value: Any) -> bool:
    if name == "dilations":
        return set(value) == {1}
    if name not in schema.attributes or not schema.attributes[name].default_value.name:
        return False
    default = onnx.helper.get_attribute_value(schema.attributes[name].default_value)
    return bool((default.decode() if isinstance(default, bytes) else default) == value)


def _respell_by_hand(op_type: str, inputs: list[Value | None], attributes: dict[str, Any], opset: int) -> None:
    """The changes that the schemas do not show."""
    shape = inputs[0].shape if inputs and inputs[0] else None
    rank = None if shape is None else len(shape)
    if op_type == "GridSample":
        if rank != 4:
            raise Misfit("GridSample on volumes")
        mode = attributes.get("mode", "linear")
        attributes["mode"] = _OLD_GRID_MODES.get(mode, mode)
    elif op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        if rank is None or attributes.get("axis", -1) not in (-1, rank - 1):
            raise Misfit(f"{op_type} along an inner axis")
        attributes["axis"] = rank - 1
    elif op_type == "Resize" and opset < 13:
        if opset < 11:
            raise Misfit(op_type)
        inputs[1:3] = [value or constant_value(np.empty(0, np.float32)) for value in [*inputs, None, None][1:3]]
    elif op_type == "Slice" and opset < 10 and len(inputs) == 5 and inputs[4]:
        if (steps := inputs[4].constant()) is not None and (steps == 1).all():
            inputs.pop()
    elif op_type == "Clip" and opset < 11 and len(inputs) < 3:
        inputs.append(None)
    elif op_type == "Pad" and attributes.get("mode") == "wrap" and opset < 19:
        raise Misfit("Pad that wraps")
    elif op_type == "Split" and opset < 18:
        attributes.pop("num_outputs", None)
    elif op_type == "DFT" and len(inputs) < 3 and rank:
        attributes["axis"] = rank - 2
    elif op_type == "Gemm" and opset < 11 and len(inputs) < 3:
        raise Misfit("Gemm without a bias")
    elif op_type == "RoiAlign" and opset < 16:
        if attributes.pop("coordinate_transformation_mode", "half_pixel") != "output_half_pixel":
            raise Misfit("RoiAlign with half pixels")
    elif op_type.startswith("Scatter") and attributes.get("reduction") in ("max", "min") and opset < 18:
        raise Misfit(f"{op_type} that reduces by max or min")
