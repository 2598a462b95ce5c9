"""Convolutions: without one feature at a time, and at last as a matrix product. Tensors are [N, C, *spatial]."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.ordering import flipped
from ..kernels.windows import product, same_pads, shifted_copies, tap
from .normalization import affine

_MOST_GROUPS = 64  # that become a node each


@dataclass(frozen=True)
class Convolution:
    """A Conv with all its attributes stated. Pads that depend on dynamic sizes are tensors."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    before: list[Size]
    after: list[Size]
    strides: list[int]
    dilations: list[int]
    group: int

    @staticmethod
    def of(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        auto_pad: str = "NOTSET",
        dilations: list[int] | None = None,
        group: int = 1,
        kernel_shape: list[int] | None = None,
        pads: list[int] | None = None,
        strides: list[int] | None = None,
    ) -> "Convolution":
        n = x.rank - 2
        amounts: list[Size] = [*(pads or [0] * 2 * n)]
        it = Convolution(x, weight, bias, amounts[:n], amounts[n:], strides or [1] * n, dilations or [1] * n, group)
        if not auto_pad.startswith("SAME"):
            return it
        before, after = same_pads(x, it.kernel, it.strides, it.dilations, auto_pad)
        return replace(it, before=before, after=after)

    @property
    def kernel(self) -> list[int]:
        return [self.weight.static(axis) for axis in range(2, self.weight.rank)]

    def unpadded(self) -> "Convolution":
        none: list[Size] = [0] * len(self.before)
        return replace(self, x=self.x.pad(dict(enumerate(zip(self.before, self.after), 2))), before=none, after=none)

    def emit(self) -> Tensor:
        pads = [*self.before, *self.after]
        if any(isinstance(pad, Tensor) for pad in pads):
            return self.unpadded().emit()
        return self.x.op.Conv(
            self.x,
            self.weight,
            self.bias,
            kernel_shape=self.kernel,
            pads=pads if any(pads) else None,
            strides=self.strides if max(self.strides) > 1 else None,
            dilations=self.dilations if max(self.dilations) > 1 else None,
            group=self.group if self.group > 1 else None,
        )


def _spread(x: Tensor, steps: list[int]) -> Tensor:
    """With `step - 1` zeros between neighbours, on each spatial axis."""
    for axis, step in enumerate(steps, 2):
        if step > 1:
            x = x.unsqueeze(axis + 1).pad({axis + 1: (0, step - 1)}).flatten(axis, axis + 1).slice(axis, 0, 1 - step)
    return x


@node("Conv", name="Conv.static_channels", plainer=True)
def with_static_channels(op: Op, x: Tensor, weight: Tensor, *bias: Tensor | None, **attributes: Any) -> Tensor:
    """Exporters leave an image's channels dynamic. A Gather of them all shows a runtime that they fit the filters."""
    if isinstance(x.shape[1], int):
        raise Unsupported
    channels = weight.static(1) * attributes.get("group", 1)
    return op.Conv(op.Gather(x, list(range(channels)), axis=1), weight, *bias, **attributes)


