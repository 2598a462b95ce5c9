"""Tries one node of each signature alone, with the values that reach it, and avoids those that fail.

What replaces them is asked about in turn, before the whole model is run again.
"""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...check.yardstick import Run
from ...graph.nodes import Graph, Node, Value
from ...graph.parts import reads, results_of
from ...graph.serialize import needed
from ...graph.signature import Signature, signature_of
from ...graph.traversal import label
from ...runtimes.failures import CannotLoad, Rejected
from ..answers import Answer, FellBack, Refused, Unknown, Wrong
from ..candidate import Attempt, Candidate, Context, Proposal, Repair, avoiding
from ..probes import Known
from . import opset

_FORMULA_LENGTHS = (0, 6, 12, 24, 48, math.inf)  # nodes


def that_fail_alone(best: Candidate, context: Context) -> Iterator[Proposal]:
    if best.fault and not opset.conflict(best, context) and (proposal := avoiding_all_that_fail(best, context)):
        yield proposal


def avoiding_all_that_fail(
    best: Candidate, context: Context, cpu_is_a_fault: bool = False, when_dynamic: bool = False
) -> Proposal | None:
    attempt, run, found, repairs = best.attempt, context.run_of(best), None, list[Repair]()
    while run and (faults := Survey(attempt, run, best, context, cpu_is_a_fault).faults(when_dynamic)):
        proposal = avoiding(attempt, faults, context.oracle.name)
        attempt = context.attempt(proposal.plan)
        if attempt.transformed.is_blocked:
            break
        repairs += proposal.repairs
        found = Proposal(proposal.plan, list(repairs))
    return found


def that_fail_when_dynamic(best: Candidate, context: Context) -> Iterator[Proposal]:
    """A probe cannot say how the sizes of its inputs relate, so these are avoided only if the model needs it."""
    if best.fault and (proposal := avoiding_all_that_fail(best, context, when_dynamic=True)):
        yield proposal


