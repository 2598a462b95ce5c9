"""Computes truth values and small integers in floats, for an accelerator that has little else.

    Where(Less(x, y), a, b)    becomes    m * a + (1 - m) * b,  where m = Relu(Sign(y - x))

No rule can do that, since each has to give its node's own types. Here such a value gets a *twin*: a float that is equal
to it. Its readers take the twin, and the Cast that stands for it is dropped once none is left that needs it.

Each form is exact for infinities too, but for those of Gather and MaxUnpool. None can hide a NaN, so a node stays if
the nodes just before it may make one. The sweep left all these nodes unjudged, so one that stays is judged here.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.matching import made_by, matches, operand, operator_of
from ...graph.nodes import Graph, Node, Value, onnx_type
from ...graph.ranges import Range, Ranges, index_ranges
from ...graph.traits import COMPARISONS, KEEP_INTEGERS, LOGIC, MOVERS
from ...opsets.respell import in_rule_spelling
from ...opsets.versions import schema_at
from ...shapes.inference import Invalid
from ..legalize.static_shapes import Evaluator
from .editor import Editor, Way
from .unpooling import unpooled
from .walk import Round

NOTE = "truth values and small integers are computed in floats, which is exact unless a NaN reaches a comparison"
GATHER_NOTE = "a Gather became a product with rows of 0 and 1, so its table must be finite"
UNPOOL_NOTE = "a MaxUnpool became products with masks, so its values and those of its MaxPool must be finite"

_PASS_NAN_ON = KEEP_INTEGERS | MOVERS | {"Cast", "Div", "Exp", "Floor", "Log", "Pow", "Reciprocal", "Sqrt", "Tanh"}
_DOMAINS = {
    **dict.fromkeys(("Log", "Pow", "Sqrt"), Range(0, np.inf)),
    **dict.fromkeys(("Acos", "Asin", "Atanh"), Range(-1, 1)),
    "Acosh": Range(1, np.inf),
}
_MOST_PAIRS = 2**24  # of an index and a row of its table
_SHORTEST_TABLE, _LONGEST_TABLE = 16, 2**18  # a converter may try any small index; no vocabulary is as long
_GUARDED_SOFTMAX = ("Where", ("IsNaN", ("Softmax as weights", "scores")), 0.0, "weights")
_VANISHING = -1e4  # a score whose exponential is 0 in every type

_Form = Callable[[Node, Node], Tensor]  # from a node of the old graph and its copy, the twin of its result


class _Inexact(Unsupported):
    def __init__(self, why: str) -> None:
        super().__init__(f"floats cannot stand in for it, because {why}")


class FloatRound(Round):
    """`largest` is the integer up to which the runtime's floats hold every one."""

    def __init__(self, editor: Editor, evaluator: Evaluator, graph: Graph, largest: int) -> None:
        super().__init__(editor, evaluator)
        self._op, self._largest, self._ranges = editor.op, largest, Ranges(index_ranges(graph.nodes))
        self._twins: dict[Value, Tensor] = {}
        self.notes: dict[str, None] = {}
        self.inexact: dict[ir.Node, Unsupported] = {}

    def _simplified(self, old: Node, node: Node) -> Sequence[Value] | None:
        ways: list[Way] = []
        if operator_of(node) == "MaxPool" and len(node.outputs) > 1:
            ways.append(_values_apart)
        elif form := self._form_of(node):
            ways.append(lambda *_: self._by(form, old, node))
        if self._editor.refusal(node):
            ways.append(Editor.lowered)
            if forced := self._form_of(node, is_needed=True):
                ways.append(lambda *_: self._by(forced, old, node))
        return self._by_first_of(ways, old, node)

    def _by(self, form: _Form, old: Node, node: Node) -> Value | None:
        result, emitter = node.outputs[0], self._editor.emitter
        if len(node.outputs) > 1 or result.count is None or result.dtype is None:
            return None
        emitter.begin(node.source)
        try:
            with emitter.attempt():
                twin = form(old, node)
                if twin.shape != result.shape:
                    twin = twin.expand(list(map(int, result.shape or ())))
                self.notes[NOTE] = None
                if result.dtype.kind == "f":
                    return twin.cast(result.dtype)._value
        except _Inexact as reason:
            self.inexact[node.source] = reason
            return None
        except Invalid:
            return None
        # The runtime may lack this Cast, so it is not asked whether it may be written.
        attributes, schema = {"to": int(onnx_type(result.dtype))}, schema_at("Cast", emitter.opset)
        stand_in = Value(result.dtype, result.shape)
        emitter.graph.nodes.append(Node("Cast", [twin._value], attributes, [stand_in], node.source, schema=schema))
        self._twins[stand_in] = twin
        return stand_in

    def _form_of(self, node: Node, is_needed: bool = False) -> _Form | None:
        """Integers that never meet a float, such as tokens on their way to a table, stay as they are if they can."""
        operator, gives_floats = operator_of(node), _is_float(node.outputs[0])
        reads_a_twin = is_needed or any(value in self._twins for value in node.inputs)
        if operator in COMPARISONS:
            return self._comparison
        if operator in LOGIC:
            return self._logic
        if operator in ("Gather", "GatherElements") and (is_needed or operand(node, 1) in self._twins):
            return self._gather
        if operator == "Cast" and _is_float(operand(node)):
            return None if gives_floats else self._cast
        if operator == "Cast":
            return self._cast if reads_a_twin else None
        if reads_a_twin and not gives_floats and operator in MOVERS | KEEP_INTEGERS:
            return self._same_operator
        if reads_a_twin and not gives_floats and operator in ("Div", "Mod"):
            return self._division
        return {"IsNaN": self._is_nan, "MaxUnpool": self._unpool, "Where": self._where}.get(operator)

    # Operands

    def _twin(self, old: Node, node: Node, position: int) -> Tensor:
        value = operand(node, position)
        if value in self._twins:
            return self._twins[value]
        if _is_float(value):
            return Tensor(self._op, value)
        self._require_small(operand(old, position))
        x, reach = Tensor(self._op, value), self._ranges[operand(old, position)]
        if reach.low == reach.high and value.count and not x.is_constant:  # a constant that was too large to fold
            return self._op.full(x.sizes, reach.low, np.float32)
        try:
            return x.cast(np.float32)
        except Unsupported:
            return self._looked_up(x, reach)

    def _looked_up(self, x: Tensor, reach: Range) -> Tensor:
        """For a runtime whose only use for an integer is to pick a row. Negative ones count from the table's end."""
        if x.dtype not in (np.int32, np.int64) or reach.peak > _LONGEST_TABLE:
            raise Unsupported
        numbers = np.r_[np.arange(max(reach.high + 1, _SHORTEST_TABLE)), np.arange(min(reach.low, 0), 0)]
        table = self._op.tensor(numbers[:, None], np.float32)
        return self._op.Gather(table, x.reshape([x.numel])).reshape(x.sizes)

    def _operands(self, old: Node, node: Node, positions: Sequence[int]) -> list[Tensor]:
        """In one type."""
        twins = [self._twin(old, node, position) for position in positions]
        dtype = np.result_type(*(twin.dtype for twin in twins))
        return [twin.cast(dtype) for twin in twins]

    def _require_small(self, old: Value) -> None:
        if old.dtype is None or old.dtype.kind not in "biu":
            raise Unsupported
        if self._ranges[old].peak > self._largest:
            raise _Inexact(f"its integers may be above {self._largest}")

    def _require_no_nan(self, values: Sequence[Value]) -> None:
        """Looks back through the elementwise nodes, where the ones lie that a Where is there to guard."""
        if any(map(self._may_make_nan, _floats_behind(values, _PASS_NAN_ON))):
            raise _Inexact("a NaN may arise just before it")

    def _may_make_nan(self, value: Value) -> bool:
        if value.is_constant or value.producer is None:
            array = value.constant(2**16)
            return array is not None and bool(np.isnan(array).any())
        node = value.producer
        first, second = (self._ranges[operand(node, position)] for position in (0, 1))
        if node.op_type == "Pow" and second.low == second.high and float(second.low).is_integer():
            return False
        if node.op_type in _DOMAINS:
            return first.within(_DOMAINS[node.op_type]) != first
        return node.op_type in ("Div", "Mod") and not second.least

    # Forms

    def _comparison(self, old: Node, node: Node) -> Tensor:
        op, (a, b) = self._op, self._operands(old, node, (0, 1))
        if not _is_float(operand(node)):
            sign = op.Clip(a - b, -1, 1)
        else:
            self._require_no_nan([operand(old, 0), operand(old, 1)])
            if min(a.range.peak, b.range.peak) == np.inf:  # two infinities have no difference
                bound = float(np.finfo(a.dtype).max)
                a, b = (op.Clip(it * 0.5, -bound, bound) for it in (a, b))
            sign = op.Sign(a - b)
        if node.op_type == "Equal":
            return 1 - abs(sign)
        strict = op.Relu(sign if node.op_type in ("Greater", "LessOrEqual") else -sign)
        return strict if node.op_type in ("Greater", "Less") else 1 - strict

    def _is_nan(self, old: Node, node: Node) -> Tensor:
        """Only for the fraction of a position. A sampler tests that to keep a NaN from becoming an integer."""
        fraction = made_by(operand(old), "Sub")
        whole = fraction and made_by(operand(fraction, 1), "Floor", "Round")
        if old.kept or not fraction or not whole or operand(whole) is not operand(fraction):
            raise Unsupported
        return self._op.tensor(0.0)

    def _logic(self, old: Node, node: Node) -> Tensor:
        if node.op_type == "Not":
            return 1 - self._twin(old, node, 0)
        a, b = self._operands(old, node, (0, 1))
        if node.op_type == "And":
            return a * b
        return self._op.Clip(a + b, 0, 1) if node.op_type == "Or" else abs(a - b)

    def _where(self, old: Node, node: Node) -> Tensor:
        if guarded := next(matches(_GUARDED_SOFTMAX, old.outputs[0], {}), None):
            return self._guarded_softmax(guarded["scores"], guarded["weights"])
        a, b = self._operands(old, node, (1, 2))
        mask = self._twin(old, node, 0).cast(a.dtype)
        if mask.range.low == mask.range.high:
            return a if mask.range.low else b
        a = self._branch(operand(old, 1), a, lambda: mask)
        b = self._branch(operand(old, 2), b, lambda: 1 - mask)
        if max(self._ranges[operand(old, position)].peak for position in (1, 2)) < np.inf:
            return mask * a + (1 - mask) * b
        return _selected(mask, a, b)

    def _branch(self, old: Value, twin: Tensor, is_taken: Callable[[], Tensor]) -> Tensor:
        """Most often a Where guards a division. That one then divides by 1 wherever it is not taken."""
        division = made_by(old, "Div") if _is_float(old) and self._may_make_nan(old) else None
        if division is None:
            self._require_no_nan([old])
            return twin
        self._require_no_nan([operand(division, 0), operand(division, 1)])
        dividend, divisor = (Tensor(self._op, self._new(operand(division, position))) for position in (0, 1))
        return dividend / _selected(is_taken(), divisor, self._op.tensor(1, divisor.dtype))

    def _guarded_softmax(self, old_scores: Value, old_weights: Value) -> Tensor:
        """PyTorch's attention gives zeros for a row that is all masked, where Softmax gives NaN."""
        op, scores = self._op, Tensor(self._op, self._new(old_scores))
        largest = float(np.finfo(scores.dtype).max)
        if self._ranges[old_scores].peak <= largest:
            return Tensor(op, self._new(old_weights))
        softmax = made_by(old_weights, "Softmax")
        if not softmax or scores.axis(softmax.attributes.get("axis", -1 if op.opset >= 13 else 1)) != scores.rank - 1:
            raise Unsupported
        below_the_top = op.Max(scores - op.Max(scores.max(-1, True), -largest), _VANISHING)
        is_open = 1 + op.Sign(below_the_top.max(-1, True))
        return op.Softmax(below_the_top, axis=-1) * is_open

    def _cast(self, old: Node, node: Node) -> Tensor:
        op, source, kind = self._op, operand(node), np.dtype(node.outputs[0].dtype).kind
        if kind not in "biuf":
            raise Unsupported
        x = self._twin(old, node, 0)
        if kind == "f" or source.dtype == bool:
            return x
        if kind == "b":
            self._require_no_nan([operand(old)])
            return abs(op.Sign(x) if _is_float(source) else op.Clip(x, -1, 1))
        if not _is_float(source):
            self._require_small(old.outputs[0])
            if self._ranges[operand(old)] != self._ranges[old.outputs[0]]:  # it may wrap
                raise Unsupported
            return x
        if self._ranges[operand(old)].low >= 0:  # a float of any size holds its own whole part
            return op.Floor(x)
        return op.Floor(op.Relu(x)) - op.Floor(op.Relu(-x))

    def _same_operator(self, old: Node, node: Node) -> Tensor:
        dtype, operator = np.dtype(node.outputs[0].dtype), node.op_type
        has_one_operand = operator.startswith("Reduce") or (operator in MOVERS and operator != "Concat")
        positions = [it for it, value in enumerate(node.inputs) if value and not (has_one_operand and it)]
        if operator == "Pad" and len(node.inputs) > 2 and node.inputs[2]:
            positions.append(2)
        if operator not in MOVERS:
            self._require_small(old.outputs[0])
            if dtype.itemsize < 4 or not operand(node).count:  # it may wrap, or start from the type's lowest number
                raise Unsupported
        inputs: list[Any] = [value and Tensor(self._op, value) for value in node.inputs]
        for position, twin in zip(positions, self._operands(old, node, positions)):
            inputs[position] = twin
        attributes = in_rule_spelling(operator, node.attributes, self._op.opset)
        return self._op.several(1, operator, *inputs, **attributes)[0]

    def _division(self, old: Node, node: Node) -> Tensor:
        """By a divisor above 0. Half a unit keeps the quotient off the integers, where its rounding would show."""
        dividend, divisor = self._ranges[operand(old, 0)], self._ranges[operand(old, 1)]
        if divisor.low < 1 or dividend.peak > self._largest / 8:
            raise Unsupported
        op, (a, b) = self._op, self._operands(old, node, (0, 1))
        is_truncated = node.op_type == "Div" or node.attributes.get("fmod")
        if is_truncated and dividend.low < 0:
            quotient = op.Sign(a) * op.Floor((abs(a) + 0.5) / b)
        else:
            quotient = op.Floor((a + 0.5) / b)
        return quotient if node.op_type == "Div" else a - quotient * b

    def _gather(self, old: Node, node: Node) -> Tensor:
        op, (table, index) = self._op, self._operands(old, node, (0, 1))
        axis = table.axis(node.attributes.get("axis", 0))
        length = table.static(axis)
        if not 0 < length <= self._largest or length * (operand(node, 1).count or np.inf) > _MOST_PAIRS:
            raise Unsupported
        known = table.constant
        if _may_hold_an_infinity(operand(old)) or (known is not None and not np.isfinite(known).all()):
            raise _Inexact("its table may hold an infinity")

        def one_hot(indices: Tensor) -> Tensor:
            starts = [0, -length] if self._ranges[operand(old, 1)].low < 0 else [0]
            rows = (op.Relu(1 - abs(indices - op.tensor(np.arange(length) + it, index.dtype))) for it in starts)
            return functools.reduce(op.Add, rows)

        lines = table.movedim(axis, -1)
        if node.op_type == "Gather":
            picked = one_hot(index.reshape([index.numel, 1])) @ table.movedim(axis, 0).reshape([length, -1])
            picked = picked.reshape([index.numel, *lines.sizes[:-1]]).movedim(0, axis).unflatten(axis, index.sizes)
        else:
            index = index.movedim(axis, -1)
            if index.shape[:-1] != lines.shape[:-1]:
                raise Unsupported
            picked = one_hot(index.reshape([-1, index.size(-1), 1])) @ lines.reshape([-1, length, 1])
            picked = picked.reshape(index.sizes).movedim(-1, axis)
        if _is_float(operand(node)) and known is None:
            self.notes[GATHER_NOTE] = None
        return picked

    def _unpool(self, old: Node, node: Node) -> Tensor:
        result = unpooled(Tensor(self._op, operand(node)), operand(old, 1), self._new, node.outputs[0].shape or ())
        self.notes[UNPOOL_NOTE] = None
        return result


