"""Runs the branch of an If that the inputs do not take, since a runtime may load it and fail only when it gets there.

The model up to the If runs twice, with the condition as an input: as it was, and then negated. Only a fault in the
second run counts, because one in the first is the probe's own.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...graph.nodes import Node
from ...graph.parts import results_of
from ...graph.serialize import needed
from ...graph.signature import signature_of
from ...graph.traversal import label
from ...record import Unchecked
from ...runtimes.failures import CannotLoad, Rejected
from ..answers import OUT_OF_BUDGET, Answer, Fault, Refused, Wrong
from ..candidate import Candidate, Context, Proposal, avoiding, for_values
from ..outcome import Outcome, Unmended
from ..probes import Probe


def right_in_both(best: Candidate, context: Context) -> Iterator[Proposal]:
    for node, answer in context.learned(best, "branches", _answers).items():
        signature = signature_of(node)
        known = best.plan.choices.avoided.get(signature)
        if (fault := _fault(answer)) and not (known and known.is_firm):
            yield for_values(avoiding(best.attempt, {signature: fault.words}, context.oracle.name, is_firm=True))


def with_what_is_left(outcome: Outcome, best: Candidate, context: Context) -> Outcome:
    for node, answer in context.learned(best, "branches", _answers).items():
        if fault := _fault(answer):
            return replace(outcome, unmended=Unmended(fault, node))
        if answer is OUT_OF_BUDGET:
            doubt = Unchecked(f"the other branch of {label(node.source)} in {outcome.name}", OUT_OF_BUDGET.why)
            outcome = replace(outcome, unchecked=[*outcome.unchecked, doubt])
    return outcome


def _fault(answer: Answer) -> Fault | None:
    if isinstance(answer, Refused | Wrong) and answer.feed:
        return replace(answer, words=f"in the branch that the inputs do not take, {answer.words}")
    return None


def _answers(best: Candidate, context: Context) -> dict[Node, Answer]:
    ifs = [node for node in best.attempt.cutter.nodes if node.op_type == "If" and context.oracle.runtime.computes]
    return {node: context.oracle.ask_one(probe) for node in ifs if (probe := _probe(node, best, context))}


def _probe(node: Node, best: Candidate, context: Context) -> Probe | None:
    """None for a condition that follows from sizes, since the other branch is not meant for these."""
    cutter, run, condition = best.attempt.cutter, context.run_of(best), node.inputs[0]
    if run is None or condition is None or condition.is_stored or condition in cutter.sizes:
        return None
    nodes = needed([it for it in cutter.nodes if condition not in it.outputs], set(results_of(node)))
    try:
        known = cutter.traced(cutter.nodes, cutter.inputs_of(nodes), cutter.fed(run.feeds))
    except (CannotLoad, Rejected):
        return None
    negated = {**known, condition: np.asarray(~known[condition])}
    return replace(cutter.probe(nodes, results_of(node), known, negated), is_hard=True)
