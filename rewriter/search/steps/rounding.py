"""Looks for a fault that quantisation hides.

Where activations are rounded, any two runtimes differ by a few percent, and so would one that swaps Gelu for its
approximation. With every rounded value given as an input, the float nodes in between have to be exact.
"""

from collections.abc import Iterator

import numpy as np

from ...check.allowances import Allowance
from ...check.ancestry import rounds_activations
from ...graph.nodes import RANDOM, Node
from ...graph.parts import reads, results_of
from ...runtimes.failures import CannotLoad, Rejected
from ..answers import Right, Wrong
from ..candidate import Attempt, Candidate, Context, Proposal, for_values
from ..locating import Locator
from ..probes import Cutter
from .part import forms_for

_FOR_ROUNDING = {Allowance.OUTPUT_SPREAD.label, Allowance.QUANTISED_STEP.label, Allowance.UNDECIDED_INPUT.label}


def exact_between_roundings(best: Candidate, context: Context) -> Iterator[Proposal]:
    was_excused = isinstance(best.verdict, Right) and any(it.name in _FOR_ROUNDING for it in best.verdict.allowed)
    if not was_excused or not context.yardstick.judge.is_quantised:
        return
    locator = _of_a_difference(best.attempt, best, context)
    if locator and (part := locator.smallest()):
        for proposal in forms_for(part, best, context):
            if _of_a_difference(context.attempt(proposal.plan), best, context) is None:
                yield for_values(proposal)


def _of_a_difference(attempt: Attempt, best: Candidate, context: Context) -> Locator | None:
    """None too if the runtime refuses so many loose ends, which says nothing about the model."""
    cutter, run = attempt.cutter, context.run_of(best)
    nodes = cutter.with_sizes([node for node in cutter.nodes if _is_smooth(node, cutter)])
    inside = {value for node in nodes for value in reads(node)}
    ends = [it for node in nodes for it in results_of(node) if it not in inside and it not in cutter.sizes]
    if run is None or not ends:
        return None
    try:
        known = cutter.traced(cutter.nodes, cutter.inputs_of(nodes), cutter.fed(run.feeds))
    except (CannotLoad, Rejected):
        return None
    answer = context.oracle.ask_one(cutter.probe(nodes, ends, known, static=True))
    return Locator(context.oracle, cutter, [known], answer, nodes) if isinstance(answer, Wrong) else None


def _is_smooth(node: Node, cutter: Cutter) -> bool:
    """Whether it computes in float32, and takes no part in a rounding."""
    if node.subgraphs or node.op_type in (*RANDOM, "Constant") or node.outputs[0] in cutter.sizes:
        return False
    data = [it for it in (*reads(node), *node.outputs) if not it.is_stored and it not in cutter.sizes]
    return not rounds_activations(node.source) and all(it.dtype == np.float32 for it in data)
