"""One attempt: the passes in their order, from the prepared original to a valid draft."""

from dataclasses import replace

from ..files.loading import Source
from ..reasons import NeedsOpset
from ..runtimes.kernels import OWN_OPERATORS, is_plugin
from .assemble import assemble
from .declarations import with_plain_declarations
from .declared_sizes import with_confirmed_sizes
from .functions import inline
from .fuse import fuse
from .legalize.matches import before_legalizing
from .legalize.sweep import sweep
from .optimize.run import optimize
from .plan import NeedsDefaults, Plan
from .prepare import prepare
from .records import Transformed
from .validate import validate


def transform(source: Source, plan: Plan) -> Transformed:
    """Raises NeedsOpset or NeedsDefaults where another plan would get further."""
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
