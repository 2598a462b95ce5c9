"""Sweeps a model at the opset asked for, or at the lowest one that works."""

import onnx
import onnx_ir as ir

from ..authoring.dialects import is_list, literal_of
from ..authoring.registry import Registry
from ..errors import InputError, NeedsOpset
from ..graph.target import Target
from ..graph.traversal import all_nodes
from ..opsets.respell import NEWEST_OPSET, OLDEST_OPSET, schema_at
from ..options import Options
from ..record import Report
from .legalize.matches import Match, applicable, find
from .legalize.sweep import Setting, Sweep
from .prepare import freeze, inline

_SMALL = 64


def swept(model: ir.Model, registry: Registry, target: Target, options: Options, report: Report) -> Sweep:
    own = model.opset_imports[""]
    opset = _starting_opset(own, options, report)
    raised_for = ""
    while True:
        _inline(model, registry, target, everything=opset != own or not target.functions)
        try:
            setting = Setting(opset, options.keep_opset, _matches(model, registry), options.progress)
            sweep = Sweep(model, registry, target, setting)
        except NeedsOpset as need:
            opset, raised_for = need.opset, need.what
            continue
        if not _freeze_arguments(sweep, report):
            break
    if raised_for:
        report.note(f"the opset was raised from {options.opset or own} to {opset}, which {raised_for} needs")
    return sweep


def _matches(model: ir.Model, registry: Registry) -> dict[ir.Node, list[Match]]:
    """A pattern of standard nodes that the user passed waits for the later sweep, where shapes are known."""
    op_types = {node.op_type for node in all_nodes(model.graph)}
    forms = applicable((pattern for pattern in registry.patterns if pattern.scope == "model"), op_types)
    return find(model, [it for it in forms if it.is_foreign or not registry.was_given(it.pattern)], lambda *_: True)


def _starting_opset(own: int, options: Options, report: Report) -> int:
    if options.opset is not None:
        if options.opset < own and not options.may_lower:
            raise InputError(
                f"--opset {options.opset} is below the model's own opset, {own}; an opset is never lowered"
            )
        if options.opset != own and not OLDEST_OPSET <= options.opset <= NEWEST_OPSET:
            raise InputError(f"--opset takes {OLDEST_OPSET} to {NEWEST_OPSET}, the opsets that ONNX Runtime runs")
    if own < OLDEST_OPSET and (options.keep_opset or options.opset == own):
        raise InputError(f"ONNX Runtime does not run opset {own}, so it cannot be kept; pass --opset 7 or above")
    if own < OLDEST_OPSET and options.opset is None:
        report.note(f"ONNX Runtime does not run opset {own}, so the opset was raised")
    return max(options.opset or own, OLDEST_OPSET)


def _inline(model: ir.Model, registry: Registry, target: Target, everything: bool) -> None:
    def has_given_rule(operator: str) -> bool:
        return any(map(registry.was_given, registry.rules_for(operator)))

    def needs_a_look(node: ir.Node) -> bool:
        schema: onnx.defs.OpSchema | None = schema_at(
            node.op_type, model.opset_imports.get(node.domain, 1), node.domain
        )
        if everything or schema is None or literal_of(node) or (is_list(node) and not all(node.inputs)):
            return True
        return bool(target.limits_on(node.op_type)) or has_given_rule(node.op_type)

    inline(model, needs_a_look, keep=lambda function: has_given_rule(f"{function.domain}::{function.name}"))


def _freeze_arguments(sweep: Sweep, report: Report) -> bool:
    """An input with a default may be overridden, so it counts as a constant only where a rule needs that."""
    values = {
        value: None
        for node, blocked in sweep.blocked.items()
        if blocked.has_rule and "constant" in str(blocked.cause)
        for value in node.inputs
        if value is not None and value.is_graph_input() and value.const_value is not None
        if value.graph is sweep.model.graph and value.const_value.size <= _SMALL
    }
    freeze(sweep.model, list(values))
    for value in values:
        report.note(f"the optional input {value.name} became a constant, because a rule needs its value")
    return bool(values)
