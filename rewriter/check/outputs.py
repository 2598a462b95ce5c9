"""Compares the outputs of two whole models, allowing for what one rounding does to the trusted one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..graph.attributes import attributes_of
from ..graph.traversal import all_nodes
from ..options import Options
from ..passes.records import Legalized
from ..record import Comparison
from .hazards import quantises_an_input, rounds_activations
from .tolerance import Tolerance, coarsest, compare, is_inexact, widened

Spread = Callable[[], Mapping[str, float]]  # costs several runs, so it is asked for only after a difference

_END_TO_END = 10  # how much looser than at one node
_SPREAD_ALLOWED = 4
_MOST, _MOST_IF_QUANTISED = 0.01, 0.06  # of an output's largest value; rounding excuses no more
_NEGLIGIBLE = 1e-3  # an output that is nowhere larger is all noise, such as a detector's on a blank page


@dataclass(frozen=True)
class OutputJudge:
    tolerance: Tolerance
    is_quantised: bool  # then rounded activations flip, and the flips spread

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

    def _output(self, name: str, got: Any, want: Any, against: str, spread: Spread, outliers: float) -> Comparison:
        first = compare(Comparison(f"output {name}", against), [got], [want], self.tolerance, (), outliers)
        is_users_own = self.tolerance.rtol is not None or self.tolerance.atol is not None
        if not first.error or not first.problem or is_users_own or not isinstance(got, np.ndarray):
            return first
        if is_inexact(got):
            magnitude = np.abs(widened(want))
            peak = max(float(magnitude[np.isfinite(magnitude)].max(initial=0)), _NEGLIGIBLE)
            most = (_MOST_IF_QUANTISED if self.is_quantised else _MOST) * peak
            slack = min(_SPREAD_ALLOWED * spread()[name], most)
            # A sigmoid's smallest results are whole roundings of 1 apart, however the input moves.
            second = compare(
                Comparison(first.subject, against),
                [got],
                [want],
                replace(self.tolerance, has_floor=peak == _NEGLIGIBLE and slack > 0),
                [slack],
                outliers,
            )
        elif (
            self.is_quantised and got.dtype.kind in "iu" and got.dtype.itemsize <= 4
        ):  # codes, or sums of their products
            is_code = got.dtype.itemsize <= 2
            peak = 256**got.dtype.itemsize if is_code else float(np.abs(widened(want)).max())
            steps = min(max(is_code, _SPREAD_ALLOWED * spread()[name]), _MOST_IF_QUANTISED * peak)
            second = compare(Comparison(first.subject, against), [widened(got)], [widened(want)], Tolerance(), [steps])
        else:
            return first
        return first if second.problem else second


def judge_for(legalized: Legalized, options: Options, at_best: str = "float64") -> OutputJudge:
    """The tolerance follows the coarsest type in the model."""
    dtypes = {value.dtype for value in legalized.values.values() if getattr(value, "shape", None)}
    narrowed = any(rewrite.narrowed for rewrite in legalized.rewrites.values())
    precision = coarsest([*dtypes, np.dtype(np.float32 if narrowed else at_best)])
    nodes = (it for it in all_nodes(legalized.model.graph) if not quantises_an_input(it))
    is_quantised = any(rounds_activations(it.op_type, attributes_of(it) if it.domain else {}) for it in nodes)
    return OutputJudge(Tolerance(options.rtol, options.atol, precision, _END_TO_END), is_quantised)


def _as_table(output: Any) -> Any:
    """ZipMap's list of dicts, with a column for each key in ascending order. Anything else stays."""
    if not (isinstance(output, list) and output and isinstance(output[0], dict)):
        return output
    return np.array([[row[key] for key in sorted(row)] for row in output], np.float32)


def is_decided_by_rounding(found: Comparison, spread: Spread) -> bool:
    """Whether one rounding moves the trusted model's own output about as far as this difference."""
    moved = spread().get(found.subject.removeprefix("output "), 0)
    return moved == np.inf or (found.error > 0 and _SPREAD_ALLOWED * moved >= found.error)
