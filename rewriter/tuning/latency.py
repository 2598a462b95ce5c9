"""The result's latency beside the original's, or else beside ONNX Runtime's; and a flag that helps where it is slow.

Nobody asked for this, so it stays small beside the rest of the run. No flag is named unless a whole run with it was
right and faster.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..check.yardstick import Run
from ..files.samples import Sample
from ..options import Options
from ..record import Latency, Report
from ..runtimes.adapters import RUNTIMES
from ..runtimes.failures import CannotLoad
from ..search.start import Started
from .job import Job, in_onnx_runtime, largest
from .stopwatch import Stopwatch, can_be_timed

_FEW_NODES, _FEW_BYTES = 50, 2**18  # a model below both takes less time than the call that runs it
_SECONDS, _PATIENCE = 0.2, 20.0  # for the rounds, and for one call
_LEAST_SECONDS, _SHARE = 3.0, 0.1  # of the run so far, after which nothing more is compared
_SLOWER_THAN_THE_ORIGINAL, _SLOWER_THAN_ONNX_RUNTIME = 1.5, 5.0
_NOTICEABLE = 2.0  # milliseconds
_QUICK_RUN, _TUNE_SECONDS = 15.0, 20  # a slower run is not repeated for the sake of advice
_HELPS = 1.3
_PRODUCTS = ("Conv", "Gemm", "MatMul")


def measure_latency(
    job: Job, runs: Sequence[Run], original: Path | None, report_of: Callable[[Options], Report]
) -> Latency | None:
    """None for a tiny model, or without a runtime to time. `report_of` makes a whole run with other options."""
    options, transformed = job.options, job.attempt.transformed
    is_wanted = job.started.runtime or options.tune or job.started.target.name == "onnxruntime"
    is_tiny = len(transformed.sweeps[-1].nodes) < _FEW_NODES and transformed.draft.nbytes < _FEW_BYTES
    if not is_wanted or (is_tiny and not options.tune) or (sample := largest(runs)) is None:
        return None
    try:
        started = job.runtime()
        if started.runtime is None or not can_be_timed(started.runtime) or not _is_quick_to_load(started, job):
            return None
        found, is_slow = _compared(job, started, sample, original)
    except CannotLoad:
        return None
    if is_slow and found.milliseconds > _NOTICEABLE and options.advises and job.seconds < _QUICK_RUN:
        _add_advice(found, job, sample, report_of)
    return found


def _compared(job: Job, started: Started, sample: Sample, original: Path | None) -> tuple[Latency, bool]:
    """The latency, and whether that is much slower than it could be."""
    deadline = time.monotonic() + max(_LEAST_SECONDS, _SHARE * job.seconds)
    found = _timed(job, started, sample, original)
    if found.milliseconds > _SLOWER_THAN_THE_ORIGINAL * (found.beside_milliseconds or np.inf):
        return found, True
    is_enough = found.beside and (found.milliseconds < _NOTICEABLE or time.monotonic() > deadline)
    if is_enough or started.runtime is RUNTIMES["onnxruntime"]:
        return found, False
    try:
        theirs = _timed(job, in_onnx_runtime(started), sample, None)
    except CannotLoad:  # as for a plugin's node
        return found, False
    is_slow = found.milliseconds > _SLOWER_THAN_ONNX_RUNTIME * theirs.milliseconds
    if is_slow or found.beside is None:
        found.beside, found.beside_milliseconds = f"the result in {theirs.runtime}", theirs.milliseconds
    return found, is_slow


def _is_quick_to_load(started: Started, job: Job) -> bool:
    """A converter that takes seconds is run once more only for `--tune`."""
    return job.options.tune or not (started.runtime and started.runtime.stand_in)


def _timed(job: Job, started: Started, sample: Sample, original: Path | None) -> Latency:
    assert started.worker
    watch = Stopwatch(started.worker, _PATIENCE * started.patience)
    job.options.progress(f"timing in {started.name}", 0, 1)
    try:
        ours = watch.hold(job.files[-1], sample.inputs, job.outputs)
        found = Latency(started.name, sample.name, 1e3 * watch.seconds_of(ours, _SECONDS))
        if original is None:
            return found
        with suppress(CannotLoad):
            theirs = watch.hold(original.absolute(), sample.inputs, job.outputs)
            found.beside, found.beside_milliseconds = "the original", 1e3 * theirs.seconds
            if ours.seconds + theirs.seconds < _SECONDS:
                race = watch.race(theirs, ours, _SECONDS, 2)
                found.milliseconds, found.beside_milliseconds = 1e3 * race.new, 1e3 * race.new * race.gain
        return found
    finally:
        watch.close()


def _add_advice(found: Latency, job: Job, sample: Sample, report_of: Callable[[Options], Report]) -> None:
    for flags, options in _other_runs(job, sample):
        job.options.progress(f"the result is slow, so trying {flags[0]}", 0, 1)
        report = report_of(options)
        if (
            report.verdict == "equivalent"
            and report.latency
            and _HELPS * report.latency.milliseconds < found.milliseconds
        ):
            found.faster_with, found.faster_milliseconds = flags, report.latency.milliseconds
            return


def _other_runs(job: Job, sample: Sample) -> Iterator[tuple[list[str], Options]]:
    """Each with inputs of the sizes that were timed."""
    options, legalized = job.options, job.attempt.transformed.first.legalized
    dynamic = [
        str(old.name) for old, new in zip(legalized.model.graph.inputs, legalized.graph.inputs) if new.count is None
    ]
    shapes = {name: it.shape for name in dynamic if isinstance(it := sample.inputs.get(name), np.ndarray)}
    sizes = [word for name, shape in shapes.items() for word in ("--shape", f"{name}={','.join(map(str, shape))}")]
    quiet = replace(options, report=None, converted=None, advises=False, tune=False, tune_seconds=None)
    if options.inputs is None:
        quiet = replace(quiet, shape={**options.shape, **shapes})
    else:
        sizes = []  # --static takes them from the first inputs
    nodes = job.attempt.transformed.sweeps[-1].nodes
    if not options.precision and any(it.op_type in _PRODUCTS and it.outputs[0].dtype == np.float16 for it in nodes):
        forbidden = [*options.forbid, "float16"]  # in which few processors can compute
        yield ["--forbid", "float16"], replace(quiet, forbid=forbidden)
    if shapes and not legalized.target.static:
        yield ["--static", *sizes], replace(quiet, static=True)
    if not options.tune:
        flags = ["--tune", "--tune-seconds", str(_TUNE_SECONDS), *sizes]
        yield flags, replace(quiet, tune=True, tune_seconds=_TUNE_SECONDS)
