"""Normalisation layers."""

from functools import partial

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, aten

from ..kernels.windows import product
from ..standard.normalization import affine, instance_normalization, standardize
from .references import layers as reference

Results = tuple[Tensor | None, ...]

_NO_UPDATE = "running statistics are not updated"


def _or_full(op: Op, given: Tensor | None, sizes: list[Size], value: float, like: Tensor) -> Tensor:
    return op.full(sizes, value, like.dtype) if given is None else given.cast(like.dtype)


@aten(
    "native_batch_norm",
    "batch_norm",
    "_native_batch_norm_legit",
    "_batch_norm_impl_index",
    "cudnn_batch_norm",
    widen=True,
    reference=reference.batch_norm,
    limits=_NO_UPDATE,
)
def batch_norm(
    op: Op,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> Results:
    """The result and, in training, the batch's mean and inverse deviation."""
    if x.shape == (0,):  # PyTorch lets an empty vector through
        return (x,)
    if training:
        if running_mean is not None:
            op.note("the layer is in training mode: it uses each batch's statistics, and updates no running ones")
        y, mean, deviation = standardize(op, x, [0, *range(2, x.rank)], eps)
        return affine(y, weight, bias, x.rank - 2), mean.flatten(), 1 / deviation.flatten()
    if running_mean is None or running_var is None:
        raise Unsupported("it has no running statistics, and is not in training mode")
    parameters = [_or_full(op, it, [x.size(1)], value, x) for it, value in ((weight, 1), (bias, 0))]
    y = op.BatchNormalization(x, *parameters, running_mean.cast(x.dtype), running_var.cast(x.dtype), epsilon=eps)
    return y, op.tensor([], x.dtype), op.tensor([], x.dtype)


@aten(
    "_native_batch_norm_legit",
    name="_native_batch_norm_legit.no_stats",
    widen=True,
    reference=lambda x, weight, bias, *rest: reference.batch_norm(x, weight, bias, None, None, *rest),
)
def batch_norm_without_statistics(
    op: Op, x: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> Results:
    return batch_norm(op, x, weight, bias, None, None, training, momentum, eps)


def batch_norm_in_mode(
    training: bool,
    op: Op,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> Results:
    """The last result is cuDNN's reserve, which is empty on a CPU."""
    results = batch_norm(op, x, weight, bias, running_mean, running_var, training, momentum, eps)
    return *results, op.tensor([], np.uint8)


for name in ("_native_batch_norm_legit_no_training", "_batch_norm_no_update", "_batch_norm_with_update"):
    training = name.endswith("with_update")
    meaning = partial(reference.batch_norm_in_mode, training)
    aten(name, widen=True, reference=meaning, limits=_NO_UPDATE)(partial(batch_norm_in_mode, training))


@aten("instance_norm", widen=True, reference=reference.instance_norm, limits=_NO_UPDATE)
def instance_norm(
    op: Op,
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    if not use_input_stats:
        return op.tensor(batch_norm(op, x, weight, bias, running_mean, running_var, False, momentum, eps)[0])
    scale, shift = (_or_full(op, it, [x.size(1)], value, x) for it, value in ((weight, 1), (bias, 0)))
    if x.dtype == np.float64:  # for which ONNX Runtime has no kernel
        return instance_normalization(op, x, scale, shift, epsilon=eps)
    return op.InstanceNormalization(x, scale, shift, epsilon=eps)


@aten("group_norm", widen=True, reference=lambda *arguments: reference.group_norm(*arguments[:5])[0])
def group_norm(
    op: Op,
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    y = instance_norm(op, _in_groups(x, num_groups), eps=eps)
    return affine(y.reshape(x.sizes), weight, bias, x.rank - 2)


def _in_groups(x: Tensor, groups: int) -> Tensor:
    return x.reshape([x.size(0), groups, product([x.size(1) // groups, *x.sizes[2:]])])


@aten(
    "native_group_norm",
    widen=True,
    reference=lambda x, weight, bias, *rest: reference.group_norm(x, rest[3], weight, bias, rest[4]),
)
def native_group_norm(
    op: Op, x: Tensor, weight: Tensor | None, bias: Tensor | None, N: Size, C: Size, HxW: Size, group: int, eps: float
) -> Results:
    _, mean, deviation = standardize(op, _in_groups(x, group), [2], eps)
    return group_norm(op, x, group, weight, bias, eps), mean.squeeze(2), 1 / deviation.squeeze(2)


def _last_axes(x: Tensor, normalized_shape: list[Size]) -> range:
    if not 0 < len(normalized_shape) <= x.rank:
        raise Unsupported(f"it normalises {len(normalized_shape)} of {x.rank} axes")
    return range(x.rank - len(normalized_shape), x.rank)


@aten("layer_norm", "native_layer_norm", widen=True, reference=reference.layer_norm)
def layer_norm(
    op: Op,
    x: Tensor,
    normalized_shape: list[Size],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Results:
    """The result, the mean and the inverse deviation."""
    dims = _last_axes(x, normalized_shape)
    _, mean, deviation = standardize(op, x, dims, eps)
    scale = _or_full(op, weight, x.sizes[dims[0] :], 1, x)
    y = op.LayerNormalization(x, scale, None if bias is None else bias.cast(x.dtype), axis=dims[0], epsilon=eps)
    return y, mean, 1 / deviation


@aten("rms_norm", "_fused_rms_norm", widen=True, reference=reference.rms_norm)
def rms_norm(
    op: Op, x: Tensor, normalized_shape: list[Size], weight: Tensor | None = None, eps: float | None = None
) -> Results:
    square = op.Pow(x, 2.0).mean(_last_axes(x, normalized_shape), keepdim=True)
    root = op.Sqrt(square + (float(np.finfo(x.dtype).eps) if eps is None else eps))
    return affine(x / root, weight, None), 1 / root


@aten("_weight_norm", widen=True, reference=reference.weight_norm)
def weight_norm(op: Op, v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """A `dim` of -1 means the norm of everything."""
    others = [axis for axis in range(v.rank) if dim == -1 or axis != v.axis(dim)]
    return v * (g / v.reduce("ReduceL2", others, keepdim=True))
