"""Finds the few nodes that have to stay in float32 for the outputs to be close enough.

Rounding errors are nearly independent, so their squares add up. Each stretch of the graph is narrowed alone, and the
one with the most error is halved again. Then stretches go back to float32, by error for their cost, until a run of the
whole shows that it is enough. The choice is made on some inputs, and has to hold on others.

The budget counts estimated work, never time, so a slow machine makes the same choice.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..bisection import first_failing
from ..check.tolerance import relative_error
from ..check.whole_model import Outputs
from ..options import Progress
from .index import PRODUCTS, Index, Step, key_of
from .mixing import Choice, mixed, without_islands
from .simulation import Feeds, Simulator

# The shares of `--max-error` that may be used on the inputs that the choice is made on, and on those that confirm it.
_CHOOSING, _CONFIRMING = 0.6, 0.8
_NEGLIGIBLE = 1 / 6  # of the goal: a stretch with less error is not halved
_FEWEST_RUNS, _MOST_RUNS, _WORK = 12, 160, 20  # for the stretches; work is in about the seconds of one core
_STORAGE_RUNS = 8
_FIRST_COUNTS = (2, 4, 8)  # of stretches that go back to float32


@dataclass(frozen=True, eq=False)
class Case:
    feeds: Feeds
    wanted: Outputs


@dataclass(frozen=True)
class _Stretch:
    """Nodes that follow each other, by their keys, and the error when only they are narrowed."""

    keys: Sequence[str]
    error: float


def errors_of(got: Outputs | None, wanted: Outputs) -> dict[str, float]:
    return {name: math.inf if got is None else relative_error(got[name], it) for name, it in wanted.items()}


def arithmetic_of(step: Step, index: Index, sizes: Mapping[str, float]) -> float:
    """About how many multiplications or other operations it takes."""
    operands = [index.weights[it].size if it in index.weights else sizes.get(it, 0) for it in step.inputs.values()]
    result = max((sizes.get(name, 0) for name in step.outputs), default=0)
    if step.node.op_type not in PRODUCTS or len(operands) < 2:
        return result
    weight = index.weights.get(step.inputs.get(1, ""))
    if weight is not None and step.node.op_type in ("Conv", "FusedConv"):
        return result * weight.size / weight.shape.numpy()[0]
    return math.sqrt(operands[0] * operands[1] * result)  # exact for a product of two matrices


def work_of_a_run(index: Index, sizes: Mapping[str, float]) -> float:
    arithmetic = sum(arithmetic_of(step, index, sizes) for step in index.steps.values())
    return arithmetic / 3e10 + sum(sizes.values()) / 4e8 + len(index.nodes) / 4000


class Search:
    def __init__(self, index: Index, simulator: Simulator, sizes: Mapping[str, float], progress: Progress) -> None:
        self._index, self._simulator, self._sizes, self._progress = index, simulator, sizes, progress
        self._errors: dict[tuple[Choice, Case], dict[str, float]] = {}

    def errors(self, choice: Choice, cases: Sequence[Case], until: float = math.inf) -> list[dict[str, float]]:
        """For each case, by output. It ends with the first case whose error is above `until`."""
        new = [case for case in cases if (choice, case) not in self._errors]
        runs = self._simulator.run(mixed(self._index, choice), [case.feeds for case in new]) if new else iter(())
        found = []
        for case in cases:
            if case in new:
                self._errors[choice, case] = errors_of(next(runs), case.wanted)
            found.append(self._errors[choice, case])
            if _worst(found[-1]) > until:
                break
        return found

    def holds(self, choice: Choice, cases: Sequence[Case], limit: float) -> bool:
        return all(_worst(it) <= limit for it in self.errors(choice, cases, limit))

    def choose(self, full: Choice, storable: Sequence[str], cases: Sequence[Case], max_error: float) -> Choice:
        """A part of `full` that is within `max_error` on all cases, or else nothing."""
        if self.holds(full, cases, _CONFIRMING * max_error):
            return full
        errors = dict(zip(cases, map(_worst, self.errors(full, cases))))
        hardest = sorted(cases, key=lambda case: -errors[case])
        choosing, confirming = hardest[:2], hardest[2:]

        def is_enough(choice: Choice) -> bool:
            is_chosen = self.holds(choice, choosing, _CHOOSING * max_error)
            return is_chosen and self.holds(choice, confirming, _CONFIRMING * max_error)

        keys = [key for key in self._index.steps if key in full.nodes]
        stretches = self._ranked(keys, choosing, _CHOOSING * max_error)

        def without(count: int) -> Choice:
            return Choice(without_islands(self._index, (key for it in stretches[count:] for key in it.keys)))

        # The bisection ends at a count that it saw to be enough, or at all of them. Errors are noisy, so it starts low.
        count = first_failing(len(stretches), lambda count: is_enough(without(count)), _FIRST_COUNTS)
        return self._with_stored_weights(without(count), storable, is_enough)

    def _ranked(self, keys: list[str], cases: Sequence[Case], goal: float) -> list[_Stretch]:
        """Stretches, from the one that gains most for its cost in float32."""
        runs = min(max(int(_WORK / work_of_a_run(self._index, self._sizes)), _FEWEST_RUNS), _MOST_RUNS)
        if runs < 2 * _FEWEST_RUNS:
            cases = cases[:1]
        stretches = [_Stretch(keys, math.inf)]
        for _ in range(0, runs, 2):
            divisible = [it for it in stretches if len(it.keys) > 1 and it.error >= goal * _NEGLIGIBLE]
            if not divisible:
                break
            self._progress("choosing what stays in float32", 0, 1)
            worst = max(divisible, key=lambda it: it.error)
            middle = len(worst.keys) // 2
            stretches.remove(worst)
            stretches += self._measured(worst.keys[:middle], cases), self._measured(worst.keys[middle:], cases)
        costs = self._costs(keys)
        return sorted(stretches, key=lambda it: -(it.error**2) / sum(costs[key] for key in it.keys))

    def _measured(self, keys: Sequence[str], cases: Sequence[Case]) -> _Stretch:
        error = max(map(_worst, self.errors(Choice(frozenset(keys)), cases)))
        return _Stretch(keys, min(error, 1))

    def _costs(self, keys: list[str]) -> dict[str, float]:
        """The sum of each node's shares: of the weights, of the arithmetic, of the products and of the nodes."""
        index, steps = self._index, [self._index.steps[key] for key in keys]
        measures: list[list[float]] = [
            [sum(index.weights[name].size for name in index.weights_of(step)) for step in steps],
            [arithmetic_of(step, index, self._sizes) for step in steps],
            [step.node.op_type in PRODUCTS for step in steps],
            [1] * len(steps),
        ]
        costs = dict.fromkeys(keys, 0.0)
        for amounts in measures:
            total = sum(amounts) or 1
            for key, amount in zip(keys, amounts):
                costs[key] += amount / total
        return costs

    def _with_stored_weights(
        self, choice: Choice, storable: Sequence[str], is_enough: Callable[[Choice], bool]
    ) -> Choice:
        """The weights of the nodes in float32 are tried in groups, from the largest."""
        index = self._index
        names = [name for name in storable if any(key_of(it) not in choice.nodes for it in index.readers[name])]
        names.sort(key=lambda name: -index.weights[name].size)
        groups = [names] if names else []
        for _ in range(_STORAGE_RUNS):
            if not groups:
                break
            groups.sort(key=lambda group: sum(index.weights[name].size for name in group))
            group = groups.pop()
            if is_enough(more := replace(choice, stored=choice.stored | set(group))):
                choice = more
            elif len(group) > 1:
                largest = max(len(group) // 3, 1)
                groups += group[:largest], group[largest:]
        return choice


def _worst(errors: Mapping[str, float]) -> float:
    return max(errors.values(), default=0)
