"""Holds what a runtime gave to what it should have, allowing for the types and shapes that it lacks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..check.allowances import Allowance
from ..check.outputs import OutputJudge, Spread
from ..check.tolerance import is_inexact
from ..check.whole_model import Outputs
from ..record import Comparison


@dataclass(frozen=True)
class Comparer:
    against: str
    narrows: bool  # whether the runtime may answer in a smaller type

    def __call__(self, got: Outputs, want: Mapping[str, Any], judge: OutputJudge, spread: Spread) -> list[Comparison]:
        """One comparison for each output that is wanted. The first that has a problem is the last."""
        found: list[Comparison] = []
        for name in (name for name in want if name in got):
            array, used = self._fitted(got[name], want[name])
            if isinstance(want[name], np.ndarray) and getattr(array, "dtype", None) != want[name].dtype:
                problem = f"its type is {getattr(array, 'dtype', type(array).__name__)}, not {want[name].dtype}"
                return [*found, Comparison(f"output {name}", self.against, problem=problem)]
            for comparison in judge({name: array}, want, self.against, spread):
                comparison.allowances += [allowance.label for allowance in used]
                found.append(comparison)
                if comparison.problem:
                    return found
        return found

    def _fitted(self, got: Any, want: Any) -> tuple[Any, list[Allowance]]:
        used: list[Allowance] = []
        if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray):
            return got, used
        if got.shape != want.shape and want.ndim < 2 and got.size == want.size:
            got = got.reshape(want.shape)
            used.append(Allowance.NO_VECTORS)
        if got.dtype != want.dtype and (self.narrows or want.dtype == object):
            with np.errstate(all="ignore"):
                cast = got.astype(want.dtype)
            if is_inexact(want) or np.array_equal(cast, got):
                got = cast
                used.append(Allowance.NARROW_TYPE)
        return got, used


def where_it_counts(got: Any, want: Any, largest: float = np.inf) -> Any:
    """`got`, but right wherever `want` is not finite or is past the `largest` number that the runtime holds."""
    if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray) or got.size != want.size:
        return got
    if got.dtype.kind not in "fiu" or want.dtype.kind not in "fiu":
        return got
    if want.dtype.kind != "f":
        largest = min(largest, 2**31)  # many runtimes never promise more
    counts = np.abs(want.astype(np.float64)) < largest
    if counts.all():
        return got
    with np.errstate(all="ignore"):
        return np.where(counts, got.reshape(want.shape).astype(want.dtype), want)
