"""`interpolate` in all its modes. It becomes a Resize wherever that reads the same pixels as PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, aten

from ..kernels.interpolation import LINEAR, Kernel, clamp, cubic, pick, real, resample
from ..kernels.windows import per_axis
from ..standard.resizing import source_positions
from .references import resizing as reference

Scales = list[float] | float | None  # the first of one scale for each axis, or in newer files the list of them


@dataclass(frozen=True)
class _Axis:
    """`factor` is a scale that counts in its own right, since it may differ from `count / size`."""

    size: Size
    count: Size
    factor: float | None

    @property
    def is_exact(self) -> bool:
        """Whether a Resize by `factor` arrives at `count` in float32, and has no use for PyTorch's shortcuts."""
        return self.factor is not None and (self.factor.is_integer() or math.log2(self.factor).is_integer())

    def scale(self, x: Tensor) -> Tensor:
        return real(x, self.count) / real(x, self.size) if self.factor is None else real(x, self.factor)


def _axes(op: Op, x: Tensor, n: int, output_size: list[Size] | None, scales: tuple[Scales, ...]) -> list[_Axis]:
    if x.rank != n + 2:
        raise Unsupported(f"its input has rank {x.rank}, not {n + 2}")
    factors, axes = reference.scale_factors(n, scales), []
    for size, count, factor in zip(x.sizes[2:], per_axis(output_size or [None], n), factors):
        if count is None:
            if factor is None:
                raise Unsupported("it has neither a size nor a scale")
            if isinstance(size, int):
                count = int(size * factor)
            else:
                count = size * int(factor) if factor.is_integer() else (size.cast(np.float64) * factor).cast(np.int64)
        if factor and isinstance(size, int) and isinstance(count, int) and math.isclose(size * factor, count):
            factor = None
        axes.append(_Axis(size, count, factor))
    return axes


def _resize(op: Op, x: Tensor, axes: list[_Axis], by_scales: bool, **attributes: object) -> Tensor:
    if by_scales:
        return op.Resize(x, None, np.array([1, 1, *(axis.factor for axis in axes)], np.float32), **attributes)
    return op.Resize(x, None, None, [*x.sizes[:2], *(axis.count for axis in axes)], **attributes)


def _nearest_pixels(op: Op, axis: _Axis, shift: float) -> Tensor:
    """In float32 and in PyTorch's order, since a rounding decides which pixel is read."""
    size, count = op.tensor(axis.size, np.float32), op.tensor(axis.count, np.float32)
    step = size / count if axis.factor is None else 1 / axis.factor
    return op.Floor((op.arange(axis.count, np.float32) + shift) * step)


def _rounds_alike(axis: _Axis) -> bool:
    """Whether PyTorch's product and Resize's quotient both find the pixels that exact arithmetic does."""
    if axis.factor is not None or not isinstance(axis.size, int) or not isinstance(axis.count, int):
        return False
    i, size, count = np.arange(axis.count, dtype=np.float32), np.float32(axis.size), np.float32(axis.count)
    exact = np.arange(axis.count) * axis.size // axis.count
    return np.array_equal(np.floor(i * (size / count)), exact) and np.array_equal(np.floor(i / (count / size)), exact)


