"""Reshapes that stay right when a dynamic axis is empty.

In Reshape's sizes a computed 0 copies one of the input's, and a -1 beside an empty axis could be anything. `allowzero`
mends that, but only from opset 14 on.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import Unsupported
from ..graph.nodes import Shape, Value
from ..graph.target import Target
from .emitter import Emitter
from .tensor import Builder, Size, Tensor


def takes_empty_axes(target: Target, source: ir.Node) -> bool:
    """Whether any axis of this node's replacement may be empty, as it may where ONNX Runtime ran the original.

    Most other runtimes fail on empty tensors anyway, and often on the computed sizes that would provide for them.
    """
    is_standard = not source.domain and onnx.defs.has(source.op_type)
    return is_standard and (_is_for_onnx_runtime(target) or target.empty_axes)


def _is_for_onnx_runtime(target: Target) -> bool:
    return target.runtime in (None, "onnxruntime")


def reshaped_exactly(op: Builder, x: Tensor, sizes: Sequence[Size]) -> Tensor:
    """`sizes` holds no -1, and no constant says it. Raises Unsupported if the target allows none of the forms."""
    shape, old = op._shape_of(sizes), x._value.shape or ()
    if [dim for dim in shape if dim != 1] == [dim for dim in old if dim != 1] and not op.allows("Shape"):
        with suppress(Unsupported):
            return _by_moving_ones(op, x, shape)
    wanted = op.tensor(list(sizes))
    with suppress(Unsupported):
        return _plain(op, "Reshape", x, wanted, allowzero=1)
    # The input first gets an empty axis wherever the result has one, so that a 0 copies a 0.
    column = _plain(op, "Reshape", x, op.tensor([-1, *[1] * (len(sizes) - 1)]))
    return _plain(op, "Reshape", _plain(op, "Expand", column, wanted.cast(bool).cast(np.int64)), wanted)


def _by_moving_ones(op: Builder, x: Tensor, shape: Shape) -> Tensor:
    """Axes of size 1 come and go at the end, where every other size is copied. So nothing has to be measured."""

    def ones_last(dims: Shape) -> list[int]:
        return sorted(range(len(dims)), key=lambda axis: dims[axis] == 1)

    def permuted(x: Tensor, order: list[int]) -> Tensor:
        return x if order == sorted(order) else _plain(op, "Transpose", x, perm=order)

    x = permuted(x, ones_last(x.shape))
    x = _plain(op, "Reshape", x, op.tensor([1 if shape[axis] == 1 else 0 for axis in ones_last(shape)]))
    return permuted(x, np.argsort(ones_last(shape)).tolist())


def _plain(op: Builder, op_type: str, *inputs: Tensor, **attributes: object) -> Tensor:
    """The node itself and none of its other forms, which might reshape in turn."""
    result: Tensor = op._emit(1, op_type, list(inputs), attributes)[0]
    return result


def hidden_from_fusion(emitter: Emitter, sizes: Value, x: Value) -> Value:
    """ONNX Runtime's optimiser makes a -1 of the one size in a Concat that it does not know, even beside a copied one.

    An Abs keeps the Concat out of its sight, where our folding or our declared shapes would lead it to that.
    """
    concat, symbols = sizes.producer, emitter.inference.symbols
    if concat is None or concat.op_type != "Concat" or sizes.sizes is None or x.shape is None:
        return sizes
    names = sizes.sizes.tolist()
    parts = [it for it in concat.inputs if it and not it.is_constant]
    was_folded = len(parts) < _computed_parts(concat.source)
    unknown = [it for i, it in enumerate(names) if isinstance(it, str) and x.shape[i : i + 1] != (it,)]
    copies = any(it == 0 or (isinstance(it, str) and it not in unknown) for it in names)
    measured = [source for part in parts if (source := _measured(part))]
    has_one_unknown = len(unknown) == 1 or (not unknown and len(parts) - len(measured) == 1 and 0 in names)
    goes_by_names = _is_for_onnx_runtime(emitter.target) and any(it is not x for it in measured)
    is_at_risk = copies and has_one_unknown and (was_folded or goes_by_names)
    if not is_at_risk or not all(map(symbols.is_natural, names)):
        return sizes
    try:
        with emitter.attempt():
            return emitter.emit("Abs", [sizes], {})[0]
    except Unsupported:
        return sizes


def _measured(part: Value) -> Value | None:
    """The tensor of which this is one size, in the form that ONNX Runtime knows."""
    value: Value | None = part
    for op_type in ("Unsqueeze", "Gather", "Shape"):
        if value is None or value.producer is None or value.producer.op_type != op_type:
            return None
        value = value.producer.inputs[0]
    return value


def _computed_parts(concat: ir.Node) -> int:
    makers = (value.producer() for value in concat.inputs if value)
    return sum(maker is not None and maker.op_type != "Constant" for maker in makers)
