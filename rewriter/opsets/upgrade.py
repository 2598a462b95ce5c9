"""Respells one node from before opset 7 for that one. ONNX's converter sees that node alone, so time stays linear."""

import functools
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from ..errors import Unsupported, first_line
from ..graph.nodes import Value, type_proto

_SMALL = 64


def upgraded(node: ir.Node, inputs: Sequence[Value | None], old: int, new: int) -> ir.Graph | None:
    """The nodes that mean the same at opset `new`, or None if the node itself does. Input `i` is named `x{i}`."""
    proto = onnx.NodeProto(
        op_type=node.op_type,
        input=[f"x{i}" if value else "" for i, value in enumerate(inputs)],
        output=[f"y{i}" for i in range(len(node.outputs))],
        attribute=[ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values()],
    )
    graph = onnx.GraphProto(name="node", node=[proto], output=[onnx.ValueInfoProto(name=name) for name in proto.output])
    for name, value in zip(proto.input, inputs):
        if (
            value
            and value.dtype is not None
            and (array := value.constant(_SMALL)) is not None
            and array.dtype.kind == "i"
        ):
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        if value:
            graph.input.add(name=name, type=type_proto(value))
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", old)])
    return _converted(model.SerializeToString(), new)


@functools.lru_cache(1024)
def _converted(serialized: bytes, opset: int) -> ir.Graph | None:
    model = onnx.ModelProto.FromString(serialized)
    try:
        graph = onnx.version_converter.convert_version(model, opset).graph
    except Exception as error:  # the binding raises whatever the C++ code threw
        raise Unsupported(f"ONNX's converter cannot bring it to opset {opset}: {first_line(error)}") from None
    before, after = model.graph.node[0], graph.node[-1]
    same = before.op_type == after.op_type and before.input == after.input and before.attribute == after.attribute
    return None if same and len(graph.node) == 1 else ir.serde.deserialize_graph(graph)
