"""Gives other forms to the nodes that an accelerator leaves to the CPU.

A form counts only if all its nodes are on the accelerator, since each change of device costs a copy and a wait.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...graph.nodes import Node, Value
from ...graph.parts import reads
from ...graph.signature import Signature, signature_of
from ..answers import FellBack, Refused
from ..candidate import Attempt, Candidate, Context, Proposal, avoiding
from .signatures import avoiding_all_that_fail

_WHY = "it leaves this node to the CPU"
_MOST_SINGLY = 6


def on_the_accelerator(best: Candidate, context: Context) -> Iterator[Proposal]:
    """First all that fall back alone. Then one at a time: a form may spoil the values, or a neighbour be the cause."""
    if not best.on_the_cpu:
        return
    together = avoiding_all_that_fail(best, context, cpu_is_a_fault=True)
    if together and _moves_something(together, best, context):
        yield together
    on_data = (node for node in nodes_on_the_cpu(best) if node.outputs[0] not in best.attempt.cutter.sizes)
    left: dict[Signature, None] = dict.fromkeys(map(signature_of, on_data))
    for signature in [it for it in left if it not in best.plan.choices.avoided][:_MOST_SINGLY]:
        proposal = avoiding(best.attempt, {signature: _WHY}, context.oracle.name)
        if _moves_something(proposal, best, context):
            yield proposal


def may_be_better(attempt: Attempt, files: Sequence[Path], best: Candidate, context: Context) -> bool:
    """Loading a file shows its placement, at much less cost than a verdict."""
    answer = context.oracle.ask_placement(files[-1], attempt.transformed.draft)
    if isinstance(answer, Refused):  # which may be mended
        return not answer.is_a_hang
    return cost(Candidate(attempt, files, FellBack(nodes=answer))) < cost(best)


def cost(candidate: Candidate) -> tuple[int, int]:
    """Fewer nodes on the CPU are better, and then fewer partitions."""
    return len(candidate.on_the_cpu), partitions(candidate) if candidate.on_the_cpu else 1


def partitions(candidate: Candidate) -> int:
    """How often the accelerator has to start: the most separate stretches that it has on any path."""
    on_the_cpu, starts = set(nodes_on_the_cpu(candidate)), dict[Value, int]()
    for node in candidate.attempt.cutter.nodes:
        before = [it for it in reads(node) if not it.is_constant]
        if node in on_the_cpu:
            count = max((starts.get(it, 0) for it in before), default=0)
        else:
            is_new = {it: it.producer is None or it.producer in on_the_cpu for it in before}
            count = max((starts.get(it, 0) + is_new[it] for it in before), default=0)
        starts |= dict.fromkeys(node.outputs, count)
    return max(starts.values(), default=0)


def nodes_on_the_cpu(candidate: Candidate) -> list[Node]:
    """A runtime puts its own words around a node's name, as in `name#2 (Div)`. One without a name is `(Div)`."""
    names = candidate.verdict.ruled_out if isinstance(candidate.verdict, Refused) else candidate.on_the_cpu
    said = {*names, *(re.split(r"#\d| \(", it)[0] for it in names)}
    protos, cutter = candidate.attempt.transformed.draft.skeleton.graph.node, candidate.attempt.cutter
    results = {name for proto in protos if (proto.name or f"({proto.op_type})") in said for name in proto.output}
    return [node for node in cutter.nodes if any(cutter.names.get(value) in results for value in node.outputs)]


def _moves_something(proposal: Proposal, best: Candidate, context: Context) -> bool:
    attempt = context.attempt(proposal.plan)
    return not attempt.transformed.is_blocked and not attempt.has_the_nodes_of(best.attempt)
