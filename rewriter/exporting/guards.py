"""Makes a model stop with an error at sizes where it would give wrong results."""

import numpy as np
import onnx_ir as ir

from .axes import Sizes
from .request import Request


def with_least_sizes(model: ir.Model, request: Request, least: Sizes) -> ir.Model:
    """A copy that fails below `least`. ONNX has no assertion, so it reads past the end of a table instead."""
    model = model.clone()
    graph = model.graph

    def add(op_type: str, *inputs: ir.Value | int | list[int], **attributes: int) -> ir.Value:
        values = [it if isinstance(it, ir.Value) else constant(it) for it in inputs]
        graph.append(node := ir.node(op_type, values, attributes, name=f"size_below_its_range_{len(graph)}"))
        return node.outputs[0]

    def constant(numbers: int | list[int]) -> ir.Value:
        graph.append(node := ir.node("Constant", [], {"value": ir.tensor(np.array(numbers, np.int64))}))
        return node.outputs[0]

    inputs, output = {value.name: value for value in graph.inputs}, graph.outputs[0]
    shape = add("Shape", output)
    for place in (it for it in request.axes.places if it.axis in least and it.dim is not None):
        if (x := inputs.get(request.input_names[place.input])) is not None:
            is_below = add("Less", add("Gather", add("Shape", x), place.dim or 0), place.size_at(least))
            shape = add("Add", shape, add("Gather", [0], add("Cast", is_below, to=int(ir.DataType.INT64))))
    graph.outputs[0] = guarded = add("Expand", output, shape)
    guarded.type, guarded.shape, name = output.type, output.shape, output.name
    if not output.is_graph_input():
        output.name, guarded.name = f"{name}_unguarded", name
    return model
