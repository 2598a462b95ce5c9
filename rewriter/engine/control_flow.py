"""What is known about the values that enter and leave the subgraphs of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from .inference import Invalid
from .steps import Block, Wire
from .symbols import Symbols

if TYPE_CHECKING:
    from .sweep import Sweep

_GUESS_DOWN_TO = 3  # each wrong guess sweeps a body again, and the bodies inside it


def sweep_subgraphs(
    sweep: Sweep, node: ir.Node, inputs: Sequence[Wire | None], attributes: dict[str, Any]
) -> list[Wire]:
    """Replaces each graph among `attributes` by its swept block, and returns the node's outputs."""
    handler = None if node.domain else {"If": _if, "Loop": _loop, "Scan": _scan}.get(node.op_type)
    try:
        outputs = handler(sweep, inputs, attributes) if handler else [Wire() for _ in node.outputs]
    except (KeyError, ValueError, IndexError, AttributeError) as error:
        raise Invalid(f"the inputs, outputs and subgraphs of this {node.op_type} do not fit together") from error
    for name, graph in attributes.items():
        if isinstance(graph, ir.Graph):
            attributes[name] = sweep.block(graph, [sweep.inference.declared(value, False) for value in graph.inputs])
    if len(outputs) < len(node.outputs):
        raise Invalid(f"this {node.op_type} has more outputs than its subgraph")
    return outputs[: len(node.outputs)]


def _either(symbols: Symbols, a: Wire, b: Wire) -> Wire:
    """What holds for both."""
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(x if x == y else symbols.fresh() for x, y in zip(a.shape, b.shape))
    return Wire(a.dtype or b.dtype, shape, other_type=_shapeless(a.other_type or b.other_type))


def _shapeless(other_type: Any) -> Any:
    """A sequence may gain items of any shape."""
    if other_type is None or not other_type.HasField("sequence_type"):
        return other_type
    loose = type(other_type)()
    loose.CopyFrom(other_type)
    loose.sequence_type.elem_type.tensor_type.ClearField("shape")
    return loose


def _if(sweep: Sweep, inputs: Sequence[Wire | None], attributes: dict[str, Any]) -> list[Wire]:
    for name in ("then_branch", "else_branch"):
        attributes[name] = sweep.block(attributes[name], [])
    pairs = zip(attributes["then_branch"].outputs, attributes["else_branch"].outputs, strict=True)
    return [_either(sweep.inference.symbols, *pair) for pair in pairs]


def _settled(sweep: Sweep, body: ir.Graph, state: list[Any], around: tuple[list[Wire], list[Wire]], skip: int) -> Block:
    """Sweeps a body on the guess that its state keeps its shapes, and again with less wherever it does not."""
    symbols = sweep.inference.symbols
    state = [_either(symbols, wire, wire if sweep.depth < _GUESS_DOWN_TO else Wire()) for wire in state]
    while True:
        block = sweep.block(body, [*around[0], *state, *around[1]])
        pairs = list(zip(state, block.outputs[skip : skip + len(state)], strict=True))
        merged = [_either(symbols, before, after) for before, after in pairs]
        if not any(_lost(sweep, before, after) for before, after in zip(state, merged)):
            return block
        state = merged


def _lost(sweep: Sweep, guess: Wire, merged: Wire) -> bool:
    """Whether the body relied on something that does not hold. A size is given up once."""
    if guess.shape is None or merged.shape is None:
        return guess.shape is not None
    changed = [(old, new) for old, new in zip(guess.shape, merged.shape) if old != new]
    lost = any(old not in sweep.varying for old, _ in changed)
    sweep.varying.update(new for _, new in changed)
    return lost


def _results(sweep: Sweep, block: Block, state: slice, skip: int) -> tuple[list[Wire], list[Wire]]:
    before, after = block.inputs[state], block.outputs[skip:]
    return [_either(sweep.inference.symbols, *pair) for pair in zip(before, after)], after[len(before) :]


def _stacked(sweep: Sweep, item: Wire, axis: int) -> Wire:
    if item.shape is None:
        return Wire(item.dtype)
    axis %= len(item.shape) + 1
    return Wire(item.dtype, (*item.shape[:axis], sweep.inference.symbols.fresh(), *item.shape[axis:]))


def _loop(sweep: Sweep, inputs: Sequence[Wire | None], attributes: dict[str, Any]) -> list[Wire]:
    body = attributes["body"]
    counter, going = (sweep.inference.declared(value, True) for value in body.inputs[:2])
    given = inputs[1].shape if len(inputs) > 1 and inputs[1] else None
    leading = [Wire(np.dtype(np.int64), counter.shape or ()), Wire(np.dtype(bool), given or going.shape or ())]
    block = attributes["body"] = _settled(sweep, body, list(inputs[2:]), (leading, []), 1)
    state, scanned = _results(sweep, block, slice(2, None), 1)
    return [*state, *(_stacked(sweep, item, 0) for item in scanned)]


def _scan(sweep: Sweep, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Wire]:
    carried = len(inputs) - attributes["num_scan_inputs"]
    if sweep.model.opset_imports[""] < 9:  # that Scan has a batch axis and an input of lengths
        return [Wire() for _ in attributes["body"].outputs]
    items = [
        Wire(wire.dtype, wire.shape and tuple(dim for i, dim in enumerate(wire.shape) if i != axis % len(wire.shape)))
        for wire, axis in zip(inputs[carried:], attributes.get("scan_input_axes") or [0] * len(inputs))
    ]
    block = attributes["body"] = _settled(sweep, attributes["body"], list(inputs[:carried]), ([], items), 0)
    state, scanned = _results(sweep, block, slice(carried), 0)
    axes = attributes.get("scan_output_axes") or [0] * len(scanned)
    return [*state, *(_stacked(sweep, item, axis) for item, axis in zip(scanned, axes))]
