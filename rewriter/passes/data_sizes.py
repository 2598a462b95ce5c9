"""Gathers the nodes whose sizes depend on data, from a NonZero, a Compress or an NMS on, into one node each.

That node calls a function with those very nodes, so ONNX Runtime can say what it gives, and the check can feed it
values that a detector rarely sees. Its rule writes the whole stretch again with fixed sizes.
"""

import itertools
from collections.abc import Iterable, Set

import onnx_ir as ir

from ..authoring.dialects import SIZED_BY_DATA
from ..graph.nodes import Value
from ..graph.traits import MEASURES, SELECTORS
from ..graph.traversal import is_read, reads, subgraphs
from .records import Legalized

_DOMAIN, _NAME = SIZED_BY_DATA.split("::")


def stretches(legalized: Legalized) -> list[list[ir.Node]]:
    """Each in the graph's order, and without a path that leaves it and comes back."""
    graph = legalized.model.graph
    if not any(map(_selects, graph)):
        return []
    sized = _sized_by_data(legalized)
    found: list[set[ir.Node]] = []
    for node in graph:
        if _selects(node) and not any(node in stretch for stretch in found):
            stretch = _closed({node}, sized, graph)
            while overlapping := [it for it in found if not it.isdisjoint(stretch)]:
                found = [it for it in found if it not in overlapping]
                stretch = _closed(stretch.union(*overlapping), sized, graph)
            found.append(stretch)
    plain = (it for it in found if not any(node.domain or subgraphs(node) for node in it))
    return [[node for node in graph if node in stretch] for stretch in plain]


def outlined(model: ir.Model, found: Iterable[list[ir.Node]]) -> ir.Model:
    """A copy of the model with one node for each stretch. It still has to be sorted."""
    copy = model.clone()
    twins = dict(zip(model.graph, copy.graph))
    copy.opset_imports[_DOMAIN] = 1
    for number, stretch in enumerate(found):
        _outline(copy, [twins[node] for node in stretch], f"{_NAME}{number or ''}")
    return copy


def _selects(node: ir.Node) -> bool:
    return node.op_type in SELECTORS and not node.domain


def _sized_by_data(legalized: Legalized) -> set[ir.Value]:
    """The values with a size that data decides, and those that hold such a size."""
    ragged: set[ir.Value] = set()
    counts: set[ir.Value] = set()
    known = {dim for value in legalized.graph.inputs for dim in value.shape or ()}
    for node in legalized.model.graph:
        inputs = reads(node)
        follows = _selects(node) or any(it in ragged or it in counts for it in inputs)
        for output in node.outputs:
            new = legalized.values.get(output)
            shape = new.shape if isinstance(new, Value) else None
            if not follows:
                known.update(shape or ())
            elif shape is None or any(isinstance(dim, str) and dim not in known for dim in shape):
                ragged.add(output)
            elif node.op_type in MEASURES or (not counts.isdisjoint(inputs) and ragged.isdisjoint(inputs)):
                counts.add(output)
    return ragged | counts


def _closed(nodes: set[ir.Node], sized: Set[ir.Value], graph: ir.Graph) -> set[ir.Node]:
    """With all that shares such a value with them, and all that lies between two of them."""
    while True:
        pending = list(nodes)
        while pending:
            node = pending.pop()
            for value in (it for it in (*reads(node), *node.outputs) if it in sized):
                others = {value.producer(), *(_outermost(user, graph) for user, _ in value.uses())}
                new = [it for it in others if it and it not in nodes]
                nodes.update(new)
                pending += new
        behind, before = set(nodes), set(nodes)
        for node in graph:
            if any(value.producer() in behind for value in reads(node)):
                behind.add(node)
        for node in reversed(graph):
            if node in before:
                before.update(filter(None, (value.producer() for value in reads(node))))
        if behind & before == nodes:
            return nodes
        nodes = behind & before


def _outermost(node: ir.Node, graph: ir.Graph) -> ir.Node:
    """The node of the main graph that holds this one."""
    if node.graph is graph:
        return node
    return next(it for it in graph if any(node in set(inner.all_nodes()) for inner in subgraphs(it)))


def _outline(model: ir.Model, nodes: list[ir.Node], name: str) -> None:
    inside = set(nodes)
    inputs = list(dict.fromkeys(it for node in nodes for it in reads(node) if it.producer() not in inside))
    outputs = [
        value
        for node in nodes
        for value in node.outputs
        if is_read(value) and (value.is_graph_output() or any(user not in inside for user, _ in value.uses()))
    ]
    numbers = itertools.count()
    inner = {value: ir.Value(name=f"x{next(numbers)}") for value in inputs}
    body = []
    for node in nodes:
        inner |= {value: ir.Value(name=value.name and f"x{next(numbers)}") for value in node.outputs}
        given, made = [it and inner[it] for it in node.inputs], [inner[it] for it in node.outputs]
        body.append(ir.Node("", node.op_type, given, node.attributes.values(), outputs=made))
    ends = [inner[it] for it in inputs], [inner[it] for it in outputs]
    graph = ir.Graph(*ends, nodes=body, opset_imports={"": model.opset_imports[""]}, name=name)
    function = ir.Function(_DOMAIN, name, graph=graph, attributes=())
    model.functions[function.identifier()] = function
    results = [ir.Value(name=it.name, type=it.type, shape=it.shape) for it in outputs]
    call = ir.Node(_DOMAIN, name, inputs, outputs=results, name=nodes[0].name or nodes[0].outputs[0].name)
    ir.convenience.replace_all_uses_with(outputs, results, replace_graph_outputs=True)
    model.graph.insert_after(nodes[-1], call)
    model.graph.remove(nodes, safe=True)
