"""The three things that can become of a node: it is kept, a rule replaces it, or it is blocked.

The sweep decides which to try. This carries it out, and keeps the record that ends up in `Legalized`.
"""

from collections.abc import Collection, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
import onnx_ir as ir

from ...authoring.binding import each, values_of
from ...authoring.builder import Op
from ...authoring.dialects import Call, lost_write, read_call
from ...authoring.emitter import Emitter
from ...authoring.rule import Rule
from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.attributes import attributes_of
from ...graph.nodes import Node, Value, sharper, stored_value
from ...graph.traversal import all_nodes
from ...opsets.versions import schema_at
from ...reasons import FollowsBlocked, NeedsOpset, NoOtherForm, NoRule, RuleRaised, RuleSkipped, Several
from ..plan import Plan
from ..records import Blocked, Rewrite
from .apply_rule import Declined, first_that_works
from .matches import Match
from .materialize import as_argument, materialize

_SMALL_DEFAULT = 64  # elements of an optional input that may become a rule's constant argument
_MEND_YOUR_RULE = "mend your rule. A parameter with neither an annotation nor a default takes a tensor"


class Outcomes:
    def __init__(self, model: ir.Model, plan: Plan, first: bool) -> None:
        self.model, self.registry, self.target, self.opset = model, plan.registry, plan.target, plan.opset
        self.plan, self.first = plan, first
        self.emitter = Emitter(self.opset, self.target, plan.choices)
        self.emitter.newest_opset = plan.opset if plan.keep_opset else plan.newest_opset
        self.inference, self.op = self.emitter.inference, Op(self.emitter, self.registry.rules_for)
        self.op._source_opset, self.op._fuse = model.opset_imports[""], plan.fuse
        self.values: MutableMapping[ir.Value, Any] = {}
        self.rewrites: dict[ir.Node, Rewrite] = {}
        self.blocked: dict[ir.Node, Blocked] = {}
        self.absorbed: set[ir.Node] = set()
        self.defaults: dict[ir.Value, None] = {}  # optional inputs that a rule needs as constants
        self._position = {node: i for i, node in enumerate(all_nodes(model.graph))}
        self._has_foreign = any(self._schema(node) is None for node in self._position)
        self._unknown: set[Value] = set()  # values without a type, because they follow a blocked node

    def _schema(self, node: ir.Node) -> onnx.defs.OpSchema | None:
        return schema_at(node.op_type, self.model.opset_imports.get(node.domain, 1), node.domain)

    # Kept

    def _append(
        self, node: ir.Node, inputs: list[Value | None], attributes: dict[str, Any], outputs: list[Value]
    ) -> Node:
        """Keeps the node. Where inference found no type, the file's declaration is used."""
        for value, new in zip(node.outputs, outputs):
            if new.other_type is None and (new.dtype is None or new.shape is None):
                declared = self.inference.declared(value, False)
                if declared.dtype is None or declared.dtype.kind != "c":
                    new.dtype = new.dtype or declared.dtype
                    new.shape = declared.shape if new.shape is None and self._has_foreign else new.shape
                    new.other_type = None if new.dtype else declared.other_type
                if node in self.blocked or not self._unknown.isdisjoint(inputs):
                    self._unknown.add(new)
            if not self.first and new.dtype is not None and new.sizes is None:
                new.shape = sharper(new.shape, self.inference.as_we_declared(value))
            new.origin, self.values[value] = value, new
        kept = Node(node.op_type, inputs, attributes, outputs, node, kept=True)
        self.emitter.graph.nodes.append(kept)
        return kept

    def _materialized(self, value: ir.Value, reader: ir.Node) -> Value:
        """A value for a node that stays. One that ONNX cannot hold blocks that node."""
        known, producer = self.values[value], value.producer() or reader
        if isinstance(known, Value):
            return known
        self.emitter.begin(producer)
        new, reason = materialize(self.op, known, producer)
        if isinstance(reason, NeedsOpset) and self.plan.may_take(reason.opset):
            raise reason
        if reason:
            self.blocked.setdefault(reader, Blocked(read_call(reader, self.registry, self.model), reason))
        return new

    def _foreign_outputs(self, node: ir.Node, inputs: list[Value | None]) -> list[Value]:
        """ONNX cannot infer a vendor's node, but its rule, tried and undone, can."""
        if node.op_identifier() in self.model.functions:
            return self.inference.call_outputs(node, inputs, self.model)
        call = read_call(node, self.registry, self.model)
        newest, self.emitter.newest_opset = self.emitter.newest_opset, self.opset
        try:
            with self.emitter.legality.last_resort():
                results = self._try(node, call, self.registry.rules_for(call.operator)).results
        except Declined:
            return [Value() for _ in node.outputs]
        finally:
            self.emitter.newest_opset = newest
        self.emitter.undo()
        return [Value(x._value.dtype, x._value.shape) if isinstance(x, Tensor) else Value() for x in results]

    # Replaced

    def _rewritten(
        self,
        node: ir.Node,
        rules: Sequence[Rule] | None,
        quietly: bool = False,
        why: Unsupported | None = None,
        inferred: Sequence[Value] = (),
    ) -> bool:
        """Replaces the node by the first rule that works. If none does it is blocked, unless `quietly`.

        For a standard node, `why` says why it may not stay, and `inferred` what ONNX knows of its outputs.
        """
        call = read_call(node, self.registry, self.model)
        if rules is None:
            own, self.op._may_stay = self.model.opset_imports[""], False
            rules = [rule for rule in self.registry.rules_for(call.operator) if own <= (rule.until or own)]
        rules = [rule for rule in rules if rule.repairs or not self.plan.choices.passes_over(call.operator, rule)]
        try:
            rewrite = self._try(node, call, rules)
            self.op._lowering.adopt(rewrite.results, inferred, values_of([self.values[it] for it in call.values()]))
            self._accept(rewrite)
        except Declined as declined:
            if isinstance(declined.reason, NeedsOpset) and self.plan.may_take(declined.reason.opset):
                raise NeedsOpset(f"{call.operator} ({declined.reason.what})", declined.reason.opset) from None
            if quietly and not isinstance(declined.reason, RuleRaised):
                return False
            if self.plan.choices.avoided and not self.emitter.legality.is_last_resort:
                with self.emitter.legality.last_resort():
                    return self._rewritten(node, rules, quietly, why, inferred)
            self.defaults.update(dict.fromkeys(self._needed_defaults(node, call, rules)))
            self._block(node, call, declined, rules, why, inferred)
        return True

    def _fused(self, node: ir.Node, match: Match) -> bool:
        """The members before `node` were swept as usual. Those that only the pattern reads are taken back."""
        try:
            rewrite = self._try(node, match.call, [match.rule])
        except Declined as declined:
            if is_faulty := isinstance(declined.reason, RuleRaised):
                self._block(node, match.call, declined, [match.rule], None)
            return is_faulty
        gone, bound = {node}, set(match.call.values())
        for member in reversed(match.members[:-1]):
            users = [user for value in member.outputs for user, _ in value.uses()]
            if gone.issuperset(users) and not any(it.is_graph_output() or it in bound for it in member.outputs):
                gone.add(member)
                self.absorbed.add(member)
                self.rewrites.pop(member, None)
                self.blocked.pop(member, None)
        self._accept(replace(rewrite, members=match.members))
        return True

    def _try(self, node: ir.Node, call: Call, rules: Sequence[Rule], frozen: Collection[ir.Value] = ()) -> Rewrite:
        """The optional inputs in `frozen` count as their defaults."""

        def argument(value: ir.Value) -> Any:
            default = value.const_value if value in frozen else None
            return as_argument(self.op, self.values[value] if default is None else stored_value(default))

        try:
            self.emitter.begin(node)
            if call.in_place and (lost := lost_write(node, call, self._position)):
                raise lost
            named = {name: each(value, argument, ir.Value) for name, value in call.attributes.items()}
            given = replace(call, arguments=each(call.arguments, argument, ir.Value), attributes=named)
        except Unsupported as refusal:
            raise Declined(refusal, []) from None
        return first_that_works(self.op, node, call, given, rules)

    def _accept(self, rewrite: Rewrite) -> None:
        if _is_defined_in_float32(rewrite):
            rewrite = replace(rewrite, narrowed=True)
        self.rewrites[rewrite.node] = rewrite
        for value, result in zip(rewrite.node.outputs, rewrite.results):
            self.values[value] = result._value if isinstance(result, Tensor) else result
            if isinstance(result, Tensor) and result._value.origin is None and result._value.producer:
                result._value.origin = value

    # Blocked

    def _block(
        self,
        node: ir.Node,
        call: Call,
        declined: Declined,
        rules: Sequence[Rule],
        why: Unsupported | None,
        inferred: Sequence[Value] = (),
    ) -> None:
        """Records why, and keeps the node, so that the sweep can go on and list all that blocks."""
        reason = declined.reason
        if rules and not self._unknown.isdisjoint(values_of([self.values[it] for it in call.values()])):
            reason = FollowsBlocked()
        elif not isinstance(reason, NeedsOpset):
            has_rules = any(rule.operator for rule in rules)
            reason = NoOtherForm(node.op_type, [why, reason], has_rules) if why else Several([reason])
            if not rules and not reason.parts:
                reason = RuleSkipped() if call.operator in self.registry.skipped else NoRule()
            elif any(map(self.registry.was_given, self.registry.rules_for(call.operator))):
                reason.way_out = _MEND_YOUR_RULE
        self.blocked[node] = Blocked(call, reason, declined.declined)
        inputs = [self._materialized(value, node) if value else None for value in node.inputs]
        self._append(node, inputs, attributes_of(node), list(inferred) or [Value() for _ in node.outputs])

    def _needed_defaults(self, node: ir.Node, call: Call, rules: Sequence[Rule]) -> list[ir.Value]:
        """The fewest optional inputs whose defaults let a rule take a node that is blocked without them."""

        def suffices(frozen: list[ir.Value]) -> bool:
            try:
                self._try(node, call, rules, frozen)
            except Declined as declined:
                return isinstance(declined.reason, NeedsOpset)
            self.emitter.undo()
            return True

        optional = [it for it in dict.fromkeys(call.values()) if it.is_graph_input() and it.graph is self.model.graph]
        needed = [it for it in optional if it.const_value is not None and it.const_value.size <= _SMALL_DEFAULT]
        if not needed or not suffices(needed):
            return []
        for value in list(needed):
            if (fewer := [it for it in needed if it is not value]) and suffices(fewer):
                needed = fewer
        return needed


def _is_defined_in_float32(rewrite: Rewrite) -> bool:
    """A norm of float64 values takes its statistics in its `stash_type`, so the original is only as exact as that."""
    has_stash_type = rewrite.call.operator in ("GroupNormalization", "LayerNormalization", "RMSNormalization")
    is_double = any(it.dtype == "float64" for it in values_of(rewrite.results[:1]))
    return has_stash_type and is_double and rewrite.call.attributes.get("stash_type", 1) == 1
