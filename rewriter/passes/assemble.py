"""Turns a finished sweep into a model: names for what is new, shapes for every value, and nothing that is dead."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..graph.draft import Draft, inline_proto
from ..graph.maps import restore_maps
from ..graph.nodes import Node, Value, declared_dim, shown
from ..graph.serialize import Writer, needed
from ..graph.traversal import all_graphs, all_nodes, defined_in, label
from ..opsets.versions import saved_ir_version
from .legalize.static_shapes import has_sizes_from_data
from .records import Assembled, Legalized

_EXPORTERS_NAME = re.compile(r".*_dim_\d+|unk__\d+")


def assemble(legalized: Legalized, shell: onnx.ModelProto, oldest_ir: bool) -> Assembled:
    """`shell` holds what carries over unread, such as metadata."""
    assembly = _Assembly(legalized, shell, oldest_ir)
    return Assembled(legalized, assembly.draft, assembly.nodes, assembly.names, assembly.notes)


class _Assembly:
    def __init__(self, legalized: Legalized, shell: onnx.ModelProto, oldest_ir: bool) -> None:
        self._legalized, source = legalized, legalized.model.graph
        self._taken = {value.name for graph in all_graphs(source) for value in defined_in(graph)}
        self._taken |= {node.name for node in all_nodes(source)}
        self._counts: Counter[str] = Counter()
        self.names: dict[Value, str] = {}
        self._claimed: set[str] = set()
        self._writer = Writer(self.name, self._fresh, annotate=True, opset=legalized.opset)
        self.nodes: list[Node] = self._writer.written
        self.notes: list[str] = []
        self.draft = Draft(onnx.ModelProto(), {})
        self.draft.skeleton.CopyFrom(shell)
        self._write_graph(self.draft.skeleton.graph)
        self._write_imports(self.draft.skeleton, oldest_ir)

    def name(self, value: Value) -> str:
        """The name that a value had in the original, or a new one. Naming a constant also makes it a weight."""
        if value in self.names:
            return self.names[value]
        origin = value.origin
        if origin is not None and origin.name is not None and origin.name not in self._claimed:
            name = origin.name
        elif value.producer is not None:
            name = self._fresh(f"{label(value.producer.source)}/{value.producer.op_type}_output")
        else:
            name = self._fresh("constant" if value.is_constant else "state")
        if value.producer is None and value.is_constant:
            self.draft.weights[name] = value.weight if value.weight is not None else ir.Tensor(np.asarray(value.array))
        return self._claim(value, name)

    def _claim(self, value: Value, name: str) -> str:
        self.names[value] = name
        if name:
            self._claimed.add(name)
        return name

    def _fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._counts[wish] += 1
            name = f"{wish}_{self._counts[wish]}"
        self._taken.add(name)
        return name

    def _write_graph(self, graph: onnx.GraphProto) -> None:
        new_graph, source = self._legalized.graph, self._legalized.model.graph
        graph.name = graph.name or "main"
        for value, new in zip(source.inputs, new_graph.inputs):
            ir.serde.serialize_value_into(graph.input.add(), value)
            if value.is_initializer() and value.const_value is not None:
                self.draft.weights[self.name(new)] = value.const_value
            for size in new.shape or ():  # of several axes of one name, the first keeps it inside the graph
                if isinstance(size, str) and shown(size):
                    self._writer.size_name(size, str(shown(size)))
        outputs = [(str(value.name), new) for value, new in zip(source.outputs, new_graph.outputs)]
        for name, new in outputs:  # where it can, a node writes an output directly, without an Identity
            if new.origin is not None and new.origin.name == name:
                self.name(new)
            elif self._may_be_renamed(new) and name not in self._claimed:
                self._claim(new, name)
        self._claimed.update(name for name, _ in outputs)
        nodes = needed(new_graph.nodes, set(new_graph.outputs))
        self._writer.nodes(graph, nodes, (new for name, new in outputs if self.names.get(new) == name))
        for name, new in dict(outputs).items():
            if self.name(new) != name:
                self._writer.copy(graph, new, name)
        for value, new in zip(source.outputs, new_graph.outputs):
            self._declare_output(graph.output.add(), value, new)
        self._name_residual_sizes(graph, nodes)
        restore_maps(graph)
        _retain(graph.sparse_initializer, lambda tensor: tensor.values.name in self.draft.weights)
        _retain(graph.quantization_annotation, lambda annotation: annotation.tensor_name in self._claimed)

    def _may_be_renamed(self, value: Value) -> bool:
        """What an untouched node of the main graph makes keeps the name that it had."""
        node = value.producer
        if node is None or value in self.names:
            return False
        return not node.kept or node.source.graph is not self._legalized.model.graph

    def _name_residual_sizes(self, graph: onnx.GraphProto, nodes: list[Node]) -> None:
        """ONNX Runtime fuses an Add and a LayerNormalization only if it is told that the sizes are equal.

        Its fused kernel is faster and rounds otherwise, which some models magnify. So where the original had it, or
        the shapes for it, made-up sizes do get a name.
        """
        norms = (it.inputs[0] for it in nodes if it.op_type == "LayerNormalization")
        sums = [it.producer for it in norms if it and it.producer and it.producer.op_type == "Add"]
        fused = [it for it in sums if not it.kept or _is_declared_alike(it.source)]
        shapes = {self.names.get(it): it.shape for node in fused for it in node.inputs if it}
        if not shapes:
            return
        for info in graph.value_info:
            for dim, size in zip(info.type.tensor_type.shape.dim, shapes.get(info.name) or ()):
                if shown(size) is None:
                    dim.dim_param = self._writer.size_name(str(size), "residual_size")

    def _declare_output(self, info: onnx.ValueInfoProto, value: ir.Value, new: Value) -> None:
        """Inferred sizes replace declared ones, except that the user's names for dynamic axes stay."""
        ir.serde.serialize_value_into(info, value)
        if new.dtype is None:
            if new.other_type is not None and not isinstance(value.type, ir.SequenceType | ir.OptionalType):
                self._writer.declare(info, Value(other_type=new.other_type), info.name)
            return
        declared = None if value.shape is None else [declared_dim(dim) for dim in value.shape]
        inferred = None if new.shape is None else list(map(shown, new.shape))
        if inferred is None and declared is not None:
            inferred = [None] * len(declared)
        dims = inferred
        if declared is not None and inferred is not None and len(declared) == len(inferred):
            dims = [self._output_dim(*pair) for pair in zip(declared, inferred)]
        if declared is not None and dims is not None and _contradicts(declared, dims):
            self.notes.append(f"the output {value.name} was declared as {_text(declared)}; it is {_text(dims)}")
        dtype = ir.DataType.from_numpy(new.dtype)
        if value.dtype and value.dtype != dtype:
            self.notes.append(f"the output {value.name} was declared as {value.dtype.numpy()}; it is {new.dtype}")
        if dims != declared or value.dtype != dtype or -1 in (value.shape or ()):
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, dims))

    def _output_dim(self, declared: int | str | None, inferred: int | str | None) -> int | str | None:
        if isinstance(declared, str) and (inferred is None or not _EXPORTERS_NAME.fullmatch(declared)):
            return declared
        return declared if inferred is None and self._keeps_declared_sizes else inferred

    @functools.cached_property
    def _keeps_declared_sizes(self) -> bool:
        """With static inputs and no rewrite, a size that inference misses is still the one that the exporter saw."""
        legalized = self._legalized
        is_static = all(value.count is not None for value in legalized.graph.inputs)
        is_fixed = is_static and not legalized.rewrites and not has_sizes_from_data(legalized.graph)
        return is_fixed or bool(legalized.blocked)

    def _in_use(self) -> tuple[set[str], set[ir.OperatorIdentifier]]:
        """The domains and the functions that the result still needs."""
        functions = self._legalized.model.functions
        pending = [node.source for node in self.nodes if node.kept and node.source.domain]
        domains, called = {""}, set()
        while pending:
            node = pending.pop()
            domains.add(node.domain)
            if (key := node.op_identifier()) in functions and key not in called:
                called.add(key)
                pending += all_nodes(functions[key])
        return domains, called

    def _write_imports(self, proto: onnx.ModelProto, oldest_ir: bool) -> None:
        model = self._legalized.model
        domains, called = self._in_use()
        proto.functions.extend(_serialized(it) for key, it in model.functions.items() if key in called)
        versions = {**model.opset_imports, "": self._legalized.opset}
        for domain in sorted(domains):
            proto.opset_import.add(domain=domain, version=max(1, versions.get(domain, 1)))
        opset_changed = self._legalized.opset != model.opset_imports[""]
        proto.ir_version = saved_ir_version(model.ir_version, proto.opset_import, opset_changed, oldest_ir)


def _serialized(function: ir.Function) -> onnx.FunctionProto:
    """With its constants inline, since the result does not take over the original's data file."""
    proto = ir.serde.serialize_function(function)
    for node, written in zip(function, proto.node):
        for attribute, saved in zip(node.attributes.values(), written.attribute):
            if isinstance(attribute.value, ir.ExternalTensor):
                saved.t.CopyFrom(inline_proto("", attribute.value))
    return proto


def _is_declared_alike(node: ir.Node) -> bool:
    """Whether the file gives all its inputs one shape, in which every size has a number or a name."""
    if not all(value and value.shape for value in node.inputs):
        return False
    shapes = {tuple(map(declared_dim, value.shape)) for value in node.inputs if value and value.shape}
    return len(shapes) == 1 and None not in shapes.pop()


def _retain(repeated: Any, keep: Callable[[Any], bool]) -> None:
    for position in reversed(range(len(repeated))):
        if not keep(repeated[position]):
            del repeated[position]


def _contradicts(declared: list[Any], dims: list[Any]) -> bool:
    return len(dims) != len(declared) or any(
        isinstance(old, int) and new not in (old, None) for old, new in zip(declared, dims)
    )


def _text(dims: list[int | str | None]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"
