"""Replaces one node of the new graph at a time, by a rule or by a step of the engine's own.

It only ever adds nodes. Those that become needless are dead, and the next round does not copy them.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from ...authoring.binding import apply, bind, each, leaves, takes_the_node
from ...authoring.builder import Op
from ...authoring.emitter import Emitter
from ...authoring.registry import Registry, failure_in
from ...authoring.rule import Rule
from ...authoring.surroundings import Surroundings
from ...authoring.tensor import Tensor
from ...errors import InputError, Unsupported
from ...graph.attributes import frozen
from ...graph.matching import is_pure, operator_of
from ...graph.nodes import Array, Graph, Node, Value, is_stored_tensor
from ...graph.parts import results_of
from ...graph.signature import signature
from ...opsets.changes import Misfit
from ...opsets.respell import in_rule_spelling, spell
from ...reasons import Illegal
from ...shapes.inference import Invalid
from ..records import Legalized

# One way to replace a node. It declines by returning nothing, or by raising Unsupported.
Way: TypeAlias = Callable[["Editor", Node], Value | Sequence[Value] | None]


class _PlainOp(Op):
    """For a clean-up, which gains nothing by a node that has to be spelled out or put between casts."""

    def several(self, count: int, op_type: str, /, *inputs: Any, **attributes: Any) -> list[Tensor]:
        emitter = self._emitter
        self._require_fast(op_type)
        before = len(emitter.graph.nodes)
        with emitter.attempt():
            results = self._emit(count, op_type, *self._arguments(op_type, inputs, attributes))
            if len(emitter.graph.nodes) > before + 1:
                raise Unsupported(f"the target has no {op_type} for these inputs")
        return results

    def vendor(self, operator: str, /, *inputs: Tensor | None, like: Tensor, **attributes: Any) -> Tensor:
        self._require_fast(operator)
        return super().vendor(operator, *inputs, like=like, **attributes)

    def _require_fast(self, operator: str) -> None:
        if operator in self._emitter.target.slow_at:
            raise Unsupported(f"the target's {operator} is slow")


class Editor:
    def __init__(self, legalized: Legalized, registry: Registry) -> None:
        self.emitter, self.target = Emitter(legalized.opset, legalized.target, legalized.choices), legalized.target
        self.emitter.inference.symbols = legalized.symbols
        self.clean_ups = registry.clean_ups
        around = Surroundings(self.emitter)
        self.readers, self.constant, self.derived = around.readers, around.constant, around.derived
        self.op = Op(self.emitter, registry.rules_for, around)
        self._plain_op = _PlainOp(self.emitter, registry.rules_for, around)
        self.known: dict[object, list[Value]] = {}  # what is in scope, by recipe and by the sizes that it holds

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[None]:
        outside = len(self.known)
        with self.emitter.inside(graph):
            yield
        while len(self.known) > outside:
            self.known.popitem()

    def add(self, node: Node) -> list[Value]:
        """Appends the node, unless an equal one is in scope."""
        key = _recipe(node) if is_pure(node) else node
        if key not in self.known:
            self.known[key] = node.outputs
            self.emitter.graph.nodes.append(node)
        return self.known[key]

    def emit(self, op_type: str, *given: Value | Array | list[int] | None, **attributes: Any) -> Value:
        """One node, spelled as in a rule. Raises Unsupported unless the opset and the target take it as it is."""
        return self.several(1, op_type, *given, **attributes)[0]

    def several(
        self, count: int, op_type: str, *given: Value | Array | list[int] | None, **attributes: Any
    ) -> list[Value]:
        inputs = [it if it is None or isinstance(it, Value) else self.constant(it) for it in given]
        emitter = self.emitter
        try:
            schema, inputs, attributes = spell(op_type, inputs, attributes, count, emitter.opset)
            outputs = emitter.inference.outputs(schema, inputs, attributes, count, 0)
        except (Misfit, Invalid) as error:
            raise Unsupported(str(error)) from None
        if why := emitter.refusal(schema.name, inputs, attributes, count) or emitter.without_kernel(schema):
            raise why
        if emitter.stand_ins(schema, inputs, attributes):
            raise Unsupported(f"{op_type} would need casts")
        self.readers.update(filter(None, inputs))
        return self.add(Node(schema.name, inputs, attributes, outputs, emitter.source, schema=schema))

    def by_rule(self, node: Node, rule: Rule) -> list[Value]:
        """Raises Unsupported if the rule declines, and InputError if it fails."""
        op = self._plain_op if rule.scope == "optimize" else self.op
        try:
            with self.replacing(node):
                returned = itertools.takewhile(_is_given, leaves(_applied(op, rule, node)))
                results = [op.tensor(it)._value for it in returned][: len(node.outputs)]
                if not results:
                    raise Unsupported
                read = (value for new in self.emitter.new_nodes for value in new.inputs)
                if not {*results, *read}.isdisjoint(node.outputs):
                    raise Unsupported("it needs the very node that it replaces")
        except Unsupported:
            raise
        except Exception as error:  # the rule's own code, which may be the user's
            file = getattr(getattr(rule.function, "__code__", None), "co_filename", "")
            raise InputError(f"the rule {rule.name} raised {failure_in(error, file)}") from error
        return results

    def refusal(self, node: Node) -> Illegal | None:
        if not self.emitter.legality.may_refuse(node.op_type):
            return None
        return self.emitter.refusal(node.op_type, node.inputs, node.attributes, len(results_of(node)))

    def lowered(self, node: Node) -> list[Value]:
        """Another form of a node that may not stay, as a sweep would find it. Raises Unsupported."""
        if not is_pure(node):
            raise Unsupported("only a sweep replaces such a node")
        inputs = each(list(node.inputs), partial(Tensor, self.op), Value)
        attributes = in_rule_spelling(node.op_type, node.attributes, self.op.opset)
        with self.replacing(node):
            return [x._value for x in self.op.several(len(results_of(node)), node.op_type, *inputs, **attributes)]

    @contextmanager
    def replacing(self, node: Node) -> Iterator[None]:
        """What is emitted inside belongs to that node, and is taken back if Unsupported is raised."""
        emitter = self.emitter
        emitter.begin(node.source)
        try:
            with emitter.attempt():
                yield
                if emitter.narrowed:
                    raise Unsupported("it computes in a narrower type")
        except Invalid as error:
            raise Unsupported(str(error)) from None
        self.readers.update(value for new in emitter.new_nodes for value in new.inputs if value)


def _applied(op: Op, rule: Rule, node: Node) -> Any:
    if takes_the_node(rule) and rule.scope == "optimize":  # most nodes meet several of these, so they take a short way
        return rule.function(op, op._as_producer(node))
    operator = operator_of(node)
    form = signature(operator, node.inputs, node.attributes, len(node.outputs), exact=True)
    with op._lowering.step(operator, form, rule, [True] * len(node.outputs)):
        if takes_the_node(rule):
            return rule.function(op, op._as_producer(node))
        inputs = each(list(node.inputs), partial(Tensor, op), Value)
        return apply(op, rule, bind(op, rule, inputs, node.attributes))[0]


def _is_given(result: object) -> bool:
    return result is not None


def _recipe(node: Node) -> object:
    if any(map(is_stored_tensor, node.attributes.values())):  # its text would not show all of it
        return node
    named = tuple(value.origin is None or bool(value.origin.name) for value in node.outputs)
    return node.op_type, frozen(node.attributes), named, *node.inputs
