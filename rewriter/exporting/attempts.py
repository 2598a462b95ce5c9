"""Tries each road from a module to ONNX in turn, and keeps the first whose result agrees with the module."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from ..api import Result, report_file, run, save_report
from ..authoring.registry import Registry
from ..errors import CheckError, InputError, RewriterError, UnsupportedError
from ..files.saving import staging
from ..options import Location, Options
from ..record import Report
from ..report.progress import progress_on
from ..report.text import printable
from ..runtimes.failures import CannotLoad
from .axes import Sizes
from .eager import Eager, Sample
from .guards import with_least_sizes
from .request import Request
from .survey import Miss, Survey
from .torch_export import Capture, ExporterFailed
from .torchscript import Trace

_NON_STRICT, _STRICT, _TORCHSCRIPT = "torch.export", "strict torch.export", "the TorchScript exporter"
_PROBES_CHECKED = 1  # node by node, besides the user's samples; all are compared at the outputs
_LINES_SHOWN = 3


@dataclass
class _Candidate:
    """A model that passed the survey. It `is_limited` if it stops at sizes that the module takes, or cannot run."""

    model: Any
    samples: Sequence[Sample] = ()
    inputs: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    is_limited: bool = False
    has_run: bool = True


class _SizeBakedIn(CheckError):
    """The model is right for the example, and at other sizes breaks an assumption of the capture."""


class _StaticAxis(InputError):
    """The capture holds only for the example's size of an axis."""


def export_checked(request: Request, output: Location | None, options: Options) -> Result:
    page = report_file(options.report, None, output)
    if output is not None:
        with staging(Path(os.path.realpath(output))):
            pass  # so that a path which cannot be written is refused before the work
    try:
        with request.in_eval_mode(), progress_on(sys.stderr) as progress:
            return _Attempts(request, output, options, progress).first_right()
    except RewriterError as error:
        error.report.message = error.report.message or str(error)
        save_report(error.report, page)
        raise


