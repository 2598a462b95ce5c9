"""The whole flow: load, prepare, change the interface, transform, ask the runtime, check, tune, narrow, save."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import advice
from .attempts import Attempts
from .authoring.registry import Registry
from .authoring.restrictions import restricted, with_shapes
from .check.findings import Checked
from .check.run import check, measure
from .check.yardstick import Run, Yardstick
from .errors import RewriterError, UnsupportedError
from .files import publishing, saving
from .files.converted import publish_converted, require_a_place
from .files.loading import Source, load
from .files.samples import Sample
from .graph.draft import Draft
from .graph.traversal import all_nodes, label
from .interface.change import change_interface
from .options import Location, Options
from .passes.fixed_inputs import fix_inputs
from .passes.plan import Plan
from .passes.prepare import prepare
from .passes.zipmap import drop_zipmaps
from .precision.narrow import narrow, plan_for
from .record import Precision, Report, Summary
from .report import build
from .search.candidate import Attempt
from .search.driver import search
from .search.outcome import Outcome
from .search.start import Started, start
from .tuning.job import Job
from .tuning.latency import measure_latency
from .tuning.run import tune


@dataclass(frozen=True)
class _Result:
    attempt: Attempt
    files: Sequence[Path]
    checked: Checked
    outcome: Outcome | None
    runs: Sequence[Run] = ()  # that the runtime was asked with
    precision: Precision | None = None
    yardstick: Yardstick | None = None  # that the runtime was held to

    @property
    def has_passed(self) -> bool:
        is_unmended = self.outcome is not None and self.outcome.unmended is not None
        return bool(self.files) and not (self.attempt.transformed.is_blocked or is_unmended or self.checked.difference)

    @property
    def doubts(self) -> int:
        return len(self.checked.unchecked) + len(self.outcome.unchecked if self.outcome else ())


def run_pipeline(
    model: Any,
    output: Location | None,
    options: Options,
    report: Report,
    plan_only: bool,
    save_report: Callable[[], None],
) -> tuple[Draft, Path | None]:
    """Fills `report`. Returns the result, and its file if its weights must be read from there."""
    destination = None if output is None else publishing.destination_of(output, model)
    on_disk = destination is not None or not (options.no_check or plan_only)
    with saving.staging(destination) if on_disk else nullcontext() as folder:
        source, samples, plan, started = _start(model, destination, options, report, on_disk and not options.no_check)
        attempts = Attempts(source, folder, destination, options)
        began = time.monotonic()
        result = _result_of(plan, attempts, started, samples, options, on_disk)
        while other := _without_the_cause(result, plan):
            plan, result = other, _result_of(other, attempts, started, samples, options, on_disk)
        seconds = time.monotonic() - began
        if options.tune and folder and result.has_passed:
            job = Job(result.attempt, result.files, started, options, seconds)
            result = _tuned(result, job, attempts, samples, report)
        if options.precision and folder and result.has_passed:
            result = _narrowed(result, attempts, started, options, folder)
        files, checked, transformed = result.files, result.checked, result.attempt.transformed
        if files and output is not None and destination:
            publishing.require_room(files, output, destination, source)
        report.note(*attempts.notes)
        build.add_attempt(report, result.attempt.plan, transformed, checked, result.outcome)
        build.add_precision(report, result.precision, transformed)
        _save_minimal(result.outcome, options, report)
        if result.has_passed:
            _add_latency(report, result, Job(result.attempt, files, started, options, seconds), model)
        if options.advises and on_disk and not options.no_check and (report.blockers or result.runs):
            succeeds = functools.partial(_succeeds, model)
            legalized = transformed.first.legalized
            retry = advice.retry(legalized, samples, result.runs, options, succeeds, result.outcome, seconds)
            build.add_retry(report, retry)
        build.add_files(report, files, outgrew=bool(destination and not source.data_files and not options.data_file))
        outcome = (
            report,
            None if options.no_check else checked,
            result.outcome,
            transformed,
            plan_only,
            destination is not None,
        )
        if report.converted and not report.blockers:
            others = [model, destination, *source.data_files]
            others += [destination.with_name(file.name) for file in files[:-1] if destination]
            report.converted = publish_converted(report.converted, options, others)
        if destination and files and report.verdict != "different" and (options.partial or not report.blockers):
            report.after.path = os.fspath(output or "")
            with suppress(UnsupportedError):  # a partial result is written first
                build.conclude(*outcome)
            save_report()  # if that fails, the output is still untouched
            publishing.publish(files, destination, source)
    build.conclude(*outcome)
    return transformed.draft, destination if len(files) > 1 else None


def _start(
    model: Any, destination: Path | None, options: Options, report: Report, will_run: bool
) -> tuple[Source, list[Sample], Plan, Started]:
    registry = Registry(options.rules, options.skip)
    started = start(registry.target(options.target), options, will_run)
    target, unknown_names = restricted(started.target, options.only, options.forbid)
    options.progress("loading", 0, 1)
    report.before.path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    source = load(model)
    publishing.spare_the_weights(source, destination)
    require_a_place(options, [model, destination, *source.data_files])
    report.note(*source.notes, publishing.note_on_name(destination))
    nodes = sum(1 for _ in all_nodes(source.model.graph))
    report.target = target.name
    report.note(*(drop_zipmaps(source.model) if options.no_zipmap else ()))
    report.note(target.caveat, unknown_names, *prepare(source.model))
    opset = source.model.opset_imports[""]
    report.before = Summary(report.before.path, opset, nodes, source.size)
    source, samples = change_interface(source, target, registry, options, report, will_run)
    fixed = fix_inputs(source.model, replace(options, static=options.static or target.static), samples)
    report.note(*fixed.notes)
    plan = Plan.first(source.model, registry, with_shapes(target, options.static, options.max_rank), options)
    if options.precision:
        plan = plan_for(options.precision, plan)
    return replace(source, pinned=fixed.pinned), fixed.samples, plan, started


def _result_of(
    plan: Plan, attempts: Attempts, started: Started, samples: list[Sample], options: Options, on_disk: bool
) -> _Result:
    attempt = attempts.of(plan)
    is_blocked = attempt.transformed.is_blocked
    files = attempts.staged(attempt) if on_disk and (options.partial or not is_blocked) else ()
    outcome = Outcome(started.name, not_run_because=started.not_run_because) if started.name else None
    if is_blocked or not files or options.no_check:
        return _Result(attempt, files, Checked(), outcome)
    runnable, file = attempts.runnable(attempt, files[-1])
    yardstick = None
    if started.runtime:
        measured = measure(attempt.source, runnable.transformed, file, samples, options, started.runtime)
        if isinstance(measured, Checked):
            return _Result(attempt, files, measured, outcome)
        yardstick = measured
        best, outcome = search(attempt, files, started, yardstick, options, attempts.of, attempts.staged)
        if outcome.unmended or not best.files:
            return _Result(best.attempt, best.files, Checked(), outcome, yardstick.runs)
        if best.attempt is not attempt:
            attempt, files = best.attempt, best.files
            runnable, file = attempts.runnable(attempt, files[-1])
    checked = check(attempt.source, runnable.transformed, file, samples, options, yardstick)
    return _Result(attempt, files, checked, outcome, yardstick=yardstick)


def _tuned(result: _Result, job: Job, attempts: Attempts, samples: list[Sample], report: Report) -> _Result:
    """A faster result, or else this one."""
    later = result

    def verify(plan: Plan) -> tuple[Attempt, Sequence[Path]] | None:
        nonlocal later
        later = _result_of(plan, attempts, job.started, samples, job.options, True)
        return (later.attempt, later.files) if later.has_passed and later.doubts <= result.doubts else None

    if not tune(job, result.yardstick, attempts, samples, verify, report):
        return result
    if result.outcome and later.outcome:  # its plan held the first repairs from the start, so its search made none
        return replace(later, outcome=replace(later.outcome, repairs=[*result.outcome.repairs, *later.outcome.repairs]))
    return later


def _add_latency(report: Report, result: _Result, job: Job, model: Any) -> None:
    yardstick = result.yardstick or result.checked.yardstick
    original = result.attempt.source.path if _is_comparable(report, result, job.options) else None
    if yardstick:
        report.latency = measure_latency(job, yardstick.runs, original, functools.partial(_report_of, model))


def _is_comparable(report: Report, result: _Result, options: Options) -> bool:
    """Whether the original takes the same inputs, is not known to fail in the runtime, and is not the same model."""
    fails = any(not it.is_for_values for it in result.outcome.repairs) if result.outcome else False
    is_changed = bool(report.rewrites or options.optimize or options.static or options.precision)
    return is_changed and not (fails or report.interface or options.pin) and result.attempt.source.is_loadable


def _narrowed(result: _Result, attempts: Attempts, started: Started, options: Options, folder: Path) -> _Result:
    narrowed = narrow(result.attempt, result.checked.yardstick, started, options, attempts.saved, folder)
    result = replace(result, checked=result.checked.along_with(narrowed.checked), precision=narrowed.record)
    if narrowed.draft is None:
        return result
    attempt = replace(result.attempt, transformed=replace(result.attempt.transformed, redeclared=narrowed.draft))
    outcome = replace(result.outcome, verdict=narrowed.answer) if result.outcome and started.runtime else result.outcome
    return replace(result, attempt=attempt, files=narrowed.files, outcome=outcome)


def _without_the_cause(result: _Result, plan: Plan) -> Plan | None:
    """A form that nobody asked for is not worth a refusal: a fusion, a better placement, or a repair's first choice."""
    if result.checked.difference and result.attempt.plan.floats_for_placement:
        return replace(plan, floats_for_placement=False)
    rewrite = result.checked.difference and result.checked.difference.rewrite
    if not rewrite:
        return None
    if plan.is_optional(rewrite.rule):
        return plan.without(rewrite.rule, rewrite.node)
    repaired = {name for repair in (result.outcome.repairs if result.outcome else ()) for name in repair.nodes}
    if label(rewrite.node) in repaired and not plan.choices.passes_over(rewrite.call.operator, rewrite.rule):
        return replace(plan, choices=plan.choices.passing_over(rewrite.call.operator, rewrite.rule))
    return None


def _report_of(model: Any, options: Options) -> Report:
    """Of a whole run that writes nothing."""
    report = Report()
    with suppress(RewriterError):
        run_pipeline(model, None, options, report, False, lambda: None)
    return report


def _succeeds(model: Any, options: Options) -> bool:
    """Tuning takes long, and decides no verdict."""
    return _report_of(model, replace(options, tune=False, tune_seconds=None)).verdict == "equivalent"


def _save_minimal(outcome: Outcome | None, options: Options, report: Report) -> None:
    if options.report and outcome and outcome.unmended and (probe := outcome.unmended.probe):
        file = saving.write_minimal(options.report, probe.model, probe.feeds[0])
        report.note(f"a minimal model is saved as {file}")
