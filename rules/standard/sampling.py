"""GridSample, AffineGrid and DeformConv, as gathers and matrix products."""

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.interpolation import channels_first, real, sample, to_pixels
from ..kernels.windows import product


@node("GridSample", widen=True)
def grid_sample(
    op: Op, x: Tensor, grid: Tensor, *, align_corners: bool = False, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    if not x.is_float:
        raise Unsupported("only floats are interpolated")
    positions = to_pixels(grid.cast(x.dtype), x.sizes[2:], align_corners)
    return channels_first(sample(op, x, positions, mode, padding_mode, align_corners), grid.sizes[1:-1])


def transformed_grid(op: Op, theta: Tensor, sizes: list[Size], align_corners: bool, lone: int) -> Tensor:
    """`lone` is where the only pixel of an axis lies under `align_corners`: every implementation has its own."""
    columns = [op.full(sizes, 1, theta.dtype)]
    for axis, size in enumerate(sizes):
        steps = op.arange(size, theta.dtype) * 2
        if not align_corners:
            line = (steps + 1) / real(theta, size) - 1
        else:
            last, span = real(theta, size - 1), real(theta, op.maximum(size - 1, 1))
            line = (steps - last) / span + (span - last) * lone
        columns.insert(0, line.unsqueeze(*range(axis + 1 - len(sizes), 0)).expand(sizes))
    return (op.stack(columns, -1).flatten(0, -2) @ theta.transpose()).unflatten(1, sizes)


@node("AffineGrid", widen=True)
def affine_grid(op: Op, theta: Tensor, size: list[Size], *, align_corners: bool = False) -> Tensor:
    return transformed_grid(op, theta, size[2:], align_corners, lone=1)


@node("DeformConv", widen=True, limits="a static kernel and number of channels")
def deform_conv(
    op: Op,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    offset_group: int = 1,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    n, batch, sizes = x.rank - 2, x.size(0), offset.sizes[2:]
    kernel = kernel_shape or [weight.static(2 + axis) for axis in range(n)]
    taps, points, channels = np.indices(kernel).reshape(n, -1), product(sizes), weight.size(1) * group
    planes, count = batch * offset_group, taps.shape[1]

    def by_point(values: Tensor) -> Tensor:
        return values.reshape([planes, count, points]).transpose()

    shifts, positions = offset.reshape([planes, count, n, points]), []
    for axis, (stride, pad, dilation) in enumerate(zip(strides or [1] * n, pads or [0] * n, dilations or [1] * n)):
        starts = (op.arange(sizes[axis], x.dtype) * stride - pad).unsqueeze(*range(axis + 1 - n, 0)).expand(sizes)
        regular = starts.reshape([points, 1]) + op.tensor(taps[axis] * dilation, x.dtype)
        positions.append((by_point(shifts.slice(2, axis, axis + 1)) + regular).flatten(1))
    source = x.reshape([planes, channels // offset_group, *x.sizes[2:]])
    columns = sample(op, source, positions, factor=1 if mask is None else by_point(mask).flatten(1))
    if offset_group > 1:
        columns = columns.unflatten(0, [batch, offset_group]).permute([0, 2, 1, 3])
    filters = weight.flatten(2).permute([2, 1, 0]).flatten(0, 1)  # [taps * channels of a group, outputs]
    if group == 1:
        y = columns.reshape([batch, points, count * channels]) @ filters
    else:
        grouped = columns.reshape([batch * points, count, group, weight.size(1)]).permute([2, 0, 1, 3]).flatten(2)
        y = grouped @ filters.unflatten(1, [group, weight.size(0) // group]).transpose(0, 1)
        y = y.transpose(0, 1).reshape([batch, points, weight.size(0)])
    return channels_first(y if bias is None else y + bias, sizes)
