"""Normalisation layers, spelled out in the way that runtimes fuse again."""

from collections.abc import Sequence

from rewriter import Op, Tensor, node


def standardize(op: Op, x: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the deviation. ONNX's own definition subtracts two squares, and loses digits."""
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    deviation = op.Sqrt(op.Pow(centred, 2.0).mean(dims, keepdim=True) + eps)
    return centred / deviation, mean, deviation


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, trailing: int = 0) -> Tensor:
    """`trailing` axes of `x` follow those that the weight and the bias have."""
    if weight is not None:
        x = x * weight.cast(x.dtype).unsqueeze(*range(-trailing, 0))
    return x if bias is None else x + bias.cast(x.dtype).unsqueeze(*range(-trailing, 0))


@node("LayerNormalization")
def layer_normalization(
    op: Op,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    wide = x.cast("float32") if x.dtype.itemsize < 4 else x
    y, mean, deviation = standardize(op, wide, range(x.axis(axis), x.rank), epsilon)
    return affine(y, scale, bias).cast(x.dtype), mean.cast("float32"), (1 / deviation).cast("float32")


@node("InstanceNormalization", widen=True)
def instance_normalization(op: Op, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return affine(standardize(op, x, range(2, x.rank), epsilon)[0], scale, bias, x.rank - 2)


@node("GroupNormalization", widen=True)
def group_normalization(
    op: Op, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Below opset 21, which ONNX has withdrawn, `scale` and `bias` held one value for each group."""
    groups = x.reshape([x.size(0), num_groups, -1])
    y = standardize(op, groups, [2], epsilon)[0]
    if scale.shape == (num_groups,):
        return affine(y, scale, bias, 1).reshape(x.sizes)
    return affine(y.reshape(x.sizes), scale, bias, x.rank - 2)
