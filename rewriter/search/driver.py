"""The search. There is one best candidate; steps propose other plans, and it gives way only to a better one.

Better means right; or, of two that fail, failing later; or, of two that are right, right on more values and then with
fewer nodes on the CPU. So a model that is right at once is not touched, and a step can do no harm.
"""

import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..check.yardstick import Yardstick
from ..graph.nodes import Node
from ..graph.signature import signature_of
from ..options import Options
from ..passes.plan import Plan
from ..record import Unchecked
from .answers import Refused, Right, Unknown, Wrong
from .candidate import Attempt, Candidate, Context, Proposal, Repair, Step
from .locating import failing_part, gets_past, locator_for
from .oracle import Oracle, work_of
from .outcome import Outcome, Unmended
from .start import Started
from .steps import (
    branches,
    data_sizes,
    declarations,
    hard_values,
    narrowing,
    opset,
    part,
    placement,
    restarts,
    rounding,
    signatures,
)

# These avoid what the runtime is known to fail on, so they are always followed.
SETTLING: Sequence[Step] = (
    opset.one_that_it_takes,
    narrowing.to_a_plain_graph,
    narrowing.to_int32_if_int64_falls_back,
    declarations.plainer_if_blamed,
    data_sizes.where_they_fail_alone,
    signatures.that_fail_alone,
    narrowing.to_floats_without_comparisons,
)
# Each is tried on a candidate that fails, and kept if it gets further.
MENDING: Sequence[Step] = (
    narrowing.to_fewer_axes,
    declarations.plainer_if_refused,
    signatures.that_fail_when_dynamic,
    opset.a_newer_one_in_half,
    part.other_forms,
    declarations.plainer_if_wrong,
)
# Each is mended in turn, and kept only if it ends right.
RESTARTING: Sequence[Step] = (
    narrowing.to_its_types,
    restarts.without_vendor_nodes,
    data_sizes.the_other_way,
    restarts.cleaned_up,
    opset.older_ones,
)
POLISHING: Sequence[Step] = (
    branches.right_in_both,
    rounding.exact_between_roundings,
    hard_values.right_on_them,
    placement.on_the_accelerator,
    narrowing.to_fewer_axes,
    narrowing.to_its_types,
)

_FOR_POLISHING, _FOR_THE_MESSAGE = 0.5, 0.15  # shares of the budget that are there whatever went before
_FOR_NOISE = 15  # units of work: enough for a tie in a small model, and soon spent on a large one


def search(
    first: Attempt,
    files: Sequence[Path],
    started: Started,
    yardstick: Yardstick,
    options: Options,
    attempt: Callable[[Plan], Attempt],
    stage: Callable[[Attempt], Sequence[Path]],
) -> tuple[Candidate, Outcome]:
    """`attempt` runs the passes for a plan, and `stage` saves their result in a folder of its own."""
    oracle = Oracle(started, files[-1].parent, options, _work_of(first))
    try:
        return _Driver(oracle, yardstick, options, attempt, stage).search(first, files)
    finally:
        oracle.close()


def _work_of(attempt: Attempt) -> float:
    return work_of(len(attempt.transformed.sweeps[-1].nodes), attempt.transformed.draft.nbytes)


