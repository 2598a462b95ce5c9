"""QuantizeLinear and DequantizeLinear: how other rules emit them, and what they become where they may not stay.

The rules of one operator stand cheapest first: a plainer form of the same node, then arithmetic.
"""

import ml_dtypes
import numpy as np
import onnx

from rewriter import Array, DType, Op, Size, Tensor, Unsupported, node

from .packing import as_codes, as_float, bits_of, integer_type, is_integer, span


def _is_one_number(x: Tensor) -> bool:
    return all(size == 1 for size in x.shape)


def _parameters(scale: Tensor, zero_point: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """ONNX Runtime takes a vector of one for a scalar, and one zero point for many scales. ONNX does not."""
    scale = scale.reshape([]) if _is_one_number(scale) else scale
    if zero_point is not None and _is_one_number(zero_point):
        zero_point = zero_point.reshape([]).expand(scale.sizes)
    elif zero_point is not None and not scale.rank:
        scale = scale.expand(zero_point.sizes)
    return scale, zero_point


def dequantized(op: Op, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, axis: int = 1) -> Tensor:
    """`axis` counts only for a vector of scales."""
    scale, zero_point = _parameters(scale, zero_point)
    if scale.rank and op.opset < 13:
        return dequantize(op, x, scale, zero_point, axis=axis)
    return op.DequantizeLinear(x, scale, zero_point, axis=axis if scale.rank else None)


def quantized(op: Op, x: Tensor, scale: Tensor, zero_point: Tensor, axis: int = 1) -> Tensor:
    """The result has the type of `zero_point`."""
    scale, zero = _parameters(scale, zero_point)
    if scale.rank and op.opset < 13:
        return quantize(op, x, scale, zero, axis=axis)
    return op.QuantizeLinear(x, scale, zero, axis=axis if scale.rank else None)


def repeated(x: Tensor, axis: int, times: int, length: Size) -> Tensor:
    """One value for each block becomes one for each element. The last block may be short."""
    axis = x.axis(axis)
    sizes = [*x.sizes[: axis + 1], times, *x.sizes[axis + 1 :]]
    return x.unsqueeze(axis + 1).expand(sizes).flatten(axis, axis + 1).slice(axis, 0, length)


def _beside(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point in float32, so that it broadcasts to `x`."""
    parameter = as_float(parameter)
    if _is_one_number(parameter):
        return parameter.reshape([])
    if block_size:
        return repeated(parameter, axis, block_size, x.size(axis))
    return parameter.unsqueeze(*range(1, x.rank - x.axis(axis)))


def _is_all(x: Tensor | None, value: int) -> bool:
    known = np.zeros(()) if x is None else x.constant
    return known is not None and bool((known.astype(np.float32) == value).all())


def _named_type(number: int, otherwise: DType) -> DType:
    return onnx.helper.tensor_dtype_to_np_dtype(number) if number else otherwise


def _is_centred(dtype: DType, zero_point: Tensor | None) -> bool:
    """Whether these codes are those of the signed type of their width, without a zero point."""
    if not is_integer(dtype) or bits_of(dtype) > 8:
        return False
    return _is_all(zero_point, span(dtype)[0] + 2 ** (bits_of(dtype) - 1))


def _signed(codes: Array) -> Array:
    return as_codes(codes.astype(np.uint8), bits_of(codes.dtype), signed=True)


@node(
    "DequantizeLinear",
    name="DequantizeLinear.symmetric",
    plainer=True,
    limits="a zero point in the middle of the range",
)
def dequantize_symmetric(op: Op, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, **form: int) -> Tensor:
    """Signed codes without a zero point are the form that most accelerators take."""
    is_unsigned = x.dtype.name.startswith("u")
    if zero_point is None or not _is_centred(x.dtype, zero_point) or (is_unsigned and not x.is_constant):
        raise Unsupported
    if is_unsigned:
        x = x.repacked(x.shape, integer_type(bits_of(x.dtype), True), _signed)
    if scale.rank and op.opset < 13:
        raise Unsupported
    return op.DequantizeLinear(x, scale, **form)


@node("DequantizeLinear")
def dequantize(
    op: Op,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    levels = as_float(x)
    if zero_point is not None and not _is_all(zero_point, 0):
        levels -= _beside(zero_point, x, axis, block_size)
    return (levels * _beside(scale, x, axis, block_size)).cast(_named_type(output_dtype, scale.dtype))


def _nearest_float(op: Op, x: Tensor, dtype: DType) -> Tensor:
    """The nearest value of a narrow float type, or its largest. Values are evenly spaced within each power of two."""
    info = ml_dtypes.finfo(dtype)
    x = op.Clip(x, -float(info.max), float(info.max))
    # A logarithm that errs next to a power of two does no harm: both spacings hold that power.
    octave = op.Floor(op.Log(op.Max(abs(x), float(info.smallest_normal))) * (1 / np.log(2)))
    spacing = op.Pow(2.0, op.Max(octave, float(info.minexp)) - int(info.nmant))
    return op.Round(x / spacing) * spacing


def _levels(
    op: Op, x: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: DType, axis: int, block_size: int
) -> tuple[Tensor, Tensor | int]:
    """What QuantizeLinear gives, still in float32, and the zero point that was added."""
    scaled = x.cast(np.float32) / _beside(scale, x, axis, block_size)
    if not is_integer(dtype):
        return _nearest_float(op, scaled, dtype), 0
    zero = 0 if zero_point is None or _is_all(zero_point, 0) else _beside(zero_point, x, axis, block_size)
    return op.Clip(op.Round(scaled) + zero, *span(dtype)), zero


def _code_type(zero_point: Tensor | None, output_dtype: int, saturate: bool, precision: int) -> DType:
    dtype = _named_type(output_dtype, np.dtype(np.uint8)) if zero_point is None else zero_point.dtype
    if precision not in (0, onnx.TensorProto.FLOAT) or not (saturate or is_integer(dtype)):
        raise Unsupported("it divides in another type than float32, or does not saturate")
    return dtype


@node("QuantizeLinear", limits="divides in float32, and saturates")
def quantize(
    op: Op,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: bool = True,
    precision: int = 0,
) -> Tensor:
    dtype = _code_type(zero_point, output_dtype, saturate, precision)
    return _levels(op, x, scale, zero_point, dtype, axis, block_size)[0].cast(dtype)


@node("DynamicQuantizeLinear")
def dynamic_quantize(op: Op, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The range always holds 0. Where it holds nothing else, ONNX Runtime takes a scale of 1."""
    with_zero = op.concat([x.flatten(), op.tensor([0], x.dtype)])
    low, high = with_zero.min(), with_zero.max()
    scale = op.Where(high > low, (high - low) / 255, 1)
    zero = op.Round(op.Clip(-low / scale, 0, 255))
    return op.Clip(op.Round(x / scale) + zero, 0, 255).cast(np.uint8), scale, zero.cast(np.uint8)


# ONNX Runtime's own pair brought 16 and 4 bits before opset 21 had them.


def _prefer_opset_for(op: Op, dtype: DType) -> None:
    if bits_of(dtype) in (4, 16) and op.allows("DequantizeLinear"):
        op.prefer_opset(21, f"{dtype.name} codes")


@node("com.microsoft::QuantizeLinear", name="QuantizeLinear.contrib")
def contrib_quantize(op: Op, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    zero_point = op.tensor(0, np.uint8) if zero_point is None else zero_point
    _prefer_opset_for(op, zero_point.dtype)
    return quantized(op, x, scale, zero_point, axis)


@node("com.microsoft::DequantizeLinear", name="DequantizeLinear.contrib")
def contrib_dequantize(op: Op, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    _prefer_opset_for(op, x.dtype)
    return dequantized(op, x, scale, zero_point, axis)
