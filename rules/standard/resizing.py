"""Resize, respelled or one axis at a time."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.interpolation import LINEAR, clamp, cubic, pick, resample

_NEAR_A_TIE = 1e-6  # ONNX Runtime takes a position this close to a half for a half, which the scale's rounding moved
_ROUNDINGS: dict[str, Callable[[Op, Tensor], Tensor]] = {
    "floor": lambda op, position: op.Floor(position),
    "ceil": lambda op, position: op.Ceil(position),
    "round_prefer_floor": lambda op, position: _rounded(op, position, lambda rest: rest > 0.5 + _NEAR_A_TIE),
    "round_prefer_ceil": lambda op, position: _rounded(op, position, lambda rest: rest > 0.5 - _NEAR_A_TIE),
}
_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round"), ("pytorch_half_pixel", "round")}


def _rounded(op: Op, position: Tensor, goes_up: Callable[[Tensor], Tensor]) -> Tensor:
    below = op.Floor(position)
    return below + goes_up(position - below).cast(position.dtype)


def source_positions(op: Op, transformation: str, size: Size, count: Size, scale: Tensor) -> Tensor:
    """Where each of `count` results lies in an axis of `size`, in the type of `scale`."""
    i, old, new = op.arange(count, scale.dtype), op.tensor(size, scale.dtype), op.tensor(count, scale.dtype)
    match transformation:
        case "half_pixel":
            return (i + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return ((i + 0.5) / scale - 0.5) * clamp(new - 1, 0, 1)
        case "half_pixel_symmetric":
            offset, wide = old / 2 * (1 - new / (scale * old)), np.float64  # rounded once, as by ONNX Runtime
            return (offset.cast(wide) + (i.cast(wide) + 0.5) / scale.cast(wide) - 0.5).cast(scale.dtype)
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
        case "asymmetric":
            return i / scale
        case "align_corners":
            return i * (old - 1) / op.Max(new - 1, 1.0)
    raise Unsupported(f"the coordinate transformation {transformation} is not handled")


def _extents(
    op: Op, x: Tensor, scales: Tensor | None, sizes: Tensor | None, axes: list[int] | None, policy: str
) -> dict[int, tuple[Size, Tensor]]:
    """The new size and the float32 scale of each axis that is resized."""
    dims = [x.axis(axis) for axis in axes or range(x.rank)]
    old = [op.tensor(x.size(dim), np.float32) for dim in dims]
    if sizes is not None and sizes.shape != (0,):
        counts = [sizes[place] for place in range(len(dims))]
        factors = [count.cast(np.float32) / size for count, size in zip(counts, old)]
        if policy != "stretch":
            factors = [reduce(op.Min if policy == "not_larger" else op.Max, factors)] * len(dims)
            counts = [op.Floor(factors[0] * size + 0.5) for size in old]
    elif scales is not None:
        factors = [scales[place] for place in range(len(dims))]
        counts = [size * factor for size, factor in zip(old, factors)]
    else:
        raise Unsupported("it has neither scales nor sizes")
    return {
        dim: (x.size(dim) if _is_one(factor) else _as_size(count.cast(np.int64)), factor)
        for dim, count, factor in zip(dims, counts, factors)
    }


def _as_size(x: Tensor) -> Size:
    return x if x.constant is None else int(x.constant)


def _is_one(factor: Tensor) -> bool:
    return factor.constant is not None and bool(factor.constant == 1)


@node("Resize", name="Resize.explicit", plainer=True, limits="states the mode, and every axis")
def explicit_resize(
    op: Op,
    x: Tensor,
    roi: Tensor | None = None,
    scales: list[float] | None = None,
    sizes: list[Size] | None = None,
    *,
    axes: list[int] | None = None,
    mode: str = "nearest",
    **attributes: Any,
) -> Tensor:
    plain = attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch" and (scales or sizes)
    if not plain or attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unsupported
    given: dict[int, Any] = dict(zip(map(x.axis, axes or range(x.rank)), sizes or scales or ()))
    every = [given.get(axis, size if sizes else 1) for axis, size in enumerate(x.sizes)]
    return op.Resize(x, None, *((None, every) if sizes else (np.array(every, np.float32),)), mode=mode, **attributes)


@node("Resize", name="Resize.repeating", plainer=True, limits="nearest, by whole factors")
def repeating_resize(
    op: Op,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    **without_effect: Any,
) -> Tensor:
    """Several modes just repeat each element. This is the spelling for that which every opset and runtime has."""
    if mode != "nearest" or (coordinate_transformation_mode, nearest_mode.partition("_")[0]) not in _REPEATING:
        raise Unsupported
    factors = np.ones(x.rank, np.float32)
    for dim, (_, factor) in _extents(op, x, scales, sizes, axes, keep_aspect_ratio_policy).items():
        if factor.constant is None or factor.constant % 1:
            raise Unsupported
        factors[dim] = factor.constant
    return op.Resize(x, None, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _cropped(op: Op, start: Tensor, end: Tensor, size: Size, count: Size) -> Tensor:
    """The positions of `tf_crop_and_resize`. A single result lies in the middle."""
    last, steps = op.tensor(size - 1, start.dtype), op.tensor(count - 1, start.dtype)
    spread = start * last + op.arange(count, start.dtype) * (end - start) * last / op.Max(steps, 1.0)
    return op.Where(steps > 0, spread, (start + end) * 0.5 * last)


@node("Resize", widen=True, limits="constant axes; integers only by the nearest element")
def resize(
    op: Op,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: bool = False,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    if mode != "nearest" and not x.is_float:
        raise Unsupported("only floats are interpolated")
    dtype, outside = np.dtype(np.float32) if mode == "nearest" else x.dtype, []
    extents = _extents(op, x, scales, sizes, axes, keep_aspect_ratio_policy)
    for place, (axis, (count, factor)) in enumerate(extents.items()):
        size, scale = x.size(axis), factor.cast(dtype)
        if coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None:
            start, end = roi[place].cast(dtype), roi[len(extents) + place].cast(dtype)
            if count == size and _is_one(start + 1) and _is_one(end):
                continue
            centres = _cropped(op, start, end, size, count)
            beyond = (centres < 0) | (centres > op.tensor(size - 1, dtype))
            outside.append(beyond.unsqueeze(*range(axis + 1 - x.rank, 0)))
        elif _is_one(factor) or (count == size and sizes is not None and keep_aspect_ratio_policy == "stretch"):
            continue
        else:
            centres = source_positions(op, coordinate_transformation_mode, size, count, scale)
        if mode == "nearest":
            x = pick(x, axis, _ROUNDINGS[nearest_mode](op, centres))
        else:
            kernel = LINEAR if mode == "linear" else cubic(cubic_coeff_a)
            x = resample(op, x, axis, centres, kernel, 1 / scale if antialias else None, exclude_outside)
    return op.Where(reduce(op.Or, outside), np.array(extrapolation_value).astype(x.dtype), x) if outside else x
