"""Resize, respelled or one axis at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.interpolation import LINEAR, clamp, cubic, pick, resample

_ROUNDINGS: dict[str, Callable[[Op, Tensor], Tensor]] = {
    "floor": lambda op, position: op.Floor(position),
    "ceil": lambda op, position: op.Ceil(position),
    "round_prefer_floor": lambda op, position: op.Ceil(position - 0.5),
    "round_prefer_ceil": lambda op, position: op.Floor(position + 0.5),
}


def source_positions(op: Op, transformation: str, size: Size, count: Size, scale: Tensor) -> Tensor:
    """Where each of `count` results lies in an axis of `size`, in the type of `scale`."""
    i, old, new = op.arange(count, scale.dtype), op.tensor(size, scale.dtype), op.tensor(count, scale.dtype)
    match transformation:
        case "half_pixel":
            return (i + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return ((i + 0.5) / scale - 0.5) * clamp(new - 1, 0, 1)
        case "half_pixel_symmetric":
            return (old - new / scale) / 2 + (i + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
        case "asymmetric":
            return i / scale
        case "align_corners":
            return i * (old - 1) / op.Max(new - 1, 1.0)
    raise Unsupported(f"the coordinate transformation {transformation} is not handled")


@node("Resize", name="Resize.explicit", limits="states the mode, and every axis")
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
    """Where the target takes this spelling it stays one node. If not, the builder goes on to the next rule."""
    plain = attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch" and (scales or sizes)
    if not op.allows("Resize") or not plain or attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unsupported
    given: dict[int, Any] = dict(zip(map(x.axis, axes or range(x.rank)), sizes or scales or ()))
    every = [given.get(axis, size if sizes else 1) for axis, size in enumerate(x.sizes)]
    return op.Resize(x, None, *((None, every) if sizes else (np.array(every, np.float32),)), mode=mode, **attributes)


@node("Resize", widen=True, limits="no cropping, and no kept aspect ratio")
def resize(
    op: Op,
    x: Tensor,
    roi: Tensor | None = None,
    scales: list[float] | None = None,
    sizes: list[Size] | None = None,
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
    if keep_aspect_ratio_policy != "stretch" or not (scales or sizes):
        raise Unsupported("only a Resize to given sizes or by constant scales has another form")
    if mode != "nearest" and not x.is_float:
        raise Unsupported("only floats are interpolated")
    dtype = x.dtype if x.is_float else np.dtype(np.float32)
    for place, axis in enumerate(map(x.axis, axes or range(x.rank))):
        size = x.size(axis)
        if sizes:
            count = sizes[place]
            if count == size:
                continue
            scale = op.tensor(count, dtype) / op.tensor(size, dtype)
        elif scales and scales[place] != 1:
            scale = op.tensor(scales[place], dtype)
            count = (op.tensor(size, np.float32) * scales[place]).cast(np.int64)
            count = count if count.constant is None else int(count.constant)
        else:
            continue
        centres = source_positions(op, coordinate_transformation_mode, size, count, scale)
        if mode == "nearest":
            x = pick(x, axis, _ROUNDINGS[nearest_mode](op, centres))
        else:
            kernel = LINEAR if mode == "linear" else cubic(cubic_coeff_a)
            x = resample(op, x, axis, centres, kernel, 1 / scale if antialias else None, exclude_outside)
    return x
