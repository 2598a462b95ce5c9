"""The policy of the verdict: how close two results must be, and each ground on which a difference is let pass.

Every tolerance is made here, and every excuse has a name here. Code that uses one records it, and the report shows it.
Each is a way for a wrong file to pass, so none is added before the cause of a false alarm is known. docs/check.md lists
them all, and a test holds it to that.
"""

import enum
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..authoring.rule import Rule
from ..options import Options
from ..record import Allowed, Comparison
from .tolerance import Tolerance

CONDITIONING = 10  # times what a node's result moves when its arguments move by a few roundings
OUTPUT_SPREAD = 4  # times what an output moves when the inputs and the small weights move by one rounding
MOST_SPREAD, MOST_SPREAD_IF_QUANTISED = 0.01, 0.06  # of an output's largest value; rounding excuses no more
NEGLIGIBLE = 1e-3  # an output that is nowhere larger is all noise, such as a detector's on a blank page
OPTIMISER_TIES = 0.01  # of an output's elements
HALF_PRECISION = 0.01  # of an output's largest value
_END_TO_END = 10  # how much looser than at one node
_GROSS = 0.02


class Allowance(enum.Enum):
    # At one node
    FLOAT64_REFERENCE = "the node agrees with its reference in float64, though not with that in float32"
    CONDITIONING = "the node is off by less than ten times what a few roundings of its arguments do to the reference"
    STATED_NOISE = "the rule states an absolute error, or that its integers are rounded floats"
    OPEN_CHOICE = "the operator leaves a choice open, such as the sign of a vector, so only the rest is compared"
    SINGLE_PRECISION = "float64 is computed in float32, and judged as that"
    # On a hard input
    UNFIT_INPUT = "the reference refuses this hard input, or is itself known to be off on it"
    OUTSIDE_DOMAIN = "elements that the reference gives as NaN, infinite or overflowed do not count"
    ILL_CONDITIONED = "rounding decides the reference's own result on this hard input"
    NEAR_TIES = "under a large offset, 2% of a result may tip over a near-tie, or one draw of two"
    NOT_FINITE = "NaN or infinity spreads otherwise through an operator that mixes its elements"
    # At an output
    OUTPUT_SPREAD = "the output is off by less than four times what one rounding does to the original's"
    QUANTISED_STEP = "an integer output behind a rounded activation is a step off, or as far as one rounding moves it"
    UNDECIDED_INPUT = "rounding decides the original's outputs on one generated input, and another input agrees"
    OPTIMISER_TIES = "ONNX Runtime's optimiser tips at most 1% of an output's elements"
    OPTIMISER_OFF = "the file agrees with ONNX Runtime's optimiser off, and that moves the original as far"
    KERNEL_SHORTCUTS = (
        "ONNX Runtime's quantised kernels saturate or round here, so their exact meaning is the yardstick"
    )
    VALUES_BEFORE = "the output is zero or empty on every input, so the values before it are compared"
    ALWAYS_ZERO = "the output is zero on every draw, and no threshold could hide another result"
    # In the target's runtime
    NARROW_TYPE = "the runtime answers in a smaller type than the file declares"
    NO_VECTORS = "the runtime gives a scalar or a vector more axes"
    HALF_PRECISION = "the runtime computes in float16, so an output may be off by 1% of its largest value"
    SMALL_IMAGE = "the runtime refuses a generated image below 64 pixels, and takes a larger one"
    MISSING_STAYS = "where a missing value makes the original's output NaN, the runtime's does not count"
    EXTREME_VALUES = "a node is wrong in the runtime on extreme values that no input brought, and has no other form"
    NOT_ALONE = "the runtime takes a node in the model but not alone, so it met no hard values there"

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")

    def on(self, comparison: Comparison) -> Comparison:
        """Records that the comparison needed this."""
        if self.label not in comparison.allowances:
            comparison.allowances.append(self.label)
        return comparison


class Ledger:
    """The allowances that were used, each with what it was used for."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, allowance: Allowance, subject: str) -> None:
        self._subjects.setdefault(allowance.label, {})[subject] = None

    def add_those_of(self, comparisons: Iterable[Comparison]) -> None:
        for comparison in comparisons:
            for label in comparison.allowances:
                self._subjects.setdefault(label, {})[comparison.subject] = None

    def __iter__(self) -> Iterator[Allowed]:
        for allowance in Allowance:
            if subjects := self._subjects.get(allowance.label):
                yield Allowed(allowance.label, allowance.value, list(subjects))


# `precision` is the coarsest type that a result was computed through.


def at_a_node(options: Options, precision: str, rule: Rule, is_hard: bool) -> Tolerance:
    steps = int(rule.requantizes)
    return Tolerance(options.rtol, options.atol, precision, noise=rule.noise, steps=steps, has_floor=is_hard)


def at_an_output(options: Options, precision: str = "float32") -> Tolerance:
    """Also for a body or a region, where the errors of several nodes add up."""
    return Tolerance(options.rtol, options.atol, precision, _END_TO_END)


def in_a_runtime(options: Options, precision: str) -> Tolerance:
    """Other runtimes approximate their functions to float32 at best."""
    return replace(at_an_output(options, "float32" if precision == "float64" else precision), is_foreign=True)


def for_a_probe(options: Options, precision: str) -> Tolerance:
    """A value in the middle of a model need not be as exact as its outputs."""
    return replace(in_a_runtime(options, precision), has_floor=True)


def for_gross_faults(options: Options, precision: str) -> Tolerance:
    """On hard values in a runtime, and on values that are not finite."""
    return replace(for_a_probe(options, precision), looseness=100, noise=1e-3, is_foreign=False)


def with_a_floor(tolerance: Tolerance) -> Tolerance:
    return replace(tolerance, has_floor=True)


EXACT_INPUTS = Tolerance(has_floor=True)  # between a reference in float32 and in float64
TELLS_A_CHOICE = Tolerance(looseness=_END_TO_END)  # past this, two right results have chosen differently
WORTH_COMPARING = Tolerance(coarsest="float32", looseness=_GROSS / 1e-4)  # past this, an excused error proves nothing
WHOLE_STEPS = Tolerance()  # for integers as floats
