"""Pools: without one feature at a time, and at last as sums or maxima of shifted slices."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.ordering import neutral
from ..kernels.windows import (
    Window,
    as_last_written,
    average_pool,
    best_in_windows,
    max_pool,
    plane_starts,
    product,
    same_pads,
    tap,
)

Margins = dict[int, tuple[Size, Size]]  # what is added before and after each spatial axis


def _geometry(
    x: Tensor,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    ceil_mode: int = 0,
    auto_pad: str = "NOTSET",
) -> tuple[Window, Margins]:
    """The window, without what `auto_pad` adds, and all its padding. Only the latter can depend on dynamic sizes."""
    n = len(kernel_shape)
    if pads and len(pads) != 2 * n:
        raise Unsupported
    pads = pads or [0] * 2 * n
    window = Window(kernel_shape, strides or [1] * n, pads[:n], pads[n:], dilations or [1] * n, bool(ceil_mode))
    if not auto_pad.startswith("SAME"):
        return window, dict(enumerate(zip(window.before, window.after), 2))
    before, after = same_pads(x, window.kernel, window.stride, window.dilation, auto_pad)
    return replace(window, ceil_mode=False), dict(enumerate(zip(before, after), 2))


def _window(x: Tensor, **attributes: Any) -> Window:
    window, margins = _geometry(x, **attributes)
    before, after = ([pair[side] for pair in margins.values() if isinstance(pair[side], int)] for side in (0, 1))
    if min(len(before), len(after)) < len(margins):
        raise Unsupported("its `auto_pad` depends on dynamic sizes")
    return replace(window, before=before, after=after)  # type: ignore[arg-type]


def _overhang(op: Op, x: Tensor, window: Window) -> Margins:
    """What the last windows of `ceil_mode` need beyond the padding. It is negative where one is dropped."""
    return {axis: (0, end - after) for axis, (end, after) in enumerate(zip(window.ends(op, x), window.after), 2)}


def _slid(combine: Callable[[Tensor, Tensor], Tensor], window: Window, x: Tensor) -> Tensor:
    """Combines each window of an input that is padded already, one axis after the other."""
    for axis, (k, stride, dilation) in enumerate(zip(window.kernel, window.stride, window.dilation), 2):
        x = reduce(combine, [tap(x, axis, offset, k, stride, dilation) for offset in range(k)])
    return x


def _with_stated_pads(
    op_type: str, op: Op, x: Tensor, *, auto_pad: str = "NOTSET", **attributes: Any
) -> tuple[Tensor, ...]:
    if auto_pad == "NOTSET":
        raise Unsupported
    geometry = {name: attributes.pop(name) for name in ("pads", "ceil_mode") if name in attributes}
    shape = {name: attributes[name] for name in ("kernel_shape", "strides", "dilations") if name in attributes}
    window = _window(x, auto_pad=auto_pad, **shape, **geometry)
    if not window.fits_attribute(window.after):
        raise Unsupported
    pads = [*window.before, *window.after]
    stated = {"pads": pads if any(pads) else None, "ceil_mode": window.ceil_mode or None}
    return tuple(op.several(1 + op.wants(1), op_type, x, **stated, **attributes))


def _as_image(op_type: str, op: Op, x: Tensor, **attributes: Any) -> tuple[Tensor, ...]:
    """A signal, with an axis of length one before its own."""
    if x.rank != 3 or len(pads := attributes.get("pads", (0, 0))) != 2:
        raise Unsupported
    longer: dict[str, Any] = {
        name: [1, *attributes[name]] for name in ("kernel_shape", "strides", "dilations") if name in attributes
    }
    longer |= {"pads": [0, pads[0], 0, pads[1]]} if "pads" in attributes else {}
    return tuple(y.squeeze(2) for y in op.several(1 + op.wants(1), op_type, x.unsqueeze(2), **attributes | longer))


@node("AveragePool", name="AveragePool.explicit", plainer=True, limits="states `count_include_pad`")
def explicit_average(op: Op, x: Tensor, **attributes: Any) -> Tensor:
    if "count_include_pad" in attributes:
        raise Unsupported
    return op.AveragePool(x, **attributes, count_include_pad=0)


for _op_type in ("AveragePool", "LpPool", "MaxPool"):
    node(_op_type, name=f"{_op_type}.auto_pad", plainer=True)(partial(_with_stated_pads, _op_type))
    node(_op_type, name=f"{_op_type}.image", plainer=True)(partial(_as_image, _op_type))


# Averages


@node("AveragePool", name="AveragePool.floor", plainer=True)
def floor_average(op: Op, x: Tensor, count_include_pad: bool = False, **attributes: Any) -> Tensor:
    if not attributes.get("ceil_mode") or _counts_overhang(window := _window(x, **attributes), count_include_pad):
        raise Unsupported
    return average_pool(op, x, window, count_include_pad)


def _counts_overhang(window: Window, count_pads: bool) -> bool:
    """ONNX's own tests have a dilated window count what hangs over the padding, though no other does."""
    return count_pads and window.ceil_mode and max(window.dilation) > 1


