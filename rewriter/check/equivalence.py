"""The check as a whole: finds inputs, takes each stage through them, then runs the saved file as a user would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
import onnx_ir as ir

from ..engine.structure import label
from ..engine.sweep import Sweep
from ..errors import InputError
from ..files.samples import Sample
from ..options import Options
from ..report.record import Blocker, Comparison, Report, Unchecked
from .comparing import Tolerance, coarsest, compare
from .findings import Different, Findings
from .generating import CannotGenerate, Generator
from .hazards import downstream_of_chance
from .lockstep import Lockstep
from .other_runtimes import NAMES, is_installed, run_elsewhere
from .runtime import CannotLoad, Rejected, open_session, run_session

_INPUT_SETS, _MOST_INPUT_SETS = 2, 4
_END_TO_END = 10  # how much looser than at one node
_NEAR_TIES = 0.01  # the share of an output that the runtime's optimiser may tip over a threshold


class Stage(Protocol):
    findings: Findings

    def run(self, feeds: dict[str, Any], given: bool) -> list[Any]: ...


@dataclass
class _Run:
    sample: Sample
    outputs: list[Any]  # of the original


class Equivalence:
    """Fills in the report. Raises Different. `changed` holds the nodes that each stage has to vouch for."""

    def __init__(
        self, first: Lockstep, later: Sequence[Stage], changed: dict[ir.Node, str], options: Options, report: Report
    ) -> None:
        self._first, self._stages, self._changed = first, [first, *later], changed
        self._sweep: Sweep = first.sweep
        self._options, self._report = options, report
        self._runs: list[_Run] = []
        self._obstacle: tuple[str, str] | None = None
        self._names = [str(value.name) for value in self._sweep.model.graph.outputs]
        self._random = downstream_of_chance(self._sweep)
        dtypes = [wire.dtype for wire in self._sweep.values.values() if getattr(wire, "shape", None)]
        narrowed = any(rewrite.narrowed for rewrite in self._sweep.rewrites.values())
        precision = coarsest([*set(dtypes), np.dtype(np.float32) if narrowed else None])
        self._tolerance = Tolerance(options.rtol, options.atol, precision, _END_TO_END)

    def of_stages(self, samples: Sequence[Sample], generator: Generator) -> None:
        try:
            for sample in samples:
                try:
                    self._run(sample, given=True)
                except Rejected as error:
                    raise InputError(f"the original model cannot run on {sample.name}: {error}") from None
            if not samples or (self._open(lasting=False) and not self._has_expected):
                self._search(generator, len(samples))
        except CannotGenerate as error:
            self._obstacle = str(error), "pass --inputs"
        except CannotLoad as error:
            self._obstacle = str(error), "pass --inputs and --expected with the framework's own results"
            self._runs += [_Run(sample, []) for sample in samples[len(self._runs) :]]

    def _search(self, generator: Generator, given: int) -> None:
        rejections = []
        for kinds in generator.candidates():
            for feeds in kinds:
                shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in feeds.items())
                try:
                    self._run(Sample(f"generated {shapes or 'without inputs'}", feeds), given=False)
                    break
                except Rejected as error:
                    rejections.append(f"with {shapes}: {error}")
            if len(self._runs) - given >= (_MOST_INPUT_SETS if self._open(lasting=False) else _INPUT_SETS):
                return
        if not self._runs:
            self._obstacle = f"the original ran on no generated input ({rejections[0]})", "pass --shape or --inputs"

    def _run(self, sample: Sample, given: bool) -> None:
        outputs, *_ = [stage.run(sample.inputs, given) for stage in self._stages]
        self._runs.append(_Run(sample, outputs))
        self._report.input_sets.append(sample.name)
        if self._first.findings.choices:
            self._note_choices(sample, outputs)

    def _note_choices(self, sample: Sample, outputs: list[Any]) -> None:
        rules = ", ".join(sorted(self._first.findings.choices))
        others = self._first.run(sample.inputs, False, follow_reference=True)
        self._first.findings.choices.clear()
        for name, ours, theirs in zip(self._names, outputs, others):
            if compare(Comparison("", ""), [ours], [theirs], self._tolerance).problem:
                self._report.note(
                    f"the output {name} depends on a choice that {rules} leaves open, such as the sign of a vector or "
                    "the order of equal values; the framework may choose otherwise"
                )

    def _open(self, lasting: bool = True) -> dict[ir.Node, tuple[str, str]]:
        """The nodes not yet shown right. Without `lasting`, only those that other inputs could help."""
        agreed = {node for stage in self._stages for node in stage.findings.agreed}
        doubts = {node: doubt for stage in self._stages for node, doubt in stage.findings.doubts.items()}
        unreached = self._obstacle or ("no input that was tried reaches it", "pass --inputs that do")
        found = {node: doubts.get(node, unreached) for node in self._changed if node not in agreed}
        return {node: doubt for node, doubt in found.items() if lasting or doubt[1].startswith("pass")}

    @property
    def _has_expected(self) -> bool:
        return any(run.sample.expected.keys() >= set(self._names) for run in self._runs)

    def of_file(self, file: Path, graph: onnx.GraphProto, untouched: bool) -> None:
        unchecked = self._report.unchecked
        try:
            results = self._in_runtime(file, graph)
        except CannotLoad as error:
            if not untouched and any(run.outputs for run in self._runs):
                raise Different(
                    Comparison("the saved model", "ONNX Runtime", problem=f"it does not run: {error}")
                ) from None
            unchecked.append(Unchecked("the saved model", f"ONNX Runtime cannot run it: {error}"))
            return
        vouched = self._has_expected
        for node, (reason, way_out) in self._open().items():
            if not (vouched and "--expected" in way_out):
                unchecked.append(Unchecked(f"{label(node)} ({self._changed[node]})", reason, way_out))
        if self._obstacle and not unchecked and not untouched and not vouched:
            unchecked.append(Unchecked("the outputs", *self._obstacle))
        elif self._obstacle and untouched:
            self._report.note(f"no node changed; the model loads, but was not run, because {self._obstacle[0]}")
        if self._random and not unchecked and not untouched:
            unchecked.append(Unchecked(", ".join(sorted(self._random)), "random numbers flow into it"))
        if (runtime := self._sweep.target.runtime) is not None:
            self._in_target(runtime, file, results)

    def _in_runtime(self, file: Path, graph: onnx.GraphProto) -> list[list[Any]]:
        self._options.progress("running the result", 0, 1)
        session, results = open_session(file, optimise=True), []
        for run in self._runs:
            try:
                results.append(run_session(session, run.sample.inputs))
            except Rejected as error:
                raise Different(
                    Comparison("the saved model", "ONNX Runtime", problem=f"on {run.sample.name} it fails: {error}")
                ) from None
        del session
        for run, got in zip(self._runs, results):
            for info, array in zip(graph.output, got):
                dims = info.type.tensor_type.shape.dim
                if any(
                    dim.HasField("dim_value") and dim.dim_value != size
                    for dim, size in zip(dims, np.shape(array) if dims else ())
                ):
                    problem = f"its shape is {list(array.shape)}, which contradicts its declaration"
                    raise Different(Comparison(f"output {info.name}", "its declaration", problem=problem))
            try:
                self._outputs(got, dict(zip(self._names, run.outputs)), "the original")
            except Different:
                self._outputs(
                    run_session(open_session(file), run.sample.inputs),
                    dict(zip(self._names, run.outputs)),
                    "the original",
                )
                self._outputs(
                    got, dict(zip(self._names, run.outputs)), "the original, once ONNX Runtime optimises it", _NEAR_TIES
                )
            self._outputs(got, run.sample.expected, "the expected outputs")
        return results

    def _outputs(self, got: list[Any], want: dict[str, Any], against: str, outliers: float = 0) -> None:
        for name, array in zip(self._names, got):
            if name in want and name not in self._random and not isinstance(array, dict) and array is not None:
                expected = want[name]
                if against.startswith("the original") and isinstance(array, np.ndarray):
                    expected = np.asarray(expected).astype(array.dtype)  # the declared type was kept
                comparison = Comparison(f"output {name}", against)
                compare(comparison, [array], [expected], self._tolerance, outliers=outliers)
                if comparison.problem:
                    raise Different(comparison)
                self._record(comparison)

    def _record(self, comparison: Comparison) -> None:
        outputs = self._report.outputs
        same = [
            i for i, it in enumerate(outputs) if (it.subject, it.against) == (comparison.subject, comparison.against)
        ]
        if not same:
            outputs.append(comparison)
        elif comparison.share > outputs[same[0]].share:
            outputs[same[0]] = comparison

    def _in_target(self, runtime: str, file: Path, results: list[list[Any]]) -> None:
        shown = NAMES[runtime]
        if not is_installed(runtime) or not results:
            why = (
                "no inputs were found"
                if is_installed(runtime)
                else f"it is not installed; install the `{runtime}` extra"
            )
            self._report.note(f"the result was not run in {shown}: {why}")
            return
        self._options.progress(f"running in {shown}", 0, 1)
        try:
            theirs = run_elsewhere(runtime, file, [run.sample.inputs for run in self._runs], self._names)
        except CannotLoad as error:
            self._report.blockers.append(
                Blocker("the model", shown, f"{shown} cannot run it: {error}", "--forbid the operator that it names")
            )
            return
        if self._tolerance.coarsest == "float64":  # both compute in float32
            self._tolerance = replace(self._tolerance, coarsest="float32")
        for got, want in zip(theirs, results):
            # Some runtimes have no scalars or vectors.
            got = [a.reshape(b.shape) if a.size == b.size and b.ndim < 2 else a for a, b in zip(got, want)]
            for name, a, b in zip(self._names, got, want):
                if a.dtype != b.dtype:
                    raise Different(
                        Comparison(
                            f"output {name}",
                            f"ONNX Runtime, when run in {shown}",
                            problem=f"its type is {a.dtype}, not {b.dtype}",
                        )
                    )
            self._outputs(got, dict(zip(self._names, want)), f"ONNX Runtime, when run in {shown}")
