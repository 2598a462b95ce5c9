"""The arithmetic of a comparison. `allowances` says which tolerance holds where."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..authoring.binding import leaves
from ..graph.nodes import Array, DType, is_float
from ..record import Comparison

# For a result of each type: the relative tolerance, and the absolute one as a share of the result's typical size.
_TOLERANCES = {"float64": (1e-7, 1e-8), "float32": (1e-4, 5e-5), "float16": (5e-3, 5e-3), "bfloat16": (3e-2, 3e-2)}
ROUNDING = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_FLOORS = {"float64": 1e-9, "float32": 2e-6, "float16": 2e-3, "bfloat16": 2e-2}
_FOREIGN = 6e-5  # another runtime's absolute error, where values are of order one or smaller
_PART = 2**18  # elements

Transform = Callable[[Array], Array]


@dataclass(frozen=True)
class Tolerance:
    """`coarsest` is the least exact type that took part, where that is not the result's own."""

    rtol: float | None = None
    atol: float | None = None
    coarsest: str = "float64"
    looseness: float = 1.0
    noise: float = 0.0
    steps: int = 0  # how far an integer may be off, where it is a rounded float
    is_foreign: bool = False  # another runtime's error stays the same on other inputs, so it gets a margin
    has_floor: bool = False  # a few roundings of 1 or of the largest value, which is as good as kernels are

    @property
    def is_users_own(self) -> bool:
        """Then no allowance widens it."""
        return self.rtol is not None or self.atol is not None

    def noise_share(self, dtype: DType) -> float:
        return _TOLERANCES[self.precision(dtype)][1]

    def precision(self, dtype: DType) -> str:
        return max(_precision_of(dtype), self.coarsest, key=ROUNDING.__getitem__)

    def allowed(self, want: Array, dtype: DType, scale: float | None = None) -> Array:
        """`scale` is the typical size of the whole result, where `want` is only a part of it."""
        precision = self.precision(dtype)
        rtol, atol = (min(share * self.looseness, 0.05) for share in _TOLERANCES[precision])
        magnitude = np.abs(want)
        scale = typical(magnitude) if scale is None else scale
        if self.is_foreign and precision == "float32":
            rtol, atol = rtol * 0.6, min(atol, _FOREIGN / min(scale or 1, 1))
        floor = 0.0 if dtype != np.float16 else 2.0**-23  # its subnormal numbers are that far apart
        floor += self.noise * (precision != "float64")
        if self.has_floor:
            floor += _FLOORS[precision] * max(1, float(magnitude.max(initial=0)) / 2)
            # These inputs are our own, so the user's tolerances may widen ours but not narrow them.
            return np.asarray(max(atol * scale, floor, self.atol or 0) + max(rtol, self.rtol or 0) * magnitude)
        absolute = max(atol * scale, floor, 1e-37) if self.atol is None else self.atol
        return np.asarray(absolute + (rtol if self.rtol is None else self.rtol) * magnitude)


@functools.cache  # NumPy is slow to name a type
def _precision_of(dtype: DType) -> str:
    own = np.finfo(dtype).dtype.name if dtype.kind == "c" else dtype.name
    return own if own in ROUNDING else "bfloat16"


def coarsest(dtypes: Sequence[DType | None]) -> str:
    floats = (_precision_of(it) for it in dtypes if it is not None and is_float(it) and 1 < it.itemsize <= 8)
    return max(["float64", *floats], key=ROUNDING.__getitem__)


def is_inexact(array: Any) -> bool:
    """A float8 is a code, which must keep its type."""
    return isinstance(array, np.ndarray) and (is_float(array.dtype) or array.dtype.kind == "c") and array.itemsize > 1