class _Driver:
    def __init__(
        self,
        oracle: Oracle,
        yardstick: Yardstick,
        options: Options,
        attempt: Callable[[Plan], Attempt],
        stage: Callable[[Attempt], Sequence[Path]],
    ) -> None:
        self._oracle, self._yardstick, self._run_passes, self._stage = oracle, yardstick, attempt, stage
        self._context = Context(oracle, yardstick, options, self._attempt)
        self._last: tuple[Plan, Attempt] | None = None

    def search(self, first: Attempt, files: Sequence[Path]) -> tuple[Candidate, Outcome]:
        self._first_files = files
        best = self._confirmed(self._improved(self._judged(first, files, ())))
        return best, self._outcome(best)

    def _improved(self, candidate: Candidate) -> Candidate:
        best = self._mended(candidate)
        if best.fault and best.files:
            best = self._climbed(best, RESTARTING, self._mended, _is_right)
        if isinstance(best.verdict, Right):
            self._oracle.reserve(_FOR_POLISHING)
            best = self._climbed(best, POLISHING, self._mended, _is_more_polished)
        return best

    def _confirmed(self, best: Candidate) -> Candidate:
        """If a further process disagrees, the search goes on, and the oracle then asks several about each file."""
        if not isinstance(best.verdict, Right):
            return best
        verdict = self._oracle.ask_whole(best.files[-1], best.attempt.transformed.draft, self._yardstick)
        if isinstance(verdict, Right):
            return best
        self._oracle.reserve(_FOR_POLISHING)
        return self._improved(replace(best, verdict=verdict))

    def _mended(self, candidate: Candidate) -> Candidate:
        fails_later = functools.partial(_fails_later, context=self._context)
        return self._climbed(self._settled(candidate), MENDING, self._settled, fails_later)

    def _settled(self, candidate: Candidate) -> Candidate:
        return self._climbed(candidate, SETTLING, lambda it: it, lambda new, old: True)

    def _climbed(
        self,
        best: Candidate,
        steps: Sequence[Step],
        finished: Callable[[Candidate], Candidate],
        is_better: Callable[[Candidate, Candidate], bool],
    ) -> Candidate:
        """The one loop. After each gain the steps start again from the first."""
        while best.files and not self._oracle.is_spent:
            for proposal in (it for step in steps for it in step(best, self._context)):
                candidate = finished(self._tried(proposal, best))
                if is_better(candidate, best):
                    best = candidate
                    break
                self._discard(candidate)
                if self._oracle.is_spent:
                    return best
            else:
                break
        return best

    def _tried(self, proposal: Proposal, parent: Candidate) -> Candidate:
        self._context.options.progress(f"trying another form of {proposal.subject}", 0, 1)
        attempt = self._attempt(proposal.plan)
        repairs = proposal.repairs if proposal.starts_over else [*parent.repairs, *proposal.repairs]
        if attempt.transformed.is_blocked:
            return Candidate(attempt, (), Refused("nodes are blocked"), repairs)
        files = self._stage(attempt)
        is_for_placement = parent.on_the_cpu and not any(it.is_for_values for it in proposal.repairs)
        if is_for_placement and not placement.may_be_better(attempt, files, parent, self._context):
            return Candidate(attempt, files, Unknown("it leaves no less to the CPU"), repairs)
        return self._judged(attempt, files, repairs)

    def _judged(self, attempt: Attempt, files: Sequence[Path], repairs: Sequence[Repair]) -> Candidate:
        newest = self._oracle.runtime.opset
        if newest and attempt.plan.opset > newest:
            return Candidate(attempt, files, Refused(f"it takes no opset above {newest}"), repairs)
        is_slow = bool(self._oracle.runtime.stand_in)  # so only the last candidate gets its second process
        verdict = self._oracle.ask_whole(files[-1], attempt.transformed.draft, self._yardstick, is_final=not is_slow)
        if isinstance(verdict, Wrong) and verdict.spread:  # even once mended, only the same arithmetic would agree
            self._oracle.limit(_FOR_NOISE)
        return Candidate(attempt, files, verdict, repairs)

    def _attempt(self, plan: Plan) -> Attempt:
        """A step may look at the result of a plan before it proposes it, so the last one is kept."""
        if self._last is None or self._last[0] is not plan:
            newest = opset.newest_taken(self._oracle, plan.newest_opset)
            self._last = plan, self._run_passes(replace(plan, newest_opset=newest))
            self._oracle.spend(_work_of(self._last[1]))
        return self._last[1]

    def _discard(self, candidate: Candidate) -> None:
        for key in [key for key in self._context.found if key[0] is candidate]:
            del self._context.found[key]
        if candidate.files and candidate.files is not self._first_files:
            shutil.rmtree(candidate.files[-1].parent)

    def _outcome(self, best: Candidate) -> Outcome:
        oracle = self._oracle
        outcome = Outcome(oracle.name, oracle.runtime, verdict=best.verdict, repairs=_in_effect(best))
        if not best.files:  # the nodes that are blocked say why
            return replace(outcome, verdict=None, repairs=())
        if isinstance(best.verdict, Unknown):
            doubt = Unchecked(f"the outputs in {oracle.name}", best.verdict.why, "pass --inputs and --expected")
            return replace(outcome, unchecked=[doubt])
        if isinstance(best.verdict, Right):
            outcome = hard_values.with_what_is_left(outcome, best, self._context)
            return branches.with_what_is_left(outcome, best, self._context)
        notes = ["the search reached its limit of work"] * oracle.is_spent
        oracle.reserve(_FOR_THE_MESSAGE)
        return replace(outcome, unmended=self._unmended(best, best.verdict), notes=notes)

    def _unmended(self, best: Candidate, fault: Refused | Wrong) -> Unmended:
        is_only_a_try = not self._context.options.advises  # then nobody reads the message
        if is_only_a_try or (isinstance(fault, Wrong) and fault.noise):
            return Unmended(fault)
        if words := opset.conflict(best, self._context):
            return Unmended(Refused(f"{words}. {fault.words}"))
        if isinstance(fault, Refused) and fault.is_a_hang:  # each further question could be another wait
            part = self._context.found.get((best, "part"))
            return Unmended(part.fault, part.nodes[-1], part.probe) if part else Unmended(fault, _first_avoided(best))
        if failing_part(best, self._context) is None:
            self._context.found.pop((best, "part"))  # the budget may have ended that search
        locator, found = locator_for(best, self._context, fault), failing_part(best, self._context)
        if locator and found:
            found = locator.shrunk(found)
            return Unmended(found.fault, found.nodes[-1], found.probe)
        return Unmended(fault, _first_avoided(best))


def _first_avoided(best: Candidate) -> Node | None:
    nodes = best.attempt.transformed.sweeps[-1].nodes
    return next((it for it in nodes if signature_of(it) in best.plan.choices.avoided), None)


def _is_right(new: Candidate, old: Candidate) -> bool:
    return old.fault is not None and new.fault is None


def _fails_later(new: Candidate, old: Candidate, context: Context) -> bool:
    if not new.files or old.fault is None:
        return False
    if new.fault is None:
        return True
    ours, theirs = ((it.feed, isinstance(it, Wrong)) for it in (new.fault, old.fault))
    if ours != theirs:
        return ours > theirs
    if old.plan.axis_names is None and new.plan.axis_names is not None and new.fault.words != old.fault.words:
        return True  # a part has plain declarations anyway, so none shows that these were at fault
    return gets_past(new, old, context)


def _is_more_polished(new: Candidate, old: Candidate) -> bool:
    def rank(candidate: Candidate) -> tuple[int, ...]:
        return sum(it.is_for_values for it in candidate.repairs), *(-it for it in placement.cost(candidate))

    return isinstance(new.verdict, Right) and rank(new) > rank(old)


def _in_effect(candidate: Candidate) -> list[Repair]:
    """Without the repairs for whose nodes there was no other form."""
    found = []
    for repair in candidate.repairs:
        unchanged = set(candidate.attempt.sources.get(repair.signature, ())) if repair.signature else set()
        nodes = [name for name in repair.nodes if name not in unchanged]
        if nodes or repair.signature is None:
            found.append(replace(repair, nodes=nodes))
    return found
