"""The check as a whole: finds inputs, takes each pass's result through them, then runs the saved file."""

import bisect
import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from .. import limits
from ..errors import InputError
from ..files.loading import Source
from ..files.samples import Sample
from ..graph.traversal import label
from ..opsets.versions import NEWEST_OPSET, OLDEST_OPSET
from ..options import Options
from ..passes.records import Transformed
from ..record import Comparison, Unchecked
from ..runtimes.failures import CannotFeed, CannotLoad, OutOfMemory, Rejected, TooSlow
from ..runtimes.onnxruntime import Pieces
from .file_check import FileCheck, OutputDiffers, Run
from .findings import Checked, Different, Doubt, Findings, Remedy
from .hazards import downstream_of_chance, past_a_limit
from .inputs import CannotGenerate, Generator
from .lockstep import Lockstep
from .oracles import ONNX_RUNTIME
from .outputs import judge_for
from .regions import Regions
from .tolerance import compare
from .whole_model import WholeModel, feedable, with_draws_fed

_INPUT_SETS, _MOST_INPUT_SETS = 2, 4


class Stage(Protocol):
    findings: Findings

    def run(self, feeds: dict[str, Any], given: bool) -> list[Any]: ...


def check(source: Source, transformed: Transformed, file: Path, samples: Sequence[Sample], options: Options) -> Checked:
    """`file` holds the transformed model. Raises InputError if the original does not run on the user's samples."""
    if options.reference == "torch" and importlib.util.find_spec("torch") is None:
        raise InputError("--reference torch needs PyTorch; install the `torch` extra")
    generator = Generator(transformed.first.legalized, options.shape, options.seed)
    if reason := past_a_limit(transformed.first.legalized):
        return Checked(unchecked=[Unchecked("the whole model", reason)])
    state, difference = _Check(source, transformed, file, options), None
    try:
        state.of_passes(samples, generator)
        state.of_file()
    except Different as found:
        if isinstance(found.__context__, OutOfMemory):  # a run that failed for this reason has shown no difference
            raise MemoryError from None
        difference = found
    return state.record(difference)


