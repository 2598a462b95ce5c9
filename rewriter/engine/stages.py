"""The transformations of a run, in order. Each keeps what the check needs to repeat it."""

from dataclasses import dataclass, field

import onnx_ir as ir

from ..files.loading import Source
from ..options import Options
from ..report.collecting import collect
from ..report.record import Report, Rewritten, Summary
from .assemble import Assembly
from .draft import Draft
from .driver import swept
from .prepare import prepare
from .registry import Registry
from .structure import all_nodes
from .sweep import Sweep
from .targets import Target


@dataclass
class Stages:
    sweep: Sweep
    draft: Draft
    records: dict[ir.Node, Rewritten] = field(default_factory=dict)


def transform(source: Source, registry: Registry, target: Target, options: Options, report: Report) -> Stages:
    model = source.model
    report.target = target.name
    nodes = sum(1 for _ in all_nodes(model.graph))
    prepare(model, report)
    report.before = Summary(source.path and str(source.path), model.opset_imports[""], nodes, source.size)  # type: ignore[arg-type]
    sweep = swept(model, registry, target, options, report)
    assembly = Assembly(sweep, source.shell)
    stages = Stages(sweep, assembly.draft, collect(sweep, assembly.steps, report))
    for text in assembly.notes:
        report.note(text)
    report.after = Summary(None, sweep.opset, len(assembly.steps))
    return stages