class Survey:
    """The answers about one result's signatures on one set of inputs. The oracle keeps them for later results."""

    def __init__(
        self, attempt: Attempt, run: Run, best: Candidate, context: Context, cpu_is_a_fault: bool = False
    ) -> None:
        self._attempt, self._cutter, self._run = attempt, attempt.cutter, run
        self._oracle, self._progress = context.oracle, context.options.progress
        self._cpu_is_a_fault = cpu_is_a_fault
        # The node that is asked about for a signature is, best of all, what became of the very one that failed in the
        # model. Next comes what became of any other of that one's signature.
        firm = {it for it, avoidance in attempt.plan.choices.avoided.items() if avoidance.is_firm}
        self._priority = Counter({name: 1 for it in best.repairs if it.signature in firm for name in it.nodes})
        self._priority.update({name: 2 for it in best.repairs for name in it.failed_at})

    def faults(self, when_dynamic: bool = False) -> dict[Signature, str]:
        """The signatures that fail and are not avoided yet, each with the runtime's words.

        Those that fail only with dynamic sizes count only `when_dynamic`.
        """
        self._ask_about(self._cutter.nodes, self._cutter.fed(self._run.feeds))
        found = {}
        for signature in self._attempt.sources:
            avoidance, words = self._attempt.plan.choices.avoided.get(signature), self._words(signature)
            is_right_if_static = self._oracle.recall(self._key(signature, "static")) is not None
            if words and (when_dynamic or not is_right_if_static) and (avoidance is None or avoidance.sources):
                found[signature] = words
        return found

    def _key(self, signature: Signature, *more: Hashable) -> Hashable:
        """A signature says nothing of a node's subgraphs, which a clean-up changes."""
        plan = self._attempt.plan
        return plan.opset, plan.optimize and signature.op_type in ("If", "Loop", "Scan"), signature, *more

    def _answer(self, signature: Signature) -> Answer | None:
        """A fault holds for all inputs, and any other answer for its own."""
        return self._oracle.recall(self._key(signature)) or self._oracle.recall(self._key(signature, self._run))

    def _words(self, signature: Signature) -> str:
        answer = self._answer(signature)
        if isinstance(answer, FellBack) and self._cpu_is_a_fault:
            return "it leaves this node to the CPU"
        return answer.words if isinstance(answer, Refused | Wrong) else ""

    def _ask_about(self, nodes: Sequence[Node], known: Known) -> None:
        cutter, firsts = self._cutter, dict[Signature, Node]()
        for node in sorted(nodes, key=lambda it: -self._priority[label(it.source)]):
            if self._cpu_is_a_fault and node.outputs[0] in cutter.sizes:  # sizes are best computed where they are kept
                continue
            if node.op_type != "Constant" and self._answer(signature := signature_of(node)) is None:
                firsts.setdefault(signature, node)
        nesting = [node for node in nodes if node.subgraphs and self._has_new_nodes(node)]
        parts = {node: cutter.with_sizes([node]) for node in firsts.values()}
        wanted = [value for node in nesting for value in reads(node)]
        wanted += [value for part in parts.values() for value in cutter.inputs_of(part)]
        try:
            known = cutter.traced(nodes, wanted, known)
        except (CannotLoad, Rejected) as error:  # as in a branch that these inputs do not take
            for signature in firsts:
                self._oracle.remember(self._key(signature, self._run), Unknown(str(error)))
            return
        for node in nesting:
            for graph in node.subgraphs:
                self._ask_about(needed(graph.nodes, set(graph.outputs)), {**known, **_first_inputs(node, graph, known)})
        self._progress(f"asking {self._oracle.name} about each kind of node", 0, 1)
        # The sizes go first, short formulas before long ones, since every probe that needs one would fail with it.
        sizes = {node: part for node, part in parts.items() if node.outputs[0] in cutter.sizes}
        for shortest, longest in itertools.pairwise(_FORMULA_LENGTHS):
            self._ask({node: part for node, part in sizes.items() if shortest < len(part) <= longest}, known)
        self._ask({node: part for node, part in parts.items() if node.outputs[0] not in cutter.sizes}, known)

    def _has_new_nodes(self, node: Node) -> bool:
        return any(it.op_type != "Constant" and self._answer(signature_of(it)) is None for it in _inside(node))

    def _ask(self, parts: dict[Node, list[Node]], known: Known) -> None:
        parts = {node: part for node, part in parts.items() if not self._holds_a_fault(node, part)}
        probes = {node: self._cutter.probe(part, results_of(node), known) for node, part in parts.items()}
        answers = dict(zip(probes, self._oracle.ask(list(probes.values()))))
        for node in sorted(parts, key=lambda it: len(parts[it])):
            answer, signature = answers[node], signature_of(node)
            if self._holds_a_fault(node, parts[node]):
                continue
            is_a_fault = isinstance(answer, Refused | Wrong)
            self._oracle.remember(self._key(signature) if is_a_fault else self._key(signature, self._run), answer)
            inputs = self._cutter.inputs_of(parts[node])
            if isinstance(answer, Refused) and len(inputs) > 1 and any(it.count is None for it in inputs):
                static = self._cutter.probe(parts[node], results_of(node), known, static=True)
                if not isinstance(again := self._oracle.ask_one(replace(static, is_compared=False)), Refused):
                    self._oracle.remember(self._key(signature, "static"), again)

    def _holds_a_fault(self, node: Node, part: Sequence[Node]) -> bool:
        """Then the answer would be about another node. Once that is mended, this one has its turn."""
        others = [
            *part[:-1],
            *(it for it in _inside(node) if signature_of(it) not in self._attempt.plan.choices.avoided),
        ]
        return any(self._words(signature_of(it)) for it in others)


def _inside(node: Node) -> Iterator[Node]:
    for graph in node.subgraphs:
        for inner in needed(graph.nodes, set(graph.outputs)):
            yield inner
            yield from _inside(inner)


def _first_inputs(node: Node, body: Graph, known: Known) -> dict[Value, Any]:
    """What the body of a Loop or a Scan gets in its first iteration."""
    given = [value and known.get(value, value.constant()) for value in node.inputs]
    if node.op_type == "Loop":
        counter, going = (np.ones([1] * len(value.shape or ()), value.dtype) for value in body.inputs[:2])
        given[:2] = np.zeros_like(counter), going
    elif node.op_type == "Scan":
        count = node.attributes["num_scan_inputs"]
        axes = node.attributes.get("scan_input_axes") or [0] * count
        given[-count:] = [np.asarray(np.take(np.asarray(array), 0, axis)) for array, axis in zip(given[-count:], axes)]
    return dict(zip(body.inputs, given))
