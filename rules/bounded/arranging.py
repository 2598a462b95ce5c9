"""Operators on padded tensors that move, measure, or compute along other axes. Each takes what its ONNX node takes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rewriter import ELEMENTWISE, Op, Tensor, Unsupported

from ..kernels.ordering import neutral
from .padded import (
    Count,
    Length,
    Lengths,
    Operand,
    Padded,
    as_length,
    lengths_in,
    numbers,
    optional,
    padded_sizes,
    plain,
)

_FOLDS = {"ReduceMax": "max", "ReduceMin": "min", "ReduceProd": "mul", "ReduceSum": "add"}
_ARITHMETIC = {"Add": operator.add, "Mul": operator.mul, "Sub": operator.sub}


def padded(x: Operand) -> Padded:
    if not isinstance(x, Padded):
        raise Unsupported("the size of one of its arguments depends on data")
    return x


def aligned(op: Op, operands: Sequence[Operand]) -> tuple[list[Tensor | None], Padded, int]:
    """The tensors, one that is padded, and its axis counted from the end, which all that are padded must share."""
    first, *others = (x for x in operands if isinstance(x, Padded))
    axis = first.axis - first.tensor.rank
    if any((x.length, x.axis - x.tensor.rank) != (first.length, axis) for x in others):
        raise Unsupported("its inputs have different sizes that depend on data")
    return [x.tensor if isinstance(x, Padded) else optional(op, x) for x in operands], first, axis


def elementwise(op_type: str, op: Op, *operands: Operand, **attributes: Any) -> Padded:
    tensors, first, axis = aligned(op, operands)
    for x, tensor in zip(operands, tensors):
        if tensor is not None and not isinstance(x, Padded) and tensor.rank >= -axis and tensor.shape[axis] != 1:
            raise Unsupported("it broadcasts a fixed size against one that depends on data")
    if op_type in ("Div", "Mod") and isinstance(divisor := operands[1], Padded) and not divisor.tensor.is_float:
        tensors[1] = divisor.filled(1)
    (result,) = op.several(1, op_type, *tensors, **attributes)
    keeps_places = op_type in ("Cast", "Identity") and result.dtype in (np.int32, np.int64)
    return (first.like if keeps_places else first.computed)(result, result.rank + axis)


def along_an_axis(op_type: str, op: Op, x: Padded, *rest: Operand, **attributes: Any) -> Padded:
    if (
        op_type.endswith("Softmax")
        and op.source_opset < 13
        and x.tensor.axis(attributes.get("axis", 1)) < x.tensor.rank - 1
    ):
        raise Unsupported("before opset 13 it works on several axes")
    default = 0 if op_type.startswith("Arg") else -1
    axis = x.tensor.axis(numbers(rest[0])[0] if rest else attributes.get("axis", default))
    x.require_other_axes([axis])
    (result,) = op.several(1, op_type, x.tensor, *rest, **attributes)
    return x.computed(result, x.axis - (result.rank < x.tensor.rank and axis < x.axis))


def reduce(
    op_type: str, op: Op, x: Padded, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Operand:
    listed = [] if axes is None else [x.tensor.axis(it) for it in numbers(axes)]
    if not listed and noop_with_empty_axes:
        raise Unsupported("it reduces no axis")
    listed = listed or list(range(x.tensor.rank))
    if x.axis not in listed:
        moved = 0 if keepdims else sum(axis < x.axis for axis in listed)
        return x.computed(x.tensor.reduce(op_type, listed, bool(keepdims)), x.axis - moved)
    if op_type not in _FOLDS:
        x.require_other_axes(listed)
    return x.filled(neutral(_FOLDS[op_type], x.tensor.dtype)).reduce(op_type, listed, bool(keepdims))


def transpose(op: Op, x: Padded, *, perm: list[int] | None = None) -> Padded:
    order = perm or list(reversed(range(x.tensor.rank)))
    return x.like(x.tensor.permute(order), order.index(x.axis))


def unsqueeze(op: Op, x: Padded, axes: Any) -> Padded:
    result = x.tensor.unsqueeze(*numbers(axes))
    old = [axis for axis in range(result.rank) if axis not in map(result.axis, numbers(axes))]
    return x.like(result, old[x.axis])


def squeeze(op: Op, x: Padded, axes: Any = None) -> Padded:
    if axes is None:
        raise Unsupported("without axes, data decides the rank of its result")
    listed = [x.tensor.axis(it) for it in numbers(axes)]
    x.require_other_axes(listed)
    return x.like(x.tensor.squeeze(*listed), x.axis - sum(axis < x.axis for axis in listed))


def sizes_of(x: Padded) -> list[Length | int]:
    return [x.length if axis == x.axis else as_length(x.tensor.size(axis)) for axis in range(x.tensor.rank)]


def shape(op: Op, x: Padded, *, start: int = 0, end: int | None = None) -> Lengths:
    return Lengths(np.array(sizes_of(x)[start:end], object))


def reshape(op: Op, x: Operand, target: Operand, *, allowzero: int = 0) -> Padded:
    return _reshaped(padded(x), lengths_in(target).tolist(), allowzero)


def flatten(op: Op, x: Padded, *, axis: int = 1) -> Padded:
    sizes: Any = sizes_of(x)
    return _reshaped(x, [math.prod(sizes[:axis]), math.prod(sizes[axis:])], 1)


def _reshaped(x: Padded, target: list[Any], allowzero: int) -> Padded:
    """The true elements must come first in memory, before and after."""
    own: Any = sizes_of(x)
    target = [own[axis] if item == 0 and not allowzero else item for axis, item in enumerate(target)]
    per_count = x.factor * math.prod(x.tensor.static(axis) for axis in range(x.axis + 1, x.tensor.rank))
    if -1 in target and all(isinstance(it, int) for it in target):
        factor, rest = divmod(per_count, -math.prod(target) or 1)
        target[target.index(-1)] = Length(x.count, factor if not rest else -1)
    sizes, found = padded_sizes(target)
    if found is None or found[1].count is not x.count or any(it != 1 for it in (*own[: x.axis], *target[: found[0]])):
        raise Unsupported("it mixes an axis whose size depends on data with those before it")
    return Padded(x.tensor.reshape(sizes), found[0], x.count, found[1].factor, x.holds_places)


def expand(op: Op, x: Operand, target: Operand) -> Operand:
    sizes, found = padded_sizes(lengths_in(target).tolist())
    if found is None:
        return elementwise("Add", op, x, op.full(sizes, 0, padded(x).tensor.dtype))
    axis, length = found[0] - len(sizes), found[1]
    if isinstance(x, Padded) and (x.length, x.axis - x.tensor.rank) != (length, axis):
        raise Unsupported("it has two sizes that depend on data")
    tensor = x.tensor if isinstance(x, Padded) else plain(op, x)
    if not isinstance(x, Padded) and tensor.rank >= -axis and tensor.shape[axis] != 1:
        raise Unsupported("it broadcasts a fixed size against one that depends on data")
    result = op.Expand(tensor, sizes)
    return Padded(result, result.rank + axis, length.count, length.factor)


def constant_of_shape(op: Op, target: Operand, *, value: Any = None) -> Operand:
    fill = op.tensor(0.0) if value is None else op.tensor(value).reshape([])
    sizes, found = padded_sizes(lengths_in(target).tolist())
    return expand(op, fill, target) if found else fill.expand(sizes)


def arange(op: Op, start: Operand, limit: Operand, step: Operand) -> Operand:
    (size,), found = padded_sizes([lengths_in(limit).item()])
    if (numbers(start), numbers(step)) != ([0], [1]):
        raise Unsupported("it does not count from 0 by 1")
    return Padded(op.arange(size), 0, found[1].count, found[1].factor) if found else op.arange(size)


def slice_(op: Op, x: Operand, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Padded:
    result, first = padded(x), numbers(starts)
    listed = range(len(first)) if axes is None else numbers(axes)
    for axis, start, end, step in zip(
        listed, first, numbers(ends), [1] * len(first) if steps is None else numbers(steps)
    ):
        if result.tensor.axis(axis) != result.axis:
            result = result.like(op.Slice(result.tensor, [start], [end], [axis], [step]))
        elif (start, step, result.factor) != (0, 1, 1) or end < 0:
            raise Unsupported("it takes more than the first places of an axis whose size depends on data")
        elif not isinstance(result.count.bound, int) or end < result.count.bound:
            count = Count(op.tensor(op.minimum(result.count.value, end)), op.minimum(result.count.bound, end))
            result = Padded(result.tensor.slice(axis, 0, end), result.axis, count, 1, result.holds_places)
    return result


def concat(op: Op, *parts: Operand, axis: int) -> Padded:
    first = next(x for x in parts if isinstance(x, Padded))
    if first.tensor.axis(axis) != first.axis:
        return first.computed(op.Concat(*aligned(op, list(map(padded, parts)))[0], axis=axis))
    if any(isinstance(x, Padded) and x.axis != first.axis for x in parts):
        raise Unsupported("it has two sizes that depend on data")
    # Each true place reads from its part, past the padding of those before.
    tensors = [x.tensor if isinstance(x, Padded) else plain(op, x) for x in parts]
    joined = op.concat(tensors, axis)
    places = source = op.arange(joined.size(axis))
    total = op.tensor(0, np.int64)
    for x, tensor in zip(parts, tensors):
        length = x.length.value if isinstance(x, Padded) else op.tensor(tensor.size(axis), np.int64)
        total = total + length
        source = source + (places >= total).cast(np.int64) * (tensor.size(axis) - length)
    source = op.Where(places < total, source, 0)
    return Padded(joined.take(axis, source), first.axis, Count(total, joined.size(axis)))


def split(op: Op, x: Operand, *rest: Operand, axis: int = 0, **attributes: Any) -> list[Padded]:
    whole = padded(x)
    whole.require_other_axes([axis])
    parts = op.several(attributes.pop("outputs"), "Split", whole.tensor, *rest, axis=axis, **attributes)
    return [whole.like(part) for part in parts]


def pad(op: Op, x: Operand, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Operand:
    """Padding up to a fixed size is how most detectors end."""
    whole, amounts = padded(x), pads if isinstance(pads, list) else lengths_in(pads).tolist()
    listed = range(whole.tensor.rank) if axes is None else map(whole.tensor.axis, numbers(axes))
    by_axis = dict(zip(listed, zip(amounts, amounts[len(amounts) // 2 :])))
    before, after = by_axis.pop(whole.axis, (0, 0))
    if mode != "constant" or before != 0 or not all(isinstance(it, int) for pair in by_axis.values() for it in pair):
        raise Unsupported("it does not only add a constant behind the axis whose size depends on data")
    fill = value.reshape([]) if isinstance(value, Tensor) else value or 0
    if after == 0:
        return whole.computed(whole.tensor.pad(by_axis, fill))
    if not isinstance(size := whole.length + after, int):
        raise Unsupported("it pads to a size that still depends on data")
    missing = op.maximum(size - whole.tensor.size(whole.axis), 0)
    return whole.filled(fill).pad({**by_axis, whole.axis: (0, missing)}, fill).slice(whole.axis, 0, size)


def on_lengths(op_type: str, op: Op, operands: Sequence[Operand], attributes: dict[str, Any]) -> Operand:
    """Arithmetic on shapes, with the counts kept apart. None if this is none that can be followed."""
    if any(isinstance(x, Tensor) and x.dtype.kind not in "bi" for x in operands):
        return None
    if op_type == "Equal":  # exporters ask whether a size is -1
        a, b = np.broadcast_arrays(*map(lengths_in, operands))
        are_sizes = [m.base >= 0 <= m.factor and n == -1 for m, n in zip(a.flat, b.flat) if isinstance(m, Length)]
        return op.tensor(np.asarray(a == b, bool)) if all(are_sizes) and isinstance(operands[1], Tensor) else None
    if op_type in _ARITHMETIC:
        result = _ARITHMETIC[op_type](*map(lengths_in, operands))
    elif op_type == "Cast" and attributes["to"] == 7:  # int64
        result = lengths_in(operands[0])
    elif op_type in _MOVES:
        result = _moved(op_type, op, operands, attributes)
    else:
        return None
    items = np.asarray(result, object)
    return Lengths(items) if any(isinstance(it, Length) for it in items.flat) else op.tensor(items.astype(np.int64))


# For each, the inputs whose elements it moves.
_MOVES = {"Concat": slice(None), "Where": slice(1, 3)} | dict.fromkeys(
    ("Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"), slice(1)
)


def _moved(op_type: str, op: Op, operands: Sequence[Operand], attributes: dict[str, Any]) -> Any:
    """The operator runs on the elements' numbers, which the builder folds."""
    inputs: list[Any] = list(operands)
    elements: list[Any] = []
    for position in range(len(inputs))[_MOVES[op_type]]:
        items = lengths_in(inputs[position])
        inputs[position] = op.tensor(np.arange(items.size).reshape(items.shape) + len(elements))
        elements += items.flat
    (places,) = op.several(1, op_type, *(optional(op, x) for x in inputs), **attributes)
    if places.constant is None:
        raise Unsupported("it picks a size by a value that is computed")
    return np.array(elements, object)[places.constant]


FORMS: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, name) for name in ELEMENTWISE},
    **{name: partial(along_an_axis, name) for name in ("ArgMax", "ArgMin", "CumSum", "LogSoftmax", "Softmax")},
    **{name: partial(reduce, name) for name in (*_FOLDS, "ReduceL2", "ReduceMean")},
    "Concat": concat,
    "ConstantOfShape": constant_of_shape,
    "Expand": expand,
    "Flatten": flatten,
    "Pad": pad,
    "Range": arange,
    "Reshape": reshape,
    "Shape": shape,
    "Size": lambda op, x: Lengths(np.array(math.prod(sizes_of(x)), object)),
    "Slice": slice_,
    "Split": split,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
