"""One round: copies the live nodes of a graph in order, and folds, shares or simplifies each as it comes.

A node meets only the clean-ups of its operator, and those look back a few nodes, so time is linear.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ...errors import Unsupported
from ...graph.matching import number, operator_of
from ...graph.nodes import Graph, Node, Value
from ...graph.serialize import needed
from ...opsets.versions import schema_at
from ...shapes.inference import Invalid
from ..legalize.static_shapes import Evaluator
from . import sizes
from .constants import folded
from .editor import Editor, Way

_SHARED = 64  # elements, up to which equal constants become one


class Round:
    def __init__(self, editor: Editor, evaluator: Evaluator) -> None:
        self._editor, self._evaluator = editor, evaluator
        self._readers: Counter[Value] = Counter()  # in the old graph
        self.became: dict[Value, Value] = {}
        self.changes = 0

    def of(self, graph: Graph) -> Graph:
        self._editor.readers.clear()
        self._count_readers(graph)
        return self._graph(graph)

    def _count_readers(self, graph: Graph) -> None:
        self._readers.update(graph.outputs)
        for node in needed(graph.nodes, set(graph.outputs)):
            self._readers.update(filter(None, node.inputs))
            for inner in node.subgraphs:
                self._count_readers(inner)

    def _graph(self, old: Graph) -> Graph:
        graph = Graph(old.inputs, source=old.source)
        with self._editor.inside(graph):
            graph.outputs = self._nodes(old)
        return graph

    def _nodes(self, old: Graph) -> list[Value]:
        for node in needed(old.nodes, set(old.outputs)):
            for before, after in zip(node.outputs, self._node(node)):
                self._becomes(before, after)
        return list(map(self._new, old.outputs))

    def _new(self, old: Value) -> Value:
        if old not in self.became:  # an input or a weight
            array = old.constant(_SHARED) if old.dtype is not None and old.dtype.kind in "biuf" else None
            self._becomes(old, old if array is None or array.dtype.isbuiltin != 1 else self._editor.constant(array))
        return self.became[old]

    def _becomes(self, old: Value, new: Value) -> None:
        self.became[old] = new
        self._editor.readers[new] += self._readers[old]
        if new.origin is None and old.origin is not None and old.origin.name and new is not old and new.producer:
            new.origin = old.origin

    def _node(self, old: Node) -> Sequence[Value]:
        editor, operator, first = self._editor, operator_of(old), old.outputs[0]
        inputs = [value and self._new(value) for value in old.inputs]
        if operator == "Constant" and first.weight is not None:
            stored = Value(first.dtype, first.shape, first.array, first.weight, origin=first.origin)
            return [self._new(stored)]
        if operator == "If" and inputs[0] and (condition := number(inputs[0])) is not None:
            self.changes += 1
            return self._nodes(old.attributes["then_branch" if condition else "else_branch"])
        attributes = old.attributes
        if old.subgraphs:
            attributes = {name: self._graph(it) if isinstance(it, Graph) else it for name, it in attributes.items()}
        outputs = [Value(x.dtype, x.shape, x.array, None, x.sizes, x.other_type, origin=x.origin) for x in old.outputs]
        node = Node(old.op_type, inputs, attributes, outputs, old.source, old.kept, old.schema)
        editor.emitter.source = old.source
        if any(a and b and (a.count is None) > (b.count is None) for a, b in zip(old.inputs, inputs)):
            self._infer_again(node)
        results = folded(editor, node, self._evaluator) or self._simplified(old, node) or editor.add(node)
        if results is not outputs:
            self.changes += 1
            editor.readers.subtract(filter(None, inputs))
        sizes.remember(editor, results[0])
        return results

    def _infer_again(self, node: Node) -> None:
        """An input's size has become static, as after an If that is gone."""
        schema = None if node.subgraphs else schema_at(operator_of(node), self._editor.emitter.opset)
        with suppress(Invalid):
            infer = self._editor.emitter.inference.outputs
            found = infer(schema, node.inputs, node.attributes, len(node.outputs), _SHARED) if schema else []
            for value, better in zip(node.outputs, found):
                if better.count is not None and value.array is None:
                    value.shape, value.array = better.shape, better.array

    def _ways(self, operator: str) -> list[Way]:
        rules = (partial(Editor.by_rule, rule=rule) for rule in self._editor.clean_ups.get(operator, ()))
        return [*rules, *sizes.plainer_sizes(operator)]

    def _simplified(self, old: Node, node: Node) -> Sequence[Value] | None:
        ways: list[Way] = [sizes.already_computed, *self._ways(operator_of(node))]
        if self._editor.refusal(node) and not self._editor.refusal(old):  # as when an input has become a constant
            ways.append(Editor.lowered)
        return self._by_first_of(ways, old, node)

    def _by_first_of(self, ways: Sequence[Way], old: Node, node: Node) -> Sequence[Value] | None:
        for way in ways:
            try:
                found = way(self._editor, node)
            except Unsupported:
                continue
            results = [found] if isinstance(found, Value) else found
            if not results or any(self._readers[value] for value in old.outputs[len(results) :]):
                continue
            if all(map(fits, node.outputs, results)):
                for before, after in zip(node.outputs, results):
                    _inherit(before, after, self._editor)
                return results
        return None


def fits(old: Value, new: Value) -> bool:
    """A constant of one element can still add axes, which is easy to overlook in a pattern."""
    return old.dtype == new.dtype and (old.shape is None or new.shape is None or len(old.shape) == len(new.shape))


def _inherit(old: Value, new: Value, editor: Editor) -> None:
    """A value that nothing reads yet takes the names that later nodes know its sizes by."""
    if new.producer and not editor.readers[new] and old.shape is not None:
        new.shape = tuple(b if isinstance(b, int) else a for a, b in zip(old.shape, new.shape or old.shape))
        new.sizes = new.sizes if old.sizes is None else old.sizes
