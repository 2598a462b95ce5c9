"""The one bisection: for a failing part of a model, a rewrite whose rounding is magnified, and a crash."""

import bisect
from collections.abc import Callable, Iterable


def first_failing(count: int, fails: Callable[[int], bool], guesses: Iterable[int] = ()) -> int:
    """The least position below `count` from which on `fails` holds, or `count` if there is none.

    A guess that is right costs two questions instead of a whole search.
    """
    low, high = 0, count
    for guess in guesses:
        for position in (guess, guess - 1):
            if not low <= position < high:
                continue
            if fails(position):
                high = position
            else:
                low = position + 1
    return bisect.bisect_left(range(count), True, low, high, key=fails)
