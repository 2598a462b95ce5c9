"""The check as a whole: finds inputs, takes each stage through them, then runs the saved file as a user would."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import InputError
from ..files.samples import Sample
from ..graph.traversal import label
from ..opsets.respell import NEWEST_OPSET, OLDEST_OPSET
from ..options import Options
from ..passes.legalize.sweep import Sweep
from ..record import Comparison, Report, Unchecked
from ..runtimes.onnxruntime import CannotFeed, CannotLoad, Rejected, TooSlow
from .file_check import Run, Saved
from .findings import Different, Findings
from .hazards import downstream_of_chance
from .inputs import CannotGenerate, Generator
from .lockstep import Lockstep
from .tolerance import Tolerance, coarsest, compare

_NO_SIZE_FITS = "pass --shape or --inputs. An exporter may have baked in its example's sizes, and then only those work"
_INPUT_SETS, _MOST_INPUT_SETS = 2, 4
_END_TO_END = 10  # how much looser than at one node


class Stage(Protocol):
    findings: Findings

    def run(self, feeds: dict[str, Any], given: bool) -> list[Any]: ...


class Equivalence:
    """Fills in the report. Raises Different. `changed` holds the nodes that each stage has to vouch for."""

    def __init__(
        self, first: Lockstep, later: Sequence[Stage], changed: dict[ir.Node, str], options: Options, report: Report
    ) -> None:
        self._first, self._stages, self._changed = first, [first, *later], changed
        self._sweep: Sweep = first.sweep
        self._options, self._report = options, report
        self._runs: list[Run] = []
        self._obstacle: tuple[str, str] | None = None
        self._names = [str(value.name) for value in self._sweep.model.graph.outputs]
        self._chosen: set[str] = set()  # outputs that hang on a choice, which rounding may make otherwise
        self._random = downstream_of_chance(self._sweep)
        dtypes = [new.dtype for new in self._sweep.values.values() if getattr(new, "shape", None)]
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
            self._runs += [Run(sample, {}) for sample in samples[len(self._runs) :]]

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
            self._obstacle = f"the original ran on no generated input ({rejections[0]})", _NO_SIZE_FITS

    def _run(self, sample: Sample, given: bool) -> None:
        outputs, *_ = [stage.run(sample.inputs, given) for stage in self._stages]
        self._runs.append(Run(sample, dict(zip(self._names, outputs))))
        self._report.input_sets.append(sample.name)
        if self._first.findings.choices:
            self._note_choices(sample, outputs)

    def _note_choices(self, sample: Sample, outputs: list[Any]) -> None:
        rules = ", ".join(sorted(self._first.findings.choices))
        others = self._first.run(sample.inputs, False, follow_reference=True)
        self._first.findings.choices.clear()
        for name, ours, theirs in zip(self._names, outputs, others):
            if compare(Comparison("", ""), [ours], [theirs], self._tolerance).problem:
                self._chosen.add(name)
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

    def _should_run(self) -> bool:
        """Whether ONNX Runtime ran the nodes that stayed. Those of a very old opset have all been upgraded."""
        kept_ran = self._sweep.model.opset_imports[""] < OLDEST_OPSET or not self._first.original.left_the_runtime
        return kept_ran and self._sweep.opset <= NEWEST_OPSET and any(run.outputs for run in self._runs)

    def of_file(self, file: Path, graph: onnx.GraphProto, untouched: bool) -> None:
        unchecked = self._report.unchecked
        saved = Saved(file, graph, self._runs, self._tolerance, self._random, self._chosen, self._report)
        self._options.progress("running the result", 0, 1)
        try:
            results = saved.in_onnx_runtime()
        except CannotLoad as error:
            if not untouched and self._should_run() and not isinstance(error, CannotFeed | TooSlow):
                problem = f"it does not run: {error}"
                raise Different(Comparison("the saved model", "the original", problem=problem)) from None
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
        if self._random and not unchecked and (not untouched or any(run.sample.expected for run in self._runs)):
            unchecked.append(Unchecked(", ".join(sorted(self._random)), "random numbers flow into it"))
        if (runtime := self._sweep.target.runtime) is not None:
            self._options.progress(f"running in {runtime}", 0, 1)
            saved.in_runtime(runtime, results)
