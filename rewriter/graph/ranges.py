"""Intervals that hold every element of a value on any input, from types, constants and operators.

A range is never too narrow but for rounding, and says nothing of NaN. An operator without a formula here gives the
whole range of its type. Ranges are worked out when they are asked for, since that may read weights.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .draft import mapped
from .nodes import Array, Node, Value
from .traits import MEASURES, MOVERS

LONGEST_AXIS = 2**28  # no model that fits into memory has a longer one


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    @property
    def peak(self) -> float:
        """The largest magnitude."""
        return max(-self.low, self.high)

    @property
    def least(self) -> float:
        """The smallest magnitude."""
        return max(self.low, -self.high, 0.0)

    def within(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high))

    @np.errstate(over="ignore")  # an end may be past the array's type
    def holds(self, array: Array) -> bool:
        return not ((array < self.low) | (array > self.high)).any()

    @np.errstate(over="ignore")
    def clip(self, array: Array) -> Array:
        """Unlike `np.clip`, it does not take large integers through float64."""
        clipped = array.copy()
        for is_beyond, end in ((array < self.low, self.low), (array > self.high, self.high)):
            if is_beyond.any():
                clipped[is_beyond] = end
        return clipped


def around(peak: float) -> Range:
    return Range(-peak, peak)


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges)
    return Range(min(lows), max(highs))


def of_array(array: Array) -> Range:
    if not array.size or array.dtype.kind in "OSUc":
        return Range()
    array = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
    low, high = float(np.fmin.reduce(array, None)), float(np.fmax.reduce(array, None))
    return Range() if math.isnan(low) else Range(low, high)


def of_type(value: Value) -> Range:
    if value.dtype is None or value.dtype.kind not in "biu":
        return Range()
    if value.dtype.kind == "b":
        return Range(0, 1)
    return Range(np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)


class Ranges:
    """`ranges[value]`, for any value of a graph. `given` narrows some, such as the model's inputs."""

    def __init__(self, given: Mapping[Value, Range] | None = None) -> None:
        self._given = given or {}
        self._found: dict[Value, Range] = {}

    def __getitem__(self, wanted: Value) -> Range:
        pending = [wanted]  # a graph may be too deep for recursion
        while pending:
            value = pending[-1]
            node = None if value.is_constant or value in self._found else value.producer
            inputs = node.inputs if node and node.op_type in _FORMULAS and node.op_type not in _FIXED else ()
            if missing := [it for it in inputs if it and it not in self._found]:
                pending += missing
                continue
            if pending.pop() not in self._found:
                self._found[value] = self._derived(value).within(self._given.get(value, Range()))
        return self._found[wanted]

    def _derived(self, value: Value) -> Range:
        if value.is_constant:
            return of_array(_content(value))
        node, whole = value.producer, of_type(value)
        if node is None or node.op_type not in _FORMULAS or (node.kept and node.source.domain):
            return whole
        if value is not node.outputs[0] and node.op_type != "Split":
            return {"MaxPool": Range(0, LONGEST_AXIS), "TopK": _places(node, -1)}.get(node.op_type, whole)
        found = _FORMULAS[node.op_type](node, *(self._found.get(it, Range()) if it else None for it in node.inputs))
        if math.isnan(found.low) or math.isnan(found.high) or found.within(whole) != found:  # an integer wraps
            return whole
        if value.dtype == np.float16 and found.peak > float(np.finfo(np.float16).max):
            return Range(found.low if found.low >= 0 else -math.inf, math.inf)
        return found


def index_ranges(nodes: Sequence[Node]) -> dict[Value, Range]:
    """For the values that become the indices of a gather or a scatter. The original fails on any beyond its table."""
    found: dict[Value, Range] = {}
    for node in reversed(nodes):
        table = node.inputs[0] if node.op_type in ("Gather", "GatherElements", "ScatterElements") else None
        if table and table.shape and node.inputs[1]:
            length = table.shape[node.attributes.get("axis", 0)]
            found[node.inputs[1]] = around(length if isinstance(length, int) else LONGEST_AXIS)
        if not node.outputs or (limit := found.get(node.outputs[0])) is None:
            continue
        if node.op_type in ("Cast", "Reshape", "Flatten", "Identity", "Squeeze", "Transpose", "Unsqueeze"):
            found.update((it, limit) for it in node.inputs[:1] if it)
        elif node.op_type == "Where" and (index := _wrapped(node)):
            found[index] = around(2 * limit.peak)
        elif node.op_type == "Where" and (ignored := _ignored(node)) is not None and (label := node.inputs[2]):
            found[label] = hull([limit, Range(ignored, ignored)])
    return found


def _wrapped(where: Node) -> Value | None:
    """`i` in `Where(i < 0, i + n, i)`, by which exporters let an index count from the end."""
    for plain, shifted in (where.inputs[1:], where.inputs[:0:-1]):
        if shifted and shifted.producer and shifted.producer.op_type == "Add" and plain in shifted.producer.inputs:
            return plain
    return None