def typical(array: Array) -> float:
    """The median of the magnitudes that are neither zero nor infinite; of a sample, if there are many."""
    flat = array.ravel()
    for values in (flat[:: flat.size // 4099 + 1], flat):
        magnitude = np.abs(values[values != 0])
        if (telling := magnitude[magnitude < np.inf]).size:
            ordered = np.sort(unhalved(telling))
            return float(ordered[telling.size // 2]) / 2 + float(ordered[(telling.size - 1) // 2]) / 2
    return 0.0


def peak_of(array: Array) -> float:
    """The largest finite magnitude."""
    magnitude = np.abs(widened(array))
    return float(magnitude[np.isfinite(magnitude)].max(initial=0))


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def unhalved(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype.itemsize < 4 else array


def _kind(dtype: DType) -> str:
    return (
        "float"
        if is_float(dtype)
        else {"c": "complex", "b": "bool", "i": "integer", "u": "integer"}.get(dtype.kind, "other")
    )


def pairs(got: Sequence[Any], want: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Each result that is read, beside what it should be. None stands for a missing one."""
    for position, result in enumerate(got):
        if result is not None:
            expected = want[position] if position < len(want) else None
            items = list(leaves(expected)) if isinstance(result, list) else [expected]
            if len(items) != len(list(leaves(result))):
                yield np.empty(len(result)), np.empty(len(items))
                continue
            yield from ((np.asarray(a), None if b is None else np.asarray(b)) for a, b in zip(leaves(result), items))


def where_finite(got: Sequence[Any], want: Sequence[Any]) -> list[Any]:
    """`got`, but equal to `want` wherever that is NaN or infinite, which is outside the operator's domain."""

    def merged(ours: Any, theirs: Any) -> Any:
        if isinstance(ours, list) and isinstance(theirs, list | tuple):
            return where_finite(ours, theirs)
        if isinstance(ours, np.ndarray) and ours.dtype in (np.int32, np.int64) and np.shape(theirs) == ours.shape:
            ends = np.iinfo(ours.dtype).min, np.iinfo(ours.dtype).max  # an overflow, which may wrap or saturate
            return np.where(np.isin(ours, ends) | np.isin(theirs, ends), np.asarray(theirs).astype(ours.dtype), ours)
        if not is_inexact(ours) or theirs is None or np.shape(theirs) != ours.shape or misfit(ours, np.asarray(theirs)):
            return ours
        with np.errstate(all="ignore"):
            theirs = np.asarray(theirs).astype(ours.dtype, copy=False)
        return ours if (finite := np.isfinite(theirs)).all() else np.where(finite, ours, theirs)

    return [merged(*pair) for pair in zip(got, (*want, *[None] * len(got)))]


def or_else(results: Sequence[Any], fallback: Sequence[Any]) -> list[Any]:
    """`results`, but `fallback` wherever only that is finite."""
    return [
        np.where(~np.isfinite(a) & np.isfinite(b), b, a)
        if is_inexact(a) and is_inexact(b) and a.shape == b.shape
        else a
        for a, b in zip(results, fallback)
    ]


def misfit(got: Array, want: Array | None) -> str | None:
    if want is None:
        return "the reference gives no such result"
    kinds = {_kind(got.dtype), _kind(want.dtype)}
    if got.shape != want.shape or (len(kinds) > 1 and "other" not in kinds):
        return f"the result is {got.dtype.name}{list(got.shape)}, and should be {want.dtype.name}{list(want.shape)}"
    return None


def _errors(got: Array, want: Array, tolerance: Tolerance, scale: float | None = None) -> tuple[Array, Array]:
    """Each element's distance and what it may be. Equal infinities and NaNs are at distance zero."""
    if tolerance.steps and got.dtype.kind in "iu":
        return np.abs(widened(got) - widened(want)), np.full(got.shape, float(tolerance.steps))
    if not is_inexact(got):
        same = got == (want.astype(got.dtype) if got.dtype.kind in "iu" else want)
        return np.asarray(~same, np.float32), np.zeros(got.shape, np.float32)
    rounded, result = unhalved(want.astype(got.dtype, copy=False)), unhalved(got)
    error = np.asarray(np.abs(result - rounded))
    if not np.isfinite(error).all():
        same = (result == rounded) | (np.isnan(result) & np.isnan(rounded))
        error = np.where(same, 0, np.where(np.isnan(error), np.inf, error))
        rounded = np.where(np.isfinite(rounded), rounded, 0)
    return error, tolerance.allowed(rounded, got.dtype, scale)


def _worst(got: Array, want: Array, tolerance: Tolerance, slack: Any) -> tuple[int, float, float, int]:
    """The worst element's place, error and tolerance, and how many are wrong. A part at a time keeps memory small."""
    is_large = got.size > _PART and is_inexact(got)
    scale = typical(want.astype(got.dtype, copy=False)) if is_large else None
    got, want, slack = (
        got.ravel(),
        want.ravel(),
        np.ravel(np.broadcast_to(slack, got.shape) if np.ndim(slack) else slack),
    )
    worst, share, wrong, has_slack = (0, 0.0, 0.0), -1.0, 0, slack.any()
    for start in range(0, got.size, _PART):
        part = slice(start, start + _PART)
        error, allowed = _errors(got[part], want[part], tolerance, scale)
        allowed = allowed + (slack[part] if slack.size > 1 else slack) if has_slack else allowed
        shares = np.fmax(error / allowed, 0)  # NaN becomes 0
        if shares[place := int(np.argmax(shares))] > share:
            worst, share = (start + place, float(error[place]), float(allowed[place])), float(shares[place])
        wrong += int(np.count_nonzero(error > allowed))
    return (*worst, wrong)


def compare(
    found: Comparison,
    got: Sequence[Any],
    want: Sequence[Any],
    tolerance: Tolerance,
    slack: Sequence[Any] = (),
    outliers: float = 0,
) -> Comparison:
    """Fills in `found`. `slack` adds to each result's tolerance; `outliers` is the share that may miss it."""
    for position, (result, expected) in enumerate(pairs(got, want)):
        if problem := misfit(result, expected):
            found.problem = problem
            break
        if not result.size:
            continue
        with np.errstate(all="ignore"):
            worst, error, allowed, wrong = _worst(result, expected, tolerance, slack[position] if slack else 0)
        here = Comparison("", "", min(error, 1e308), min(allowed, 1e308))
        if here.share >= found.share:
            found.error, found.tolerance = here.error, here.tolerance
        if wrong > outliers * result.size:
            place = list(map(int, np.unravel_index(worst, result.shape)))
            found.problem = (
                f"{wrong} of {result.size} values differ; at {place} it gives {result.flat[worst]!s} "
                f"for {expected.flat[worst]!s}, where the tolerance is {here.tolerance:.2g}"
            )
            break
    return found


def relative_error(got: Any, want: Any) -> float:
    """The L2 error over the L2 norm. Another shape, or a NaN or an infinity that is new, makes it infinite.

    For integers it is at least the share of the elements that differ, since a label is not nearly right.
    """
    if isinstance(want, dict):
        got, want = np.array(list(got.values())), np.array(list(want.values()))
    if isinstance(want, list):
        return max(map(relative_error, got, want), default=0) if len(got) == len(want) else np.inf
    if want is None or np.shape(got) != np.shape(want):
        return 0.0 if got is want else np.inf
    if not want.size:
        return 0.0
    share = 0.0 if is_inexact(want) else float(np.mean(got != want))
    if want.dtype.kind in "OSUb":
        return share
    got, want = widened(got), widened(want)
    counts = np.isfinite(want)
    if not np.isfinite(got[counts]).all() or not np.array_equal(got[~counts], want[~counts], equal_nan=True):
        return np.inf
    error, norm = float(np.linalg.norm(got[counts] - want[counts])), float(np.linalg.norm(want[counts]))
    return max(share, error / norm if norm else np.inf) if error else share