class _Attempts:
    def __init__(self, request: Request, output: Location | None, options: Options, progress: Any) -> None:
        self._request, self._output, self._show = request, output, progress
        self._options = replace(options, inputs=None, progress=self._progress)
        self._registry = Registry(options.rules, options.skip)
        self._registry.target(options.target)  # refuses an unknown one before the work
        self._eager = Eager(request)
        self._failures: dict[str, RewriterError] = {}
        self._blocked: Any = None  # the first model with blocked nodes
        self._fallback: tuple[str, _Candidate] | None = None  # with its road

    def first_right(self) -> Result:
        if not self._options.no_check:
            self._progress("running the module", 0, 1)
            self._eager.probe_together()
        for road, candidates in self._roads().items():
            if road == _STRICT and self._fallback_has_run:
                continue  # it assumes the same about sizes
            self._progress(f"trying {road}", 0, 1)
            try:
                if result := self._first_unlimited(road, candidates()):
                    return result
            except RewriterError as error:
                self._failures.setdefault(road, error)
        if self._fallback:
            with self._noting_failure(self._fallback[0]):
                return self._saved(*self._fallback)
        raise self._refusal()

    def _first_unlimited(self, road: str, candidates: Iterator[_Candidate]) -> Result | None:
        """A limited candidate is kept as the fallback, in case no road is right at every size."""
        for candidate in candidates:
            if not candidate.is_limited:
                with self._noting_failure(road):
                    return self._saved(road, candidate)
                continue
            if self._fallback is None or (candidate.has_run and not self._fallback_has_run):
                self._fallback = road, candidate
            if candidate.has_run:
                break
        return None

    @property
    def _fallback_has_run(self) -> bool:
        return self._fallback is not None and self._fallback[1].has_run

    def _progress(self, stage: str, done: int, total: int) -> None:
        """A script that exports at the first try stays silent."""
        if self._options.verbose or self._failures or sys.stderr.isatty():
            self._show(stage, done, total)

    @contextlib.contextmanager
    def _noting_failure(self, road: str) -> Iterator[None]:
        try:
            yield
        except (CheckError, UnsupportedError) as error:
            self._failures.setdefault(road, error)

    def _roads(self) -> dict[str, Callable[[], Iterator[_Candidate]]]:
        captured = functools.partial(self._captured, strict=False)
        is_scripted = isinstance(self._request.flat.model, torch.jit.ScriptModule)
        if self._request.program:
            return {_NON_STRICT: captured}
        if is_scripted:
            return {_TORCHSCRIPT: self._traced}
        roads: dict[str, Callable[[], Iterator[_Candidate]]] = {
            _NON_STRICT: captured,
            _STRICT: functools.partial(self._captured, strict=True),
        }
        if not self._options.no_check:  # a trace says nothing when it goes wrong
            roads[_TORCHSCRIPT] = self._traced
        return roads

    # The roads

    def _captured(self, strict: bool) -> Iterator[_Candidate]:
        """First with as few of our rules as will do, then with all of them."""
        capture = Capture(self._request, self._registry, strict)
        self._refuse_static_axes(capture)
        if not self._options.no_check:
            self._eager.probe_past(capture.past_bounds())
        passed, declined = set(capture.ours), set[str]()
        first_failure = None
        while True:
            try:
                yield self._surveyed(capture.translated(passed - declined, self._options.opset), capture.source_of)
                if capture.with_rule <= passed:
                    return
            except RewriterError as error:
                first_failure = first_failure or error
                if blocked := {it.operator for it in error.report.blockers} & passed - declined - capture.foreign:
                    declined |= blocked  # the exporter may know a form that our rule does not
                    continue
                may_be_mistranslated = (
                    isinstance(error, CheckError | ExporterFailed) and type(error) is not _SizeBakedIn
                )
                if not may_be_mistranslated or capture.with_rule <= passed:
                    raise first_failure from first_failure.__cause__
            passed |= capture.with_rule

    def _refuse_static_axes(self, capture: Capture) -> None:
        """Unless the module itself takes no other size there."""
        axes = self._request.axes
        for name in capture.static_axes():
            self._eager.probe_alone([name])
            others = [sample for sample in self._eager.samples if name in axes.changes(sample.sizes)]
            if others:
                sizes = min(others, key=lambda it: len(axes.changes(it.sizes))).sizes
                raise _StaticAxis(
                    f"{name} is baked in: the module takes {name}={sizes[name]}, but the capture only "
                    f"{name}={axes.example[name]}" + _after(capture.source_of(sizes))
                )

    def _traced(self) -> Iterator[_Candidate]:
        trace = Trace(self._request, self._options.opset, len(self._eager.samples[0].outputs))
        lines = ", ".join(trace.lines[:_LINES_SHOWN])
        if len(trace.lines) > _LINES_SHOWN:
            lines += ", ..."
        if not self._options.no_check:
            if not self._is_random and (line := trace.lost_branch(self._eager)):
                raise InputError(f"the module branches on its inputs' values at {line}; write that with torch.cond")
            self._eager.probe_data()
            self._eager.probe_alone(self._request.axes.by_name)
        source = lines and f"the trace fixed Python values at {lines}"
        failures = []
        for model in trace.models():
            try:
                candidate = self._surveyed(model, lambda _: source)
            except RewriterError as error:
                failures.append(error)
                continue
            if source:
                candidate.notes.append(f"{source}; no input that was tried shows it")
            yield candidate
            return
        raise failures[0]

    # Judging a model

    @functools.cached_property
    def _is_random(self) -> bool:
        return self._eager.is_random()

    def _surveyed(self, model: Any, source_of: Callable[[Sizes], str], may_guard: bool = True) -> _Candidate:
        """Raises if a node is blocked, or if the rewritten model differs from the module on a sample."""
        request, eager = self._request, self._eager
        if self._options.no_check and self._options.partial:
            return _Candidate(model)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "candidate.onnx")
            try:
                run(model, file, replace(self._options, no_check=True, partial=False, report=None))
            except UnsupportedError:
                self._blocked = self._blocked or model
                raise
            if self._options.no_check:
                return _Candidate(model)
            self._progress("comparing with the module", 0, 1)
            try:
                survey = Survey(file, request, eager, self._options, self._is_random)
                survey.take_new_samples()
                if survey.misses and eager.samples[0] in survey.right:
                    eager.probe_alone(request.axes.by_name)
                    survey.take_new_samples()
            except CannotLoad:  # the check says what that means for this model
                return _Candidate(model, eager.samples[:1], request.input_names, is_limited=True, has_run=False)
        if may_guard and (least := survey.least_sizes()):
            return self._surveyed(with_least_sizes(model, request, least), source_of, may_guard=False)
        if faults := survey.faults():
            raise self._difference(model, faults[0], survey.inputs, source_of)
        given = [sample for sample in survey.right if sample.is_given]
        probes = [sample for sample in survey.right if not sample.is_given][:_PROBES_CHECKED]
        notes = list(survey.notes())
        return _Candidate(model, [*given, *probes], survey.inputs, notes, is_limited=bool(survey.stops()))

    def _difference(
        self, model: Any, miss: Miss, inputs: Sequence[str], source_of: Callable[[Sizes], str]
    ) -> Exception:
        changes = self._request.axes.changes(miss.sample.sizes)
        source = source_of(miss.sample.sizes) if changes or miss.sample.has_other_data else ""
        if not source and not miss.is_loud:
            try:
                self._run(_Candidate(model, [miss.sample], inputs), None, report=None)
            except CheckError as error:
                if any(it.check and it.check.problem for it in error.report.rewrites):
                    return error  # one of the rules is at fault, and this names it
        if not changes:
            which = "other values than the example's" if miss.sample is not self._eager.samples[0] else "the example"
            return CheckError(f"the exported model is wrong on {which}: {miss.problem}" + _after(source))
        at = ", ".join(f"{name}={size}" for name, size in changes.items())
        if not source:
            return CheckError(f"at {at} the exported model is wrong: {miss.problem}")
        return _SizeBakedIn(
            f"at {at} the exported model is wrong; {source}. It holds only for some sizes; if those are all that you "
            f"need, say so with torch.export.Dim in dynamic_shapes. At this one {miss.problem}"
        )

    # The outcome

    def _run(self, candidate: _Candidate, output: Location | None, **changes: Any) -> Result:
        feeds = [sample.feeds(self._request.input_names) for sample in candidate.samples]
        inputs = [{name: it[name] for name in candidate.inputs} for it in feeds] or None
        expected = [sample.outputs for sample in candidate.samples] or None
        options = replace(self._options, inputs=inputs, expected=expected, **changes)
        return run(candidate.model, output, options, kind="proto")

    def _tried(self, but: str = "") -> list[str]:
        return [f"{road} was tried: {_headline(error)}" for road, error in self._failures.items() if road != but]

    def _saved(self, road: str, candidate: _Candidate) -> Result:
        return self._run(candidate, self._output, notes=[*self._tried(road), f"exported by {road}", *candidate.notes])

    def _refusal(self) -> RewriterError:
        """It leads with a size that is baked in, which the user can mend, or else with the first road's failure."""
        failures = list(self._failures.items())
        mendable = [(road, error) for road, error in failures if isinstance(error, _SizeBakedIn | _StaticAxis)]
        road, first = (mendable or failures)[0]
        if self._options.partial and self._blocked is not None:
            self._run(_Candidate(self._blocked), self._output, notes=self._tried())
        report = first.report if first.report.message else Report()
        if isinstance(first, CheckError):
            report.verdict = "different"
        report.message, report.notes = report.message or str(first), self._tried()
        lines = [str(first) if first.report is report else printable(str(first)), *map(printable, self._tried(road))]
        public_type = next(it for it in type(first).__mro__ if it.__module__ == RewriterError.__module__)
        error: RewriterError = public_type("\n".join(lines), report)
        error.__cause__ = first.__cause__
        return error


def _headline(error: RewriterError) -> str:
    blocked = dict.fromkeys(it.operator for it in error.report.blockers)
    return f"no rule takes {', '.join(blocked)}" if blocked else str(error)


def _after(text: str) -> str:
    return f"; {text}" if text else ""
