"""Operators on statically quantised tensors. One form serves all: dequantise, compute, quantise.

Runtimes with integer kernels recognise that form and fuse it again. Such a kernel may round a tie the other way.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from ..kernels.layouts import channels_first, channels_last_if
from .linear import dequantized, quantized


def _requantized(op: Op, y: Tensor, scale: Tensor, zero_point: Tensor | None, like: Tensor) -> Tensor:
    return quantized(op, y, scale, op.tensor(0, like.dtype) if zero_point is None else zero_point)


def _unary(
    function: Callable[..., Tensor],
    op: Op,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    channels_last: bool = False,
    **attributes: Any,
) -> Tensor:
    y = function(op, dequantized(op, channels_first(x, channels_last), x_scale, x_zero_point), **attributes)
    return channels_last_if(_requantized(op, y, y_scale, y_zero_point, x), channels_last)


def _softmax(op: Op, x: Tensor, opset: int, axis: int = -1) -> Tensor:
    """Before opset 13, Softmax took all the axes from `axis` on as one."""
    return op.Softmax(x, axis=axis) if opset >= 13 else op.Softmax(x.flatten(axis), axis=-1).reshape(x.sizes)


_UNARY: dict[str, Callable[..., Tensor]] = {
    "AveragePool": lambda op, x, **window: op.AveragePool(x, **window),
    "GlobalAveragePool": lambda op, x: op.GlobalAveragePool(x),
    "LeakyRelu": lambda op, x, alpha=0.01: op.LeakyRelu(x, alpha=alpha),
    "Sigmoid": lambda op, x: op.Sigmoid(x),
    "Softmax": _softmax,
}
for _name, _function in _UNARY.items():
    node(f"com.microsoft::QLinear{_name}", requantizes=True)(partial(_unary, _function))


def _binary(
    op_type: str,
    op: Op,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    operands = dequantized(op, a, a_scale, a_zero_point), dequantized(op, b, b_scale, b_zero_point)
    return _requantized(op, op.several(1, op_type, *operands)[0], y_scale, y_zero_point, a)


for _name in ("Add", "Mul"):
    node(f"com.microsoft::QLinear{_name}", requantizes=True)(partial(_binary, _name))


def _each_dequantized(op: Op, triples: tuple[Tensor, ...]) -> list[Tensor]:
    if not triples or len(triples) % 3:
        raise Unsupported("each of its operands needs a scale and a zero point")
    return [dequantized(op, x, scale, zero) for x, scale, zero in zip(triples[::3], triples[1::3], triples[2::3])]


@node("com.microsoft::QLinearConcat", requantizes=True)
def concat(op: Op, y_scale: Tensor, y_zero_point: Tensor, *triples: Tensor, axis: int) -> Tensor:
    return quantized(op, op.concat(_each_dequantized(op, triples), axis), y_scale, y_zero_point)


@node("com.microsoft::QLinearWhere", requantizes=True)
def where(op: Op, condition: Tensor, *rest: Tensor) -> Tensor:
    return quantized(op, op.Where(condition, *_each_dequantized(op, rest[:-2])), rest[-2], rest[-1])


@node("QLinearConv", "com.microsoft::QLinearConv", requantizes=True)
def conv(
    op: Op,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: bool = False,
    **attributes: Any,
) -> Tensor:
    y = op.Conv(
        dequantized(op, channels_first(x, channels_last), x_scale, x_zero_point),
        dequantized(op, w, w_scale, w_zero_point, axis=0),
        None if bias is None else dequantized(op, bias, x_scale * w_scale, axis=0),
        **attributes,
    )
    return channels_last_if(quantized(op, y, y_scale, y_zero_point), channels_last)


def _matrix(op: Op, x: Tensor, scale: Tensor, zero_point: Tensor, axis: int) -> Tensor:
    """A batch of matrices may have a scale for each row or column of each, which DequantizeLinear cannot say."""
    if scale.rank > 1:
        return (x.cast(np.float32) - zero_point.cast(np.float32)) * scale.cast(np.float32)
    return dequantized(op, x, scale.cast(np.float32), zero_point, axis)


@node("QLinearMatMul", requantizes=True)
def matmul(
    op: Op,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    y = _matrix(op, a, a_scale, a_zero_point, -2) @ _matrix(op, b, b_scale, b_zero_point, -1)
    return quantized(op, y, y_scale.cast(np.float32), y_zero_point, axis=-2)


@node("com.microsoft::QGemm", requantizes=True)
def gemm(
    op: Op,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`c` is added to the integer product, so `alpha` scales it too. Without `y_scale` the result is a float."""
    if c is not None:
        c = c if b_scale.numel == 1 else c.expand([*c.sizes[:-1], b_scale.size(0)])
        c = dequantized(op, c, a_scale * b_scale * alpha, axis=-1)
    operands = dequantized(op, a, a_scale, a_zero_point), dequantized(op, b, b_scale, b_zero_point, axis=1 - transB)
    y = op.Gemm(*operands, c, alpha=alpha, transA=transA, transB=transB)
    return y if y_scale is None else _requantized(op, y, y_scale, y_zero_point, a)
