"""Writes the nodes whose sizes depend on data, as behind a detector's NMS, with fixed sizes."""

from collections.abc import Iterator
from dataclasses import replace

from ...graph.traits import SELECTORS
from ...graph.traversal import label
from ...passes.data_sizes import stretches
from ..candidate import Candidate, Context, Proposal, Repair
from . import opset
from .signatures import Survey

_REMEDY = "a padded form with fixed sizes inside"
_SHORT = 3  # nodes; the operators of such a stretch have forms of their own, which are tried first


def where_they_fail_alone(best: Candidate, context: Context) -> Iterator[Proposal]:
    """Node by node, a runtime that lacks these operators would only get others whose sizes depend on data."""
    run = context.run_of(best)
    if best.fault is None or run is None or best.plan.fixes_data_sizes is not None or opset.conflict(best, context):
        return
    long = [it for it in stretches(best.attempt.transformed.first.legalized) if len(it) > _SHORT]
    faults = Survey(best.attempt, run, best, context).faults() if long else {}
    names = {label(node) for stretch in long for node in stretch}
    for signature, words in faults.items():
        if signature.op_type in SELECTORS and not names.isdisjoint(best.attempt.sources[signature]):
            yield from _fixed(best, context, words)
            return


def the_other_way(best: Candidate, context: Context) -> Iterator[Proposal]:
    if best.fault and best.plan.fixes_data_sizes:
        plan = replace(best.plan, fixes_data_sizes=False)
        yield Proposal(plan, [repair for repair in best.repairs if repair.remedy != _REMEDY], starts_over=True)
    elif best.fault and best.plan.fixes_data_sizes is None and stretches(best.attempt.transformed.first.legalized):
        yield from _fixed(best, context, best.fault.words)


def _fixed(best: Candidate, context: Context, words: str) -> Iterator[Proposal]:
    plan = replace(best.plan, fixes_data_sizes=True)
    result = context.attempt(plan)
    if not result.transformed.is_blocked and not result.has_the_nodes_of(best.attempt):
        yield Proposal(plan, [Repair("the sizes that depend on data", words, _REMEDY)])
