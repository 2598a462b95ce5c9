"""Operators that ONNX once had."""

import numpy as np
import onnx

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.elementary import softplus
from ..standard import normalization
from . import references as reference


@node("Affine", reference=lambda x, alpha, beta: alpha * x + beta)
def affine(op: Op, x: Tensor, *, alpha: float = 1, beta: float = 0) -> Tensor:
    return x * alpha + beta


@node("Scale", reference=lambda x, scale: scale * x)
def scaled(op: Op, x: Tensor, *, scale: float = 1) -> Tensor:
    return x * scale


@node("ImageScaler", reference=lambda x, scale, bias: scale * x + np.reshape(bias or 0, (-1, 1, 1)))
def image_scaler(op: Op, x: Tensor, *, scale: float = 1, bias: list[float] | None = None) -> Tensor:
    return x * scale + op.tensor(np.reshape(bias, (-1, 1, 1)), x.dtype) if bias else x * scale


@node("ScaledTanh", reference=lambda x, alpha, beta: alpha * np.tanh(beta * x))
def scaled_tanh(op: Op, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return op.Tanh(x * beta) * alpha


@node("ParametricSoftplus", reference=lambda x, alpha, beta: alpha * np.logaddexp(beta * x, 0))
def parametric_softplus(op: Op, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (softplus(x * beta) if x.dtype == np.float64 else op.Softplus(x * beta)) * alpha


@node("ThresholdedRelu", reference=lambda x, alpha: np.where(x > alpha, x, 0))
def thresholded_relu(op: Op, x: Tensor, *, alpha: float = 1) -> Tensor:
    """Experimental until opset 10."""
    return op.Where(x > alpha, x, 0)


@node("MeanVarianceNormalization", until=8, reference=reference.mean_variance_normalization)
def mean_variance_normalization(
    op: Op, x: Tensor, *, across_channels: bool = False, normalize_variance: bool = True
) -> Tensor:
    """The experimental form, with the statistics of the whole batch."""
    dims = [dim for dim in range(x.rank) if across_channels or dim != 1]
    if normalize_variance:
        return normalization.mean_variance_normalization(op, x, axes=dims)
    return x - x.mean(dims, keepdim=True)


@node("Crop", reference=reference.crop)
def crop(op: Op, x: Tensor, *, border: list[int], scale: list[int] | None = None) -> Tensor:
    if x.rank != 4 or len(border) != 4 or min(border) < 0:
        raise Unsupported("it needs an image, and a border of four sizes that are not negative")
    left, top, right, bottom = border
    if scale:
        return x[:, :, top : top + scale[0], left : left + scale[1]]
    return x[:, :, top : -bottom or None, left : -right or None]


@node("DynamicSlice", reference=reference.dynamic_slice)
def dynamic_slice(op: Op, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return op.Slice(x, starts, ends, axes)


def _sizes(op: Op, x: Tensor | None, shape: list[int] | None, extra: list[int] | None, as_shape: bool) -> list[Size]:
    if x is None:
        return [*(shape or ())]
    given = [*x.cast(np.int64)] if as_shape else x.sizes
    known = [int(it.constant) if isinstance(it, Tensor) and it.constant is not None else it for it in given]
    return [*known, *(extra or ())]


@node("ConstantFill", reference=reference.constant_fill)
def constant_fill(
    op: Op,
    x: Tensor | None = None,
    *,
    value: float = 0,
    dtype: int = 1,
    shape: list[int] | None = None,
    extra_shape: list[int] | None = None,
    input_as_shape: bool = False,
) -> Tensor:
    filler = np.array(value).astype(onnx.helper.tensor_dtype_to_np_dtype(dtype))
    return op.full(_sizes(op, x, shape, extra_shape, input_as_shape), filler, filler.dtype)


@node("GivenTensorFill", reference=reference.given_tensor_fill)
def given_tensor_fill(
    op: Op,
    x: Tensor | None = None,
    *,
    values: list[float],
    shape: list[int] | None = None,
    extra_shape: list[int] | None = None,
    input_as_shape: bool = False,
) -> Tensor:
    return op.tensor(values, np.float32).reshape(_sizes(op, x, shape, extra_shape, input_as_shape))


@node("Upsample", reference=reference.upsample)
def upsample(op: Op, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """Deprecated at opset 10, and still written afterwards."""
    if mode not in ("nearest", "linear", "bilinear"):
        raise Unsupported(f"it has no mode {mode!r}")
    positions = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return op.Resize(x, None, scales.cast(np.float32), mode=mode.removeprefix("bi"), **positions)
