"""The model's own functions: their limits, and inlining those that hold a node to rewrite."""

import graphlib

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from .. import limits
from ..authoring.dialects import is_list, literal_of
from ..errors import InputError, first_line
from ..graph.traversal import all_nodes
from ..opsets.versions import schema_at
from ..runtimes.kernels import is_runnable
from .plan import Plan


def inline(model: ir.Model, plan: Plan) -> bool:
    """Inlines each function that holds, at any depth, a node that might be rewritten. Says whether there was one."""
    keeps_functions = plan.target.functions and not plan.target.without_types and not plan.oldest_ir
    everything = plan.opset != model.opset_imports[""] or not keeps_functions or bool(plan.choices.avoided)

    def has_given_rule(operator: str) -> bool:
        return any(map(plan.registry.was_given, plan.registry.rules_for(operator)))

    def might_change(node: ir.Node) -> bool:
        schema = schema_at(node.op_type, model.opset_imports.get(node.domain, 1), node.domain)
        if everything or schema is None or literal_of(node) or (is_list(node) and not all(node.inputs)):
            return True
        if not node.domain and not is_runnable(schema, plan.opset):
            return True
        return bool(plan.target.limits_on(node.op_type)) or has_given_rule(node.op_type)

    chosen: set[object] = set()
    for key in _callees_first(model):
        function = model.functions[key]
        calls = [(node.op_identifier(), node) for node in all_nodes(function)]
        # A function that the user has a rule for must stay a node, for that rule to take.
        if not has_given_rule(f"{function.domain}::{function.name}") and any(
            callee in chosen if callee in model.functions else might_change(node) for callee, node in calls
        ):
            chosen.add(key)
    try:
        if chosen:
            InlinePass(criteria=lambda function: function.identifier() in chosen)(model)
    except Exception as error:  # the pass raises many types
        raise InputError(f"a function of the model cannot be inlined: {first_line(error.__cause__ or error)}") from None
    return bool(chosen)


def _callees_first(model: ir.Model) -> list[ir.OperatorIdentifier]:
    calls = {
        key: [node.op_identifier() for node in all_nodes(function) if node.op_identifier() in model.functions]
        for key, function in model.functions.items()
    }
    try:
        return list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as cycle:
        raise InputError(f"the model's function {cycle.args[1][0][1]} calls itself, which ONNX forbids") from None


def check_functions(model: ir.Model) -> None:
    """Refuses functions that nest too deeply or would expand too far, before anything expands them."""
    depth: dict[object, int] = {}
    size: dict[object, int] = {}
    for key in _callees_first(model):
        callees = [node.op_identifier() for node in all_nodes(model.functions[key])]
        depth[key] = 1 + max((depth.get(callee, 0) for callee in callees), default=0)
        size[key] = sum(size.get(callee, 1) for callee in callees)
        if depth[key] > limits.FUNCTION_DEPTH:
            raise InputError(f"the model's functions call each other more than {limits.FUNCTION_DEPTH} deep, the limit")
    if size and sum(size.get(node.op_identifier(), 0) for node in all_nodes(model.graph)) > limits.INLINED_NODES:
        raise InputError(f"the model's functions expand to more than {limits.INLINED_NODES} nodes, the limit")
