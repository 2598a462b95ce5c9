"""Where each form applies. It is emitted beside the graph, which shows the nodes that it adds and makes needless."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from ..authoring.rule import Rule
from ..errors import Unsupported
from ..graph.attributes import frozen
from ..graph.nodes import Graph, Node, Value
from ..graph.parts import reads
from ..graph.serialize import needed
from ..passes.optimize.editor import Editor
from ..passes.optimize.forms import forms_of
from ..passes.optimize.walk import fits
from ..reasons import NeedsOpset
from ..search.candidate import Attempt


@dataclass(eq=False)
class Place:
    """One form at one node, standing for all the nodes that are alike. `names` are those of their first results."""

    rule: Rule
    node: Node
    old: Sequence[Node]  # that would go, `node` last
    new: Sequence[Node]
    results: Sequence[Value]
    names: list[str] = field(default_factory=list)

    @property
    def changes_the_layout(self) -> bool:
        """Then it may do better in the model than alone, where moves cancel: its own, or the runtime's."""
        return self.node.op_type == "Split" or any(it.op_type in ("Transpose", "Squeeze") for it in self.new[-1:])


class Places:
    """`opsets` are those that further forms would need, each with the names of those forms."""

    def __init__(self, attempt: Attempt, only: Collection[str] = ()) -> None:
        self._cutter, plan = attempt.cutter, attempt.plan
        self._editor = Editor(attempt.transformed.sweeps[-1].legalized, plan.registry)
        if not plan.keep_opset:
            self._editor.emitter.newest_opset = plan.newest_opset
        self._order = {node: position for position, node in enumerate(self._cutter.nodes)}
        self._readers: dict[Value, set[Node | None]] = defaultdict(set)
        for node in self._cutter.nodes:
            for value in reads(node):
                self._readers[value].add(node)
        for value in self._cutter.outputs:
            self._readers[value].add(None)
        self.opsets: dict[int, set[str]] = defaultdict(set)
        found: dict[object, Place] = {}
        for node in self._cutter.nodes:
            if node.outputs[0] in self._cutter.sizes or node.subgraphs:
                continue
            rules = [rule for rule in forms_of(node, plan.registry) if not only or rule.name in only]
            for place in self._at(node, rules):
                key = place.rule, *map(likeness, (place.old, place.new))
                found.setdefault(key, place).names.append(self._cutter.names[node.outputs[0]])
        self.found = list(found.values())

    def _at(self, node: Node, rules: Sequence[Rule]) -> Iterator[Place]:
        for rule in rules:
            try:
                with self._editor.inside(beside := Graph()):
                    results = self._editor.by_rule(node, rule)
            except NeedsOpset as need:
                self.opsets[need.opset].add(rule.name)
            except Unsupported:
                continue
            else:
                is_alike = all(map(fits, node.outputs, results))
                if results and is_alike and not any(self._readers[it] for it in node.outputs[len(results) :]):
                    read = set(results)
                    new = needed(beside.nodes, read)
                    yield Place(rule, node, self._needless(node, read), new, results)

    def _needless(self, node: Node, still_read: Collection[Value]) -> list[Node]:
        gone, pending = {node}, [node]
        while pending:
            for producer in (it.producer for it in reads(pending.pop()) if not it.is_stored):
                if producer is None or producer in gone or producer not in self._order:
                    continue
                if all(it not in still_read and gone.issuperset(self._readers[it]) for it in producer.outputs):
                    gone.add(producer)
                    pending.append(producer)
        return sorted(gone, key=self._order.__getitem__)


def likeness(nodes: Sequence[Node], with_dynamic_sizes: bool = True) -> object:
    """Equal for parts that take the same time: their operators, their attributes, and what they read from outside."""

    def kind(value: Value) -> object:
        if with_dynamic_sizes or value.count is not None:
            return value.dtype, value.shape
        return value.dtype

    own = {value for node in nodes for value in node.outputs}
    return tuple(
        (node.op_type, frozen(node.attributes), *(kind(it) for it in node.inputs if it and it not in own))
        for node in nodes
    )
