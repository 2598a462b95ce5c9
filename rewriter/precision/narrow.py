"""The steps in their order: observe, keep what has no room in 16 bits, choose by error, ask the runtimes, and judge.

The float32 result was shown right before this, and is what remains if nothing can be narrowed.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..check.findings import Checked, Different, Remedy
from ..check.outputs import no_spread
from ..check.yardstick import Run, Yardstick
from ..errors import InputError
from ..graph.draft import Draft
from ..graph.retyping import element_types, graphs_in
from ..graph.target import Use
from ..graph.traits import MOVERS
from ..options import Options
from ..passes.plan import Plan
from ..reasons import NeedsOpset
from ..record import Comparison, Kept, Precision, Unchecked
from ..runtimes.failures import CannotLoad
from ..search.answers import Answer, Unknown
from ..search.candidate import Attempt
from ..search.oracle import Oracle, work_of
from ..search.start import Started
from .accuracy import Case, Search, arithmetic_of, errors_of, work_of_a_run
from .hazards import MARGIN, Hazards
from .index import FLOAT, LARGE, Index
from .masks import HIDDEN, with_finite_masks
from .mixing import Choice, without_islands
from .observing import Observed, observe
from .runtimes import Runtimes, Tried
from .simulation import Feeds, Simulator
from .variations import left_padded, variations

MAX_ERROR = 0.01
_FEWEST_VARIATIONS, _MOST_VARIATIONS, _WORK_ON_VARIATIONS = 3, 12, 3
_UNCHANGED = 1e-5  # the error of a form that is meant to be equal
_FOR_FLOAT32 = 0.6  # of the limit. The choice may use 0.8, and the squares of the two add up
_WAY_OUT = "raise --max-error, or stop before the nodes that magnify it with --end-at"
_HALF_OPSET = {"float16": 7, "bfloat16": 13}  # the oldest that we write, or from which Cast has the type

_ERROR = "it costs too much error"
_ISLAND = "it lies between nodes in float32"


@dataclass(frozen=True)
class Narrowed:
    record: Precision | None  # None if no choice could be judged
    checked: Checked
    draft: Draft | None = None  # None if the float32 result stays
    files: Sequence[Path] = ()
    answer: Answer | None = None  # of the target's runtime


def plan_for(precision: str, plan: Plan) -> Plan:
    """One whose result can be narrowed: without functions, and at an opset that has the type."""
    target, opset = plan.target, _HALF_OPSET[precision]
    if precision in target.without_types:
        raise InputError(f"--precision {precision} contradicts a target or a --forbid that rules out {precision}")
    if why := target.refusal(Use("Cast", {"to": int(_type_of(precision))}, 1, plan.opset, [])):
        raise InputError(f"--precision needs Cast nodes, and Cast may not stay: {why}")
    if plan.opset < opset and not plan.may_take(opset):
        raise InputError(f"--precision {precision} needs opset {opset} or later")
    if plan.opset < opset:
        plan = plan.at_opset(NeedsOpset(precision, opset))
    return replace(plan, target=replace(target, functions=False))


def narrow(
    attempt: Attempt,
    yardstick: Yardstick | None,
    started: Started,
    options: Options,
    stage: Callable[[Draft], Sequence[Path]],
    folder: Path,
) -> Narrowed:
    """`stage` saves a draft in a folder of its own."""
    runs = [run for run in (yardstick.runs if yardstick else ()) if run.outputs and not run.is_witness]
    runs = [run for run in runs if run.is_given] or [run for run in runs if not run.has_missing_values]
    if yardstick is None or not runs:
        raise InputError("--precision chooses by running the model, which ran on no input; pass --inputs or --shape")
    judge = replace(yardstick.judge, max_error=options.max_error or MAX_ERROR)
    yardstick = replace(yardstick, runs=runs, judge=judge)
    try:
        return _Narrowing(attempt, yardstick, options).result(started, stage, folder)
    except CannotLoad as error:
        raise InputError(f"--precision chooses by running the result, and ONNX Runtime cannot: {error}") from None


def _type_of(precision: str) -> ir.DataType:
    return ir.DataType[precision.upper()]


class _Narrowing:
    def __init__(self, attempt: Attempt, yardstick: Yardstick, options: Options) -> None:
        self._attempt, self._yardstick, self._options = attempt, yardstick, options
        self._name, self._max_error = str(options.precision), options.max_error or MAX_ERROR
        self._half, self._notes = _type_of(self._name), list[str]()
        # ONNX Runtime runs float16 through its float32 kernels, but has next to none for bfloat16.
        self._needs_cpu_kernels = self._name == "float16" or attempt.plan.target.name in ("onnx", "onnxruntime")
        self._index, self._simulator = self._indexed(attempt.transformed.draft), Simulator(self._half)
        self._values = {name: value for value, name in attempt.transformed.sweeps[-1].names.items()}

    def _indexed(self, draft: Draft) -> Index:
        return Index(draft, self._half, self._needs_cpu_kernels and self._name != "float16")

    def result(self, started: Started, stage: Callable[[Draft], Sequence[Path]], folder: Path) -> Narrowed:
        if unsteady := self._moved_by_float32_rounding():
            return Narrowed(None, Checked(difference=Different(unsteady, way_out=_WAY_OUT)))
        self._options.progress("measuring ranges", 0, 1)
        cases, observed = self._observed()
        index, hazards = self._index, Hazards(self._index, observed, self._values)
        kept = hazards.kept | dict.fromkeys(self._making_draws(), "it draws random numbers")
        storable = [name for name, it in index.weights.items() if it.size >= LARGE and name not in hazards.wide]
        full = Choice(without_islands(index, index.steps.keys() - kept.keys()), frozenset(storable))
        kept |= {key: _ISLAND for key in index.steps if key not in full.nodes and key not in kept}
        search = Search(index, self._simulator, observed.sizes, self._options.progress)
        choice = search.choose(full, storable, cases, self._max_error)
        kept |= dict.fromkeys(full.nodes - choice.nodes, _ERROR)
        tried, refused = self._accepted(choice, started, stage, folder)
        record = self._record(tried, kept | refused, observed, cases)
        if choice != full:
            record.error_of_all = _finite(max(_worst_by_output(search.errors(full, cases)).values(), default=0))
        if tried is None:
            record.errors = dict.fromkeys(cases[0].wanted, 0.0)
            return Narrowed(record, Checked())
        errors = _worst_by_output(search.errors(tried.choice, cases))
        checked = self._judged(tried, errors, observed)
        record.errors = {name: _finite(error) for name, error in errors.items()}
        return Narrowed(record, checked, tried.draft, tried.files, tried.answer)

    # Inputs and ranges

    def _observed(self) -> tuple[list[Case], Observed]:
        inputs: list[Feeds] = [run.sample.inputs for run in self._yardstick.runs]
        work = work_of_a_run(self._index, observe(self._index, self._simulator, inputs[:1]).sizes)
        count = min(max(int(_WORK_ON_VARIATIONS / work), _FEWEST_VARIATIONS), _MOST_VARIATIONS)
        inputs += variations(list(inputs), count, self._options.seed)
        observed = observe(self._index, self._simulator, inputs)
        cases = [Case(feeds, wanted) for feeds, wanted in zip(inputs, observed.outputs) if wanted is not None]
        if not cases:
            raise CannotLoad("it rejects every input")
        return cases, self._take_finite_masks(cases) or observed

    def _take_finite_masks(self, cases: Sequence[Case]) -> Observed | None:
        """Goes on with that form if the scores are far above the new constant, and no output changes."""
        if self._name != "float16" or (found := with_finite_masks(self._index)) is None:
            return None
        draft, scores = found
        inputs = [*(case.feeds for case in cases), left_padded(cases[0].feeds)]
        wanted = [*(case.wanted for case in cases), *observe(self._index, self._simulator, inputs[-1:]).outputs]
        index, simulator = self._indexed(draft), Simulator(self._half)
        observed = observe(index, simulator, inputs)
        errors = _worst_by_output([errors_of(got, it) for got, it in zip(observed.outputs, wanted) if it])
        has_room = all(0 < observed.peaks.get(name, 0) < -HIDDEN * (1 + 1 / MARGIN) for name in scores)
        if not has_room or max(errors.values(), default=0) > _UNCHANGED:
            return None
        self._index, self._simulator = index, simulator
        self._notes.append(f"attention masks now add {HIDDEN:,.0f}, which differs only for a row that is all hidden")
        return observed

    def _moved_by_float32_rounding(self) -> Comparison | None:
        """A device rounds even the nodes that stay in float32 in its own way."""
        run = self._yardstick.runs[0]
        for got in run.original.moved(run.feeds) if run.original else ():
            for name, error in errors_of(got, self._yardstick.wanted(run)).items():
                if error > _FOR_FLOAT32 * self._max_error:
                    problem = (
                        f"its error is then {error:.2g} of its norm. The original magnifies rounding, so no device can "
                        f"be shown to stay within {self._max_error:g}"
                    )
                    against = "itself when weights and inputs move by one rounding of float32"
                    return Comparison(f"output {name}", against, problem=problem)
        return None

    def _making_draws(self) -> list[str]:
        """The check feeds their results, in float32."""
        fed = self._yardstick.runs[0].opening.fed
        return [key for key, step in self._index.steps.items() if not fed.keys().isdisjoint(step.outputs)]

    # The verdict

    def _accepted(
        self, choice: Choice, started: Started, stage: Callable[[Draft], Sequence[Path]], folder: Path
    ) -> tuple[Tried | None, dict[str, str]]:
        if choice == Choice():
            return None, {}
        work = work_of(len(self._index.nodes), self._index.draft.nbytes)
        oracle = Oracle(started, folder, self._options, work) if started.runtime else None
        try:
            return Runtimes(self._index, self._yardstick, stage, oracle, self._needs_cpu_kernels).accepted(choice)
        finally:
            if oracle:
                oracle.close()

    def _judged(self, tried: Tried, errors: dict[str, float], observed: Observed) -> Checked:
        """The very draft that is saved, against the original's own outputs. Their errors go into `errors` too."""
        against = f"the original, with {self._name} rounded after each node"
        found = [it for run in self._yardstick.runs for it in self._compared(tried.draft, run, against)]
        for comparison in found:
            name = comparison.subject.removeprefix("output ")
            errors[name] = max(errors.get(name, 0), comparison.error)
        for name, error in errors.items():
            found.append(self._yardstick.judge.of_error(name, error, against))
        if wrong := next((it for it in found if it.problem), None):
            return Checked(difference=Different(wrong))
        steps = (self._index.steps[key] for key in self._index.steps if key in tried.choice.nodes)
        unreached = [step.label for step in steps if step.outputs and step.outputs[0] not in observed.peaks]
        unchecked = []
        if unreached:
            subject = f"{len(unreached)} nodes in {self._name}, from {unreached[0]} on"
            unchecked.append(Unchecked(subject, "no input that was tried reaches them", Remedy.REACHING_INPUTS.value))
        if isinstance(tried.answer, Unknown):
            unchecked.append(Unchecked(f"the {self._name} outputs in the target's runtime", tried.answer.why))
        return Checked(outputs=found, unchecked=unchecked, notes=self._notes)

    def _compared(self, draft: Draft, run: Run, against: str) -> list[Comparison]:
        opened = Draft(run.opening.of(draft.skeleton), draft.weights) if run.opening else draft
        (got,) = self._simulator.run(opened, [run.feeds])
        if got is None:
            return [Comparison("the saved model", against, problem=f"it fails on {run.sample.name}")]
        yardstick = self._yardstick
        expected = {name: it for name, it in run.sample.expected.items() if not run.opening and not yardstick.random}
        found = yardstick.judge(got, yardstick.wanted(run), against, no_spread)
        return found + yardstick.judge(got, expected, f"the expected outputs, in {self._name}", no_spread)

    def _record(
        self, tried: Tried | None, kept: Mapping[str, str], observed: Observed, cases: Sequence[Case]
    ) -> Precision:
        index, runs = self._index, self._yardstick.runs
        draft, nodes = (tried.draft, tried.choice.nodes) if tried else (index.draft, frozenset[str]())
        weights = [
            (it.size, it.dtype == self._half) for it in draft.weights.values() if it.dtype in (FLOAT, self._half)
        ]
        computing = [step for step in index.steps.values() if step.node.op_type not in MOVERS]
        arithmetic = [(arithmetic_of(step, index, observed.sizes), step.key in nodes) for step in computing]
        groups: dict[str, Kept] = {}
        for step in (step for step in index.steps.values() if step.key not in nodes):
            why = kept.get(step.key, _ISLAND)
            group = groups.setdefault(why, Kept(why))
            group.nodes.append(step.label)
            group.operators[step.node.op_type] = group.operators.get(step.node.op_type, 0) + 1
        return Precision(
            self._name,
            self._max_error,
            weights=_share(weights),
            arithmetic=_share(arithmetic) if index.steps else 1.0,
            casts=_casts(draft, self._half),
            kept=list(groups.values()),
            input_sets=len(runs),
            variations=max(len(cases) - len(runs), 0),
            has_real_inputs=runs[0].is_given,
        )


def _worst_by_output(errors: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: max(it[name] for it in errors) for name in (errors[0] if errors else ())}


def _finite(error: float) -> float:
    """JSON has no infinity."""
    return min(error, np.finfo(np.float32).max.item()) if not math.isnan(error) else 0.0


def _share(amounts: Sequence[tuple[float, bool]]) -> float:
    return sum(amount for amount, is_narrow in amounts if is_narrow) / (sum(amount for amount, _ in amounts) or 1)


def _casts(draft: Draft, half: ir.DataType) -> int:
    types = element_types(draft)
    nodes = (node for graph in graphs_in(draft.skeleton.graph) for node in graph.node if node.op_type == "Cast")
    return sum({types.get(node.input[0]), types.get(node.output[0])} == {FLOAT, half} for node in nodes)
