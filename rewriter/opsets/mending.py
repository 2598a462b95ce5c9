"""Mends nodes that are spelled as in another opset than the model declares, as after a careless change of its number.

`ReduceMean<axes=[1]>(x)` under opset 18 becomes `ReduceMean(x, [1])`, and the reverse under opset 17. Axes in
int32 become int64.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.attributes import attributes_of, constant_of
from ..graph.nodes import Array
from ..graph.traversal import all_graphs, defined_in
from .respell import input_names
from .versions import rule_schema, schema_at

_LISTS = ("axes", "split")  # that became inputs with the same meaning


def mend(model: ir.Model) -> list[str]:
    """Changes the model in place, and returns a note for each kind of change."""
    opset, notes = model.opset_imports[""], dict[str, None]()
    graphs = list(all_graphs(model.graph))
    names = {value.name for graph in graphs for value in defined_in(graph)}

    def constant_for(node: ir.Node, name: str, numbers: Any) -> ir.Value:
        unique = f"{node.outputs[0].name}_{name}"
        while unique in names:
            unique += "_"
        names.add(unique)
        tensor = ir.tensor(np.array(numbers, np.int64).ravel())
        value = ir.Value(
            name=unique, type=ir.TensorType(tensor.dtype), shape=ir.Shape([tensor.size]), const_value=tensor
        )
        model.graph.register_initializer(value)
        return value

    for node in (node for graph in graphs for node in graph if not node.domain):
        schema, newest = schema_at(node.op_type, opset), rule_schema(node.op_type)
        place, name = (
            next((it for it in enumerate(input_names(newest)) if it[1] in _LISTS), (0, "")) if newest else (0, "")
        )
        if schema is None or not name:
            continue
        stored = _stored(node.inputs[place]) if place < len(node.inputs) else None
        if name in schema.attributes:
            if place == len(node.inputs) - 1 == schema.max_input and stored is not None and name not in node.attributes:
                node.attributes.add(ir.AttrInt64s(name, stored.ravel().tolist()))
                node.resize_inputs(place)
                notes[f"{node.op_type} had `{name}` as an input, which opset {opset} takes as an attribute"] = None
        elif name in node.attributes and place == len(node.inputs) < schema.max_input:
            node.resize_inputs(place + 1)
            node.replace_input_with(place, constant_for(node, name, node.attributes.pop(name).value))
            notes[f"{node.op_type} had `{name}` as an attribute, which opset {opset} takes as an input"] = None
        elif stored is not None and stored.dtype == np.int32 and node.op_type != "Slice":
            node.replace_input_with(place, constant_for(node, name, stored))
            notes[f"{node.op_type} had `{name}` as int32, where ONNX reads only int64"] = None
    return [f"{note}; it was mended" for note in notes]


def _stored(value: ir.Value | None) -> Array | None:
    """The integers that a constant input holds."""
    if value is None or value.is_graph_input():
        return None
    producer = value.producer()
    tensor = constant_of(attributes_of(producer)) if producer and producer.op_type == "Constant" else value.const_value
    return tensor.numpy() if tensor is not None and tensor.dtype.is_integer() and tensor.size else None