class _Check:
    def __init__(self, source: Source, transformed: Transformed, file: Path, options: Options) -> None:
        self._legalized, self._options = transformed.first.legalized, options
        self._source, self._file, self._draft = source, file, transformed.draft
        self._by_chance = downstream_of_chance(self._legalized)
        pieces = Pieces()
        self._first = Lockstep(self._legalized, options, pieces)
        self._stages: list[Stage] = [self._first]
        if transformed.optimized:
            self._stages.append(Regions(transformed.optimized, options, pieces))
        if transformed.fused:
            self._stages.append(Lockstep(transformed.fused.legalized, options, pieces))
        self._changed = {node: it for sweep in transformed.sweeps for node, it in sweep.legalized.rewrites.items()}
        self._runs: list[Run] = []
        self._obstacle: Doubt | None = None  # to running the model at all
        self._unchecked: list[Unchecked] = []
        self._notes: list[str] = []
        self._names = [str(value.name) for value in self._legalized.model.graph.outputs]
        self._chosen: set[str] = set()  # outputs that hang on a choice, which rounding may make otherwise
        self._judge = judge_for(self._legalized, options)
        self._comparisons: list[Comparison] = []
        self._at_one_size = False
        self._true_original: WholeModel | None = None
        self._original_runs = source.proto is not None  # until it is seen not to

    def record(self, difference: Different | None) -> Checked:
        agreed = {node: it for stage in self._stages for node, it in stage.findings.agreed.items()}
        input_sets = [run.sample.name for run in self._runs if run.outputs]
        notes = [*self._notes, *(note for stage in self._stages for note in stage.findings.notes)]
        if difference and difference.rewrite is None:
            difference.advice = ". ".join(filter(None, (difference.advice, self._maker_of(difference.comparison))))
        found = agreed, self._comparisons, input_sets, self._unchecked, notes
        return Checked(*found, difference, self._at_one_size)

    def _maker_of(self, found: Comparison) -> str:
        makers = {f"output {value.name}": value.producer() for value in self._legalized.model.graph.outputs}
        return f"It comes from the node {label(node)} ({node.op_type})" if (node := makers.get(found.subject)) else ""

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
            self._runs += [Run(sample, True, {}) for sample in samples[len(self._runs) :]]

    def _search(self, generator: Generator, given: int) -> None:
        """Generates inputs until enough have run. The model may reject any number of them."""
        rejections = []
        for kinds in generator.candidates():
            for feeds in kinds:
                sample = Sample.generated(feeds)
                try:
                    self._run(sample, given=False)
                    break
                except Rejected as error:
                    rejections.append(f"on {sample.name}: {error}")
            if len(self._runs) - given >= (_MOST_INPUT_SETS if self._wants_more_inputs() else _INPUT_SETS):
                return
        if not self._runs:
            self._obstacle = Doubt(f"the original ran on no generated input ({rejections[0]})", Remedy.SIZES)
        elif rejections and generator.has_sizes_to_choose and len({_sizes(run) for run in self._runs}) == 1:
            self._at_one_size = True
            self._notes.append(f"the model has dynamic axes, but ran at only one size; it failed {rejections[0]}")

    def _run(self, sample: Sample, given: bool) -> None:
        run = Run(sample, given, {})
        if self._legalized.rewrites or self._by_chance or (run := self._with_true_outputs(run)).original is None:
            outputs = self._first.run(sample.inputs, given)
            fed = feedable(self._draft.skeleton.graph, self._first.draws)
            draws = {name: array for name, array in self._first.draws.items() if name in fed}
            run = Run(sample, given, dict(zip(self._names, outputs)), draws)
            if self._first.findings.choices:
                self._note_choices(sample, outputs)
        for stage in self._stages[1:]:
            stage.run(sample.inputs, given)
        self._runs.append(run)

    def _with_true_outputs(self, run: Run) -> Run:
        """With the outputs of the user's own file, untouched by any pass, if ONNX Runtime runs that."""
        if not self._original_runs or self._source.proto is None:
            return run
        if self._true_original is None:
            path, graph = self._source.path, self._legalized.model.graph
            weights = {name: it.const_value for name, it in graph.initializers.items() if it.const_value is not None}
            as_it_is = path if self._source.is_loadable and not run.draws else None
            if as_it_is is None:
                proto = with_draws_fed(self._source.proto(), run.draws) if run.draws else self._source.proto()
                self._original_runs = proto.ByteSize() <= limits.PROTOBUF_BYTES
            model = as_it_is or (proto.SerializeToString() if self._original_runs else b"")
            self._true_original = WholeModel(model, weights, path and path.parent, self._source.pinned)
        try:
            return replace(run, outputs=self._true_original.run(run.feeds), original=self._true_original)
        except Rejected:  # stale shapes in the file can do that
            return run
        except TooSlow:
            raise
        except CannotLoad:
            self._original_runs = False
            return run

    def _note_choices(self, sample: Sample, outputs: list[Any]) -> None:
        """Walks again with the references' choices, to see which outputs depend on them."""
        rules = ", ".join(sorted(self._first.findings.choices))
        others = self._first.run(sample.inputs, False, self._legalized.rewrites, self._first.draws)
        self._first.findings.choices.clear()
        for name, ours, theirs in zip(self._names, outputs, others):
            if compare(Comparison("", ""), [ours], [theirs], self._judge.tolerance).problem:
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
        # Where a reference overruled the runtime's kernel, or the runtime has none, the original proves nothing.
        oracles = {it.against for it in self._first.findings.agreed.values()}
        if oracles <= {ONNX_RUNTIME} and not self._first.original.has_shortcuts:
            self._runs = [
                run if run.original or not run.outputs else self._with_true_outputs(run) for run in self._runs
            ]
        if self._true_original:
            self._true_original.close()
        unfed = downstream_of_chance(self._legalized, self._runs[0].draws if self._runs else ())
        saved = FileCheck(self._file, self._draft, self._judge, unfed, self._chosen, self._comparisons, self._notes)
        try:
            saved.run(self._runs, self._by_chance)
        except OutputDiffers as difference:
            raise self._blamed(difference) from None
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
        if self._obstacle and not unchecked and not vouched:
            unchecked.append(self._obstacle.about("the outputs"))
        by_chance = self._by_chance if any(run.sample.expected for run in self._runs) else unfed
        if by_chance and not unchecked and (not untouched or any(run.sample.expected for run in self._runs)):
            unchecked.append(Unchecked(", ".join(sorted(by_chance)), "random numbers flow into it"))

    def _blamed(self, difference: OutputDiffers) -> Different:
        """Finds the first rewrite whose small difference later nodes magnify, by walking with ever more of them."""
        run, found, nodes = difference.run, difference.comparison, list(self._legalized.rewrites)
        name = found.subject.removeprefix("output ")

        def differs(count: int) -> bool:
            got = self._first.run(run.sample.inputs, False, set(nodes[count:]), run.draws)[self._names.index(name)]
            return bool(
                compare(Comparison("", ""), [got], [run.outputs[name]], self._judge.tolerance).error > found.error / 4
            )

        if run.original is None or not nodes or not found.error or differs(0) or not differs(len(nodes)):
            return difference
        node = nodes[bisect.bisect_left(range(1, len(nodes)), True, key=differs)]
        found.subject, found.problem = label(node), f"at the output {name}, {found.problem}"
        advice = "The node alone agrees, but later nodes magnify its rounding"
        return Different(found, self._legalized.rewrites[node], ". ".join(filter(None, (advice, difference.advice))))


def _sizes(run: Run) -> object:
    return tuple(np.shape(array) for array in run.sample.inputs.values() if isinstance(array, np.ndarray))
