"""Tries one node of each kind alone in the runtime, with the values that reach it, and remembers the answers."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.kinds import Kind, kind_of_node
from ..graph.nodes import Graph, Node, Value
from ..graph.serialize import needed
from ..options import Progress
from ..runtimes.failures import CannotLoad, Rejected
from .answer import Failure
from .judge import Judge
from .probes import Cutter, Known, reads, used_outputs


class Kinds:
    def __init__(self, judge: Judge, progress: Progress) -> None:
        self._judge, self._progress = judge, progress
        self._asked: set[tuple[Kind, str]] = set()  # with the name of the inputs
        self.failed: dict[Kind, Failure] = {}
        self._doubtful: dict[Kind, Failure] = {}
        self.suspects: set[ir.Node] = (
            set()
        )  # nodes of the original that have failed; what they become speaks for its kind

    def doubtful_among(self, present: Collection[Kind]) -> dict[Kind, Failure]:
        """The kinds that failed only with dynamic sizes, perhaps because a part cannot say how its sizes relate."""
        return {kind: failure for kind, failure in self._doubtful.items() if kind in present}

    def try_new(self, cutter: Cutter, known: Known, inputs: str, present: Collection[Kind]) -> dict[Kind, Failure]:
        """Asks about the kinds that have not met these inputs yet, and gives the failures among those `present`."""
        self._try(cutter, cutter.nodes, known, inputs)
        return {kind: failure for kind, failure in self.failed.items() if kind in present}

    def _has_failed(self, node: Node) -> bool:
        return (kind := kind_of_node(node)) in self.failed or kind in self._doubtful

    def _is_new(self, node: Node, inputs: str) -> bool:
        kind = kind_of_node(node)
        return node.op_type != "Constant" and (kind, inputs) not in self._asked and kind not in self.failed

    def _try(self, cutter: Cutter, nodes: Sequence[Node], known: Known, inputs: str) -> None:
        in_turn = [*reversed(nodes), *(node for node in reversed(nodes) if node.source in self.suspects)]
        firsts = {kind_of_node(node): node for node in in_turn if self._is_new(node, inputs)}
        chosen = {*firsts.values(), *(node for node in nodes if node.subgraphs)}
        parts = {node: cutter.with_sizes([node]) for node in nodes if node in chosen}
        outside = [value for node in chosen for value in reads(node) if node.subgraphs]
        try:
            known = cutter.traced(
                nodes, [*outside, *(it for part in parts.values() for it in cutter.inputs_of(part))], known
            )
        except (CannotLoad, Rejected):  # as in a branch that these inputs do not take
            return
        for done, (node, part) in enumerate(parts.items()):
            self._progress(f"asking {self._judge.runtime.name}", done, len(parts))
            failures = len(self.failed)
            for graph in node.subgraphs:
                inner = {**known, **_first_inputs(node, graph, known)}
                self._try(cutter, needed(graph.nodes, set(graph.outputs)), inner, inputs)
            # The answer would be about a node inside it or before it. Once that is mended, this one has its turn.
            if len(self.failed) > failures or any(map(self._has_failed, part[:-1])):
                continue
            if self._is_new(node, inputs):
                self._asked.add((kind := kind_of_node(node), inputs))
                if failure := self._judge.probe(cutter.probe(part, used_outputs(node), known)):
                    is_dynamic = any(it.count is None for it in cutter.inputs_of(part))
                    may_be_the_cut = is_dynamic and len(cutter.inputs_of(part)) > 1 and not failure.difference
                    if may_be_the_cut and not self._judge.probe(cutter.probe(part, used_outputs(node), known, True)):
                        self._doubtful[kind] = failure
                    else:
                        self.failed[kind] = failure


def _first_inputs(node: Node, body: Graph, known: Known) -> dict[Value, Any]:
    """What the body of a Loop or a Scan gets in its first iteration."""
    given = [value and known.get(value, value.constant()) for value in node.inputs]
    if node.op_type == "Loop":
        counter, going = (np.ones([1] * len(value.shape or ()), value.dtype) for value in body.inputs[:2])
        given[:2] = np.zeros_like(counter), going
    elif node.op_type == "Scan":
        count = node.attributes["num_scan_inputs"]
        axes = node.attributes.get("scan_input_axes") or [0] * count
        given[-count:] = [np.asarray(np.take(np.asarray(array), 0, axis)) for array, axis in zip(given[-count:], axes)]
    return dict(zip(body.inputs, given))
