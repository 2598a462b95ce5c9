"""Reads a node as a `Call`: an operator's name, arguments and attributes.

PyTorch has written its operators in several ways over the years. They all become one call, so no rule sees a node.
"""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from ..errors import Unsupported
from ..graph.attributes import attributes_of
from ..opsets.respell import in_rule_spelling
from . import blocked_layout

SIZED_BY_DATA = "rewriter::SizedByData"  # a function that `passes/data_sizes.py` makes
NAN_TESTS_OF_PYTORCH = ("aten::isnan", "aten::nan")  # how their names start
ATEN_DOMAIN = "org.pytorch.aten"
COMPLEX_FROM_REAL, REAL_FROM_COMPLEX = "view_as_complex", "view_as_real"

# PyTorch's ScalarType, by its number.
TORCH_TYPES = (
    *("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"),
    *(None, "complex64", "complex128", "bool", None, None, None, "bfloat16"),
)
# Before this release of PyTorch, the name meant another operator.
_OLD_MEANINGS = {
    "aten::div": ((1, 6), "aten::div_before_1_6"),
    "aten::floor_divide": ((1, 13), "aten::floor_divide_before_1_13"),
}
_LOST_AT_EXPORT = "aten::Placeholder"
_OUT_OF_PLACE = "use the out-of-place form in the model"
_BOOKKEEPING = ("operator", "overload_name", "_outputs")
_LISTS = frozenset({("", "SequenceConstruct"), ("prim", "ListConstruct")})
_VIEWS = frozenset(
    {"Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
    | {
        f"aten::{name}"
        for name in [
            "alias",
            "as_strided",
            "chunk",
            "detach",
            "diagonal",
            "expand",
            "expand_as",
            "flatten",
            "imag",
            "movedim",
            "narrow",
            "permute",
            "real",
            "reshape",
            "select",
            "slice",
            "split",
            "split_with_sizes",
            "squeeze",
            "t",
            "transpose",
            "unbind",
            "unflatten",
            "unfold",
            "unsqueeze",
            "view",
            "view_as",
            "view_as_complex",
            "view_as_real",
        ]
    }
)


@dataclass(frozen=True, slots=True)
class Call:
    """Each argument is an ir.Value, a list of arguments, a string or None. Attributes are plain values,
    except those of a pattern, whose variables all go by name.
    """

    operator: str  # `aten::add`, `TRT::EfficientNMS_TRT`, or `MaxUnpool` in the default domain
    arguments: list[Any]
    attributes: dict[str, Any]
    in_place: bool = False
    spreads: bool = False  # a list of results fills the node's outputs, rather than one sequence

    def values(self) -> Iterator[ir.Value]:
        for argument in (*self.arguments, *self.attributes.values()):
            items = argument if isinstance(argument, list) else [argument]
            yield from (item for item in items if isinstance(item, ir.Value))


def _operator(node: ir.Node, known: Container[str]) -> str:
    if node.op_type == "ATen" and node.domain in ("", ATEN_DOMAIN):
        name = node.attributes.get("operator")
        return f"aten::{str(name.value).removeprefix('aten::').partition('.')[0]}" if name else node.op_type
    if node.domain in (ATEN_DOMAIN, "aten"):
        return f"aten::{node.op_type}"
    if node.domain:
        return f"{node.domain}::{node.op_type}"
    # PyTorch 1.0 wrote the bare name into the default domain.
    bare = node.op_type not in known and not onnx.defs.has(node.op_type) and not node.op_type[:1].isupper()
    return f"aten::{node.op_type}" if bare else node.op_type


def is_list(node: ir.Node) -> bool:
    return (node.domain, node.op_type) in _LISTS and len(node.outputs) == 1


def literal_of(node: ir.Node) -> tuple[Any] | None:
    """The string, device or None that a node stands for in a way that ONNX does not allow."""
    if (node.domain, node.op_type, len(node.outputs)) == ("prim", "device", 1):
        return ("cpu",)
    if node.op_type != "Constant" or node.domain not in ("", "prim") or len(node.outputs) != 1:
        return None
    content = node.attributes.get("value")
    if node.domain or (content is not None and content.type == ir.AttributeType.STRING):
        return (content and content.value,)
    return None


def _argument(value: ir.Value | None, in_list: bool = False) -> Any:
    producer = None if value is None else value.producer()
    if producer is None:
        return value
    if is_list(producer) and not in_list:
        return [_argument(item, True) for item in producer.inputs]
    if producer.op_type == "Constant" and (text := producer.attributes.get("value_string")):
        return text.value
    return literal[0] if (literal := literal_of(producer)) else value


def read_call(node: ir.Node, known: Container[str], model: ir.Model) -> Call:
    """`known` holds the operators that have a rule."""
    operator, attributes = _operator(node, known), attributes_of(node)
    arguments = [_argument(value) for value in node.inputs]
    if operator.startswith(SIZED_BY_DATA) and node.op_identifier() in model.functions:
        return Call(SIZED_BY_DATA, arguments, {"body": _as_data(model.functions[node.op_identifier()])})
    if "::" not in operator:
        return Call(operator, arguments, in_rule_spelling(operator, attributes, model.opset_imports[""]))
    if node.domain == blocked_layout.DOMAIN:
        return Call(operator, arguments, {**attributes, "block": blocked_layout.block_of(model)})
    if not operator.startswith("aten::"):
        return Call(operator, arguments, attributes)
    if operator.startswith("aten::__") and not operator.endswith("_") and out_of_place(f"{operator}__") in known:
        operator += "__"  # the exporter strips the underscores of `__and__`
    if operator == _LOST_AT_EXPORT:
        return Call(operator, arguments, attributes, in_place=True)
    spreads = "_outputs" in attributes or len(node.outputs) > 1
    attributes = {name: value for name, value in attributes.items() if name not in _BOOKKEEPING}
    pure = out_of_place(operator)
    if pure in _OLD_MEANINGS and _written_before(model, _OLD_MEANINGS[pure][0]):
        return Call(_OLD_MEANINGS[pure][1], arguments, attributes, pure != operator)
    return Call(operator if operator in known else pure, arguments, attributes, pure != operator, spreads)


def _as_data(function: ir.Function) -> dict[str, Any]:
    def names(values: Iterable[ir.Value | None]) -> list[str]:
        return [(value and value.name) or "" for value in values]

    steps = []
    for node in function:
        attributes = in_rule_spelling(node.op_type, attributes_of(node), function.opset_imports[""])
        steps.append((node.op_type, names(node.inputs), names(node.outputs), attributes))
    return {"inputs": names(function.inputs), "steps": steps, "outputs": names(function.outputs)}


def _written_before(model: ir.Model, release: tuple[int, int]) -> bool:
    version = re.match(r"(\d{1,4})\.(\d{1,4})", model.producer_version or "")
    return model.producer_name == "pytorch" and version is not None and tuple(map(int, version.groups())) < release


def is_from_pytorch(call: Call) -> bool:
    return call.operator.startswith(("aten::", "prim::", "torchvision::"))


def out_of_place(operator: str) -> str:
    name = operator.removeprefix("aten::")
    if name.startswith("__i") and name not in ("__invert__", "__interpolate"):
        return f"aten::__{name[3:]}"
    return operator if name.endswith("__") else operator.removesuffix("_")


def writes_in_place(node: ir.Node) -> bool:
    """Such a node matters even if nothing reads its result."""
    operator = _operator(node, ()) if node.domain or node.op_type == "ATen" or node.op_type.endswith("_") else ""
    return operator == _LOST_AT_EXPORT or (operator.startswith("aten::") and out_of_place(operator) != operator)


def lost_write(node: ir.Node, call: Call, position: dict[ir.Node, int]) -> Unsupported | None:
    """Why an in-place node cannot be read as a pure one: a later node looks at the memory that it changed."""
    if call.operator == _LOST_AT_EXPORT:
        return Unsupported(
            f"the exporter lost an in-place {call.attributes.get('name', 'assignment')} here, with the values and "
            "weights that fed it, so they are not in the file. In the model, build the tensor with torch.cat or "
            "F.pad instead of assigning to a slice of it, or assign into torch.view_as_real of it, and export again",
            way_out="",
        )
    writer, written = node, node.inputs[0] if node.inputs else None
    while written is not None:
        pending = [user for user, _ in written.uses() if user is not writer]
        while pending:
            user = pending.pop()
            if position.get(user, len(position)) > position[node]:
                return Unsupported("it changes a tensor in place that is read again later", way_out=_OUT_OF_PLACE)
            if _operator(user, ()) in _VIEWS:
                pending += [reader for output in user.outputs for reader, _ in output.uses()]
        if written.is_graph_output():
            return Unsupported("it changes an output of the model in place", way_out=_OUT_OF_PLACE)
        producer = written.producer()
        if producer is None or _operator(producer, ()) not in _VIEWS:
            return None
        writer, written = producer, producer.inputs[0]
    return None