def _ignored(where: Node) -> int | None:
    """`k` in `Where(i == k, 0, i)`, by which a loss passes over a label. Only a natural number counts."""
    test = where.inputs[0] and where.inputs[0].producer
    if not test or test.op_type != "Equal" or test.inputs[0] is not where.inputs[2] or not test.inputs[1]:
        return None
    number = test.inputs[1].constant(1)
    return int(number.item()) if number is not None and number.size == 1 and number.item() >= 0 else None


def may_be_flat(value: Value) -> bool:
    """Whether a blank input can make all its elements equal. It cannot behind a table, or behind a layer's weights."""
    while node := value.producer:
        weights = [it for it in node.inputs if it and it.is_constant and it.dtype is not None and it.dtype.kind == "f"]
        if node.op_type != "Conv" and any((it.count or 0) > 1 for it in weights):
            return False
        data = [it for it in node.inputs if it and not it.is_constant]
        if not data:
            break
        value = data[0]
    return True


def _content(value: Value) -> Array:
    return np.asarray(value.array) if value.weight is None else mapped(value.weight)


# Each formula gets the node, and a range for each of its inputs.


def _places(node: Node, default_axis: int) -> Range:
    """Of the positions along the node's axis."""
    shape, axis = node.inputs[0].shape if node.inputs[0] else None, node.attributes.get("axis", default_axis)
    length = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    return Range(0, max(length - 1, 0) if isinstance(length, int) else LONGEST_AXIS)


def _product(a: Range, b: Range) -> Range:
    ends = [0.0 if 0 in (x, y) else x * y for x in a for y in b]
    return Range(min(ends), max(ends))


def _sum(*terms: Range | None) -> Range:
    return Range(sum(it.low for it in terms if it), sum(it.high for it in terms if it))


def _multiply(node: Node, a: Range, b: Range) -> Range:
    return Range(a.least * a.least, a.peak * a.peak) if node.inputs[0] is node.inputs[1] else _product(a, b)


def _divide(node: Node, a: Range, b: Range) -> Range:
    if np.dtype(node.outputs[0].dtype).kind in "iu":
        return hull([a, Range(0, 0)]) if b.low >= 0 else around(a.peak)
    if count := _standardised(node):
        return around(math.sqrt(count))
    return _product(a, Range(1 / b.high, 1 / b.low)) if b.least else Range()


def _standardised(division: Node) -> int | None:
    """The number of elements in the mean of `x / sqrt(mean(x ** 2) + eps)`, whose root bounds the quotient."""
    x, value = division.inputs
    for op_type in ("Sqrt", "Add", "ReduceMean"):
        if not (value and value.producer and value.producer.op_type == op_type):
            return None
        mean, value = value.producer, value.producer.inputs[0]
        eps = mean.inputs[1].constant(1) if op_type == "Add" and mean.inputs[1] else None
        if op_type == "Add" and (eps is None or (eps < 0).any()):
            return None
    square = value and value.producer
    if not square or square.inputs[0] is not x or not mean.attributes.get("keepdims", 1):
        return None
    exponent = square.inputs[1].constant(1) if square.op_type == "Pow" and square.inputs[1] else None
    is_square = square.inputs == [x, x] and square.op_type == "Mul"
    return _reduced(mean) if is_square or (exponent is not None and (exponent == 2).all()) else None


def _reduced(node: Node) -> int | None:
    """How many elements go into each result of a reduction, if that is static."""
    given = node.inputs[1] if len(node.inputs) > 1 else None
    axes = given.constant() if given else node.attributes.get("axes", ())
    shape = node.inputs[0].shape if node.inputs[0] else None
    if axes is None or shape is None or node.attributes.get("noop_with_empty_axes"):
        return None
    return _static_product([shape[axis] for axis in axes] if len(axes) else shape)


def _static_product(dims: Sequence[int | str]) -> int | None:
    return math.prod(map(int, dims)) if all(isinstance(dim, int) for dim in dims) else None


def _reduce_sum(node: Node, x: Range, *_: Any) -> Range:
    count = _reduced(node)
    return _product(x, Range(0, math.inf) if count is None else Range(count, count))


def _power(node: Node, x: Range, exponent: Range) -> Range:
    if exponent == (2, 2):
        return Range(x.least * x.least, x.peak * x.peak)
    return Range(0, math.inf) if x.low >= 0 else Range()


def _linear(node: Node, x: Range, w: Range, bias: Range | None = None) -> Range:
    """By the largest sum of the magnitudes of the weights that go into one result."""
    data, weight = node.inputs[:2]
    if not (data and weight and data.shape and weight.shape) or not x.peak < math.inf:
        return Range()
    if weight.is_constant and weight.count:
        rows = np.abs(_content(weight).astype(np.float32))
        if node.op_type == "Conv":
            total = rows.reshape(len(rows), -1).sum(1)
        else:
            total = rows.sum(-1 if node.attributes.get("transB") or rows.ndim == 1 else -2)
        peak = x.peak * float(total.max())
    elif node.op_type == "MatMul" and data.producer and _is_softmax_of_rows(data.producer):
        peak = w.peak
    elif node.op_type == "MatMul" and isinstance(depth := data.shape[-1], int):
        peak = x.peak * w.peak * depth
    else:
        return Range()
    alpha, beta = (node.attributes.get(name, 1.0) for name in ("alpha", "beta"))
    return _sum(around(peak * abs(alpha)), bias and _product(bias, Range(beta, beta)))


