"""Takes a call as rules spell it, and gives the schema, inputs and attributes that it has at the model's opset.

For instance `ReduceMean(x, [1])` becomes `ReduceMean<axes=[1]>(x)` below opset 18. This file does what the schemas
show; `changes` holds what only the text of the specification says.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..graph.attributes import attribute_types
from ..graph.nodes import Value
from .changes import Form, Misfit, respell_by_hand
from .definitions import default_attributes
from .versions import NEWEST_SCHEMAS, name_at, rule_schema, schema_at, type_variables

_ATTRIBUTE_OF_INPUT = {"constant_value": "value", "K": "k"}
_NEUTRAL_ITEMS = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
_IMPLIED: dict[str, tuple[range, dict[str, Any]]] = {  # defaults that are not those of rules, and their opsets
    "DFT": (range(20), {"axis": 1}),
    "HammingWindow": (range(29, NEWEST_SCHEMAS + 1), {"alpha": 0.54, "beta": 0.46}),
    "Hardmax": (range(13), {"axis": 1}),
    "LogSoftmax": (range(13), {"axis": 1}),
    "RoiAlign": (range(16), {"coordinate_transformation_mode": "output_half_pixel"}),
    "Softmax": (range(13), {"axis": 1}),
}

Spelled = tuple[onnx.defs.OpSchema, list[Value | None], dict[str, Any]]


@functools.cache
def input_names(schema: onnx.defs.OpSchema) -> list[str]:
    return [formal.name for formal in schema.inputs]


def attributes_as_inputs(schema: onnx.defs.OpSchema, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    """`inputs`, and those that an older opset had as attributes. The latter leave `attributes`."""
    given = list(inputs)
    for position, formal in enumerate(input_names(schema)):
        for name in attributes.keys() & {formal, _ATTRIBUTE_OF_INPUT.get(formal)}:
            given += [None] * (position + 1 - len(given))
            value = attributes.pop(name)
            given[position] = [value] if formal == "K" and isinstance(value, int) else value
    while given and given[-1] is None:
        given.pop()
    return given


def in_rule_spelling(op_type: str, attributes: dict[str, Any], opset: int) -> dict[str, Any]:
    """The attributes of a model's own node, as a rule expects them."""
    opsets, defaults = _IMPLIED.get(op_type, ((), {}))
    attributes = {**defaults, **attributes} if opset in opsets else dict(attributes)
    if op_type == "GridSample" and "mode" in attributes:
        attributes["mode"] = attributes["mode"].removeprefix("bi")
    if op_type == "BatchNormalization" and attributes.get("spatial") == 1:
        del attributes["spatial"]
    return attributes


def spell(
    op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], outputs: int, opset: int
) -> Spelled:
    """Constant inputs that were attributes in that opset become attributes. Raises Misfit."""
    written, form = rule_schema(op_type), Form(op_type, list(inputs), dict(attributes), outputs, opset)
    respell_by_hand(form)
    schema, spelled, attributes = schema_at(name_at(op_type, opset), opset), form.inputs, form.attributes
    if written is None or schema is None:
        raise Misfit(op_type)
    if outputs > schema.max_output:
        raise Misfit(f"{op_type} with {outputs} outputs")
    while len(spelled) > schema.max_input:
        name, value = input_names(written)[len(spelled) - 1], spelled.pop()
        if value is not None:
            name = _ATTRIBUTE_OF_INPUT.get(name, name)
            attributes[name] = _as_attribute(schema, name, value)
    for name in sorted(attributes.keys() - attribute_types(schema).keys()):
        if not is_default(written, name, attributes.pop(name)):
            raise Misfit(f"{op_type} with {name}")
    while spelled and spelled[-1] is None:
        spelled.pop()
    if schema is not written and _has_two_types(schema, spelled) and not _has_two_types(written, spelled):
        raise Misfit(f"{op_type} on two types")
    return schema, spelled, attributes


def _as_attribute(schema: onnx.defs.OpSchema, name: str, value: Value) -> Any:
    array, kind = value.constant(), attribute_types(schema).get(name)
    if array is None or kind is None:
        raise Misfit(f"{schema.name} with {name} as an input")
    if kind == ir.AttributeType.INTS:
        return array.ravel().tolist()
    number = array.item()
    if kind == ir.AttributeType.FLOAT and not _fits_float32(number):
        raise Misfit(f"{schema.name} with a {name} that float32 cannot hold")
    return number


def _fits_float32(number: float) -> bool:
    with np.errstate(over="ignore"):
        return math.isnan(number) or float(np.float32(number)) == number


def _has_two_types(schema: onnx.defs.OpSchema, inputs: Sequence[Value | None]) -> bool:
    """Whether inputs that must be of one type are not."""
    pairs = {(variable, it.dtype) for variable, it in zip(type_variables(schema, len(inputs)), inputs) if it}
    return len(pairs) > len({variable for variable, _ in pairs})


def is_default(schema: onnx.defs.OpSchema, name: str, value: Any) -> bool:
    """Whether the attribute has no effect."""
    if name in _NEUTRAL_ITEMS and "auto_pad" in schema.attributes:
        return set(value) <= {_NEUTRAL_ITEMS[name]}
    if name == "auto_pad":
        return value in ("NOTSET", "VALID")
    default = default_attributes(schema).get(name)
    if isinstance(default, float):
        return bool(np.float32(default) == np.float32(value))
    return default is not None and bool((list(default) if isinstance(default, tuple) else default) == value)


def without_defaults(schema: onnx.defs.OpSchema, attributes: dict[str, Any]) -> dict[str, Any]:
    if schema.name == "MeanVarianceNormalization":  # ONNX's checker forgets its default
        return attributes
    return {name: value for name, value in attributes.items() if not is_default(schema, name, value)}


def is_spelled_alike(
    op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], outputs: int, old: int, new: int
) -> bool:
    """Whether a node of opset `old` can be copied into opset `new`."""
    given = attributes_as_inputs(rule_schema(op_type) or onnx.defs.get_schema(op_type), inputs, {})
    try:
        schema, new_inputs, respelled = spell(op_type, given, in_rule_spelling(op_type, attributes, old), outputs, new)
    except Misfit:
        return False
    return schema.name == op_type and new_inputs == given and _same(respelled, attributes)


def _same(a: dict[str, Any], b: dict[str, Any]) -> bool:
    return a.keys() == b.keys() and all(a[name] is b[name] or repr(a[name]) == repr(b[name]) for name in b)
