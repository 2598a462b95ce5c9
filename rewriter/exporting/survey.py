"""Runs a candidate on every sample, and says for which sizes it is right.

A size at which it stops with an error only narrows the range. A size at which it gives other results rules it out.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..check.allowances import at_an_output
from ..check.tolerance import coarsest, compare
from ..options import Options
from ..record import Comparison
from ..runtimes.failures import Rejected
from ..runtimes.onnxruntime import open_session, run_session
from .axes import Sizes
from .eager import Eager, Sample
from .request import Request

_TINY = 2  # up to this size, code often takes other paths
_TIES = 0.2  # the share of the samples that may be set aside as near-ties


@dataclass(frozen=True)
class Miss:
    sample: Sample
    problem: str
    is_loud: bool  # the model stops with an error, and gives no wrong result


@dataclass(frozen=True)
class Range:
    """The sizes of one axis that are known to work."""

    least: int
    multiple: int

    def reason_to_exclude(self, size: int) -> str | None:
        if size % self.multiple:
            return f"a multiple of {self.multiple}"
        return f"at least {self.least}" if size < self.least else None


class Survey:
    """Raises CannotLoad. The outputs of a module that `is_random` are not compared."""

    def __init__(self, file: Path, request: Request, eager: Eager, options: Options, is_random: bool) -> None:
        self._session = open_session(file, optimise=True)
        self._axes, self._names, self._eager = request.axes, request.input_names, eager
        self._options, self._is_random = options, is_random
        self.inputs = [it.name for it in self._session.get_inputs()]
        self.right: list[Sample] = []
        self.misses: list[Miss] = []
        self._ties: list[Sample] = []

    def take_new_samples(self) -> None:
        seen = {*self.right, *self._ties, *(miss.sample for miss in self.misses)}
        for sample in (it for it in self._eager.samples if it not in seen):
            if not (miss := self._miss(sample)):
                self.right.append(sample)
            elif not miss.is_loud and self._is_near_tie(sample):
                self._ties.append(sample)
            else:
                self.misses.append(miss)

    def _is_near_tie(self, sample: Sample) -> bool:
        """A probe on which rounding alone changes the module's outputs, as it can a top-k, shows nothing."""
        if sample.is_given or len(self._ties) + 1 > _TIES * len(self._eager.samples):
            return False
        return self._difference(self._eager.nudged(sample), sample) is not None

    def _miss(self, sample: Sample) -> Miss | None:
        feeds = sample.feeds(self._names)
        try:
            results = run_session(self._session, {name: feeds[name] for name in self.inputs})
        except Rejected as error:
            return Miss(sample, f"it fails: {error}", is_loud=True)
        problem = None if self._is_random else self._difference(results, sample)
        return Miss(sample, problem, is_loud=False) if problem else None

    def _difference(self, results: list[Any], sample: Sample) -> str | None:
        if len(results) != len(sample.outputs):
            return f"it has {len(results)} outputs, and the module {len(sample.outputs)}"
        precision = coarsest([it.dtype for it in (*sample.feeds(self._names).values(), *sample.outputs)])
        tolerance = at_an_output(self._options, precision)
        for output, got, want in zip(self._session.get_outputs(), results, sample.outputs):
            if problem := compare(Comparison("", ""), [got], [want], tolerance).problem:
                return f"its output {output.name} differs from the module's: {problem}"
        return None

    def faults(self) -> list[Miss]:
        """The misses that no simple range excuses, the one closest to the example first."""
        faults = [miss for miss in self.misses if not self._is_excused(miss)]
        return sorted(faults, key=lambda miss: (len(self._axes.changes(miss.sample.sizes)), miss.is_loud))

    def least_sizes(self) -> Sizes:
        """Lower bounds that would shut out every fault, if all lie at sizes so small that code takes other paths."""
        least: Sizes = {}
        for miss in self.faults():
            changes = self._axes.changes(miss.sample.sizes)
            tiny = {
                name: size + 1 for name, size in changes.items() if size <= _TINY and size < self._axes.example[name]
            }
            if miss.sample.is_given or not tiny:
                return {}
            if not any(bound <= least.get(name, 0) for name, bound in tiny.items()):
                least |= tiny
        return least

    def _is_excused(self, miss: Miss) -> bool:
        changes = self._axes.changes(miss.sample.sizes)
        if not miss.is_loud or miss.sample.is_given or miss.sample.has_other_data:
            return False
        if any(self._axes.by_name[name].may_be_static and len(self._sizes(name)) == 1 for name in changes):
            return True
        return self._is_untied(miss.sample.sizes) or any(self._limits(changes))

    def _is_untied(self, sizes: Sizes) -> bool:
        """Whether `sizes` break a relation of the example. The same sizes with it restored are judged instead."""
        tied = self._axes.tied(sizes)
        return tied != sizes and any(it.sizes == tied for it in (*self.right, *(miss.sample for miss in self.misses)))

    def stops(self) -> list[Sizes]:
        """The sizes that the module takes and the model does not, but for those that break a relation."""
        return [miss.sample.sizes for miss in self.misses if not self._is_untied(miss.sample.sizes)]

    def _sizes(self, name: str) -> set[int]:
        return {sample.sizes[name] for sample in self.right}

    def _limits(self, sizes: Sizes) -> Iterator[tuple[str, str]]:
        """Each axis that `sizes` has outside its range, with what it must be. One working size is no range."""
        for name, size in sizes.items():
            working = self._sizes(name)
            if len(working) > 1 and (reason := Range(min(working), math.gcd(*working)).reason_to_exclude(size)):
                yield name, reason

    def notes(self) -> Iterator[str]:
        spans = {name: self._sizes(name) for name in self._axes.by_name}
        if varied := [f"{name} {min(it)} to {max(it)}" for name, it in spans.items() if len(it) > 1]:
            verb = "runs" if self._is_random else "agrees with the module"
            yield f"the result {verb} on {len(self.right)} sets of inputs, with {', '.join(varied)}"
        if fixed := [f"{name}={min(it)}" for name, it in spans.items() if len(it) == 1]:
            yield f"no other size that was tried works, so it was compared only at {', '.join(fixed)}"
        if self._ties:
            yield f"{len(self._ties)} probes differed, but so does the module itself after a rounding"
        working = [sample.sizes for sample in self.right]
        untied = [miss.sample.sizes for miss in self.misses if self._axes.tied(miss.sample.sizes) in working]
        for name, terms in self._axes.relations().items():
            if any(sizes[name] != sum(sizes[term] for term in terms) for sizes in untied):
                yield f"{name} must equal {' + '.join(terms)}, as in the example"
        if limits := self._range(self.stops()):
            yield f"{limits}: at the other sizes that were tried, the file stops with an error"
        if rejected := [it for it in self._eager.rejected if self._axes.tied(it) == it]:
            first = ", ".join(f"{name}={size}" for name, size in self._axes.changes(rejected[0]).items())
            limits = self._range(rejected, "was") if all(any(self._limits(it)) for it in rejected) else ""
            yield f"the module itself fails at some sizes, such as {first}" + (limits and f". Where it ran, {limits}")

    def _range(self, failures: Sequence[Sizes], verb: str = "must be") -> str:
        """The limits that explain `failures`. One that a single axis showed is not also blamed on the others."""
        found: set[tuple[str, str]] = set()
        for limits in sorted(({*self._limits(sizes)} for sizes in failures), key=len):
            if found.isdisjoint(limits):
                found |= limits
        by_axis = {name: sorted(it for axis, it in found if axis == name) for name in self._axes.by_name}
        return "; ".join(f"{name} {verb} {' and '.join(limits)}" for name, limits in by_axis.items() if limits)
