"""The check as a whole: takes each pass's result through the inputs, then holds the saved file to the yardstick."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..bisection import first_failing
from ..errors import InputError
from ..files.loading import Source
from ..files.samples import Sample
from ..graph.target import Runtime
from ..graph.traversal import label
from ..opsets.versions import NEWEST_OPSET, OLDEST_OPSET
from ..options import Options
from ..passes.records import Transformed
from ..record import Comparison, Unchecked
from ..runtimes.failures import CannotFeed, CannotLoad, OutOfMemory, TooSlow
from .file_check import FileCheck, OutputDiffers
from .findings import Checked, Different
from .hazards import past_a_limit
from .outputs import OutputJudge
from .tolerance import compare
from .trials import Trials
from .whole_model import WholeModel
from .yardstick import Run, Yardstick


def measure(
    source: Source, transformed: Transformed, file: Path, samples: Sequence[Sample], options: Options, runtime: Runtime
) -> Yardstick | Checked:
    """The yardstick for asking a runtime, or the difference that the result already shows."""
    if past_a_limit(transformed.first.legalized):
        return Yardstick((), OutputJudge(options, {}), WholeModel(file, {}))
    state = _Check(source, transformed, replace(options, hard_inputs=False))
    try:
        state.trials.choose(samples, runtime)
        state.trials.follow_the_references()
    except Different as found:
        return state.record(found)
    return state.trials.yardstick(file)


def check(
    source: Source,
    transformed: Transformed,
    file: Path,
    samples: Sequence[Sample],
    options: Options,
    known: Yardstick | None = None,
) -> Checked:
    """`file` holds the transformed model. Raises InputError if the original does not run on the user's samples."""
    if options.reference == "torch" and importlib.util.find_spec("torch") is None:
        raise InputError("--reference torch needs PyTorch; install the `torch` extra")
    if reason := past_a_limit(transformed.first.legalized):
        return Checked(unchecked=[Unchecked("the whole model", reason)])
    state, difference = _Check(source, transformed, options), None
    try:
        state.trials.choose(samples, known=known.runs if known else ())
        state.of_file(file)
    except Different as found:
        difference = found
    return state.record(difference)


class _Check:
    def __init__(self, source: Source, transformed: Transformed, options: Options) -> None:
        self._legalized, self._draft, self._options = transformed.first.legalized, transformed.draft, options
        self.trials = Trials(source, transformed, options)
        self._comparisons: list[Comparison] = []
        self._yardstick: Yardstick | None = None
        self._runs: Sequence[Run] = ()  # that the saved file met

    def record(self, difference: Different | None) -> Checked:
        trials, findings = self.trials, [stage.findings for stage in self.trials.stages]
        if difference and isinstance(difference.__context__, OutOfMemory):  # such a run has shown no difference
            raise MemoryError from None
        if difference and difference.rewrite is None:
            difference.advice = ". ".join(filter(None, (difference.advice, self._maker_of(difference.comparison))))
        trials.used.add_those_of(self._comparisons)
        return Checked(
            agreed={node: it for found in findings for node, it in found.agreed.items()},
            outputs=self._comparisons,
            input_sets=[run.sample.name for run in self._runs or trials.runs if run.outputs],
            unchecked=trials.unchecked,
            notes=[*trials.notes, *(note for found in findings for note in found.notes)],
            allowed=[*(it for found in findings for it in found.used), *trials.used],
            difference=difference,
            at_one_size=trials.at_one_size,
            yardstick=self._yardstick,
        )

    def _maker_of(self, found: Comparison) -> str:
        makers = {f"output {value.name}": value.producer() for value in self._legalized.model.graph.outputs}
        return f"It comes from the node {label(node)} ({node.op_type})" if (node := makers.get(found.subject)) else ""

    def of_file(self, file: Path) -> None:
        trials = self.trials
        is_untouched = not trials.changed and len(trials.stages) == 1
        self._options.progress("running the result", 0, 1)
        yardstick = self._yardstick = trials.yardstick(file)
        saved = FileCheck(file, self._draft, yardstick, trials.used, self._comparisons, trials.notes)
        self._runs = [run for run in yardstick.runs if not run.is_for_the_runtime]
        try:
            saved.run(self._runs, trials.by_chance)
        except OutputDiffers as difference:
            raise self._blamed(difference, yardstick) from None
        except CannotLoad as error:
            if not is_untouched and self._should_run() and not isinstance(error, CannotFeed | TooSlow):
                problem = f"it does not run: {error}"
                raise Different(Comparison("the saved model", "the original", problem=problem)) from None
            trials.unchecked.append(Unchecked("the saved model", f"ONNX Runtime cannot run it: {error}"))
            return
        self._add_doubts(yardstick, is_untouched)

    def _should_run(self) -> bool:
        """Whether ONNX Runtime ran the nodes that stayed. Those of a very old opset have all been upgraded."""
        is_ancient = self._legalized.model.opset_imports[""] < OLDEST_OPSET
        kept_ran = is_ancient or not self.trials.walk.original.left_the_runtime
        return kept_ran and self._legalized.opset <= NEWEST_OPSET and any(run.outputs for run in self.trials.runs)

    def _add_doubts(self, yardstick: Yardstick, is_untouched: bool) -> None:
        trials, unchecked = self.trials, self.trials.unchecked
        for node, doubt in trials.unproven().items():
            if not (trials.has_expected and doubt.remedy.is_expected_outputs):
                unchecked.append(doubt.about(f"{label(node)} ({trials.changed[node].call.operator})"))
        if trials.obstacle and not unchecked and not trials.has_expected:
            unchecked.append(trials.obstacle.about("the outputs"))
        has_any_expected = any(run.sample.expected for run in trials.runs)
        by_chance = trials.by_chance if has_any_expected else yardstick.random
        if by_chance and not unchecked and (has_any_expected or not is_untouched):
            unchecked.append(Unchecked(", ".join(sorted(by_chance)), "random numbers flow into it"))

    def _blamed(self, difference: OutputDiffers, yardstick: Yardstick) -> Different:
        """Finds the first rewrite whose small difference later nodes magnify, by walking with ever more of them."""
        run, found, nodes = difference.run, difference.comparison, list(self._legalized.rewrites)
        name = found.subject.removeprefix("output ")

        def differs(count: int) -> bool:
            outputs = self.trials.walk.run(run.sample.inputs, False, set(nodes[count:]), run.opening.fed)
            got, tolerance = outputs[self.trials.names.index(name)], yardstick.judge.tolerance(name)
            return compare(Comparison("", ""), [got], [run.outputs[name]], tolerance).error > found.error / 4

        if run.original is None or run.is_witness or not nodes or not found.error:
            return difference
        if differs(0) or not differs(len(nodes)):
            return difference
        node = nodes[first_failing(len(nodes) - 1, lambda position: differs(position + 1))]
        found.subject, found.problem = label(node), f"at the output {name}, {found.problem}"
        advice = "The node alone agrees, but later nodes magnify its rounding"
        return Different(found, self._legalized.rewrites[node], ". ".join(filter(None, (advice, difference.advice))))
