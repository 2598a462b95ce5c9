"""A finished result, with the runtime and the inputs that it is timed on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..check.inputs import CannotGenerate, Generator
from ..check.whole_model import WholeModel
from ..check.yardstick import Run
from ..files.samples import Sample
from ..options import Options
from ..runtimes.adapters import RUNTIMES
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.worker import worker_for
from ..search.candidate import Attempt
from ..search.start import Started

_VOLUME, _IMAGE, _TEXT, _SOUND = 32, 224, 128, 16000  # the usual length of a dynamic axis


@dataclass(frozen=True)
class Job:
    attempt: Attempt
    files: Sequence[Path]  # the model last
    started: Started
    options: Options
    seconds: float  # that the result took to make and to check

    @property
    def outputs(self) -> list[str]:
        return [info.name for info in self.attempt.transformed.draft.skeleton.graph.output]

    def runtime(self) -> Started:
        """The target's. The check runs ONNX Runtime in this process, so for that one a process is started now."""
        return self.started if self.started.name else in_onnx_runtime(self.started)

    def sample(self, runs: Sequence[Run]) -> Sample | None:
        """The user's first inputs. The check generates small, odd sizes, on which other forms win than on real ones."""
        if any(run.is_given for run in runs):
            return largest(runs)
        return self._of_a_usual_size() or largest(runs)

    def _of_a_usual_size(self) -> Sample | None:
        legalized = self.attempt.transformed.first.legalized
        generator = Generator(legalized, self.options.shape, self.options.seed)
        if not generator.has_sizes_to_choose:
            return None
        first = legalized.graph.inputs[0]
        rank, size = len(first.shape or ()), _TEXT
        if rank > 3:
            size = _IMAGE if rank == 4 else _VOLUME
        elif rank < 3 and np.dtype(first.dtype).kind == "f":
            size = _SOUND
        with suppress(CannotGenerate, CannotLoad, Rejected):
            inputs = generator.at(1, size)
            WholeModel(self.files[-1], {}).run(inputs)
            return Sample.generated(inputs)
        return None


def in_onnx_runtime(started: Started) -> Started:
    runtime = RUNTIMES["onnxruntime"]
    worker = worker_for(runtime, None)
    return replace(started, name=f"{runtime.name} {worker.versions[0]}", runtime=runtime, worker=worker)


def largest(runs: Sequence[Run]) -> Sample | None:
    """The user's first inputs, or else the largest that the result has been seen to take."""
    plain = [run for run in runs if not run.is_witness and not run.has_missing_values]
    given = [run.sample for run in plain if run.is_given]
    return given[0] if given else max((run.sample for run in plain), key=_elements, default=None)


def _elements(sample: Sample) -> int:
    return sum(it.size for it in sample.inputs.values() if isinstance(it, np.ndarray))
