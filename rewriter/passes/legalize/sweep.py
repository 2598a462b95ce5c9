"""One forward pass over a model: a node that may stay is copied and inferred, and any other is rewritten.

So each node knows the types of its inputs when its turn comes, and time is linear. The original is only read.
"""

import copy
from collections import ChainMap
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...authoring.binding import each, values_of
from ...authoring.builder import Op
from ...authoring.dialects import Call, is_list, literal_of, lost_write, read_call
from ...authoring.emitter import Emitter
from ...authoring.lowering import in_order
from ...authoring.rule import Rule
from ...authoring.tensor import Tensor
from ...errors import InputError, Unsupported
from ...graph.attributes import attributes_of, constant_of
from ...graph.kinds import kind_of
from ...graph.nodes import Graph, Node, Value, sharper, stored_value
from ...graph.traversal import all_nodes, captured, label, subgraphs
from ...opsets.control_flow import too_new, unbatched_scan
from ...opsets.versions import has_batched_scan, schema_at
from ...reasons import Avoided, FollowsBlocked, NeedsOpset, NoOtherForm, NoRule, RuleRaised, RuleSkipped, Several
from ...shapes.inference import Invalid
from ..plan import NeedsDefaults, Plan
from ..records import Blocked, Legalized, Rewrite
from . import stacked_sequences
from .apply_rule import Declined, first_that_works
from .bodies import Bodies, Budget
from .control_flow import WAYS, had_better_go, without_control_flow
from .leftovers import leftovers
from .matches import Match
from .materialize import as_argument, as_declared, materialize, needs_no_copy
from .standard_nodes import Standard
from .static_shapes import Evaluator, deciding_defaults, is_open, is_worth_storing, measure
from .subgraphs import Subgraphs
from .views import Views, require_few_axes

_SMALL_DEFAULT = 64  # elements of an optional input that may become a rule's constant argument
_COSTLY_TO_REWRITE = ("MaxRoiPool", "RoiAlign")  # as gathers they take gigabytes, so an older opset is better
_MEND_YOUR_RULE = "mend your rule. A parameter with neither an annotation nor a default takes a tensor"


def sweep(model: ir.Model, plan: Plan, matches: Mapping[ir.Node, list[Match]], first: bool = True) -> Legalized:
    """Raises NeedsOpset or NeedsDefaults where another plan would get further.

    A sweep that is not the `first` reads our own output: its shapes are true, and the user's rules have run.
    """
    state = _Sweep(model, plan, matches, first)
    inputs = [state.inference.declared(value, True) for value in model.graph.inputs]
    state.inference.symbols.batches.update(value.shape[0] for value in inputs if value.shape)
    swept = state.graph(model.graph, inputs)
    graph = state.finished(swept)
    if state.defaults:
        raise NeedsDefaults(list(state.defaults))
    found = state.values, state.rewrites, state.blocked, state.decided, state.nested, state.absorbed
    return Legalized(
        model, plan.opset, plan.target, graph, swept, *found, state.emitter.from_sizes, state.inference.symbols
    )