@node("Conv", name="Conv.explicit", plainer=True)
def with_stated_pads(op: Op, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    if attributes.get("auto_pad", "NOTSET") == "NOTSET" and "kernel_shape" in attributes:
        raise Unsupported
    return Convolution.of(*inputs, **attributes).emit()  # type: ignore[arg-type]


def _unpadded(op: Op, it: Convolution) -> Tensor | None:
    return None if all(pad == 0 for pad in [*it.before, *it.after]) else it.unpadded().emit()


def _as_image(op: Op, it: Convolution) -> Tensor | None:
    if it.x.rank != 3:
        return None
    x, weight, strides, dilations = it.x.unsqueeze(2), it.weight.unsqueeze(2), [1, *it.strides], [1, *it.dilations]
    return (
        Convolution(x, weight, it.bias, [0, *it.before], [0, *it.after], strides, dilations, it.group).emit().squeeze(2)
    )


def _without_bias(op: Op, it: Convolution) -> Tensor | None:
    return None if it.bias is None else affine(replace(it, bias=None).emit(), None, it.bias, it.x.rank - 2)


def _as_images(op: Op, it: Convolution) -> Tensor | None:
    """A volume, as a sum over the kernel's depth of convolutions with one axis less."""
    if it.x.rank < 5:
        return None
    x, depth = it.x.pad({2: (it.before[0], it.after[0])}), it.kernel[0]
    layers = [tap(x, 2, i, depth, it.strides[0], it.dilations[0]).transpose(1, 2) for i in range(depth)]
    rest = it.before[1:], it.after[1:], it.strides[1:], it.dilations[1:], it.group
    terms = [
        Convolution(layer.flatten(0, 1), it.weight[:, :, i], None if i else it.bias, *rest).emit()
        for i, layer in enumerate(layers)
    ]
    return reduce(op.Add, terms).unflatten(0, layers[0].sizes[:2]).transpose(1, 2)


def _undilated(op: Op, it: Convolution) -> Tensor | None:
    ones = [1] * len(it.dilations)
    return None if it.dilations == ones else replace(it, weight=_spread(it.weight, it.dilations), dilations=ones).emit()


def _unstrided(op: Op, it: Convolution) -> Tensor | None:
    ones = [1] * len(it.strides)
    steps = (slice(None, None, step) for step in it.strides)
    return None if it.strides == ones else replace(it, strides=ones).emit()[(..., *steps)]


def _group_by_group(op: Op, it: Convolution) -> Tensor | None:
    if not 1 < it.group <= _MOST_GROUPS:
        return None

    def share(x: Tensor, dim: int, i: int) -> Tensor:
        return x.slice(dim, x.size(dim) // it.group * i, x.size(dim) // it.group * (i + 1))

    def one(i: int) -> Tensor:
        bias = None if it.bias is None else share(it.bias, 0, i)
        return replace(it, x=share(it.x, 1, i), weight=share(it.weight, 0, i), bias=bias, group=1).emit()

    return op.concat([one(i) for i in range(it.group)], 1)


def _oblong(op: Op, it: Convolution) -> Tensor | None:
    """One more column of zeros. Runtimes keep Winograd's method, which rounds coarsely, for square kernels."""
    if len(it.kernel) != 2 or not 1 < it.kernel[0] == it.kernel[1] or max(*it.strides, *it.dilations) > 1:
        return None
    zeros = op.full([*it.weight.sizes[:3], 1], 0, it.weight.dtype)
    return replace(it, weight=op.concat([it.weight, zeros], 3), after=[it.after[0], it.after[1] + 1]).emit()


_PLAINER = {
    "pads": _unpadded,
    "image": _as_image,
    "bias": _without_bias,
    "volume": _as_images,
    "dilations": _undilated,
    "strides": _unstrided,
    "group": _group_by_group,
    "oblong": _oblong,
}


def _plainer(form: str, op: Op, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    if (y := _PLAINER[form](op, Convolution.of(*inputs, **attributes))) is None:  # type: ignore[arg-type]
        raise Unsupported
    return y


for _form in _PLAINER:
    node("Conv", name=f"Conv.{_form}", plainer=True, limits="a static kernel")(partial(_plainer, _form))


@node("Conv", widen=True, limits="a static kernel")
def as_matrix_product(op: Op, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """The filters times the patches, whose rows are the shifted copies of each channel."""
    it = Convolution.of(*inputs, **attributes).unpadded()  # type: ignore[arg-type]
    shifted = shifted_copies(it.x, it.kernel, it.strides, it.dilations)
    batch, filters, sizes = it.x.size(0), it.weight.size(0), shifted[0].sizes[2:]
    depth = it.weight.size(1) * len(shifted)
    patches = op.concat([x.flatten(2) for x in shifted], 2).reshape([batch, it.group, depth, product(sizes)])
    y = it.weight.reshape([it.group, filters // it.group, depth]) @ patches
    return affine(y.reshape([batch, filters, *sizes]), None, it.bias, len(sizes))


# Transposed


def _transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **attributes: Any,
) -> Convolution:
    """Here `before` and `after` are what is cut from the full result. A negative amount adds zeros."""
    op, it = x.op, Convolution.of(x, weight, bias, **attributes)
    before, after = list(it.before), list(it.after)
    extras = output_padding or [0] * len(before)
    for i, (kernel, stride, dilation, extra) in enumerate(zip(it.kernel, it.strides, it.dilations, extras)):
        overhang = dilation * (kernel - 1) + 1 + extra - stride
        if output_shape or auto_pad.startswith("SAME"):
            total = (
                x.size(2 + i) * stride + overhang - output_shape[i - len(before)] if output_shape else max(overhang, 0)
            )
            before[i] = op.maximum(total if auto_pad == "SAME_UPPER" else total + 1, 0) // 2
            after[i] = total - before[i]
        after[i] -= extra
    return replace(it, before=before, after=after)


def _cut(x: Tensor, before: list[Size], after: list[Size]) -> Tensor:
    return x.pad({axis: (-a, -b) for axis, (a, b) in enumerate(zip(before, after), 2)})


@node("ConvTranspose", name="ConvTranspose.unpadded", plainer=True, limits="a static kernel")
def transposed_then_cut(op: Op, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    if attributes.keys().isdisjoint({"auto_pad", "output_padding", "output_shape", "pads"}):
        raise Unsupported
    it = _transposed(*inputs, **attributes)  # type: ignore[arg-type]
    kept = {name: attributes.get(name) for name in ("strides", "dilations", "group")}
    full = op.ConvTranspose(it.x, it.weight, kernel_shape=it.kernel, **kept)
    return affine(_cut(full, it.before, it.after), None, it.bias, it.x.rank - 2)


@node("ConvTranspose", limits="a static kernel")
def transposed(op: Op, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """A convolution, with the kernel turned round, of the input with zeros between its elements."""
    it = _transposed(*inputs, **attributes)  # type: ignore[arg-type]
    inward, outward = it.weight.size(0) // it.group, it.weight.size(1)
    weight = flipped(it.weight.reshape([it.group, inward, outward, product(it.kernel)]), 3).transpose(1, 2)
    reaches = [dilation * (kernel - 1) for kernel, dilation in zip(it.kernel, it.dilations)]
    pads = [[reach - cut for reach, cut in zip(reaches, side)] for side in (it.before, it.after)]
    x = _cut(_spread(it.x, it.strides), *([op.maximum(-pad, 0) for pad in side] for side in pads))
    before, after = ([op.maximum(pad, 0) for pad in side] for side in pads)
    weight = weight.reshape([it.group * outward, inward, *it.kernel])
    return Convolution(x, weight, it.bias, before, after, [1] * len(before), it.dilations, it.group).emit()


@node("CausalConvWithState", widen=True, limits="a static kernel and number of channels")
def causal(
    op: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    reach = (weight.static(2) - 1) * dilation
    whole = x.pad({2: (reach, 0)}) if past is None else op.concat([past, x], 2)
    y = x if 0 in x.shape else Convolution(whole, weight, bias, [0], [0], [1], [dilation], weight.static(0)).emit()
    return y if activation == "none" else y * op.Sigmoid(y), whole.slice(2, x.size(2))
