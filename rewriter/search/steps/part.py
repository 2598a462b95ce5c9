"""Where each node is right alone and the model is not, those of the smallest failing part get other forms in turn."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...graph.nodes import Node
from ...graph.parts import reads
from ...graph.signature import signature_of
from ...graph.traversal import label
from ..answers import Refused
from ..candidate import Attempt, Candidate, Context, Proposal, Repair, avoiding
from ..locating import FailingPart, failing_part

_IN_THE_PART, _BEFORE_IT = 8, 4  # signatures whose other forms are tried


def other_forms(best: Candidate, context: Context) -> Iterator[Proposal]:
    yield from _without_the_named_operator(best, context)
    if best.fault and (part := failing_part(best, context)):
        yield from forms_for(part, best, context)


def _without_the_named_operator(best: Candidate, context: Context) -> Iterator[Proposal]:
    """A converter that gives up on a node among its neighbours may name only its operator, as in `ONNX_MAXUNPOOL`.

    For a hang the target names the suspects, since each step of a bisection would be another wait.
    """
    if not isinstance(best.fault, Refused):
        return
    said, avoided = set(re.findall(r"(?<=ONNX_)[A-Z0-9]+", best.fault.words)), best.plan.choices.avoided
    if best.fault.is_a_hang:
        said.update(map(str.upper, best.plan.target.hangs_around))
    named = [it for it in best.attempt.sources if it.op_type.upper() in said and it not in avoided]
    if named:
        proposal = avoiding(best.attempt, dict.fromkeys(named, best.fault.words), context.oracle.name)
        attempt = context.attempt(proposal.plan)
        if not attempt.transformed.is_blocked and not attempt.has_the_nodes_of(best.attempt):
            yield proposal


def forms_for(part: FailingPart, best: Candidate, context: Context) -> Iterator[Proposal]:
    """First for its own nodes, from the last. Then for the nodes that feed it, and for those of the original.

    One that the target is slow at goes before the rest, since that repair is the cheapest to run.
    A node that only computes from sizes and constants is one of its own if the runtime names its operator.
    """
    said = set(re.findall(r"\w+", part.fault.words))
    of_sizes = [it for it in best.attempt.cutter.with_sizes(part.nodes) if it not in part.nodes and it.op_type in said]
    own = [*reversed(of_sizes), *reversed(part.nodes)]
    feeding = [value.producer for node in own for value in reads(node) if value.producer and not value.is_stored]
    slow_first = sorted(own, key=lambda it: it.op_type not in best.plan.target.slow_at)
    yield from _avoiding_each(slow_first, _IN_THE_PART, part, best, context)
    yield from _other_rules(own, part, best, context)
    yield from _avoiding_each([it for it in feeding if it not in own], _BEFORE_IT, part, best, context)


def _avoiding_each(
    nodes: Sequence[Node], most: int, part: FailingPart, best: Candidate, context: Context
) -> Iterator[Proposal]:
    avoided = best.plan.choices.avoided
    signatures = [it for it in dict.fromkeys(map(signature_of, nodes)) if not (it in avoided and avoided[it].is_firm)]
    for signature in signatures[:most]:
        first = avoiding(best.attempt, {signature: part.fault.words}, context.oracle.name, True)
        failed_at = [label(it.source) for it in nodes if signature_of(it) == signature]
        proposal: Proposal | None = replace(first, repairs=[replace(it, failed_at=failed_at) for it in first.repairs])
        while proposal and not (attempt := context.attempt(proposal.plan)).transformed.is_blocked:
            if attempt.has_the_nodes_of(best.attempt):
                break
            yield proposal
            proposal = _without_its_kin(proposal, attempt, signature.op_type)


def _other_rules(nodes: Sequence[Node], part: FailingPart, best: Candidate, context: Context) -> Iterator[Proposal]:
    """The search never ends on a node of its own making while the original node has another form."""
    rewrites = best.attempt.transformed.first.legalized.rewrites
    for source in list(dict.fromkeys(node.source for node in nodes if node.source in rewrites))[:_BEFORE_IT]:
        plan, rewrite = best.plan, rewrites.get(source)
        while rewrite and not rewrite.members and not plan.choices.passes_over(rewrite.call.operator, rewrite.rule):
            operator = rewrite.call.operator
            plan = replace(plan, choices=plan.choices.passing_over(operator, rewrite.rule))
            result = context.attempt(plan).transformed
            rewrite = next(
                (it for it in result.first.legalized.rewrites.values() if label(it.node) == label(source)), None
            )
            if rewrite is None or result.is_blocked:
                break
            same = [label(node) for node, it in rewrites.items() if it.call.operator == operator]
            yield Proposal(plan, [Repair(operator, part.fault.words, nodes=same)])


def _without_its_kin(proposal: Proposal, attempt: Attempt, op_type: str) -> Proposal | None:
    """Where the operator only got a plainer form that is known to fail as well, the next form spells it out."""
    choices = proposal.plan.choices
    kin = {
        signature: replace(avoidance, is_firm=True)
        for signature, avoidance in choices.avoided.items()
        if signature.op_type == op_type and not avoidance.is_firm
    }
    if kin.keys().isdisjoint(attempt.sources):
        return None
    return replace(proposal, plan=replace(proposal.plan, choices=choices.avoiding(kin)))
