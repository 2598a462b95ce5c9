"""The whole flow: load, prepare, transform, validate, check, save. It holds the only loop that tries again."""

import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from .authoring.registry import Registry
from .authoring.restrictions import restricted, with_shapes
from .check.findings import Checked
from .check.run import check
from .errors import UnsupportedError
from .files import publishing, saving
from .files.loading import Source, load
from .files.samples import Sample
from .graph.draft import Draft
from .graph.traversal import all_nodes
from .options import Location, Options
from .passes.fixed_inputs import fix_inputs
from .passes.plan import NeedsDefaults, Plan
from .passes.prepare import freeze, prepare
from .passes.transform import runnable_twin, transform
from .passes.zipmap import drop_zipmaps
from .reasons import NeedsOpset
from .record import Report, Summary
from .report import build
from .search.answer import Answer
from .search.inquiry import Attempt, Inquiry
from .search.start import Started, start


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
        inquiry = Inquiry(started, samples, options)
        while True:
            try:
                transformed = transform(source, plan)
            except NeedsOpset as need:
                plan = plan.at_opset(need)
                continue
            except NeedsDefaults as need:
                freeze(source.model, need.inputs)
                plan = plan.with_defaults(need)
                continue
            files = []
            if folder and (options.partial or not transformed.is_blocked):
                options.progress("saving", 0, 1)
                files = saving.stage(transformed.draft, folder, destination, bool(source.data_files), options.data_file)
                if output is not None and destination:
                    publishing.require_room(files, output, destination, source)
            attempt = Attempt(plan, transformed, files[-1] if files and not transformed.is_blocked else None)
            if revised := inquiry.revised(attempt):
                plan = revised
                continue
            checked = Checked() if inquiry.has_failed else _checked(source, attempt, samples, options)
            fusion = checked.difference and checked.difference.rewrite
            if not (fusion and plan.is_optional(fusion.rule)):
                break
            plan = plan.without(fusion.rule, fusion.node)
        build.add_attempt(report, plan, transformed, checked, inquiry.answer)
        _save_minimal(inquiry.answer, options, report)
        build.add_files(report, files, outgrew=bool(destination and not source.data_files and not options.data_file))
        outcome = report, None if options.no_check else checked, inquiry.answer, plan_only, destination is not None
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
    report.note(*source.notes, publishing.note_on_name(destination))
    nodes = sum(1 for _ in all_nodes(source.model.graph))
    report.target = target.name
    report.note(*(drop_zipmaps(source.model) if options.no_zipmap else ()))
    report.note(target.caveat, unknown_names, *prepare(source.model))
    opset = source.model.opset_imports[""]
    report.before = Summary(report.before.path, opset, nodes, source.size)
    fixed = fix_inputs(source.model, replace(options, static=options.static or target.static))
    report.note(*fixed.notes)
    plan = Plan.first(source.model, registry, with_shapes(target, options.static, options.max_rank), options)
    return replace(source, pinned=fixed.pinned), fixed.samples, plan, started


def _checked(source: Source, attempt: Attempt, samples: list[Sample], options: Options) -> Checked:
    transformed, file = attempt.transformed, attempt.file
    if file is None or options.no_check:
        return Checked()
    if twin := runnable_twin(source, attempt.plan, transformed):
        (folder := file.with_name(f"{file.name}.twin")).mkdir(exist_ok=True)
        transformed, file = twin, saving.stage(twin.draft, folder, None, bool(source.data_files), None)[-1]
    return check(source, transformed, file, samples, options)


def _save_minimal(answer: Answer | None, options: Options, report: Report) -> None:
    if options.report and answer and (part := answer.culprit) and part.model:
        file = saving.write_minimal(options.report, part.model, part.inputs or {})
        report.note(f"a minimal model is saved as {file}")
