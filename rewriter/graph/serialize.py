"""Writes nodes under construction into ONNX protos: the saved model, and the pieces of it that the check runs."""

from collections.abc import Callable, Iterable, Sequence

import onnx
import onnx_ir as ir

from .attributes import attribute_for
from .draft import inline_proto
from .nodes import Graph, Node, Value, shown, type_proto
from .traversal import label


def needed(nodes: Sequence[Node], wanted: set[Value]) -> list[Node]:
    """The nodes that the values in `wanted` depend on, in order. The values that they read are added to `wanted`."""
    found = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            found.append(node)
            wanted.update(filter(None, node.inputs))
            for graph in node.subgraphs:
                wanted.update(graph.outputs)
                needed(graph.nodes, wanted)
    return found[::-1]


class Writer:
    """`name` gives a value's name, `fresh` an unused one. With `annotate`, nodes get names and values get shapes."""

    def __init__(
        self, name: Callable[[Value], str], fresh: Callable[[str], str], annotate: bool, opset: int = 0
    ) -> None:
        self._name, self._fresh, self._annotate, self._opset = name, fresh, annotate, opset
        self._types: dict[object, onnx.TypeProto] = {}
        self._size_names: dict[str, str] = {}
        self._taken_size_names: set[str] = set()
        self._copied: set[ir.Node] = set()
        self.written: list[Node] = []

    def nodes(self, graph: onnx.GraphProto, nodes: Iterable[Node], outputs: Iterable[Value] = ()) -> None:
        declared = set(outputs)
        for node in nodes:
            self._node(graph.node.add(), node)
            self.written.append(node)
            if node.op_type == "Slice" and self._opset == 10:  # where ONNX's inference gives a cut axis its old name
                for size in (it for it in node.outputs[0].shape or () if shown(it) is None):
                    self.size_name(str(size), "sliced")
            for value in node.outputs if self._annotate else ():
                if (value.dtype or value.other_type) and value not in declared and self._name(value):
                    self.declare(graph.value_info.add(), value, self._name(value))

    def declare(self, info: onnx.ValueInfoProto, value: Value, name: str) -> None:
        info.name = name
        key = value.dtype, value.shape, id(value.other_type)
        if key not in self._types:
            self._types[key] = self._saved_type(value)
        if value.dtype or value.other_type:
            info.type.CopyFrom(self._types[key])
        if value.origin is not None and self._annotate:
            _describe(info, value.origin)

    def size_name(self, size: str, wish: str) -> str:
        """A name for this size alone. A runtime plans its memory on the faith that sizes of one name are equal."""
        if size not in self._size_names:
            name = wish
            while name in self._taken_size_names:
                name = f"{name}_{len(self._size_names)}"
            self._size_names[size] = name
            self._taken_size_names.add(name)
        return self._size_names[size]

    def _saved_type(self, value: Value) -> onnx.TypeProto:
        """Names that only inference uses for sizes are left out."""
        proto = onnx.TypeProto()
        proto.CopyFrom(type_proto(value))
        if value.dtype is not None and not self._annotate and value.producer is not None:
            proto.tensor_type.ClearField("shape")
        for dim in (proto.sequence_type.elem_type if proto.HasField("sequence_type") else proto).tensor_type.shape.dim:
            if not dim.dim_param:
                continue
            if not self._annotate:  # a part's inputs get names of their own, which these would contradict
                dim.Clear()
            elif label := shown(dim.dim_param):
                dim.dim_param = self.size_name(dim.dim_param, str(label))
            elif dim.dim_param in self._size_names:
                dim.dim_param = self._size_names[dim.dim_param]
            else:
                dim.Clear()
        return proto

    def copy(self, graph: onnx.GraphProto, value: Value, name: str) -> None:
        """Gives a value a second name, which takes an Identity node."""
        graph.node.add(
            op_type="Identity", name=self._fresh(f"{name}/Identity"), input=[self._name(value)], output=[name]
        )

    def _node(self, proto: onnx.NodeProto, node: Node) -> None:
        source = node.source
        proto.op_type = node.op_type
        proto.input.extend([self._name(new) if new else "" for new in node.inputs])
        proto.output.extend(map(self._name, node.outputs))
        if node.kept:
            for field in ("domain", "overload", "name") if self._annotate else ("domain", "overload"):
                if value := getattr(source, field):
                    setattr(proto, field, value)
            if proto.name and source in self._copied:  # by unrolling a loop
                proto.name = self._fresh(proto.name)
            self._copied.add(source)
            if self._annotate:
                _describe(proto, source)
        elif self._annotate:
            proto.name = self._fresh(f"{label(source)}/{node.op_type}")
        for name, value in (source.attributes if node.kept else node.attributes).items():
            if isinstance(graph := node.attributes.get(name), Graph):
                body = proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
                self._subgraph(body, graph)
                if node.op_type == "Scan":
                    _declare_ranks(body, graph)
                continue
            attribute = value if node.schema is None else attribute_for(node.schema, name, value)
            ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)
            if isinstance(attribute.value, ir.ExternalTensor):
                proto.attribute[-1].t.CopyFrom(inline_proto("", attribute.value))

    def _subgraph(self, graph: onnx.GraphProto, new_graph: Graph) -> None:
        graph.name = (new_graph.source is not None and new_graph.source.name) or "body"
        if new_graph.source is not None:
            _describe(graph, new_graph.source)
        for value in new_graph.inputs:
            self.declare(graph.input.add(), value, self._name(value))
        nodes = needed(new_graph.nodes, set(new_graph.outputs))
        self.nodes(graph, nodes, new_graph.outputs)
        own = {value for node in nodes for value in node.outputs}
        for value in new_graph.outputs:
            name = self._name(value)
            if value not in own:  # a subgraph must produce each of its outputs, and each once
                self.copy(graph, value, name := self._fresh(f"{name}/copy"))
            own.discard(value)
            self.declare(graph.output.add(), value, name)


def _declare_ranks(body: onnx.GraphProto, graph: Graph) -> None:
    """ONNX Runtime runs no Scan whose body has an output without a shape."""
    for info, value in zip(body.output, graph.outputs):
        if value.dtype is not None and value.shape is not None and not info.type.tensor_type.HasField("shape"):
            sizes = [dim if isinstance(dim, int) else None for dim in value.shape]
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, sizes))


def _describe(
    proto: onnx.NodeProto | onnx.ValueInfoProto | onnx.GraphProto, source: ir.Node | ir.Value | ir.Graph
) -> None:
    if source.doc_string:
        proto.doc_string = source.doc_string
    for key, value in source.metadata_props.items():
        proto.metadata_props.add(key=key, value=value)
