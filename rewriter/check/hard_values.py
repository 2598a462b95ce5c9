"""Values on which a nearly right computation goes wrong. Each set makes an array like a given one."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph.nodes import Array, is_float

_DRAWN = 262_139  # elements; a prime, so that no two rows are alike


class Strain(enum.Enum):
    """How far a set goes, which decides where it is safe and how it is judged."""

    MILD = enum.auto()
    EXACT = enum.auto()  # every value is exact in binary, so rounding is no excuse for landing on the wrong side
    EXTREME = enum.auto()  # would exhaust memory or time as a size, a step or a count
    NOT_FINITE = enum.auto()


@dataclass(frozen=True)
class HardValues:
    name: str
    strain: Strain
    draw: Callable[[np.random.Generator, Array], Any]
    is_chancy: bool = False  # whether a few elements may miss the one value that matters
    near_ties: float = 0  # the share of a result that may miss because rounding tips a choice, as in a Softmax

    def like(self, array: Array, random: np.random.Generator) -> Array:
        """A large float array repeats one draw, which is made in float64 and would take several times its memory."""
        if array.size > _DRAWN and array.dtype.kind == "f":
            return np.resize(self.like(array.ravel()[:_DRAWN], random), array.shape)
        with np.errstate(all="ignore"):
            return np.asarray(self.draw(random, array)).astype(array.dtype)


def _signs(random: np.random.Generator, x: Array) -> Any:
    """As many of each, so that even two elements have both."""
    signs = random.permutation(np.resize(random.permutation([-1, 1]), x.size)).reshape(x.shape)
    return 1 if x.dtype.kind == "u" else signs


def _around(magnitude: float, in_half: float) -> Callable[[np.random.Generator, Array], Any]:
    """Of either sign, and never near zero. 16-bit floats have a range of their own."""
    return lambda random, x: (
        _signs(random, x) * random.uniform(0.3, 1.7, x.shape) * (magnitude if x.itemsize > 2 else in_half)
    )


def _halves(random: np.random.Generator, x: Array) -> Any:
    return random.integers(-5, 6, x.shape) / 2


def _offset(random: np.random.Generator, x: Array) -> Any:
    return random.standard_normal(x.shape) + (1000 if x.itemsize > 2 else 8)


def _not_finite(random: np.random.Generator, x: Array) -> Any:
    return np.where(random.random(x.shape) < 0.3, random.choice([np.nan, np.inf, -np.inf], x.shape), x)


def _odd_above(bits: int) -> Callable[[np.random.Generator, Array], Any]:
    """Odd numbers of that many bits, or as many as the type has: a float with fewer digits rounds them."""

    def draw(random: np.random.Generator, x: Array) -> Any:
        low = 2 ** (min(bits, 8 * x.itemsize - 1) - 1)
        return _signs(random, x) * (random.integers(low, 2 * low - 1, x.shape) | 1)

    return draw


FLOATS = (
    HardValues("shifted values", Strain.MILD, lambda random, x: x * 1.7 + random.uniform(0.5, 1, x.shape)),
    HardValues("fractions", Strain.MILD, lambda random, x: random.uniform(0.3, 1, x.shape)),
    HardValues("halves and ties", Strain.EXACT, _halves, True),
    HardValues("zeros", Strain.EXACT, lambda random, x: np.zeros(x.shape)),
    HardValues("values around 10", Strain.EXTREME, _around(10, 8)),
    HardValues("values around 1000", Strain.EXTREME, _around(1000, 16)),
    HardValues("tiny values", Strain.EXTREME, _around(1e-3, 2e-2)),
    HardValues("values around 1e-7", Strain.EXTREME, _around(1e-7, 1e-2)),
    # This looks for cancellation, which spoils most elements on every draw.
    HardValues("values with a large offset", Strain.EXTREME, _offset, near_ties=0.02),
    HardValues("NaN and infinity", Strain.NOT_FINITE, _not_finite),
)
# An ordinary input for a norm. The mean of these is rounded, so their variance is not quite zero.
FLAT = HardValues("a constant input", Strain.EXACT, lambda random, x: np.full(x.shape, 0.7))
# None of these brings a new 0, which as a divisor can kill the process.
PAST_24_BITS = HardValues("integers near 1e9", Strain.EXTREME, _odd_above(30))
PAST_53_BITS = HardValues("very large integers", Strain.EXTREME, _odd_above(56))
INTEGERS = (
    HardValues("shifted integers", Strain.MILD, lambda random, x: np.where((x + 1).astype(x.dtype) == 0, x, x + 1)),
    HardValues("repeated integers", Strain.EXACT, lambda random, x: np.full(x.shape, x.flat[-1])),
    HardValues("negative integers", Strain.EXACT, lambda random, x: x if x.dtype.kind == "u" else -abs(x // 2) - 1),
    HardValues(
        "signed integers", Strain.EXACT, lambda random, x: _signs(random, x) * random.integers(1, 8, x.shape), True
    ),
    PAST_24_BITS,
    PAST_53_BITS,
)
TRUTHS = (
    HardValues("all true", Strain.EXACT, lambda random, x: np.ones(x.shape)),
    HardValues("all false", Strain.EXACT, lambda random, x: np.zeros(x.shape)),
)


def sets_for(array: Array) -> tuple[HardValues, ...]:
    """The mildest first."""
    if not array.size:
        return ()
    return FLOATS if is_float(array.dtype) else {"i": INTEGERS, "u": INTEGERS, "b": TRUTHS}.get(array.dtype.kind, ())
