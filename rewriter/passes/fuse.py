"""A second sweep, over our own output, for patterns that need its shapes or the nodes that rules emitted."""

from dataclasses import replace

import onnx_ir as ir

from ..authoring.pattern import Pattern
from ..graph.draft import shell_of
from .assemble import assemble
from .legalize.matches import Form, applicable, find
from .legalize.sweep import sweep
from .plan import Plan
from .prepare import prepare
from .records import Assembled, Transformed


def fuse(so_far: Transformed, plan: Plan) -> Assembled | None:
    """None if nothing was fused."""
    first, draft = so_far.first, so_far.draft
    emitted = {first.names[node.outputs[0]] for node in first.nodes if not node.kept}

    def is_anywhere(pattern: Pattern) -> bool:
        return plan.optimize or pattern.name in plan.fuse

    patterns = [
        pattern
        for pattern in plan.registry.patterns
        if is_anywhere(pattern) or (pattern.scope == "rewrites" and emitted) or plan.registry.was_given(pattern)
        if not any(map(plan.target.limits_on, pattern.emits.split()))
    ]
    op_types = {node.op_type for node in so_far.sweeps[-1].nodes}
    forms = [form for form in applicable(patterns, op_types) if not form.is_foreign]
    if not forms:
        return None

    def in_scope(form: Form, members: list[ir.Node]) -> bool:
        if is_anywhere(form.pattern) or form.pattern.scope == "model":
            return True
        return form.pattern.scope == "rewrites" and any(node.outputs[0].name in emitted for node in members)

    model = draft.to_ir()
    prepare(model)
    matches = find(model, forms, in_scope)
    if not matches:
        return None
    strict = replace(plan.target, floats_up_to=0)  # no float arithmetic follows
    legalized = sweep(model, replace(plan, keep_opset=True, target=strict), matches, first=False)
    return assemble(legalized, shell_of(draft.skeleton), plan.oldest_ir) if legalized.rewrites else None
