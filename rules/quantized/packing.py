"""Packs and unpacks codes of 2 or 4 bits, in NumPy and in the graph. The first of a byte is in its lowest bits."""

import math

import ml_dtypes
import numpy as np

from rewriter import Array, DType, Tensor

_FEW = 64  # values, which are not worth the nodes that would unpack them


def integer_type(bits: int, signed: bool) -> DType:
    name = f"{'' if signed else 'u'}int{bits}"
    return np.dtype(getattr(ml_dtypes, name, name))


def is_integer(dtype: DType) -> bool:
    """NumPy's own test does not know the types below 8 bits."""
    return "int" in dtype.name


def bits_of(dtype: DType) -> int:
    return int((ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo)(dtype).bits)


def span(dtype: DType) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


def codes_in(packed: Array, bits: int) -> Array:
    """The unsigned codes along the last axis."""
    parts = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(parts))


def _as_bytes(values: Array) -> Array:
    bits = bits_of(values.dtype)
    codes = values.view(np.uint8) & (2**bits - 1)
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % (8 // bits))])
    return np.asarray(sum(codes[..., i :: 8 // bits] << (i * bits) for i in range(8 // bits)), np.uint8)


def as_bytes(weight: Tensor) -> Tensor:
    """A constant of a narrow type as uint8, which every opset has. Each row starts on a new byte."""
    *rows, length = map(weight.static, range(weight.rank))
    return weight.repacked([*rows, -(-length * bits_of(weight.dtype) // 8)], np.uint8, _as_bytes)


def decoded(packed: Tensor, table: Array, length: int) -> Tensor:
    """The first `length` values of each row, where the code `i` stands for `table[i]`."""
    codes = codes_in(np.arange(256, dtype=np.uint8)[:, None], len(table).bit_length() - 1)
    values: Tensor = packed.op.tensor(table[codes], np.float32)
    return values.take(0, packed.cast(np.int32)).flatten(-2).slice(-1, 0, length)


def unpacked(packed: Tensor, bits: int, length: int) -> Tensor:
    """The first `length` unsigned codes of each row, in float32."""
    if bits == 8:
        return packed.cast(np.float32)[..., :length]
    shifted = packed.op.Floor(packed.cast(np.float32).unsqueeze(-1) * 0.5 ** np.arange(0, 8, bits))
    codes: Tensor = shifted - packed.op.Floor(shifted * 0.5**bits) * 2**bits
    return codes.flatten(-2)[..., :length]


def from_bytes(packed: Tensor, dtype: DType, length: int) -> Tensor:
    """Undoes `as_bytes`, into float32."""
    bits = bits_of(dtype)
    if not is_integer(dtype):
        return decoded(packed, np.arange(2**bits, dtype=np.uint8).view(dtype).astype(np.float32), length)
    codes = unpacked(packed, bits, length)
    # Two's complement: the upper half of the codes is negative.
    return codes - packed.op.Floor(codes * 0.5 ** (bits - 1)) * 2**bits if span(dtype)[0] else codes


def is_narrow(dtype: DType) -> bool:
    """Whether this is one of the types of at most 8 bits that only the newest opsets and runtimes have."""
    return dtype.itemsize == 1 and dtype not in (np.int8, np.uint8)


def note_unpacking(x: Tensor, bits: int) -> None:
    x.op.note(
        f"the {bits}-bit weights keep their size in the file, and the graph unpacks them. A runtime that folds "
        f"constants holds them in float32, {32 // bits} times as large"
    )


def as_codes(codes: Array, bits: int, signed: bool) -> Array:
    """Unsigned codes, one in each byte, in the type of their width. For a signed one, the middle code becomes 0."""
    return np.asarray(codes ^ 2 ** (bits - 1) if signed else codes).view(integer_type(bits, signed))


def as_float(x: Tensor) -> Tensor:
    """Quantised values in float32. A narrow weight stays packed in the file, and the graph unpacks it."""
    if not is_narrow(x.dtype) or not x.is_constant:
        return x.cast(np.float32)
    if math.prod(map(x.static, range(x.rank))) <= _FEW:
        return x.op.tensor(x.constant, np.float32)
    note_unpacking(x, bits_of(x.dtype))
    return from_bytes(as_bytes(x), x.dtype, x.static(-1))
