"""Casts that a runtime gets wrong, by way of comparisons and arithmetic."""

import numpy as np
import onnx

from rewriter import Op, Tensor, Unsupported, node


@node("Cast", name="Cast.truth", limits="to and from bool")
def by_comparison(op: Op, x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind == "b" and x.dtype.kind in "iuf":
        return ~op.Equal(x, 0)
    if x.dtype.kind == "b" and dtype.kind in "iuf":
        return op.Where(x, np.ones((), dtype), np.zeros((), dtype))
    raise Unsupported


@node("Cast", name="Cast.wrapped", limits="to 8 or 16 bits, from a wider integer")
def wrapped_first(op: Op, x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """ONNX keeps the low bits, where many runtimes saturate. A float in range is cast exactly by all."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind not in "iu" or x.dtype.kind != "i" or not dtype.itemsize <= 2 < x.dtype.itemsize:
        raise Unsupported
    low = int(np.iinfo(dtype).min)
    return ((x - low) % (1 << 8 * dtype.itemsize) + low).cast(np.float32).cast(dtype)


@node("Cast", name="Cast.table", limits="from int64 positions below 65,536, such as those of a TopK")
def by_table(op: Op, x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """For a runtime whose only use for an int64 is to pick an element."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if x.dtype != np.int64 or dtype not in (np.int32, np.float32) or x.range.low < 0 or x.range.high >= 2**16:
        raise Unsupported
    return op.Gather(op.tensor(np.arange(x.range.high + 1), dtype), x)


@node("Cast", name="Cast.quantized", limits="to and from uint8")
def by_quantizers(op: Op, x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """For an NPU whose only bytes are quantised numbers. Those saturate and round, so the low bits are taken first."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if x.dtype == np.uint8 and dtype.kind in "bif":
        number = op.DequantizeLinear(x, np.float32(1), np.uint8(0))
        return (number.cast(np.int64) if dtype == np.int8 else number).cast(dtype)  # only an integer wraps
    if dtype != np.uint8 or x.dtype.kind not in "bif" or x.dtype == np.float64:
        raise Unsupported
    if x.dtype != bool and not 0 <= x.range.low <= x.range.high < 256:
        x = x.cast(np.int64) % 256
    whole = op.Floor(x.cast(np.float32)) if x.is_float else x.cast(np.float32)
    return op.QuantizeLinear(whole, np.float32(1), np.uint8(0))


@node("Cast", name="Cast.int64", limits="floats to int32")
def through_int64(op: Op, x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor:
    if not x.is_float or to != onnx.TensorProto.INT32:
        raise Unsupported
    return x.cast(np.int64).cast(np.int32)
