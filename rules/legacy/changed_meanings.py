"""Operators whose meaning changed after opset 7. A node that cannot stay gets today's spelling of what it meant."""

from functools import partial

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from . import removed


def _leave_if_it_may_stay(op: Op) -> None:
    if op.may_stay:
        raise Unsupported


def over_the_remaining_axes(op_type: str, op: Op, x: Tensor, *, axis: int = 1) -> Tensor:
    """Until opset 12 these worked on all the axes from `axis` on, as if they were one."""
    _leave_if_it_may_stay(op)
    if axis == -1 or x.axis(axis) == x.rank - 1:
        raise Unsupported
    return op.several(1, op_type, x.flatten(axis), axis=-1)[0].reshape(x.sizes)


for _op_type in ("Softmax", "LogSoftmax", "Hardmax"):
    node(_op_type, name=f"{_op_type}.flattened", until=12)(partial(over_the_remaining_axes, _op_type))


@node("Resize", name="Resize.10", until=10)
def first_resize(op: Op, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """ONNX Runtime takes the nearest element by rounding down where an axis grows, and up where it shrinks."""
    _leave_if_it_may_stay(op)
    resize = partial(op.Resize, mode=mode, coordinate_transformation_mode="asymmetric")
    if mode != "nearest":
        return resize(x, None, scales)
    for rounding, factors in (("ceil", op.Min(scales, 1)), ("floor", op.Max(scales, 1))):
        if factors.constant is None or (factors.constant != 1).any():
            x = resize(x, None, factors, nearest_mode=rounding)
    return x


@node("Upsample", name="Upsample.9", until=9)
def upsample(op: Op, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    _leave_if_it_may_stay(op)
    return removed.upsample(op, x, scales, mode=mode)


@node("Scatter")
def scatter(op: Op, x: Tensor, index: Tensor, updates: Tensor, *, axis: int = 0) -> Tensor:
    """Renamed at opset 11."""
    return op.ScatterElements(x, index, updates, axis=axis)


@node("Dropout", name="Dropout.mask", until=11)
def dropout_with_mask(op: Op, x: Tensor, *, ratio: float = 0.5, **first_opset: object) -> tuple[Tensor, Tensor]:
    """These opsets do not say what the mask is at inference. ONNX Runtime clears it, and from opset 12 on sets it."""
    _leave_if_it_may_stay(op)
    if not op.wants(1):
        raise Unsupported
    return x, op.full(x.sizes, 0, x.dtype if op.source_opset < 10 else np.dtype(bool))
