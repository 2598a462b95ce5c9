"""Col2Im, as a gather and a sum along each axis."""

from rewriter import Op, Size, Tensor, node

from ..windows import product


def _overlap_add(op: Op, x: Tensor, size: Size, stride: int, pad: int, dilation: int) -> Tensor:
    """[kernel, blocks, rest] to [size, rest]. Each position gathers what lands on it, or a row of zeros."""
    kernel, blocks = x.static(0), x.size(1)
    position = op.arange(size) + pad
    if dilation == 1:  # only every stride-th tap can land here
        tap = position % stride + op.arange(-(-kernel // stride))[:, None] * stride
    else:
        tap = op.arange(kernel)[:, None]
    start = position - tap * dilation
    block = op.Div(start, stride)
    lands = op.Equal(block * stride, start) & (start > -1) & (block < blocks) & (tap < kernel)
    rows = op.Where(lands, tap * blocks + block, blocks * kernel)
    return x.flatten(0, 1).pad({0: (0, 1)}).take(0, rows).sum(0)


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
    # Each axis in turn comes first, and goes last once it is summed.
    order = [dim for axis in range(n) for dim in (1 + axis, 1 + n + axis)]
    y = x.reshape([batch * channels, *block_shape, *blocks]).permute([*order, 0])
    for axis in range(n):
        rest = product([*block_shape[axis + 1 :], *blocks[axis + 1 :], batch, channels, *image_shape[:axis]])
        y = y.reshape([block_shape[axis], blocks[axis], rest])
        y = _overlap_add(op, y, image_shape[axis], strides[axis], pads[axis], dilations[axis]).transpose()
    return y.reshape([batch, channels, *image_shape])
