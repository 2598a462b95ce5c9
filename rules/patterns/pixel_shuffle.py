"""The Reshape, Transpose and Reshape of a pixel shuffle, as one node."""

from rewriter import Op, Size, Tensor, Unsupported, pattern

# For each order of axes: the mode, and the axes that hold the block's height and the remaining channels.
_MODES: dict[tuple[int, ...], tuple[str, int, int]] = {
    (0, 1, 4, 2, 5, 3): ("CRD", 2, 1),
    (0, 3, 4, 1, 5, 2): ("DCR", 1, 3),
}


@pattern(
    lambda op, x, split, merged: op.Reshape(op.Transpose(op.Reshape(x, split)), merged),
    scope="optimize",
    emits="DepthToSpace",
    limits="with `--optimize`, a pixel shuffle becomes DepthToSpace",
)
def pixel_shuffle_fusion(
    op: Op, x: Tensor, split: list[Size], merged: list[Size], perm: list[int], allowzero: bool = False
) -> Tensor:
    if tuple(perm) not in _MODES or x.rank != 4 or len(merged) != 4:
        raise Unsupported("it moves other axes")
    mode, rows, channels = _MODES[tuple(perm)]
    blocks = op.Reshape(x, split, allowzero=allowzero)
    size = blocks.static(rows)
    if (
        blocks.shape[rows + 1] != size
        or blocks.shape[4:] != x.shape[2:]
        or blocks.static(channels) * size**2 != x.static(1)
    ):
        raise Unsupported("it does not split the channels into square blocks")
    if not allowzero and 0 in merged[1:]:
        raise Unsupported("its last Reshape copies a size")
    shuffled = op.DepthToSpace(x, blocksize=size, mode=mode)
    y = op.Reshape(shuffled, merged, allowzero=allowzero)
    return shuffled if y.shape[1:] == shuffled.shape[1:] else y
