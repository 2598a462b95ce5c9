"""Lowers the opset and the IR version to what the runtime takes, and tries other opsets where nothing else helps."""

from collections.abc import Iterator
from dataclasses import replace

from ...authoring.choices import Choices
from ...authoring.lowering import MANY_NODES
from ...bisection import first_failing
from ...opsets.versions import OLDEST_OPSET, WELL_TRODDEN_OPSETS
from ...reasons import NeedsOpset
from ..answers import Refused, Wrong
from ..candidate import Attempt, Candidate, Context, Proposal, Repair, afresh
from ..oracle import Oracle
from ..probes import tiny


def newest_taken(oracle: Oracle, at_most: int) -> int:
    """`at_most` too if the runtime refuses the tiny model at every opset, which then is not about opsets."""
    if oracle.runtime.opset:
        return min(oracle.runtime.opset, at_most)
    if not _refuses(oracle, at_most):
        return at_most
    taken = next(
        (it for it in sorted(WELL_TRODDEN_OPSETS, reverse=True) if it < at_most and not _refuses(oracle, it)), None
    )
    opsets = range(taken or OLDEST_OPSET, at_most)
    refused = first_failing(len(opsets), lambda position: _refuses(oracle, opsets[position]))
    return opsets[refused - 1] if refused else at_most


def _refuses(oracle: Oracle, opset: int, ir_version: int | None = None) -> bool:
    return all(isinstance(oracle.ask_one(tiny(it, opset, ir_version)), Refused) for it in ("Relu", "Add"))


def conflict(best: Candidate, context: Context) -> str:
    """What to say if the user has fixed an opset that the runtime does not take."""
    newest = newest_taken(context.oracle, best.plan.newest_opset)
    if newest >= best.plan.opset:
        return ""
    if context.options.keep_opset:
        return f"it takes no opset above {newest}; drop --keep-opset"
    return f"it takes no opset above {newest}; pass that" if context.options.opset else ""


def one_that_it_takes(best: Candidate, context: Context) -> Iterator[Proposal]:
    if best.fault is None or conflict(best, context):
        return
    plan, newest = best.plan, newest_taken(context.oracle, best.plan.newest_opset)
    ir_version = best.attempt.transformed.draft.skeleton.ir_version
    if newest < plan.opset:
        yield Proposal(plan.lowered(newest), [Repair("the opset", best.fault.words, f"opset {newest}")])
    elif (
        not plan.oldest_ir
        and _refuses(context.oracle, plan.opset, ir_version)
        and not _refuses(context.oracle, plan.opset)
    ):
        remedy = f"the oldest that opset {plan.opset} allows"
        yield Proposal(plan.lowered(newest), [Repair("the IR version", best.fault.words, remedy)])


def older_ones(best: Candidate, context: Context) -> Iterator[Proposal]:
    """A runtime knows the operators of a much used opset best."""
    if best.fault is None or context.options.opset or context.options.keep_opset:
        return
    for opset in (it for it in WELL_TRODDEN_OPSETS if it < best.plan.opset):
        plan = replace(best.plan.lowered(opset), newest_opset=opset, choices=Choices(), axis_names=None)
        yield Proposal(plan, [Repair("the opset", best.fault.words, f"opset {opset}")], starts_over=True)


def a_newer_one_in_half(best: Candidate, context: Context) -> Iterator[Proposal]:
    """An operator that is spelled out rounds to float16 after each of its nodes, where its own kernel rounds once."""
    if not isinstance(best.fault, Wrong) or context.oracle.runtime.precision != "float16":
        return
    newest = newest_taken(context.oracle, best.plan.newest_opset)
    for opset in sorted(it for it in WELL_TRODDEN_OPSETS if best.plan.opset < it <= newest and best.plan.may_take(it)):
        plan = best.plan.at_opset(NeedsOpset("a form with fewer roundings", opset))
        proposal = afresh(best, plan, Repair("the opset", best.fault.words, f"opset {opset}"))
        attempt = context.attempt(proposal.plan)
        if not attempt.transformed.is_blocked and _nodes_in(attempt) + MANY_NODES <= _nodes_in(best.attempt):
            yield proposal
            return


def _nodes_in(attempt: Attempt) -> int:
    return sum(len(names) for signature, names in attempt.sources.items() if signature.op_type != "Constant")