def _floats_behind(values: Sequence[Value], through: Collection[str]) -> set[Value]:
    """The floats among them, and those from which nodes of these operators make them."""
    pending, found = list(filter(_is_float, values)), set[Value]()
    while pending:
        value = pending.pop()
        if value not in found and value.producer and not value.is_constant and operator_of(value.producer) in through:
            pending += [it for it in value.producer.inputs if it and _is_float(it)]
        found.add(value)
    return found


def _may_hold_an_infinity(table: Value) -> bool:
    """One that the model itself puts there, as a mask or as the start of a running maximum."""
    arrays = (it.constant(2**16) for it in _floats_behind([table], _PASS_NAN_ON | {"Where"}))
    return any(array is not None and np.isinf(array).any() for array in arrays)


def _selected(mask: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Zero times an infinite branch would be NaN. The gate overflows, since converters stumble over infinity itself."""
    op, gate = mask.op, (mask - 0.5) * float(np.finfo(a.dtype).max) * 4
    if a.range.high == -np.inf:
        return op.Min(b, -gate)
    if b.range.high == -np.inf:
        return op.Min(a, gate)
    return op.Max(op.Min(a, gate), op.Min(b, -gate))


def _values_apart(editor: Editor, pool: Node) -> list[Value]:
    """So the MaxPool that gives indices is dead once no node reads those."""
    values = Value(pool.outputs[0].dtype, pool.outputs[0].shape)
    attributes = {name: it for name, it in pool.attributes.items() if name != "storage_order"}
    plain = Node(
        "MaxPool", pool.inputs, attributes, [values], pool.source, schema=schema_at("MaxPool", editor.op.opset)
    )
    return [*editor.lowered(plain), editor.add(pool)[1]]


def _is_float(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind == "f"
