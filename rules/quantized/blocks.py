"""Weights of 2, 4 or 8 bits with a scale for each block, as language models have them."""

from collections.abc import Callable

import numpy as np

from rewriter import Array, Op, Size, Tensor, Unsupported, node

from .linear import dequantize, repeated
from .packing import (
    as_bytes,
    as_codes,
    as_float,
    codes_in,
    decoded,
    from_bytes,
    integer_type,
    is_narrow,
    note_unpacking,
    unpacked,
)

_BLOCKS_SINCE = {2: 25, 4: 21, 8: 21}  # the opset whose DequantizeLinear takes codes of so many bits in blocks
_FUSION = (
    "ONNX Runtime fuses the new nodes again, and then rounds their input to 8 bits, as with accuracy_level=4. "
    "To keep float32, set its session option session.qdq_matmulnbits_accuracy_level to 1"
)
# What the 16 codes of bitsandbytes stand for: a float with a sign bit, and the quantiles of a normal distribution.
_FP4 = np.outer([1, -1], [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]).ravel()
_NF4 = np.array(
    [
        *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ]
)


def _columns(packed: Array, rows: int, bits: int, length: int, signed: bool) -> Array:
    """Each packed row becomes a column of `length` codes."""
    return as_codes(codes_in(packed.reshape(rows, -1), bits)[:, :length], bits, signed).T


def _transposed(scales: Array, rows: int) -> Array:
    return scales.reshape(rows, -1).T


