"""One forward pass over a model: a node that may stay is copied and inferred, and any other is rewritten.

So each node knows the types of its inputs when its turn comes, and time is linear. The original is only read.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...authoring.binding import each, values_of
from ...authoring.builder import Op
from ...authoring.dialects import Call, is_list, literal_of, lost_write, read_call
from ...authoring.emitter import Emitter
from ...authoring.function_bodies import replay_spelled
from ...authoring.rule import Rule
from ...authoring.tensor import Tensor
from ...errors import InputError, Unsupported
from ...graph.attributes import attributes_of, constant_of
from ...graph.nodes import RANDOM, Graph, Node, Value, is_stored_tensor, sharper, stored_value
from ...graph.traversal import all_nodes, label, subgraphs
from ...opsets.respell import in_rule_spelling
from ...opsets.upgrade import upgraded
from ...opsets.versions import NEWEST_OPSET, schema_at
from ...reasons import FollowsBlocked, NeedsOpset, NoRule, RuleRaised, RuleSkipped, Several
from ...runtimes import kernels
from ...shapes.inference import Invalid
from ..plan import NeedsDefaults, Plan
from ..records import Blocked, Legalized, Rewrite
from .apply_rule import Declined, engine_rule, first_that_works
from .matches import Match
from .materialize import as_argument, as_declared, materialize
from .subgraphs import Subgraphs

_FOLD_UP_TO = 1024
_SMALL_DEFAULT = 64  # elements of an optional input that may become a rule's constant argument
_MEND_YOUR_RULE = "mend your rule. A parameter with neither an annotation nor a default takes a tensor"


def sweep(model: ir.Model, plan: Plan, matches: Mapping[ir.Node, list[Match]], first: bool = True) -> Legalized:
    """Raises NeedsOpset or NeedsDefaults where another plan would get further.

    A sweep that is not the `first` reads our own output: its shapes are true, and the user's rules have run.
    """
    state = _Sweep(model, plan, matches, first)
    graph = state.graph(model.graph, [state.inference.declared(value, True) for value in model.graph.inputs])
    if state.defaults:
        raise NeedsDefaults(list(state.defaults))
    found = state.values, state.rewrites, state.blocked, state.decided, state.nested, state.absorbed
    return Legalized(model, plan.opset, plan.target, graph, *found, state.emitter.from_sizes)


class _Sweep:
    """The working state. `Legalized` explains the fields that end up there."""

    def __init__(self, model: ir.Model, plan: Plan, matches: Mapping[ir.Node, list[Match]], first: bool) -> None:
        self.model, self.registry, self.target, self.opset = model, plan.registry, plan.target, plan.opset
        self.plan, self.matches, self.first = plan, matches, first
        self.emitter = Emitter(self.opset, self.target)
        self.emitter.may_raise_opset = plan.is_opset_free and not plan.keep_opset
        self.inference, self.op = self.emitter.inference, Op(self.emitter, self.registry.rules_for)
        self.values: dict[ir.Value, Any] = {}
        self.rewrites: dict[ir.Node, Rewrite] = {}
        self.blocked: dict[ir.Node, Blocked] = {}
        self.decided: dict[ir.Node, ir.Graph] = {}
        self.nested: dict[ir.Node, Node] = {}
        self.absorbed: set[ir.Node] = set()
        self.defaults: dict[ir.Value, None] = {}  # optional inputs that a rule needs as constants
        self._subgraphs = Subgraphs(self.graph, self.inference, model.opset_imports[""])
        self._position = {node: i for i, node in enumerate(all_nodes(model.graph))}
        self._has_foreign = any(self._schema(node) is None for node in self._position)
        self._unknown: set[Value] = set()  # values without a type, because they follow a blocked node

    def graph(self, source: ir.Graph, inputs: list[Value]) -> Graph:
        graph = Graph(inputs, source=source)
        with self.emitter.inside(graph):
            for value, new in zip(source.inputs, inputs, strict=True):
                new.origin, self.values[value] = value, new
            self._walk(source)
            graph.outputs = [self._output(value, source is self.model.graph) for value in source.outputs]
        return graph

    def _output(self, value: ir.Value, of_the_model: bool) -> Value:
        producer = value.producer() or ir.node("Identity", [], name=value.name)
        result = self._materialized(value, producer)
        self.emitter.begin(producer)
        return as_declared(self.op, value, result, bool(self.rewrites)) if of_the_model else result

    def _materialized(self, value: ir.Value, reader: ir.Node) -> Value:
        """A value for a node that stays. One that ONNX cannot hold blocks that node."""
        known, producer = self.values[value], value.producer() or reader
        if isinstance(known, Value):
            return known
        self.emitter.begin(producer)
        new, reason = materialize(self.op, known, producer)
        if isinstance(reason, NeedsOpset) and not self.plan.keep_opset:
            raise reason
        if reason:
            self.blocked.setdefault(reader, Blocked(read_call(reader, self.registry, self.model), reason))
        return new

    def _walk(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if not value.is_graph_input() and value.const_value is not None:
                self.values[value] = stored_value(value.const_value, value)
        for node in graph:
            if not self._position[node] % 512:
                self.plan.progress("rewriting", self._position[node], len(self._position))
            for found in (self.rewrites, self.blocked, self.decided):  # a loop's body may be swept again
                found.pop(node, None)
            self.absorbed.discard(node)
            if not any(self._fused(node, match) for match in self.matches.get(node, ())):
                self._visit(node)

    def _schema(self, node: ir.Node) -> onnx.defs.OpSchema | None:
        return schema_at(node.op_type, self.model.opset_imports.get(node.domain, 1), node.domain)

    def _visit(self, node: ir.Node) -> None:
        inputs: list[Any] = [value and self.values[value] for value in node.inputs]
        if literal := literal_of(node):
            self.values[node.outputs[0]] = literal[0]
            return
        schema = self._schema(node)
        plain = all(new is None or isinstance(new, Value) for new in inputs)
        if is_list(node) and not (schema and plain and all(inputs) and self._stays_a_list(inputs)):
            self.values[node.outputs[0]] = [Tensor(self.op, it) if isinstance(it, Value) else it for it in inputs]
            return
        operator = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
        rules = self.registry.rules_for(operator)
        if rules and self.first and (schema or self._may_stay(node)):
            # The user's own rules, and those for an old spelling, also take a node that could stay.
            old = self.model.opset_imports[""]
            first = [rule for rule in rules if (old <= rule.until if rule.until else self.registry.was_given(rule))]
            if first and self._rewritten(node, first, quietly=True):
                return
        if schema is not None and not plain:  # a standard node that reads a rule's list or complex pair
            if self._rewritten(node, self._lowerings(node), quietly=True):
                return
            inputs = [self._materialized(value, node) if value else None for value in node.inputs]
        if schema is not None:
            try:
                self._standard(node, schema, inputs)
            except Invalid as invalid:
                self._repair(node, invalid)
        elif plain and self._may_stay(node):
            self._append(node, inputs, attributes_of(node), self._foreign_outputs(node, inputs))
        else:
            self._rewritten(node, None)

    def _stays_a_list(self, items: list[Value]) -> bool:
        same = len({value.dtype for value in items}) == 1
        return same and not self.emitter.refusal("SequenceConstruct", items, {}, 1)

    def _may_stay(self, node: ir.Node) -> bool:
        if node.op_identifier() in self.model.functions:
            return True
        return not {node.domain, f"{node.domain}::{node.op_type}"}.isdisjoint(self.target.keeps)

    # Nodes that stay

    def _standard(self, node: ir.Node, schema: onnx.defs.OpSchema, inputs: list[Value | None]) -> None:
        attributes, count = attributes_of(node), len(node.outputs)
        if node.op_type == "Constant" and count == 1:
            tensor = constant_of(attributes)
            self._append(node, inputs, attributes, [Value() if tensor is None else stored_value(tensor)])
            return
        if subgraphs(node):
            self._nest(node, inputs, attributes)
            return
        if not node.domain and self.opset != self.model.opset_imports[""]:
            if self._upgraded(node, schema, inputs):
                return
            schema = schema_at(node.op_type, self.opset) or schema
        attributes = {name: _small_array(value) for name, value in attributes.items()}
        named = max((i + 1 for i, value in enumerate(node.outputs) if value.name), default=count)
        if why := self.emitter.refusal(node.op_type, inputs, attributes, named):
            definition = [] if node.domain else [self._emitted_anew(node, inputs, "definition")]
            self._rewritten(node, [*self._lowerings(node), *definition], why=why)
            return
        outputs = self.inference.outputs(schema, inputs, attributes, count, _FOLD_UP_TO)
        detours = kernels.stand_ins(schema, inputs, attributes) if self.opset <= NEWEST_OPSET else {}
        detours = {} if node.op_type in RANDOM else detours
        if node.domain or not detours or not self._rewritten(node, [self._emitted_anew(node, inputs, "cast")], True):
            self._append(node, inputs, attributes, outputs)

    def _nest(self, node: ir.Node, inputs: list[Value | None], attributes: dict[str, Any]) -> None:
        why = self.emitter.refusal(node.op_type, inputs, attributes, len(node.outputs))
        # Exporters guard a squeeze by an If whose branches differ in rank, which would leave later ranks unknown.
        condition = inputs[0].constant(1) if node.op_type == "If" and inputs and inputs[0] else None
        if condition is not None and (why or self._has_foreign):
            branch = attributes.get("then_branch" if condition.all() else "else_branch")
            if not isinstance(branch, ir.Graph) or len(branch.outputs) != len(node.outputs):
                raise Invalid("the outputs of this If and of its branch do not fit together")
            self.decided[node] = branch
            self._walk(branch)
            self.values.update((outer, self.values[inner]) for outer, inner in zip(node.outputs, branch.outputs))
            return
        outputs = self._subgraphs.outputs(node, inputs, attributes)
        self.nested[node] = self._append(node, inputs, attributes, outputs)
        if why := self.emitter.refusal(node.op_type, inputs, attributes, len(node.outputs)):
            self.blocked[node] = Blocked(read_call(node, self.registry, self.model), why)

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
                new.shape = sharper(new.shape, self.inference.declared(value, True).shape)
            new.origin, self.values[value] = value, new
        kept = Node(node.op_type, inputs, attributes, outputs, node, kept=True)
        self.emitter.graph.nodes.append(kept)
        return kept

    def _foreign_outputs(self, node: ir.Node, inputs: list[Value | None]) -> list[Value]:
        """ONNX cannot infer a vendor's node, but its rule, tried and undone, can."""
        if node.op_identifier() in self.model.functions:
            return self.inference.call_outputs(node, inputs, self.model)
        call = read_call(node, self.registry, self.model)
        may_raise, self.emitter.may_raise_opset = self.emitter.may_raise_opset, False
        try:
            results = self._try(node, call, self.registry.rules_for(call.operator)).results
        except Declined:
            return [Value() for _ in node.outputs]
        finally:
            self.emitter.may_raise_opset = may_raise
        self.emitter.undo()
        return [Value(x._value.dtype, x._value.shape) if isinstance(x, Tensor) else Value() for x in results]

    # Nodes that go

    def _upgraded(self, node: ir.Node, schema: onnx.defs.OpSchema, inputs: list[Value | None]) -> bool:
        """Whether the node needed more than the newer opset's number."""
        newer = schema_at(node.op_type, self.opset)
        if newer is not None and newer.since_version == schema.since_version:
            return False
        if self.opset < self.model.opset_imports[""]:
            return self._rewritten(node, [self._emitted_anew(node, inputs, "respell")])
        try:
            graph = upgraded(node, inputs, self.model.opset_imports[""], self.opset)
        except Unsupported as refusal:
            self._rewritten(node, self._lowerings(node), why=refusal)
            return True
        if graph is not None:
            self._rewritten(node, [engine_rule("upgrade", lambda op: replay_spelled(op, self.emitter, graph, inputs))])
        return graph is not None

    def _lowerings(self, node: ir.Node) -> list[Rule]:
        operator = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
        return [rule for rule in self.registry.rules_for(operator) if rule.until is None]

    def _emitted_anew(self, node: ir.Node, inputs: list[Value | None], name: str) -> Rule:
        """The builder casts around a missing kernel, and expands ONNX's definition of a refused operator."""
        attributes = in_rule_spelling(node.op_type, attributes_of(node), self.model.opset_imports[""])
        tensors = [value and Tensor(self.op, value) for value in inputs]
        return engine_rule(name, lambda op: tuple(op.several(len(node.outputs), node.op_type, *tensors, **attributes)))

    def _repair(self, node: ir.Node, invalid: Invalid) -> None:
        """Exporters write standard nodes that break the schema, such as an Add of two types. A rule may know them."""
        rules = [rule for rule in self._lowerings(node) if rule.reference]
        if not self._rewritten(node, rules, quietly=True):
            raise InputError(f"the node {label(node)} is not valid ONNX: {invalid}")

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

    def _rewritten(
        self, node: ir.Node, rules: Sequence[Rule] | None, quietly: bool = False, why: Unsupported | None = None
    ) -> bool:
        """Replaces the node by the first rule that works. If none does it is blocked, unless `quietly`."""
        call = read_call(node, self.registry, self.model)
        rules = self.registry.rules_for(call.operator) if rules is None else rules
        try:
            self._accept(self._try(node, call, rules))
        except Declined as declined:
            if isinstance(declined.reason, NeedsOpset) and not self.plan.keep_opset:
                raise NeedsOpset(f"{call.operator} ({declined.reason.what})", declined.reason.opset) from None
            if quietly and not isinstance(declined.reason, RuleRaised):
                return False
            self.defaults.update(dict.fromkeys(self._needed_defaults(node, call, rules)))
            self._block(node, call, declined, rules, why)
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

    def _accept(self, rewrite: Rewrite) -> None:
        self.rewrites[rewrite.node] = rewrite
        for value, result in zip(rewrite.node.outputs, rewrite.results):
            self.values[value] = result._value if isinstance(result, Tensor) else result
            if isinstance(result, Tensor) and result._value.origin is None and result._value.producer:
                result._value.origin = value

    def _block(
        self, node: ir.Node, call: Call, declined: Declined, rules: Sequence[Rule], why: Unsupported | None
    ) -> None:
        """Records why, and keeps the node, so that the sweep can go on and list all that blocks."""
        reason = declined.reason
        if rules and not self._unknown.isdisjoint(values_of([self.values[it] for it in call.values()])):
            reason = FollowsBlocked()
        elif not isinstance(reason, NeedsOpset):
            reason = Several([why, reason] if why else [reason])
            if not rules and not reason.parts:
                reason = RuleSkipped() if call.operator in self.registry.skipped else NoRule()
            elif any(map(self.registry.was_given, self.registry.rules_for(call.operator))):
                reason.way_out = _MEND_YOUR_RULE
        self.blocked[node] = Blocked(call, reason, declined.declined)
        inputs = [self._materialized(value, node) if value else None for value in node.inputs]
        self._append(node, inputs, attributes_of(node), [Value() for _ in node.outputs])


def _small_array(attribute: Any) -> Any:
    is_numeric = is_stored_tensor(attribute) and attribute.dtype != ir.DataType.STRING
    return np.asarray(attribute.numpy()) if is_numeric else attribute
