"""One forward pass: a node that may stay is inferred, any other is rewritten. The original is only read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...authoring.binding import values_of
from ...authoring.builder import Op
from ...authoring.dialects import Call, is_list, literal_of, lost_write, read_call
from ...authoring.emitter import RANDOM, Emitter
from ...authoring.function_bodies import constant_of, replay_spelled
from ...authoring.registry import Registry
from ...authoring.rule import Rule
from ...authoring.tensor import Tensor
from ...errors import InputError, NeedsOpset, Unsupported
from ...graph.nodes import Dim, Graph, Node, Value, attributes_of, is_stored_tensor, sharper, stored_value
from ...graph.target import Target
from ...graph.traversal import all_nodes, label, subgraphs
from ...opsets.respell import NEWEST_OPSET, in_rule_spelling, schema_at
from ...opsets.upgrade import upgraded
from ...options import Progress
from ...runtimes import kernels
from ...shapes.inference import Invalid
from .apply_rule import Blocked, Declined, Rewrite, engine_rule, first_that_works
from .matches import Match
from .materialize import for_a_node, for_a_rule, for_an_output
from .subgraphs import sweep_subgraphs

_FOLD_UP_TO = 1024


@dataclass(frozen=True)
class Setting:
    opset: int
    keep_opset: bool
    matches: dict[ir.Node, list[Match]]
    progress: Progress
    first: bool = True  # a later sweep reads our own output: its shapes are true, and the user's rules have run


class Sweep:
    """Raises NeedsOpset unless the opset is to be kept. A value stands for a Wire, a Complex, a list or a string."""

    def __init__(self, model: ir.Model, registry: Registry, target: Target, setting: Setting) -> None:
        self.model, self.registry, self.target, self.opset = model, registry, target, setting.opset
        self.setting = setting
        self.emitter = Emitter(self.opset, target)
        self.inference, self.op = self.emitter.inference, Op(self.emitter, registry)
        self.values: dict[ir.Value, Any] = {}
        self.rewrites: dict[ir.Node, Rewrite] = {}
        self.blocked: dict[ir.Node, Blocked] = {}
        self.decided: dict[ir.Node, ir.Graph] = {}  # each If that became one of its branches
        self.nested: dict[ir.Node, Node] = {}  # each node that stays and has subgraphs
        self.absorbed: set[ir.Node] = set()  # by a pattern
        self.varying: set[Dim] = set()  # sizes that change from one iteration of a loop to the next
        self.depth = -1
        self._position = {node: i for i, node in enumerate(all_nodes(model.graph))}
        self._has_foreign = any(self._schema(node) is None for node in self._position)
        self._unknown: set[Value] = set()  # follows a blocked node
        self.result = self.graph(model.graph, [self.inference.declared(value, True) for value in model.graph.inputs])

    def graph(self, graph: ir.Graph, inputs: list[Value]) -> Graph:
        new_graph = Graph(inputs, source=graph)
        self.depth += 1
        with self.emitter.inside(new_graph):
            for value, new in zip(graph.inputs, inputs, strict=True):
                new.origin, self.values[value] = value, new
            self._walk(graph)
            new_graph.outputs = [for_an_output(self, value) for value in graph.outputs]
        self.depth -= 1
        return new_graph

    def _walk(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if not value.is_graph_input() and value.const_value is not None:
                self.values[value] = stored_value(value.const_value, value)
        for node in graph:
            if not self._position[node] % 512:
                self.setting.progress("rewriting", self._position[node], len(self._position))
            for found in (self.rewrites, self.blocked, self.decided):  # a loop's body may be swept again
                found.pop(node, None)
            self.absorbed.discard(node)
            if not any(self._fused(node, match) for match in self.setting.matches.get(node, ())):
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
        if rules and self.setting.first and (schema or self._may_stay(node)):
            old = self.model.opset_imports[""]
            first = [rule for rule in rules if (old <= rule.until if rule.until else self.registry.was_given(rule))]
            if first and self._rewritten(node, first, quietly=True):
                return
        if schema is not None and not plain:
            if self._rewritten(node, self._lowerings(node), quietly=True):
                return
            inputs = [for_a_node(self, value, node) if value else None for value in node.inputs]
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
            self._rewritten(node, [*self._lowerings(node), self._emitted_anew(node, inputs, "definition")], why=why)
            return
        outputs = self.inference.outputs(schema, inputs, attributes, count, _FOLD_UP_TO)
        detours = kernels.stand_ins(schema, inputs, attributes) if self.opset <= NEWEST_OPSET else {}
        detours = {} if node.op_type in RANDOM else detours
        if node.domain or not detours or not self._rewritten(node, [self._emitted_anew(node, inputs, "cast")], True):
            self._append(node, inputs, attributes, outputs)

    def _nest(self, node: ir.Node, inputs: list[Value | None], attributes: dict[str, Any]) -> None:
        why = self.emitter.refusal(node.op_type, inputs, attributes, len(node.outputs))
        condition = inputs[0].constant(1) if node.op_type == "If" and inputs and inputs[0] else None
        if condition is not None and (why or self._has_foreign):
            branch = attributes.get("then_branch" if condition.all() else "else_branch")
            if not isinstance(branch, ir.Graph) or len(branch.outputs) != len(node.outputs):
                raise Invalid("the outputs of this If and of its branch do not fit together")
            self.decided[node] = branch
            self._walk(branch)
            self.values.update((outer, self.values[inner]) for outer, inner in zip(node.outputs, branch.outputs))
            return
        outputs = sweep_subgraphs(self, node, inputs, attributes)
        self.nested[node] = self._append(node, inputs, attributes, outputs)
        if why := self.emitter.refusal(node.op_type, inputs, attributes, len(node.outputs)):
            self.blocked[node] = Blocked(node.op_type, Unsupported(why))

    def _append(
        self, node: ir.Node, inputs: list[Value | None], attributes: dict[str, Any], outputs: list[Value]
    ) -> Node:
        for value, new in zip(node.outputs, outputs):
            if new.other_type is None and (new.dtype is None or new.shape is None):
                declared = self.inference.declared(value, False)
                if declared.dtype is None or declared.dtype.kind != "c":
                    new.dtype = new.dtype or declared.dtype
                    new.shape = declared.shape if new.shape is None and self._has_foreign else new.shape
                    new.other_type = None if new.dtype else declared.other_type
                if node in self.blocked or not self._unknown.isdisjoint(inputs):
                    self._unknown.add(new)
            if not self.setting.first and new.dtype is not None and new.sizes is None:
                new.shape = sharper(new.shape, self.inference.declared(value, True).shape)
            new.origin, self.values[value] = value, new
        new_node = Node(node.op_type, inputs, attributes, outputs, node, kept=True)
        self.emitter.graph.nodes.append(new_node)
        return new_node

    def _foreign_outputs(self, node: ir.Node, inputs: list[Value | None]) -> list[Value]:
        """ONNX cannot infer a vendor's node, but its rule, tried and undone, can."""
        if node.op_identifier() in self.model.functions:
            return self.inference.call_outputs(node, inputs, self.model)
        call = read_call(node, self.registry, self.model)
        try:
            results = self._try(node, call, self.registry.rules_for(call.operator)).results
        except Declined:
            return [Value() for _ in node.outputs]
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
            self._rewritten(node, self._lowerings(node), why=str(refusal))
            return True
        if graph is not None:
            self._rewritten(node, [engine_rule("upgrade", lambda op: replay_spelled(op, graph, inputs))])
        return graph is not None

    def _lowerings(self, node: ir.Node) -> list[Rule]:
        return [rule for rule in self.registry.rules_for(node.op_type) if rule.until is None]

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

    def _try(self, node: ir.Node, call: Call, rules: Sequence[Rule]) -> Rewrite:
        try:
            self.emitter.begin(node)
            if call.in_place and (lost := lost_write(node, call, self._position)):
                raise Unsupported(lost)
            named = {name: for_a_rule(self, value) for name, value in call.attributes.items()}
            given = replace(call, arguments=for_a_rule(self, call.arguments), attributes=named)
        except Unsupported as refusal:
            raise Declined(refusal, []) from None
        return first_that_works(self.op, node, call, given, rules)

    def _rewritten(
        self, node: ir.Node, rules: Sequence[Rule] | None, quietly: bool = False, why: str | None = None
    ) -> bool:
        """Replaces the node by the first rule that works. If none does it is blocked, unless `quietly`."""
        call = read_call(node, self.registry, self.model)
        rules = self.registry.rules_for(call.operator) if rules is None else rules
        try:
            self._accept(self._try(node, call, rules))
        except Declined as declined:
            if isinstance(declined.cause, NeedsOpset) and not self.setting.keep_opset:
                raise NeedsOpset(f"{call.operator} ({declined.cause.what})", declined.cause.opset) from None
            if quietly and declined.__cause__ is None:
                return False
            self._block(node, call, declined, bool(rules), why)
        return True

    def _fused(self, node: ir.Node, match: Match) -> bool:
        """The members before `node` were swept as usual. Those that only the pattern reads are taken back."""
        try:
            rewrite = self._try(node, match.call, [match.rule])
        except Declined as declined:
            if declined.__cause__ is not None:
                self._block(node, match.call, declined, True, None)
            return declined.__cause__ is not None
        rewrite.members, gone, bound = match.members, {node}, set(match.call.values())
        for member in reversed(match.members[:-1]):
            users = [user for value in member.outputs for user, _ in value.uses()]
            if gone.issuperset(users) and not any(it.is_graph_output() or it in bound for it in member.outputs):
                gone.add(member)
                self.absorbed.add(member)
                self.rewrites.pop(member, None)
                self.blocked.pop(member, None)
        self._accept(rewrite)
        return True

    def _accept(self, rewrite: Rewrite) -> None:
        self.rewrites[rewrite.node] = rewrite
        for value, result in zip(rewrite.node.outputs, rewrite.results):
            self.values[value] = result._value if isinstance(result, Tensor) else result
            if isinstance(result, Tensor) and result._value.origin is None and result._value.producer:
                result._value.origin = value

    def _block(self, node: ir.Node, call: Call, declined: Declined, has_rule: bool, why: str | None) -> None:
        cause = declined.cause
        if why and why not in str(cause) and not isinstance(cause, NeedsOpset):
            cause = Unsupported("; ".join(filter(None, (why, str(cause)))))
        waits = has_rule and not self._unknown.isdisjoint(values_of([self.values[it] for it in call.values()]))
        self.blocked[node] = Blocked(call.operator, cause, declined.declined, has_rule or bool(str(cause)), waits)
        inputs = [for_a_node(self, value, node) if value else None for value in node.inputs]
        self._append(node, inputs, attributes_of(node), [Value() for _ in node.outputs])


def _small_array(attribute: Any) -> Any:
    is_numeric = is_stored_tensor(attribute) and attribute.dtype != ir.DataType.STRING
    return np.asarray(attribute.numpy()) if is_numeric else attribute
