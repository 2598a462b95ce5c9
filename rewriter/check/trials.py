"""The one chooser of inputs: takes the original through sets of them, and so makes the yardstick.

The user's own come first. Generated ones are added until every rewritten node is proven, and for a target's runtime
until it has other sizes too. The model may reject any number of those.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ..errors import InputError
from ..files.loading import Source
from ..files.samples import Sample
from ..graph.target import Runtime
from ..options import Options
from ..passes.records import Transformed
from ..record import Comparison, Unchecked
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.onnxruntime import Pieces
from .allowances import Allowance, Ledger
from .ancestry import Ancestry, ancestries
from .findings import Doubt, Remedy
from .hazards import downstream_of_chance
from .inputs import CannotGenerate, Generator
from .lockstep import Lockstep
from .missing_values import with_missing_values
from .opening import Opening, feedable
from .oracles import ONNX_RUNTIME
from .outputs import OutputJudge, no_spread
from .regions import Regions
from .tolerance import compare
from .whole_model import WholeModel
from .witnesses import witnesses
from .yardstick import Run, TrueOriginal, Yardstick

_INPUT_SETS, _MOST_INPUT_SETS = 2, 4
_BLANK = Doubt("it was all zero or empty on every input tried, which proves nothing", Remedy.REAL_DATA)


class Trials:
    """Each method raises Different where a pass's result is wrong on a set of inputs."""

    def __init__(self, source: Source, transformed: Transformed, options: Options) -> None:
        self._legalized, self._draft, self._options = transformed.first.legalized, transformed.draft, options
        pieces = Pieces()
        self.walk = Lockstep(self._legalized, options, pieces)
        self.stages: list[Lockstep | Regions] = [self.walk]
        if transformed.optimized:
            self.stages.append(Regions(transformed.optimized, options, pieces))
        if transformed.fused:
            self.stages.append(Lockstep(transformed.fused.legalized, options, pieces))
        if transformed.tuned:
            self.stages.append(Regions(transformed.tuned, options, pieces))
        self.changed = {node: it for sweep in transformed.sweeps for node, it in sweep.legalized.rewrites.items()}
        self.names = [str(value.name) for value in self._legalized.model.graph.outputs]
        self.by_chance = downstream_of_chance(self._legalized)
        self.runs: list[Run] = []
        self.obstacle: Doubt | None = None  # to running the model at all
        self.at_one_size = False
        self.unchecked: list[Unchecked] = []
        self.notes: list[str] = []
        self.used = Ledger()
        self._generator = Generator(self._legalized, options.shape, options.seed)
        self._ancestry = ancestries(self._legalized)
        self._judge = OutputJudge(options, {name: self._ancestry.get(name, Ancestry()) for name in self.names})
        self._original = TrueOriginal(source)
        self._chosen: set[str] = set()
        self._rejections: list[str] = []

    def choose(self, samples: Sequence[Sample], runtime: Runtime | None = None, known: Sequence[Run] = ()) -> None:
        """`known` are the runs of an earlier result of this model, whose inputs and outputs still hold."""
        if runtime and runtime.precision == "float16":  # so that no threshold is crossed on the way in
            self._generator.rounds_to_half = True
        try:
            if known:
                self._again(known)
            else:
                self._given(samples)
            if not self.runs or (self._wants_more_inputs() and not self.has_expected):
                self._generate(self._has_enough_for_the_check(len(samples)))
                self._note_too_few()
            if not known:
                self._add_missing_values()
            if runtime and self._generator.has_sizes_to_choose:
                self._add_sizes(runtime)
        except CannotGenerate as error:
            self.obstacle = None if self.runs and runtime else Doubt(str(error), Remedy.INPUTS)
        except CannotLoad as error:
            self.obstacle = Doubt(str(error), Remedy.EXPECTED)
            self.runs += [Run(sample, True) for sample in samples[len(self.runs) :]]
            if runtime and not self.runs:
                with suppress(CannotGenerate):
                    self.runs.append(Run(Sample.generated(self._generator.at(2, 64)), False, is_for_the_runtime=True))

    def yardstick(self, file: Path) -> Yardstick:
        """`file` holds the result. The original's own outputs replace the walk's, where it can be trusted."""
        if self.walk.original.has_shortcuts:
            self.used.add(Allowance.KERNEL_SHORTCUTS, "the outputs")
        if self._is_the_original_trusted():
            self.runs = [it if it.original or not it.outputs else self._original.measured(it) for it in self.runs]
        self._original.close()
        stand_in = WholeModel(file, self._draft.weights)
        random = downstream_of_chance(self._legalized, self.runs[0].opening.fed if self.runs else ())
        made = {name for node in self._draft.skeleton.graph.node for name in node.output}
        found = witnesses(self._legalized, self.runs, self._ancestry, stand_in, made)
        self.unchecked += [_BLANK.about(f"the output {name}") for name in found.unproven if name not in random]
        for name, allowance in found.allowed.items():
            self.used.add(allowance, f"output {name}")
        runs, judge = list(self.runs), self._judge
        if found.run:
            runs.append(replace(found.run, is_given=False, is_for_the_runtime=found.run.original is None))
            shown = {found.run.opening.output_for(name): self._ancestry[name] for name in found.run.opening.shown}
            judge = replace(judge, ancestry={**judge.ancestry, **shown})
        with_shortcuts = self._original if self.walk.original.has_shortcuts else None
        return Yardstick(runs, judge, stand_in, random, self._chosen, with_shortcuts)

    def follow_the_references(self) -> None:
        """The walk goes on with each replacement's results, so a runtime's error would come on top of theirs.

        Where a walk with the references alone ends far from that, rounding decides, and it is no better a yardstick.
        """
        rewrites = self._legalized.rewrites
        if not rewrites or self._is_the_original_trusted():
            return
        for position, run in enumerate(self.runs):
            with suppress(CannotLoad, Rejected):
                if run.outputs:
                    outputs = dict(zip(self.names, self.walk.run(run.sample.inputs, False, rewrites, run.opening.fed)))
                    if not any(it.problem for it in self._judge(run.outputs, outputs, "", no_spread)):
                        self.runs[position] = replace(run, outputs=outputs)

    def _is_the_original_trusted(self) -> bool:
        """Not if a reference overruled one of ONNX Runtime's kernels, or there is none."""
        oracles = {it.against for it in self.walk.findings.agreed.values()}
        return oracles <= {ONNX_RUNTIME} and not self.walk.original.has_shortcuts

    def unproven(self) -> dict[ir.Node, Doubt]:
        agreed = {node for stage in self.stages for node in stage.findings.agreed}
        doubts = {node: doubt for stage in self.stages for node, doubt in stage.findings.doubts.items()}
        unreached = self.obstacle or Doubt("no input that was tried reaches it", Remedy.REACHING_INPUTS)
        return {node: doubts.get(node, unreached) for node in self.changed if node not in agreed}

    @property
    def has_expected(self) -> bool:
        return any(run.sample.expected.keys() >= set(self.names) for run in self.runs)

    # Which inputs

    def _given(self, samples: Sequence[Sample]) -> None:
        for sample in samples:
            try:
                self.runs.append(self._measured(Run(sample, True)))
            except Rejected as error:
                raise InputError(f"the original model cannot run on {sample.name}: {error}") from None

    def _again(self, known: Sequence[Run]) -> None:
        for run in known:
            if run.is_for_the_runtime or run.is_witness:
                continue
            walked = run
            with suppress(Rejected):  # a new rule's reference may refuse what the original takes
                walked = self._measured(run)
            self.runs.append(walked if self.walk.original.has_shortcuts else run)

    def _wants_more_inputs(self) -> bool:
        return any(doubt.remedy.is_other_inputs for doubt in self.unproven().values())

    def _has_enough_for_the_check(self, given: int) -> Callable[[], bool]:
        return lambda: len(self.runs) - given >= (_MOST_INPUT_SETS if self._wants_more_inputs() else _INPUT_SETS)

    def _generate(self, has_enough: Callable[[], bool], for_the_runtime: bool = False) -> None:
        for kinds in self._generator.candidates():
            if has_enough():
                return
            for feeds in kinds:
                is_small = self._generator.has_a_small_image(feeds)
                if for_the_runtime and self._is_covered(feeds, is_small):
                    break
                if self._tried(Run(Sample.generated(feeds), False, is_for_the_runtime=for_the_runtime)):
                    break

    def _is_covered(self, feeds: dict[str, Any], is_small: bool) -> bool:
        if is_small and any(run.has_a_small_image for run in self.runs):
            return True
        return any(_sizes(run.sample.inputs) == _sizes(feeds) for run in self.runs if not run.is_given)

    def _tried(self, run: Run) -> bool:
        run = replace(run, has_a_small_image=self._generator.has_a_small_image(run.sample.inputs))
        try:
            self.runs.append(self._measured(run))
        except Rejected as error:
            self._rejections.append(f"on {run.sample.name}: {error}")
            return False
        return True

    def _note_too_few(self) -> None:
        sizes = {_sizes(run.sample.inputs) for run in self.runs}
        if not self.runs:
            self.obstacle = Doubt(f"the original ran on no generated input ({self._rejections[0]})", Remedy.SIZES)
        elif self._rejections and self._generator.has_sizes_to_choose and len(sizes) == 1:
            self.at_one_size = True
            self.notes.append(f"the model has dynamic axes, but ran at only one size; it failed {self._rejections[0]}")

    def _add_missing_values(self) -> None:
        for first in self.runs[-1:]:
            if inputs := with_missing_values(self._legalized, first.sample.inputs, self._options.seed):
                self._tried(Run(Sample(f"{first.sample.name} with NaN", inputs), False, has_missing_values=True))

    def _add_sizes(self, runtime: Runtime) -> None:
        """Two generated sizes, of which one is no small image. Then the runtime's own sizes, and axes set apart."""

        def has_enough() -> bool:
            generated = [run for run in self.runs if not run.is_given and not run.has_missing_values]
            return len(generated) >= _INPUT_SETS and not all(run.has_a_small_image for run in generated)

        if self.runs and not self.at_one_size:
            self._generate(has_enough, for_the_runtime=True)
        for side in runtime.image_sides if any(run.has_a_small_image for run in self.runs) else ():
            self._tried(Run(Sample.generated(self._generator.at(2, side)), False, is_for_the_runtime=True))
        for first in [run for run in self.runs if not run.is_given][:1]:
            for feeds in self._generator.with_axes_apart(first.sample.inputs):
                self._tried(Run(Sample.generated(feeds), False, is_for_the_runtime=True))

    # One set

    def _measured(self, run: Run) -> Run:
        """`run` with its outputs, once each pass's result has met its inputs. Raises Rejected."""
        inputs, needs_the_walk = run.sample.inputs, bool(self._legalized.rewrites or self.by_chance)
        if not needs_the_walk and not run.outputs:
            run = self._original.measured(run)
        if needs_the_walk or run.original is None:
            outputs = self.walk.run(inputs, run.is_given, draws=run.opening.fed)
            fed = feedable(self._draft.skeleton.graph, self.walk.draws)
            opening = Opening({name: array for name, array in self.walk.draws.items() if name in fed})
            run = replace(run, outputs=dict(zip(self.names, outputs)), opening=opening, original=None)
            if self.walk.findings.choices:
                self._note_choices(run.sample, outputs)
        for stage in self.stages[1:]:
            stage.run(inputs, run.is_given)
        return run

    def _note_choices(self, sample: Sample, outputs: list[Any]) -> None:
        """Walks again with the references' choices, to see which outputs depend on them."""
        rules = ", ".join(sorted(self.walk.findings.choices))
        others = self.walk.run(sample.inputs, False, self._legalized.rewrites, self.walk.draws)
        self.walk.findings.choices.clear()
        for name, ours, theirs in zip(self.names, outputs, others):
            if compare(Comparison("", ""), [ours], [theirs], self._judge.tolerance(name)).problem:
                self._chosen.add(name)
                self.used.add(Allowance.OPEN_CHOICE, f"output {name}")
                self.notes.append(
                    f"the output {name} depends on a choice that {rules} leaves open, such as the sign of a vector or "
                    "the order of equal values; the framework may choose otherwise"
                )


def _sizes(inputs: dict[str, Any]) -> object:
    return tuple(array.shape for array in inputs.values() if isinstance(array, np.ndarray))
