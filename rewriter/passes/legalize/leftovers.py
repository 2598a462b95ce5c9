"""Finds what a finished graph still holds against the target, where that could not be told one node at a time.

A value with an open size or too many axes does no harm if a later rewrite leaves it unread, so only live nodes count.
"""

from collections.abc import Iterator

import onnx_ir as ir

from ...authoring.emitter import Emitter
from ...errors import Unsupported
from ...graph.nodes import Graph, Node, Value, describe
from ...graph.parts import results_of
from ...graph.serialize import needed
from ...graph.target import Target
from ...reasons import Avoided
from .static_shapes import is_static

_FIX_THE_SIZE = (
    "pin the input that decides it with --pin, pad the result to a fixed size in the model, or drop --static"
)


def live_nodes(graph: Graph) -> Iterator[Node]:
    """At any depth, each after those of its subgraphs."""
    for node in needed(graph.nodes, set(graph.outputs)):
        for inner in node.subgraphs:
            yield from live_nodes(inner)
        yield node


def leftovers(graph: Graph, emitter: Emitter) -> dict[ir.Node, Unsupported]:
    """Of the nodes that inherit a fault, only the first is named."""
    target, found = emitter.target, dict[ir.Node, Unsupported]()
    faulty: set[Value] = set()
    for node in live_nodes(graph) if target.static or target.max_rank or target.limits_on("SplitToSequence") else ():
        reasons = [why for value in results_of(node) if (why := _fault(node, value, target))]
        if node.op_type == "SplitToSequence" and not node.kept:  # see `stacked_sequences`
            refusal = emitter.refusal(node.op_type, node.inputs, node.attributes, 1)
            if refusal and (not isinstance(refusal, Avoided) or refusal.is_firm):
                reasons.append(refusal)
        if reasons and faulty.isdisjoint(node.inputs):
            found.setdefault(node.source, reasons[0])
        if reasons or not faulty.isdisjoint(node.inputs):
            faulty.update(node.outputs)
    return found


def _fault(node: Node, value: Value, target: Target) -> Unsupported | None:
    static, max_rank = target.static, target.max_rank
    result = "its result" if node.kept else f"a {node.op_type} in its replacement"
    if static and value.other_type is not None:
        return Unsupported(f"{result} is no tensor, so it has no static shape", way_out="drop --static")
    if static and not is_static(value):
        return Unsupported(f"the size of {result}, {describe(value)}, depends on data", way_out=_FIX_THE_SIZE)
    if max_rank is None or value.other_type is not None:
        return None
    if value.shape is None:
        return Unsupported(f"the rank of {result} is known only at run time")
    if len(value.shape) > max_rank:
        return Unsupported(
            f"it needs a value of {len(value.shape)} axes, {describe(value)}", way_out="raise --max-rank"
        )
    return None
