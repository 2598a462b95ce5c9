"""Holds a changed model to the one before the change, on the user's samples and on generated inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..check.ancestry import Ancestry, ancestries
from ..check.findings import Checked, Different, Doubt, Remedy
from ..check.hazards import downstream_of_chance, past_a_limit
from ..check.inputs import CannotGenerate, Generator
from ..check.lockstep import Lockstep
from ..check.opening import Opening
from ..check.outputs import OutputJudge, Spread, no_spread
from ..check.tolerance import coarsest
from ..check.yardstick import Run, TrueOriginal
from ..files.samples import Sample
from ..options import Options
from ..record import Comparison, Unchecked
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.onnxruntime import Pieces
from ..search.candidate import Attempt
from .conversion import Conversion
from .editing import by_name, fits

_GENERATED_SETS, _ROWS = 2, 3
_SUBJECT = "the change of the interface"


class Runner:
    """A model's own file where ONNX Runtime runs that, and otherwise its nodes one by one."""

    def __init__(self, attempt: Attempt, options: Options) -> None:
        self.legalized = attempt.transformed.first.legalized
        self.random = downstream_of_chance(self.legalized)
        self._file = TrueOriginal(attempt.source)
        self._walk = Lockstep(self.legalized, replace(options, hard_inputs=False), Pieces())

    def __call__(self, inputs: dict[str, Any], draws: Mapping[str, Any] | None = None) -> Run:
        """Raises CannotLoad or Rejected."""
        if reason := past_a_limit(self.legalized):
            raise CannotLoad(reason)
        run = Run(Sample.generated(inputs), False)
        if not self.legalized.rewrites and not self.random and (run := self._file.measured(run)).original:
            return run
        try:
            outputs = self._walk.run(inputs, False, draws=draws)
        except Different as difference:  # if the node remains, the check of the rewrites names it
            raise CannotLoad(str(difference)) from None
        names = (str(value.name) for value in self.legalized.model.graph.outputs)
        return replace(run, outputs=dict(zip(names, outputs)), opening=Opening(self._walk.draws))


def check_cut(whole: Runner, part: Runner, options: Options) -> list[Comparison]:
    """`whole` also gives the tensors that `part` starts at. A model that cannot run gives no comparison."""
    inputs = by_name(whole.legalized.model.graph.inputs)  # `--shape` is meant for the new interface
    shapes = {name: it for name, it in options.shape.items() if name in inputs and fits(it, inputs[name])}
    judge, wanted = _judge(whole, options), [str(value.name) for value in part.legalized.model.graph.inputs]
    try:
        for kinds in Generator(whole.legalized, shapes, options.seed).candidates():
            for feeds in kinds:
                try:
                    old = whole(feeds)
                    known = {**old.outputs, **feeds}
                    new = part({name: known[name] for name in wanted if name in known}, old.opening.fed)
                except Rejected:
                    continue
                random = downstream_of_chance(part.legalized, old.opening.fed)
                got = {name: it for name, it in new.outputs.items() if name not in random}
                return judge(got, old.outputs, "the model before the cut", _spread(old, judge))
    except (CannotGenerate, CannotLoad):
        pass
    return []


def check_conversion(
    old: Runner, new: Runner, conversion: Conversion, samples: Sequence[Sample], options: Options
) -> Checked:
    """Inputs are drawn for the new interface, since each of those has a meaning in the old one."""
    check = _ConversionCheck(old, new, conversion, options)
    try:
        for sample in samples:
            check.agrees_on(sample.inputs)
        check.generate(1 if check.runs else _GENERATED_SETS)
    except Different as difference:
        return Checked(difference=difference)
    except (CannotGenerate, CannotLoad) as error:
        check.obstacle = str(error)
    unchecked = []
    if not check.runs:
        unchecked.append(Doubt(check.obstacle, Remedy.INPUTS).about(_SUBJECT))
    elif check.random:
        unchecked.append(Unchecked(f"{_SUBJECT} at {', '.join(sorted(check.random))}", "random numbers flow into it"))
    return Checked(outputs=check.comparisons, unchecked=unchecked)


