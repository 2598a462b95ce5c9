"""An output that is all zero or empty on every input proves nothing: a detector that finds nothing always agrees.

So the model is opened where its values stop telling. Those before are compared as outputs. The nodes behind are fed
other values in their place, until the output shows something.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..authoring.binding import leaves
from ..files.samples import Sample
from ..graph.nodes import Array, Value, is_float
from ..graph.traits import THRESHOLDS
from ..graph.traversal import reads
from ..passes.records import Legalized
from ..runtimes.failures import CannotLoad, Rejected
from .allowances import Allowance
from .ancestry import Ancestry
from .opening import Opening
from .whole_model import Outputs, WholeModel
from .yardstick import Run

_WINDOW = 256  # values that are looked at in one run
_FILLS = 6
_Draw = Callable[[np.random.Generator, tuple[int, ...]], Any]
_DRAWS: tuple[_Draw, ...] = (
    lambda random, shape: random.uniform(0.02, 0.98, shape),
    lambda random, shape: random.normal(0, 3, shape),
    lambda random, shape: np.ones(shape),
    lambda random, shape: np.zeros(shape),
    lambda random, shape: random.normal(0, 1000, shape),
)


@dataclass
class Witnesses:
    run: Run | None = None
    allowed: dict[str, Allowance] = field(default_factory=dict)  # by the output's name
    unproven: list[str] = field(default_factory=list)


def is_blank(result: Any) -> bool:
    return all(isinstance(it, np.ndarray) and it.dtype != object and not it.any() for it in leaves([result]))


def witnesses(
    legalized: Legalized, runs: Sequence[Run], ancestry: Mapping[str, Ancestry], stand_in: WholeModel, names: set[str]
) -> Witnesses:
    """`stand_in` is run where the original does not run. `names` are the values that the result still has."""
    runs = [run for run in runs if run.outputs]
    blank = [
        value
        for value in legalized.model.graph.outputs
        if runs and ancestry.get(str(value.name), Ancestry()).has_data and _may_have_elements(legalized, value)
        if all(is_blank(run.outputs.get(str(value.name))) and not _has_selected(value, run) for run in runs)
    ]
    if not blank:
        return Witnesses()
    finder = _Finder(legalized, runs[0], ancestry, runs[0].original or stand_in.opened(runs[0].opening), names)
    try:
        return finder.for_outputs(blank)
    except (CannotLoad, Rejected):
        return Witnesses(unproven=[str(value.name) for value in blank])


def _has_selected(value: ir.Value, run: Run) -> bool:
    """A list of places that holds only the first one is not blank, though all its numbers are zero."""
    producer = value.producer()
    is_of_places = producer is not None and producer.op_type in ("NonMaxSuppression", "NonZero")
    return is_of_places and np.size(run.outputs.get(str(value.name), ())) > 0


def _may_have_elements(legalized: Legalized, value: ir.Value) -> bool:
    new = legalized.values.get(value)
    return not (isinstance(new, Value) and (new.is_constant or 0 in (new.shape or ())))


class _Finder:
    def __init__(
        self, legalized: Legalized, run: Run, ancestry: Mapping[str, Ancestry], model: WholeModel, names: set[str]
    ) -> None:
        self._legalized, self._run, self._ancestry, self._model, self._names = legalized, run, ancestry, model, names
        self._seen: Outputs = {**run.feeds, **run.outputs}

    def for_outputs(self, blank: Sequence[ir.Value]) -> Witnesses:
        tails = {str(output.name): self._tail(output) for output in blank}
        before = {str(it.name): self._seen[str(it.name)] for _, starts in tails.values() for it in starts}
        inner = {name: it for name, it in before.items() if name not in self._run.feeds}
        nodes = [node for tail, _ in tails.values() for node in tail]
        run = self._telling_run(before, inner, nodes, list(tails))
        found = Witnesses(run if inner or run.sample is not self._run.sample else None)
        for name, (tail, starts) in tails.items():
            if not is_blank(run.outputs[name]):
                continue
            if any(it.name in inner for it in starts):
                found.allowed[name] = Allowance.VALUES_BEFORE
            elif not any(map(self._has_a_threshold, tail)):
                found.allowed[name] = Allowance.ALWAYS_ZERO
            else:
                found.unproven.append(name)
        return found

    def _has_a_threshold(self, node: ir.Node) -> bool:
        """A value that is compared with itself meets none."""
        is_reflexive = len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
        return node.op_type in THRESHOLDS and not is_reflexive

    def _tail(self, output: ir.Value) -> tuple[list[ir.Node], list[ir.Value]]:
        """The nodes behind the last floats that are not blank, and those floats, or else the model's inputs."""
        nodes: dict[ir.Node, None] = {}
        starts, pending, met = [], [output], {output}
        while pending:
            value = pending.pop()
            producer = value.producer()
            if producer is None or value.name in self._run.feeds or (value is not output and self._tells(value)):
                starts.append(value)
                continue
            nodes[producer] = None
            earlier = [it for it in reads(producer) if self._has_data(it) and it not in met]
            met.update(earlier)
            pending += earlier
        return list(nodes), [it for it in starts if isinstance(self._seen.get(str(it.name)), np.ndarray)]

    def _has_data(self, value: ir.Value) -> bool:
        return self._ancestry.get(str(value.name), Ancestry()).has_data

    def _can_be_shown(self, value: ir.Value) -> bool:
        dtype = getattr(self._legalized.values.get(value), "dtype", None)
        return value.name in self._names and dtype is not None and dtype.kind == "f"

    def _tells(self, value: ir.Value) -> bool:
        if not self._can_be_shown(value):
            return False
        if value.name not in self._seen:
            self._look_before(value)
        return not is_blank(self._seen[str(value.name)])

    def _look_before(self, last: ir.Value) -> None:
        window, met = [last], {last}
        for value in window:
            producer = value.producer()
            if producer and len(window) < _WINDOW:
                earlier = [it for it in reads(producer) if self._has_data(it) and it not in met]
                met.update(earlier)
                window += earlier
        unseen = [it for it in window if it.name not in self._seen and self._can_be_shown(it)]
        shown = {str(it.name): self._legalized.values[it].dtype for it in unseen}
        self._seen |= self._model.opened(Opening(shown=shown)).run(self._run.feeds)

    def _telling_run(self, before: Outputs, inner: Outputs, nodes: Sequence[ir.Node], blank: Sequence[str]) -> Run:
        """The draw on which the fewest outputs stay blank. If that is none, the values before are only shown."""
        shown = {name: array.dtype for name, array in inner.items()}
        free = {name: array for name, array in before.items() if name not in self._run.outputs or name not in inner}
        model = self._model.opened(Opening({name: it for name, it in free.items() if name in inner}, shown))
        best, fewest = None, len(blank)
        for drawn in self._draws(free, nodes):
            try:
                outputs = model.run({**self._run.feeds, **drawn})
            except Rejected:
                continue
            still_blank = sum(is_blank(outputs[name]) for name in blank)
            if still_blank < fewest:
                best, fewest = (drawn, outputs), still_blank
            if not fewest:
                break
        if best is None:
            model = self._model.opened(Opening(shown=shown))
            best = {}, model.run(self._run.feeds)
        model.close()
        return self._as_run(*best, shown, model)

    def _as_run(self, drawn: Outputs, outputs: Outputs, shown: Mapping[str, Any], model: WholeModel) -> Run:
        run = self._run
        inputs = {name: drawn.get(name, array) for name, array in run.sample.inputs.items()}
        fed = {**run.opening.fed, **{name: array for name, array in drawn.items() if name not in inputs}}
        sample = run.sample
        if drawn or shown:
            sample = Sample(f"{run.sample.name}, opened before the outputs that were zero or empty", inputs)
        opening, original = Opening(fed, shown), model if run.original else None
        return replace(run, sample=sample, outputs=outputs, opening=opening, original=original, is_witness=True)

    def _draws(self, like: Outputs, nodes: Sequence[ir.Node]) -> Iterator[Outputs]:
        """Plain values first. Then the tail's own thresholds and their neighbours, and values that are not finite."""
        random = np.random.default_rng(0)
        constants = (self._legalized.values.get(it) for node in nodes for it in node.inputs if it)
        arrays = [it.array for it in constants if isinstance(it, Value) and it.array is not None]
        marks = [float(it) for array in arrays if array.dtype.kind in "fiu" for it in array.ravel()]
        neighbours = np.outer(marks, [1, 2, -2]).ravel()
        draws = list(_DRAWS)
        if marks:
            draws.append(lambda random, shape: random.choice(neighbours, shape))
        fills = (*neighbours[:_FILLS], np.nan, np.inf, -np.inf)
        for draw in (*draws, *(lambda _, shape, it=it: np.full(shape, it) for it in fills)):
            yield {name: _like(array, draw(random, array.shape)) for name, array in like.items()}


def _like(array: Array, drawn: Any) -> Array:
    if array.dtype == object:
        return array
    drawn = np.asarray(drawn)
    if not is_float(array.dtype):  # a large integer may be a size or a count
        drawn = np.nan_to_num(drawn).round().clip(0 if array.dtype.kind in "ub" else -100, 100)
    with np.errstate(all="ignore"):
        return np.asarray(drawn).astype(array.dtype)
