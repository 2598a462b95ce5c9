"""An equal draft in which every float32 constant is a weight that its nodes read directly, and so can be narrowed."""

import onnx
import onnx_ir as ir

from ..graph.attributes import attributes_of, constant_of
from ..graph.draft import Draft
from ..graph.retyping import copied, graphs_in, inner_graphs, without_idle_casts


def plain(draft: Draft) -> Draft:
    result = without_idle_casts(copied(draft))
    for graph in list(graphs_in(result.skeleton.graph)):
        _store_constants(graph, result)
    for graph in graphs_in(result.skeleton.graph):
        for loop in [node for node in graph.node if (node.domain, node.op_type) == ("", "Loop")]:
            _stop_carrying_weights(loop, graph, result)
    return result


def _store_constants(graph: onnx.GraphProto, draft: Draft) -> None:
    results = {info.name for info in graph.output}
    for position, node in reversed(list(enumerate(graph.node))):
        if (node.domain, node.op_type) != ("", "Constant") or node.output[0] in results:
            continue
        detached = onnx.NodeProto.FromString(node.SerializeToString())
        tensor = constant_of(attributes_of(ir.serde.deserialize_node(detached)))
        if tensor is not None and tensor.dtype == ir.DataType.FLOAT:
            draft.weights[node.output[0]] = tensor
            del graph.node[position]
    _undeclare(graph, set(draft.weights))


def _stop_carrying_weights(loop: onnx.NodeProto, graph: onnx.GraphProto, draft: Draft) -> None:
    """Paddle passes weights to a Loop as state that never changes. State keeps its type, so each turn would cast them.

    A Loop's inputs and its body's are (count, condition, *state), and the body's outputs are (condition, *state).
    """
    (body,) = inner_graphs(loop)
    read = {name for inner in graphs_in(graph) for node in inner.node for name in node.input}
    read |= {info.name for info in graph.output}
    for position in reversed(range(2, len(loop.input))):
        weight, inside, final = loop.input[position], body.input[position].name, loop.output[position - 2]
        handed_on = body.output[position - 1].name
        copy = next((it for it in body.node if it.op_type == "Identity" and it.output[0] == handed_on), None)
        if weight not in draft.weights or final in read or copy is None or copy.input[0] != inside:
            continue
        if len(loop.output) == 1 or sum(info.name == handed_on for info in body.output) > 1:
            continue
        body.node.remove(copy)
        for node in (node for inner in graphs_in(body) for node in inner.node):
            node.input[:] = [weight if name in (inside, handed_on) else name for name in node.input]
        del loop.input[position], loop.output[position - 2], body.input[position], body.output[position - 1]
        _undeclare(graph, {final})
        _undeclare(body, {inside, handed_on})


def _undeclare(graph: onnx.GraphProto, names: set[str]) -> None:
    for position in reversed([i for i, info in enumerate(graph.value_info) if info.name in names]):
        del graph.value_info[position]