class _Sweep:
    """The working state. `Legalized` explains the fields that end up there."""

    def __init__(self, model: ir.Model, plan: Plan, matches: Mapping[ir.Node, list[Match]], first: bool) -> None:
        self.model, self.registry, self.target, self.opset = model, plan.registry, plan.target, plan.opset
        self.plan, self.matches, self.first = plan, matches, first
        self.emitter = Emitter(self.opset, self.target)
        self.emitter.newest_opset = plan.opset if plan.keep_opset else plan.newest_opset
        self.inference, self.op = self.emitter.inference, Op(self.emitter, self.registry.rules_for)
        self.op._source_opset = model.opset_imports[""]
        self.values: MutableMapping[ir.Value, Any] = {}
        self.rewrites: dict[ir.Node, Rewrite] = {}
        self.blocked: dict[ir.Node, Blocked] = {}
        self.decided: dict[ir.Node, ir.Graph] = {}
        self.nested: dict[ir.Node, Node] = {}
        self.absorbed: set[ir.Node] = set()
        self.defaults: dict[ir.Value, None] = {}  # optional inputs that a rule needs as constants
        self._subgraphs = Subgraphs(self.graph, self.inference, model.opset_imports[""])
        self._evaluator = Evaluator({**model.opset_imports, "": self.opset})
        self._budget, self._is_inlining = Budget(), False
        self._weights: dict[ir.Value, Value] = {}  # one for all the copies of a body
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

    def finished(self, graph: Graph) -> Graph:
        """The graph to be written. What it still holds against the target is blocked."""
        if most := self.target.max_rank:
            require_few_axes(self.model.graph, graph, most)
            emitter = Emitter(self.opset, self.target)
            emitter.inference = self.inference
            graph = Views(Op(emitter, self.registry.rules_for), most).bypassed(graph)
        for node, reason in leftovers(graph, self.emitter).items() if not self.blocked else ():
            self.blocked[node] = Blocked(read_call(node, self.registry, self.model), reason)
            self.defaults.update(dict.fromkeys(deciding_defaults(self.model.graph) if self.target.static else ()))
        return graph

    def _output(self, value: ir.Value, of_the_model: bool) -> Value:
        producer = value.producer() or ir.node("Identity", [], name=value.name)
        result = self._materialized(value, producer)
        self.emitter.begin(producer)
        with self.emitter.lenient(True):
            result = as_declared(self.op, value, result, bool(self.rewrites)) if of_the_model else result
        if self.op.allows("Identity") or needs_no_copy(value, result, of_the_model):
            return result
        try:
            return self.emitter.copy(result)
        except Unsupported as reason:
            self.blocked.setdefault(producer, Blocked(read_call(producer, self.registry, self.model), reason))
            return result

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

    def _walk(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if not value.is_graph_input() and value.const_value is not None:
                self.values[value] = self._weights.setdefault(value, stored_value(value.const_value, value))
        for node in graph:
            if not self._position[node] % 512:
                self.plan.progress("rewriting", self._position[node], len(self._position))
            for found in (self.rewrites, self.blocked, self.decided, self.nested):  # a loop's body may be swept again
                found.pop(node, None)
            self.absorbed.discard(node)
            if not any(self._fused(node, match) for match in self.matches.get(node, ())):
                self._visit(node)
            if node.op_type in WAYS and node in self.nested and not node.domain:
                self._remove_control_flow(node)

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
        old = self.model.opset_imports[""]
        rules = [rule for rule in self.registry.rules_for(operator) if not rule.until or old <= rule.until]
        if rules and self.first and (schema or self._may_stay(node)):
            # The user's own rules, and those for an old spelling, also take a node that could stay.
            first = [rule for rule in rules if rule.until or self.registry.was_given(rule)]
            self.op._may_stay = any(rule.until for rule in first) and self._needs_no_change(node, schema, inputs)
            if first and self._rewritten(node, first, quietly=True):
                return
        if self._is_inlining and operator == "Identity" and schema and len(inputs) == len(node.outputs) == 1:
            self.values[node.outputs[0]] = inputs[0]
            return
        if "Sequence" in operator and self._rewritten(node, stacked_sequences.rules_for(node, inputs), quietly=True):
            return
        if schema is not None and not plain:  # a standard node that reads a rule's list or complex pair
            if self._rewritten(node, in_order(rules, is_allowed=False), quietly=True):
                return
            inputs = [self._materialized(value, node) if value else None for value in node.inputs]
        if schema is not None:
            try:
                self._standard(node, schema, inputs, rules)
            except Invalid as invalid:
                self._repair(node, self._as_standard(node, schema, inputs), rules, invalid)
        elif plain and self._may_stay(node) and not self._is_replaced_for_the_runtime(node, inputs):
            self._append(node, inputs, attributes_of(node), self._foreign_outputs(node, inputs))
        elif node not in self.rewrites:
            self._rewritten(node, None)

    def _is_replaced_for_the_runtime(self, node: ir.Node, inputs: list[Value | None]) -> bool:
        """A vendor's node that the runtime failed on goes, even if its rule emits something else that is in doubt."""
        if node.op_type not in self.target.doubted:
            return False
        count = max((i + 1 for i, value in enumerate(node.outputs) if value.name), default=len(node.outputs))
        if kind_of(node.op_type, inputs, attributes_of(node), count) not in self.target.faults:
            return False
        with self.emitter.lenient(True):
            return self._rewritten(node, None, quietly=True)

    def _stays_a_list(self, items: list[Value]) -> bool:
        same = len({value.dtype for value in items}) == 1
        return same and not self.emitter.refusal("SequenceConstruct", items, {}, 1)

    def _may_stay(self, node: ir.Node) -> bool:
        if node.op_identifier() in self.model.functions:
            return True
        return not {node.domain, f"{node.domain}::{node.op_type}"}.isdisjoint(self.target.keeps)

    # Nodes that stay

    def _as_standard(self, node: ir.Node, schema: onnx.defs.OpSchema, inputs: list[Value | None]) -> Standard:
        return Standard(self.op, node, schema, inputs, self.model.opset_imports[""])

    def _needs_no_change(self, node: ir.Node, schema: onnx.defs.OpSchema | None, inputs: list[Any]) -> bool:
        if schema is None or not all(new is None or isinstance(new, Value) for new in inputs):
            return False
        standard = self._as_standard(node, schema, inputs)
        return not standard.is_of_another_version and not standard.refusal()

    def _standard(
        self, node: ir.Node, schema: onnx.defs.OpSchema, inputs: list[Value | None], rules: Sequence[Rule]
    ) -> None:
        if node.op_type == "Constant" and len(node.outputs) == 1:
            self._constant(node)
            return
        if subgraphs(node):
            self._nest(node, inputs, attributes_of(node))
            return
        standard = self._as_standard(node, schema, inputs)
        outputs = standard.outputs()
        if self.target.static and is_open(inputs, outputs):
            outputs = standard.outputs() if sum(self._evaluator.compute(it) for it in inputs if it) else outputs
            measure(Node(node.op_type, inputs, standard.attributes, outputs, node, kept=True), self.model.opset_imports)
        if (self.target.static or self._is_inlining) and len(outputs) == 1 and is_worth_storing(inputs, outputs[0]):
            self.values[node.outputs[0]] = self.emitter.constant(np.asarray(outputs[0].array))
            return
        why = standard.objection()
        if isinstance(why, Avoided) and self._rewritten(node, standard.alternatives(rules), True, why, outputs):
            return
        if why is None or isinstance(why, Avoided):
            if node.domain and any(it.shape is None and it.other_type is None for it in outputs):  # such as Scaler
                outputs = [
                    b if b.shape is not None else a for a, b in zip(outputs, self._foreign_outputs(node, inputs))
                ]
            if node.op_type == "Reshape" and all(it and it.is_constant for it in inputs):
                self.emitter.from_sizes.update(outputs)  # a rule may read the weight itself, so this is no data
            self._append(node, inputs, standard.attributes, outputs)
            return
        if isinstance(why, NeedsOpset) and node.op_type in _COSTLY_TO_REWRITE and not self.plan.keep_opset:
            raise why
        self._rewritten(node, standard.alternatives(rules), why=why, inferred=outputs)
        if (rewrite := self.rewrites.get(node)) and standard.misleads_the_runtime:
            self.rewrites[node] = replace(rewrite, misleads_runtime=True)

    def _constant(self, node: ir.Node) -> None:
        """A Constant that the opset or the target does not allow becomes an initializer."""
        attributes = attributes_of(node)
        tensor, schema = constant_of(attributes), schema_at("Constant", self.opset)
        new = Value() if tensor is None else stored_value(tensor)
        why = self.emitter.refusal("Constant", [], attributes, 1)
        if tensor is not None and self._is_inlining:
            self.values[node.outputs[0]] = self._weights.setdefault(node.outputs[0], new)
            return
        if tensor is not None and (why or self.opset < self.model.opset_imports[""]):
            new.origin, self.values[node.outputs[0]] = node.outputs[0], new
            return
        self._append(node, [], attributes, [new])
        if why or (schema and not attributes.keys() <= schema.attributes.keys()):
            reason = why or NeedsOpset(f"Constant with {min(attributes)}", self.model.opset_imports[""])
            self.blocked[node] = Blocked(read_call(node, self.registry, self.model), reason)

    def _nest(self, node: ir.Node, inputs: list[Value | None], attributes: dict[str, Any]) -> None:
        why = self.emitter.refusal(node.op_type, inputs, attributes, len(node.outputs))
        # Exporters guard a squeeze by an If whose branches differ in rank, which would leave later ranks unknown.
        condition = inputs[0].constant(1) if node.op_type == "If" and inputs and inputs[0] else None
        if condition is not None and (why or self._has_foreign or self.target.static or self._is_inlining):
            branch = attributes.get("then_branch" if condition.all() else "else_branch")
            if not isinstance(branch, ir.Graph) or len(branch.outputs) != len(node.outputs):
                raise Invalid("the outputs of this If and of its branch do not fit together")
            self.decided[node] = branch
            self._walk(branch)
            self.values.update((outer, self.values[inner]) for outer, inner in zip(node.outputs, branch.outputs))
            return
        outputs = self._subgraphs.outputs(node, inputs, attributes)
        self.nested[node] = self._append(node, inputs, attributes, outputs)
        own = self.model.opset_imports[""]
        with self.emitter.lenient(True):
            refusal = self.emitter.refusal(node.op_type, inputs, attributes, len(outputs))
        if reason := refusal or too_new(node, inputs, outputs, own, self.opset):
            self.blocked[node] = Blocked(read_call(node, self.registry, self.model), reason)
        elif node.op_type == "Scan" and has_batched_scan(own) and not has_batched_scan(self.opset):
            if inputs[0] is not None:
                self.blocked[node] = Blocked(read_call(node, self.registry, self.model), NeedsOpset("its lengths", own))
            else:
                self.nested[node] = self.emitter.graph.nodes[-1] = unbatched_scan(self.nested[node], self.opset)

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
        newest, self.emitter.newest_opset = self.emitter.newest_opset, self.opset
        try:
            with self.emitter.lenient(True):
                results = self._try(node, call, self.registry.rules_for(call.operator)).results
        except Declined:
            return [Value() for _ in node.outputs]
        finally:
            self.emitter.newest_opset = newest
        self.emitter.undo()
        return [Value(x._value.dtype, x._value.shape) if isinstance(x, Tensor) else Value() for x in results]

    # Nodes that go

    def _remove_control_flow(self, node: ir.Node) -> None:
        """The node has been swept as one that stays. It goes if that left anything in the way, and if it can."""
        inside = list(all_nodes([node]))
        is_blocked = not self.blocked.keys().isdisjoint(inside)
        if not is_blocked and not had_better_go(self.op, self.nested[node]):
            return
        try:
            known = {value: as_argument(self.op, self.values[value]) for value in captured(node)}
            bodies = Bodies(self.op, self._inlined, self._evaluator, self._budget, known)
            inputs = [as_argument(self.op, self.values[value]) if value else None for value in node.inputs]
            rewrite = without_control_flow(bodies, node, inputs)
        except Unsupported as reason:
            if isinstance(reason, NeedsOpset) and self.plan.may_take(reason.opset):
                raise
            if blocked := self.blocked.get(node):
                self.blocked[node] = replace(blocked, reason=Several([blocked.reason, reason]))
            return
        # The check goes through the form that would have stayed where no runtime has a node of the original, and
        # for the rewrites in a branch that its inputs may not take.
        is_foreign = any(self._schema(it) is None for it in inside)
        has_branches = node.op_type == "If" and not any(it.other_type for it in self.nested[node].outputs)
        is_reference = (is_foreign or has_branches) and self.blocked.keys().isdisjoint(inside[1:])
        for found in (self.blocked, *(() if is_reference else (self.rewrites, self.decided, self.nested))):
            for inner in inside:
                found.pop(inner, None)
        self._accept(replace(rewrite, misleads_runtime=is_foreign))

    def _inlined(self, graph: ir.Graph, given: dict[ir.Value, Any]) -> tuple[list[Any], list[Rewrite]]:
        """Sweeps a copy of a subgraph into the current graph, and keeps no record of its nodes."""
        inner = copy.copy(self)
        inner.values, inner._is_inlining = ChainMap(given, self.values), True
        inner.rewrites, inner.blocked, inner.decided, inner.nested, inner.absorbed = {}, {}, {}, {}, set()
        inner._subgraphs = Subgraphs(inner.graph, self.inference, self.model.opset_imports[""])
        try:
            inner._walk(graph)
        except InputError as error:  # with these sizes, which the body may never meet
            raise Unsupported(str(error)) from None
        for node, blocked in inner.blocked.items():
            raise Unsupported(
                f"it holds {label(node)} ({blocked.call.operator}): {blocked.reason}", way_out=blocked.reason.way_out
            )
        return [inner.values[value] for value in graph.outputs], list(inner.rewrites.values())

    def _repair(self, node: ir.Node, standard: Standard, rules: Sequence[Rule], invalid: Invalid) -> None:
        """Exporters write standard nodes that break the schema, such as an Add of two types. A rule may know them."""
        known = [rule for rule in rules if rule.repairs or (rule.reference and not rule.until)]
        if not self._rewritten(node, [*known, *standard.repairs()], quietly=True):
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
        try:
            rewrite = self._try(node, call, rules)
            self.op._lowering.adopt(rewrite.results, inferred, values_of([self.values[it] for it in call.values()]))
            self._accept(rewrite)
        except Declined as declined:
            if isinstance(declined.reason, NeedsOpset) and self.plan.may_take(declined.reason.opset):
                raise NeedsOpset(f"{call.operator} ({declined.reason.what})", declined.reason.opset) from None
            if quietly and not isinstance(declined.reason, RuleRaised):
                return False
            if self.target.faults and not self.emitter.is_lenient:
                with self.emitter.lenient(True):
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

    def _accept(self, rewrite: Rewrite) -> None:
        self.rewrites[rewrite.node] = rewrite
        for value, result in zip(rewrite.node.outputs, rewrite.results):
            self.values[value] = result._value if isinstance(result, Tensor) else result
            if isinstance(result, Tensor) and result._value.origin is None and result._value.producer:
                result._value.origin = value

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
