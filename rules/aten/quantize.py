"""Fake quantisation as float arithmetic. QuantizeLinear knows only a few ranges, and rounds other ties."""

from typing import Any

import numpy as np

from rewriter import Array, Op, Tensor, aten

from ..kernels.elementary import widened
from .activations import hardtanh

Snapped = tuple[Tensor, Tensor | None]  # the values, and where they were within the range


def _snapped(
    x: Array, scale: Array, zero_point: Array, low: int, high: int, axis: int | None = None
) -> tuple[Any, Any]:
    """The reference. PyTorch scales in float32."""
    shape = [] if axis is None else [-1 if dim == axis % x.ndim else 1 for dim in range(x.ndim)]
    step, zero = scale.astype(np.float32).reshape(shape), zero_point.astype(np.float32).reshape(shape)
    scaled = x * (1 / step)
    level = np.rint(scaled + zero) if zero_point.dtype.kind == "f" else np.rint(scaled) + zero
    return (np.clip(level, low, high) - zero) * step, (low <= level) & (level <= high)


def _snap(op: Op, x: Tensor, scale: Tensor, zero_point: Tensor, low: int, high: int, axis: int | None) -> Snapped:
    wide = widened(x)
    shape = [] if axis is None else [-1, *[1] * (x.rank - 1 - x.axis(axis))]
    step, zero = scale.cast(np.float32).reshape(shape), zero_point.cast(wide.dtype).reshape(shape)
    scaled = wide * (1 / step).cast(wide.dtype)
    level = op.Round(scaled + zero) if zero_point.is_float else op.Round(scaled) + zero
    clamped = hardtanh(op, level, low, high)
    return ((clamped - zero) * step.cast(wide.dtype)).cast(x.dtype), op.Equal(clamped, level) if op.wants(1) else None


@aten("fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine_cachemask", reference=_snapped)
def per_tensor(op: Op, x: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int) -> Snapped:
    return _snap(op, x, scale, zero_point, quant_min, quant_max, None)


@aten(
    *("fake_quantize_per_channel_affine", "fake_quantize_per_channel_affine_cachemask"),
    reference=lambda x, scale, zero_point, axis, low, high: _snapped(x, scale, zero_point, low, high, axis),
)
def per_channel(
    op: Op, x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Snapped:
    return _snap(op, x, scale, zero_point, quant_min, quant_max, axis)


@aten(
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
    reference=lambda x, scale, zero, enabled, *span: (
        _snapped(x, scale, zero, *span) if enabled else (x, np.ones_like(x, bool))
    ),
)
def switchable(
    op: Op, x: Tensor, scale: Tensor, zero_point: Tensor, enabled: Tensor, quant_min: int, quant_max: int
) -> Snapped:
    values, inside = per_tensor(op, x, scale, zero_point, quant_min, quant_max)
    on = enabled.reshape([]).cast(bool)
    return op.Where(on, values, x), None if inside is None else inside | ~on


def _learned(x: Array, scale: Array, zero_point: Array, low: int, high: int, axis: int | None = None) -> Any:
    return _snapped(x, scale, np.clip(np.rint(zero_point), low, high).astype(np.int64), low, high, axis)[0]


def _whole(op: Op, zero_point: Tensor, low: int, high: int) -> Tensor:
    """A zero point is learned as a float."""
    return hardtanh(op, op.Round(zero_point), low, high).cast(np.int64)


@aten("_fake_quantize_learnable_per_tensor_affine", reference=lambda *given: _learned(*given[:5]))
def learned_per_tensor(
    op: Op, x: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int, grad_factor: float = 1
) -> Tensor:
    return per_tensor(op, x, scale, _whole(op, zero_point, quant_min, quant_max), quant_min, quant_max)[0]


@aten(
    "_fake_quantize_learnable_per_channel_affine",
    reference=lambda x, scale, zero_point, axis, low, high, _: _learned(x, scale, zero_point, low, high, axis),
)
def learned_per_channel(
    op: Op,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
    grad_factor: float = 1,
) -> Tensor:
    return per_channel(op, x, scale, _whole(op, zero_point, quant_min, quant_max), axis, quant_min, quant_max)[0]
