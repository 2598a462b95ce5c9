"""Finds the smallest run of nodes that the runtime fails on, given that it fails on the whole model."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ..bisection import first_failing
from ..graph.nodes import Node, Value
from ..graph.parts import reads, results_of
from ..graph.serialize import needed
from ..graph.signature import signature_of
from ..graph.traversal import all_nodes, label
from ..runtimes.failures import CannotLoad, Rejected
from .answers import Answer, Fault, Refused, Right, Unknown, Wrong
from .candidate import Candidate, Context
from .oracle import Oracle
from .probes import Cutter, Known, Probe
from .tally import runs_of

_SHRINKING_TRIES = 24
_WINDOW, _LONGEST_WINDOW = 64, 512  # nodes
_LARGE_TABLE = 2**20  # elements


@dataclass(frozen=True)
class FailingPart:
    nodes: Sequence[Node]  # without those that only compute sizes for them
    results: Sequence[Value]
    probe: Probe
    fault: Fault


class Locator:
    """Looks for a part of `nodes` that fails like the `whole`: a wrong value does not explain a refusal.

    Each part gets the values that reach it on each of `known`, in turn.
    """

    def __init__(
        self, oracle: Oracle, cutter: Cutter, known: Sequence[Known], whole: Fault, among: Sequence[Node] = ()
    ) -> None:
        self._oracle, self._cutter, self._known, self._whole = oracle, cutter, known, whole
        unfed = (node for node in among or cutter.nodes if not all(it in known[0] for it in node.outputs))
        self.nodes = [node for node in unfed if node.op_type != "Constant"]
        self._last_read = {value: position for position, node in enumerate(self.nodes) for value in reads(node)}
        self._last_read |= dict.fromkeys(cutter.outputs, len(self.nodes))
        self._traced = list(known)  # with the inner values that probes have needed so far
        self._made_at = {value: position for position, node in enumerate(self.nodes) for value in results_of(node)}

    def smallest(self, likely: Collection[object] = ()) -> FailingPart | None:
        """The shortest start of the model that fails, and then the shortest end of that. `likely` are signatures."""
        if isinstance(self._whole, Wrong) and len(self.nodes) > 2 * _WINDOW:
            for window in self._windows():
                inner = Locator(self._oracle, self._cutter, self._known, self._whole, window)
                inner._traced = self._traced
                if isinstance(inner._asked(*inner._prefix(len(window) - 1))[1], Wrong):
                    return inner._bisected(likely)
                self._traced = inner._traced
        return self._bisected(likely)

    def _windows(self) -> Iterator[Sequence[Node]]:
        """Overlapping stretches that double in length. Layers repeat, so a wrong value mostly shows in an early one.

        A start of the model would hold every weight so far, which makes each question slow.
        """
        nodes = [node for node in self.nodes if not _reads_a_large_table(node)]
        start, length = 0, _WINDOW
        while start < len(nodes):
            yield nodes[max(start - _WINDOW // 2, 0) : start + length]
            start, length = start + length, min(2 * length, _LONGEST_WINDOW)

    def _guesses(self, likely: Collection[object]) -> list[int]:
        """The node that the runtime names, and the first of a kind that failed alone."""
        words = set(re.split(r"[\s\"'(),\[\]]+", self._whole.words))
        named = [position for position, node in enumerate(self.nodes) if words & self._cutter.names_of(node)]
        avoided = [position for position, node in enumerate(self.nodes) if likely and signature_of(node) in likely]
        return [*named[-1:], *avoided[:1]]

    def _bisected(self, likely: Collection[object]) -> FailingPart | None:
        guesses = self._guesses(likely)
        end = first_failing(len(self.nodes), lambda it: self._failing(*self._prefix(it)) is not None, guesses)
        if end == len(self.nodes):
            return None
        start, open_ends = self._prefix(end)
        longest = self._failing(start, results_of(self.nodes[end])) or self._failing(start, open_ends)
        if longest is None:
            return None
        count = len(longest.nodes)

        def last(number: int) -> FailingPart | None:
            return self._failing(longest.nodes[-number:], longest.results)

        guesses = [2**power for power in range(4) if 2**power < count]  # most faults need few nodes
        length = 1 + first_failing(count - 1, lambda position: last(position + 1) is not None, guesses)
        return last(length) if length < count else longest

    def shrunk(self, part: FailingPart) -> FailingPart:
        """Without each stretch of nodes, and each result, that the fault does not need."""
        tries, stretch = _SHRINKING_TRIES, len(part.nodes) // 2
        for result in part.results[:8] if len(part.results) > 1 else ():
            if smaller := self._failing(part.nodes, [result]):
                part = smaller
                break
        while stretch and tries > 0:
            for start in reversed(range(0, len(part.nodes) - 1, stretch)):
                stop, tries = min(start + stretch, len(part.nodes) - 1), tries - 1
                if tries >= 0 and start < stop:
                    part = self._failing([*part.nodes[:start], *part.nodes[stop:]], part.results) or part
            stretch //= 2
        return self._failing(part.nodes, part.results, with_sizes=False) or part

    def answer_for_all(self) -> Answer:
        return self._asked(*self._prefix(len(self.nodes) - 1))[1] if self.nodes else Right()

    def passes_up_to(self, end: int) -> bool:
        return isinstance(self._asked(*self._prefix(end))[1], Right)

    def _prefix(self, end: int) -> tuple[Sequence[Node], list[Value]]:
        """The nodes up to that one, and their values that are needed later, but for those that runtimes fold."""
        open_ends = [
            value
            for value, made in self._made_at.items()
            if made < end < self._last_read.get(value, len(self.nodes))
            if value not in self._cutter.foldable and value.dtype is not None
        ]
        result = self.nodes[end].outputs[0]
        is_an_output = self._last_read.get(result) == len(self.nodes)
        if is_an_output or result not in self._cutter.foldable:
            open_ends += results_of(self.nodes[end])
        # A runtime may fail on a node just because nothing reads one of its results.
        return self.nodes[: end + 1], [value for value in open_ends if value in self._cutter.used]

    def _failing(self, nodes: Sequence[Node], results: Sequence[Value], with_sizes: bool = True) -> FailingPart | None:
        probe, answer = self._asked(nodes, results, with_sizes)
        if probe is None or not isinstance(answer, Refused | Wrong):
            return None
        live = needed(nodes, set(results))
        data = [node for node in live[:-1] if node.outputs[0] not in self._cutter.sizes]
        return FailingPart([*data, live[-1]], results, probe, answer)

    def _asked(
        self, nodes: Sequence[Node], results: Sequence[Value], with_sizes: bool = True
    ) -> tuple[Probe | None, Answer]:
        cutter, live = self._cutter, needed(nodes, set(results))
        if not live:
            return None, Right()
        live = cutter.with_sizes(live) if with_sizes else live
        try:
            self._traced = [cutter.traced(cutter.nodes, cutter.inputs_of(live), it) for it in self._traced]
            probe = cutter.probe(live, results, *self._traced)
        except (CannotLoad, Rejected) as error:
            return None, Unknown(str(error))
        is_about_placement = isinstance(self._whole, Refused) and bool(self._whole.ruled_out)
        probe = replace(probe, is_compared=isinstance(self._whole, Wrong), is_run=not is_about_placement)
        return probe, self._oracle.ask_one(probe)


def _reads_a_large_table(node: Node) -> bool:
    table = node.inputs[0] if node.op_type == "Gather" else None
    return table is not None and table.is_stored and (table.count or 0) > _LARGE_TABLE


def locator_for(candidate: Candidate, context: Context, fault: Fault) -> Locator | None:
    """On the failing inputs alone, unless a wrong value needs those before them.

    A fused kernel of OpenVINO keeps what it worked out for the first sizes.
    """
    run, cutter = context.run_of(candidate), candidate.attempt.cutter
    if run is None:
        return None
    alone = Locator(context.oracle, cutter, [cutter.fed(run.feeds)], fault)
    if not isinstance(fault, Wrong) or not isinstance(own := candidate.fault, Wrong) or not own.feed:
        return alone
    runs = [it for it in runs_of(context.yardstick)[: own.feed + 1] if it.opening.form == run.opening.form]
    in_turn = Locator(context.oracle, cutter, [cutter.fed(it.feeds) for it in runs], fault)
    if (key := (candidate, "needs earlier inputs")) not in context.found:
        context.found[key] = isinstance(alone.answer_for_all(), Right) and isinstance(in_turn.answer_for_all(), Wrong)
    return in_turn if context.found[key] else alone


def failing_part(candidate: Candidate, context: Context) -> FailingPart | None:
    """None if every part is right, as when the file's declarations are at fault."""
    if (candidate, "part") not in context.found:
        context.options.progress(f"looking for the part that {context.oracle.name} fails on", 0, 1)
        locator = candidate.fault and locator_for(candidate, context, candidate.fault)
        context.found[candidate, "part"] = locator and locator.smallest(candidate.plan.choices.avoided)
    part = context.found[candidate, "part"]
    return part if isinstance(part, FailingPart) else None


def gets_past(new: Candidate, old: Candidate, context: Context) -> bool:
    """Whether `new` is right up to the node of the original at which `old` fails."""
    part = failing_part(old, context)
    locator = locator_for(new, context, old.fault) if old.fault else None
    if part is None or locator is None:
        return False
    graph = new.attempt.transformed.sweeps[-1].legalized.model.graph
    places = {label(inner): position for position, node in enumerate(graph) for inner in all_nodes([node])}
    limit = places.get(label(part.nodes[-1].source))
    if limit is None:  # it was the call of a function, which is now inlined
        return True
    before = [position for position, node in enumerate(locator.nodes) if places.get(label(node.source), -1) <= limit]
    return not before or locator.passes_up_to(before[-1])
