"""Times each form alone, beside the nodes that it replaces, on the values that reach them in the model.

That is also the profile: the parts that take the most time get their forms tried first, and slight ones not at all. A
part lacks its neighbours, with which a runtime fuses it, so this only says what is worth trying on the whole model.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..authoring.rule import Rule
from ..check import allowances
from ..check.hard_values import FLOATS, Strain
from ..check.tolerance import compare, where_finite
from ..graph.nodes import Node, Value
from ..options import Options
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected
from ..search.probes import Cutter, Probe
from .places import Place, likeness
from .stopwatch import Held, Stopwatch

_SLIGHT = 0.004  # of the model's time, for all the parts that are alike
_HOPELESS, _LOSSES = 0.6, 4  # a form that is this slow on so many parts in a row, and never won, is given up
_RACE_SECONDS, _RACE_ROUNDS = 0.05, 3
_HARD_VALUES = [it for it in FLOATS if it.strain in (Strain.EXACT, Strain.EXTREME)]
_NEAR_TIES = 0.02  # of a result's elements


@dataclass(frozen=True)
class Screened:
    """The seconds of one such part: as it is, and in this form."""

    place: Place
    old: float
    new: float

    @property
    def saving(self) -> float:
        return (self.old - self.new) * len(self.place.names)


class Screening:
    """`seconds` is the time of the whole model on `feed`."""

    def __init__(
        self, cutter: Cutter, feed: Mapping[str, Any], seconds: float, watch: Stopwatch, folder: Path, options: Options
    ) -> None:
        self._cutter, self._feed, self._seconds, self._watch = cutter, feed, seconds, watch
        self._file, self._options = folder / "part.onnx", options
        self._known: dict[Value, Any] = {}
        self._losses: Counter[Rule] = Counter()
        self._winners: set[Rule] = set()
        self.tried = self.untried = 0

    def of(self, places: Sequence[Place], deadline: float) -> list[Screened]:
        parts = self._with_values(places)
        found: list[Screened] = []
        started, profile = time.monotonic(), list[tuple[float, list[Place]]]()
        for alike in parts:
            if time.monotonic() > (started + deadline) / 2:
                self.untried += len(alike)
                continue
            self._options.progress("profiling", 0, 1)
            with suppress(CannotLoad):
                held = self._held(self._probe(alike[0].old, alike[0].node.outputs[: len(alike[0].results)]))
                profile.append((self._watch.seconds_of(held, 3e-3) * max(len(it.names) for it in alike), alike))
                self._watch.release(held)
        profile = sorted((it for it in profile if it[0] > _SLIGHT * self._seconds), key=lambda it: -it[0])
        for number, (_, alike) in enumerate(profile):
            self._options.progress(f"timing the forms of part {number + 1} of {len(profile)}", 0, 1)
            found += self._forms_of_one_part(alike, deadline)
        return found

    def is_right_on_hard_values(self, place: Place) -> bool:
        """The form in the runtime, against the nodes that it replaces in ONNX Runtime. Only gross faults count."""
        random, sizes = np.random.default_rng(self._options.seed), self._cutter.sizes
        varied = [it for it in self._inputs(place) if it not in sizes and np.dtype(it.dtype).kind == "f"]
        draws = [{it: hard.like(self._known[it], random) for it in varied} for hard in _HARD_VALUES if varied]
        return self._agrees(place, [self._known, *(self._known | draw for draw in draws)])

    # The parts

    def _with_values(self, places: Sequence[Place]) -> list[list[Place]]:
        """Grouped by the nodes that they replace, the largest first. Those alike on these inputs are joined."""
        try:
            wanted = [value for place in places for value in self._inputs(place)]
            self._known = self._cutter.traced(self._cutter.nodes, wanted, self._cutter.fed(self._feed))
        except (CannotLoad, Rejected):
            return []
        parts: dict[object, dict[Rule, Place]] = defaultdict(dict)
        for place in places:
            if all(isinstance(self._known[it], np.ndarray) for it in self._inputs(place)):
                shapes = [self._known[it].shape for it in self._cutter.inputs_of(self._with_sizes(place.old))]
                alike = parts[likeness(place.old, with_dynamic_sizes=False), *shapes]
                alike.setdefault(place.rule, replace(place, names=[])).names.extend(place.names)
        return sorted((list(it.values()) for it in parts.values()), key=lambda alike: -self._elements(alike[0]))

    def _elements(self, place: Place) -> int:
        weights = sum(it.count or 0 for node in place.old for it in node.inputs if it and it.is_stored)
        return (weights + sum(self._known[it].size for it in self._inputs(place))) * len(place.names)

    def _with_sizes(self, nodes: Sequence[Node]) -> list[Node]:
        """After the nodes that compute their sizes and weights, which a runtime may need to see."""
        computed = [it.producer for it in self._cutter.inputs_of(nodes) if it in self._cutter.sizes and it.producer]
        return list(dict.fromkeys((*self._cutter.with_sizes(computed), *nodes)))

    def _inputs(self, place: Place) -> list[Value]:
        both = (self._cutter.inputs_of(self._with_sizes(nodes)) for nodes in (place.old, place.new))
        return list(dict.fromkeys(value for values in both for value in values))

    def _probe(self, nodes: Sequence[Node], results: Sequence[Value], *known: Mapping[Value, Any]) -> Probe:
        return self._cutter.probe(self._with_sizes(nodes), results, *(known or [self._known]))

    def _held(self, probe: Probe) -> Held:
        self._file.write_bytes(probe.content)
        return self._watch.hold(self._file, probe.feeds[0], probe.outputs)

    # Their forms

    def _forms_of_one_part(self, alike: Sequence[Place], deadline: float) -> list[Screened]:
        found, old = [], None
        for place in alike:
            if self._losses[place.rule] >= _LOSSES and place.rule not in self._winners:
                continue
            if time.monotonic() > deadline:
                self.untried += 1
                continue
            self.tried += 1
            try:
                if old is None or not self._watch.holds(old):
                    old = self._held(self._probe(place.old, place.node.outputs[: len(place.results)]))
                screened = self._raced(place, old)
            except CannotLoad:
                self._losses[place.rule] += 1
                continue
            found.append(screened)
            if screened.new < screened.old:
                self._winners.add(place.rule)
            elif screened.old < _HOPELESS * screened.new:
                self._losses[place.rule] += 1
            else:
                self._losses[place.rule] = 0
        if old:
            self._watch.release(old)
        return found

    def _raced(self, place: Place, old: Held) -> Screened:
        if not place.new:
            return Screened(place, old.seconds, 0)
        new = self._held(self._probe(place.new, place.results))
        try:
            if new.seconds > 3 * old.seconds:
                return Screened(place, old.seconds, new.seconds)
            race = self._watch.race(old, new, _RACE_SECONDS, _RACE_ROUNDS)
            return Screened(place, race.old, race.old / race.gain)
        finally:
            self._watch.release(new)

    def _agrees(self, place: Place, known: Sequence[Mapping[Value, Any]]) -> bool:
        if not place.new:
            return True
        old = self._probe(place.old, place.node.outputs[: len(place.results)], *known)
        new = self._probe(place.new, place.results, *known)
        tolerance = allowances.for_gross_faults(self._options, old.ancestry.precision)
        try:
            self._watch.release(self._held(new))
            for feed, wanted in zip(new.feeds, old.wanted):
                if wanted is None:
                    continue
                want = list(wanted.values())
                got = [np.resize(a, b.shape).astype(b.dtype) for a, b in zip(self._watch.run(feed, new.outputs), want)]
                if compare(Comparison("", ""), where_finite(got, want), want, tolerance, (), _NEAR_TIES).problem:
                    return False
        except CannotLoad:
            return False
        return True
