"""A Loop, Scan or SequenceMap of known length as that many copies of its body."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ... import limits
from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.attributes import attributes_of
from ...opsets.versions import has_batched_scan
from ...reasons import NeedsStaticSize
from .bodies import Bodies
from .branches import either, may_fail


def _require_short(length: int) -> None:
    if length > limits.UNROLLED_ITERATIONS:
        raise Unsupported(f"it runs more than {limits.UNROLLED_ITERATIONS} times, the limit for unrolling")


def _open_length() -> NeedsStaticSize:
    way_out = "pass --static if its length is a size, or --pin if it is an input"
    return NeedsStaticSize("its length is known only at run time, so it cannot be unrolled", way_out=way_out)


def unrolled_loop(bodies: Bodies, node: ir.Node, inputs: Sequence[Any]) -> list[Any]:
    """Once data decides whether it goes on, the remaining turns all run, and those past the end change nothing."""
    op, body = bodies.op, attributes_of(node)["body"]
    count, going, *state = (*inputs, None, None)[: max(len(inputs), 2)]
    bound = None if count is None else bodies.content(count)
    if count is not None and bound is None:
        raise _open_length()
    is_watched, going = going is not None, op.tensor(True) if going is None else going
    rows: list[list[Tensor]] = []
    for turn in itertools.count() if bound is None else range(int(bound.item())):
        known = bodies.content(going)
        if not is_watched and (known is None or not known.all()):
            raise Unsupported("it has no condition, but its body computes one, which runtimes read differently")
        if known is not None and not known.all():
            break
        if known is None and (bound is None or len(node.outputs) > len(state)):
            raise _open_length()
        _require_short(turn + 1 if known is not None or bound is None else int(bound.item()))
        if known is None and bound is not None:
            bodies.require_room(body, int(bound.item()) - turn)
        counter = op.tensor(np.full([1] * len(body.inputs[0].shape or ()), turn, np.int64))
        with bodies.recording() as nodes:
            still, *results = bodies.inlined(body, [counter, going, *state])
        rows.append(results[len(state) :])
        if known is None:
            if may_fail(nodes):
                raise Unsupported("data decides when it ends, and its body might fail on the turns after that")
            results = [either(op, going.reshape([]), new, old) for new, old in zip(results, state)]
            still = going & still
        going, state = still, results[: len(state)]
    return [*state, *_stacked(bodies, rows, len(node.outputs) - len(state))]


def _stacked(
    bodies: Bodies, rows: list[list[Tensor]], count: int, axes: Sequence[int] = (), backwards: Sequence[int] = ()
) -> list[Tensor]:
    if count > 0 and not rows:
        raise Unsupported("it never runs, so nothing tells the shapes of its scan outputs")
    columns = zip(zip(*rows), axes or itertools.repeat(0), backwards or itertools.repeat(0))
    return [bodies.op.stack(items[:: -1 if back else 1], axis) for items, axis, back in columns]


def unrolled_scan(bodies: Bodies, node: ir.Node, inputs: Sequence[Any]) -> list[Any]:
    attributes = attributes_of(node)
    if not has_batched_scan(bodies.op.source_opset):
        return _scanned(bodies, attributes, inputs, attributes.get("scan_input_directions", ()))
    if inputs[0] is not None:
        raise _open_length()
    _require_short(batch := inputs[1].static(0))
    samples = [[x[i] for x in inputs[1:]] for i in range(batch)]
    rows = [_scanned(bodies, attributes, sample, attributes.get("directions", ())) for sample in samples]
    return _stacked(bodies, rows, len(node.outputs))


def _scanned(
    bodies: Bodies, attributes: dict[str, Any], inputs: Sequence[Tensor], backwards: Sequence[int]
) -> list[Any]:
    carried, body = len(inputs) - attributes["num_scan_inputs"], attributes["body"]
    state, axes = list(inputs[:carried]), attributes.get("scan_input_axes") or itertools.repeat(0)
    scanned = list(zip(inputs[carried:], axes, backwards or itertools.repeat(0)))
    length = next((size for x, axis, _ in scanned if isinstance(size := x.shape[axis], int)), None)
    if length is None:
        raise _open_length()
    _require_short(length)
    rows = []
    for turn in range(length):
        items = [x.take(axis, length - 1 - turn if back else turn) for x, axis, back in scanned]
        results = bodies.inlined(body, [*state, *items])
        state = results[:carried]
        rows.append(results[carried:])
    how = (attributes.get(f"scan_output_{name}", ()) for name in ("axes", "directions"))
    return [*state, *_stacked(bodies, rows, len(body.outputs) - carried, *how)]


def unrolled_map(bodies: Bodies, node: ir.Node, inputs: Sequence[Any]) -> list[Any]:
    if not isinstance(inputs[0], list) or any(isinstance(it, Tensor) and it._value.other_type for it in inputs):
        raise _open_length()
    turns = ([it[turn] if isinstance(it, list) else it for it in inputs] for turn in range(len(inputs[0])))
    rows = [bodies.inlined(attributes_of(node)["body"], items) for items in turns]
    return [[row[i] for row in rows] for i in range(len(node.outputs))]
