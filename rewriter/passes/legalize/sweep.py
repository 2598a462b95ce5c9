"""One forward pass over a model: a node that may stay is copied and inferred, and any other is rewritten.

So each node knows the types of its inputs when its turn comes, and time is linear. The original is only read.
"""

import copy
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...authoring.builder import Op
from ...authoring.dialects import SIZED_BY_DATA, is_list, literal_of, read_call
from ...authoring.emitter import Emitter
from ...authoring.empty_axes import hidden_from_fusion
from ...authoring.lowering import in_order
from ...authoring.rule import Rule
from ...authoring.tensor import Tensor
from ...errors import InputError, Unsupported
from ...graph.attributes import attributes_of, constant_of
from ...graph.nodes import Graph, Node, Value, stored_value
from ...graph.signature import named_outputs
from ...graph.traversal import all_nodes, captured, label, subgraphs
from ...opsets.control_flow import too_new, unbatched_scan
from ...opsets.versions import has_batched_scan, schema_at
from ...reasons import Avoided, NeedsOpset, Several
from ...shapes.inference import Invalid
from ..plan import NeedsDefaults, Plan
from ..records import Blocked, Legalized, Rewrite
from . import stacked_sequences
from .bodies import Bodies, Budget
from .control_flow import WAYS, had_better_go, without_control_flow
from .leftovers import leftovers
from .matches import Match
from .materialize import as_argument, as_declared, needs_no_copy
from .outcomes import Outcomes
from .standard_nodes import Standard
from .static_shapes import Evaluator, deciding_defaults, is_open, is_worth_storing, measure
from .subgraphs import Subgraphs
from .views import Views, require_few_axes

_COSTLY_TO_REWRITE = ("MaxRoiPool", "RoiAlign")  # as gathers they take gigabytes, so an older opset is better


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
    sizes = state.emitter.from_sizes, state.inference.symbols
    return Legalized(model, plan.opset, plan.target, plan.choices, graph, swept, *found, *sizes)


class _Sweep(Outcomes):
    """Decides for each node. `Legalized` explains the fields that end up there."""

    def __init__(self, model: ir.Model, plan: Plan, matches: Mapping[ir.Node, list[Match]], first: bool) -> None:
        super().__init__(model, plan, first)
        self.matches = matches
        self.decided: dict[ir.Node, ir.Graph] = {}
        self.nested: dict[ir.Node, Node] = {}
        self._subgraphs = Subgraphs(self.graph, self.inference, model.opset_imports[""])
        self._evaluator = Evaluator({**model.opset_imports, "": self.opset})
        self._budget, self._is_inlining = Budget(), False
        self._weights: dict[ir.Value, Value] = {}  # one for all the copies of a body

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
            emitter = Emitter(self.opset, self.target, self.plan.choices)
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
        with self.emitter.legality.last_resort():
            result = as_declared(self.op, value, result, bool(self.rewrites)) if of_the_model else result
        if self.op.allows("Identity") or needs_no_copy(value, result, of_the_model):
            return result
        try:
            return self.emitter.copy(result)
        except Unsupported as reason:
            self.blocked.setdefault(producer, Blocked(read_call(producer, self.registry, self.model), reason))
            return result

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

    def _visit(self, node: ir.Node) -> None:
        self.emitter.source = node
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
        """A vendor's node that the plan avoids goes, even if its rule emits other avoided nodes."""
        if not self.emitter.legality.avoidance(node.op_type, inputs, attributes_of(node), named_outputs(node), node):
            return False
        return self._rewritten(node, None, quietly=True) or self._as_a_last_resort(node, None)

    def _as_a_last_resort(self, node: ir.Node, rules: Sequence[Rule] | None, outputs: Sequence[Value] = ()) -> bool:
        with self.emitter.legality.last_resort():
            return self._rewritten(node, rules, quietly=True, inferred=outputs)

    def _stays_a_list(self, items: list[Value]) -> bool:
        same = len({value.dtype for value in items}) == 1
        return same and not self.emitter.refusal("SequenceConstruct", items, {}, 1)

    def _may_stay(self, node: ir.Node) -> bool:
        if node.op_identifier() in self.model.functions:
            return not f"{node.domain}::{node.op_type}".startswith(SIZED_BY_DATA)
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
        if isinstance(why, Avoided) and (
            self._rewritten(node, standard.alternatives(rules, why), True, why, outputs)
            or (why.is_firm and self._as_a_last_resort(node, standard.alternatives(rules, why), outputs))
        ):
            self._mark_if_misleading(node, standard)
            return
        if why is None or isinstance(why, Avoided):
            if node.domain and any(it.shape is None and it.other_type is None for it in outputs):  # such as Scaler
                outputs = [
                    b if b.shape is not None else a for a, b in zip(outputs, self._foreign_outputs(node, inputs))
                ]
            if node.op_type == "Reshape" and all(it and it.is_constant for it in inputs):
                self.emitter.from_sizes.update(outputs)  # a rule may read the weight itself, so this is no data
            elif node.op_type == "Reshape" and len(inputs) == 2 and inputs[0] and inputs[1]:
                self.emitter.begin(node)
                inputs = [inputs[0], hidden_from_fusion(self.emitter, inputs[1], inputs[0])]
            self._append(node, inputs, standard.attributes, outputs)
            return
        if isinstance(why, NeedsOpset) and node.op_type in _COSTLY_TO_REWRITE and not self.plan.keep_opset:
            raise why
        self._rewritten(node, standard.alternatives(rules), why=why, inferred=outputs)
        self._mark_if_misleading(node, standard)

    def _mark_if_misleading(self, node: ir.Node, standard: Standard) -> None:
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
        self.emitter.source = node
        refusal = self.emitter.refusal(node.op_type, inputs, attributes, len(outputs))
        if isinstance(refusal, Avoided) and not refusal.is_firm:
            refusal = None
        if reason := refusal or too_new(self.nested[node], own, self.opset):
            self.blocked[node] = Blocked(read_call(node, self.registry, self.model), reason)
        elif node.op_type == "Scan" and has_batched_scan(own) and not has_batched_scan(self.opset):
            if inputs[0] is not None:
                self.blocked[node] = Blocked(read_call(node, self.registry, self.model), NeedsOpset("its lengths", own))
            else:
                self.nested[node] = self.emitter.graph.nodes[-1] = unbatched_scan(self.nested[node], self.opset)

    # Nodes that go

    def _remove_control_flow(self, node: ir.Node) -> None:
        """The node has been swept as one that stays. It goes if that left anything in the way, and if it can."""
        inside = list(all_nodes([node]))
        is_blocked = not self.blocked.keys().isdisjoint(inside)
        if not is_blocked and not had_better_go(self.op, self.nested[node]):
            return
        try:
            known = {value: as_argument(self.op, self.values[value]) for value in captured(node)}
            bodies = Bodies(self.op, self._inlined, self._evaluator, self._budget, known, self._is_inlining)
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
        known += standard.repairs()
        if self._rewritten(node, known, quietly=True):
            return
        with self.emitter.legality.last_resort():  # a form that the runtime fails on is still a reading of the node
            if not self._rewritten(node, known, quietly=True):
                raise InputError(f"the node {label(node)} is not valid ONNX: {invalid}")