class _ConversionCheck:
    def __init__(self, old: Runner, new: Runner, conversion: Conversion, options: Options) -> None:
        self._old, self._new, self._conversion, self._options = old, new, conversion, options
        self._judge = _judge(old, options, coarsest([it for pair in conversion.types.values() for it in pair]))
        self.comparisons: list[Comparison] = []
        self.runs = 0  # that show something: with a batch, those of several rows
        self.random: set[str] = set()
        self.obstacle = "no input with several rows was found"

    def generate(self, count: int) -> None:
        conversion, enough = self._conversion, self.runs + count
        shapes = _own_shapes(self._new, self._options)
        for name in shapes.keys() & conversion.batch.keys():
            axis = conversion.batch[name]
            if name in conversion.orders:
                axis = conversion.orders[name].index(axis)
            shapes[name] = [_ROWS if i == axis else size for i, size in enumerate(shapes[name])]
        generator = Generator(self._new.legalized, shapes, self._options.seed)
        generator.rounds_to_half = True  # so that a Cast to float16 that was dropped changes no input
        for kinds in generator.candidates():
            if self.runs >= enough:
                return
            for feeds in kinds:
                if self.agrees_on(feeds):
                    break

    def agrees_on(self, feeds: dict[str, Any]) -> bool:
        """False if the original does not take these inputs. Raises Different."""
        conversion, name = self._conversion, Sample.generated(feeds).name.removeprefix("generated ")
        try:
            rows = [self._old(row) for row in conversion.rows(conversion.as_old(feeds))]
        except Rejected as error:
            self.obstacle = f"the original ran on no input that was tried (on {name}: {error})"
            return False
        against = "the original, row by row" if conversion.batch else "the original, in its old types and layouts"
        draws = {} if conversion.batch else self._draws_of(rows[0])
        try:
            got = conversion.as_old(self._new(feeds, draws).outputs)
        except Rejected as error:
            raise Different(Comparison(_SUBJECT, against, problem=f"on {name} it fails: {error}")) from None
        self.random = downstream_of_chance(self._new.legalized, draws)
        got = {name: it for name, it in got.items() if name not in self.random}
        for number, row in enumerate(rows):
            own = dict(got)
            for output, axis in conversion.batch.items():
                if output in got:
                    own[output] = _row(got[output], axis, number, len(rows))
            for found in self._judge(own, row.outputs, against, _spread(row, self._judge)):
                if found.problem:
                    raise Different(found)
                self.comparisons.append(found)
        if len(rows) > 1 or not conversion.batch:
            self.runs += 1
        return True

    def _draws_of(self, run: Run) -> dict[str, Any]:
        types = {value.name: getattr(new, "dtype", None) for value, new in self._new.legalized.values.items()}
        return {name: it.astype(types[name] or it.dtype) for name, it in run.opening.fed.items() if name in types}


def _row(array: Any, axis: int, number: int, count: int) -> Any:
    """The whole array if it has another number of rows, so that the comparison names its shape."""
    return array.take([number], axis) if np.shape(array)[axis : axis + 1] == (count,) else array[None]


def _own_shapes(runner: Runner, options: Options) -> dict[str, Sequence[int]]:
    names = {value.name for value in runner.legalized.model.graph.inputs}
    return {name: shape for name, shape in options.shape.items() if name in names}


def _judge(runner: Runner, options: Options, precision: str = "float64") -> OutputJudge:
    known, floor = ancestries(runner.legalized), Ancestry(precision)
    names: Iterator[str] = (str(value.name) for value in runner.legalized.model.graph.outputs)
    return OutputJudge(options, {name: known.get(name, Ancestry()) | floor for name in names})


def _spread(run: Run, judge: OutputJudge) -> Spread:
    if (original := run.original) is None:
        return no_spread
    return lambda: original.spread(run.feeds, judge.is_quantised)
