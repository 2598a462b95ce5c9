"""A form that computes in another layout ends by moving its result back, and the next one starts by undoing that.

    Transpose(Relu(Transpose(x)))    becomes    Relu(x)

So such a move goes behind the elementwise nodes that read it, until it meets its inverse.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...graph.matching import axes_of, made_by, operand, operator_of
from ...graph.nodes import Array, Graph, Node, Value
from ...graph.traits import ELEMENTWISE, MOVERS
from ..legalize.static_shapes import Evaluator
from .editor import Editor, Way
from .walk import Round

_SMALL = 2**16  # elements of a constant operand


@dataclass(frozen=True)
class _Move:
    """A Transpose by this order, or a Squeeze of these axes."""

    op_type: str
    numbers: tuple[int, ...]

    def made(self, editor: Editor, x: Value) -> Value:
        if self.op_type == "Transpose":
            return editor.emit("Transpose", x, perm=list(self.numbers))
        return editor.emit("Squeeze", x, list(self.numbers))

    @property
    def inverse(self) -> "_Move":
        if self.op_type == "Transpose":
            return _Move("Transpose", tuple(map(int, np.argsort(self.numbers))))
        return _Move("Unsqueeze", self.numbers)

    def undone(self, array: Array, rank: int) -> Array:
        """A constant that broadcasts before the move as this one does after it."""
        if array.ndim == 0:
            return array
        array = array.reshape((1,) * (rank - array.ndim) + array.shape)
        if self.op_type == "Transpose":
            return array.transpose(self.inverse.numbers)
        return np.expand_dims(array, self.numbers)

    def axis_before(self, axis: int, rank: int) -> int:
        if self.op_type == "Transpose":
            return self.numbers[axis]
        return [it for it in range(rank + len(self.numbers)) if it not in self.numbers][axis]


def _move_that_made(value: Value) -> _Move | None:
    node = made_by(value, "Transpose", "Squeeze", "Unsqueeze")
    if node is None or value.shape is None or (before := operand(node).shape) is None:
        return None
    if node.op_type == "Transpose":
        numbers = node.attributes.get("perm")
    else:
        numbers = axes_of(node, max(len(before), len(value.shape)))
    return _Move(node.op_type, tuple(numbers)) if numbers else None


class SinkingRound(Round):
    """Only the moves of nodes with these `sources` sink. Nothing is fused, since a form may have spelled it out."""

    def __init__(self, editor: Editor, evaluator: Evaluator, sources: set[ir.Node]) -> None:
        super().__init__(editor, evaluator)
        self._sources = sources
        self._moved: dict[tuple[Value, _Move], Value] = {}

    def of(self, graph: Graph) -> Graph:
        self._main = graph.source
        return super().of(graph)

    def _ways(self, operator: str) -> list[Way]:
        ways = super()._ways(operator) if operator in MOVERS else []
        if operator in ELEMENTWISE or operator in ("Concat", "Split"):
            ways.append(self._sunk)
        return ways

    def _node(self, old: Node) -> Sequence[Value]:
        results = super()._node(old)
        is_in_main_graph = self._editor.emitter.graph.source is self._main  # or else later nodes could not read it
        if is_in_main_graph and (move := _move_that_made(results[0])) and results[0].producer:
            self._moved[operand(results[0].producer), move] = results[0]
        return results

    def _sunk(self, editor: Editor, node: Node) -> list[Value] | None:
        is_joining = operator_of(node) in ("Concat", "Split")
        data = node.inputs[:1] if node.op_type in ("Clip", "Split") else node.inputs
        ours = [it for it in data if it and it.producer and it.producer.source in self._sources]
        move = next((it for it in map(_move_that_made, ours) if it and it.op_type != "Unsqueeze"), None)
        if move is None or (shape := node.outputs[0].shape) is None:
            return None
        before = [self._before(value or Value(), move, len(shape)) for value in data]
        if None in before:
            return None
        inputs, attributes = [*before, *node.inputs[len(data) :]], dict(node.attributes)
        if is_joining:
            attributes["axis"] = move.axis_before(attributes.get("axis", 0), len(shape))
        results = editor.several(len(node.outputs), node.op_type, *inputs, **attributes)
        self._sources.add(node.source)
        return [move.made(editor, result) for result in results]

    def _before(self, value: Value, move: _Move, rank: int) -> Value | None:
        """What the move would make this value from, if that takes no new node."""
        if value.producer and _move_that_made(value) == move and len(value.shape or ()) == rank:
            return operand(value.producer)
        if (array := value.constant(_SMALL)) is not None:
            return self._editor.constant(move.undone(array, rank))
        if value.shape == ():
            return value
        return self._moved.get((value, move.inverse))
