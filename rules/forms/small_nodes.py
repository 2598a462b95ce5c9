"""Pools, reductions and activations. They compute little, but a runtime may go through them element by element."""

from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from ..standard.pooling import maximum
from .layers import require

_NEVER_FALL = ("Clip", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh")


def _is_off_the_last_axis(op: Op, x: Tensor, axis: int | None) -> bool:
    """Before opset 13, a Softmax takes in all the axes after its own."""
    return x.dtype == np.float32 and op.opset >= 13 and axis is not None and x.axis(axis) != x.rank - 1


@node("Softmax", scope="tune", name="Softmax.last_axis")
def softmax_along_the_last(op: Op, x: Tensor, *, axis: int | None = None) -> Tensor:
    require(_is_off_the_last_axis(op, x, axis))
    return op.Softmax(x.movedim(axis or 0, -1), axis=-1).movedim(-1, axis or 0)


def _below_its_largest(op: Op, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    if axis is None:
        axis = -1 if op.opset >= 13 else 1
    require(x.dtype == np.float32 and (op.opset >= 13 or x.axis(axis) == x.rank - 1))
    return x - x.max(axis, True), axis


@node("Softmax", scope="tune", name="Softmax.spelled_out")
def softmax_spelled_out(op: Op, x: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = _below_its_largest(op, x, axis)
    powers = op.Exp(x)
    return powers * op.Reciprocal(powers.sum(axis, True))


@node("LogSoftmax", scope="tune", name="LogSoftmax.spelled_out")
def log_softmax_spelled_out(op: Op, x: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = _below_its_largest(op, x, axis)
    return x - op.Log(op.Exp(x).sum(axis, True))


@node("MaxPool", scope="tune", name="MaxPool.before_the_activation")
def pool_first(op: Op, x: Tensor, **attributes: Any) -> Tensor:
    """A function that never falls keeps the largest element the largest, and has less to do behind the pool."""
    if (activation := x.made_by(*_NEVER_FALL)) is None or activation.attributes.get("alpha", 1) < 0 or op.outputs > 1:
        raise Unsupported
    require(max(attributes.get("strides", [1])) > 1)
    return activation.again(op.MaxPool(activation[0], **attributes))


@node("GlobalMaxPool", scope="tune", name="GlobalMaxPool.before_the_activation")
def global_pool_first(op: Op, x: Tensor) -> Tensor:
    """These functions fall and then rise, so their largest value is at one end of the range."""
    if (activation := x.made_by("Gelu", "HardSwish", "Relu")) is None:
        raise Unsupported
    before = activation[0]
    return op.Max(activation.again(op.GlobalMaxPool(before)), activation.again(before.min(range(2, x.rank), True)))


@node("MaxPool", scope="tune", name="MaxPool.axis_by_axis")
def pool_by_axes(
    op: Op,
    x: Tensor,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    ceil_mode: bool = False,
    auto_pad: str = "NOTSET",
    storage_order: int = 0,
) -> Tensor:
    require(len(kernel_shape) == 2 and min(kernel_shape) > 2 and auto_pad == "NOTSET" and op.outputs == 1)
    require(not ceil_mode and max(dilations or [1]) == 1)
    (top, left, bottom, right), (down, across) = pads or [0] * 4, strides or [1, 1]
    x = op.MaxPool(x, kernel_shape=[kernel_shape[0], 1], pads=[top, 0, bottom, 0], strides=[down, 1])
    return op.MaxPool(x, kernel_shape=[1, kernel_shape[1]], pads=[0, left, 0, right], strides=[1, across])


@node("MaxPool", scope="tune", name="MaxPool.shifted_copies")
def pool_of_shifted_copies(op: Op, x: Tensor, **attributes: Any) -> Tensor:
    require(x.dtype == np.float32 and op.outputs == 1 and max(attributes["kernel_shape"]) <= 3)
    return maximum(op, x, **attributes)


@node("GlobalAveragePool", scope="tune", name="GlobalAveragePool.reduction")
def pool_as_a_mean(op: Op, x: Tensor) -> Tensor:
    return x.mean(range(2, x.rank), True)


@node("ReduceMean", scope="tune", name="ReduceMean.pool")
def mean_as_a_pool(
    op: Op, x: Tensor, axes: list[int], *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    require(x.dtype == np.float32 and x.rank == 4 and sorted(map(x.axis, axes)) == [2, 3])
    y = op.GlobalAveragePool(x)
    return y if keepdims else y.squeeze(2, 3)


def _as_a_product(op: Op, x: Tensor, axes: list[int], keepdims: bool, is_mean: bool) -> Tensor:
    require(x.dtype == np.float32 and x.rank >= 2 and len(axes) == 1 and x.axis(axes[0]) >= x.rank - 2)
    axis = x.axis(axes[0])
    count = x.static(axis)
    require(count > 1)
    ones = np.ones((count, 1), np.float32)
    y = x @ ones if axis == x.rank - 1 else ones.T @ x
    y = y / count if is_mean else y
    return y if keepdims else y.squeeze(axis)


@node("ReduceSum", scope="tune", name="ReduceSum.product")
def sum_as_a_product(
    op: Op, x: Tensor, axes: list[int], *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    return _as_a_product(op, x, axes, keepdims, False)


@node("ReduceMean", scope="tune", name="ReduceMean.product")
def mean_as_a_product(
    op: Op, x: Tensor, axes: list[int], *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    return _as_a_product(op, x, axes, keepdims, True)


@node("Pow", scope="tune", name="Pow.products")
def power_by_products(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    require(exponent.number in (2, 3))
    return x * x if exponent.number == 2 else x * x * x
