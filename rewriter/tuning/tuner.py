"""`--tune`. There is one best file, and it gives way only to one that is faster as a whole.

First come other plans for the whole model, then the forms that won on their parts, the largest saving first. What is
left at the end goes through the search and the check like any result, and must win once more in a fresh process.
"""

import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..attempts import Attempts
from ..authoring.rule import Rule
from ..bisection import first_failing
from ..check.yardstick import Yardstick
from ..errors import InputError
from ..graph.traversal import label
from ..passes.plan import Plan
from ..passes.transform import finished
from ..reasons import NeedsOpset
from ..record import Chosen, Tuning
from ..runtimes.failures import CannotLoad
from ..search.answers import Right
from ..search.candidate import Attempt
from ..search.oracle import Oracle
from ..search.start import Started
from .job import Job
from .places import Places
from .screening import Screened, Screening
from .stopwatch import Held, Race, Stopwatch

SECONDS = 240.0
_FOR_PLANS, _FOR_PARTS = 0.3, 0.6  # shares of the time that is left
_RACE_SHARE, _LONGEST_RACE = 0.03, 4.0  # of the budget, and in seconds
_OPSETS = (17, 20, 23)  # which bring the norms and HardSwish, Gelu, and RMSNormalization
_LEAST_GAIN = 1.015
_WORTH_A_TRIAL = 0.01  # of the model's time
_CLEAR_WIN, _NEAR_WIN = 1.25, 0.8  # on a part
_SLOWER_ON_ALL_CORES = 1.05


@dataclass(frozen=True, eq=False)
class Contender:
    attempt: Attempt
    files: Sequence[Path]
    plain: Attempt  # the same plan without forms
    steps: Sequence[Chosen] = ()  # that led here


# Takes a plan through the search and the check. It gives the result and its files, or None if that did not pass.
Verify = Callable[[Plan], tuple[Attempt, Sequence[Path]] | None]


