"""Sampling at computed positions: grids and deformable convolution."""

from rewriter import Op, Size, Tensor, Unsupported, aten

from ..kernels.interpolation import channels_first, reflect, sample, to_pixels
from ..standard.sampling import transformed_grid
from .references import sampling as reference

_MODES = dict(enumerate(["linear", "nearest", "cubic"]))
_PADDINGS = dict(enumerate(["zeros", "border", "reflection"]))


@aten(
    "grid_sampler",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "_grid_sampler_2d_cpu_fallback",
    "cudnn_grid_sampler",
    reference=reference.grid_sampler,
    limits="the result at a position that is not finite may differ",
)
def grid_sampler(
    op: Op, x: Tensor, grid: Tensor, interpolation_mode: int = 0, padding_mode: int = 0, align_corners: bool = True
) -> Tensor:
    """Up to PyTorch 1.2 there was no `align_corners`, and corners were aligned."""
    mode, padding = _MODES.get(interpolation_mode), _PADDINGS.get(padding_mode)
    if mode is None or padding is None or x.rank not in ((4,) if mode == "cubic" else (4, 5)):
        raise Unsupported(f"PyTorch has no mode {interpolation_mode} with padding {padding_mode} at rank {x.rank}")
    plain = (mode, padding) == ("linear", "zeros") and x.rank == 4 and grid.dtype == "float32"
    if plain and align_corners and op.allows("GridSample"):
        # ONNX Runtime is several times quicker without `align_corners`, and a smaller grid reads the same pixels.
        sizes = op.tensor([x.size(3), x.size(2)], grid.dtype)
        grid, align_corners = grid * ((sizes - 1) / sizes).expand(grid.sizes[2:]), False
    if (mode, padding) != ("nearest", "reflection"):
        return op.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)
    # PyTorch mirrors and then rounds, ONNX the other way round, and ties tell them apart.
    positions = to_pixels(grid.cast("float32") if grid.dtype.itemsize < 4 else grid, x.sizes[2:], align_corners)
    mirrored = [reflect(position, size, align_corners) for position, size in zip(positions, x.sizes[2:])]
    return channels_first(sample(op, x, mirrored, mode, "border"), grid.sizes[1:-1])


@aten("affine_grid_generator", widen=True, reference=reference.affine_grid)
def affine_grid(op: Op, theta: Tensor, size: list[Size], align_corners: bool | None = None) -> Tensor:
    """Up to PyTorch 1.2, corners were aligned and an axis of one pixel lay at -1. Now it lies at 0."""
    if align_corners is not False and not all(isinstance(it, int) and it > 1 for it in size[2:]):
        return transformed_grid(op, theta, size[2:], True, lone=0 if align_corners else -1)
    return op.AffineGrid(theta, size, align_corners=align_corners is not False)


@aten("deform_conv2d", "torchvision::deform_conv2d", reference=reference.deform_conv2d)
def deform_conv2d(
    op: Op,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Tensor:
    return op.DeformConv(
        x,
        weight,
        offset,
        bias,
        mask if use_mask else None,
        strides=[stride_h, stride_w],
        pads=[pad_h, pad_w] * 2,
        dilations=[dilation_h, dilation_w],
        group=groups,
        offset_group=offset_groups,
    )
