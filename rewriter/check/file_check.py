"""Runs the saved file as a user would, with ONNX Runtime's optimiser on, and compares it with the yardstick."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..graph.draft import Draft
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected
from . import allowances
from .allowances import Allowance, Ledger
from .findings import Different
from .outputs import is_decided_by_rounding, no_spread
from .whole_model import Outputs, WholeModel
from .yardstick import Run, Yardstick

_OPTIMISED = "the original, once ONNX Runtime optimises it"


class OutputDiffers(Different):
    def __init__(self, comparison: Comparison, run: Run) -> None:
        super().__init__(comparison)
        self.run = run


@dataclass
class FileCheck:
    file: Path
    draft: Draft
    yardstick: Yardstick
    used: Ledger
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def run(self, runs: Sequence[Run], by_chance: Collection[str]) -> None:
        """Raises CannotLoad or Different. No framework's outputs can equal ours where they come `by_chance`."""
        saved, form = WholeModel(self.file, self.draft.weights), None
        saved.load(optimise=True)
        if runs and runs[0].opening:  # the file itself has to run too
            self._result(saved, Run(runs[0].sample, runs[0].is_given), optimise=True)
        undecided = 0
        for run in runs:
            if run.opening and run.opening.form != form:
                saved, form = WholeModel(run.opening.of_file(self.file), self.draft.weights), run.opening.form
            got = self._result(saved, run, optimise=True)
            try:
                self._against_the_original(saved, run, got)
            except OutputDiffers as difference:
                if not is_decided_by_rounding(difference.comparison, self.yardstick.spread(run)):
                    raise
                difference.advice = "One rounding moves this output as far in the original itself"
                undecided += 1
                if run.is_given or undecided == len(runs):
                    raise
                self.used.add(Allowance.UNDECIDED_INPUT, run.sample.name)
                self.notes.append(f"on {run.sample.name}, rounding decides the outputs, so they were not compared")
            expected = {name: it for name, it in run.sample.expected.items() if name not in by_chance}
            self._require(got, expected, "the expected outputs", run)
            del got  # before the next run needs the room

    def _result(self, model: WholeModel, run: Run, optimise: bool) -> Outputs:
        try:
            got = model.run(run.feeds, optimise)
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

    def _against_the_original(self, saved: WholeModel, run: Run, got: Outputs) -> None:
        """The file itself has to agree. What the runtime's optimiser makes of it may differ where the original does."""
        yardstick = self.yardstick
        settled = {name: _typed_as(it, got.get(name)) for name, it in yardstick.wanted(run).items()}
        want = dict(settled)
        if not run.original:  # the walk has made the same choices as the file
            want |= {name: run.outputs[name] for name in yardstick.chosen if name in run.outputs}
        first = yardstick.judge(got, want, run.against, no_spread)
        if not any(it.problem for it in first):
            self.comparisons += first
            return
        self._require(self._result(saved, run, optimise=False), want, run.against, run)
        optimised = yardstick.judge(got, settled, _OPTIMISED, yardstick.spread(run), allowances.OPTIMISER_TIES)
        if not any(it.problem for it in optimised):
            for comparison in (it for it in optimised if it.share > 1):
                self.used.add(Allowance.OPTIMISER_TIES, comparison.subject)
        elif self._optimiser_is_as_rough(run, got, settled):
            self.used.add(Allowance.OPTIMISER_OFF, optimised[-1].subject)
            self.notes.append("ONNX Runtime's optimiser rounds otherwise, so the outputs were compared without it")
        else:
            raise Different(optimised[-1])

    def _optimiser_is_as_rough(self, run: Run, got: Outputs, want: Outputs) -> bool:
        """Whether the optimiser, or one rounding, moves the original as far."""
        judge, spread = self.yardstick.judge, self.yardstick.spread(run)

        def misses(outputs: Outputs) -> dict[str, Comparison]:
            found = {
                name: judge(outputs, {name: it}, "", spread, allowances.OPTIMISER_TIES) for name, it in want.items()
            }
            return {name: it[0] for name, it in found.items() if it and it[0].problem}

        ours = misses(got)
        if run.original is None and self.yardstick.with_shortcuts:
            run = self.yardstick.with_shortcuts.measured(run)
        if run.original is None:
            may_move = all(judge.ancestry[name].is_quantised for name in ours)
            return may_move and all(is_decided_by_rounding(it, spread) for it in ours.values())
        try:
            if misses(run.original.run(run.feeds, optimise=True)):
                return True
        except (CannotLoad, Rejected):
            pass
        finally:
            run.original.close()
        return all(is_decided_by_rounding(it, spread) for it in ours.values())

    def _require(self, got: Outputs, want: Outputs, against: str, run: Run) -> None:
        for found in self.yardstick.judge(got, want, against, self.yardstick.spread(run)):
            if found.problem:
                raise OutputDiffers(found, run) if against == run.against else Different(found)
            self.comparisons.append(found)


def _typed_as(want: Any, got: Any) -> Any:
    """An output keeps its declared type, which the original's nodes need not give."""
    return want.astype(got.dtype, copy=False) if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) else want
