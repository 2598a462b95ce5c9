"""The check as a whole: finds inputs, takes each pass's result through them, then runs the saved file."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from ..errors import InputError
from ..files.samples import Sample
from ..graph.traversal import label
from ..opsets.versions import NEWEST_OPSET, OLDEST_OPSET
from ..options import Options
from ..passes.records import Transformed
from ..record import Comparison, Unchecked
from ..runtimes.failures import CannotFeed, CannotLoad, Rejected, TooSlow
from ..runtimes.onnxruntime import Pieces
from .file_check import Run, Saved
from .findings import Checked, Different, Doubt, Findings, Remedy
from .hazards import downstream_of_chance, past_a_limit
from .inputs import CannotGenerate, Generator
from .lockstep import Lockstep
from .regions import Regions
from .tolerance import Tolerance, coarsest, compare

_INPUT_SETS, _MOST_INPUT_SETS = 2, 4
_END_TO_END = 10  # how much looser than at one node


class Stage(Protocol):
    findings: Findings

    def run(self, feeds: dict[str, Any], given: bool) -> list[Any]: ...


def check(transformed: Transformed, file: Path, samples: Sequence[Sample], options: Options) -> Checked:
    """`file` holds the transformed model. Raises InputError if the original does not run on the user's samples."""
    if options.reference == "torch" and importlib.util.find_spec("torch") is None:
        raise InputError("--reference torch needs PyTorch; install the `torch` extra")
    generator = Generator(transformed.first.legalized, options.shape, options.seed)
    if reason := past_a_limit(transformed.first.legalized):
        return Checked(unchecked=[Unchecked("the whole model", reason)])
    state, difference = _Check(transformed, file, options), None
    try:
        state.of_passes(samples, generator)
        state.of_file()
    except Different as found:
        difference = found
    return state.record(difference)