def _is_softmax_of_rows(node: Node) -> bool:
    return node.op_type == "Softmax" and node.attributes.get("axis") in (-1, len(node.outputs[0].shape or ()) - 1)


def _layer_norm(node: Node, x: Range, scale: Range, bias: Range | None = None) -> Range:
    shape = node.outputs[0].shape
    count = _static_product(shape[node.attributes.get("axis", -1) :]) if shape else None
    return Range() if count is None else _sum(_product(around(math.sqrt(count)), scale), bias)


def _clip(node: Node, x: Range, low: Range | None = None, high: Range | None = None) -> Range:
    low = low or Range(*[node.attributes.get("min", -math.inf)] * 2)
    high = high or Range(*[node.attributes.get("max", math.inf)] * 2)
    return Range(min(max(x.low, low.low), high.low), min(max(x.high, low.high), high.high))


def _cast(node: Node, x: Range) -> Range:
    kind = np.dtype(node.outputs[0].dtype).kind
    if kind in "iu":
        return Range(float(np.trunc(x.low)), float(np.trunc(x.high)))
    return x if kind == "f" else Range()


def _pad(node: Node, x: Range, pads: Range | None = None, fill: Range | None = None, *_: Any) -> Range:
    return hull([x, fill or Range(*[node.attributes.get("value", 0.0)] * 2)])


def _rising(function: Callable[[Any], Any]) -> Callable[..., Range]:
    def formula(node: Node, x: Range) -> Range:
        with np.errstate(all="ignore"):
            return Range(*map(float, function(np.array(x, np.float64))))

    return formula


_FIXED = {
    **dict.fromkeys(("Cos", "Sign", "Sin"), around(1)),
    **dict.fromkeys(("Erf", "LpNormalization", "Softsign", "Tanh"), around(1)),
    **dict.fromkeys(("HardSigmoid", "Hardmax", "Sigmoid", "Softmax"), Range(0, 1)),
    **dict.fromkeys((*MEASURES, "NonMaxSuppression", "NonZero"), Range(0, LONGEST_AXIS)),
    "LogSoftmax": Range(-math.inf, 0),
}
_FORMULAS: dict[str, Callable[..., Range]] = {
    **dict.fromkeys(_FIXED, lambda node, *_: _FIXED[node.op_type]),
    **dict.fromkeys(
        (*MOVERS, "Compress", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "TopK"), lambda _, x, *__: x
    ),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin"), lambda _, x, *__: x),
    **dict.fromkeys(("AveragePool", "Trilu"), lambda _, x, *__: hull([x, Range(0, 0)])),
    **dict.fromkeys(("Gelu", "HardSwish", "Mish"), lambda _, x: Range(-0.375, max(x.high, 0))),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), lambda *_: Range(0, math.inf)),
    **dict.fromkeys(("Conv", "Gemm", "MatMul"), _linear),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_norm),
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda node, _: _places(node, 0)),
    **dict.fromkeys(("Add", "Sum"), lambda _, *terms: _sum(*terms)),
    "Abs": lambda _, x: Range(x.least, x.peak),
    "Cast": _cast,
    "Ceil": _rising(np.ceil),
    "Clip": _clip,
    "Concat": lambda _, *parts: hull(parts),
    "Div": _divide,
    "Exp": _rising(np.exp),
    "Floor": _rising(np.floor),
    "Log": _rising(np.log),
    "Max": lambda _, *parts: Range(*map(max, zip(*parts))),
    "Min": lambda _, *parts: Range(*map(min, zip(*parts))),
    "Mod": lambda _, a, b: Range(0, b.high) if a.low >= 0 and b.low >= 0 else around(b.peak),
    "Mul": _multiply,
    "Neg": lambda _, x: Range(-x.high, -x.low),
    "Pad": _pad,
    "Pow": _power,
    "Range": lambda _, start, limit, step: hull([start, limit]),
    "Reciprocal": lambda _, x: Range(1 / x.high, 1 / x.low) if x.least else Range(),
    "ReduceSum": _reduce_sum,
    "Relu": _rising(lambda x: np.maximum(x, 0)),
    "Round": _rising(np.round),
    "Softplus": _rising(lambda x: np.logaddexp(x, 0)),
    "Sqrt": _rising(lambda x: np.sqrt(np.maximum(x, 0))),
    "Sub": lambda _, a, b: Range(a.low - b.high, a.high - b.low),
    "Where": lambda _, condition, a, b: hull([a, b]),
}