def _for_dequantize_linear(
    op: Op,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    shape: tuple[int, int],
    bits: int,
    block_size: int,
) -> tuple[Tensor, Tensor, Tensor | None] | None:
    """The three weights as a blocked DequantizeLinear takes them, if there can be one.

    In this very layout, runtimes fuse it with the MatMul that follows.
    """
    if bits not in _BLOCKS_SINCE:
        raise Unsupported(f"codes of {bits} bits are not handled")
    is_stored = all(it is None or it.is_constant for it in (packed, scales, zero_points))
    if not is_stored or not op.allows("DequantizeLinear") or (zero_points is not None and zero_points.is_float):
        return None
    op.prefer_opset(_BLOCKS_SINCE[bits], f"{bits}-bit weights in blocks")
    if op.opset < _BLOCKS_SINCE[bits]:
        return None
    (length, width), blocks, signed = shape, -(-shape[0] // block_size), zero_points is None
    dtype = integer_type(bits, signed)
    return (
        packed.repacked(shape, dtype, _columns, width, bits, length, signed),
        scales.repacked([blocks, width], scales.dtype, _transposed, width),
        None
        if zero_points is None
        else zero_points.repacked([blocks, width], dtype, _columns, width, bits, blocks, False),
    )


def weight_matrix(
    op: Op,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    shape: tuple[int, int],
    bits: int,
    block_size: int,
    groups: Tensor | None = None,
) -> Tensor:
    """The float matrix of `shape`, for a product from the right, of weights that are packed column by column.

    Without zero points the zero is the middle code. `groups` names the block of each row, where they are shuffled.
    """
    if groups is None and (stored := _for_dequantize_linear(op, packed, scales, zero_points, shape, bits, block_size)):
        op.note(_FUSION)
        return op.DequantizeLinear(*stored, axis=0, block_size=block_size)
    (length, width), blocks = shape, -(-shape[0] // block_size)

    def each(per_block: Tensor) -> Tensor:
        per_block = per_block.cast(np.float32).reshape([width, blocks])
        if groups is None:
            return per_block.unsqueeze(2)
        return per_block.take(
            1, groups.pad({0: (0, blocks * block_size - groups.size(0))}).reshape([blocks, block_size])
        )

    note_unpacking(packed, bits)
    if zero_points is not None and not zero_points.is_float:
        zero_points = unpacked(zero_points.reshape([width, -1]), bits, blocks)
    codes = unpacked(packed.reshape([width, blocks, -1]), bits, block_size)
    weights = (codes - (2 ** (bits - 1) if zero_points is None else each(zero_points))) * each(scales)
    return weights.flatten(1)[:, :length].transpose().cast(scales.dtype)


def _filled_up(op: Op, x: Tensor, count: int) -> Tensor:
    """The `count` elements of `x`, or zeros if it has none."""
    return op.concat([x.reshape([-1]), op.full([count], 0, x.dtype)])[:count].reshape([count])


def _matmul_reference(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None,
    g_idx: Array | None,
    bias: Array | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int,
    **_: int,
) -> Array:
    """For the forms that ONNX Runtime has no kernel for on this processor."""

    def numbers(packed: Array) -> Array:
        digits = np.unpackbits(packed.reshape(N, -1), axis=1, bitorder="little").reshape(N, -1, bits)
        return np.asarray(digits @ 2.0 ** np.arange(bits))

    y = np.zeros((*a.shape[:-1], N))
    if b.size:
        block = np.arange(K) // block_size if g_idx is None else g_idx[:K]
        zeros: Array | int = 2 ** (bits - 1)
        if zero_points is not None:
            zeros = (numbers(zero_points) if zero_points.dtype == np.uint8 else zero_points.reshape(N, -1))[:, block]
        y = a @ ((numbers(b)[:, :K] - zeros) * scales.reshape(N, -1)[:, block]).T
    return (y if bias is None else y + bias).astype(a.dtype)


@node("com.microsoft::MatMulNBits", reference=_matmul_reference, limits="2, 4 or 8 bits; not prepacked for a GPU")
def matmul(
    op: Op,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` lets a kernel round `a`. Standard ONNX leaves that choice to the runtime."""
    if weight_prepacked:
        raise Unsupported("its weights are in the private layout of a GPU kernel; build it without weight_prepacked")
    if 0 in b.shape:  # a projection that was left out
        y = op.full([*a.sizes[:-1], N], 0, a.dtype)
    elif not all(isinstance(size, int) for size in b.shape):  # an adapter's slot, which a call may leave empty
        blocks = -(-K // block_size)
        whole = _filled_up(op, b, N * blocks * block_size * bits // 8).reshape([N, blocks, block_size * bits // 8])
        if not all(isinstance(size, int) and size for size in scales.shape):
            scales = _filled_up(op, scales, N * blocks)
        y = a @ weight_matrix(op, whole, scales, zero_points, (K, N), bits, block_size, g_idx)
        y = op.Where(op.tensor(b.numel) > 0, y, 0)
    else:
        y = a @ weight_matrix(op, b, scales, zero_points, (K, N), bits, block_size, g_idx)
    return y if bias is None else y + bias


@node("com.microsoft::MatMulBnb4")
def bitsandbytes_matmul(
    op: Op,
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: bool = True,
    training_mode: bool = False,
) -> Tensor:
    """These codes are not evenly spaced, so the graph looks them up. Here the high half of a byte comes first."""
    if quant_type not in (0, 1):
        raise Unsupported(f"the quant_type {quant_type} is not known")
    note_unpacking(b, 4)
    pairs = decoded(b.reshape([-1, 1]), (_FP4, _NF4)[quant_type], 2)[:, ::-1]
    weights = pairs.flatten()[: N * K] * repeated(absmax.cast(np.float32).flatten(), 0, block_size, N * K)
    weights = weights.reshape([N, K]).cast(a.dtype)
    return a @ (weights.transpose() if transB else weights)


def _looked_up(op: Op, indices: Tensor, size: Size, axis: int, rows_at: Callable[[Tensor], Tensor]) -> Tensor:
    """Unlike in Gather, an index that is out of range gives zeros."""
    flat = indices.reshape([indices.numel])
    inside = (flat >= -size) & (flat < size)
    y = rows_at(op.Where(inside, flat, 0))
    return op.Where(inside.unsqueeze(*range(1, y.rank - axis)), y, 0).unflatten(axis, indices.sizes)


@node("com.microsoft::GatherBlockQuantized", name="GatherBlockQuantized.tied", limits="the weight of a MatMulNBits")
def gather_tied(
    op: Op,
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Embeddings that are the last layer's weight, reshaped. They read that layer's new one, to keep one copy."""
    table = data.stored
    is_tied = table is not None and (table.rank, data.rank, table.dtype.name) == (3, 2, "uint8")
    if table is None or not is_tied or (data.axis(gather_axis), data.axis(quantize_axis)) != (0, 1):
        raise Unsupported
    shape = data.static(1) * 8 // bits, data.static(0)
    if not (weights := _for_dequantize_linear(op, table, scales, zero_points, shape, bits, block_size)):
        raise Unsupported

    def rows_at(rows: Tensor) -> Tensor:
        # Gather takes no 4-bit type. A runtime folds the Cast and the Transpose once, when it loads the model.
        whole = np.int8 if zero_points is None else np.uint8
        codes, steps, zeros = (
            None if it is None else (it if it is weights[1] else it.cast(whole)).transpose().take(0, rows)
            for it in weights
        )
        return dequantize(op, op.tensor(codes), op.tensor(steps), zeros, axis=1, block_size=block_size)

    return _looked_up(op, indices, shape[1], 0, rows_at)


@node("com.microsoft::GatherBlockQuantized")
def gather(
    op: Op,
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Gathers bytes and unpacks only those, so that a step does not dequantise the whole vocabulary."""
    axis, along, last = data.axis(gather_axis), data.axis(quantize_axis), data.rank - 1
    is_early = axis not in (along, last)  # otherwise a row is no whole number of bytes and blocks
    is_bytes = data.dtype == np.uint8

    def rows_at(rows: Tensor) -> Tensor:
        def chosen(table: Tensor) -> Tensor:
            return table.take(axis, rows) if is_early else table

        def levels(table: Tensor, length: int) -> Tensor:
            if is_bytes:
                return unpacked(chosen(table), bits, length)
            if is_narrow(table.dtype) and table.is_constant:
                return from_bytes(chosen(as_bytes(table)), table.dtype, length)
            return chosen(as_float(table))

        codes = levels(data, data.static(last) * (8 // bits if is_bytes else 1))
        zeros = None if zero_points is None else levels(zero_points, scales.static(last))
        if is_bytes and zeros is None:
            codes -= 2 ** (bits - 1)
        steps = scales if scales.shape[axis] == 1 else chosen(scales)
        y = dequantize(op, codes, steps, zeros, axis=along, block_size=block_size or codes.static(along))
        return y if is_early else y.take(axis, rows)

    return _looked_up(op, indices, data.size(axis), axis, rows_at)
