"""What the oracle can say of a model. Only `Right` is a yes: a question that could not be asked is `Unknown`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..record import Allowed, Comparison, Converted


@dataclass(frozen=True)
class Right:
    comparisons: Sequence[Comparison] = ()
    allowed: Sequence[Allowed] = ()
    converted: Converted | None = None  # if the user wants those files


@dataclass(frozen=True)
class FellBack(Right):
    """Right, but these nodes were left to the CPU."""

    nodes: Sequence[str] = ()


@dataclass(frozen=True)
class Refused:
    """It did not load or did not run: an error, a crash or a hang. `feed` counts the inputs that passed before."""

    words: str
    feed: int = 0
    is_a_hang: bool = False
    ruled_out: Sequence[str] = ()  # the nodes that were left to the CPU, if --no-fallback makes that the fault


@dataclass(frozen=True)
class Wrong:
    words: str
    comparison: Comparison
    feed: int = 0
    spread: float = 0.0  # how far one rounding moves the original's own output, if that is past every allowance

    @property
    def noise(self) -> float:
        """That spread, if it explains the difference; or 0."""
        return self.spread if 0 < self.comparison.error < 2 * self.spread else 0.0


@dataclass(frozen=True)
class Unknown:
    why: str


Fault: TypeAlias = Refused | Wrong
Answer: TypeAlias = Right | Fault | Unknown

OUT_OF_BUDGET = Unknown("the search reached its limit")
