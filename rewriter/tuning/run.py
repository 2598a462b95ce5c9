"""`--tune` as a whole. Where nothing can be timed, the result of `--optimize` stays, and a note says why."""

from collections.abc import Sequence
from dataclasses import replace

from ..attempts import Attempts
from ..check.run import measure
from ..check.yardstick import Yardstick
from ..files.samples import Sample
from ..record import Report
from ..runtimes.failures import CannotLoad
from .job import Job
from .stopwatch import can_be_timed
from .tuner import Tuner, Verify

_NOT_TUNED = "--tune did no more than --optimize, because"


def tune(
    job: Job, yardstick: Yardstick | None, attempts: Attempts, samples: Sequence[Sample], verify: Verify, report: Report
) -> bool:
    """Whether the result that `verify` gave last is faster. `yardstick` is the runtime's, if it has been asked."""
    started, attempt, file = job.runtime(), job.attempt, job.files[-1]
    if started.runtime is None or not can_be_timed(started.runtime):
        report.note(f"{_NOT_TUNED} {started.name} cannot be timed on this machine")
        return False
    # With the further sizes that a runtime is asked with, since a form may be right at one size only.
    measured = yardstick or measure(attempt.source, attempt.transformed, file, samples, job.options, started.runtime)
    if not isinstance(measured, Yardstick) or (sample := job.sample(measured.runs)) is None:
        report.note(f"{_NOT_TUNED} the model could not be compared on inputs to time it with; pass --inputs or --shape")
        return False
    tuner = Tuner(job, started, attempts, measured, sample.inputs)
    try:
        is_faster = tuner.tune(verify)
    except CannotLoad as error:
        report.note(f"{_NOT_TUNED} {started.name} fails on {sample.name}: {error}")
        return False
    report.tuning = replace(tuner.record, inputs=sample.name)
    report.note(*tuner.notes)
    if (
        not samples
        and not job.options.shape
        and any(it.count is None for it in attempt.transformed.first.legalized.graph.inputs)
    ):
        report.note(f"--tune timed {sample.name}; other forms may win at the sizes that you use, so pass --inputs")
    return is_faster
