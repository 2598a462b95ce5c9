"""Checks `--optimize`. Wherever a value is made in a new way, both ways run on the same values.

The old graph runs a piece at a time, and the new nodes of that piece after it. So rounding never piles up.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph.draft import array_of
from ..graph.matching import may_draw
from ..graph.nodes import Node, Value
from ..graph.parts import reads
from ..graph.serialize import needed
from ..graph.traversal import label
from ..options import Options
from ..passes.records import Optimized
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected, TooSlow
from ..runtimes.onnxruntime import Pieces
from . import allowances
from .findings import Different, Findings
from .replacements import Piece, content
from .tolerance import compare

_NODES_PER_PIECE, _BYTES_PER_PIECE = 500, 2**26


@dataclass(frozen=True)
class _Change:
    """`nodes` make `new` from new values, each of which has its twin in the old graph."""

    old: Value
    new: Value
    nodes: Sequence[Node]
    twins: Mapping[Value, Value]


class Regions:
    def __init__(self, optimized: Optimized, options: Options, pieces: Pieces) -> None:
        self.findings = Findings()
        self._before, self._after, self._pieces = optimized.before, optimized.after.legalized, pieces
        self._tolerance = allowances.at_an_output(options)
        live = set(self._after.graph.outputs)
        self._order = {node: i for i, node in enumerate(needed(self._after.graph.nodes, live))}
        self._changes: dict[Node, list[_Change]] = defaultdict(list)
        twins = {value: value for value in self._before.graph.inputs}
        nodes = needed(self._before.graph.nodes, set(self._before.graph.outputs))
        for node in nodes:
            made = {old: new for old in node.outputs if (new := optimized.became.get(old)) in live and new}
            for old, new in made.items():
                if not _is_copied(node, old, optimized.became) and not may_draw(node):
                    self._changes[node].append(self._change(old, new, twins))
            twins |= {new: old for old, new in made.items() if new not in twins and not new.is_stored}
        changes = [change for found in self._changes.values() for change in found]
        compared = [value for change in changes for value in (change.old, *change.twins.values())]
        self._nodes = [node for node in needed(nodes, set(compared)) if not node.outputs[0].is_stored]
        self._readers = Counter([*compared, *(value for node in self._nodes for value in reads(node))])

    def _change(self, old: Value, new: Value, twins: Mapping[Value, Value]) -> _Change:
        nodes, read, pending = set[Node](), {}, [new]
        while pending:
            value = pending.pop()
            if value in twins:
                read[value] = twins[value]
            elif (node := value.producer) in self._order and node and node not in nodes:
                nodes.add(node)
                pending += reads(node)
        return _Change(old, new, sorted(nodes, key=self._order.__getitem__), read)

    def run(self, feeds: dict[str, Any], given: bool) -> list[Any]:
        held = {}
        for declared, value in zip(self._before.model.graph.inputs, self._before.graph.inputs):
            default = None if declared.name in feeds else declared.const_value
            held[value] = feeds.get(str(declared.name)) if default is None else array_of(default)
        try:
            self._walk(held)
        except TooSlow:
            raise
        except (CannotLoad, Rejected) as error:
            self.findings.notes[f"a part of what --optimize changed was compared only at the outputs: {error}"] = None
        return []

    def _walk(self, held: dict[Value, Any]) -> None:
        readers, pending, changes, weights = self._readers.copy(), list[Node](), list[_Change](), 0
        largest = _BYTES_PER_PIECE // 4  # of a value, going by the last piece
        for node in self._nodes:
            pending.append(node)
            changes += self._changes.get(node, ())
            weights += sum(value.weight.nbytes for value in node.inputs if value and value.weight is not None)
            is_full = len(pending) >= _NODES_PER_PIECE or 2 * weights + len(changes) * largest >= _BYTES_PER_PIECE
            if not is_full and node is not self._nodes[-1]:
                continue
            done = [value for member in pending for value in reads(member)]
            readers.subtract(done)
            wanted = [value for member in pending for value in member.outputs if readers[value]]
            held.update(Piece(self._before, pending, wanted).run(self._pieces, held))
            largest = max([largest // 8, *(getattr(held[value], "nbytes", 0) for value in wanted)])
            self._compare(changes, held)
            compared = [value for change in changes for value in (change.old, *change.twins.values())]
            readers.subtract(compared)
            for value in (*done, *compared):
                if not readers[value]:
                    held.pop(value, None)
            pending, changes, weights = [], [], 0

    def _compare(self, changes: Sequence[_Change], held: Mapping[Value, Any]) -> None:
        """All in one session first. There one change feeds the next, so a difference is confirmed alone."""
        try:
            together = self._new_values(changes, held)
        except (CannotLoad, Rejected):
            together = {}
        for change in changes:
            if change.new not in together or self._compared(change, together[change.new], held[change.old]).problem:
                self._require_equal(change, held)
            if (node := change.old.producer) and node.op_type == "If" and change.nodes[-1:] == [change.new.producer]:
                self._other_branch(change, node, held)

    def _other_branch(self, change: _Change, node: Node, held: Mapping[Value, Any]) -> None:
        condition = node.inputs[0]
        if condition and condition in held and change.nodes[-1].op_type == "If" and not condition.is_constant:
            twin = change.twins.get(change.nodes[-1].inputs[0] or condition, condition)
            flipped = {**held, condition: np.asarray(~held[condition]), twin: np.asarray(~held[condition])}
            with contextlib.suppress(CannotLoad, Rejected):  # the condition may be there to keep these values out
                flipped |= Piece(self._before, [node], [change.old]).run(self._pieces, flipped)
                self._require_equal(change, flipped)

    def _new_values(self, changes: Sequence[_Change], held: Mapping[Value, Any]) -> dict[Value, Any]:
        nodes = sorted({node for change in changes for node in change.nodes}, key=self._order.__getitem__)
        known = {new: content(old, held) for change in changes for new, old in change.twins.items()}
        return Piece(self._after, nodes, [change.new for change in changes]).run(self._pieces, known)

    def _require_equal(self, change: _Change, held: Mapping[Value, Any]) -> None:
        try:
            found = self._compared(change, self._new_values([change], held)[change.new], held[change.old])
        except TooSlow:
            raise
        except (CannotLoad, Rejected) as error:
            found = self._compared(change, None, None)
            found.problem = f"it fails: {error}"
        if found.problem:
            raise Different(found)

    def _compared(self, change: _Change, got: Any, want: Any) -> Comparison:
        old = change.old
        name = old.origin.name if old.origin is not None else old.producer and label(old.producer.source)
        found = Comparison(f"the value {name}", "the graph before --optimize")
        is_same = got is want or (isinstance(got, np.ndarray) and np.array_equal(got, want))
        return found if is_same else compare(found, [got], [want], self._tolerance)


def _is_copied(node: Node, old: Value, became: Mapping[Value, Value]) -> bool:
    """Whether the value is still made by the same node from the same inputs, or was a mere copy of one."""
    new, inputs = became[old], [value and became.get(value) for value in node.inputs]
    if old.is_stored or (node.op_type == "Identity" and inputs == [new]):
        return True
    twin = new.producer
    return twin is not None and twin.attributes is node.attributes and twin.inputs == inputs
