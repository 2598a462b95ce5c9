"""Changes to the whole model that keep its interface, for a fault that no single node's form has mended."""

from collections.abc import Iterator
from dataclasses import replace

from ...graph.signature import signature_of
from ...opsets.versions import schema_at
from ..candidate import Candidate, Context, Proposal, Repair, afresh, avoiding


def without_vendor_nodes(best: Candidate, context: Context) -> Iterator[Proposal]:
    """ONNX Runtime cannot say what a plugin node gives, so no probe shows whether the fault is in one."""
    legalized = best.attempt.transformed.first.legalized
    opsets, registry = legalized.model.opset_imports, best.plan.registry
    kept = [
        node
        for node in best.attempt.transformed.sweeps[-1].nodes
        if node.kept and schema_at(node.op_type, opsets.get(node.source.domain, 1), node.source.domain) is None
        if registry.rules_for(f"{node.source.domain}::{node.op_type}".removeprefix("::"))
    ]
    signatures = [it for it in map(signature_of, kept) if it not in best.plan.choices.avoided]
    if best.fault and signatures:
        yield avoiding(best.attempt, dict.fromkeys(signatures, best.fault.words), context.oracle.name, is_firm=True)


def cleaned_up(best: Candidate, context: Context) -> Iterator[Proposal]:
    """Folding constants and sizes removes nodes that have no other form, such as a Cast to the same type."""
    if best.fault is None or best.plan.optimize:
        return
    plan = replace(best.plan, optimize=True)
    if not context.attempt(plan).has_the_nodes_of(best.attempt):
        yield afresh(best, plan, Repair("the graph", best.fault.words, "a clean-up, as with --optimize"))
