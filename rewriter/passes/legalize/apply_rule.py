"""Tries the rules for one node in order. Gives the first one's Rewrite, or raises Declined with the best reason."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from ...authoring.binding import apply, bind, each, values_of
from ...authoring.builder import Op
from ...authoring.complex import Complex
from ...authoring.dialects import Call
from ...authoring.exactness import require_exact
from ...authoring.registry import failure_in
from ...authoring.rule import Rule
from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.signature import signature
from ...graph.traversal import is_read
from ...reasons import Mismatch, NeedsOpset, RuleRaised, Several
from ...shapes.inference import Invalid
from ..records import Rewrite


class Declined(Exception):
    """No rule took the node. `reason` is the refusal that helps the user most, and `declined` lists them all."""

    def __init__(self, reason: Unsupported, declined: list[str]) -> None:
        self.reason, self.declined = reason, declined


def engine_rule(name: str, function: Callable[[Op], Any], random: bool = False) -> Rule:
    """A rewrite that needs no operator's rule. It reads no arguments, and the node itself is its reference."""
    return Rule("", lambda op, *inputs, **attributes: function(op), __name__, name, random=random)


def first_that_works(op: Op, node: ir.Node, call: Call, given: Call, rules: Sequence[Rule]) -> Rewrite:
    """`given` is `call` with a tensor for each value."""
    emitter = op._emitter
    wanted = [is_read(value) for value in node.outputs]
    op._list_length = len(node.outputs) if call.spreads else None
    refusals: list[Unsupported] = []
    form = signature(call.operator, values_of(given.arguments), call.attributes, len(node.outputs), exact=True)
    for rule in rules:
        emitter.begin(node)
        start = len(emitter.graph.nodes)
        try:
            with op._lowering.step(call.operator, form if rule.operator else None, rule, wanted):
                bound = bind(op, rule, given.arguments if rule.operator else [], given.attributes)
                results, promoted = apply(op, rule, bound)
            results = _fitted(op, node, call, results, keep_unread=rule.align is not None)
            require_exact(emitter, start, values_of(given.arguments), values_of(results))
        except Exception as error:  # a rule's own code, which may be the user's
            emitter.undo()
            refusals.append(error if isinstance(error, Unsupported) else _fault(rule, error))
            if isinstance(error, Unsupported | Invalid):
                continue
            raise Declined(refusals[-1], _reasons(rules, refusals)) from error
        declined = _reasons(rules, refusals)
        made = emitter.new_nodes, promoted, emitter.narrowed, emitter.notes
        ranges = emitter.ranges if emitter.reads_ranges else None
        return Rewrite(node, call, rule, results, *made, declined, ranges=ranges)
    newer = [refusal for refusal in refusals if isinstance(refusal, NeedsOpset)]
    whole = [refusal for rule, refusal in zip(rules, refusals) if not rule.plainer]
    telling = [refusal for rule, refusal in zip(rules, refusals) if _tells(rule, refusal)]
    if not any(it.args for rule, it in zip(rules, refusals) if rule.operator and _tells(rule, it)):
        telling = whole
    raise Declined(min(newer, key=lambda need: need.opset) if newer else Several(telling), _reasons(rules, refusals))


def _tells(rule: Rule, refusal: Unsupported) -> bool:
    """That the arguments fit another overload, or that a plainer form is refused too, is worth saying only last."""
    return not rule.plainer and not isinstance(refusal, Mismatch)


def _reasons(rules: Sequence[Rule], refusals: list[Unsupported]) -> list[str]:
    return [f"{rule.name}: {refusal}" for rule, refusal in zip(rules, refusals) if rule.chains and any(refusal.args)]


def _fault(rule: Rule, error: Exception) -> RuleRaised:
    code = getattr(getattr(rule.function, "__wrapped__", rule.function), "__code__", None)
    return RuleRaised(rule.name, failure_in(error, code.co_filename if code else ""))


def _fitted(op: Op, node: ir.Node, call: Call, returned: Any, keep_unread: bool) -> list[Any]:
    """One result for each output of the node."""
    if isinstance(returned, list) and not call.spreads and len(node.outputs) == 1:
        results = [returned] if len(returned) != 1 or _is_sequence(node.outputs[0]) else returned
    else:
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if isinstance(returned, list) and call.spreads and len(results) != len(node.outputs):
            raise Unsupported(f"it unpacks {len(node.outputs)} results, where its arguments give {len(results)}")
    results += [None] * (len(node.outputs) - len(results))
    for position, (value, result) in enumerate(zip(node.outputs, results)):
        if result is None and is_read(value):
            raise Unsupported(f"the rule gives no value for output {position}, which the model reads")

    def checked(result: Any) -> Tensor | Complex | None:
        return result if result is None or isinstance(result, Complex) else op.tensor(result)

    kept = [result if is_read(value) or keep_unread else None for value, result in zip(node.outputs, results)]
    return [each(result, checked, object) for result in (*kept, *(results[len(kept) :] if keep_unread else ()))]


def _is_sequence(value: ir.Value) -> bool:
    return isinstance(value.type, ir.SequenceType) or any("Sequence" in it.op_type and not i for it, i in value.uses())
