"""Values read from the bits of others: BitCast, packed codes, and blocks of quantised weights."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx

from rewriter import Array, DType, Op, Size, Tensor, Unsupported, node

from ..kernels.elementary import signbit
from ..kernels.ordering import count_up_to

_FLOATS = ("float16", "float32", "float64")
_NON_LINEAR = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]  # the levels of IQ4_NL


def _powers(dtype: DType) -> Array:
    """What the leading bit is worth for each exponent field but the last. A subnormal number has that of field 1."""
    kind = np.finfo(dtype)
    return np.ldexp(1.0, [kind.minexp, *range(kind.minexp, kind.maxexp)]).astype(np.promote_types(dtype, "float32"))


def _from_bits(bits: Tensor, dtype: DType) -> Tensor:
    op = bits.op
    kind, signed = np.finfo(dtype), bits.cast(f"int{8 * dtype.itemsize}").cast(np.int64)
    rest, unit, powers = (
        op.Where(signed < 0, signed - -(2 ** (kind.bits - 1)), signed),
        2**kind.nmant,
        op.tensor(_powers(dtype)),
    )
    field = op.Div(rest, unit)
    fraction = (rest - field * unit).cast(powers.dtype) / unit
    finite = (fraction + (field > 0).cast(powers.dtype)) * powers.take(0, op.Min(field, 2**kind.nexp - 2))
    special = op.Where(fraction > 0, op.tensor(math.nan, powers.dtype), math.inf)
    size = op.Where(field < 2**kind.nexp - 1, finite, special)
    return (size * (1 - 2 * (signed < 0).cast(powers.dtype))).cast(dtype)


def _to_bits(op: Op, x: Tensor) -> Tensor:
    op.note("no operator reveals the sign and payload of a NaN, so every NaN gives the bits of the usual one")
    kind, powers = np.finfo(x.dtype), op.tensor(_powers(x.dtype))
    size, unit = abs(x).cast(powers.dtype), 2**kind.nmant
    is_finite = size < math.inf
    size = op.Where(is_finite, size, 0)
    field = count_up_to(op, powers[1:], size)
    finite = (size / powers.take(0, field) * unit).cast(np.int64) + op.Max(field - 1, 0) * unit
    special = op.IsNaN(x).cast(np.int64) * (unit // 2) + (2**kind.nexp - 1) * unit
    return op.Where(is_finite, finite, special) + signbit(x).cast(np.int64) * -(1 << (kind.bits - 1))


@node("BitCast", limits="bool, integers of whole bytes, float16, float32 and float64")
def bit_cast(op: Op, x: Tensor, *, to: int) -> Tensor:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if odd := [it.name for it in (x.dtype, dtype) if it.kind not in "biu" and it.name not in _FLOATS]:
        raise Unsupported(f"the bits of {odd[0]} are not handled")
    if x.dtype == dtype:
        return x
    return _from_bits(x, dtype) if dtype.kind == "f" else (_to_bits(op, x) if x.is_float else x).cast(dtype)


# Codes of a few bits. A group of them is one number, and the numbers' bits follow each other through the words.


def _digits(x: Tensor, radix: int, count: int) -> Tensor:
    """Each number along the last axis gives way to its digits, the least significant first."""
    return (x.op.Div(x.unsqueeze(-1), radix ** np.arange(count)) % radix).flatten(-2)


def _numbers(digits: Tensor, radix: int, count: int) -> Tensor:
    """The reverse. Zeros fill the last number."""
    numbers = (digits.size(-1) + (count - 1)) // count
    groups = digits.pad({-1: (0, numbers * count - digits.size(-1))}).unflatten(-1, [numbers, count])
    return reduce(Tensor.__add__, (groups[..., place] * int(radix**place) for place in range(count)))


def _grouping(bits: int = 0, radix: int = 0, group_size: int = 1) -> tuple[int, int, int]:
    """The radix, the codes of a group, and its bits."""
    radix = radix or 2**bits
    if radix < 2 or not 0 < group_size < 63 or radix**group_size >= 2**63:
        raise Unsupported("it needs `bits`, or a `radix` and a `group_size` that fit into int64")
    return radix, group_size, (radix**group_size - 1).bit_length()


@node("Pack")
def pack(op: Op, x: Tensor, *, axis: int = -1, output_type: int = 2, **grouping: int) -> Tensor:
    (radix, count, width), dtype = _grouping(**grouping), onnx.helper.tensor_dtype_to_np_dtype(output_type)
    bits = _digits(_numbers(x.movedim(axis, -1).cast(np.int64), radix, count), 2, width)
    return _numbers(bits, 2, 8 * dtype.itemsize).cast(dtype).movedim(-1, axis)


@node("Unpack")
def unpack(op: Op, x: Tensor, length: Size, *, axis: int = -1, **grouping: int) -> Tensor:
    radix, count, width = _grouping(**grouping)
    bits = _digits(x.movedim(axis, -1).cast(np.int64), 2, 8 * x.dtype.itemsize)
    return _digits(_numbers(bits, 2, width), radix, count)[..., :length].cast(np.uint8).movedim(-1, axis)


# GGUF's blocks of 32 weights, as [blocks, bytes] in int32


def _half(block: Tensor, start: int) -> Tensor:
    bits = block[:, start : start + 1] + block[:, start + 1 : start + 2] * 256
    return _from_bits(bits, np.dtype(np.float16)).cast(np.float32)


def _nibbles(block: Tensor) -> Tensor:
    """The last 16 bytes hold the first 16 weights in their low halves, and the others in their high ones."""
    high = block.op.Div(block[:, -16:], 16)
    return block.op.concat([block[:, -16:] - high * 16, high], 1)


def _five_bits(block: Tensor) -> Tensor:
    """The four bytes before the nibbles hold each weight's fifth bit."""
    places = np.arange(32, dtype=np.int32)
    return _nibbles(block) + block.op.Div(block[:, -20:-16].take(1, places // 8), 2 ** (places % 8)) % 2 * 16


def _bytes(block: Tensor) -> Tensor:
    return block[:, -32:] - block.op.Div(block[:, -32:], 128) * 256


_BLOCKS: dict[str, tuple[int, Callable[[Tensor], Tensor], bool]] = {  # bytes, the levels, and whether it has an offset
    "gguf:q4_0": (18, lambda block: _nibbles(block) - 8, False),
    "gguf:q4_1": (20, _nibbles, True),
    "gguf:q5_0": (22, lambda block: _five_bits(block) - 16, False),
    "gguf:q5_1": (24, _five_bits, True),
    "gguf:q8_0": (34, _bytes, False),
    "gguf:q8_1": (36, _bytes, False),
    "gguf:iq4_nl": (18, lambda block: block.op.tensor(_NON_LINEAR, np.int32).take(0, _nibbles(block)), False),
}


@node("DequantizePacked", limits="the formats with blocks of 32 weights, but mxfp4")
def dequantize_packed(op: Op, x: Tensor, *, format: str, shape: list[int], output_dtype: int = 1) -> Tensor:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(output_dtype)
    if 0 in shape:
        return op.full(shape, 0, dtype)
    if format not in _BLOCKS:
        raise Unsupported(f"the format {format} is not handled; these are: {', '.join(_BLOCKS)}")
    size, levels, has_offset = _BLOCKS[format]
    block = x.reshape([math.prod(shape) // 32, size]).cast(np.int32)
    y = levels(block).cast(np.float32) * _half(block, 0) + (_half(block, 2) if has_offset else 0)
    return y.reshape(shape).cast(dtype)
