"""Cuts a few nodes out of the result as a model of their own, with the values that reach them.

A probe is held to ONNX Runtime on the same nodes. That only steers the search: the verdict is the whole model's.
"""

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..check.ancestry import Ancestry, may_tip_codes
from ..check.replacements import Piece
from ..check.tolerance import coarsest
from ..check.whole_model import Outputs, WholeModel
from ..graph.draft import inline_proto
from ..graph.nodes import Node, Value, onnx_type
from ..graph.parts import following_from, reads, results_of
from ..graph.serialize import needed
from ..graph.traits import MEASURES
from ..opsets.versions import oldest_ir_version
from ..passes.records import Assembled
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.onnxruntime import Pieces, type_of

Known = Mapping[Value, Any]
_FLOAT = onnx.TensorProto.FLOAT


@dataclass(frozen=True, eq=False)
class Probe:
    model: onnx.ModelProto
    feeds: Sequence[dict[str, Any]]  # of one shape
    ancestry: Ancestry = Ancestry("float32")  # noqa: RUF009  (it is frozen)
    inner_integers: Collection[str] = ()  # its int64 outputs that are none of the model's
    is_compared: bool = True  # False if only a refusal is of interest
    is_run: bool = True  # False if only its placement is of interest
    is_hard: bool = False  # then only gross faults count, and only on results that the runtime can hold

    @property
    def outputs(self) -> list[str]:
        return [info.name for info in self.model.graph.output]

    @functools.cached_property
    def content(self) -> bytes:
        return self.model.SerializeToString()

    @functools.cached_property
    def wanted(self) -> list[Outputs | None]:
        """For each feed what ONNX Runtime gives, or None if it does not run the probe on that."""
        reference, found = WholeModel(self.content, {}, threads=int(len(self.content) < 2**17)), list[Outputs | None]()
        for feed in self.feeds:
            try:
                found.append(reference.run(feed))
            except (CannotLoad, Rejected):
                found.append(None)
        return found

    def on_half_inputs(self) -> "Probe":
        """A Floor or a comparison is not at fault where float16 has rounded its input across the step."""
        return replace(self, feeds=[{name: _as_half(it) for name, it in feed.items()} for feed in self.feeds])

    def through_floats(self) -> "Probe":
        """Some runtimes hold int64 in a type that they compute with but never hand out."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for info in model.graph.output:
            if info.name in self.inner_integers:
                _hand_out_as_float(model.graph, info)
        return replace(self, model=model, inner_integers=())


def prefix_of(number: int) -> str:
    return f"p{number}_"


def merged(probes: Sequence[Probe]) -> Probe:
    """Side by side in one model, which costs a runtime one load. A probe with fewer feeds repeats its last."""
    model = onnx.ModelProto()
    model.CopyFrom(probes[0].model)
    model.graph.Clear()
    feeds = [dict[str, Any]() for _ in range(max(len(it.feeds) for it in probes))]
    for number, probe in enumerate(probes):
        model.graph.MergeFrom(onnx.compose.add_prefix_graph(probe.model.graph, prefix_of(number)))
        for turn, feed in enumerate(feeds):
            own = probe.feeds[min(turn, len(probe.feeds) - 1)]
            feed.update((prefix_of(number) + name, array) for name, array in own.items())
    _list_weights_last(model.graph, feeds[0])
    return Probe(model, feeds)


def _list_weights_last(graph: onnx.GraphProto, fed: Collection[str]) -> None:
    """pnnx counts the inputs from the first, as if none were a weight."""
    graph.input.sort(key=lambda info: info.name not in fed)


class Cutter:
    def __init__(self, assembled: Assembled, producer: str) -> None:
        self._legalized, self.names, self._producer = assembled.legalized, assembled.names, producer
        self._pieces = Pieces()
        graph = self._legalized.graph
        self.nodes, self.outputs = needed(graph.nodes, set(graph.outputs)), graph.outputs
        defaults = {it: it.origin.const_value for it in graph.inputs if it.origin}
        self._defaults = {value: tensor.numpy() for value, tensor in defaults.items() if tensor is not None}
        self._place = {node: position for position, node in enumerate(assembled.nodes)}
        # A runtime often takes a size that it can follow back to a Shape, but not one that comes as an input.
        self.sizes = following_from((), assembled.nodes)

    @functools.cached_property
    def foldable(self) -> set[Value]:
        """A converter takes the inputs with a default for weights, and may drop an output that is a constant then."""
        return following_from(self._defaults, list(self._place)) if self._defaults else self.sizes

    @functools.cached_property
    def used(self) -> set[Value]:
        """The values that a node reads, or that the model hands out."""
        return {*self.outputs, *(value for node in self.nodes for value in reads(node))}

    def names_of(self, node: Node) -> set[str]:
        """By which a runtime may speak of it. A bare number could be anything."""
        names = {self.names.get(value, "") for value in node.outputs} | {(node.kept and node.source.name) or ""}
        return {name for name in names if len(name) > 3 and not name.isdecimal()}

    def fed(self, arrays: Mapping[str, Any]) -> dict[Value, Any]:
        """The arrays by value instead of by name, with the defaults of optional inputs."""
        return self._defaults | {value: arrays[name] for value, name in self.names.items() if name in arrays}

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
                if value.producer.op_type not in MEASURES:
                    pending += reads(value.producer)
        return sorted(found, key=self._place.__getitem__)

    @staticmethod
    def inputs_of(nodes: Sequence[Node]) -> list[Value]:
        own = {value for node in nodes for value in node.outputs}
        return list(dict.fromkeys(it for node in nodes for it in reads(node) if it not in own and not it.is_stored))

    def probe(self, nodes: Sequence[Node], outputs: Sequence[Value], *known: Known, static: bool = False) -> Probe:
        """With a feed for each of `known`. Dynamic axes stay so unless `static`, and those of one size share a name."""
        piece = Piece(self._legalized, nodes, outputs)
        model, feeds = piece.model, [dict[str, Any]() for _ in known]
        for value in piece.inputs:
            name = piece.names[value]
            if value.is_stored:
                tensor = value.weight if value.weight is not None else ir.Tensor(np.asarray(value.array))
                model.graph.initializer.append(inline_proto(name, tensor))
                continue
            first = known[0][value]
            model.graph.input.add(name=name, type=_declared(value, [it[value] for it in known], static))
            if first is self._defaults.get(value):  # old exports list every weight, and runtimes see a constant
                model.graph.initializer.append(inline_proto(name, ir.Tensor(self._defaults[value])))
                continue
            for feed, arrays in zip(feeds, known):
                feed[name] = arrays[value]
        _list_weights_last(model.graph, feeds[0])
        # A runtime may mix up the outputs of a node that leaves one out, so the probe leaves it out too.
        omitted = {piece.names[it] for node in piece.nodes for it in {*node.outputs} - {*results_of(node)}}
        for number, proto in enumerate(model.graph.node):
            proto.name = f"n{number}"
            proto.output[:] = ["" if name in omitted else name for name in proto.output]
        if self._legalized.target.refuses_scalar_inputs:
            _take_scalars_as_vectors(model.graph, feeds)
        for value in piece.outputs:
            self._add_output(model.graph, piece.names[value], value, bool(feeds[0]))
        if not feeds[0]:
            _give_it_an_input(model.graph, feeds)
        model.graph.name, model.producer_name = "part", self._producer  # OpenCV reads PyTorch's files differently
        model.ir_version = oldest_ir_version(model.opset_import)
        inner = {piece.names[it] for it in piece.outputs if it.dtype == np.int64 and it not in self.outputs}
        return Probe(model, feeds, _ancestry(piece.nodes), inner & {info.name for info in model.graph.output})

    def _add_output(self, graph: onnx.GraphProto, name: str, value: Value, has_inputs: bool) -> None:
        if value.dtype is None:
            graph.output.add(name=name, type=value.other_type)
            return
        dims: Any = value.shape and [dim if isinstance(dim, int) else None for dim in value.shape]
        graph.output.append(onnx.helper.make_tensor_value_info(name, onnx_type(value.dtype), dims))
        is_a_size = value.dtype.kind == "i" and value in self.sizes
        if is_a_size or (not has_inputs and value.dtype not in (np.float32, object)):
            _hand_out_as_float(graph, graph.output[-1])
        elif value.dtype == np.float32 and value not in self.outputs and _hides_its_layout(dims):
            graph.node.append(onnx.helper.make_node("Flatten", [name], [f"{name}_flat"], f"{name}_flat"))
            flat = [dims[0], math.prod(dims[1:])]
            graph.output[-1].CopyFrom(onnx.helper.make_tensor_value_info(f"{name}_flat", _FLOAT, flat))


def _as_half(given: Any) -> Any:
    """What float16 cannot hold at all stays as it is."""
    if not isinstance(given, np.ndarray) or given.dtype not in (np.float32, np.float64):
        return given
    with np.errstate(over="ignore"):
        rounded = given.astype(np.float16).astype(given.dtype)
    return np.where(np.isinf(rounded), given, rounded)


def _hides_its_layout(dims: Any) -> bool:
    """LiteRT may hand out an image with its channels last, and only sizes that differ show that."""
    return dims is not None and len(dims) > 2 and None not in dims and len(set(dims[1:])) == 1 and dims[1] > 1


def _ancestry(nodes: Sequence[Node]) -> Ancestry:
    dtypes = [value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value]
    is_quantised = any(may_tip_codes(node.source) for node in nodes)
    return Ancestry(coarsest([np.dtype(np.float32), *dtypes]), is_quantised)


def _hand_out_as_float(graph: onnx.GraphProto, info: onnx.ValueInfoProto) -> None:
    name = f"{info.name}_float"  # the node's too, by which a merged probe's fallback is traced to its owner
    graph.node.append(onnx.helper.make_node("Cast", [info.name], [name], name, to=_FLOAT))
    info.name, info.type.tensor_type.elem_type = name, _FLOAT


def _give_it_an_input(graph: onnx.GraphProto, feeds: Sequence[dict[str, Any]]) -> None:
    """Converters refuse a model of constants alone, so a zero is added to each result."""
    graph.input.append(onnx.helper.make_tensor_value_info("zero", _FLOAT, [1]))
    for feed in feeds:
        feed["zero"] = np.zeros(1, np.float32)
    for info in (it for it in graph.output if it.type.tensor_type.elem_type == _FLOAT):
        graph.node.append(onnx.helper.make_node("Add", [info.name, "zero"], [f"{info.name}_fed"], f"{info.name}_fed"))
        info.name = f"{info.name}_fed"
        if info.type.tensor_type.HasField("shape") and not info.type.tensor_type.shape.dim:
            info.type.tensor_type.shape.dim.add(dim_value=1)


def _take_scalars_as_vectors(graph: onnx.GraphProto, feeds: Sequence[dict[str, Any]]) -> None:
    """A scalar is an input only because the probe was cut there, so a refusal of it would blame a healthy node."""
    for info in graph.input:
        name, vector, sizes = info.name, f"{info.name}_vector", f"{info.name}_sizes"
        if isinstance(given := feeds[0].get(name), np.ndarray) and not given.ndim:
            graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(0, np.int64), sizes))
            graph.node.insert(0, onnx.helper.make_node("Reshape", [vector, sizes], [name], vector))
            info.name = vector
            info.type.tensor_type.shape.dim.add(dim_value=1)
            for feed in feeds:
                feed[vector] = feed.pop(name).reshape(1)


def _declared(value: Value, contents: Sequence[Any], static: bool) -> onnx.TypeProto:
    if not isinstance(content := contents[0], np.ndarray):
        return value.other_type or type_of(content)
    dims = value.shape if value.shape is not None and len(value.shape) == content.ndim else ["?"] * content.ndim
    named = [
        sizes[0] if static or isinstance(dim, int) else "n" + "_".join(map(str, sizes))
        for dim, *sizes in zip(dims, *(it.shape for it in contents))
    ]
    return onnx.helper.make_tensor_type_proto(onnx_type(content.dtype), named)


def tiny(op_type: str, opset: int, ir_version: int | None = None) -> Probe:
    """One plain operator before a Reshape, whose definition changes often.

    ONNX Runtime 1.15 claims opset 19, but lacks its kernels.
    """
    x, y = (
        onnx.helper.make_tensor_value_info(name, _FLOAT, shape) for name, shape in (("x", [1, 2, 2, 2]), ("y", [1, 8]))
    )
    operands = ["x"] * onnx.defs.get_schema(op_type).min_input
    nodes = [onnx.helper.make_node(op_type, operands, ["t"]), onnx.helper.make_node("Reshape", ["t", "shape"], ["y"])]
    graph = onnx.helper.make_graph(nodes, "tiny", [x], [y], [onnx.numpy_helper.from_array(np.array([1, 8]), "shape")])
    imports = [onnx.helper.make_opsetid("", opset)]
    model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=ir_version or oldest_ir_version(imports))
    return Probe(model, [{"x": np.ones((1, 2, 2, 2), np.float32)}], is_compared=False)
