"""Replaces an If, Loop, Scan or SequenceMap that may not stay. Gives one Rewrite for the whole node."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from ...authoring.builder import Op
from ...authoring.dialects import Call
from ...errors import Unsupported
from ...graph.nodes import RANDOM, Graph, Node
from ...graph.parts import results_of
from ...graph.traversal import all_nodes, is_read, reads
from ...reasons import NeedsOpset, Several
from ...shapes.inference import Invalid
from ..records import Rewrite
from .apply_rule import engine_rule
from .bodies import Bodies
from .branches import selected
from .leftovers import live_nodes
from .stacked_sequences import avoids_sequences, with_scan_outputs
from .static_shapes import is_static
from .steady_loops import steady_loop
from .unrolling import unrolled_loop, unrolled_map, unrolled_scan

WAYS: dict[str, dict[str, Callable[[Bodies, ir.Node, Sequence[Any]], list[Any]]]] = {
    "If": {"select": selected},
    "Loop": {"steady": steady_loop, "unroll": unrolled_loop, "stack": with_scan_outputs},
    "Scan": {"unroll": unrolled_scan},
    "SequenceMap": {"unroll": unrolled_map},
}


def had_better_go(op: Op, nested: Node) -> bool:
    """Whether a node that is not blocked is still in the way: of the runtime, or of static shapes."""
    emitter = op._emitter
    if emitter.refusal(nested.op_type, nested.inputs, nested.attributes, len(nested.outputs)):
        return True
    if not emitter.target.static and not avoids_sequences(op):
        return False
    nodes = list(live_nodes(Graph(nodes=[nested], outputs=nested.outputs)))
    values = [value for node in nodes for value in (*node.inputs, *results_of(node)) if value]
    return any(it.other_type is not None or (emitter.target.static and not is_static(it)) for it in values)


def without_control_flow(bodies: Bodies, node: ir.Node, inputs: Sequence[Any]) -> Rewrite:
    """The first way that works. Raises Unsupported."""
    emitter, reasons = bodies.op._emitter, []
    arguments: list[Any] = [[] if it is not None and _is_empty(it) else it for it in inputs]
    for name, way in WAYS[node.op_type].items():
        emitter.begin(node)
        bodies.rewrites.clear()
        try:
            with emitter.attempt(), emitter.legality.last_resort(), bodies.recording() as nodes:
                results = way(bodies, node, arguments)
        except NeedsOpset:
            raise
        except (Unsupported, Invalid) as reason:
            reasons.append(reason if isinstance(reason, Unsupported) else Unsupported(str(reason)))
            continue
        inner = bodies.rewrites
        is_random = any(it.op_type in RANDOM for it in all_nodes([node]))
        return Rewrite(
            node,
            Call(node.op_type, list(dict.fromkeys(reads(node))), {}),
            engine_rule(name, lambda op: None, is_random or any(it.rule.random for it in inner)),
            [result if is_read(value) else None for value, result in zip(node.outputs, results)],
            nodes,
            narrowed=emitter.narrowed or any(it.narrowed for it in inner),
            notes=list(dict.fromkeys(note for it in inner for note in it.notes)),
            ranges=emitter.ranges if any(it.ranges for it in inner) else None,
        )
    raise Several(reasons)


def _is_empty(sequence: Any) -> bool:
    maker = None if isinstance(sequence, list) else sequence._value.producer
    return maker is not None and maker.op_type == "SequenceEmpty"