def nearest(n: int, shift: float, op: Op, x: Tensor, output_size: list[Size] | None, *scales: Scales) -> Tensor:
    axes = _axes(op, x, n, output_size, scales)
    whole = not output_size and all(axis.factor in (1, 2, 3, 4, 5, 6, 7, 8, 16, 32) for axis in axes)
    alike = all(_rounds_alike(axis) and (not shift or axis.count % axis.size == 0) for axis in axes)
    if whole or alike:
        return _resize(
            op, x, axes, whole, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
    for dim, axis in reversed(list(enumerate(axes, 2))):
        pixels = _nearest_pixels(op, axis, shift)
        if axis.factor is not None and n == 2 and not shift:
            # PyTorch's kernel for small images ignores the scale where the size stays or doubles.
            small = op.tensor(axes[0].count + axes[1].count) < 129
            for ratio in (1, 2):
                plain = op.Floor(op.arange(axis.count, np.float32) / ratio)
                pixels = op.Where(small & op.Equal(op.tensor(axis.count), axis.size * ratio), plain, pixels)
        x = pick(x, dim, pixels)
    return x


def _lanczos(distance: Tensor) -> Tensor:
    op = distance.op
    angle = op.Max(clamp(distance, 0, 3), 1e-9) * math.pi
    return op.Sin(angle) * op.Sin(angle / 3) * 3 / angle**2


_KERNELS = {"linear": LINEAR, "cubic": cubic(-0.75)}
_SMOOTHING_KERNELS = {"linear": LINEAR, "cubic": cubic(-0.5), "lanczos": Kernel(3, _lanczos)}


def interpolate(
    n: int,
    mode: str,
    antialias: bool,
    op: Op,
    x: Tensor,
    output_size: list[Size] | None,
    align_corners: bool,
    *scales: Scales,
) -> Tensor:
    if not x.is_float:
        raise Unsupported("PyTorch interpolates integers in fixed point; cast the image to a float first")
    axes = _axes(op, x, n, output_size, scales)
    transformation = "align_corners" if align_corners else "half_pixel"
    by_sizes = align_corners or all(axis.factor is None for axis in axes)
    by_scales = not output_size and not align_corners and all(axis.is_exact for axis in axes)
    # ONNX Runtime has no Resize in float64.
    if (by_sizes or by_scales) and mode != "lanczos" and not (antialias and align_corners) and x.dtype != np.float64:
        smoothing = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5} if antialias else {}
        return _resize(op, x, axes, by_scales, mode=mode, coordinate_transformation_mode=transformation, **smoothing)
    for dim, axis in enumerate(axes, 2):
        size, count, scale = real(x, axis.size), real(x, axis.count), axis.scale(x)
        if axis.factor is not None and (antialias or mode == "linear"):
            scale = op.Where(op.Equal(op.tensor(axis.size), axis.count), 1.0, scale)  # PyTorch copies such an axis
        if not antialias:
            x = resample(op, x, dim, source_positions(op, transformation, axis.size, axis.count, scale), _KERNELS[mode])
            continue
        step = (size - 1) / op.Max(count - 1, 1.0) * clamp(count - 1, 0, 1) if align_corners else 1 / scale
        centres = (op.arange(axis.count, x.dtype) + 0.5) * step - 0.5
        x = resample(op, x, dim, centres, _SMOOTHING_KERNELS[mode], step, inside=True)
    return x


def _has_fine_positions(x: np.ndarray, *_: object) -> bool:
    """On a longer axis, the rounding of a position shows in the smoothing weights, and each kernel has its own."""
    return bool(max(x.shape[2:]) <= 256)


def _declare(name: str, rule: Callable[..., Tensor], meaning: Callable[..., object], *settings: object) -> None:
    floats = "floats" if rule is interpolate else ""
    requires = _has_fine_positions if name.endswith("_aa") else None
    declare = aten(name, reference=partial(meaning, *settings), widen=bool(floats), limits=floats, requires=requires)
    declare(partial(rule, *settings))


for n, name in enumerate(("linear", "bilinear", "trilinear"), 1):
    _declare(f"upsample_nearest{n}d", nearest, reference.nearest, n, 0)
    _declare(f"_upsample_nearest_exact{n}d", nearest, reference.nearest, n, 0.5)
    _declare(f"upsample_{name}{n}d", interpolate, reference.interpolate, n, "linear", False)
_declare("upsample_bicubic2d", interpolate, reference.interpolate, 2, "cubic", False)
for name in ("bilinear", "bicubic", "lanczos"):
    _declare(f"_upsample_{name}2d_aa", interpolate, reference.interpolate, 2, name.removeprefix("bi"), True)
