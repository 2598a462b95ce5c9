"""Col2Im, as shifted sums along each axis."""

from rewriter import Op, Size, Tensor, node

from ..kernels.windows import product


def _overlap_add(op: Op, x: Tensor, axis: int, stride: int, dilation: int) -> Tensor:
    """Axis 1 holds the kernel's taps, and `axis`, counted from the end, the blocks. Both become one padded axis.

    Taps that land on the same place within a stride are shifted and summed, and those sums are interleaved.
    """
    taps = [divmod(tap * dilation, stride) for tap in range(x.static(1))]
    spare = taps[-1][0] + (stride > 1)  # the last window may end before the image does
    phases: dict[int, Tensor] = {}
    for tap, (shift, phase) in enumerate(taps):
        shifted = x.take(1, tap).pad({axis: (shift, spare - shift)})
        phases[phase] = phases[phase] + shifted if phase in phases else shifted
    if stride == 1:
        return phases[0]
    parts = [phases[i] if i in phases else op.full(phases[0].sizes, 0, x.dtype) for i in range(stride)]
    return op.stack(parts, 1).movedim(1, axis).flatten(axis - 1, axis)


@node("Col2Im", widen=True, limits="a constant block shape")
def col2im(
    op: Op,
    x: Tensor,
    image_shape: list[Size],
    block_shape: list[int],
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    n = len(block_shape)
    dilations, pads, strides = dilations or [1] * n, pads or [0] * 2 * n, strides or [1] * n
    blocks = [
        (size + (before + after - dilation * (kernel - 1) - 1)) // stride + 1
        for size, kernel, dilation, before, after, stride in zip(
            image_shape, block_shape, dilations, pads, pads[n:], strides
        )
    ]
    batch, channels = x.size(0), x.size(1) // product(block_shape)
    y = x.reshape([batch * channels, *block_shape, *blocks])
    for axis, size, stride, dilation, pad in zip(range(-n, 0), image_shape, strides, dilations, pads):
        y = _overlap_add(op, y, axis, stride, dilation).slice(axis, pad, size + pad)
    return y.reshape([batch, channels, *image_shape])
