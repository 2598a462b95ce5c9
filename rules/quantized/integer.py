"""Products of integers, and ONNX Runtime's dynamically quantised layers, which are built on them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from ..vendor.attention import HIDDEN, self_attention
from ..vendor.fusions import normalized, words_in
from .linear import dequantized

_EXACT = 2**23  # float32 holds every half below this
_WIDEST = 255  # the distance of an 8-bit code from its zero point


def _centred(x: Tensor, zero_point: Tensor | None, dtype: type, axes_after: int = 0) -> Tensor:
    """A vector of zero points belongs to the axis that has `axes_after` others after it."""
    if zero_point is None:
        return x.cast(dtype)
    zero = zero_point.cast(dtype)
    if zero.rank == 1:
        zero = zero.reshape([]) if zero.shape == (1,) else zero.unsqueeze(*range(1, axes_after + 1))
    return x.cast(dtype) - zero


def _exactly(op: Op, product: Callable[[Tensor], Tensor], x: Tensor, terms: int) -> Tensor:
    """A sum of `terms` products with 8-bit weights, in int32 from float32 kernels.

    Where a sum could outgrow float32's whole numbers, `x` is split into digits that are small enough.
    """

    def whole(digit: Tensor) -> Tensor:
        return op.Floor(product(digit) + 0.5).cast(np.int32)  # a fast convolution is only nearly exact

    base = _EXACT // (_WIDEST * max(terms, 1))
    if base < 2:
        raise Unsupported(f"a sum of {terms} products is too long to be exact in float32")
    base, largest, place, parts = 2 ** int(math.log2(base)), _WIDEST, 1, []
    while largest > base:
        upper = op.Floor(x * (1 / base))
        parts.append(whole(x - upper * base) * place)
        x, largest, place = upper, -(-largest // base), place * base
    return sum(parts, whole(x) * place)


@node("MatMulInteger", name="MatMulInteger.float", limits="a static length of the sums")
def matmul_in_float(
    op: Op, a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    weights = _centred(b, b_zero_point, np.float32)
    return _exactly(op, lambda x: x @ weights, _centred(a, a_zero_point, np.float32, 1), b.static(-min(b.rank, 2)))


@node("MatMulInteger")
@node("com.microsoft::MatMulInteger16")
def matmul_in_int32(
    op: Op, a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return _centred(a, a_zero_point, np.int32, 1) @ _centred(b, b_zero_point, np.int32)


@node("ConvInteger", limits="a filter of static size")
def conv(
    op: Op,
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    """The padding is the zero point, so it is subtracted first."""
    weights, terms = _centred(w, w_zero_point, np.float32, w.rank - 1), math.prod(map(w.static, range(1, w.rank)))
    return _exactly(op, lambda it: op.Conv(it, weights, **attributes), _centred(x, x_zero_point, np.float32), terms)


@node("com.microsoft::MatMulIntegerToFloat", widen=True)
def scaled_matmul(
    op: Op,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """The nodes that ONNX Runtime's quantiser writes, and that its optimiser fuses again."""
    y = op.MatMulInteger(a, b, a_zero_point, b_zero_point).cast(np.float32) * (a_scale * b_scale)
    return y if bias is None else y + bias


@node("com.microsoft::DynamicQuantizeMatMul")
def dynamic_matmul(
    op: Op, a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, a_scale, a_zero_point = op.several(3, "DynamicQuantizeLinear", a)
    return scaled_matmul(op, codes, b, a_scale, b_scale, a_zero_point, b_zero_point, bias)


@node("com.microsoft::QAttention", widen=True, limits="no rotary embedding, no shared cache")
def attention(
    op: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: bool = False,
    scale: float = 0,
    mask_filter_value: float = HIDDEN,
    past_present_share_buffer: bool = False,
    do_rotary: bool = False,
) -> tuple[Tensor, Tensor | None]:
    if past_present_share_buffer or do_rotary:
        raise Unsupported("a cache that past and present share, and do_rotary, are not handled")
    projected = scaled_matmul(op, x, weight, x_scale, weight_scale, x_zero_point, weight_zero_point, bias)
    return self_attention(op, projected, None, num_heads, mask, None, past, unidirectional, scale, mask_filter_value)


@node("com.microsoft::QEmbedLayerNormalization")
def embed_layer_norm(
    op: Op,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *parameters: Tensor | None,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor]:
    """`parameters` are the scales of the five tables, then their zero points. Only the rows in use are dequantised."""
    tables = [
        words.take(0, ids),
        positions.take(0, op.arange(ids.size(1))),
        None if segments is None or segment_ids is None else segments.take(0, segment_ids),
        gamma,
        beta,
    ]
    first, *others, gamma, beta = (
        dequantized(op, table, op.tensor(scale), zero_point)
        for table, scale, zero_point in zip(tables, parameters[:5], parameters[5:], strict=True)
        if table is not None
    )
    return normalized(op, sum(others, first), gamma, beta, epsilon), words_in(op, ids, mask)
