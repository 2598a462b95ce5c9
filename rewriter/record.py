"""The record of one run. Its fields are the JSON report, which docs/report.md describes."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Literal

FORMAT_VERSION = 1

Verdict = Literal["equivalent", "not checked", "partly checked", "different", "blocked", "bad input", "planned"]


@dataclass
class Comparison:
    """The worst agreement seen for one node or output."""

    subject: str
    against: str
    error: float = 0.0  # absolute, at the element that comes closest to its tolerance
    tolerance: float = 0.0  # at that element
    problem: str | None = None
    allowances: list[str] = field(default_factory=list)  # that it needed, by name

    @property
    def share(self) -> float:
        """The part of the tolerance that was used."""
        return self.error / self.tolerance if self.tolerance else float(self.error > 0)


@dataclass
class Drawn:
    """One node of a replacement. An input is the position of an earlier node, or `-1 - i` for argument `i`."""

    op_type: str
    result: str
    inputs: list[int]


@dataclass
class Rewritten:
    node: str
    operator: str
    rule: str
    where: str = ""
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    replacement: dict[str, int] = field(default_factory=dict)
    drawing: list[Drawn] = field(default_factory=list)  # only on the first of each kind
    declined: list[str] = field(default_factory=list)
    check: Comparison | None = None


@dataclass
class Blocker:
    node: str
    operator: str
    reason: str
    way_out: str = ""
    where: str = ""
    declined: list[str] = field(default_factory=list)
    starter_rule: str = ""


@dataclass
class Unchecked:
    subject: str
    reason: str
    way_out: str = ""


@dataclass
class Repair:
    """What the target's runtime failed on, what it did, and what took its place."""

    subject: str
    fault: str
    replacement: str
    nodes: list[str] = field(default_factory=list)


@dataclass
class Allowed:
    """A ground on which a difference was let pass, and where."""

    name: str
    meaning: str
    subjects: list[str] = field(default_factory=list)


@dataclass
class Converted:
    """A converter's files. An input or output has its `name` there, its `onnx_name`, `shape`, `type` and `layout`."""

    files: list[str]
    inputs: list[dict[str, object]]
    outputs: list[dict[str, object]]


@dataclass
class Kept:
    """Nodes that stayed in float32 for one reason."""

    why: str
    nodes: list[str] = field(default_factory=list)
    operators: dict[str, int] = field(default_factory=dict)


@dataclass
class Precision:
    """What `--precision` did. An error is an output's L2 error over its L2 norm, at its worst over all inputs."""

    dtype: str
    max_error: float
    weights: float  # the share of the float weights' elements that have that type
    arithmetic: float  # the share of the operations
    casts: int
    kept: list[Kept]
    input_sets: int
    variations: int  # further inputs that were made from those
    has_real_inputs: bool
    errors: dict[str, float] = field(default_factory=dict)  # by output
    error_of_all: float | None = None  # without the nodes that were kept for their error, if there are any


@dataclass
class Latency:
    """The time of one run of the result in a runtime, beside another file's in the same rounds."""

    runtime: str
    inputs: str  # the set of inputs that was timed
    milliseconds: float
    beside: str | None = None  # the original there, or else the result in ONNX Runtime
    beside_milliseconds: float | None = None
    faster_with: list[str] | None = None  # further arguments with which the run was tried, and is right and faster
    faster_milliseconds: float | None = None


@dataclass
class Chosen:
    """An equal form that `--tune` took."""

    form: str
    nodes: list[str]  # none if it is about the whole model
    gain: float  # how many times faster it makes the whole model


@dataclass
class Tuning:
    """What `--tune` did. `gain` is over the file that `--optimize` alone gives."""

    runtime: str
    gain: float = 1.0
    chosen: list[Chosen] = field(default_factory=list)
    tried: int = 0  # forms that were timed
    untried: int = 0  # forms that the budget left no time for
    seconds: float = 0.0
    inputs: str = ""  # the set of inputs that was timed


@dataclass
class Summary:
    path: str | None = None
    opset: int | None = None
    nodes: int | None = None
    bytes: int | None = None


@dataclass
class Report:
    format_version: int = FORMAT_VERSION
    verdict: Verdict = "bad input"
    message: str = ""
    target: str = "onnx"
    before: Summary = field(default_factory=Summary)
    after: Summary = field(default_factory=Summary)
    rewrites: list[Rewritten] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    input_sets: list[str] = field(default_factory=list)
    outputs: list[Comparison] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    runtime: str | None = None  # in which the result ran, with its version
    repairs: list[Repair] = field(default_factory=list)
    allowances: list[Allowed] = field(default_factory=list)
    fell_back: list[str] = field(default_factory=list)  # the nodes that an accelerator leaves to the CPU
    converted: Converted | None = None
    retry: list[str] | None = None  # on a refusal, further arguments with which the run was tried and succeeds
    interface: list[str] = field(default_factory=list)  # how the inputs and outputs were changed
    precision: Precision | None = None
    latency: Latency | None = None
    tuning: Tuning | None = None

    @property
    def comparisons(self) -> list[Comparison]:
        return [*(rewrite.check for rewrite in self.rewrites if rewrite.check), *self.outputs]

    def note(self, text: str = "", *more: str) -> None:
        self.notes += [it for it in dict.fromkeys((text, *more)) if it and it not in self.notes]

    def allow(self, allowed: Allowed) -> None:
        """One entry for each allowance."""
        known = next((it for it in self.allowances if it.name == allowed.name), None)
        if known is None:
            self.allowances.append(dataclasses.replace(allowed))
        else:
            known.subjects = list(dict.fromkeys((*known.subjects, *allowed.subjects)))

    def keep_worst(self, found: Comparison) -> None:
        """One entry for each output and what it was compared with."""
        for position, old in enumerate(self.outputs):
            if (old.subject, old.against) == (found.subject, found.against):
                self.outputs[position] = max(old, found, key=lambda it: it.share)
                return
        self.outputs.append(found)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=1, allow_nan=False) + "\n"
