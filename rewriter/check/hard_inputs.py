"""Tries one node of each signature alone, on the sizes and values that a nearly right rule gets wrong.

The values that reach a node in the model are few and tame: one batch size, no ties, nothing large. An input that the
reference rejects is skipped.
"""

import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from ..authoring.binding import each, leaves, values_of
from ..authoring.complex import Complex
from ..authoring.dialects import is_list
from ..authoring.empty_axes import takes_empty_axes
from ..authoring.tensor import Tensor
from ..graph.matching import is_pure
from ..graph.nodes import Node, Value
from ..graph.parts import reads
from ..graph.pools import below_one_window
from ..graph.ranges import may_be_flat
from ..graph.signature import signature
from ..graph.traits import NORMS, UNSAFE_WHEN_EMPTY
from ..graph.traversal import all_nodes, is_read
from ..passes.records import Legalized, Rewrite
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.onnxruntime import MAY_TRAP, Pieces
from . import allowances
from .allowances import Allowance
from .findings import Different
from .hard_sizes import HARD_SIZES, Resizer
from .hard_values import FLAT, FLOATS, INTEGERS, PAST_24_BITS, PAST_53_BITS, TRUTHS, HardValues, Strain, sets_for
from .node_check import NodeCheck, Outcome
from .oracles import complex_array
from .original import Fetch
from .replacements import Piece
from .tolerance import compare

_SMALL_SIZES = (5, 6, 3, 4)  # for the dynamic axes in turn, while another one is tried
_FEW, _SMALL, _LARGE = 32, 2**12, 2**21  # elements
_MOST_AXES = 4
_WORK, _IN_A_LOOP = 2**21, 64  # elements times nodes for one hard size; a node in a loop counts that many times
_SIMPLE = 60  # nodes of a replacement; a longer one may iterate until it converges, which NaN never does
_ROUND_INTEGERS = "Pow ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum ReduceSumSquare"

Case = Mapping[Value, Any]  # the arrays that differ from those in the model


def signature_of_rewrite(rewrite: Rewrite, legalized: Legalized) -> object:
    """That of its node, with the arguments that steer the rule, and the form that came of it."""
    call, arguments = rewrite.call, values_of([legalized.values[value] for value in rewrite.call.values()])
    plain = {name: it for name, it in call.attributes.items() if isinstance(it, int | float | str | list)}
    steering = [*(it for it in call.arguments if isinstance(it, str)), *(_short(it) for it in arguments)]
    data_nodes = [it.op_type for it in rewrite.nodes if it.outputs[0] not in legalized.from_sizes]
    return signature(call.operator, arguments, plain, len(rewrite.results)), rewrite.rule.name, *steering, *data_nodes


def _short(constant: Value) -> object:
    """Arguments such as axes and modes count, but the numbers in a weight do not."""
    array = constant.constant(8)
    return array is None or (array.dtype.kind not in "biu" and array.itemsize < 8) or array.tobytes()


