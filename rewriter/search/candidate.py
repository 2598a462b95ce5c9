"""A plan with its file and its verdict. A candidate never changes, so to undo a step is to keep the one before."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from ..authoring.choices import Avoidance, Choices
from ..check.yardstick import Run, Yardstick
from ..files.loading import Source
from ..graph.signature import Signature, signature_of
from ..graph.traversal import label
from ..options import Options
from ..passes.plan import Plan
from ..passes.records import Transformed
from .answers import Answer, Fault, FellBack, Refused, Wrong
from .oracle import Oracle
from .probes import Cutter
from .tally import runs_of

_Finding = TypeVar("_Finding")


@dataclass(frozen=True, eq=False)
class Attempt:
    """What the passes made of a plan."""

    source: Source
    plan: Plan
    transformed: Transformed

    @functools.cached_property
    def cutter(self) -> Cutter:
        return Cutter(self.transformed.sweeps[-1], self.transformed.draft.skeleton.producer_name)

    @functools.cached_property
    def sources(self) -> dict[Signature, list[str]]:
        """For each signature in the result, the nodes of the original that have it or were replaced with it."""
        found: dict[Signature, list[str]] = {}
        for node in self.transformed.sweeps[-1].nodes:
            found.setdefault(signature_of(node), []).append(label(node.source))
        return found

    def has_the_nodes_of(self, other: "Attempt") -> bool:
        def counted(attempt: Attempt) -> Counter[Signature]:
            return Counter({signature: len(names) for signature, names in attempt.sources.items()})

        return counted(self) == counted(other)


@dataclass(frozen=True)
class Repair:
    """A change of plan, and the fault that it is for. Either it avoids a `signature`, or `remedy` says what it does."""

    subject: str
    words: str
    remedy: str = ""
    signature: Signature | None = None
    nodes: Sequence[str] = ()  # of the original
    is_for_values: bool = False  # the model passed without it, but other inputs would not have
    failed_at: Sequence[str] = ()  # those of `nodes` in the smallest failing part


@dataclass(frozen=True)
class Proposal:
    plan: Plan
    repairs: Sequence[Repair]
    starts_over: bool = False  # the repairs so far are dropped

    @property
    def subject(self) -> str:
        return self.repairs[-1].subject if self.repairs else "the model"


@dataclass(frozen=True, eq=False)
class Candidate:
    attempt: Attempt
    files: Sequence[Path]  # the model last; none if nodes are blocked
    verdict: Answer
    repairs: Sequence[Repair] = ()

    @property
    def plan(self) -> Plan:
        return self.attempt.plan

    @property
    def fault(self) -> Fault | None:
        return self.verdict if isinstance(self.verdict, Refused | Wrong) else None

    @property
    def on_the_cpu(self) -> Sequence[str]:
        return self.verdict.nodes if isinstance(self.verdict, FellBack) else ()


@dataclass(frozen=True)
class Context:
    """What every step may use."""

    oracle: Oracle
    yardstick: Yardstick
    options: Options
    attempt: Callable[[Plan], Attempt]  # runs the passes, and saves nothing
    found: dict[tuple[Candidate, str], Any] = field(default_factory=dict)  # what was costly to learn about a candidate

    def learned(self, candidate: Candidate, topic: str, find: Callable[[Candidate, "Context"], _Finding]) -> _Finding:
        """What `find` gives, found only once. It is not kept if the budget ran out, since answers may be missing."""
        if (candidate, topic) in self.found:
            return cast(_Finding, self.found[candidate, topic])
        finding = find(candidate, self)
        if not self.oracle.is_spent:
            self.found[candidate, topic] = finding
        return finding

    def run_of(self, candidate: Candidate) -> Run | None:
        """The inputs on which the candidate fails, or else the first."""
        runs = runs_of(self.yardstick)
        return runs[candidate.fault.feed if candidate.fault else 0] if runs else None


Step = Callable[[Candidate, Context], Iterator[Proposal]]


def avoiding(
    attempt: Attempt,
    faults: Mapping[Signature, str],
    runtime: str,
    is_firm: bool = False,
    only_in: Mapping[Signature, frozenset[str]] | None = None,
) -> Proposal:
    """The plan that avoids these signatures, each for what the runtime said or did."""
    avoided, repairs = {}, []
    for signature, words in faults.items():
        sources = only_in[signature] if only_in else None
        avoided[signature] = Avoidance(f"{runtime} fails on it: {words}", is_firm, sources)
        nodes = [name for name in dict.fromkeys(attempt.sources[signature]) if sources is None or name in sources]
        repairs.append(Repair(signature.op_type, words, "", signature, nodes))
    return Proposal(replace(attempt.plan, choices=attempt.plan.choices.avoiding(avoided)), repairs)


def afresh(best: Candidate, plan: Plan, repair: Repair) -> Proposal:
    """A plan that changes the whole model. What was avoided is forgotten, since the nodes in it may now be right."""
    kept = [it for it in best.repairs if it.signature is None and not it.nodes]
    return Proposal(replace(plan, choices=Choices()), [*kept, repair], starts_over=True)


def for_values(proposal: Proposal) -> Proposal:
    return replace(proposal, repairs=[replace(repair, is_for_values=True) for repair in proposal.repairs])
