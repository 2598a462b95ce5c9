"""Normalisation layers, spelled out in the way that runtimes fuse again."""

from collections.abc import Sequence
from functools import reduce

from rewriter import Op, Tensor, Unsupported, node

from ..kernels.elementary import widened
from ..kernels.windows import product, tap

_TINY = 1e-8


def _centred(x: Tensor, dims: Sequence[int] | None, eps: float) -> tuple[Tensor, Tensor]:
    """The mean, and `x` without it. The mean of equal values is rounded, and a tiny `eps` would blow that up."""
    if eps >= _TINY or not x.may_be_flat:
        mean = x.mean(dims, keepdim=True)
        return mean, x - mean
    largest = x.max(dims, keepdim=True)
    mean = (x - largest).mean(dims, keepdim=True)
    return mean + largest, x - largest - mean


def standardize(op: Op, x: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the deviation. ONNX's own definition subtracts two squares, and loses digits."""
    mean, centred = _centred(x, dims, eps)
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
    y, mean, deviation = standardize(op, widened(x), range(x.axis(axis), x.rank), epsilon)
    return affine(y, scale, bias).cast(x.dtype), mean.cast("float32"), (1 / deviation).cast("float32")


@node("InstanceNormalization", widen=True)
def instance_normalization(op: Op, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return affine(standardize(op, x, range(2, x.rank), epsilon)[0], scale, bias, x.rank - 2)


@node("GroupNormalization", widen=True)
def group_normalization(
    op: Op, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Below opset 21, which ONNX has withdrawn, `scale` and `bias` held one value for each group."""
    groups = x.reshape([x.size(0), num_groups, x.size(1) // num_groups * product(x.sizes[2:])])
    if x.dtype == "float32":
        ones, zeros = (op.tensor([value] * num_groups) for value in (1.0, 0.0))
        y = op.InstanceNormalization(groups, ones, zeros, epsilon=epsilon)
    else:
        y = standardize(op, groups, [2], epsilon)[0]
    if scale.shape == (num_groups,):
        return affine(y, scale, bias, 1).reshape(x.sizes)
    return affine(y.reshape(x.sizes), scale, bias, x.rank - 2)


@node("RMSNormalization")
def rms_normalization(
    op: Op, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = widened(x)
    root = op.Sqrt(op.Pow(wide, 2.0).mean(range(x.axis(axis), x.rank), keepdim=True) + epsilon)
    return (wide / root).cast(scale.dtype) * scale


@node("BatchNormalization")
def batch_normalization(
    op: Op,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> tuple[Tensor, ...]:
    if op.outputs > 1 and not training_mode:
        raise Unsupported("before opset 14, ONNX does not define what its training form gives")
    wide, trailing, others = widened(x), max(x.rank - 2, 0), [dim for dim in range(x.rank) if dim != 1]
    centre, spread = stored = mean.cast(wide.dtype), variance.cast(wide.dtype)
    centre = wide.mean(others) if training_mode else centre
    centred = affine(wide, None, -centre, trailing)
    spread = (centred**2).mean(others) if training_mode else spread
    y = affine(centred, scale.cast(wide.dtype) / op.Sqrt(spread + epsilon), bias, trailing).cast(x.dtype)
    running = (old * momentum + new * (1 - momentum) for old, new in zip(stored, (centre, spread)) if training_mode)
    return y, *(it.cast(mean.dtype) for it in running)


@node("MeanVarianceNormalization", widen=True)
def mean_variance_normalization(op: Op, x: Tensor, *, axes: list[int] | None = None, epsilon: float = 1e-9) -> Tensor:
    dims = [0, 2, 3] if axes is None else axes or None
    centred = _centred(x, dims, epsilon**2)[1]
    deviation = op.Sqrt((centred**2).mean(dims, keepdim=True))
    if epsilon > _TINY or op.source_opset >= 29:
        return centred / (deviation + epsilon)
    # ONNX Runtime runs older files without the epsilon. As a floor, it changes only what would be NaN there.
    return centred / op.Max(deviation, epsilon)


@node("LpNormalization", widen=True)
def lp_normalization(op: Op, x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    norm = x.reduce(f"ReduceL{p}", axis, keepdim=True)
    return x / op.Where(norm > 0, norm, 1)


@node("LRN", widen=True)
def local_response(
    op: Op, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = (x * x).pad({1: ((size - 1) // 2, size // 2)})
    total = reduce(op.Add, (tap(squares, 1, offset, size, 1, 1) for offset in range(size)))
    return x / (total * (alpha / size) + bias) ** beta
