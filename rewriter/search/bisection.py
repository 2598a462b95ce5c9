"""Finds the smallest run of nodes that the runtime fails on, given that it fails on the whole model."""

import bisect
from collections.abc import Sequence
from dataclasses import replace

from ..check.outputs import OutputJudge
from ..graph.nodes import Node, Value
from ..graph.serialize import needed
from ..runtimes.failures import CannotLoad, Rejected
from .answer import Culprit, Failure
from .judge import Judge
from .probes import Cutter, Known, Probe, reads, used_outputs


def smallest_failure(
    judge: Judge, cutter: Cutter, known: Known, whole: Failure, among: Sequence[Node] = ()
) -> tuple[list[Node], Culprit]:
    """The nodes of that part, and the last of them as the culprit. No nodes if no part fails like the `whole`."""
    nodes = [
        node
        for node in among or cutter.nodes
        if node.op_type != "Constant" and not all(it in known for it in node.outputs)
    ]
    # Errors pile up in a long part, and a value in the middle of a model need not be as exact as its outputs.
    outputs = OutputJudge(replace(judge.outputs.tolerance, has_floor=True), judge.outputs.is_quantised)
    last_read = {value: position for position, node in enumerate(nodes) for value in reads(node)}
    last_read |= dict.fromkeys(cutter.outputs, len(nodes))

    def tried(part: Sequence[Node], results: Sequence[Value]) -> tuple[Probe, Failure] | None:
        part = cutter.with_sizes(needed(part, set(results)))
        try:
            probe = cutter.probe(part, results, cutter.traced(nodes, cutter.inputs_of(part), known))
        except (CannotLoad, Rejected):
            return None
        failure = judge.probe(probe, outputs)
        return (probe, failure) if failure and (whole.difference or not failure.difference) else None

    def open_ends(end: int) -> list[Value]:
        """The values that are made up to that node and needed after it, but for sizes, which runtimes fold."""
        made = [it for node in nodes[:end] for it in used_outputs(node) if last_read.get(it, len(nodes)) > end]
        return [it for it in made if it not in cutter.sizes and it.dtype is not None] + used_outputs(nodes[end])

    def prefix_fails(end: int) -> bool:
        while end and nodes[end].outputs[0] in cutter.sizes and end < len(nodes) - 1:
            end -= 1
        return tried(nodes[: end + 1], open_ends(end)) is not None

    end = bisect.bisect_left(range(len(nodes)), True, key=prefix_fails)
    if end == len(nodes):
        return [], Culprit(None, whole)
    results = used_outputs(nodes[end])
    if not (found := tried(nodes[: end + 1], results)):
        results = open_ends(end)
        found = tried(nodes[: end + 1], results)
    behind = [node for node in needed(nodes[: end + 1], set(results)) if node.outputs[0] not in cutter.sizes] or [
        nodes[end]
    ]
    length = 1 + bisect.bisect_left(range(1, len(behind)), True, key=lambda n: tried(behind[-n:], results) is not None)
    if length < len(behind):
        found = tried(behind[-length:], results)
    if found is None:
        return [], Culprit(None, whole)
    part = needed(behind[-length:], set(results))
    return part, Culprit(nodes[end], found[1], found[0].model, found[0].feed)
