"""Sliding windows, for every rule that pools. Tensors are [N, C, *spatial] here."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported

from .ordering import neutral


def per_axis(values: Sequence[Any], n: int) -> list[Any]:
    """PyTorch lets one number stand for every axis."""
    if len(values) not in (1, n):
        raise Unsupported(f"it has {len(values)} values for {n} spatial axes")
    return list(values) * (n // len(values))


def product(sizes: Sequence[Size]) -> Size:
    return math.prod(sizes)


def batched(x: Tensor, n: int, function: Callable[[Tensor], Sequence[Tensor | None]]) -> tuple[Any, ...]:
    """Applies `function` to `x` with exactly two axes before its `n` spatial ones."""
    if x.rank not in (n + 1, n + 2):
        raise Unsupported(f"its input has rank {x.rank}, not {n + 1} or {n + 2}")
    if x.rank == n + 2:
        return tuple(function(x))
    return tuple(None if y is None else y.squeeze(0) for y in function(x.unsqueeze(0)))


def plane_starts(op: Op, batch: Size, channels: Size, spatial: Sequence[Size]) -> Tensor:
    """ONNX counts a position over the whole tensor, PyTorch within its (n, c) plane. This is the difference."""
    return (op.arange(batch * channels) * product(spatial)).reshape([batch, channels, *[1] * len(spatial)])


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    stride: list[int]
    before: list[int]
    after: list[int]
    dilation: list[int]
    ceil_mode: bool

    def __post_init__(self) -> None:
        if min(*self.kernel, *self.stride, *self.dilation) < 1 or min(*self.before, *self.after) < 0:
            raise Unsupported("its kernel, stride or dilation is not positive, or its padding is negative")

    @staticmethod
    def of(
        n: int, kernel: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil_mode: bool
    ) -> "Window":
        """From PyTorch's arguments."""
        pads = per_axis(padding or [0], n)
        return Window(
            per_axis(kernel, n), per_axis(stride or kernel, n), pads, pads, per_axis(dilation or [1], n), ceil_mode
        )

    @property
    def attributes(self) -> dict[str, Any]:
        return {
            "kernel_shape": self.kernel,
            "strides": self.stride,
            "dilations": self.dilation if max(self.dilation) > 1 else None,
        }

    def ends(self, op: Op, x: Tensor) -> list[Size]:
        """The padding after each axis with which a floor-mode pool has exactly these windows."""
        ends: list[Size] = []
        for axis, (k, stride, before, after, d) in enumerate(
            zip(self.kernel, self.stride, self.before, self.after, self.dilation)
        ):
            if not self.ceil_mode or stride == 1:
                ends.append(after)
                continue
            size, extent = x.size(2 + axis), d * (k - 1) + 1
            last = op.minimum(size + (before + after - extent + stride - 1), size + (before - 1)) // stride
            ends.append(op.maximum(last * stride + (extent - before) - size, 0))
        return ends

    def fits_attribute(self, ends: Sequence[Size]) -> bool:
        """ONNX Runtime takes only static pads that are smaller than the kernel."""
        return all(isinstance(pad, int) and pad < k for pad, k in zip([*self.before, *ends], self.kernel * 2))


def _padded(x: Tensor, before: Sequence[Size], after: Sequence[Size], value: float = 0) -> Tensor:
    return x.pad({2 + axis: pair for axis, pair in enumerate(zip(before, after))}, value)


def average_pool(op: Op, x: Tensor, window: Window, count_pads: bool, divisor: int | None = None) -> Tensor:
    """What hangs over the padding under `ceil_mode` never counts towards the divisor."""
    if not x.is_float:
        raise Unsupported(f"it averages {x.dtype.name} values")
    ends, none = window.ends(op, x), [0] * len(window.kernel)
    overhang = [op.maximum(end - after, 0) for end, after in zip(ends, window.after)]
    count_pads = count_pads and any([*window.before, *window.after])
    if window.fits_attribute(ends):
        pads = [*window.before, *ends]
        if divisor is not None:
            return op.AveragePool(x, **window.attributes, pads=pads, count_include_pad=1) * (
                math.prod(window.kernel) / divisor
            )
        if not count_pads or not any(overhang):
            return op.AveragePool(x, **window.attributes, pads=pads, count_include_pad=count_pads)
        return op.AveragePool(_padded(x, window.before, window.after), **window.attributes, pads=[*none, *overhang])
    mean = op.AveragePool(_padded(x, window.before, ends), **window.attributes)
    if divisor is not None:
        return mean * (math.prod(window.kernel) / divisor)
    counted = op.full([1, 1, *x.sizes[2:]], 1, x.dtype)
    if count_pads:
        counted = _padded(_padded(counted, window.before, window.after, 1), none, overhang)
    else:
        counted = _padded(counted, window.before, ends)
    return mean / op.AveragePool(counted, **window.attributes)


