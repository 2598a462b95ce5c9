"""`op.loop`: a body that runs many times, as a Loop, as a Scan, or as that many copies.

A Scan is written only for a runtime that was seen to fail on a Loop. It cannot stop early, but keeps the model small.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .. import limits
from ..errors import Unsupported
from ..graph.nodes import Dim, Graph, Value
from ..graph.parts import reads
from ..reasons import Illegal, NeedsOpset, NeedsStaticSize
from .emitter import Emitter
from .tensor import Builder, Size, Tensor

Body = Callable[..., Sequence[Tensor]]
_FEW_TURNS = 16  # up to here, copies are the surest way round a runtime's Loop


@dataclass(frozen=True)
class Repetition:
    op: Builder
    emitter: Emitter
    count: Size
    body: Body
    state: Sequence[Tensor]
    until: Callable[..., Tensor] | None

    def emitted(self, unroll: int) -> list[Tensor]:
        """The first form that is allowed."""
        is_doubted = "Loop" in self.emitter.legality.choices.op_types
        if self._has_at_most(max(unroll, _FEW_TURNS * is_doubted)):
            return self._unrolled()
        reason: Unsupported = NeedsStaticSize(
            f"it needs a Loop, which is forbidden, or a static length of at most {limits.UNROLLED_ITERATIONS}"
        )
        if not self.emitter.target.lacks("Loop"):
            try:
                with self.emitter.attempt():
                    return self._as_loop()
            except NeedsOpset:
                raise
            except Unsupported as refusal:  # of this Loop, or of something that a constant index would not need
                reason = refusal
        if is_doubted:
            with suppress(Unsupported), self.emitter.attempt():
                return self._as_scan()
        if not self._has_at_most(limits.UNROLLED_ITERATIONS):
            raise reason
        return self._unrolled()

    def _has_at_most(self, turns: int) -> bool:
        return isinstance(self.count, int) and self.count <= turns

    def _unrolled(self) -> list[Tensor]:
        assert isinstance(self.count, int)
        state, rows = self.state, []
        for turn in range(self.count):
            results = self.body(turn, *state)
            state = results[: len(state)]
            rows.append(results[len(state) :])
        return [*state, *(self.op.stack(column) for column in zip(*rows))]

    def _as_loop(self) -> list[Tensor]:
        index, going = self._index(), Value(np.dtype(bool), ())
        graph = Graph([index, going, *(Value(x.dtype, x.shape) for x in self.state)])
        with self.emitter.inside(graph):
            results = self._results(index, graph.inputs[2:])
            if self.until is not None:
                going = (~self.until(*results[: len(self.state)]))._value
            graph.outputs = self._as_outputs([going, *(x._value for x in results)])
        length = self.op._shape_of([self.count])[0] if self.until is None else self.emitter.inference.symbols.fresh()
        outputs = self._outputs(graph, results, length)
        inputs = [self.op.tensor(self.count), self.op.tensor(True), *self.state]
        self.emitter.add("Loop", [x._value for x in inputs], {"body": graph}, outputs)
        return [Tensor(self.op, value) for value in outputs]

    def _as_scan(self) -> list[Tensor]:
        """Each rule's `until` only saves time, so the turns after it may run."""
        if self.op.opset < 9:
            raise Illegal("Scan", "before opset 9 it has a batch axis")
        turns, index = self.op.arange(self.count), self._index()
        graph = Graph([*(Value(x.dtype, x.shape) for x in self.state), index])
        with self.emitter.inside(graph):
            results = list(self._results(index, graph.inputs[:-1]))
            if self.state and not any(index in reads(node) for node in graph.nodes):  # a runtime would drop the turns
                has_begun = Tensor(self.op, index) > -1
                results[0] = self.op.Where(has_begun, results[0], Tensor(self.op, graph.inputs[0]))
            graph.outputs = self._as_outputs([x._value for x in results])
        outputs = self._outputs(graph, results, self.op._shape_of([self.count])[0])
        self.emitter.add(
            "Scan", [x._value for x in (*self.state, turns)], {"body": graph, "num_scan_inputs": 1}, outputs
        )
        return [Tensor(self.op, value) for value in outputs]

    def _index(self) -> Value:
        return Value(np.dtype(np.int64), (), sizes=np.array(self.emitter.inference.symbols.fresh(), object))

    def _results(self, index: Value, state: Sequence[Value]) -> Sequence[Tensor]:
        results = self.body(Tensor(self.op, index), *(Tensor(self.op, value) for value in state))
        after = results[: len(state)]
        if [(x.dtype, x.rank) for x in after] != [(x.dtype, x.rank) for x in self.state]:
            raise TypeError(f"a loop's state changed from {list(self.state)} to {list(after)}")
        return results

    def _as_outputs(self, values: list[Value]) -> list[Value]:
        if self.emitter.target.lacks("Identity"):  # which the file would need for an output that the body does not make
            return [self.emitter.copy(value) for value in values]
        return values

    def _outputs(self, graph: Graph, results: Sequence[Tensor], length: Dim) -> list[Value]:
        outputs = [Value(x.dtype, x.shape) for x in self.state]
        outputs += [Value(x.dtype, (length, *x.shape)) for x in results[len(self.state) :]]
        inside = (value for node in graph.nodes for value in node.outputs)
        may_be_static = self.emitter.target.static and isinstance(self.count, int)
        if may_be_static and any(value.count is None for value in (*inside, *outputs)):
            raise Illegal("Loop", "its sizes change from one turn to the next")
        return outputs
