"""Walks over an onnx-ir graph and its subgraphs."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    attributes = node.attributes.data  # the plain dict: this runs many times for each node
    if not attributes:
        return []
    return [it.value for it in attributes.values() if it.type is ir.AttributeType.GRAPH and it.value is not None]


def all_nodes(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph)


def all_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    yield graph
    for node in all_nodes(graph):
        yield from subgraphs(node)


def defined_in(graph: ir.Graph) -> list[ir.Value]:
    """The inputs, initializers and results of this graph, without those of its subgraphs."""
    outputs = (value for node in graph for value in node.outputs)
    return list(dict.fromkeys((*graph.inputs, *graph.initializers.values(), *outputs)))


def captured(node: ir.Node) -> list[ir.Value]:
    """The values from outside that a node's subgraphs read."""
    found: list[ir.Value] = []
    for graph in subgraphs(node):
        own = set(defined_in(graph))
        found += (value for inner in graph for value in reads(inner) if value not in own)
        found += (value for value in graph.outputs if value not in own)
    return found


def reads(node: ir.Node) -> list[ir.Value]:
    """All values that a node needs: its inputs, and what its subgraphs capture."""
    return [*filter(None, node.inputs), *captured(node)]


def is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def label(node: ir.Node) -> str:
    """A node's name or, if it has none, that of its first result."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)
