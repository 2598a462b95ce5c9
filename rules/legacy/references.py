"""What old nodes meant. ONNX Runtime has no kernel for most of them, and ONNX's evaluator reads them as new ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from rewriter import Array

from ..aten.references import convolution, pooling


def divide(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)


def broadcasting(meaning: Callable[..., Any], a: Array, b: Array, *, broadcast: bool, axis: Any, **_: Any) -> Any:
    if broadcast and axis is not None and b.size != 1:
        shape = [1] * a.ndim
        shape[axis % a.ndim : axis % a.ndim + b.ndim] = b.shape
        b = b.reshape(shape)
    return meaning(a, b)


def prelu(x: Array, slope: Array, **_: Any) -> Array:
    if slope.ndim == 1 and x.ndim > 1:
        return np.moveaxis(np.where(np.moveaxis(x, 1, -1) < 0, slope, 1), -1, 1) * x
    return np.where(x < 0, slope * x, x)


def gemm(a: Array, b: Array, c: Array, **given: Any) -> Array:
    product = (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b)
    return np.asarray(given.get("alpha", 1) * product + given.get("beta", 1) * np.broadcast_to(c, product.shape))


def mean_variance_normalization(x: Array, *, across_channels: bool, normalize_variance: bool) -> Array:
    axes = None if across_channels else (0, *range(2, x.ndim))
    return np.asarray((x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) if normalize_variance else 1))


def crop(x: Array, *, border: list[int], scale: list[int] | None) -> Array:
    height, width = scale or (x.shape[2] - border[1] - border[3], x.shape[3] - border[0] - border[2])
    if min(height, width) < 0:
        raise ValueError(f"an image of {x.shape} is smaller than its border")
    return x.take(border[1] + np.arange(height), 2).take(border[0] + np.arange(width), 3)


def dynamic_slice(x: Array, starts: Array, ends: Array, axes: Array | None) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, end in zip(range(len(starts)) if axes is None else axes, starts, ends, strict=True):
        index[axis] = slice(start, end)
    return x[tuple(index)]


def _filled_shape(x: Array | None, *, shape: Any, extra_shape: Any, input_as_shape: bool) -> list[int]:
    return (shape or []) if x is None else [*(x.tolist() if input_as_shape else x.shape), *(extra_shape or [])]


def constant_fill(x: Array | None, *, value: float, dtype: int, **given: Any) -> Array:
    return np.full(_filled_shape(x, **given), value).astype(onnx.helper.tensor_dtype_to_np_dtype(dtype))


def given_tensor_fill(x: Array | None, *, values: list[float], **given: Any) -> Array:
    return np.array(values, np.float32).reshape(_filled_shape(x, **given))


def upsample(x: Array, scales: Array, *, mode: str) -> Array:
    if len(scales) != x.ndim or not (scales >= 1).all():
        raise ValueError(f"the scales {scales} do not enlarge an input of {x.shape}")
    for axis, scale in enumerate(scales.astype(np.float32)):
        at = np.arange(int(x.shape[axis] * scale), dtype=np.float32) / scale
        before, after = (x.take(at.astype(np.intp) + step, axis, mode="clip") for step in (0, 1))
        share = (at % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = before if mode == "nearest" or scale == 1 else before * (1 - share) + after * share
    return x


def _max_pool(x: Array, *, kernel_shape: list[int], pads: list[int], **given: Any) -> Any:
    window = given.get("strides", [1]), pads, given.get("dilations"), given.get("ceil_mode", False)
    return pooling.max_pool(len(pads), x, kernel_shape, *window)[0]


def _average_pool(x: Array, *, kernel_shape: list[int], pads: list[int], **given: Any) -> Any:
    window = given.get("strides", [1]), pads, given.get("ceil_mode", False), given.get("count_include_pad", False)
    return pooling.avg_pool(len(pads), x, kernel_shape, *window, None)


def _conv(x: Array, weight: Array, bias: Array | None = None, *, pads: list[int], **given: Any) -> Array:
    return convolution.conv(x, weight, bias, given.get("strides"), pads, given.get("dilations"), given.get("group", 1))


def _conv_transpose(x: Array, weight: Array, bias: Array | None = None, *, pads: list[int], **given: Any) -> Array:
    window = given.get("strides"), pads, given.get("output_padding"), given.get("group", 1), given.get("dilations")
    return convolution.conv_transpose(x, weight, bias, *window)


HALF_PADDED: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
}
