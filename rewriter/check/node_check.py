"""Judges one rewritten node on the values that reach it and, where those prove nothing, on others of their shape."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..authoring.binding import leaves, values_of
from ..authoring.builder import Op
from ..authoring.registry import failure_in
from ..graph.traversal import label
from ..options import Options
from ..passes.records import Rewrite
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected, TooSlow
from .findings import Different, Doubt, Findings, Remedy
from .inputs import PROBES
from .oracles import BrokenReference, oracles, reference_arguments
from .original import Fetch, Original
from .tolerance import Tolerance, Transform, coarsest, compare, is_inexact, judge, typical, unhalved

Replacement = Callable[[Mapping[ir.Value, Any]], list[Any]]  # its results, with some arguments exchanged


class Void(enum.Enum):
    """What results consist of that any wrong rule could give too."""

    EMPTY = "all empty"
    NAN = "all NaN"
    ZERO = "all zero"
    UNDETECTED = "without detections"
    UNSTABLE = "decided by rounding"


def _void(results: Sequence[Any]) -> Void | None:
    arrays = [it for it in leaves(list(results)) if isinstance(it, np.ndarray) and it.size]
    if not arrays:
        return Void.EMPTY
    floats = [it for it in arrays if is_inexact(it)]
    if floats and all(np.isnan(it.flat[0]) and np.isnan(it).all() for it in floats):
        return Void.NAN
    return None if any(it.flat[0] or it.any() for it in arrays) else Void.ZERO


@dataclass
class NodeCheck:
    rewrite: Rewrite
    op: Op
    original: Original
    options: Options
    findings: Findings
    given: bool

    def run(
        self, fetch: Fetch, replacement: Replacement, variable: Sequence[ir.Value]
    ) -> tuple[list[Any], list[Any] | None]:
        """The replacement's results and the reference's. Raises Different, or Rejected for unfit inputs."""
        node, rule = self.rewrite.node, self.rewrite.rule
        if rule.random:
            self.findings.doubts[node] = Doubt("it draws random numbers, so its results cannot be equal")
            return replacement({}), None
        try:
            got, want, comparison, doubt = self._once(fetch, lambda: replacement({}))
        except BrokenReference as error:
            self.findings.doubts[node] = Doubt(str(error), Remedy.MEND_REFERENCE)
            return replacement({}), None
        except _NoReference:
            self.findings.doubts[node] = Doubt(f"the rule {rule.name} has no reference", Remedy.REFERENCE)
            return replacement({}), None
        if doubt and self.given and comparison.problem:
            comparison.problem += ". These inputs are so ill-conditioned here that rounding decides the result"
            raise Different(comparison, self.rewrite)
        static = all(0 in (new.shape or ()) for new in values_of(self.rewrite.results))
        floats = [value for value in variable if is_inexact(fetch(value)) and fetch(value).size]
        if doubt and node not in self.findings.agreed and floats and not (doubt is Void.EMPTY and static):
            doubt, comparison = self._probe(fetch, replacement, floats, doubt, comparison)
        if (
            doubt is None
            or doubt is Void.ZERO
            or (doubt is Void.EMPTY and static)
            or (doubt is Void.NAN and not floats)
        ):
            self.findings.record(node, comparison)
        else:
            self.findings.doubts[node] = Doubt(f"its results were {doubt.value} on every input tried", Remedy.REAL_DATA)
        return got, want

    def _probe(
        self, fetch: Fetch, replacement: Replacement, floats: list[ir.Value], doubt: Void, comparison: Comparison
    ) -> tuple[Void | None, Comparison]:
        random = np.random.default_rng(self.options.seed)
        for draw in PROBES:
            instead = {it: np.asarray(draw(random, fetch(it).shape)).astype(fetch(it).dtype) for it in floats}
            try:
                _, _, other, other_doubt = self._once(
                    lambda it, instead=instead: instead[it] if it in instead else fetch(it),  # type: ignore[misc]
                    lambda instead=instead: replacement(instead),  # type: ignore[misc]
                )
            except Rejected:
                continue
            if other_doubt is None:
                return None, other
        return doubt, comparison

    def _once(
        self, fetch: Fetch, replacement: Callable[[], list[Any]]
    ) -> tuple[list[Any], list[Any], Comparison, Void | None]:
        rewrite, subject = self.rewrite, label(self.rewrite.node)
        for against, oracle in oracles(rewrite, fetch, self.original, self.op, self.options.reference == "torch"):  # noqa: B007
            try:
                want = oracle(unhalved)
                break
            except TooSlow:
                raise
            except CannotLoad:
                continue
            except Rejected as error:
                raise Rejected(f"{subject}: {error}") from None
        else:
            raise _NoReference
        try:
            got = replacement()
        except TooSlow:
            raise
        except (CannotLoad, Rejected) as error:
            raise Different(Comparison(subject, against, problem=f"its replacement fails: {error}"), rewrite) from None

        def opinion(transform: Transform) -> tuple[list[Any], list[Any]]:
            return self._aligned(got, want if transform is unhalved else oracle(transform), fetch)

        arrays = [it for it in leaves([fetch(value) for value in rewrite.call.values()]) if is_inexact(it)]
        dtypes = [np.dtype(np.float32) if rewrite.narrowed else None, *(it.dtype for it in arrays if it.ndim)]
        tolerance = Tolerance(self.options.rtol, self.options.atol, coarsest(dtypes), noise=rewrite.rule.noise)
        tolerance = replace(tolerance, steps=int(rewrite.rule.requantizes))
        comparison, unstable = judge(
            subject, against, opinion, tolerance, lambda: max((typical(abs(it)) for it in arrays), default=0)
        )
        if comparison.problem and not unstable:
            raise Different(comparison, rewrite)
        if rewrite.rule.align and compare(Comparison("", ""), got, want, Tolerance(looseness=10)).problem:
            self.findings.choices.add(rewrite.rule.name)
        if rewrite.rule.detects and not rewrite.rule.detects(*want):
            return got, want, comparison, Void.UNDETECTED
        return got, want, comparison, Void.UNSTABLE if unstable else _void(got)

    def _aligned(self, got: list[Any], want: list[Any], fetch: Fetch) -> tuple[list[Any], list[Any]]:
        align = self.rewrite.rule.align
        if align is None or any(np.shape(a) != np.shape(b) for a, b in zip(got, want) if a is not None):
            return got, want
        args, kwargs = reference_arguments(self.rewrite, fetch, self.op)
        try:
            with np.errstate(all="ignore"):
                got, want = align(tuple(got), tuple(want), *args, **kwargs)
        except Exception as error:  # the rule's own code, on results that may be wrong
            problem = f"its results cannot be aligned: {failure_in(error, align.__code__.co_filename)}"
            raise Different(
                Comparison(label(self.rewrite.node), "its reference", problem=problem), self.rewrite
            ) from None
        return list(got), list(want)


class _NoReference(Exception):
    """Nothing can say what the node should give."""
