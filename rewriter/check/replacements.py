"""Runs nodes of the new graph on given arrays, in ONNX Runtime."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from ..graph.draft import array_of
from ..graph.nodes import Node, Value
from ..graph.parts import Part
from ..passes.records import Legalized
from ..runtimes.failures import CannotLoad
from ..runtimes.onnxruntime import Pieces


class Piece(Part):
    """A part of a sweep's result, written once to be run many times."""

    def __init__(self, legalized: Legalized, nodes: Sequence[Node], wanted: Iterable[Value]) -> None:
        super().__init__(
            nodes, wanted, {**legalized.model.opset_imports, "": legalized.opset}, legalized.model.functions
        )

    def run(self, pieces: Pieces, known: Mapping[Value, Any]) -> dict[Value, Any]:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        feeds = {self.names[value]: content(value, known) for value in self.inputs}
        names, sources = [self.names[value] for value in self.outputs], [node.source for node in self.nodes[-1:]]
        found = dict(zip(self.outputs, pieces.run(model, feeds, names, sources)))
        return {value: found[value] if value in found else content(value, known) for value in self.wanted}


def content(value: Value, known: Mapping[Value, Any]) -> Any:
    if value in known:
        return known[value]
    if value.producer is not None and value.producer.op_type == "SequenceConstruct":
        return [content(item, known) for item in filter(None, value.producer.inputs)]
    if not value.is_constant:
        raise CannotLoad(f"the check lost track of the value {value.origin and value.origin.name}")
    return array_of(value.weight) if value.weight is not None else value.array
