"""Keeps the whole model to the types and ranks that an accelerator has, where no node can change them alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...authoring.restrictions import with_shapes
from ...graph.signature import signature_of
from ...graph.target import WHOLE_IN, Runtime, Target
from ...graph.traits import COMPARISONS, ELEMENTWISE, MOVERS
from ..candidate import Candidate, Context, Proposal, Repair, afresh
from .placement import nodes_on_the_cpu

_USUAL_RANK = 4


def to_a_plain_graph(best: Candidate, context: Context) -> Iterator[Proposal]:
    """Comes before any probe. A converter with few axes fails on most nodes that have more, and is slow to say so."""
    limit, plan = context.oracle.runtime.max_rank, best.plan
    if limit is None or best.fault is None or (plan.optimize and plan.target.max_rank):
        return
    least = max(limit, _rank_of_the_interface(best))
    for most in (least, least + 1):  # a convolution of volumes needs five
        other = replace(plan, optimize=True, target=with_shapes(plan.target, False, most))
        if not (attempt := context.attempt(other)).transformed.is_blocked:
            repair = Repair("the graph", best.fault.words, f"a clean-up, on at most {most} axes")
            yield Proposal(other, [] if attempt.has_the_nodes_of(best.attempt) else [repair])
            return


def to_floats_without_comparisons(best: Candidate, context: Context) -> Iterator[Proposal]:
    """A runtime that cannot compare two floats has no truth values, and no form of a single node avoids those."""
    plan, runtime = best.plan, context.oracle.runtime
    if best.fault is None or not runtime.stand_in or plan.target.floats_up_to:
        return
    failing = (it for it in best.attempt.sources if it.op_type in COMPARISONS and it in plan.choices.avoided)
    if any(it.inputs[0] and it.inputs[0].dtype == np.float32 for it in failing):
        target, repair = _in_floats(plan.target, runtime, best.fault.words)
        yield Proposal(replace(plan, target=target), [repair])


def to_int32_if_int64_falls_back(best: Candidate, context: Context) -> Iterator[Proposal]:
    """Under --no-fallback. Other forms of single nodes would only add more arithmetic on positions."""
    if best.fault is None or not _may_take_int32(best, context):
        return
    plain = (node for node in nodes_on_the_cpu(best) if node.op_type in ELEMENTWISE | MOVERS)
    if any(node.outputs[0].dtype == np.int64 for node in plain):
        target, repair = _in_int32(best.plan.target, best.fault.words)
        proposal = afresh(best, replace(best.plan, target=target, optimize=True), repair)  # for the casts that cancel
        if not context.attempt(proposal.plan).transformed.is_blocked:
            yield proposal


def _may_take_int32(best: Candidate, context: Context) -> bool:
    return context.oracle.runtime.integer_bits == 32 and "int64" not in best.plan.target.without_types


def _in_int32(target: Target, words: str) -> tuple[Target, Repair]:
    narrow = replace(target, without_types=[*target.without_types, "int64"])
    return narrow, Repair("int64", words, "int32, in which the runtime computes it anyway")


def _in_floats(target: Target, runtime: Runtime, words: str) -> tuple[Target, Repair]:
    floating = replace(target, floats_up_to=WHOLE_IN[runtime.precision])
    return floating, Repair("truth values and integers", words, "float arithmetic")


def to_its_types(best: Candidate, context: Context) -> Iterator[Proposal]:
    """int32 or floats for the whole model, where the runtime has too few kernels for the types that it is in."""
    runtime, target = context.oracle.runtime, best.plan.target
    if not runtime.stand_in or not (best.fault or best.on_the_cpu):
        return
    words = best.fault.words if best.fault else "it leaves nodes to the CPU"
    if _may_take_int32(best, context) and _computes_in(best, np.int64):
        narrow, repair = _in_int32(target, words)
        yield afresh(best, replace(best.plan, target=narrow), repair)
    may_take_floats = not target.floats_up_to and (best.fault or best.plan.floats_for_placement is None)
    if may_take_floats and _computes_in(best, np.bool_, np.int32, np.int64):
        floating, repair = _in_floats(target, runtime, words)
        yield afresh(best, replace(best.plan, target=floating, floats_for_placement=not best.fault), repair)


def to_fewer_axes(best: Candidate, context: Context) -> Iterator[Proposal]:
    """For a node on many axes that fails or falls back. Its neighbours have to go around those axes too."""
    if not context.oracle.runtime.stand_in:
        return
    avoided, plan, cutter = best.plan.choices.avoided, best.plan, best.attempt.cutter
    left = [*nodes_on_the_cpu(best), *(it for it in cutter.nodes if signature_of(it) in avoided)]
    left = [node for node in left if node.outputs[0] not in cutter.sizes]
    rank = max((len(it.shape or ()) for node in left for it in (*node.inputs, *node.outputs) if it), default=0)
    words = best.fault.words if best.fault else "it leaves nodes to the CPU"
    least = max(_USUAL_RANK, _rank_of_the_interface(best))
    for most in range(least, min(rank, plan.target.max_rank or rank)):
        other = replace(plan, target=with_shapes(plan.target, False, most))
        if not context.attempt(other).transformed.is_blocked:
            yield Proposal(other, [Repair("the values of many axes", words, f"at most {most} axes")])
            return


def _rank_of_the_interface(best: Candidate) -> int:
    graph = best.attempt.transformed.first.legalized.graph
    return max(len(it.shape or ()) for it in (*graph.inputs, *graph.outputs))


def _computes_in(best: Candidate, *dtypes: type) -> bool:
    """In the result, or else in the first forms of the nodes that were avoided."""
    nodes = best.attempt.transformed.sweeps[-1].nodes
    has_them = any(value.dtype in dtypes for node in nodes for value in node.outputs if value.dtype)
    return has_them or any(it and it.dtype in dtypes for avoided in best.plan.choices.avoided for it in avoided.inputs)
