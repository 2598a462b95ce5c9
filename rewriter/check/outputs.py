"""Compares a model's outputs with the original's, allowing for what one rounding does to those."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..options import Options
from ..record import Comparison
from . import allowances
from .allowances import Allowance
from .ancestry import Ancestry
from .tolerance import Tolerance, compare, is_inexact, peak_of, relative_error, widened

Spread = Callable[[], Mapping[str, float]]  # costs several runs, so it is asked for only after a difference


def no_spread() -> Mapping[str, float]:
    return {}


@dataclass(frozen=True)
class OutputJudge:
    options: Options
    ancestry: Mapping[str, Ancestry]  # by an output's name
    policy: Callable[[Options, str], Tolerance] = allowances.at_an_output
    in_half: bool = False  # whether all was computed in float16, whatever the file says
    max_error: float | None = None  # of `--precision`; it takes the place of the tolerances and of every allowance

    @property
    def is_quantised(self) -> bool:
        return any(it.is_quantised for it in self.ancestry.values())

    def tolerance(self, name: str) -> Tolerance:
        return self.policy(self.options, self.ancestry[name].precision)

    def __call__(
        self, got: Mapping[str, Any], want: Mapping[str, Any], against: str, spread: Spread, outliers: float = 0
    ) -> list[Comparison]:
        """One comparison for each output that both have. The first that has a problem is the last."""
        found = []
        for name, array in got.items():
            if name in want and isinstance(array, np.ndarray | list):
                found.append(self._output(name, _as_table(array), _as_table(want[name]), against, spread, outliers))
                if found[-1].problem:
                    break
        return found

    def spread_beyond_excuse(self, found: Comparison, want: Mapping[str, Any], spread: Spread) -> float:
        """How far one rounding moves a float output, if that is far past any allowance; or 0."""
        name = found.subject.removeprefix("output ")
        moved = spread().get(name, 0)
        if not is_inexact(want[name]) or self.tolerance(name).is_users_own or moved == np.inf:
            return 0.0
        return moved if moved > 2 * self._most_spread(name, want[name]) else 0.0

    def _most_spread(self, name: str, want: Any) -> float:
        share = allowances.MOST_SPREAD_IF_QUANTISED if self.ancestry[name].is_quantised else allowances.MOST_SPREAD
        return share * max(peak_of(want), allowances.NEGLIGIBLE)

    def of_error(self, name: str, error: float, against: str) -> Comparison:
        """For an L2 error over the output's L2 norm."""
        assert self.max_error
        found = Comparison(f"output {name}", against, min(error, 1e308), self.max_error)
        if error > self.max_error:
            found.problem = f"its error is {error:.2g} of its norm, where --max-error is {self.max_error:g}"
        return found

    def _output(self, name: str, got: Any, want: Any, against: str, spread: Spread, outliers: float) -> Comparison:
        if self.max_error:
            return self.of_error(name, relative_error(got, want), against)

        def compared(ours: Any, theirs: Any, how: Tolerance, slack: float = 0) -> Comparison:
            return compare(Comparison(f"output {name}", against), [ours], [theirs], how, [slack], outliers)

        tolerance, is_quantised = self.tolerance(name), self.ancestry[name].is_quantised
        first = compare(Comparison(f"output {name}", against), [got], [want], tolerance, (), outliers)
        if not first.problem or not first.error or tolerance.is_users_own or not isinstance(got, np.ndarray):
            return first
        if is_inexact(got):
            peak = max(peak_of(want), allowances.NEGLIGIBLE)
            if self.in_half:  # a refusal then states this tolerance
                first = compared(got, want, tolerance, allowances.HALF_PRECISION * peak)
                if not first.problem:
                    return Allowance.HALF_PRECISION.on(first)
            slack = min(allowances.OUTPUT_SPREAD * spread().get(name, 0), self._most_spread(name, want))
            if slack and peak == allowances.NEGLIGIBLE:  # a sigmoid's smallest results are whole roundings of 1 apart
                tolerance = allowances.with_a_floor(tolerance)
            second = Allowance.OUTPUT_SPREAD.on(compared(got, want, tolerance, slack))
        elif is_quantised and got.dtype.kind in "iu" and got.dtype.itemsize <= 4:  # codes, or sums of their products
            is_code = got.dtype.itemsize <= 2
            peak = 256**got.dtype.itemsize if is_code else peak_of(want)
            may_tip = is_code and not self.in_half  # in float16, a step off is lost precision and no tie
            steps = max(int(may_tip), allowances.OUTPUT_SPREAD * spread().get(name, 0))
            steps = min(steps, allowances.MOST_SPREAD_IF_QUANTISED * peak)
            second = Allowance.QUANTISED_STEP.on(compared(widened(got), widened(want), allowances.WHOLE_STEPS, steps))
        else:
            return first
        return first if second.problem else second


def _as_table(output: Any) -> Any:
    """ZipMap's list of dicts, with a column for each key in ascending order. Anything else stays."""
    if not (isinstance(output, list) and output and isinstance(output[0], dict)):
        return output
    return np.array([[row[key] for key in sorted(row)] for row in output], np.float32)


def is_decided_by_rounding(found: Comparison, spread: Spread) -> bool:
    """Whether one rounding moves the original's own output about as far as this difference."""
    moved = spread().get(found.subject.removeprefix("output "), 0)
    return moved == np.inf or (found.error > 0 and allowances.OUTPUT_SPREAD * moved >= found.error)
