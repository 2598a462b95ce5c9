"""Runs one model in the target's runtime and in ONNX Runtime. Gives the comparisons, or what the runtime did wrong."""

import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import limits
from ..check.outputs import OutputJudge, Spread
from ..check.tolerance import is_inexact
from ..check.whole_model import Outputs, WholeModel
from ..graph.target import Runtime
from ..record import Comparison
from ..runtimes.adapters import narrows
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.worker import Worker
from .answer import Failure
from .probes import Probe

_SECONDS, _BYTES_A_SECOND = 20, 2e5  # a runtime that takes longer than this over a file of some size hangs


@dataclass
class Judge:
    runtime: Runtime
    worker: Worker
    outputs: OutputJudge
    folder: Path
    deadline: float  # on the monotonic clock; after it, no more parts are tried

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    @property
    def name(self) -> str:
        return f"{self.runtime.name} {self.worker.version if self.runtime.module != 'numpy' else ''}".strip()

    @property
    def against(self) -> str:
        return f"ONNX Runtime, when run in {self.name}"

    def run(
        self, file: Path, feed: Mapping[str, Any], names: Sequence[str], is_whole: bool = False
    ) -> Outputs | Failure:
        size = sum(it.stat().st_size for it in file.parent.iterdir() if it == file or it.suffix == ".data")
        try:
            allowed = _SECONDS * (2 if is_whole else 1) + size / _BYTES_A_SECOND
            allowed = min(allowed, max(self.deadline - time.monotonic(), 2 * _SECONDS))
            results = self.worker.run(file, feed, names, min(allowed, limits.SECONDS_PER_RUN))
        except CannotLoad as error:
            return Failure(str(error).replace(f"{file.parent}/", ""))
        if self.runtime.computes and len(results) != len(names):
            return Failure(f"it gives {len(results)} outputs for {len(names)}")
        if missing := [name for name, result in zip(names, results) if result is None]:
            return Failure(f"it gives nothing for the output {missing[0]}")
        return dict(zip(names, results))

    def compare(
        self, got: Outputs, want: Outputs, spread: Spread, outputs: OutputJudge | None = None
    ) -> list[Comparison] | Failure:
        fitted = {name: self._fitted(array, want[name]) for name, array in got.items() if name in want}
        for name, array in fitted.items():
            if isinstance(want[name], np.ndarray) and getattr(array, "dtype", None) != want[name].dtype:
                problem = f"its type is {getattr(array, 'dtype', type(array).__name__)}, not {want[name].dtype}"
                return Failure(problem, Comparison(f"output {name}", self.against, problem=problem))
        found = (outputs or self.outputs)(fitted, want, self.against, spread)
        return Failure(found[-1].problem, found[-1]) if found and found[-1].problem else found

    def _fitted(self, got: Any, want: Any) -> Any:
        """Some runtimes have no scalars or vectors, and some answer in fewer types."""
        if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray):
            return got
        got = got.reshape(want.shape) if want.ndim < 2 and got.size == want.size else got
        if want.dtype == object or narrows(self.runtime, self.worker.version):
            with np.errstate(all="ignore"):
                cast = got.astype(want.dtype)
            return cast if is_inexact(want) or np.array_equal(cast, got) else got
        return got

    def written(self, probe: Probe) -> Path:
        file = self.folder / "probe" / "part.onnx"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(probe.model.SerializeToString())
        return file

    def probe(self, probe: Probe, outputs: OutputJudge | None = None) -> Failure | None:
        """None too if ONNX Runtime does not run the part, or time is up, so that nothing can be said."""
        if self.is_late:
            return None
        file, names = self.written(probe), [info.name for info in probe.model.graph.output]
        reference = WholeModel(file, {})
        try:
            want = reference.run(probe.feed)
        except (CannotLoad, Rejected):
            return None
        got = self.run(file, probe.feed, names)
        if isinstance(got, Failure):
            return self.probe(probe.through_floats(), outputs) if probe.inner_integers else got
        spread = functools.cache(functools.partial(reference.spread, probe.feed, probe.rounds))
        found = self.compare(got, want, spread, outputs or self.for_one_node(probe))
        return found if isinstance(found, Failure) else None

    def for_one_node(self, probe: Probe) -> OutputJudge:
        """The model's tolerance follows its coarsest type, and a probe's its own."""
        tolerance = replace(self.outputs.tolerance, coarsest=probe.precision, has_floor=True)
        return OutputJudge(tolerance, probe.rounds and self.outputs.is_quantised)
