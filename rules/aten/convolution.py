"""Convolution, in all its spellings."""

from functools import partial
from typing import Any

from rewriter import Op, Tensor, Unsupported, aten

from ..kernels.windows import batched, per_axis
from ..standard.normalization import affine
from .references import convolution as reference


def _pads(weight: Tensor, padding: list[int] | str, dilations: list[int]) -> list[int]:
    if padding != "same":
        return per_axis([0] if isinstance(padding, str) else padding or [0], len(dilations)) * 2
    totals = [dilation * (weight.static(2 + axis) - 1) for axis, dilation in enumerate(dilations)]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _transposed(
    op: Op, extra: list[int], x: Tensor, weight: Tensor, bias: Tensor | None, pads: list[int], **attributes: Any
) -> Tensor:
    if all(more < stride for more, stride in zip(extra, attributes["strides"])):
        return op.ConvTranspose(x, weight, bias, pads=pads, output_padding=extra, **attributes)
    # ONNX Runtime takes no more than that. It cancels padding, and what is left over holds only the bias.
    n = len(extra)
    left = [more - pad for more, pad in zip(extra, pads)]
    y = op.ConvTranspose(x, weight, pads=pads[:n] + [max(-it, 0) for it in left], **attributes)
    return affine(y.pad({2 + axis: (0, max(it, 0)) for axis, it in enumerate(left)}), None, bias, n)


@aten("_convolution", "convolution", "convolution_overrideable", reference=reference.convolution)
def convolution(
    op: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    *backend_flags: bool,
) -> Tensor:
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise Unsupported(f"PyTorch has no padding {padding!r}")
    n = weight.rank - 2
    dilations = per_axis(dilation or [1], n)
    kernel = weight.shape[2:]
    attributes = {
        "kernel_shape": kernel if all(isinstance(size, int) for size in kernel) else None,
        "strides": per_axis(stride or [1], n),
        "pads": _pads(weight, padding, dilations),
        "dilations": dilations,
        "group": groups,
    }
    convolve = partial(_transposed, op, per_axis(output_padding or [0], n)) if transposed else op.Conv
    return op.tensor(batched(x, n, lambda x: [convolve(x, weight, bias, **attributes)])[0])


@aten("conv1d", "conv2d", "conv3d", "_convolution_mode", name="conv", reference=reference.conv)
def conv(
    op: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: list[int] | None = None,
    padding: list[int] | str | None = None,
    dilation: list[int] | None = None,
    groups: int = 1,
) -> Tensor:
    return convolution(op, x, weight, bias, stride or [], padding or [], dilation or [], False, [], groups)


@aten(
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    name="conv_transpose",
    reference=reference.conv_transpose,
)
def conv_transpose(
    op: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    output_padding: list[int] | None = None,
    groups: int = 1,
    dilation: list[int] | None = None,
) -> Tensor:
    window = stride or [], padding or [], dilation or []
    return convolution(op, x, weight, bias, *window, True, output_padding or [], groups)


@aten("conv_tbc", reference=reference.conv_tbc)
def conv_tbc(op: Op, x: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """The axes are time, batch and channel."""
    return conv(op, x.permute([1, 2, 0]), weight.permute([2, 1, 0]), bias, padding=[pad]).permute([2, 0, 1])
