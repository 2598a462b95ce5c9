"""Runs nodes of the new graph on given arrays, in ONNX Runtime."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from ..graph.draft import array_of
from ..graph.nodes import Node, Value
from ..graph.serialize import Writer, needed
from ..passes.records import Legalized
from ..runtimes.failures import CannotLoad
from ..runtimes.onnxruntime import Pieces


class Piece:
    """The part of `nodes` that `wanted` depends on, written once to be run many times."""

    def __init__(self, legalized: Legalized, nodes: Sequence[Node], wanted: Iterable[Value]) -> None:
        own = {value for node in nodes for value in node.outputs}
        self._wanted = list(dict.fromkeys(wanted))
        self.outputs = [value for value in self._wanted if value in own]
        self.names: dict[Value, str] = {}
        numbers, source = itertools.count(), legalized.model
        # Values are numbered, so that equal pieces share a session.
        writer = Writer(
            lambda it: self.names.setdefault(it, f"v{len(self.names)}"), lambda _: f"t{next(numbers)}", False
        )
        self.model = onnx.ModelProto()
        writer.nodes(self.model.graph, needed(nodes, set(self.outputs)))
        self.nodes = writer.written
        versions = {**source.opset_imports, "": legalized.opset}
        if any(node.kept and node.source.op_identifier() in source.functions for node in self.nodes):
            self.model.functions.extend(map(ir.serde.serialize_function, source.functions.values()))
            domains = set(versions)
        else:
            domains = {"", *(node.source.domain for node in self.nodes if node.kept)}
        for domain in sorted(domains):
            self.model.opset_import.add(domain=domain, version=max(versions.get(domain, 1), 1))
        inner = {value for node in self.nodes for value in node.outputs}
        inner.update(value for node in self.nodes for graph in node.subgraphs for value in graph.inputs)
        self.inputs = [value for value in self.names if value not in inner]

    def run(self, pieces: Pieces, known: Mapping[Value, Any]) -> dict[Value, Any]:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        feeds = {self.names[value]: content(value, known) for value in self.inputs}
        names, sources = [self.names[value] for value in self.outputs], [node.source for node in self.nodes[-1:]]
        found = dict(zip(self.outputs, pieces.run(model, feeds, names, sources)))
        return {value: found[value] if value in found else content(value, known) for value in self._wanted}


def content(value: Value, known: Mapping[Value, Any]) -> Any:
    if value in known:
        return known[value]
    if value.producer is not None and value.producer.op_type == "SequenceConstruct":
        return [content(item, known) for item in filter(None, value.producer.inputs)]
    if not value.is_constant:
        raise CannotLoad(f"the check lost track of the value {value.origin and value.origin.name}")
    return array_of(value.weight) if value.weight is not None else value.array
