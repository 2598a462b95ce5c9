"""Cuts a few nodes of the new graph out as a model of their own: for the check, for a probe, and to fold a constant."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx
import onnx_ir as ir

from .nodes import RANDOM, Node, Value
from .serialize import Writer, needed
from .traits import MEASURES


class Part:
    """The `nodes` that `wanted` depends on. `model` holds them and the opsets, but neither inputs nor outputs."""

    def __init__(
        self,
        nodes: Sequence[Node],
        wanted: Iterable[Value],
        opsets: Mapping[str, int],
        functions: Mapping[ir.OperatorIdentifier, ir.Function],
    ) -> None:
        own = {value for node in nodes for value in node.outputs}
        self.wanted = list(dict.fromkeys(wanted))
        self.outputs = [value for value in self.wanted if value in own]
        self.names: dict[Value, str] = {}
        numbers = itertools.count()
        # Values are numbered, so that equal parts have equal bytes.
        writer = Writer(
            lambda it: self.names.setdefault(it, f"v{len(self.names)}"), lambda _: f"t{next(numbers)}", False
        )
        self.model = onnx.ModelProto()
        writer.nodes(self.model.graph, needed(nodes, set(self.outputs)))
        self.nodes = writer.written
        domains = {"", *(node.source.domain for node in self.nodes if node.kept)}
        if any(node.kept and node.source.op_identifier() in functions for node in self.nodes):
            self.model.functions.extend(map(ir.serde.serialize_function, functions.values()))
            domains |= opsets.keys()
        for domain in sorted(domains):
            self.model.opset_import.add(domain=domain, version=max(opsets.get(domain, 1), 1))
        inner = {value for node in self.nodes for value in node.outputs}
        inner.update(value for node in self.nodes for graph in node.subgraphs for value in graph.inputs)
        self.inputs = [value for value in self.names if value not in inner]


def reads(node: Node) -> list[Value]:
    """The inputs, and what the subgraphs take from outside."""
    found = [value for value in node.inputs if value]
    for graph in node.subgraphs:
        live = needed(graph.nodes, set(graph.outputs))
        own = {*graph.inputs, *(value for inner in live for value in inner.outputs)}
        read_inside = [value for inner in live for value in reads(inner)]
        found += [value for value in (*read_inside, *graph.outputs) if value not in own]
    return found


def results_of(node: Node) -> list[Value]:
    """The outputs that the node does not leave out."""
    return [value for value in node.outputs if value.origin is None or value.origin.name]


def following_from(given: Collection[Value], nodes: Sequence[Node]) -> set[Value]:
    """The values that are computed from nothing but shapes, constants and those given."""
    found: set[Value] = set()
    for node in nodes:
        is_plain = node.inputs and node.op_type not in RANDOM and not node.subgraphs
        is_known = all(it is None or it.is_stored or it in found or it in given for it in node.inputs)
        if node.op_type in MEASURES or (is_plain and is_known):
            found.update(node.outputs)
    return found
