"""Runs the saved file as a user would: in ONNX Runtime with its optimiser on, and in the target's own runtime."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..files.samples import Sample
from ..record import Blocker, Comparison
from ..runtimes.adapters import RUNTIMES
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.onnxruntime import open_session, run_session
from ..runtimes.worker import is_installed, run_elsewhere
from .findings import Different
from .tolerance import Tolerance, coarsest, compare

_NEAR_TIES = 0.01  # the share of an output that the runtime's optimiser may tip over a threshold


@dataclass
class Run:
    sample: Sample
    outputs: dict[str, Any]  # of the original


@dataclass
class Saved:
    file: Path
    graph: onnx.GraphProto
    runs: Sequence[Run]
    tolerance: Tolerance
    random: Collection[str]  # outputs that can never be compared
    chosen: Collection[str]  # outputs that hang on a choice, which other rounding may make otherwise
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)

    def in_onnx_runtime(self) -> list[dict[str, Any]]:
        """The outputs of each run. Raises CannotLoad or Different."""
        results = self._results(optimise=True)
        for got in results:
            self._as_declared(got)
        try:
            for run, got in zip(self.runs, results):
                self._compare(got, run.outputs, "the original")
        except Different:
            self._with_the_optimiser_set_apart(results)
        for run, got in zip(self.runs, results):
            self._compare(got, run.sample.expected, "the expected outputs", cast=False)
        return results

    def in_runtime(self, runtime: str, results: list[dict[str, Any]]) -> None:
        shown, names = RUNTIMES[runtime][0], [info.name for info in self.graph.output]
        if not results or not is_installed(runtime):
            why = f"it is not installed; install the `{runtime}` extra" if results else "no inputs were found"
            self.notes.append(f"the result was not run in {shown}: {why}")
            return
        try:
            theirs = run_elsewhere(runtime, self.file, [run.sample.inputs for run in self.runs], names)
        except CannotLoad as error:
            reason = f"{shown} cannot run it: {error}"
            self.blockers.append(
                Blocker("the model", shown, reason, "find the operator in its message, and --forbid it")
            )
            return
        against = f"ONNX Runtime, when run in {shown}"
        precision = coarsest([np.dtype(np.float32), np.dtype(self.tolerance.coarsest)])  # both compute in float32
        self.tolerance = replace(self.tolerance, coarsest=precision)
        for arrays, want in zip(theirs, results):
            got = {}
            for name, array in zip(names, arrays):
                if array.dtype != want[name].dtype:
                    problem = f"its type is {array.dtype}, not {want[name].dtype}"
                    raise Different(Comparison(f"output {name}", against, problem=problem))
                is_flat = want[name].ndim < 2 and array.size == want[name].size  # some runtimes have no vectors
                got[name] = array.reshape(want[name].shape) if is_flat else array
            self._compare(got, self._determined(want), against)

    def _results(self, optimise: bool) -> list[dict[str, Any]]:
        session, results = open_session(self.file, optimise), []
        for run in self.runs:
            try:
                results.append(
                    dict(zip((it.name for it in self.graph.output), run_session(session, run.sample.inputs)))
                )
            except Rejected as error:
                problem = f"on {run.sample.name} it fails: {error}"
                raise Different(Comparison("the saved model", "the original", problem=problem)) from None
        return results

    def _with_the_optimiser_set_apart(self, results: list[dict[str, Any]]) -> None:
        """The file itself has to agree. What the runtime makes of it may differ at near-ties."""
        for run, plain in zip(self.runs, self._results(optimise=False)):
            self._compare(plain, run.outputs, "the original")
        if any("Quantize" in node.op_type or "Dequantize" in node.op_type for node in self.graph.node):
            self.notes.append("ONNX Runtime's integer kernels round otherwise, so outputs were compared without them")
            return
        for run, got in zip(self.runs, results):
            self._compare(
                got, self._determined(run.outputs), "the original, once ONNX Runtime optimises it", _NEAR_TIES
            )

    def _determined(self, outputs: dict[str, Any]) -> dict[str, Any]:
        return {name: array for name, array in outputs.items() if name not in self.chosen}

    def _as_declared(self, got: dict[str, Any]) -> None:
        for info in self.graph.output:
            dims = info.type.tensor_type.shape.dim
            shape = got[info.name].shape if dims else ()
            if any(dim.HasField("dim_value") and 0 <= dim.dim_value != size for dim, size in zip(dims, shape)):
                problem = f"its shape is {list(shape)}"
                raise Different(Comparison(f"output {info.name}", "its declaration", problem=problem))

    def _compare(
        self, got: dict[str, Any], want: dict[str, Any], against: str, outliers: float = 0, cast: bool = True
    ) -> None:
        for name, array in got.items():
            is_comparable = isinstance(array, np.ndarray) or (isinstance(array, list) and dict not in map(type, array))
            if name in want and name not in self.random and is_comparable:
                # An output keeps its declared type, which the original's nodes need not give.
                expected = want[name].astype(array.dtype) if cast and isinstance(array, np.ndarray) else want[name]
                found = compare(
                    Comparison(f"output {name}", against), [array], [expected], self.tolerance, (), outliers
                )
                if found.problem:
                    raise Different(found)
                self.comparisons.append(found)
