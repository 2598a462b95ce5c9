"""What a replacement owes to NaN and infinity.

Kernels disagree on how those spread through a sum, a maximum or a sort, so there nothing is owed. But an operator that
works element by element, or only picks elements, must neither turn a NaN into a number nor make one from an element
that it does not read, as a mask that multiplies does.
"""

from collections.abc import Sequence

import numpy as np

from ..graph.nodes import Array
from .tolerance import is_inexact, misfit

_TELLING = 4  # finite results, from which on a choice by position is no accident


def lost_or_made_nan(got: Array, want: Array, arguments: Sequence[Array]) -> str | None:
    """The problem, if there is one. `arguments` are the node's float arguments."""
    if misfit(got, want) or not is_inexact(got) or not is_inexact(want) or not arguments:
        return None
    try:
        aligned = np.array([np.broadcast_to(it, want.shape) for it in arguments])
    except ValueError:
        return None
    if not np.isfinite(want[np.isfinite(aligned).all(0)]).all():  # it has spread to other places
        return None
    has_nan = np.isnan(aligned).any(0)
    if np.isnan(want[has_nan]).all() and (lost := has_nan & np.isfinite(got)).any():
        return f"it turns NaN into {got[lost][0]}"
    if _picks_in_place(want, aligned) and (made := np.isfinite(want) & np.isnan(got)).any():
        return f"it gives NaN for {want[made][0]}, because of an element that should not count"
    return None


def _picks_in_place(want: Array, aligned: Array) -> bool:
    """Whether each finite element of the result is that of an argument in the same place, or one fill value."""
    is_finite, is_picked = np.isfinite(want), (aligned == want).any(0)
    is_telling = is_finite.sum() >= _TELLING and (is_finite & is_picked).any()
    return bool(is_telling) and len(np.unique(want[is_finite & ~is_picked])) <= 1
