"""Looks for a fault that quantisation hides.

Where activations are rounded, any two runtimes differ by a few percent, and so would one that swaps Gelu for its
approximation. With every rounded value given as an input, the float nodes in between have to be exact.
"""

import numpy as np

from ..check.hazards import rounds_activations
from ..graph.attributes import attributes_of
from ..graph.nodes import RANDOM, Node
from ..runtimes.failures import CannotLoad, Rejected
from .answer import Culprit, Failure
from .bisection import smallest_failure
from .judge import Judge
from .probes import Cutter, Known, reads, used_outputs


class FloatPart:
    """The nodes that compute in float32 and take no part in a rounding."""

    def __init__(self, judge: Judge, cutter: Cutter, known: Known) -> None:
        self._judge, self._cutter, self._known = judge, cutter, known
        self._nodes = cutter.with_sizes([node for node in cutter.nodes if self._is_smooth(node)])

    def _is_smooth(self, node: Node) -> bool:
        if node.subgraphs or node.op_type in (*RANDOM, "Constant") or node.outputs[0] in self._cutter.sizes:
            return False
        data = [it for it in (*reads(node), *node.outputs) if not it.is_stored and it not in self._cutter.sizes]
        rounds = rounds_activations(node.source.op_type, attributes_of(node.source) if node.source.domain else {})
        return not rounds and all(it.dtype == np.float32 for it in data)

    def difference(self) -> Failure | None:
        """None too if the runtime refuses so many loose ends, which says nothing about the model."""
        cutter, inside = self._cutter, {value for node in self._nodes for value in reads(node)}
        ends = [it for node in self._nodes for it in used_outputs(node) if it not in inside and it not in cutter.sizes]
        try:
            self._known = cutter.traced(cutter.nodes, cutter.inputs_of(self._nodes), self._known)
        except (CannotLoad, Rejected):
            return None
        failure = self._judge.probe(cutter.probe(self._nodes, ends, self._known, static=True)) if ends else None
        return failure if failure and failure.difference else None

    def smallest(self, difference: Failure) -> tuple[list[Node], Culprit]:
        return smallest_failure(self._judge, self._cutter, self._known, difference, self._nodes)