class _Check:
    def __init__(self, transformed: Transformed, file: Path, options: Options) -> None:
        self._legalized, self._options = transformed.first.legalized, options
        self._random = downstream_of_chance(self._legalized)
        pieces = Pieces()
        self._first = Lockstep(self._legalized, options, pieces)
        self._stages: list[Stage] = [self._first]
        if transformed.optimized:
            self._stages.append(Regions(transformed.optimized, options, pieces, self._random))
        if transformed.fused:
            self._stages.append(Lockstep(transformed.fused.legalized, options, pieces))
        self._changed = {node: it for sweep in transformed.sweeps for node, it in sweep.legalized.rewrites.items()}
        self._runs: list[Run] = []
        self._obstacle: Doubt | None = None  # to running the model at all
        self._unchecked: list[Unchecked] = []
        self._notes: list[str] = []
        self._names = [str(value.name) for value in self._legalized.model.graph.outputs]
        self._chosen: set[str] = set()  # outputs that hang on a choice, which rounding may make otherwise
        dtypes = [value.dtype for value in self._legalized.values.values() if getattr(value, "shape", None)]
        narrowed = any(rewrite.narrowed for rewrite in self._legalized.rewrites.values())
        precision = coarsest([*set(dtypes), np.dtype(np.float32) if narrowed else None])
        self._tolerance = Tolerance(options.rtol, options.atol, precision, _END_TO_END)
        graph = transformed.draft.skeleton.graph
        self._saved = Saved(file, graph, self._runs, self._tolerance, self._random, self._chosen)

    def record(self, difference: Different | None) -> Checked:
        agreed = {node: it for stage in self._stages for node, it in stage.findings.agreed.items()}
        input_sets = [run.sample.name for run in self._runs if run.outputs]
        saved, notes = self._saved, [*self._notes, *self._saved.notes]
        return Checked(agreed, saved.comparisons, input_sets, self._unchecked, notes, saved.blockers, difference)

    def of_passes(self, samples: Sequence[Sample], generator: Generator) -> None:
        try:
            for sample in samples:
                try:
                    self._run(sample, given=True)
                except Rejected as error:
                    raise InputError(f"the original model cannot run on {sample.name}: {error}") from None
            if not samples or (self._wants_more_inputs() and not self._has_expected):
                self._search(generator, len(samples))
        except CannotGenerate as error:
            self._obstacle = Doubt(str(error), Remedy.INPUTS)
        except CannotLoad as error:
            self._obstacle = Doubt(str(error), Remedy.EXPECTED)
            self._runs += [Run(sample, {}) for sample in samples[len(self._runs) :]]

    def _search(self, generator: Generator, given: int) -> None:
        """Generates inputs until enough have run. The model may reject any number of them."""
        rejections = []
        for kinds in generator.candidates():
            for feeds in kinds:
                shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in feeds.items())
                try:
                    self._run(Sample(f"generated {shapes or 'without inputs'}", feeds), given=False)
                    break
                except Rejected as error:
                    rejections.append(f"with {shapes}: {error}")
            if len(self._runs) - given >= (_MOST_INPUT_SETS if self._wants_more_inputs() else _INPUT_SETS):
                return
        if not self._runs:
            self._obstacle = Doubt(f"the original ran on no generated input ({rejections[0]})", Remedy.SIZES)

    def _run(self, sample: Sample, given: bool) -> None:
        outputs, *_ = [stage.run(sample.inputs, given) for stage in self._stages]
        self._runs.append(Run(sample, dict(zip(self._names, outputs))))
        if self._first.findings.choices:
            self._note_choices(sample, outputs)

    def _note_choices(self, sample: Sample, outputs: list[Any]) -> None:
        """Walks again with the references' choices, to see which outputs depend on them."""
        rules = ", ".join(sorted(self._first.findings.choices))
        others = self._first.run(sample.inputs, False, follow_reference=True)
        self._first.findings.choices.clear()
        for name, ours, theirs in zip(self._names, outputs, others):
            if compare(Comparison("", ""), [ours], [theirs], self._tolerance).problem:
                self._chosen.add(name)
                self._notes.append(
                    f"the output {name} depends on a choice that {rules} leaves open, such as the sign of a vector or "
                    "the order of equal values; the framework may choose otherwise"
                )

    def _unproven(self) -> dict[ir.Node, Doubt]:
        agreed = {node for stage in self._stages for node in stage.findings.agreed}
        doubts = {node: doubt for stage in self._stages for node, doubt in stage.findings.doubts.items()}
        unreached = self._obstacle or Doubt("no input that was tried reaches it", Remedy.REACHING_INPUTS)
        return {node: doubts.get(node, unreached) for node in self._changed if node not in agreed}

    def _wants_more_inputs(self) -> bool:
        return any(doubt.remedy.is_other_inputs for doubt in self._unproven().values())

    @property
    def _has_expected(self) -> bool:
        return any(run.sample.expected.keys() >= set(self._names) for run in self._runs)

    def _should_run(self) -> bool:
        """Whether ONNX Runtime ran the nodes that stayed. Those of a very old opset have all been upgraded."""
        kept_ran = self._legalized.model.opset_imports[""] < OLDEST_OPSET or not self._first.original.left_the_runtime
        return kept_ran and self._legalized.opset <= NEWEST_OPSET and any(run.outputs for run in self._runs)

    def of_file(self) -> None:
        unchecked, untouched = self._unchecked, not self._changed and len(self._stages) == 1
        self._options.progress("running the result", 0, 1)
        try:
            results = self._saved.in_onnx_runtime()
        except CannotLoad as error:
            if not untouched and self._should_run() and not isinstance(error, CannotFeed | TooSlow):
                problem = f"it does not run: {error}"
                raise Different(Comparison("the saved model", "the original", problem=problem)) from None
            unchecked.append(Unchecked("the saved model", f"ONNX Runtime cannot run it: {error}"))
            return
        vouched = self._has_expected
        for node, doubt in self._unproven().items():
            if not (vouched and doubt.remedy.is_expected_outputs):
                unchecked.append(doubt.about(f"{label(node)} ({self._changed[node].call.operator})"))
        if self._obstacle and not unchecked and not untouched and not vouched:
            unchecked.append(self._obstacle.about("the outputs"))
        elif self._obstacle and untouched:
            self._notes.append(f"no node changed; the model loads, but was not run, because {self._obstacle.reason}")
        if self._random and not unchecked and (not untouched or any(run.sample.expected for run in self._runs)):
            unchecked.append(Unchecked(", ".join(sorted(self._random)), "random numbers flow into it"))
        if (runtime := self._legalized.target.runtime) is not None:
            self._options.progress(f"running in {runtime}", 0, 1)
            self._saved.in_runtime(runtime, results)
