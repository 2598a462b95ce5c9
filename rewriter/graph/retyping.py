"""Changes of element types that run through a whole draft."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .draft import Draft, array_of
from .traversal import all_graphs, all_nodes, defined_in

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision", "precision")


def inner_graphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in inner_graphs(node):
            yield from graphs_in(inner)


def element_types(draft: Draft) -> dict[str, int]:
    """Of each tensor whose type the draft states. Names are unique across its subgraphs."""
    infos = (it for graph in graphs_in(draft.skeleton.graph) for it in (*graph.value_info, *graph.input, *graph.output))
    declared = {info.name: info.type.tensor_type.elem_type for info in infos if info.type.tensor_type.elem_type}
    return declared | {name: int(tensor.dtype) for name, tensor in draft.weights.items()}


def has_type(model: ir.Model, dtype: ir.DataType) -> bool:
    """Whether an input, a weight or an attribute brings this type into the model."""
    for value in (value for graph in all_graphs(model.graph) for value in defined_in(graph) if not value.producer()):
        if value.dtype == dtype or (value.const_value is not None and value.const_value.dtype == dtype):
            return True
    for attribute in (it for node in all_nodes(model.graph) for it in node.attributes.values()):
        stated = attribute.value if attribute.name in _TYPE_ATTRIBUTES else getattr(attribute.value, "dtype", None)
        if stated == dtype:
            return True
    return False


def converted(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
    """It is computed each time that it is read, so that no second copy of the weights is held."""

    def compute() -> ir.TensorProtocol:
        with np.errstate(over="ignore"):
            return ir.Tensor(array_of(tensor).astype(dtype.numpy()))

    return ir.LazyTensor(compute, dtype, ir.Shape(tensor.shape.numpy()), cache=False)


def copied(draft: Draft) -> Draft:
    skeleton = onnx.ModelProto()
    skeleton.CopyFrom(draft.skeleton)
    return Draft(skeleton, dict(draft.weights))


def widened(draft: Draft, half: ir.DataType) -> Draft:
    """With float32 wherever the draft has that type, its inputs and outputs included."""
    wide = copied(draft)
    for name, tensor in draft.weights.items():
        if tensor.dtype == half:
            wide.weights[name] = converted(tensor, ir.DataType.FLOAT)
    for scope in (wide.skeleton.graph, *wide.skeleton.functions):
        _widen(scope, half)
    return wide


def _widen(scope: Any, half: ir.DataType) -> None:
    """`scope` is a graph or a function."""
    infos = list(scope.value_info)
    tensors: list[onnx.TensorProto] = []
    if isinstance(scope, onnx.GraphProto):
        infos += [*scope.input, *scope.output]
        tensors += scope.initializer
    for info in infos:
        kind = info.type
        while kind.WhichOneof("value") in ("sequence_type", "optional_type"):
            kind = getattr(kind, kind.WhichOneof("value")).elem_type
        if kind.tensor_type.elem_type == half:
            kind.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for attribute in (it for node in scope.node for it in node.attribute):
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i == half:
            attribute.i = onnx.TensorProto.FLOAT
        elif attribute.HasField("t"):
            tensors.append(attribute.t)
        elif attribute.HasField("g"):
            _widen(attribute.g, half)
    for tensor in tensors:
        if tensor.data_type == half:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def without_idle_casts(draft: Draft) -> Draft:
    """Without each Cast to the type that its operand is stated to have. It changes `draft`."""
    types, graphs = element_types(draft), list(graphs_in(draft.skeleton.graph))
    outputs = {info.name for graph in graphs for info in graph.output}
    renamed: dict[str, str] = {}
    for graph in graphs:
        made, idle = {name for node in graph.node for name in node.output}, []
        for position, node in enumerate(graph.node):
            if node.op_type != "Cast" or types.get(node.input[0]) != onnx.helper.get_node_attr_value(node, "to"):
                continue
            source, result = _last_name(node.input[0], renamed), node.output[0]
            if result not in outputs:
                renamed[result] = source
            elif source in made and source not in outputs:
                renamed[source] = result
            else:
                continue
            idle.append(position)
        for position in reversed(idle):
            del graph.node[position]
    if not renamed:
        return draft
    for graph in graphs:
        for node in graph.node:
            node.input[:] = [_last_name(name, renamed) for name in node.input]
            node.output[:] = [_last_name(name, renamed) for name in node.output]
        for position in reversed([i for i, info in enumerate(graph.value_info) if info.name in renamed]):
            del graph.value_info[position]
    return draft


def _last_name(name: str, renamed: Mapping[str, str]) -> str:
    while name in renamed:
        name = renamed[name]
    return name