def max_pool(op: Op, x: Tensor, window: Window, indices: bool = False) -> tuple[Tensor, Tensor | None]:
    """The maxima and, if asked for, the position of each within its plane."""
    if not x.is_float and x.dtype.itemsize < 8:
        values, positions = max_pool(op, x.cast(np.float64 if x.dtype.itemsize > 2 else np.float32), window, indices)
        return values.cast(x.dtype), positions
    ends = window.ends(op, x)
    if window.fits_attribute(ends):
        source, pads = x, [*window.before, *ends]
    else:
        source, pads = _padded(x, [0] * len(ends), ends, neutral("max", x.dtype)), [*window.before, *[0] * len(ends)]
    if not indices:
        return op.MaxPool(source, **window.attributes, pads=pads), None
    values, positions = op.several(2, "MaxPool", source, **window.attributes, pads=pads)
    positions = positions - plane_starts(op, x.size(0), x.size(1), source.sizes[2:])
    if source is x:
        return values, positions
    flat: Size = 0  # counted again without the padding
    for axis in range(2, x.rank):
        flat = flat * x.size(axis) + positions // product(source.sizes[axis + 1 :]) % source.size(axis)
    return values, op.tensor(flat)


def best_in_windows(op: Op, x: Tensor, positions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each window's maximum and its first position in the plane. `positions` holds [windows, taps] for each axis."""
    n = len(positions)
    flat: Size = 0
    for i, along in enumerate(positions):
        flat = flat * x.size(2 + i) + along.unsqueeze(*(axis for axis in range(2 * n) if axis % n != i))
    windows = op.tensor(flat).flatten(n)
    candidates, counts = x.flatten(2).take(2, windows), [along.size(0) for along in positions]
    starts = (op.arange(product(counts)) * windows.size(-1)).reshape(counts)
    return candidates.max(-1), windows.flatten().take(0, op.ArgMax(candidates, axis=-1, keepdims=0) + starts)


def same_pads(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], auto_pad: str
) -> tuple[list[Size], list[Size]]:
    """What `auto_pad` adds before and after each axis, so that it has one window for each stride begun."""
    smaller, larger = list[Size](), list[Size]()
    for axis, (k, stride, d) in enumerate(zip(kernel, strides, dilations), 2):
        total = x.op.maximum(d * (k - 1) - ((x.size(axis) + (stride - 1)) % stride if stride > 1 else 0), 0)
        smaller.append(total // 2)
        larger.append(total - total // 2)
    return (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)


def tap(x: Tensor, axis: int, offset: int, kernel: int, stride: int, dilation: int) -> Tensor:
    """The element at `offset` of each window along one axis, which is padded already."""
    return x.slice(axis, offset * dilation, (offset + 1 - kernel) * dilation or None, stride)


def shifted_copies(x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> list[Tensor]:
    """What each tap of a kernel sees of `[N, C, *spatial]`, which is padded already. The last axis varies fastest."""
    copies = [x]
    for axis, geometry in enumerate(zip(kernel, strides, dilations), 2):
        copies = [tap(copy, axis, offset, *geometry) for copy in copies for offset in range(geometry[0])]
    return copies


def as_last_written(op: Op, x: Tensor, indices: Tensor, unpool: Window) -> Tensor:
    """`x`, where all windows that name one place have the value of the last of them.

    The threads of a scatter write in any order. With these values each order gives what a loop over the windows does.
    """
    overlap = _overlap(indices, unpool)
    if not any(overlap):
        return x
    margins = {axis: (reach, reach) for axis, reach in enumerate(overlap, x.rank - len(overlap))}
    values, places = x.pad(margins), indices.pad(margins, -1)

    def neighbours(padded: Tensor, offsets: Sequence[int]) -> Tensor:
        for axis, offset, reach in zip(margins, offsets, overlap):
            padded = padded.slice(axis, reach + offset, offset - reach or None)
        return padded

    for offsets in itertools.product(*(range(-reach, reach + 1) for reach in overlap)):
        if offsets > (0,) * len(offsets):
            x = op.Where(op.Equal(neighbours(places, offsets), indices), neighbours(values, offsets), x)
    return x


def _overlap(indices: Tensor, window: Window) -> list[int]:
    """The pool's if that is known, or else the unpool's. A window of one element says nothing, so neighbours count."""
    if (known := indices.overlap) is not None and len(known) <= len(window.kernel):
        return known
    if max(window.kernel) == 1:
        return [1] * len(window.kernel)
    return [math.ceil(k / stride) - 1 for k, stride in zip(window.kernel, window.stride)]
