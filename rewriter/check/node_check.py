"""Judges one rewritten node on the values that reach it and, where those prove nothing, on others of their shape."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..authoring.binding import leaves, takes_a_type, values_of
from ..authoring.builder import Op
from ..authoring.registry import failure_in
from ..graph.nodes import is_float
from ..graph.traversal import label
from ..options import Options
from ..passes.records import Rewrite
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected, TooSlow
from . import allowances
from .allowances import Allowance
from .findings import Different, Doubt, Findings, Remedy
from .hard_values import Strain
from .inputs import PROBES
from .not_finite import lost_or_made_nan
from .oracles import EVALUATOR, BrokenReference, oracles, reference_arguments
from .original import Fetch, Original
from .second_opinion import Opinion, judge
from .tolerance import (
    Tolerance,
    Transform,
    coarsest,
    compare,
    is_inexact,
    or_else,
    pairs,
    typical,
    unhalved,
    where_finite,
    widened,
)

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


@dataclass(frozen=True)
class Outcome:
    """One comparison that did not fail. `void` says if it proves nothing."""

    got: list[Any]
    want: list[Any]
    comparison: Comparison
    void: Void | None


@dataclass
class NodeCheck:
    rewrite: Rewrite
    op: Op
    original: Original
    options: Options
    findings: Findings
    given: bool
    _pieces: int | None = None  # how many results the reference gave in the model

    def run(
        self, fetch: Fetch, replacement: Replacement, variable: Sequence[ir.Value]
    ) -> tuple[list[Any], list[Any] | None]:
        """The replacement's results and the reference's. Raises Different, or Rejected for unfit inputs."""
        node, rule = self.rewrite.node, self.rewrite.rule
        if rule.random:
            self.findings.doubts[node] = Doubt("it draws random numbers, so its results cannot be equal")
            return replacement({}), None
        try:
            outcome = self.compare(fetch, lambda: replacement({}))
        except BrokenReference as error:
            self.findings.doubts[node] = Doubt(str(error), Remedy.MEND_REFERENCE)
            return replacement({}), None
        except _NoReference:
            self.findings.doubts[node] = Doubt(f"the rule {rule.name} has no reference", Remedy.REFERENCE)
            return replacement({}), None
        got, want, comparison, doubt = outcome.got, outcome.want, outcome.comparison, outcome.void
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
                other = self.compare(
                    lambda it, instead=instead: instead[it] if it in instead else fetch(it),  # type: ignore[misc]
                    lambda instead=instead: replacement(instead),  # type: ignore[misc]
                )
            except Rejected:
                continue
            if other.void is None:
                return None, other.comparison
        return doubt, comparison

    def allow(self, allowance: Allowance) -> None:
        self.findings.used.add(allowance, self.rewrite.call.operator)

    def precision(self, fetch: Fetch) -> str:
        dtypes = [it.dtype for it in self._floats(fetch) if it.ndim]
        return coarsest([np.dtype(np.float32) if self.rewrite.narrowed else None, *dtypes])

    def _floats(self, fetch: Fetch) -> list[Any]:
        return [it for it in leaves([fetch(value) for value in self.rewrite.call.values()]) if is_inexact(it)]

    def compare(
        self, fetch: Fetch, replacement: Callable[[], list[Any]], strain: Strain | None = None, outliers: float = 0
    ) -> Outcome:
        """Raises Different, or Rejected for unfit inputs. Only hard inputs have a `strain`."""
        rewrite, subject = self.rewrite, label(self.rewrite.node)
        if strain and rewrite.rule.requires:
            args, kwargs = reference_arguments(rewrite, fetch, self.op)
            if not rewrite.rule.requires(*args, **kwargs):
                raise Rejected(f"{subject}: its inputs contradict each other")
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
            raise CannotLoad if strain else _NoReference
        if strain is None:
            self._pieces = len(want)
        elif self._pieces not in (None, len(want)):
            raise Rejected(f"{subject}: its outputs fix the number of pieces")
        try:
            got = replacement()
        except TooSlow:
            raise
        except (CannotLoad, Rejected) as error:
            if strain is Strain.MILD and against == EVALUATOR:
                raise  # it broadcasts sizes that the specification rules out
            raise Different(Comparison(subject, against, problem=f"its replacement fails: {error}"), rewrite) from None

        def opinion(transform: Transform) -> tuple[list[Any], list[Any]]:
            # In float64 the runtime may expand a definition that overflows, where its float32 kernel does not.
            second = want if transform is unhalved else or_else(oracle(transform), want)
            ours, theirs = self._aligned(got, second, fetch)
            return (where_finite(ours, theirs) if strain else ours), theirs

        arrays = self._floats(fetch)
        tolerance = allowances.at_a_node(self.options, self.precision(fetch), rewrite.rule, strain is not None)
        comparison, unstable = judge(
            subject, against, opinion, tolerance, lambda: max(map(typical, arrays), default=0), outliers
        )
        self._record_allowances(comparison, tolerance)
        if strain:
            return self._on_a_hard_input(Outcome(got, want, comparison, None), strain, unstable, opinion, fetch)
        comparison.problem = comparison.problem or self._narrowed(got, want, fetch)
        if comparison.problem and not unstable:
            raise Different(comparison, rewrite)
        if rewrite.rule.align and compare(Comparison("", ""), got, want, allowances.TELLS_A_CHOICE).problem:
            self.findings.choices.add(rewrite.rule.name)
            self.allow(Allowance.OPEN_CHOICE)
        if rewrite.rule.detects and not rewrite.rule.detects(*want):
            return Outcome(got, want, comparison, Void.UNDETECTED)
        return Outcome(got, want, comparison, Void.UNSTABLE if unstable else _void(got))

    def _record_allowances(self, comparison: Comparison, tolerance: Tolerance) -> None:
        if comparison.error and (tolerance.noise or tolerance.steps):
            Allowance.STATED_NOISE.on(comparison)
        if comparison.error and self.rewrite.narrowed:
            Allowance.SINGLE_PRECISION.on(comparison)
        if comparison.share > 1 and not comparison.problem:
            Allowance.NEAR_TIES.on(comparison)
        self.findings.used.add_those_of([replace(comparison, subject=self.rewrite.call.operator)])

    def _on_a_hard_input(
        self, outcome: Outcome, strain: Strain, unstable: bool, opinion: Opinion, fetch: Fetch
    ) -> Outcome:
        got, want = self._aligned(outcome.got, outcome.want, fetch)
        if strain is Strain.NOT_FINITE:
            self._require_the_same_nans(got, want, outcome.comparison, fetch)
            return outcome
        if any(is_inexact(it) and not np.isfinite(it).all() for it in leaves(want)):
            self.allow(Allowance.OUTSIDE_DOMAIN)
        if not outcome.comparison.problem:
            return outcome
        # On exact values, rounding is no excuse for landing on the wrong side of a tie or a step.
        is_excused = unstable and (strain is not Strain.EXACT or self.rewrite.rule.align or self._is_ill_posed(opinion))
        if not is_excused:
            raise Different(outcome.comparison, self.rewrite)
        self.allow(Allowance.ILL_CONDITIONED)
        return outcome

    def _require_the_same_nans(self, got: list[Any], want: list[Any], comparison: Comparison, fetch: Fetch) -> None:
        """Raises Different where a NaN is lost or made, unless the operator mixes its elements anyway."""
        tolerance = allowances.for_gross_faults(self.options, self.precision(fetch))
        if not compare(Comparison("", ""), got, want, tolerance).problem:
            return
        for ours, theirs in pairs(got, want):
            if problem := lost_or_made_nan(ours, theirs, self._floats(fetch)):
                comparison.problem = problem
                raise Different(comparison, self.rewrite)
        self.allow(Allowance.NOT_FINITE)

    @staticmethod
    def _is_ill_posed(opinion: Opinion) -> bool:
        """Whether the reference's own rounding shows on exact inputs. At a tie or a step it does not."""
        try:
            single, double = opinion(unhalved)[1], opinion(widened)[1]
        except (CannotLoad, Rejected):
            return False
        arrays = [it for it in leaves(double) if is_inexact(np.asarray(it))]
        is_singular = any((np.abs(it) > 1e6).any() or not np.isfinite(it).all() for it in arrays)
        return is_singular or bool(compare(Comparison("", ""), single, double, allowances.EXACT_INPUTS).problem)

    def _narrowed(self, got: list[Any], want: list[Any], fetch: Fetch) -> str | None:
        """References are careless about types, so theirs counts only if an argument or the file has it too."""
        arguments = [it for it in leaves([fetch(value) for value in self.rewrite.call.values()]) if np.ndim(it)]
        for value, ours, theirs in zip(self.rewrite.node.outputs, got, want):
            if not isinstance(ours, np.ndarray) or (dtype := getattr(theirs, "dtype", None)) is None:
                continue
            if is_float(ours.dtype) == is_float(dtype) and ours.dtype.kind != "b" and ours.itemsize < dtype.itemsize:
                own = {it.dtype for it in arguments} | ({value.dtype.numpy()} if value.dtype else set())
                if dtype in own and ours.dtype not in own and not self._names_a_type():
                    return f"the result is {ours.dtype.name}, and should be {dtype.name}"
        return None

    def _names_a_type(self) -> bool:
        return "to" in self.rewrite.call.attributes or takes_a_type(self.rewrite.rule)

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
