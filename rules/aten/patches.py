"""Images to patches and back: `F.unfold`, `F.fold` and pixel shuffles."""

from rewriter import Op, Size, Tensor, aten

from ..kernels.windows import batched, per_axis, product
from .references import patches as reference


@aten("im2col", per_part=True, reference=reference.im2col)
def im2col(
    op: Op, x: Tensor, kernel_size: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Tensor:
    settings = list(zip(*(per_axis(it, 2) for it in (kernel_size, dilation, padding, stride))))

    def columns(x: Tensor) -> list[Tensor]:
        y = x.pad({2 + axis: (pad, pad) for axis, (_, _, pad, _) in enumerate(settings)}).flatten(0, 1)
        for axis in (-1, -2):
            kernel, spacing, _, step = settings[axis]
            count = (y.size(axis) - (spacing * (kernel - 1) + 1)) // step + 1
            starts = range(0, kernel * spacing, spacing)
            if step > 1 and op.opset < 10:
                taps = [y.take(axis, op.arange(count) * step + start) for start in starts]
            else:
                taps = [y.slice(axis, start, (start - starts[-1]) or None, step) for start in starts]
            y = op.stack(taps, 1)
        return [y.reshape([x.size(0), x.size(1) * product(y.sizes[1:3]), product(y.sizes[3:])])]

    return op.tensor(batched(x, 2, columns)[0])


@aten("col2im", per_part=True, reference=reference.col2im)
def col2im(
    op: Op,
    x: Tensor,
    output_size: list[Size],
    kernel_size: list[int],
    dilation: list[int],
    padding: list[int],
    stride: list[int],
) -> Tensor:
    shapes = per_axis(output_size, 2), per_axis(kernel_size, 2)
    window = {"dilations": per_axis(dilation, 2), "pads": per_axis(padding, 2) * 2, "strides": per_axis(stride, 2)}
    return op.tensor(batched(x, 1, lambda x: [op.Col2Im(x, *shapes, **window)])[0])


@aten("pixel_shuffle", per_part=True, reference=reference.pixel_shuffle)
def pixel_shuffle(op: Op, x: Tensor, upscale_factor: int) -> Tensor:
    r = upscale_factor
    if x.rank == 4 and x.is_float and op.opset >= 11 and op.allows("DepthToSpace"):
        return op.DepthToSpace(x, blocksize=r, mode="CRD")
    *batch, channels, height, width = x.sizes
    planes = [*batch, channels // r**2]
    cells = x.reshape([product(planes), r, r, height, width])
    return cells.permute([0, 3, 1, 4, 2]).reshape([*planes, height * r, width * r])


@aten("pixel_unshuffle", per_part=True, reference=reference.pixel_unshuffle)
def pixel_unshuffle(op: Op, x: Tensor, downscale_factor: int) -> Tensor:
    r = downscale_factor
    *batch, channels, height, width = x.sizes
    cells = x.reshape([product([*batch, channels]), height // r, r, width // r, r])
    return cells.permute([0, 2, 4, 1, 3]).reshape([*batch, channels * r**2, height // r, width // r])
