"""What the search returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..graph.nodes import Node
from ..graph.target import Runtime
from ..record import Allowed, Unchecked
from .answers import Answer, Fault
from .candidate import Repair
from .probes import Probe


@dataclass(frozen=True)
class Unmended:
    """The fault that is left, with its node and the smallest model that shows it, where those were found."""

    fault: Fault
    node: Node | None = None
    probe: Probe | None = None


@dataclass(frozen=True)
class Outcome:
    name: str  # of the runtime, with its version if it was started
    runtime: Runtime | None = None  # None if it was not asked
    not_run_because: str = ""
    verdict: Answer | None = None
    repairs: Sequence[Repair] = ()
    unmended: Unmended | None = None
    notes: Sequence[str] = ()
    allowed: Sequence[Allowed] = ()
    unchecked: Sequence[Unchecked] = ()
