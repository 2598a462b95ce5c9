"""The transformations of a run, in order. Each keeps what the check needs to follow it."""

from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from ..authoring.registry import Registry
from ..files.loading import Source
from ..graph.draft import Draft, shell_of
from ..graph.target import Target
from ..graph.traversal import all_nodes
from ..options import Options
from ..record import Report, Rewritten, Summary
from ..report.build import collect
from .assemble import Assembly
from .legalize.matches import Form, applicable, find
from .legalize.sweep import Setting, Sweep
from .optimize import optimized
from .plan import swept
from .prepare import prepare
from .validate import validate


@dataclass
class Stages:
    """The sweep of the original, then `--optimize`, then a sweep for patterns on what came of it."""

    sweep: Sweep
    draft: Draft
    records: dict[ir.Node, Rewritten] = field(default_factory=dict)
    optimization: tuple[Draft, Draft] | None = None
    fusing: Sweep | None = None


def transform(source: Source, registry: Registry, target: Target, options: Options, report: Report) -> Stages:
    model = source.model
    report.target = target.name
    if target.caveat:
        report.note(target.caveat)
    nodes = sum(1 for _ in all_nodes(model.graph))
    prepare(model, report)
    report.before = Summary(report.before.path, model.opset_imports[""], nodes, source.size)
    sweep = swept(model, registry, target, options, report)
    stages = Stages(sweep, Draft(source.shell, {}))
    assembly = _assemble(stages, sweep, source.shell, report)
    if report.blockers:
        return stages
    if options.optimize:
        validate(stages.draft)
        stages.optimization = stages.draft, optimized(stages.draft, report)
        stages.draft = stages.optimization[1]
    _fuse(stages, assembly, options, report)
    return stages


def _assemble(stages: Stages, sweep: Sweep, shell: onnx.ModelProto, report: Report) -> Assembly:
    assembly = Assembly(sweep, shell)
    stages.draft = assembly.draft
    stages.records |= collect(sweep, assembly.nodes, report)
    for text in assembly.notes:
        report.note(text)
    report.after = Summary(None, sweep.opset, len(assembly.nodes))
    return assembly


def _fuse(stages: Stages, assembly: Assembly, options: Options, report: Report) -> None:
    registry, target = stages.sweep.registry, stages.sweep.target
    emitted = {assembly.name(new_node.outputs[0]) for new_node in assembly.nodes if not new_node.kept}
    patterns = [
        pattern
        for pattern in registry.patterns
        if options.optimize or (pattern.scope == "rewrites" and emitted) or registry.was_given(pattern)
        if not any(map(target.limits_on, pattern.emits.split()))
    ]
    op_types = {new_node.op_type for new_node in assembly.nodes} | {
        node.op_type for node in stages.draft.skeleton.graph.node
    }
    forms = [form for form in applicable(patterns, op_types) if not form.is_foreign]
    if not forms and not options.optimize:
        return

    def in_scope(form: Form, members: list[ir.Node]) -> bool:
        if options.optimize or form.pattern.scope == "model":
            return True
        return form.pattern.scope == "rewrites" and any(node.outputs[0].name in emitted for node in members)

    model = stages.draft.to_ir()
    prepare(model, Report())
    matches = find(model, forms, in_scope)
    if matches or options.optimize:
        setting = Setting(stages.sweep.opset, True, matches, options.progress, first=False)
        sweep = Sweep(model, registry, target, setting)
        if sweep.rewrites or options.optimize:
            stages.fusing = sweep
            _assemble(stages, sweep, shell_of(stages.draft.skeleton), report)
