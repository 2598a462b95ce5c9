"""Makes each constant output depend on an input, for a converter that drops it otherwise, as a detector's anchors.

    c    becomes    c - Cast(x[0] < x[0])

No number is less than itself, not even a NaN, so the output keeps every bit.
"""

from collections.abc import Sequence
from contextlib import suppress

from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.nodes import Graph, Node, Value
from ...graph.parts import following_from
from .walk import Round


class ConstantOutputRound(Round):
    def of(self, graph: Graph) -> Graph:
        new = super().of(graph)
        defaults = {it for it in new.inputs if it.origin and it.origin.is_initializer()}
        constants = defaults | following_from(defaults, new.nodes)  # a converter takes a default for a weight
        inputs = [it for it in new.inputs if it not in defaults and it.count and _is_plain(it)]
        with self._editor.inside(new):
            for position, (old, value) in enumerate(zip(graph.outputs, new.outputs)):
                if inputs and _is_plain(value) and (value.is_constant or value in constants):
                    with suppress(Unsupported):
                        new.outputs[position] = self.became[old] = self._tied(value, inputs)
                        self.changes += 1
        return new

    def _simplified(self, old: Node, node: Node) -> Sequence[Value] | None:
        return None

    def _tied(self, constant: Value, inputs: Sequence[Value]) -> Value:
        op, emitter = self._editor.op, self._editor.emitter
        x, c = Tensor(op, inputs[0]), Tensor(op, constant)
        with emitter.attempt(), emitter.legality.last_resort():  # even a node on the CPU beats a lost output
            first = x.reshape([x.numel]).take(0, [0] if c.rank else 0)
            never = first & ~first if first.dtype == bool else first < first
            return (c | never if c.dtype == bool else c - never.cast(c.dtype))._value


def _is_plain(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "biuf" and value.shape is not None
