"""Cuts a few nodes out of the result as a model of their own, with the values that reach them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..check.hazards import rounds_activations
from ..check.replacements import Piece
from ..check.tolerance import coarsest
from ..graph.draft import inline_proto
from ..graph.nodes import RANDOM, Node, Value, onnx_type
from ..graph.serialize import needed
from ..opsets.versions import oldest_ir_version
from ..passes.records import Assembled
from ..runtimes.onnxruntime import Pieces, type_of

Known = Mapping[Value, Any]


@dataclass(frozen=True)
class Probe:
    model: onnx.ModelProto
    feed: dict[str, Any]
    precision: str = "float32"  # the coarsest type in it
    rounds: bool = False  # whether it quantises
    inner_integers: Collection[str] = ()  # its int64 outputs that are none of the model's

    def through_floats(self) -> "Probe":
        """Some runtimes hold int64 in a type that they compute with but never hand out."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for info in model.graph.output:
            if info.name in self.inner_integers:
                _hand_out_as_float(model.graph, info)
        return replace(self, model=model, inner_integers=())


def reads(node: Node) -> list[Value]:
    """The inputs, and what the subgraphs take from outside."""
    found = [value for value in node.inputs if value]
    for graph in node.subgraphs:
        own = {*graph.inputs, *(value for inner in graph.nodes for value in inner.outputs)}
        found += (
            it for it in (*(value for inner in graph.nodes for value in reads(inner)), *graph.outputs) if it not in own
        )
    return found


class Cutter:
    def __init__(self, assembled: Assembled, producer: str) -> None:
        self._legalized, self._names, self._producer = assembled.legalized, assembled.names, producer
        self._pieces = Pieces()
        graph = self._legalized.graph
        self.nodes, self.outputs = needed(graph.nodes, set(graph.outputs)), graph.outputs
        defaults = {it: it.origin.const_value for it in graph.inputs if it.origin}
        self._defaults = {value: tensor.numpy() for value, tensor in defaults.items() if tensor is not None}
        self._place = {node: position for position, node in enumerate(assembled.nodes)}
        # A runtime often takes a size that it can follow back to a Shape, but not one that comes as an input.
        self.sizes: set[Value] = set()
        for node in assembled.nodes:
            follows = node.inputs and all(it is None or it.is_stored or it in self.sizes for it in node.inputs)
            if node.op_type in ("Shape", "Size") or (follows and node.op_type not in RANDOM and not node.subgraphs):
                self.sizes.update(node.outputs)

    def fed(self, arrays: Mapping[str, Any]) -> dict[Value, Any]:
        """The arrays by value instead of by name, with the defaults of optional inputs."""
        return self._defaults | {value: arrays[name] for value, name in self._names.items() if name in arrays}

    def traced(self, nodes: Sequence[Node], wanted: Iterable[Value], known: Known) -> dict[Value, Any]:
        """`known`, and `wanted` as ONNX Runtime computes it from that. Raises CannotLoad or Rejected."""
        open_nodes = [node for node in nodes if not all(value in known for value in node.outputs)]
        missing = [value for value in wanted if value not in known and not value.is_stored]
        return {**known, **Piece(self._legalized, open_nodes, missing).run(self._pieces, known)}

    def with_sizes(self, nodes: Sequence[Node]) -> list[Node]:
        """`nodes`, after those that compute their inputs from shapes and constants."""
        found, pending = dict.fromkeys(nodes), [value for node in nodes for value in reads(node)]
        while pending:
            value = pending.pop()
            if value in self.sizes and not value.is_stored and value.producer and value.producer not in found:
                found[value.producer] = None
                pending += reads(value.producer) if value.producer.op_type not in ("Shape", "Size") else ()
        return sorted(found, key=self._place.__getitem__)

    @staticmethod
    def inputs_of(nodes: Sequence[Node]) -> list[Value]:
        own = {value for node in nodes for value in node.outputs}
        return list(dict.fromkeys(it for node in nodes for it in reads(node) if it not in own and not it.is_stored))

    def probe(self, nodes: Sequence[Node], outputs: Sequence[Value], known: Known, static: bool = False) -> Probe:
        """Dynamic axes stay dynamic unless `static`, and those of one size share a name."""
        piece = Piece(self._legalized, nodes, outputs)
        model, feed = piece.model, {}
        for value in piece.inputs:
            name = piece.names[value]
            if value.is_stored:
                tensor = value.weight if value.weight is not None else ir.Tensor(np.asarray(value.array))
                model.graph.initializer.append(inline_proto(name, tensor))
                continue
            model.graph.input.add(name=name, type=_declared(value, known[value], static))
            if known[value] is self._defaults.get(value):  # old exports list every weight, and runtimes see a constant
                model.graph.initializer.append(inline_proto(name, ir.Tensor(known[value])))
            else:
                feed[name] = known[value]
        # A runtime may mix up the outputs of a node that leaves one out, so the probe leaves it out too.
        omitted = {piece.names[it] for node in piece.nodes for it in {*node.outputs} - {*used_outputs(node)}}
        for proto in model.graph.node:
            proto.output[:] = ["" if name in omitted else name for name in proto.output]
        for value in piece.outputs:
            self._add_output(model.graph, piece.names[value], value)
        model.graph.name, model.producer_name = "part", self._producer  # OpenCV reads PyTorch's files differently
        model.ir_version = oldest_ir_version(model.opset_import)
        values = [value for node in piece.nodes for value in (*node.inputs, *node.outputs) if value]
        precision = coarsest([np.dtype(np.float32), *(value.dtype for value in values)])
        rounds = any(rounds_activations(it.op_type, it.attributes) for it in piece.nodes)
        inner = {piece.names[it] for it in piece.outputs if it.dtype == np.int64 and it not in self.outputs}
        return Probe(model, feed, precision, rounds, inner & {info.name for info in model.graph.output})

    def _add_output(self, graph: onnx.GraphProto, name: str, value: Value) -> None:
        if value.dtype is None:
            graph.output.add(name=name, type=value.other_type)
            return
        dims = value.shape and [dim if isinstance(dim, int) else None for dim in value.shape]
        graph.output.append(onnx.helper.make_tensor_value_info(name, onnx_type(value.dtype), dims))
        if value.dtype.kind == "i" and value in self.sizes:
            _hand_out_as_float(graph, graph.output[-1])


def _hand_out_as_float(graph: onnx.GraphProto, info: onnx.ValueInfoProto) -> None:
    graph.node.append(onnx.helper.make_node("Cast", [info.name], [f"{info.name}_float"], to=onnx.TensorProto.FLOAT))
    info.name, info.type.tensor_type.elem_type = f"{info.name}_float", onnx.TensorProto.FLOAT


def _declared(value: Value, content: Any, static: bool) -> onnx.TypeProto:
    if not isinstance(content, np.ndarray):
        return value.other_type or type_of(content)
    dims = value.shape if value.shape is not None and len(value.shape) == content.ndim else ["?"] * content.ndim
    named = [size if static or isinstance(dim, int) else f"n{size}" for dim, size in zip(dims, content.shape)]
    return onnx.helper.make_tensor_type_proto(onnx_type(content.dtype), named)


def used_outputs(node: Node) -> list[Value]:
    return [value for value in node.outputs if value.origin is None or value.origin.name]
