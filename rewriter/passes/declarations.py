"""Declares shapes in the plainest way, for a runtime that reasons about the names of axes.

tract wants a name for each dynamic axis of an input, and fails on inner shapes that it would have named otherwise.
It also fails on a node that has the name of a weight. TensorRT takes axes of one name to be equal.
"""

from collections.abc import Mapping

import onnx

from ..graph.draft import Draft


def with_plain_declarations(draft: Draft, axis_names: Mapping[tuple[str, int], str]) -> Draft:
    """`axis_names` goes by input and axis. Inner values keep only static shapes, and outputs only static sizes."""
    skeleton = onnx.ModelProto()
    skeleton.CopyFrom(draft.skeleton)
    for info in skeleton.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if (info.name, axis) in axis_names:
                dim.dim_param = axis_names[info.name, axis]
    _forget_names(skeleton.graph)
    for node in (it for it in skeleton.graph.node if it.name in draft.weights):
        node.ClearField("name")
    return Draft(skeleton, draft.weights)


def _forget_names(graph: onnx.GraphProto) -> None:
    for position in reversed(range(len(graph.value_info))):
        if not all(dim.HasField("dim_value") for dim in graph.value_info[position].type.tensor_type.shape.dim):
            del graph.value_info[position]
    for dim in (dim for info in graph.output for dim in info.type.tensor_type.shape.dim):
        dim.ClearField("dim_param")
    for inner in (it.g for node in graph.node for it in node.attribute if it.HasField("g")):
        for dim in (dim for info in inner.input for dim in info.type.tensor_type.shape.dim):
            dim.ClearField("dim_param")
        _forget_names(inner)
