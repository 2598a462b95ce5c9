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
from .passes.assemble import assemble
from .passes.declarations import with_plain_declarations
from .passes.declared_sizes import with_confirmed_sizes
from .passes.fixed_inputs import fix_inputs
from .passes.functions import inline
from .passes.fuse import fuse
from .passes.legalize.matches import before_legalizing
from .passes.legalize.sweep import sweep
from .passes.optimize.run import optimize
from .passes.plan import NeedsDefaults, Plan
from .passes.prepare import freeze, prepare
from .passes.records import Transformed
from .passes.validate import validate
from .passes.zipmap import drop_zipmaps
from .reasons import NeedsOpset
from .record import Report, Summary
from .report import build
from .runtimes.kernels import OWN_OPERATORS, is_plugin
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
                transformed = _transform(source, plan)
            except NeedsOpset as need:
                plan = plan.at_opset(need)
                continue
            except NeedsDefaults as need:
                freeze(source.model, need.inputs)
                plan = plan.with_defaults(need)
                continue
            files, checked = [], Checked()
            if folder and (options.partial or not transformed.is_blocked):
                options.progress("saving", 0, 1)
                files = saving.stage(transformed.draft, folder, destination, bool(source.data_files), options.data_file)
                if output is not None and destination:
                    publishing.require_room(files, output, destination, source)
            runnable = files[-1] if files and not transformed.is_blocked else None
            if revised := inquiry.revised(Attempt(plan, transformed, runnable)):
                plan = revised
                continue
            if runnable and not options.no_check and not inquiry.has_failed:
                checked = check(source, *_runnable_twin(source, plan, transformed, runnable), samples, options)
            fusion = checked.difference and checked.difference.rewrite
            if not (fusion and plan.is_optional(fusion.rule)):
                break
            plan = plan.without(fusion.rule, fusion.node)
        build.add_attempt(report, plan, transformed, checked, inquiry.answer)
        if options.report and inquiry.answer and (part := inquiry.answer.culprit) and part.model:
            report.note(
                f"a minimal model is saved as {saving.write_minimal(options.report, part.model, part.inputs or {})}"
            )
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


def _runnable_twin(source: Source, plan: Plan, transformed: Transformed, file: Path) -> tuple[Transformed, Path]:
    """ONNX Runtime cannot run a target's plugin nodes. The check then gets the same model with those rewritten too."""
    kept = (node.source for node in transformed.first.nodes if node.kept and is_plugin(node.source, source.model))
    if not any(plan.registry.rules_for(f"{it.domain}::{it.op_type}".removeprefix("::")) for it in kept):
        return transformed, file
    try:
        twin = _transform(source, replace(plan, keep_opset=True, target=replace(plan.target, keeps=OWN_OPERATORS)))
    except NeedsDefaults:
        return transformed, file
    if twin.is_blocked:
        return transformed, file
    (folder := file.with_name(f"{file.name}.twin")).mkdir(exist_ok=True)
    return twin, saving.stage(twin.draft, folder, None, external=bool(source.data_files))[-1]


def _transform(source: Source, plan: Plan) -> Transformed:
    if inline(source.model, plan):
        prepare(source.model)
    legalized = sweep(source.model, plan, before_legalizing(source.model, plan.registry))
    result = Transformed(with_confirmed_sizes(assemble(legalized, source.shell, plan.oldest_ir), plan))
    if result.is_blocked:
        return result
    if plan.optimize:
        result = optimize(result, plan)
    result = replace(result, fused=fuse(result, plan))
    if plan.axis_names is not None:
        result = replace(result, redeclared=with_plain_declarations(result.draft, plan.axis_names))
    if not result.is_blocked:
        validate(result.draft)
    return result
