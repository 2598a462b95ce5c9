"""RoiAlign and MaxRoiPool, as gathers. Each axis of a region has [regions, bins, samples] positions."""

from functools import reduce
from typing import Any

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.interpolation import clamp, real
from ..vendor import regions


def _most(counts: Tensor) -> Size:
    """The largest of these counts, and at least 1."""
    return counts.flatten().pad({0: (0, 1)}, 1).max().cast(np.int64)


def _read(x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[regions, rows of all bins, columns of all bins, C]: the pixels at these whole positions."""
    rows, columns = (it.flatten(1).cast(np.int64) for it in (rows, columns))
    starts = (images.cast(np.int64)[:, None] * x.size(2) + rows) * x.size(3)
    return x.movedim(1, -1).flatten(0, 2).take(0, starts.unsqueeze(2) + columns.unsqueeze(1))


def _per_bin(op_type: str, samples: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[regions, C, *bins], from what `_read` gives."""
    across = samples.unflatten(2, columns.sizes[1:]).reduce(op_type, 3)
    return across.unflatten(1, rows.sizes[1:]).reduce(op_type, 2).movedim(3, 1)


@node("RoiAlign", name="RoiAlign.unshifted", plainer=True, widen=True, limits="averages")
def without_half_pixels(
    op: Op,
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    **attributes: Any,
) -> Tensor:
    """Opset 10 has no half pixels, and widens a narrow box."""
    if coordinate_transformation_mode != "half_pixel" or mode != "avg" or op.opset >= 16:
        raise Unsupported
    bins = attributes.get("output_height", 1), attributes.get("output_width", 1)
    numbered = op.concat([images.cast(x.dtype)[:, None], rois], 1)
    return regions.roi_align(
        op, x, numbered, attributes.get("spatial_scale", 1), *bins, attributes.get("sampling_ratio", 0), True
    )


def _samples(
    op: Op, start: Tensor, length: Tensor, bins: int, ratio: int, size: Size, averaged: bool
) -> list[tuple[Tensor, Tensor]]:
    """The pixels around each sample, and their weights. A bin with fewer samples than others repeats its last."""
    step = (length / bins).unsqueeze(1, 2)
    count = op.tensor(ratio, start.dtype) if ratio > 0 else op.Ceil(step)
    numbers, divisor = op.arange(ratio if ratio > 0 else _most(count), start.dtype), op.Max(count, 1)
    first = start.unsqueeze(1, 2) + op.arange(bins, start.dtype)[:, None] * step
    position = first + (op.Min(numbers, divisor - 1) + 0.5) * step / divisor
    counts = (~((position < -1) | (position > real(start, size))) & ((numbers if averaged else 0) < count)).cast(
        start.dtype
    )
    position = clamp(position, 0, size - 1)
    low = op.Floor(position)
    weight = counts / divisor if averaged else counts
    return [(low, (1 - (position - low)) * weight), (clamp(low + 1, 0, size - 1), (position - low) * weight)]


@node("RoiAlign", widen=True)
def roi_align(
    op: Op,
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """ONNX's "max" is of the four weighted corners of all samples."""
    is_shifted, averaged = coordinate_transformation_mode == "half_pixel", mode == "avg"
    boxes = rois * spatial_scale - is_shifted / 2
    lengths = boxes[:, 2:] - boxes[:, :2]
    lengths = lengths if is_shifted else op.Max(lengths, 1)
    down = _samples(op, boxes[:, 1], lengths[:, 1], output_height, sampling_ratio, x.size(2), averaged)
    across = _samples(op, boxes[:, 0], lengths[:, 0], output_width, sampling_ratio, x.size(3), averaged)
    corners = [
        _read(x, images, rows, columns) * (a.flatten(1).unsqueeze(2, 3) * b.flatten(1).unsqueeze(1, 3))
        for rows, a in down
        for columns, b in across
    ]
    samples = reduce(op.Add if averaged else op.Max, corners)
    return _per_bin("ReduceSum" if averaged else "ReduceMax", samples, down[0][0], across[0][0])


@node("MaxRoiPool", widen=True)
def roi_pool(op: Op, x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Tensor:
    boxes = rois[:, 1:] * spatial_scale
    boxes = op.Sign(boxes) * op.Floor(abs(boxes) + 0.5)

    def pixels(first: Tensor, last: Tensor, bins: int, size: Size) -> tuple[Tensor, Tensor]:
        """Those of each bin, the last one repeated, and whether there are any."""
        first, step = first.unsqueeze(1, 2), (op.Max(last - first + 1, 1) / bins).unsqueeze(1, 2)
        numbers = op.arange(bins, x.dtype)[:, None]
        start, end = (clamp(it + first, 0, size) for it in (op.Floor(numbers * step), op.Ceil((numbers + 1) * step)))
        return clamp(op.Min(start + op.arange(_most(end - start), x.dtype), end - 1), 0, size - 1), end > start

    rows, has_rows = pixels(boxes[:, 1], boxes[:, 3], pooled_shape[0], x.size(2))
    columns, has_columns = pixels(boxes[:, 0], boxes[:, 2], pooled_shape[1], x.size(3))
    maxima = _per_bin("ReduceMax", _read(x, rois[:, 0], rows, columns), rows, columns)
    return op.Where((has_rows & has_columns.transpose()).unsqueeze(1), maxima, 0)
