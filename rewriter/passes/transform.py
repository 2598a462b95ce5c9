"""One attempt: the passes in their order, from the prepared original to a valid draft."""

from dataclasses import replace

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..errors import InputError, first_line
from ..files.loading import Source
from ..graph.traversal import label
from ..reasons import NeedsOpset
from ..runtimes.kernels import OWN_OPERATORS, is_plugin
from .assemble import assemble
from .data_sizes import outlined, stretches
from .declarations import with_plain_declarations
from .declared_sizes import with_confirmed_sizes
from .functions import inline
from .fuse import fuse
from .legalize.matches import before_legalizing
from .legalize.sweep import sweep
from .optimize.run import has_rounds, optimize, with_forms
from .plan import NeedsDefaults, Plan
from .prepare import prepare
from .records import Legalized, Transformed
from .validate import validate


def transform(source: Source, plan: Plan) -> Transformed:
    """Raises NeedsOpset or NeedsDefaults where another plan would get further."""
    if inline(source.model, plan):
        prepare(source.model)
    legalized = sweep(source.model, plan, before_legalizing(source.model, plan.registry))
    if plan.fixes_data_sizes or (legalized.blocked and plan.fixes_data_sizes is None):
        legalized = _with_fixed_data_sizes(legalized, plan)
    result = Transformed(with_confirmed_sizes(assemble(legalized, source.shell, plan.oldest_ir), plan))
    if result.is_blocked:
        return result
    if has_rounds(plan):
        result = optimize(result, plan)
    if result.is_blocked:
        return result
    result = replace(result, fused=fuse(result, plan))
    return finished(result, plan)


def finished(result: Transformed, plan: Plan) -> Transformed:
    """The last passes, which `--tune` repeats on one result for each choice of forms."""
    result = replace(result, tuned=None, redeclared=None)
    if plan.forms and not result.is_blocked:
        result = with_forms(result, plan)
    if plan.axis_names is not None:
        result = replace(result, redeclared=with_plain_declarations(result.draft, plan.axis_names))
    if not result.is_blocked:
        validate(result.draft)
    return result


def _with_fixed_data_sizes(legalized: Legalized, plan: Plan) -> Legalized:
    """For each stretch that has such a form. The sweep is returned as it is if a node would still be blocked."""
    found = stretches(legalized)
    if not plan.fixes_data_sizes:
        found = [stretch for stretch in found if not legalized.blocked.keys().isdisjoint(stretch)]
    while found:
        prepare(model := outlined(legalized.model, found))
        other = sweep(model, plan, before_legalizing(model, plan.registry))
        if not other.blocked:
            return other
        refused = {label(node) for node in other.blocked}
        fewer = [stretch for stretch in found if label(stretch[0]) not in refused]
        found = fewer if len(fewer) < len(found) else []
    return legalized


def inline_all(model: ir.Model) -> None:
    """For a step that has to see every node."""
    try:
        if model.functions:
            InlinePass()(model)
            prepare(model)
    except (ir.passes.PassError, ValueError) as error:
        raise InputError(f"a function of the model cannot be inlined: {first_line(error.__cause__ or error)}") from None


def runnable_twin(source: Source, plan: Plan, transformed: Transformed) -> Transformed | None:
    """ONNX Runtime cannot run a target's plugin nodes. The check then gets the same model with those rewritten too."""
    kept = (node.source for node in transformed.first.nodes if node.kept and is_plugin(node.source, source.model))
    if not any(plan.registry.rules_for(f"{it.domain}::{it.op_type}".removeprefix("::")) for it in kept):
        return None
    try:
        twin = transform(source, replace(plan, keep_opset=True, target=replace(plan.target, keeps=OWN_OPERATORS)))
    except (NeedsOpset, NeedsDefaults):
        return None
    return None if twin.is_blocked else twin
