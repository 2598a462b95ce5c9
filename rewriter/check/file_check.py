"""Runs the saved file as a user would, with ONNX Runtime's optimiser on, and compares it with the original."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..files.samples import Sample
from ..graph.draft import Draft
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected
from .findings import Different
from .outputs import OutputJudge, Spread, is_decided_by_rounding
from .whole_model import Outputs, WholeModel, with_draws_fed

_NEAR_TIES = 0.01  # the share of an output that the runtime's optimiser may tip over a threshold


@dataclass(frozen=True)
class Run:
    """One set of inputs, and what the original gives for it."""

    sample: Sample
    is_given: bool
    outputs: Outputs
    draws: Mapping[str, Any] = field(default_factory=dict)  # what its random nodes gave
    original: WholeModel | None = None  # None if the outputs come from the walk

    @property
    def feeds(self) -> dict[str, Any]:
        return {**self.sample.inputs, **self.draws}

    @property
    def against(self) -> str:
        return "the original" if self.original else "the original, walked node by node"


class OutputDiffers(Different):
    def __init__(self, comparison: Comparison, run: Run) -> None:
        super().__init__(comparison)
        self.run = run


def comparable_file(file: Path, draws: Mapping[str, Any]) -> Path:
    """The file, or a copy beside it that takes the draws of its random nodes as inputs."""
    if not draws:
        return file
    copy = file.with_name(f"{file.name}.fed.onnx")
    copy.write_bytes(with_draws_fed(onnx.load(file, "protobuf", load_external_data=False), draws).SerializeToString())
    return copy


@dataclass
class FileCheck:
    file: Path
    draft: Draft
    judge: OutputJudge
    random: Collection[str]  # outputs that draws flow into which could not be fed
    chosen: Collection[str]  # outputs that hang on a choice, which other rounding may make otherwise
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def run(self, runs: Sequence[Run], by_chance: Collection[str]) -> None:
        """Raises CannotLoad or Different. No framework's outputs can equal ours where they come `by_chance`."""
        draws = runs[0].draws if runs else {}
        if draws:
            self._result(WholeModel(self.file, {}), runs[0], optimise=True, feeds=runs[0].sample.inputs)
        saved = WholeModel(comparable_file(self.file, draws), self.draft.weights)
        saved.load(optimise=True)
        undecided = []
        for run in runs:
            got = self._result(saved, run, optimise=True)
            spread = functools.cache(
                functools.partial((run.original or saved).spread, run.feeds, self.judge.is_quantised)
            )
            try:
                self._against_the_original(saved, run, got, spread)
            except OutputDiffers as difference:
                if not is_decided_by_rounding(difference.comparison, spread):
                    raise
                difference.advice = "One rounding moves this output as far in the original itself"
                undecided.append(difference)
                if run.is_given or len(undecided) == len(runs):
                    raise
                self.notes.append(f"on {run.sample.name}, rounding decides the outputs, so they were not compared")
            expected = {name: it for name, it in run.sample.expected.items() if name not in by_chance}
            self._compare(got, expected, "the expected outputs", run, spread)
            del got  # before the next run needs the room

    def _result(self, model: WholeModel, run: Run, optimise: bool, feeds: Mapping[str, Any] | None = None) -> Outputs:
        try:
            got = model.run(run.feeds if feeds is None else feeds, optimise)
        except Rejected as error:
            problem = f"on {run.sample.name} it fails: {error}"
            raise Different(Comparison("the saved model", "the original", problem=problem)) from None
        for info in self.draft.skeleton.graph.output:
            dims = info.type.tensor_type.shape.dim
            shape = got[info.name].shape if dims else ()
            if any(dim.HasField("dim_value") and 0 <= dim.dim_value != size for dim, size in zip(dims, shape)):
                problem = f"its shape is {list(shape)}"
                raise Different(Comparison(f"output {info.name}", "its declaration", problem=problem))
        return got

    def _against_the_original(self, saved: WholeModel, run: Run, got: Outputs, spread: Spread) -> None:
        """The file itself has to agree. What the runtime's optimiser makes of it may differ where the original does."""
        want = {name: _typed_as(it, got.get(name)) for name, it in run.outputs.items() if name not in self.random}
        determined = {name: it for name, it in want.items() if name not in self.chosen or not run.original}
        first = self.judge(got, determined, run.against, lambda: dict.fromkeys(got, 0.0))
        if not any(it.problem for it in first):
            self.comparisons += first
            return
        self._compare(self._result(saved, run, optimise=False), determined, run.against, run, spread)
        determined = {name: it for name, it in want.items() if name not in self.chosen}
        against = "the original, once ONNX Runtime optimises it"
        if not any(it.problem for it in self.judge(got, determined, against, spread, _NEAR_TIES)):
            return
        if self.judge.is_quantised:
            self.notes.append("ONNX Runtime's integer kernels round otherwise, so outputs were compared without them")
        elif run.original and self._optimiser_changes(run.original, run, spread):
            self.notes.append("ONNX Runtime's optimiser changes the original's outputs too, so it was left off")
        elif run.original and self._all_decided_by_rounding(got, determined, spread):
            self.notes.append(
                "one rounding moves the original's outputs as far as ONNX Runtime's optimiser does, so it was left off"
            )
        else:
            self._compare(got, determined, against, run, spread, _NEAR_TIES)

    def _all_decided_by_rounding(self, got: Outputs, want: Outputs, spread: Spread) -> bool:
        found = (it for name in want for it in self.judge(got, {name: want[name]}, "", spread, _NEAR_TIES))
        return all(is_decided_by_rounding(it, spread) for it in found if it.problem)

    def _optimiser_changes(self, original: WholeModel, run: Run, spread: Spread) -> bool:
        try:
            optimised = original.run(run.feeds, optimise=True)
        except (CannotLoad, Rejected):
            return False
        finally:
            original.close()
        return any(it.problem for it in self.judge(optimised, run.outputs, "", spread, _NEAR_TIES))

    def _compare(
        self, got: Outputs, want: Outputs, against: str, run: Run, spread: Spread, outliers: float = 0
    ) -> None:
        for found in self.judge(got, want, against, spread, outliers):
            if found.problem:
                raise OutputDiffers(found, run) if against == run.against else Different(found)
            self.comparisons.append(found)


def _typed_as(want: Any, got: Any) -> Any:
    """An output keeps its declared type, which the original's nodes need not give."""
    return want.astype(got.dtype, copy=False) if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) else want
