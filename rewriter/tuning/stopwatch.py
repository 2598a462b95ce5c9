"""Holds models in the runtime's process, and races two of them in interleaved rounds.

On Linux that process is bound to one core and its CPU time counts, which other work on the machine disturbs least.
Elsewhere the wall clock counts. The two runs of a round meet the same disturbance, so their ratio is what is kept.
"""

import itertools
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..graph.target import Runtime
from ..runtimes.serve import FORKS
from ..runtimes.worker import Worker

_SHORTEST_TURN = 1e-3  # seconds; a faster model runs several times in its turn
_FEWEST_ROUNDS, _MOST_ROUNDS = 6, 200
_OBVIOUS = math.log(1.5)  # a difference that two rounds suffice for
_SURE, _DECIDED = 2.0, 3.5  # standard errors; the second is larger because it is looked at after every round


def can_be_timed(runtime: Runtime) -> bool:
    """A simulator's time says nothing of the device, and without `load` each run would include the loading."""
    is_real = runtime.stand_in in ("", "on this machine's CPU")
    return runtime.computes and runtime.load is not None and is_real


@dataclass(frozen=True)
class Held:
    """A model that is loaded, and has run."""

    key: int
    session: int
    seconds: float  # that one run took


@dataclass(frozen=True)
class Race:
    old: float  # the median seconds of a run
    new: float
    gain: float  # the median of the rounds' ratios
    doubt: float  # the standard error of its logarithm
    is_disturbed: bool  # other work had the core for a good part of the time

    def shows_a_gain_of(self, least: float) -> bool:
        return self.gain >= least and math.log(self.gain) > _SURE * self.doubt

    def shows_a_loss_of(self, least: float) -> bool:
        return 1 / self.gain >= least and -math.log(self.gain) > _SURE * self.doubt


class Stopwatch:
    """Each method raises CannotLoad where the runtime fails, or takes more than `patience` seconds over one call."""

    def __init__(self, worker: Worker, patience: float, one_core: bool = True) -> None:
        self._worker, self.patience, self._one_core = worker, patience, one_core
        self._session, self._keys = 0, itertools.count()

    def restart(self) -> None:
        """A fresh process, which holds nothing."""
        self._worker.begin_session(one_core=self._one_core)
        self._session = self._worker.sessions

    def close(self) -> None:
        self._worker.end_session()

    def holds(self, held: Held | None) -> bool:
        return held is not None and self._worker.in_session and held.session == self._worker.sessions

    def hold(self, file: Path, feed: Mapping[str, Any], outputs: Sequence[str]) -> Held:
        if not self._worker.in_session or self._session != self._worker.sessions:
            self.restart()
        key = next(self._keys)
        self._worker.load(file, self.patience)
        self._worker.hold(key, feed, outputs, self.patience)
        return Held(key, self._session, self._turn(key, 1)[0])

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        """The results of the model that was loaded last."""
        return self._worker.run(feed, outputs, self.patience)

    def release(self, held: Held) -> None:
        if self.holds(held):
            self._worker.release(held.key)

    def seconds_of(self, held: Held, at_most: float) -> float:
        """The median time of a run, over as many as fit into so many seconds."""
        count = min(int(at_most / max(held.seconds, _SHORTEST_TURN)), 2 * _FEWEST_ROUNDS)
        return statistics.median([held.seconds, *(self._turn(held.key, _repeats(held))[0] for _ in range(count))])

    def race(self, old: Held, new: Held, seconds: float, fewest: int = _FEWEST_ROUNDS) -> Race:
        """Until it is clear which is faster, or the time is up. Who goes first changes with each round."""
        deadline, turns = time.monotonic() + seconds, dict[Held, list[tuple[float, float]]]({old: [], new: []})
        while True:
            for held in (old, new) if len(turns[old]) % 2 else (new, old):
                turns[held].append(self._turn(held.key, _repeats(held)))
            race, rounds = _race_of(turns[old], turns[new]), len(turns[old])
            distance = abs(math.log(race.gain))
            if rounds >= 2 and distance - _DECIDED * race.doubt > _OBVIOUS:
                return race
            is_over = distance > _DECIDED * race.doubt or time.monotonic() > deadline or rounds >= _MOST_ROUNDS
            if rounds >= fewest and is_over:
                return race

    def _turn(self, key: int, count: int) -> tuple[float, float]:
        """The seconds of one run by the clock that counts, and on the wall."""
        processor, wall = self._worker.time(key, count, self.patience)
        return max(processor if self._one_core and FORKS else wall, 1e-9), wall


def _repeats(held: Held) -> int:
    return min(math.ceil(_SHORTEST_TURN / held.seconds), 100)


def _race_of(old: Sequence[tuple[float, float]], new: Sequence[tuple[float, float]]) -> Race:
    ratios = [math.log(a / b) for (a, _), (b, _) in zip(old, new)]
    middle = statistics.median(ratios)
    # For normal noise the deviation is 1.48 median distances, and a median is 1.25 times as uncertain as a mean.
    # A few rounds may agree by chance, so the deviation is never taken to be below 2%.
    deviation = max(1.48 * statistics.median(abs(it - middle) for it in ratios), 0.02)
    counted, wall = (sum(column) for column in zip(*old, *new))
    return Race(
        old=statistics.median(it for it, _ in old),
        new=statistics.median(it for it, _ in new),
        gain=math.exp(middle),
        doubt=1.25 * deviation / math.sqrt(len(ratios)),
        is_disturbed=wall > 1.1 * counted,
    )