def _mean_by(
    op: Op, pool: Callable[[Tensor], Tensor], x: Tensor, window: Window, margins: Margins, count_pads: bool
) -> Tensor:
    """The pool of the padded input, over the same pool of ones where they count."""
    overhang, ones = _overhang(op, x, window), op.full([1, 1, *x.sizes[2:]], 1, x.dtype)
    counted = ones.pad(margins, int(count_pads)).pad(overhang, int(_counts_overhang(window, count_pads)))
    return pool(x.pad(margins).pad(overhang)) / pool(counted)


def _over_a_padded_input(op: Op, x: Tensor, window: Window, margins: Margins) -> Tensor:
    """An axis that lacks less than a stride of one window gets that window from ONNX Runtime.

    What it lacks counts towards the divisor below opset 19, and not from there on.
    """
    padded, counts_it = x.pad(margins), op.source_opset < 19
    if counts_it == (op.opset < 19) or (padded is x and not counts_it):
        return op.AveragePool(padded, **window.attributes)
    scale = op.tensor(1, x.dtype)
    for axis, (k, stride) in enumerate(zip(window.kernel, window.stride), 2):
        if stride > 1 and window.before[axis - 2] + window.after[axis - 2] + 1 < k:
            lack = op.maximum(k - padded.size(axis), 0)
            lack *= 1 - op.minimum(lack // stride, 1)
            padded, scale = padded.pad({axis: (0, lack)}), scale * k / op.tensor(k - lack, x.dtype)
    mean = op.AveragePool(padded, **window.attributes)
    return mean if counts_it else mean * scale


@node("AveragePool", name="AveragePool.unpadded", plainer=True)
def unpadded_average(op: Op, x: Tensor, count_include_pad: bool = False, **attributes: Any) -> Tensor:
    window, margins = _geometry(x, **attributes)
    if count_include_pad and not window.ceil_mode:
        return _over_a_padded_input(op, x, window, margins)
    if not window.ceil_mode and all(pair == (0, 0) for pair in margins.values()):
        raise Unsupported
    return _mean_by(op, partial(op.AveragePool, **window.attributes), x, window, margins, count_include_pad)


@node("AveragePool", widen=True)
def average(op: Op, x: Tensor, count_include_pad: bool = False, **attributes: Any) -> Tensor:
    window, margins = _geometry(x, **attributes)
    total = partial(_slid, op.Add, window)
    if not window.ceil_mode and (count_include_pad or all(pair == (0, 0) for pair in margins.values())):
        return total(x.pad(margins)) / math.prod(window.kernel)
    return _mean_by(op, total, x, window, margins, count_include_pad)


@node("LpPool", widen=True)
def power(op: Op, x: Tensor, p: int = 2, **attributes: Any) -> Tensor:
    window, margins = _geometry(x, **attributes)
    powers = (abs(x) ** p).pad(margins).pad(_overhang(op, x, window))
    return (op.AveragePool(powers, **window.attributes) * math.prod(window.kernel)) ** (1 / p)


# Maxima


def _taps(op: Op, x: Tensor, window: Window) -> list[Tensor]:
    """For each axis, the positions that each window reads. Its first real position stands in for the padding."""
    positions = []
    for axis, (k, stride, before, end, d) in enumerate(
        zip(window.kernel, window.stride, window.before, window.ends(op, x), window.dilation)
    ):
        size = x.size(2 + axis)
        start = op.arange((size + (before + end - d * (k - 1) - 1)) // stride + 1)[:, None] * stride - before
        taps = start + op.arange(k) * d
        if before or end != 0:
            taps = op.Where((taps < 0) | (taps >= size), op.Where(start < 0, start % d, start), taps)
        positions.append(taps)
    return positions


def _in_tensor(op: Op, x: Tensor, places: Tensor, column_major: bool) -> Tensor:
    """Positions within a plane, as ONNX counts them."""
    sizes = x.sizes[2:]
    if column_major:
        places = reduce(
            op.Add, (places // product(sizes[i + 1 :]) % n * product(sizes[:i]) for i, n in enumerate(sizes))
        )
    return places + plane_starts(op, x.size(0), x.size(1), sizes)


@node("MaxPool", name="MaxPool.floor", plainer=True)
def floor_maximum(op: Op, x: Tensor, storage_order: int = 0, **attributes: Any) -> tuple[Tensor, Tensor | None]:
    if not attributes.get("ceil_mode") and not storage_order:
        raise Unsupported
    values, places = max_pool(op, x, _window(x, **attributes), op.wants(1))
    return values, None if places is None else _in_tensor(op, x, places, bool(storage_order))


@node("MaxPool", name="MaxPool.indices")
def maximum_with_indices(op: Op, x: Tensor, storage_order: int = 0, **attributes: Any) -> tuple[Tensor, Tensor]:
    if not op.wants(1):
        raise Unsupported
    places = best_in_windows(op, x, _taps(op, x, _window(x, **attributes)))[1]
    return op.MaxPool(x, **attributes), _in_tensor(op, x, places, bool(storage_order))


def _padded_with_lowest(op: Op, x: Tensor, **attributes: Any) -> tuple[Tensor, Window]:
    if op.wants(1):
        raise Unsupported
    window, margins = _geometry(x, **attributes)
    lowest = neutral("max", x.dtype)
    return x.pad(margins, lowest).pad(_overhang(op, x, window), lowest), window


@node("MaxPool", name="MaxPool.unpadded", plainer=True)
def unpadded_maximum(op: Op, x: Tensor, storage_order: int = 0, **attributes: Any) -> Tensor:
    padded, window = _padded_with_lowest(op, x, **attributes)
    if padded == x and op.outputs == 1:
        raise Unsupported
    return op.MaxPool(padded, **window.attributes)


@node("MaxPool")
def maximum(op: Op, x: Tensor, storage_order: int = 0, **attributes: Any) -> Tensor:
    padded, window = _padded_with_lowest(op, x, **attributes)
    return _slid(op.Max, window, padded)


@node("MaxUnpool")
def unpool(op: Op, x: Tensor, indices: Tensor, output_shape: list[Size] | None = None, **attributes: Any) -> Tensor:
    window = _window(x, **attributes)
    geometry = zip(x.sizes[2:], window.kernel, window.stride, window.before, window.after)
    sizes = output_shape or [*x.sizes[:2], *((size - 1) * s + (k - a - b) for size, k, s, a, b in geometry)]
    zeros, x = op.full(sizes, 0, x.dtype), as_last_written(op, x, indices, window)
    return op.ScatterElements(zeros.flatten(), indices.flatten(), x.flatten()).reshape(sizes)