class Tuner:
    """`started` is the runtime that the model is timed in, and `feed` what it is timed on."""

    def __init__(
        self, job: Job, started: Started, attempts: Attempts, yardstick: Yardstick, feed: Mapping[str, Any]
    ) -> None:
        assert started.worker
        self._attempts, self._started, self._yardstick, self._feed = attempts, started, yardstick, feed
        self._options, self._folder, self._worker = job.options, job.files[-1].parent, started.worker
        self._outputs = job.outputs
        self._first = self._best = Contender(job.attempt, job.files, job.attempt)
        self._history: list[Contender] = []
        self._seconds = 0.0  # of a run of the best
        self._began, budget = time.monotonic(), job.options.tune_seconds or SECONDS
        self._deadline = self._began + budget - min(2 * job.seconds, budget / 3)  # the end takes about that long
        self._race_seconds = min(_RACE_SHARE * budget, _LONGEST_RACE)
        self._watch = Stopwatch(self._worker, max(budget / 2, 30) * started.patience)
        self._oracle = Oracle(started, self._folder, replace(job.options, converted=None), 0)
        self._held: dict[Contender, Held] = {}
        self.record = Tuning(started.name)
        self.notes: list[str] = []

    def tune(self, verify: Verify) -> bool:
        """Whether the result that `verify` gave last is to be taken. Raises CannotLoad if the first cannot be timed."""
        try:
            self._seconds = self._watch.seconds_of(self._hold(self._first), 0.2)
            self._other_plans()
            opsets = self._forms(self._best.plain)
            for opset in sorted(opsets):
                if self._has_time() and (plain := self._at_opset(opset)):
                    self._forms(plain, opsets[opset])
            return any(self._is_confirmed(contender, verify) for contender in self._finalists())
        finally:
            self._watch.close()
            self.record.seconds = time.monotonic() - self._began

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _share_of_the_time(self, share: float) -> float:
        now = time.monotonic()
        return now + share * (self._deadline - now)

    # Plans for the whole model

    def _other_plans(self) -> None:
        plan, deadline = self._first.attempt.plan, self._share_of_the_time(_FOR_PLANS)
        others = {"leaving out --optimize": replace(plan, optimize=False)}
        for opset in (it for it in _OPSETS if it > plan.opset and plan.may_take(it)):
            others[f"opset {opset}"] = _raised(plan, opset)
        seen = [_operators(self._first.attempt)]
        for name, other in others.items():
            if time.monotonic() > deadline:
                self.record.untried += 1
                continue
            if (attempt := self._attempt(other)) and _operators(attempt) not in seen:
                seen.append(_operators(attempt))
                self.record.tried += 1
                earlier = self._best.steps  # each of these plans replaces the one before
                if found := self._faster(attempt, attempt, name):
                    challenger, gain = found
                    if self._is_right(challenger):  # now, since all the forms will build on it
                        self._take(challenger, [Chosen(name, [], gain * (earlier[0].gain if earlier else 1))])

    def _attempt(self, plan: Plan) -> Attempt | None:
        self._options.progress("tuning: trying another plan", 0, 1)
        with suppress(InputError):
            attempt = self._attempts.of(plan)
            return None if attempt.transformed.is_blocked else attempt
        return None

    def _at_opset(self, opset: int) -> Attempt | None:
        plan = self._best.plain.plan
        return self._attempt(_raised(plan, opset)) if opset > plan.opset and plan.may_take(opset) else None

    # Forms

    def _forms(self, plain: Attempt, only: Collection[str] = ()) -> Mapping[int, Collection[str]]:
        """Tries forms on top of the best ones so far. Returns the opsets that other forms would need."""
        self._options.progress("tuning: finding equal forms", 0, 1)
        places = Places(plain, only)
        screening = Screening(plain.cutter, self._feed, self._seconds, self._watch, self._folder, self._options)
        found = screening.of(places.found, self._share_of_the_time(_FOR_PARTS))
        self.record.tried += screening.tried
        self.record.untried += screening.untried
        by_form = defaultdict(list)
        for screened in sorted(found, key=lambda it: -it.saving):
            by_form[screened.place.rule.name].append(screened)
        taken: dict[str, Screened] = {}
        while by_form:
            name = max(by_form, key=lambda it: _saving(_better(by_form[it], taken, 1), taken))
            for choice in self._choices(by_form.pop(name), taken):
                if not self._has_time():
                    self.record.untried += 1
                    break
                if not screening.is_right_on_hard_values(choice[0].place):
                    break
                taken |= self._tried(plain, name, choice)
                if any(it.place.rule.name == name for it in taken.values()) and not choice[0].place.changes_the_layout:
                    break
        return places.opsets

    def _choices(self, parts: Sequence[Screened], taken: Mapping[str, Screened]) -> Iterator[list[Screened]]:
        """Sets of places for one form: where it won alone, then where it won clearly, or else nearly won."""
        won = _better(parts, taken, 1)
        if _saving(won, taken) > _WORTH_A_TRIAL * self._seconds:
            yield won
            clear = _better(won, taken, _CLEAR_WIN)
            if len(clear) < len(won) and _saving(clear, taken) > _WORTH_A_TRIAL * self._seconds:
                yield clear
        near = [it for it in _better(parts, taken, _NEAR_WIN) if it.place.changes_the_layout]
        seconds = sum(it.old * len(it.place.names) for it in near if it not in won)
        if seconds > 5 * _WORTH_A_TRIAL * self._seconds:
            yield near

    def _tried(self, plain: Attempt, name: str, choice: Sequence[Screened]) -> dict[str, Screened]:
        """The places, by name, if the model is faster with them."""
        added = {result: it for it in choice for result in it.place.names}
        forms: dict[str, Rule] = {**self._best.attempt.plan.forms, **{key: it.place.rule for key, it in added.items()}}
        attempt = _with_forms(plain, forms)
        if attempt.transformed.tuned is None or (found := self._faster(attempt, plain, name)) is None:
            return {}
        challenger, gain = found
        gain *= next((it.gain for it in self._best.steps if it.form == name), 1)
        self._take(challenger, [*(it for it in self._best.steps if it.form != name), Chosen(name, [], gain)])
        return added

    # The whole model

    def _faster(self, attempt: Attempt, plain: Attempt, name: str) -> tuple[Contender, float] | None:
        """Its file and its gain over the best, if there is one."""
        challenger = Contender(attempt, self._attempts.staged(attempt), plain)
        self._options.progress(f"tuning: timing the model with {name}", 0, 1)
        with suppress(CannotLoad):
            race = self._race(self._best, challenger, self._race_seconds)
            if race.shows_a_gain_of(_LEAST_GAIN):
                return challenger, race.gain
        self._release(challenger)
        shutil.rmtree(challenger.files[-1].parent)
        return None

    def _take(self, challenger: Contender, steps: Sequence[Chosen]) -> None:
        self._release(self._best)
        self._best = replace(challenger, steps=steps)
        self._held[self._best] = self._held.pop(challenger)
        self._seconds = self._held[self._best].seconds
        self._history.append(self._best)

    def _is_right(self, contender: Contender) -> bool:
        """Where the runtime cannot even show that of the first file, it is left to the check at the end."""

        def is_right(it: Contender) -> bool:
            return isinstance(
                self._oracle.ask_whole(it.files[-1], it.attempt.transformed.draft, self._yardstick), Right
            )

        return is_right(contender) or not is_right(self._first)

    def _hold(self, contender: Contender) -> Held:
        if not self._watch.holds(self._held.get(contender)):
            self._held[contender] = self._watch.hold(contender.files[-1], self._feed, self._outputs)
        return self._held[contender]

    def _release(self, contender: Contender) -> None:
        if held := self._held.pop(contender, None):
            self._watch.release(held)

    def _race(self, old: Contender, new: Contender, seconds: float) -> Race:
        return self._watch.race(self._hold(old), self._hold(new), seconds)

    # The end

    def _finalists(self) -> Iterator[Contender]:
        """The best that is right in the runtime and, in case that falls through, the first that was taken."""
        history = self._history
        if not history:
            return
        best = history[-1]
        if not self._is_right(best):
            position = first_failing(len(history) - 1, lambda it: not self._is_right(history[it]))
            wrong = history[position].steps[-1].form
            self.notes.append(f"--tune left out {wrong}, with which the outputs differ in {self._started.name}")
            best = self._without(best, wrong)
            if not self._is_right(best):
                best = history[position - 1] if position else self._first
        if best.steps:
            yield best
        if len(best.steps) > 1 and self._is_right(history[0]):
            yield history[0]

    def _without(self, contender: Contender, form: str) -> Contender:
        forms = {name: rule for name, rule in contender.attempt.plan.forms.items() if rule.name != form}
        attempt, steps = _with_forms(contender.plain, forms), [it for it in contender.steps if it.form != form]
        return Contender(attempt, self._attempts.staged(attempt), contender.plain, steps)

    def _is_confirmed(self, contender: Contender, verify: Verify) -> bool:
        self._watch.close()
        if (verified := verify(contender.attempt.plan)) is None:
            self.notes.append(f"--tune left out {contender.steps[-1].form}, because the check did not pass with it")
            return False
        final = Contender(*verified, contender.plain)
        self._options.progress("tuning: confirming the gain", 0, 1)
        try:
            self._watch.restart()
            self._hold(final)  # the model that is loaded first may get the better memory, so this time it is the other
            race = self._race(self._first, final, 2 * self._race_seconds)
            if not race.shows_a_gain_of(_LEAST_GAIN):
                return False
            if not race.is_disturbed and self._is_slower_on_all_cores(final):
                self.notes.append(f"--tune left out {contender.steps[-1].form}, which is slower on all cores")
                return False
        except CannotLoad:
            return False
        self.record.gain, self.record.chosen = race.gain, _with_nodes(contender.steps, final.attempt)
        return True

    def _is_slower_on_all_cores(self, final: Contender) -> bool:
        """By the wall clock, which says something only on a machine that is otherwise idle."""
        one_core, self._watch = self._watch, Stopwatch(self._worker, self._watch.patience, one_core=False)
        try:
            self._watch.restart()
            return self._race(self._first, final, self._race_seconds).shows_a_loss_of(_SLOWER_ON_ALL_CORES)
        finally:
            self._watch = one_core


