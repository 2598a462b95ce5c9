"""Sweeps the subgraphs of If, Loop and Scan, and infers the node's outputs from them.

A loop's state may change shape from one iteration to the next, so its body is swept until the shapes settle.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph.nodes import Dim, Graph, Value
from ...opsets.control_flow import without_batch
from ...opsets.versions import has_batched_scan
from ...shapes.inference import Inference, Invalid

_GUESS_DOWN_TO = 3  # each wrong guess sweeps a body again, and the bodies inside it


@dataclass
class Subgraphs:
    sweep: Callable[[ir.Graph, list[Value]], Graph]  # a subgraph, given what is known of its inputs
    inference: Inference
    own_opset: int
    _depth: int = 0

    def outputs(self, node: ir.Node, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> list[Value]:
        """Also replaces each graph among `attributes` by its swept form."""
        handler = None if node.domain else {"If": self._if, "Loop": self.loop, "Scan": self._scan}.get(node.op_type)
        try:
            outputs = handler(inputs, attributes) if handler else [Value() for _ in node.outputs]
        except (KeyError, ValueError, IndexError, AttributeError) as error:
            raise Invalid(f"the inputs, outputs and subgraphs of this {node.op_type} do not fit together") from error
        for name, graph in attributes.items():
            if isinstance(graph, ir.Graph):
                attributes[name] = self._swept(graph, [self.inference.declared(it, False) for it in graph.inputs])
        if len(outputs) < len(node.outputs):
            raise Invalid(f"this {node.op_type} has more outputs than its subgraph")
        return outputs[: len(node.outputs)]

    def _swept(self, graph: ir.Graph, inputs: list[Value]) -> Graph:
        self._depth += 1
        try:
            return self.sweep(graph, inputs)
        finally:
            self._depth -= 1

    def _if(self, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> list[Value]:
        for name in ("then_branch", "else_branch"):
            attributes[name] = self._swept(attributes[name], [])
        pairs = zip(attributes["then_branch"].outputs, attributes["else_branch"].outputs, strict=True)
        return [self._either(*pair) for pair in pairs]

    def loop(self, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> list[Value]:
        counter, going = (self.inference.declared(value, True) for value in attributes["body"].inputs[:2])
        given = inputs[1].shape if len(inputs) > 1 and inputs[1] else None
        leading = [Value(np.dtype(np.int64), counter.shape or ()), Value(np.dtype(bool), given or going.shape or ())]
        body = attributes["body"] = self._settled(attributes["body"], list(inputs[2:]), (leading, []), 1)
        state, scanned = self._results(body, slice(2, None), 1)
        turns = certain_turns(inputs, body)
        return [*state, *(self._stacked(item, 0, int(turns) if 0 < turns < math.inf else None) for item in scanned)]

    def _scan(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Value]:
        if not has_batched_scan(self.own_opset):
            return self._scan_of_one(inputs, attributes)
        batch = (inputs[1].shape or [self.inference.symbols.fresh()])[0]
        results = self._scan_of_one([without_batch(it) for it in inputs[1:]], attributes)
        return [Value(it.dtype, None if it.shape is None else (batch, *it.shape)) for it in results]

    def _scan_of_one(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Value]:
        carried = len(inputs) - attributes["num_scan_inputs"]
        axes = attributes.get("scan_input_axes") or [0] * len(inputs)
        length = inputs[carried].shape[axes[0]] if inputs[carried].shape else None
        items = [
            Value(it.dtype, it.shape and tuple(dim for i, dim in enumerate(it.shape) if i != axis % len(it.shape)))
            for it, axis in zip(inputs[carried:], axes)
        ]
        body = attributes["body"] = self._settled(attributes["body"], list(inputs[:carried]), ([], items), 0)
        state, scanned = self._results(body, slice(carried), 0)
        axes = attributes.get("scan_output_axes") or [0] * len(scanned)
        return [*state, *(self._stacked(item, axis, length) for item, axis in zip(scanned, axes))]

    def _settled(self, body: ir.Graph, state: list[Any], around: tuple[list[Value], list[Value]], skip: int) -> Graph:
        """Sweeps a body on the guess that its state keeps its shapes, and again with less wherever it does not.

        `around` holds the inputs before and after the state, and `skip` counts the outputs before it.
        """
        state = [self._either(value, value if self._depth < _GUESS_DOWN_TO else Value()) for value in state]
        varying: set[Dim] = set()  # between this loop's iterations; one that an outer loop varies is a guess here
        while True:
            swept = self._swept(body, [*around[0], *state, *around[1]])
            pairs = list(zip(state, swept.outputs[skip : skip + len(state)], strict=True))
            merged = [self._either(before, after) for before, after in pairs]
            wrong = [self._was_wrong(before, after, varying) for before, after in zip(state, merged)]
            if not any(wrong):
                return swept
            state = merged

    @staticmethod
    def _was_wrong(guess: Value, merged: Value, varying: set[Dim]) -> bool:
        """Whether the body was swept with a size that does not hold. One that is known to vary is no such size."""
        if guess.shape is None or merged.shape is None:
            return guess.shape is not None
        changed = [(old, new) for old, new in zip(guess.shape, merged.shape) if old != new]
        wrong = any(old not in varying for old, _ in changed)
        varying.update(new for _, new in changed)
        return wrong

    def _results(self, body: Graph, state: slice, skip: int) -> tuple[list[Value], list[Value]]:
        """The final state, which is the first one if no iteration runs, and one iteration's scan outputs."""
        before, after = body.inputs[state], body.outputs[skip:]
        return [self._either(*pair) for pair in zip(before, after)], after[len(before) :]

    def _stacked(self, item: Value, axis: int, length: Dim | None) -> Value:
        if item.shape is None:
            return Value(item.dtype)
        axis %= len(item.shape) + 1
        return Value(item.dtype, (*item.shape[:axis], length or self.inference.symbols.fresh(), *item.shape[axis:]))

    def _either(self, a: Value, b: Value) -> Value:
        """What is known of a value that may be `a` or `b`."""
        shape = None
        if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
            shape = tuple(x if x == y else self.inference.symbols.fresh() for x, y in zip(a.shape, b.shape))
        return Value(a.dtype or b.dtype, shape, other_type=_shapeless(a.other_type or b.other_type))


def certain_turns(inputs: Sequence[Value | None], body: Graph) -> float:
    """How often a Loop runs, if no condition can end it sooner. Otherwise 0."""
    count, going = (*inputs, None, None)[:2]
    again: Value | None = body.outputs[0]
    while again and again.producer and again.producer.op_type in ("Identity", "Cast"):
        again = again.producer.inputs[0]
    if not ((going is None or _is_true(going)) and (again is body.inputs[1] or _is_true(again))):
        return 0
    return math.inf if count is None else 0 if count.array is None else float(count.array.sum())


def _is_true(value: Value | None) -> bool:
    return value is not None and value.array is not None and bool(value.array.all())


def _shapeless(other_type: Any) -> Any:
    """A sequence may gain items of any shape."""
    if other_type is None or not other_type.HasField("sequence_type"):
        return other_type
    loose = type(other_type)()
    loose.CopyFrom(other_type)
    loose.sequence_type.elem_type.tensor_type.ClearField("shape")
    return loose
