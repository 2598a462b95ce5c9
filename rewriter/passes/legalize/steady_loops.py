"""A model's own Loop, rebuilt with a state of fixed shape and a body that may run on after the end.

`op.loop` can then write it in any of its forms, such as a Scan for a runtime that has no Loop.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from ...authoring.loops import Body
from ...authoring.tensor import Size, Tensor
from ...errors import Unsupported
from ...graph.attributes import attributes_of
from ...graph.nodes import Shape
from ...graph.traversal import is_read
from .bodies import Bodies

_FEW_TURNS, _MOST_TURNS = 16, 2**16  # up to the first, unrolling is better; a count past the second stands for no bound


class _Undone(Exception):
    """Takes back the nodes of a turn that was only emitted for its shapes."""


def steady_loop(bodies: Bodies, node: ir.Node, inputs: Sequence[Any]) -> list[Any]:
    op, legality = bodies.op, bodies.op._emitter.legality
    count, going, state = inputs[0], inputs[1] if len(inputs) > 1 else None, inputs[2:]
    if "Loop" not in legality.choices.op_types or count is None or not all(isinstance(it, Tensor) for it in state):
        raise Unsupported
    bound = bodies.content(count)
    if bound is not None and not _FEW_TURNS < bound.item() <= _MOST_TURNS:
        raise Unsupported
    loop = _Loop(bodies, node, going, state)
    turns: Size = count.reshape([]) if bound is None else int(bound.item())
    with legality.last_resort(False):
        if going is None or loop.never_stops:
            return loop.with_the_rest(loop.repeated(op.maximum(turns, 0), loop.turn, loop.state))
        return loop.with_the_rest(loop.with_a_condition(turns))


class _Loop:
    """`state` holds only what has to be carried. Paddle also passes round its weights, and values that none reads."""

    def __init__(self, bodies: Bodies, node: ir.Node, going: Tensor | None, state: Sequence[Tensor]) -> None:
        self._bodies, self._op, self._body = bodies, bodies.op, attributes_of(node)["body"]
        self._going = self._op.tensor(True) if going is None else going
        self._starts = (known := bodies.content(self._going)) is not None and bool(known.all())
        self._given = list(state)
        self._carried = [position for position in range(len(state)) if self._is_carried(node, position)]
        state = [state[position] for position in self._carried]
        shapes, self.never_stops = self._after_a_turn(state)
        self.state = [self._first(node, position, shape) for position, shape in zip(self._carried, shapes)]
        again, _ = self._after_a_turn(self.state)
        if again[: len(state)] != [x.shape for x in self.state] or list(map(len, again)) != list(map(len, shapes)):
            raise Unsupported("its state changes shape from one turn to the next")
        if going is None and not self.never_stops:
            raise Unsupported("it has no condition, but its body computes one, which runtimes read differently")

    def _is_carried(self, node: ir.Node, position: int) -> bool:
        before, after = self._body.inputs[2 + position], self._body.outputs[1 + position]
        while (copy := after.producer()) and copy.op_type == "Identity" and copy.inputs[0]:
            after = copy.inputs[0]
        return after is not before and (is_read(before) or is_read(node.outputs[position]))

    def _first(self, node: ir.Node, position: int, shape: Shape) -> Tensor:
        """The start of one carried value, in the `shape` that a turn gives it."""
        x, is_only_written = self._given[position], not is_read(self._body.inputs[2 + position])
        if x.shape == shape or not (is_only_written or {*x.shape, *shape} == {1}):
            return x
        if is_read(node.outputs[position]) and not self._starts:
            raise Unsupported("its state changes shape, unless it never runs")
        if not is_only_written:
            return x.reshape([1] * len(shape))
        holders = {dim: (it, axis) for it in self._given for axis, dim in enumerate(it.shape)}
        if any(isinstance(dim, str) and dim not in holders for dim in shape):
            return x
        return self._op.full([dim if isinstance(dim, int) else Tensor.size(*holders[dim]) for dim in shape], 0, x.dtype)

    def with_the_rest(self, results: Sequence[Tensor]) -> list[Tensor]:
        """Each value of the Loop's own state, given those that are carried. Scan outputs follow in both."""
        found = dict(zip(self._carried, results))
        return [*(found.get(position, x) for position, x in enumerate(self._given)), *results[len(found) :]]

    def _after_a_turn(self, state: Sequence[Tensor]) -> tuple[list[Shape], bool]:
        """The shapes of a turn's results, and whether its condition is always true."""
        index, *others = map(self._op._unknown_like, (self._op.tensor(0, np.int64), *state))
        with suppress(_Undone), self._op._emitter.attempt():
            still, *results = self._inlined(index, others)
            if not all(isinstance(it, Tensor) for it in results):
                raise Unsupported("it carries a sequence")
            found = [x.shape for x in results], self._starts and still.is_constant and bool(still.constant.all())
            raise _Undone
        return found

    def _inlined(self, index: Size, state: Sequence[Tensor]) -> list[Any]:
        counter = self._op.tensor(index, np.int64).reshape([1] * len(self._body.inputs[0].shape or ()))
        going = self._op.tensor(np.full(self._going.shape, True))
        still, *results = self._bodies.inlined(self._body, [counter, going, *self.with_the_rest(state)])
        return [still, *(results[position] for position in self._carried), *results[len(self._given) :]]

    def repeated(
        self, turns: Size, turn: Body, state: Sequence[Tensor], until: Callable[..., Tensor] | None = None
    ) -> list[Tensor]:
        def unless_too_long(index: Size, *state: Tensor) -> Sequence[Tensor]:
            if isinstance(index, int) and isinstance(turns, int):  # it is being unrolled
                self._bodies.require_room(self._body, turns - index)
            return turn(index, *state)

        return self._op.loop(turns, unless_too_long, *state, until=until)

    def turn(self, index: Size, *state: Tensor) -> list[Tensor]:
        return self._inlined(index, state)[1:]

    def with_a_condition(self, turns: Size) -> list[Tensor]:
        """After the end, each turn repeats the last true one. So it cannot fail, and gives the same state again."""
        op, carried = self._op, len(self.state)

        def turn(index: Size, going: Tensor, taken: Tensor, *both: Tensor) -> list[Tensor]:
            taken = taken + going.cast(np.int64)
            given = [op.Where(going, after, before) for before, after in zip(both[:carried], both[carried:])]
            still, *results = self._inlined(taken - 1 if self._starts else op.maximum(taken - 1, 0), given)
            return [going & still.reshape([]), taken, *given, *results]

        start = self._going.reshape([]), op.tensor(0, np.int64), *self.state, *self.state
        _, taken, *results = self.repeated(turns, turn, start, until=lambda going, *_: ~going)
        last = results[carried : 2 * carried]
        if not self._starts:  # ONNX Runtime has no Scan of no turns, so the first one ran anyway
            last = [op.Where(taken > 0, after, before) for before, after in zip(self.state, last)]
        return [*last, *(rows.slice(0, 0, taken) for rows in results[2 * carried :])]