def _with_forms(plain: Attempt, forms: Mapping[str, Rule]) -> Attempt:
    plan = replace(plain.plan, forms=forms)
    return Attempt(plain.source, plan, finished(plain.transformed, plan))


def _raised(plan: Plan, opset: int) -> Plan:
    return plan.at_opset(NeedsOpset("a faster form", opset))


def _operators(attempt: Attempt) -> Counter[str]:
    return Counter(node.op_type for node in attempt.transformed.sweeps[-1].nodes if node.op_type != "Constant")


def _present(part: Screened, taken: Mapping[str, Screened]) -> float:
    """The seconds of that part in the best model. An earlier form may have been timed with other nodes around it."""
    earlier = taken.get(part.place.names[0])
    return part.old - (earlier.old - earlier.new) if earlier else part.old


def _better(parts: Sequence[Screened], taken: Mapping[str, Screened], by: float) -> list[Screened]:
    return [it for it in parts if _present(it, taken) > by * it.new and taken.get(it.place.names[0]) is not it]


def _saving(parts: Sequence[Screened], taken: Mapping[str, Screened]) -> float:
    return sum((_present(it, taken) - it.new) * len(it.place.names) for it in parts)


def _with_nodes(steps: Sequence[Chosen], attempt: Attempt) -> list[Chosen]:
    """Each step with the nodes that have its form in the end."""
    nodes = defaultdict(list)
    if tuned := attempt.transformed.tuned:
        values = {name: value for value, name in attempt.transformed.sweeps[-2].names.items()}
        for name, rule in tuned.forms.items():
            producer = values[name].producer
            nodes[rule.name].append(label(producer.source) if producer else name)
    forms = {rule.name for rule in attempt.plan.forms.values()}
    return [replace(step, nodes=nodes[step.form]) for step in steps if nodes[step.form] or step.form not in forms]