class HardInputs:
    """For one rewrite. `held` has the arrays that reach it, and `seen` the number behind each named size."""

    def __init__(
        self, check: NodeCheck, legalized: Legalized, pieces: Pieces, fetch: Fetch, held: Case, seen: Mapping[str, int]
    ) -> None:
        self._check, self._legalized, self._pieces, self._fetch, self._held = check, legalized, pieces, fetch, held
        rewrite, self._seen = check.rewrite, seen
        self._random = np.random.default_rng(check.options.seed)
        self._piece = Piece(legalized, rewrite.nodes, values_of(rewrite.results))
        arguments = dict.fromkeys(values_of([legalized.values[value] for value in rewrite.call.values()]))
        passed_on = [it for it in values_of(rewrite.results) if it not in self._piece.outputs]
        read = [it for it in dict.fromkeys((*arguments, *self._piece.inputs, *passed_on)) if not it.is_constant]
        data = [it for it in read if it.sizes is None and it not in legalized.from_sizes]
        self._data = [it for it in data if it in arguments and isinstance(held.get(it), np.ndarray)]
        # A replacement may read past an argument, to the value that it was computed from.
        earlier = {it.dtype for it in data if it not in arguments}
        self._families = (FLOATS, INTEGERS, TRUTHS)[: 3 if not earlier else int(earlier == {np.dtype(np.int64)})]
        self._resizer = Resizer(legalized, self._data, (it for it in read if it not in self._data), seen)
        self._loops = any(node.subgraphs for node in self._piece.nodes)

    def run(self) -> None:
        """Raises Different."""
        groups = self._resizer.groups()[:_MOST_AXES]
        sizes: dict[str, int] = {}
        base: Case = {}
        for group, size in zip(groups, _SMALL_SIZES):
            wish = sizes | dict.fromkeys(group, min(size, max(self._seen[group[0]], 2)))
            if (case := self._resized(wish, max(_LARGE, self._elements({})))) and self._on_sizes(case):
                sizes, base = wish, case
        nodes = len(self._piece.nodes) * (_IN_A_LOOP if self._loops else 1)
        most = max(min(_WORK // (nodes + 1), _LARGE // 32), 2 * self._elements(base) * (self._elements(base) < _SMALL))
        for group in groups:
            for size in HARD_SIZES[:-1]:
                self._on_sizes(self._resized(sizes | dict.fromkeys(group, size), most))
            for others in (dict.fromkeys(sizes, 2), sizes) if not self._has_rough_transform() else ():
                if self._on_sizes(self._resized(others | dict.fromkeys(group, HARD_SIZES[-1]), most)):
                    break
        for size in HARD_SIZES[:3] if len(groups) > 1 else ():
            self._on_sizes(self._resized({name: size for group in groups for name in group}, most))
        for group in groups if self._takes_empty_axes() else ():
            self._on_an_empty_axis(self._resized(sizes | dict.fromkeys(group, 0), most))
        base = base if base and not _FEW <= self._elements({}) <= _SMALL else {}
        for family in self._families:
            self._on_values(family, base)
        if self._families:
            self._in_double_precision(base)

    def _resized(self, sizes: Mapping[str, int], most: int) -> Case | None:
        try:
            return self._resizer.inputs(sizes, self._held, self._pieces, self._random, most, self._piece.outputs)
        except (CannotLoad, Rejected):
            return None

    def _has_rough_transform(self) -> bool:
        """ONNX Runtime's float32 DFT is 1e-3 off at a long prime length, which says nothing about the rule."""
        is_rough = any(it.op_type == "DFT" and it.outputs[0].dtype != np.float64 for it in self._piece.nodes)
        if is_rough:
            self._check.allow(Allowance.UNFIT_INPUT)
        return is_rough

    def _holds_no_window(self, case: Case) -> bool:
        call = self._check.rewrite.call
        if call.operator not in ("AveragePool", "LpPool", "MaxPool") or not self._data:
            return False
        return any(below_one_window(case[self._data[0]].shape[2:], call.attributes))

    def _on_sizes(self, case: Case | None) -> Outcome | None:
        if case and self._holds_no_window(case):
            self._check.allow(Allowance.UNFIT_INPUT)
            return None
        shapes = ", ".join(str(list(case[value].shape)) for value in self._data) if case else ""
        return self._tried(f"inputs of shape {shapes}", case, Strain.MILD) if case else None

    def _takes_empty_axes(self) -> bool:
        """A node that is only respelled has the same kernel, and a view of too many axes never reaches the file."""
        rewrite, target = self._check.rewrite, self._legalized.target
        ranks = [len(value.shape or ()) for node in rewrite.nodes for value in node.outputs]
        if [it.op_type for it in rewrite.nodes] == [rewrite.node.op_type] or rewrite.members:
            return False
        if MAY_TRAP:  # an older runtime's kernels guard against less
            return False
        if target.max_rank and max(ranks, default=0) > target.max_rank:
            return False
        old = {it.op_type for it in all_nodes([rewrite.node])}
        if "Loop" in old:  # the evaluator has no time limit
            return False
        is_safe = UNSAFE_WHEN_EMPTY.isdisjoint(old | {it.op_type for it in rewrite.nodes})
        return is_safe and takes_empty_axes(target, rewrite.node)

    def _on_an_empty_axis(self, case: Case | None) -> None:
        """Kernels are careless with empty tensors, so only what ONNX's evaluator bears out is asked of a rule."""
        if case is None:
            return
        node, original, fetch = self._check.rewrite.node, self._check.original, functools.partial(self._argument, case)
        wanted = [value for value in node.outputs if value.name]
        tolerance = allowances.for_gross_faults(self._check.options, self._check.precision(fetch))
        with suppress(CannotLoad, Rejected):
            meant = original.in_evaluator(node, fetch, wanted, CannotLoad("an empty input"))
            if not compare(Comparison("", ""), original.in_runtime([node], fetch, wanted), meant, tolerance).problem:
                self._on_sizes(case)

    def _on_values(self, family: tuple[HardValues, ...], base: Case) -> None:
        arrays = {it: base.get(it, self._held[it]) for it in self._data}
        arrays = {value: array for value, array in arrays.items() if sets_for(array) is family}
        if not arrays:
            return
        is_large = self._elements(base) >= _LARGE
        usual = None if is_large else _shapes(self._tried("other values", base or arrays, Strain.MILD))
        is_a_count = self._loops and family is INTEGERS
        for values in self._sets(family, self._elements(base)):
            if is_a_count and values.strain in (Strain.EXTREME, Strain.NOT_FINITE):
                continue
            try:
                shapes = self._on_a_draw(values, arrays, base)
            except Different:
                if not values.near_ties:
                    raise
                shapes = self._on_a_draw(values, arrays, base)  # in a small result, one near-tie is a large share
                self._check.allow(Allowance.NEAR_TIES)
            is_a_count |= bool(shapes and usual and shapes != usual)

    def _on_a_draw(self, values: HardValues, arrays: Case, base: Case) -> list[Any]:
        """The shapes of the results."""
        drawn = [(value, values.like(array, self._random)) for value, array in arrays.items()]
        if ranges := self._check.rewrite.ranges:
            drawn = [(value, ranges[value].clip(array)) for value, array in drawn]
        outcome = self._tried(values.name, {**base, **dict(drawn)}, values.strain, values.near_ties)
        if outcome is None and len(drawn) > 1:  # the later arguments may be weights, targets or indices
            outcome = self._tried(values.name, {**base, **dict(drawn[:1])}, values.strain, values.near_ties)
        return _shapes(outcome)

    def _sets(self, family: tuple[HardValues, ...], elements: int) -> Iterator[HardValues]:
        is_simple = not self._loops and len(self._piece.nodes) < _SIMPLE and elements < _LARGE
        operator = self._check.rewrite.call.operator
        if family is FLOATS and operator in NORMS and may_be_flat(self._data[0]):
            if operator == "MeanVarianceNormalization":  # ONNX Runtime has no epsilon, so its rounding becomes ±1
                self._check.allow(Allowance.UNFIT_INPUT)
            else:
                yield FLAT
        for values in family:
            if values in (PAST_24_BITS, PAST_53_BITS) and self._has_no_answer_for(values):
                self._check.allow(Allowance.UNFIT_INPUT)
                continue
            if values.strain is not Strain.NOT_FINITE or is_simple:
                yield from [values] * (1 + 3 * (elements < _FEW and values.is_chancy))

    def _has_no_answer_for(self, integers: HardValues) -> bool:
        """Whether the user gave up such integers with their type, or ONNX Runtime's kernel rounds them."""
        call = self._check.rewrite.call
        if not {"int64", "uint64", "uint32"}.isdisjoint(self._legalized.target.without_types):
            return True
        is_rounded = call.operator in _ROUND_INTEGERS.split() or (
            call.operator == "Mod" and call.attributes.get("fmod")
        )
        return bool(is_rounded) and (integers is PAST_53_BITS or call.operator != "Mod")

    def _in_double_precision(self, base: Case) -> None:
        """A detour through float32 is within the tolerance, but it shows: the result ignores a change of 1e-9."""
        doubles = {it: base.get(it, self._held[it]) for it in self._data if it.dtype == np.float64}
        if not doubles or self._check.precision(self._fetch) != "float64" or self._check.options.rtol:
            return
        with np.errstate(over="ignore"):
            first = {value: array.astype(np.float32).astype(np.float64) for value, array in doubles.items()}
        second = {it: np.asarray(x * self._random.uniform(1 + 1e-9, 1 + 2e-9, x.shape)) for it, x in first.items()}
        a, b = (self._tried("float64 values", {**base, **case}, Strain.MILD) for case in (first, second))
        if a is None or b is None or _shapes(a) != _shapes(b):
            return
        for got, moved, want, should in zip(*(leaves(it) for it in (a.got, b.got, a.want, b.want))):
            if isinstance(got, np.ndarray) and got.dtype == np.float64 and np.shape(want) == got.shape:
                with np.errstate(all="ignore"):
                    telling = np.abs(should - want) > 1e-10 * np.abs(want) + 1e-12
                if np.any(telling) and np.mean((moved == got)[telling]) > 0.75:
                    a.comparison.problem = "it computes float64 values with the precision of float32"
                    raise Different(a.comparison, self._check.rewrite)

    def _elements(self, case: Case) -> int:
        return sum(case.get(value, self._held[value]).size for value in self._data)

    def _tried(self, what: str, case: Case, strain: Strain, outliers: float = 0) -> Outcome | None:
        """None if the reference does not take this input."""
        known = ChainMap(dict(case), self._held)  # type: ignore[arg-type]
        fetch = functools.partial(self._argument, case)
        if self._scans_nothing(fetch):
            self._check.allow(Allowance.UNFIT_INPUT)
            return None
        try:
            return self._check.compare(fetch, lambda: self._results(known), strain, outliers)
        except (CannotLoad, Rejected):
            self._check.allow(Allowance.UNFIT_INPUT)
            return None
        except Different as difference:
            difference.comparison.problem = f"on {what}, {difference.comparison.problem}"
            raise

    def _scans_nothing(self, fetch: Fetch) -> bool:
        """ONNX leaves the shape of a scan output open when its Loop never starts, and ONNX Runtime makes one up."""
        node = self._check.rewrite.node
        if node.op_type != "Loop" or not any(map(is_read, node.outputs[len(node.inputs) - 2 :])):
            return False
        condition = node.inputs[1] if len(node.inputs) > 1 else None
        return condition is not None and not np.all(fetch(condition))

    @functools.cached_property
    def _without_unpacking(self) -> tuple[Piece, dict[Value, Any]]:
        """The replacement, and what it computes from a large weight alone, which is the same for every input."""
        fixed = {value for value in self._piece.inputs if value.is_constant}
        if all((value.count or 0) < _LARGE for value in fixed):
            return self._piece, {}
        unpacking, others = list[Node](), list[Node]()
        for node in self._piece.nodes:
            is_fixed = is_pure(node) and all(value in fixed for value in reads(node))
            (unpacking if is_fixed else others).append(node)
            fixed.update(node.outputs if is_fixed else ())
        piece = Piece(self._legalized, others, self._piece.wanted)
        wanted = [value for value in (*piece.inputs, *piece.wanted) if value in fixed and not value.is_constant]
        return piece, Piece(self._legalized, unpacking, wanted).run(self._pieces, {})

    def _results(self, known: Case) -> list[Any]:
        piece, weights = self._without_unpacking
        computed = piece.run(self._pieces, ChainMap(weights, known))  # type: ignore[arg-type]
        return [arrays_of(result, computed.__getitem__) for result in self._check.rewrite.results]

    def _argument(self, case: Case, value: ir.Value) -> Any:
        """What a value of the original holds in this case."""
        if (producer := value.producer()) and is_list(producer):
            return [item and self._argument(case, item) for item in producer.inputs]
        new = self._legalized.values.get(value)
        if not any(it in case for it in values_of(new)):
            return self._fetch(value)
        known = ChainMap(dict(case), self._held)  # type: ignore[arg-type]
        return case[new] if isinstance(new, Value) else arrays_of(new, lambda it: known.get(it, it.constant()))


def arrays_of(result: Any, content: Callable[[Value], Any]) -> Any:
    """A rule's result with an array for each tensor and each complex pair."""

    def array(x: Tensor | Complex) -> Any:  # not recursive: with the collector off, that cycle would keep the arrays
        return complex_array(*map(content, values_of(x))) if isinstance(x, Complex) else content(x._value)

    return each(result, array)


def _shapes(outcome: Outcome | None) -> list[Any]:
    return [np.shape(it) for it in leaves(outcome.got)] if outcome else []
