"""What is known about the values that enter and leave the subgraphs of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from ...graph.nodes import Graph, Value
from ...shapes.inference import Invalid
from ...shapes.symbols import Symbols

if TYPE_CHECKING:
    from .sweep import Sweep

_GUESS_DOWN_TO = 3  # each wrong guess sweeps a body again, and the bodies inside it


def sweep_subgraphs(
    sweep: Sweep, node: ir.Node, inputs: Sequence[Value | None], attributes: dict[str, Any]
) -> list[Value]:
    """Replaces each graph among `attributes` by its swept block, and returns the node's outputs."""
    handler = None if node.domain else {"If": _if, "Loop": _loop, "Scan": _scan}.get(node.op_type)
    try:
        outputs = handler(sweep, inputs, attributes) if handler else [Value() for _ in node.outputs]
    except (KeyError, ValueError, IndexError, AttributeError) as error:
        raise Invalid(f"the inputs, outputs and subgraphs of this {node.op_type} do not fit together") from error
    for name, graph in attributes.items():
        if isinstance(graph, ir.Graph):
            attributes[name] = sweep.graph(graph, [sweep.inference.declared(value, False) for value in graph.inputs])
    if len(outputs) < len(node.outputs):
        raise Invalid(f"this {node.op_type} has more outputs than its subgraph")
    return outputs[: len(node.outputs)]


def _either(symbols: Symbols, a: Value, b: Value) -> Value:
    """What holds for both."""
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(x if x == y else symbols.fresh() for x, y in zip(a.shape, b.shape))
    return Value(a.dtype or b.dtype, shape, other_type=_shapeless(a.other_type or b.other_type))


def _shapeless(other_type: Any) -> Any:
    """A sequence may gain items of any shape."""
    if other_type is None or not other_type.HasField("sequence_type"):
        return other_type
    loose = type(other_type)()
    loose.CopyFrom(other_type)
    loose.sequence_type.elem_type.tensor_type.ClearField("shape")
    return loose


def _if(sweep: Sweep, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> list[Value]:
    for name in ("then_branch", "else_branch"):
        attributes[name] = sweep.graph(attributes[name], [])
    pairs = zip(attributes["then_branch"].outputs, attributes["else_branch"].outputs, strict=True)
    return [_either(sweep.inference.symbols, *pair) for pair in pairs]


def _settled(
    sweep: Sweep, body: ir.Graph, state: list[Any], around: tuple[list[Value], list[Value]], skip: int
) -> Graph:
    """Sweeps a body on the guess that its state keeps its shapes, and again with less wherever it does not."""
    symbols = sweep.inference.symbols
    state = [_either(symbols, value, value if sweep.depth < _GUESS_DOWN_TO else Value()) for value in state]
    while True:
        graph = sweep.graph(body, [*around[0], *state, *around[1]])
        pairs = list(zip(state, graph.outputs[skip : skip + len(state)], strict=True))
        merged = [_either(symbols, before, after) for before, after in pairs]
        if not any(_lost(sweep, before, after) for before, after in zip(state, merged)):
            return graph
        state = merged


def _lost(sweep: Sweep, guess: Value, merged: Value) -> bool:
    """Whether the body relied on something that does not hold. A size is given up once."""
    if guess.shape is None or merged.shape is None:
        return guess.shape is not None
    changed = [(old, new) for old, new in zip(guess.shape, merged.shape) if old != new]
    lost = any(old not in sweep.varying for old, _ in changed)
    sweep.varying.update(new for _, new in changed)
    return lost


def _results(sweep: Sweep, graph: Graph, state: slice, skip: int) -> tuple[list[Value], list[Value]]:
    before, after = graph.inputs[state], graph.outputs[skip:]
    return [_either(sweep.inference.symbols, *pair) for pair in zip(before, after)], after[len(before) :]


def _stacked(sweep: Sweep, item: Value, axis: int) -> Value:
    if item.shape is None:
        return Value(item.dtype)
    axis %= len(item.shape) + 1
    return Value(item.dtype, (*item.shape[:axis], sweep.inference.symbols.fresh(), *item.shape[axis:]))


def _loop(sweep: Sweep, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> list[Value]:
    body = attributes["body"]
    counter, going = (sweep.inference.declared(value, True) for value in body.inputs[:2])
    given = inputs[1].shape if len(inputs) > 1 and inputs[1] else None
    leading = [Value(np.dtype(np.int64), counter.shape or ()), Value(np.dtype(bool), given or going.shape or ())]
    graph = attributes["body"] = _settled(sweep, body, list(inputs[2:]), (leading, []), 1)
    state, scanned = _results(sweep, graph, slice(2, None), 1)
    return [*state, *(_stacked(sweep, item, 0) for item in scanned)]


def _scan(sweep: Sweep, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Value]:
    carried = len(inputs) - attributes["num_scan_inputs"]
    if sweep.model.opset_imports[""] < 9:  # that Scan has a batch axis and an input of lengths
        return [Value() for _ in attributes["body"].outputs]
    items = [
        Value(
            value.dtype, value.shape and tuple(dim for i, dim in enumerate(value.shape) if i != axis % len(value.shape))
        )
        for value, axis in zip(inputs[carried:], attributes.get("scan_input_axes") or [0] * len(inputs))
    ]
    graph = attributes["body"] = _settled(sweep, attributes["body"], list(inputs[:carried]), ([], items), 0)
    state, scanned = _results(sweep, graph, slice(carried), 0)
    axes = attributes.get("scan_output_axes") or [0] * len(scanned)
    return [*state, *(_stacked(sweep, item, axis) for item, axis in zip(scanned, axes))]
