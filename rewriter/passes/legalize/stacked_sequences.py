"""A sequence whose length is known only at run time, as one tensor that holds its items along an axis.

Such a sequence stays in the graph as a SplitToSequence of that tensor, so the check can compare it. Its readers go back
to the tensor, which leaves the SplitToSequence unread, and so it is never written:

    Loop(.., SequenceEmpty) -> ConcatFromSequence    becomes    Loop with a scan output -> Reshape
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...authoring.builder import Op
from ...authoring.restrictions import SEQUENCES
from ...authoring.rule import Rule
from ...authoring.tensor import Size, Tensor
from ...errors import Unsupported
from ...graph.attributes import attributes_of
from ...graph.nodes import Graph, Node, Value, onnx_type
from ...opsets.versions import rule_schema
from .apply_rule import engine_rule
from .bodies import Bodies
from .materialize import as_argument
from .subgraphs import Subgraphs


def avoids_sequences(op: Op) -> bool:
    """One of their operators is enough: the others would have no sequence to work on."""
    target, avoided = op._emitter.target, op._emitter.legality.choices.op_types
    return any(it in avoided or (target.limits_on(it) and not op.allows(it)) for it in SEQUENCES)


def _sequence(op: Op, x: Tensor, split: Tensor | None, axis: int, keepdims: int) -> Tensor:
    item = onnx.helper.make_tensor_type_proto(onnx_type(x.dtype), None)
    result, emitter = Value(other_type=onnx.helper.make_sequence_type_proto(item)), op._emitter
    inputs: list[Value | None] = [it._value for it in (x, split) if it is not None]
    attributes, schema = {"axis": x.axis(axis), "keepdims": keepdims}, rule_schema("SplitToSequence")
    emitter.graph.nodes.append(Node("SplitToSequence", inputs, attributes, [result], emitter.source, schema=schema))
    return Tensor(op, result)


def rules_for(node: ir.Node, inputs: Sequence[Any]) -> list[Rule]:
    """For a node that makes or reads such a sequence."""
    if node.domain or not inputs or not all(it is None or isinstance(it, Value) for it in inputs) or not inputs[0]:
        return []
    attributes, maker = attributes_of(node), inputs[0].producer

    def split(op: Op) -> Tensor:
        x, lengths = Tensor(op, inputs[0]), Tensor(op, inputs[1]) if any(inputs[1:]) else None
        if not avoids_sequences(op) or (lengths is not None and (lengths.rank or not lengths.is_constant)):
            raise Unsupported
        if isinstance(x.shape[attributes.get("axis", 0)], int):  # it becomes a list
            raise Unsupported
        return _sequence(op, x, lengths, attributes.get("axis", 0), attributes.get("keepdims", 1))

    def read(op: Op) -> Size:
        is_even = all(it.is_constant and it.shape == () for it in maker.inputs[1:] if it)
        if not is_even or not (avoids_sequences(op) or op._emitter.target.static):
            raise Unsupported
        return _READERS[node.op_type](_Pieces(op, maker), *(Tensor(op, it) for it in inputs[1:]), **attributes)

    if node.op_type == "SplitToSequence":
        return [engine_rule("stack", split)]
    is_stacked = maker and maker.op_type == "SplitToSequence" and not maker.kept
    return [engine_rule("stack", read)] if is_stacked and node.op_type in _READERS else []


class _Pieces:
    """The items of a SplitToSequence: `x` in pieces of `length` along `axis`, of which the last may be shorter."""

    def __init__(self, op: Op, maker: Node) -> None:
        self.x, *split = (Tensor(op, value) for value in maker.inputs if value)
        self.axis, self.length = maker.attributes.get("axis", 0), int(np.asarray(split[0].constant)) if split else 1
        self.keeps_the_axis = bool(split or maker.attributes.get("keepdims", 1))

    def count(self) -> Size:
        return (self.x.size(self.axis) + self.length - 1) // self.length

    def at(self, position: Tensor) -> Tensor:
        op, position = self.x.op, position.reshape([]).cast(np.int64)
        position = op.Where(position < 0, position + self.count(), position)
        if self.length > 1:
            return self.x.slice(self.axis, position * self.length, (position + 1) * self.length)
        return self.x.take(self.axis, position.reshape([1]) if self.keeps_the_axis else position)

    def joined(self, axis: int, new_axis: int = 0) -> Tensor:
        axis %= self.x.rank + self.keeps_the_axis - 1 + new_axis
        if self.keeps_the_axis and not new_axis and axis == self.axis:
            return self.x
        items = self.x
        if self.keeps_the_axis:  # along any other axis, only equal pieces can be joined
            items = self.x.unflatten(
                self.axis,
                [self.count(), self.x.op.minimum(self.length, self.x.size(self.axis)) if self.length > 1 else 1],
            )
        items = items.movedim(self.axis, axis)
        return items if new_axis else items.flatten(axis, axis + 1)


_READERS: dict[str, Callable[..., Size]] = {
    "ConcatFromSequence": _Pieces.joined,
    "SequenceAt": _Pieces.at,
    "SequenceLength": _Pieces.count,
}


def _only_grows(before: ir.Value, after: ir.Value) -> bool:
    """Whether a body does nothing with this sequence but append one item."""
    appended = 0
    while before is not after:
        if len(before.uses()) != 1 or before.is_graph_output():
            return False
        ((user, _),) = before.uses()
        if user.op_type not in ("Identity", "SequenceInsert") or any(user.inputs[2:]):
            return False
        before, appended = user.outputs[0], appended + (user.op_type == "SequenceInsert")
    return appended == 1 and not after.uses()


def with_scan_outputs(bodies: Bodies, node: ir.Node, inputs: Sequence[Any]) -> list[Any]:
    """The Loop, with a scan output for each sequence that it grows from nothing."""
    op, emitter, body = bodies.op, bodies.op._emitter, attributes_of(node)["body"]
    grown = [i for i, it in enumerate(inputs[2:]) if it == [] and _only_grows(body.inputs[2 + i], body.outputs[1 + i])]
    rest = [it for i, it in enumerate(inputs) if i - 2 not in grown]
    if not grown or not avoids_sequences(op) or not all(it is None or isinstance(it, Tensor) for it in rest):
        raise Unsupported
    order = [*(i for i in range(len(body.outputs) - 1) if i not in grown), *grown]

    def swept(source: ir.Graph, values: list[Value]) -> Graph:
        graph, given = Graph(values, source=source), iter(values)
        with emitter.inside(graph):
            arguments = [as_argument(op, [] if i - 2 in grown else next(given)) for i in range(len(source.inputs))]
            going, *results = bodies.inlined(source, arguments)
            graph.outputs = [x._value for x in (going, *(results[i][0] if i in grown else results[i] for i in order))]
        return graph

    values, attributes = [None if x is None else x._value for x in rest], attributes_of(node)
    outputs = Subgraphs(swept, emitter.inference, op.source_opset).loop(values, attributes)
    outside = [x._value for x in (*rest, *bodies.captured.values()) if isinstance(x, Tensor)]
    _require_one_shape(attributes["body"], len(grown), outside)
    emitter.add("Loop", values, attributes, outputs)
    results = {i: Tensor(op, value) for i, value in zip(order, outputs)}
    return [_sequence(op, results[i], None, 0, 0) if i in grown else results[i] for i in range(len(node.outputs))]


def _require_one_shape(body: Graph, count: int, outside: Sequence[Value]) -> None:
    """A size with a name from outside the loop is the same on each turn."""
    steady = {dim for value in outside for dim in value.shape or ()}
    for item in body.outputs[-count:]:
        if item.shape is None or not all(isinstance(dim, int) or dim in steady for dim in item.shape):
            raise Unsupported("the items that it appends to a sequence may differ in shape")
