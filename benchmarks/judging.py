"""Runs a file in a runtime, and says whether it gives the wanted outputs. It shares no comparison with the check."""

from dataclasses import dataclass

import numpy as np
import onnx

from rewriter.authoring.registry import Registry
from rewriter.runtimes.adapters import RUNTIMES, narrows
from rewriter.runtimes.failures import CannotLoad
from rewriter.runtimes.worker import worker_for

SECONDS = 120
IN_HALF_PRECISION = 0.02  # of an output's largest value


@dataclass(frozen=True)
class Example:
    inputs: dict
    outputs: list
    share: float  # of an output's largest value, by which each of its elements may be off


class Judge:
    """For `TARGET` or `TARGET=PYTHON`, as the benchmarks take them."""

    def __init__(self, argument):
        self.target, _, python = argument.partition("=")
        if self.target not in RUNTIMES:
            raise SystemExit(f"There is no runtime {self.target!r}. The runtimes are: {', '.join(RUNTIMES)}")
        self.python, self._runtime = python or None, RUNTIMES[self.target]
        self._version = worker_for(self._runtime, self.python).versions[0]
        self.name = f"{self._runtime.name} {self._version}"
        self.is_static = Registry().target(self.target).static

    def runs(self, file, examples):
        """Whether the runtime takes the file, and gives the right outputs if it computes any."""
        names = [it.name for it in onnx.load(file, load_external_data=False).graph.output]
        worker = worker_for(self._runtime, self.python)
        try:
            worker.begin_session()
            worker.load(file, SECONDS)
            results = [worker.run(example.inputs, names, SECONDS) for example in examples]
        except CannotLoad:
            return False
        finally:
            worker.end_session()
        return not self._runtime.computes or all(map(self._agrees, results, examples))

    def is_right(self, file, examples):
        """For a changed file. Where the runtime only builds it, ONNX Runtime gives the values."""
        if not self.runs(file, examples):
            return False
        return self._runtime.computes or Judge("onnxruntime").runs(file, examples)

    def _agrees(self, results, example):
        if len(results) != len(example.outputs):
            return False
        share = example.share
        if self._runtime.precision == "float16":
            share = max(share, IN_HALF_PRECISION)
        return all(self._is_close(np.asarray(got), want, share) for got, want in zip(results, example.outputs))

    def _is_close(self, got, want, share):
        if want.ndim < 2 and got.size == want.size:  # OpenCV has neither scalars nor vectors
            got = got.reshape(want.shape)
        if got.shape != want.shape or (got.dtype != want.dtype and not narrows(self._runtime, self._version)):
            return False
        if want.dtype.kind != "f":
            return np.array_equal(got, want)
        if want.dtype == np.float16:
            share = max(share, IN_HALF_PRECISION)
        largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        return np.allclose(got, want, rtol=0, atol=max(share * largest, 1e-6), equal_nan=True)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")
