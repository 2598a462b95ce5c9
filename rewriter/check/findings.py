"""What the check has established: while it runs, and as the frozen record that it returns."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from ..passes.records import Rewrite
from ..record import Allowed, Comparison, Unchecked
from .allowances import Ledger
from .yardstick import Yardstick

_PASS_OUTPUTS = "pass --inputs and --expected with the framework's own results"


class Different(Exception):
    """The rewritten model does not do what the original does. `rewrite` is the one at fault, if that is known."""

    def __init__(
        self, comparison: Comparison, rewrite: Rewrite | None = None, advice: str = "", way_out: str = ""
    ) -> None:
        super().__init__(comparison.problem)
        self.comparison, self.rewrite, self.advice, self.way_out = comparison, rewrite, advice, way_out


class Remedy(enum.Enum):
    """What the user can do about a part that was not checked."""

    NONE = ""
    INPUTS = "pass --inputs"
    REAL_DATA = "pass --inputs with real data"
    REACHING_INPUTS = "pass --inputs that do"
    SIZES = "pass --shape or --inputs. An exporter may have baked in its example's sizes, and then only those work"
    EXPECTED = _PASS_OUTPUTS
    REFERENCE = f"give it `reference=`, or {_PASS_OUTPUTS}"
    MEND_REFERENCE = "mend the reference"

    @property
    def is_other_inputs(self) -> bool:
        return self not in (Remedy.NONE, Remedy.REFERENCE, Remedy.MEND_REFERENCE)

    @property
    def is_expected_outputs(self) -> bool:
        return self in (Remedy.EXPECTED, Remedy.REFERENCE)


@dataclass(frozen=True)
class Doubt:
    """Why something was not shown right."""

    reason: str
    remedy: Remedy = Remedy.NONE

    def about(self, subject: str) -> Unchecked:
        return Unchecked(subject, self.reason, self.remedy.value)


@dataclass
class Findings:
    """Of one pass's nodes, over all input sets so far."""

    agreed: dict[ir.Node, Comparison] = field(default_factory=dict)
    doubts: dict[ir.Node, Doubt] = field(default_factory=dict)
    choices: set[str] = field(default_factory=set)  # rules whose results differ from the reference's, yet are right
    notes: dict[str, None] = field(default_factory=dict)
    used: Ledger = field(default_factory=Ledger)

    def record(self, node: ir.Node, comparison: Comparison) -> None:
        if node not in self.agreed or comparison.share > self.agreed[node].share:
            self.agreed[node] = comparison


@dataclass(frozen=True)
class Checked:
    agreed: Mapping[ir.Node, Comparison] = field(default_factory=dict)
    outputs: Sequence[Comparison] = ()
    input_sets: Sequence[str] = ()
    unchecked: Sequence[Unchecked] = ()
    notes: Sequence[str] = ()
    allowed: Sequence[Allowed] = ()
    difference: Different | None = None
    at_one_size: bool = False  # though the model has dynamic axes, and others were tried
    yardstick: Yardstick | None = None  # that the saved file was held to

    def along_with(self, later: "Checked") -> "Checked":
        """With what the check of a later form of the same file has found."""
        return replace(
            self,
            outputs=[*self.outputs, *later.outputs],
            unchecked=[*self.unchecked, *later.unchecked],
            notes=[*self.notes, *later.notes],
            difference=later.difference,
        )
