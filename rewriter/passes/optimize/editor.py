"""What a simplification works with: it is shown one node of the new graph, and returns values to stand for its results.

It only ever adds nodes. Those that it makes needless are dead, and the next round does not copy them.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...authoring.binding import apply, bind, each, leaves
from ...authoring.builder import Op
from ...authoring.emitter import Emitter
from ...authoring.registry import Registry, failure_in
from ...authoring.rule import Rule
from ...authoring.tensor import Tensor
from ...errors import InputError, Unsupported
from ...graph.attributes import frozen
from ...graph.nodes import Array, Graph, Node, Value, is_stored_tensor
from ...graph.parts import results_of
from ...graph.signature import signature
from ...opsets.changes import Misfit
from ...opsets.respell import in_rule_spelling, spell
from ...reasons import Illegal
from ...shapes.inference import Invalid
from ..records import Legalized
from .matching import arguments_of, is_pure, made_by, operator_of, plain_producer

Simplification: TypeAlias = Callable[["Editor", Node], Value | Sequence[Value] | None]
SIMPLIFICATIONS: dict[str, list[Simplification]] = defaultdict(list)

_IN_MEMORY = 2**16  # elements; a larger new weight is computed whenever it is read
_NEGLIGIBLE, _MOST_HELD = 2**10, 2**28  # bytes of one new constant, and of all the others
_MOST_STEPS = 4  # between such a weight and the one in the file


def simplifies(operators: str) -> Callable[[Simplification], Simplification]:
    """Declares a simplification for these operators. It declines by returning None, or by raising Unsupported."""

    def declare(function: Simplification) -> Simplification:
        for operator in operators.split():
            SIMPLIFICATIONS[operator].append(function)
        return function

    return declare


class Editor:
    def __init__(self, legalized: Legalized, registry: Registry) -> None:
        self.emitter, self.target = Emitter(legalized.opset, legalized.target, legalized.choices), legalized.target
        self.emitter.inference.symbols = legalized.symbols
        self.op = Op(self.emitter, registry.rules_for)
        self.op._look_back = plain_producer
        self.readers: Counter[Value] = Counter()  # an estimate, so it decides what pays and never what is right
        self.known: dict[object, list[Value]] = {}  # what is in scope, by recipe and by the sizes that it holds
        self.scanned: set[Value] = set()  # weights that have been read through
        self._steps: Counter[Value] = Counter()
        self._held = 0

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[None]:
        outside = len(self.known)
        with self.emitter.inside(graph):
            yield
        while len(self.known) > outside:
            self.known.popitem()

    def only_for(self, value: Value, *operators: str) -> Node | None:
        """The value's producer, if it is one of these and would be dead without the one reader."""
        return made_by(value, *operators) if self.readers[value] <= 1 else None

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
        """What a public rule gives for the node. Raises Unsupported if it declines, and InputError if it fails."""
        op, operator = self.op, operator_of(node)
        given = (node.inputs, node.attributes) if rule.tree is None else ([], arguments_of(rule.tree, node))
        if given[1] is None:
            raise Unsupported("its form does not match")
        inputs = each(list(given[0]), partial(Tensor, op), Value)
        attributes = {name: each(it, partial(Tensor, op), Value) for name, it in given[1].items()}
        form = signature(operator, node.inputs, node.attributes, len(node.outputs), exact=True)
        try:
            with self._replacing(node), op._lowering.step(operator, form, rule, [True] * len(node.outputs)):
                returned = apply(op, rule, bind(op, rule, inputs, attributes))[0]
                results = [op.tensor(it)._value for it in itertools.takewhile(_is_given, leaves(returned))]
        except Unsupported:
            raise
        except Exception as error:  # the rule's own code, which may be the user's
            file = getattr(getattr(rule.function, "__code__", None), "co_filename", "")
            raise InputError(f"the rule {rule.name} raised {failure_in(error, file)}") from error
        return results[: len(node.outputs)]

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
        with self._replacing(node):
            return [x._value for x in self.op.several(len(results_of(node)), node.op_type, *inputs, **attributes)]

    @contextmanager
    def _replacing(self, node: Node) -> Iterator[None]:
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

    def constant(self, content: Array | list[int]) -> Value:
        """Raises Unsupported once too much is held, as along a long chain of arithmetic on one weight."""
        array = np.array(content, np.int64) if isinstance(content, list) else np.asarray(content)
        if array.nbytes > _NEGLIGIBLE:
            self._held += array.nbytes
            if self._held > _MOST_HELD:
                raise Unsupported("the new constants take too much memory")
        return self.emitter.constant(array)

    def derived(self, weight: Value, shape: Sequence[Any], function: Callable[[Array], Array]) -> Value:
        """A weight made from another of the same type. Raises Unsupported if the file would hold both."""
        if (array := weight.constant(_IN_MEMORY)) is not None:
            return self.constant(np.asarray(function(array), weight.dtype).reshape(shape))
        if self.readers[weight] > 1 or self._steps[weight] >= _MOST_STEPS or not weight.is_stored:
            raise Unsupported("the weight is needed as it is")
        new = self.emitter.repacked(weight, tuple(shape), np.dtype(weight.dtype), function)
        self._steps[new] = self._steps[weight] + 1
        return new


def _is_given(result: object) -> bool:
    return result is not None


def _recipe(node: Node) -> object:
    if any(map(is_stored_tensor, node.attributes.values())):  # its text would not show all of it
        return node
    named = tuple(value.origin is None or bool(value.origin.name) for value in node.outputs)
    return node.op_type, frozen(node.attributes), named, *node.inputs
