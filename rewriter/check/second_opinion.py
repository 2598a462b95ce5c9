"""Compares a node's results with its reference, which errs too. So a miss is judged again, twice:

first against the reference in float64, then allowing for how far a few roundings of the arguments move that.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph.nodes import Array
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected
from . import allowances
from .allowances import Allowance
from .tolerance import ROUNDING, Tolerance, Transform, compare, is_inexact, misfit, pairs, unhalved, widened

Opinion = Callable[[Transform], tuple[list[Any], list[Any]]]  # (got, want), with the float arguments transformed

_PERTURBATIONS = 4


def judge(
    subject: str, against: str, opinion: Opinion, tolerance: Tolerance, scale: Callable[[], float], outliers: float
) -> tuple[Comparison, bool]:
    """Also says whether the arguments are so ill-conditioned that agreement would prove nothing."""

    def compared(how: Tolerance, slack: list[Any], may_miss: float) -> Comparison:
        return compare(Comparison(subject, against), got, want, how, slack, may_miss)

    got, want = opinion(unhalved)
    first = compared(tolerance, [], outliers)
    if not first.problem or any(misfit(*pair) for pair in pairs(got, want)):
        return first, False

    exact: Transform = widened
    try:
        got, want = opinion(exact)
    except (CannotLoad, Rejected):
        exact = unhalved
    second = compared(tolerance, [], 0)
    if not second.problem:
        return Allowance.FLOAT64_REFERENCE.on(second), False
    if tolerance.is_users_own:
        return first, False

    try:
        spread = _spread(opinion, exact, got, want, tolerance)
    except (CannotLoad, Rejected, ValueError):
        return first, False
    third = compared(tolerance, [allowances.CONDITIONING * it for it in spread], outliers)
    if third.problem:
        return first, False
    noise = [tolerance.noise_share(it.dtype) * scale() if is_inexact(it) else 0 for it, _ in pairs(got, want)]
    gross = compared(allowances.WORTH_COMPARING, noise, 0.01)
    if gross.problem:
        return gross, True
    return Allowance.CONDITIONING.on(third), False


def _spread(opinion: Opinion, exact: Transform, got: list[Any], want: list[Any], tolerance: Tolerance) -> list[Any]:
    """How far each element of the reference moves when its arguments move by a few roundings."""
    random = np.random.default_rng(0)

    def perturbed(array: Array) -> Array:
        step = 2 * ROUNDING[tolerance.precision(array.dtype)]
        with np.errstate(all="ignore"):  # hard inputs hold infinities
            moved = exact(array) * (1 + step * random.uniform(-1, 1, array.shape))
            return np.asarray(moved).astype(exact(array).dtype)

    centre = [expected for _, expected in pairs(got, want)]
    spread: list[Any] = [np.zeros(expected.shape) for expected in centre]
    for _ in range(_PERTURBATIONS):
        for position, (_, moved) in enumerate(pairs(*opinion(perturbed))):
            with np.errstate(all="ignore"):
                distance = np.abs(widened(moved) - widened(centre[position]))
            spread[position] = np.maximum(spread[position], np.nan_to_num(distance, nan=0, posinf=0))
    return [it + np.median(it) if is_inexact(at) and it.size else it for it, at in zip(spread, centre)]
