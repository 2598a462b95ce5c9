"""Steps as ONNX nodes. The saved model and the pieces that the check runs are written by the same code."""

from collections.abc import Callable, Iterable, Sequence

import onnx
import onnx_ir as ir

from .draft import inline_proto
from .inference import type_proto
from .spelling import attribute_for, schema_at
from .steps import Block, Step, Wire, shown
from .structure import label


def needed(steps: Sequence[Step], wanted: set[Wire]) -> list[Step]:
    """The steps that `wanted` depends on. It gains the wires that they read."""
    found = []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs):
            found.append(step)
            wanted.update(filter(None, step.inputs))
            for block in step.blocks:
                wanted.update(block.outputs)
                needed(block.steps, wanted)
    return found[::-1]


def saved_type(wire: Wire, shapes: bool = True) -> onnx.TypeProto:
    """Made-up names of sizes are left out."""
    proto = type_proto(wire)
    if wire.dtype is None:
        return _without_made_up(proto) if proto.HasField("sequence_type") else proto
    if not shapes:
        proto.tensor_type.ClearField("shape")
    return _without_made_up(proto)


def _without_made_up(proto: onnx.TypeProto) -> onnx.TypeProto:
    clean = onnx.TypeProto()
    clean.CopyFrom(proto)
    for dim in (clean.sequence_type.elem_type if clean.HasField("sequence_type") else clean).tensor_type.shape.dim:
        if dim.dim_param:
            dim.dim_param = str(shown(dim.dim_param) or "")
            if not dim.dim_param:
                dim.Clear()
    return clean


class Writer:
    """`name` gives a wire's name, `fresh` an unused one. With `annotate`, nodes get names and values get shapes."""

    def __init__(self, opset: int, name: Callable[[Wire], str], fresh: Callable[[str], str], annotate: bool) -> None:
        self._opset, self._name, self._fresh, self._annotate = opset, name, fresh, annotate
        self._types: dict[object, onnx.TypeProto] = {}
        self.written: list[Step] = []

    def steps(self, graph: onnx.GraphProto, steps: Iterable[Step], outputs: Iterable[Wire] = ()) -> None:
        declared = set(outputs)
        for step in steps:
            self._node(graph.node.add(), step)
            self.written.append(step)
            for wire in step.outputs if self._annotate else ():
                if (wire.dtype or wire.other_type) and wire not in declared and self._name(wire):
                    self.declare(graph.value_info.add(), wire, self._name(wire))

    def declare(self, info: onnx.ValueInfoProto, wire: Wire, name: str) -> None:
        info.name = name
        key = wire.dtype, wire.shape, id(wire.other_type)
        if key not in self._types:
            self._types[key] = saved_type(wire, self._annotate or wire.step is None)
        if wire.dtype or wire.other_type:
            info.type.CopyFrom(self._types[key])
        if wire.origin is not None and self._annotate:
            _describe(info, wire.origin)

    def copy(self, graph: onnx.GraphProto, wire: Wire, name: str) -> None:
        graph.node.add(
            op_type="Identity", name=self._fresh(f"{name}/Identity"), input=[self._name(wire)], output=[name]
        )

    def _node(self, proto: onnx.NodeProto, step: Step) -> None:
        source = step.source
        proto.op_type = step.op_type
        proto.input.extend([self._name(wire) if wire else "" for wire in step.inputs])
        proto.output.extend(map(self._name, step.outputs))
        if step.kept:
            for field in ("domain", "overload", "name") if self._annotate else ("domain", "overload"):
                if value := getattr(source, field):
                    setattr(proto, field, value)
            if self._annotate:
                _describe(proto, source)
        elif self._annotate:
            proto.name = self._fresh(f"{label(source)}/{step.op_type}")
        for name, value in (source.attributes if step.kept else step.attributes).items():
            if isinstance(block := step.attributes.get(name), Block):
                self._subgraph(proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g, block)
                continue
            schema = None if step.kept else schema_at(step.op_type, self._opset)
            attribute = value if schema is None else attribute_for(schema, name, value)
            ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)
            if isinstance(attribute.value, ir.ExternalTensor):
                proto.attribute[-1].t.CopyFrom(inline_proto("", attribute.value))

    def _subgraph(self, graph: onnx.GraphProto, block: Block) -> None:
        graph.name = (block.source is not None and block.source.name) or "body"
        if block.source is not None:
            _describe(graph, block.source)
        for wire in block.inputs:
            self.declare(graph.input.add(), wire, self._name(wire))
        steps = needed(block.steps, set(block.outputs))
        self.steps(graph, steps, block.outputs)
        own = {wire for step in steps for wire in step.outputs}
        for wire in block.outputs:
            name = self._name(wire)
            if wire not in own:  # a subgraph must produce each of its outputs, and each once
                self.copy(graph, wire, name := self._fresh(f"{name}/copy"))
            own.discard(wire)
            self.declare(graph.output.add(), wire, name)


def _describe(
    proto: onnx.NodeProto | onnx.ValueInfoProto | onnx.GraphProto, source: ir.Node | ir.Value | ir.Graph
) -> None:
    if source.doc_string:
        proto.doc_string = source.doc_string
    for key, value in source.metadata_props.items():
        proto.metadata_props.add(key=key, value=value)
