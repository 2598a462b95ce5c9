"""Pools in the forms that every runtime takes: no `ceil_mode`, no indices, no dilation, two or three axes."""

from dataclasses import replace
from typing import Any

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.windows import Window, average_pool, best_in_windows, max_pool, plane_starts


def _window(
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    ceil_mode: int = 0,
    auto_pad: str = "NOTSET",
) -> Window:
    if auto_pad not in ("NOTSET", "VALID"):
        raise Unsupported(f"auto_pad is {auto_pad}")
    n = len(kernel_shape)
    pads = pads or [0] * 2 * n
    return Window(kernel_shape, strides or [1] * n, pads[:n], pads[n:], dilations or [1] * n, bool(ceil_mode))


def _as_image(window: Window) -> Window:
    """For a signal with an axis of length one before its own."""
    ones = {name: [1, *getattr(window, name)] for name in ("kernel", "stride", "dilation")}
    return replace(window, before=[0, *window.before], after=[0, *window.after], **ones)  # type: ignore[arg-type]


def _taps(op: Op, x: Tensor, window: Window) -> list[Tensor]:
    """For each axis, the positions that each window reads. Its first real position stands in for the padding."""
    positions = []
    for axis, (k, stride, before, after, d) in enumerate(
        zip(window.kernel, window.stride, window.before, window.after, window.dilation)
    ):
        size = x.size(2 + axis)
        start = op.arange((size + (before + after - d * (k - 1) - 1)) // stride + 1)[:, None] * stride - before
        taps = start + op.arange(k) * d
        if before or after:
            taps = op.Where((taps < 0) | (taps >= size), op.Where(start < 0, start % d, start), taps)
        positions.append(taps)
    return positions


@node("AveragePool", limits="no dilation, no SAME padding")
def average(op: Op, x: Tensor, count_include_pad: bool = False, **attributes: Any) -> Tensor:
    window = _window(**attributes)
    if x.rank == 3:
        return average_pool(op, x.unsqueeze(2), _as_image(window), count_include_pad).squeeze(2)
    if not window.ceil_mode:
        raise Unsupported("only `ceil_mode` and signals have another form")
    return average_pool(op, x, window, count_include_pad)


@node("LpPool", limits="no dilation, no SAME padding")
def power(op: Op, x: Tensor, p: int = 2, **attributes: Any) -> Tensor:
    return average_pool(op, abs(x) ** p, _window(**attributes), count_pads=True, divisor=1) ** (1 / p)


@node("MaxPool", limits="no SAME padding, indices in row-major order")
def maximum(op: Op, x: Tensor, storage_order: int = 0, **attributes: Any) -> tuple[Tensor, Tensor | None]:
    if storage_order and op.wants(1):
        raise Unsupported("its indices are in column-major order")
    window, is_signal = _window(**attributes), x.rank == 3
    if is_signal:
        x, window = x.unsqueeze(2), _as_image(window)
    if window.ceil_mode or (is_signal and op.allows("MaxPool")):
        values, indices = max_pool(op, x, window, op.wants(1))
    else:
        values, indices = best_in_windows(op, x, _taps(op, x, window))
        if max(window.dilation) == 1 and op.allows("MaxPool"):
            values = max_pool(op, x, window)[0]
    if indices is not None:
        indices = indices + plane_starts(op, x.size(0), x.size(1), x.sizes[2:])
    return (values.squeeze(2), None if indices is None else indices.squeeze(2)) if is_signal else (values, indices)


@node("MaxUnpool")
def unpool(op: Op, x: Tensor, indices: Tensor, output_shape: list[Size] | None = None, **attributes: Any) -> Tensor:
    window = _window(**attributes)
    geometry = zip(x.sizes[2:], window.kernel, window.stride, window.before, window.after)
    sizes = output_shape or [*x.sizes[:2], *((size - 1) * s + (k - a - b) for size, k, s, a, b in geometry)]
    zeros = op.full(sizes, 0, x.dtype)
    return op.ScatterElements(zeros.flatten(), indices.flatten(), x.flatten()).reshape(sizes)


@node("LpNormalization")
def normalization(op: Op, x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    norm = x.reduce(f"ReduceL{p}", axis, keepdim=True)
    return x / op.Where(norm > 0, norm, 1)
