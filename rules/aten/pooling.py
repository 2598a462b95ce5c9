"""Pooling, adaptive pooling and unpooling, in one to three dimensions."""

from functools import partial

import numpy as np

from rewriter import Op, Size, Tensor, aten

from ..kernels.windows import (
    Window,
    as_last_written,
    average_pool,
    batched,
    best_in_windows,
    max_pool,
    per_axis,
    plane_starts,
    product,
)
from .references import pooling as reference

_LONGEST_UNROLLED = 16  # output positions along an axis


def avg_pool(
    n: int,
    op: Op,
    x: Tensor,
    kernel_size: list[int],
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    window = Window.of(n, kernel_size, stride or [], padding or [], [], ceil_mode)
    # Without pads or gaps no window starts past the input, and ONNX's `ceil_mode` is PyTorch's at every size.
    is_plain = not any(window.before) and all(k >= stride for k, stride in zip(window.kernel, window.stride))
    is_dynamic = not all(isinstance(size, int) for size in x.shape[-n:])
    if ceil_mode and is_plain and is_dynamic and divisor_override is None and x.is_float and op.opset >= 10:
        (y,) = batched(x, n, lambda x: [op.AveragePool(x, **window.attributes, ceil_mode=1)])
    else:
        (y,) = batched(x, n, lambda x: [average_pool(op, x, window, count_include_pad, divisor_override)])
    return op.tensor(y)


def max_pool_with_indices(
    n: int,
    op: Op,
    x: Tensor,
    kernel_size: list[int],
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    dilation: list[int] | None = None,
    ceil_mode: bool = False,
) -> tuple[Tensor, ...]:
    window = Window.of(n, kernel_size, stride or [], padding or [], dilation or [], ceil_mode)
    return batched(x, n, lambda x: max_pool(op, x, window, op.wants(1)))


def max_unpool(
    n: int,
    op: Op,
    x: Tensor,
    indices: Tensor,
    output_size: list[Size],
    stride: list[int] | None = None,
    padding: list[int] | None = None,
) -> Tensor:
    def unpool(x: Tensor) -> list[Tensor]:
        # With `output_shape` the window plays no part, and the real one makes ONNX Runtime reject some sizes.
        sizes, ones = [*x.sizes[:2], *output_size[-n:]], [1] * n
        within, plane, windows = indices.unsqueeze(*range(x.rank - indices.rank)), product(sizes[2:]), x.sizes[2:]
        if isinstance(plane, int) and not (isinstance(count := product(windows), int) and count <= plane):
            # ONNX Runtime's MaxUnpool refuses a result that is smaller than its input.
            zeros = op.full([*sizes[:2], plane], 0, x.dtype)
            x = as_last_written(op, x, within, Window.of(n, ones, ones, [], [], False))
            return [op.ScatterElements(zeros, within.flatten(2), x.flatten(2), axis=2).reshape(sizes)]
        positions = within + plane_starts(op, x.size(0), x.size(1), sizes[2:])
        if isinstance(plane, int) or all(op.minimum(a, b) == a for a, b in zip(windows, sizes[2:])):
            return [op.MaxUnpool(x, positions, sizes, kernel_shape=ones, strides=ones)]
        # Positions count in the flattened result, so it may be made too large and then cut.
        roomy = [*sizes[:2], *map(op.maximum, windows, sizes[2:])]
        y = op.MaxUnpool(x, positions, roomy, kernel_shape=ones, strides=ones)
        return [y.flatten()[: product(sizes)].reshape(sizes)]

    return op.tensor(batched(x, n, unpool)[0])


def _bounds(op: Op, size: Size, count: Size) -> tuple[Tensor, Tensor]:
    """Window i is [floor(i * size / count), ceil((i + 1) * size / count))."""
    i = op.arange(count)
    return op.Div(i * size, count), op.Div((i + 1) * size + (count - 1), count)


def _even_window(size: Size, count: Size) -> tuple[int, int] | None:
    """The kernel and stride, where all windows are equally long and equally far apart."""
    if not isinstance(size, int) or not isinstance(count, int) or not 0 < count <= size:
        return None
    starts = np.arange(count) * size // count
    lengths, steps = set(-(-np.arange(1, count + 1) * size // count) - starts), set(np.diff(starts)) or {1}
    return (int(lengths.pop()), int(steps.pop())) if len(lengths) == len(steps) == 1 else None


def _as_window(x: Tensor, counts: list[Size]) -> Window:
    """A plain pool for the axes that allow one. It leaves the others as they are."""
    even = [_even_window(size, count) if isinstance(size, int) else None for size, count in zip(x.shape[2:], counts)]
    kernel, stride = zip(*(pair or (1, 1) for pair in even))
    return Window.of(len(counts), list(kernel), list(stride), [], [], False)


def _gathered(op: Op, size: Size, count: Size) -> tuple[Tensor, Tensor, Tensor]:
    """Positions [count, longest], in which a short window repeats its last one; which are real; the lengths."""
    start, end = _bounds(op, size, count)
    positions = start[:, None] + op.arange((size + (count - 1) * 2) // count)
    return op.Min(positions, end[:, None] - 1), positions < end[:, None], end - start


def _adaptive_mean(op: Op, x: Tensor, axis: int, count: Size) -> Tensor:
    """Each window reads only its own elements, so an infinity stays where it is."""
    size, trailing = x.size(axis), range(axis + 1 - x.rank, 0)
    if isinstance(size, int) and isinstance(count, int) and 0 < count <= _LONGEST_UNROLLED:
        windows = [x.slice(axis, i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        return op.concat([window.mean(axis, keepdim=True) for window in windows], axis)
    positions, real, lengths = _gathered(op, size, count)
    zero_at_the_end = x.pad({axis: (0, 1)})
    total = zero_at_the_end.take(axis, op.Where(real, positions, size)).sum(axis + 1)
    return total / lengths.cast(x.dtype).unsqueeze(*trailing)


def adaptive_avg_pool(n: int, op: Op, x: Tensor, output_size: list[Size]) -> Tensor:
    counts = per_axis(output_size, n)

    def pool(x: Tensor) -> list[Tensor]:
        x = x.mean([2 + i for i, count in enumerate(counts) if count == 1 and x.shape[2 + i] != 1], keepdim=True)
        if max((window := _as_window(x, counts)).kernel) > 1:
            x = average_pool(op, x, window, count_pads=False)
        for axis, count in enumerate(counts, 2):
            x = x if x.size(axis) == count else _adaptive_mean(op, x, axis, count)
        return [x]

    return op.tensor(batched(x, n, pool)[0])


def adaptive_max_pool(n: int, op: Op, x: Tensor, output_size: list[Size]) -> tuple[Tensor, ...]:
    counts = per_axis(output_size, n)

    def maxima(x: Tensor) -> list[Tensor | None]:
        x = x.max([2 + i for i, count in enumerate(counts) if count == 1 and x.shape[2 + i] != 1], keepdim=True)
        if max((window := _as_window(x, counts)).kernel) > 1:
            x = max_pool(op, x, window)[0]
        for axis, count in enumerate(counts, 2):
            x = x if x.size(axis) == count else x.take(axis, _gathered(op, x.size(axis), count)[0]).max(axis + 1)
        return [x, None]

    def with_indices(x: Tensor) -> list[Tensor | None]:
        return list(best_in_windows(op, x, [_gathered(op, x.size(2 + i), count)[0] for i, count in enumerate(counts)]))

    return batched(x, n, with_indices if op.wants(1) else maxima)


def fractional_max_pool(
    n: int, op: Op, x: Tensor, kernel_size: list[int], output_size: list[Size], random_samples: Tensor
) -> tuple[Tensor, ...]:
    """Each plane has its own windows, placed by its random samples. In two dimensions, the width's comes first."""
    kernel, counts = per_axis(kernel_size, n), per_axis(output_size, n)

    def pool(x: Tensor) -> list[Tensor]:
        flat: Size = 0
        for i, (k, count) in enumerate(zip(kernel, counts)):
            sample, room = random_samples[..., 1 - i if n == 2 else i, None], x.size(2 + i) - k
            step = op.tensor(room, x.dtype) / op.tensor(op.maximum(count - 1, 1), x.dtype)
            starts = ((op.arange(count, x.dtype) + sample) * step).cast(np.int64) - (sample * step).cast(np.int64)
            along = op.Where(op.arange(count) < count - 1, starts, room)[..., None] + op.arange(k)
            flat = flat * x.size(2 + i) + along.unsqueeze(*(2 + axis for axis in range(2 * n) if axis % n != i))
        windows = op.tensor(flat).flatten(2 + n)
        candidates = op.GatherElements(x.flatten(2), windows.flatten(2), axis=2).reshape(windows.sizes)
        first = op.ArgMax(candidates, axis=-1, keepdims=1)
        return [candidates.max(-1), op.GatherElements(windows, first, axis=-1).squeeze(-1)]

    return batched(x, n, pool)


_NAN = "a NaN in a window may be lost"
for n in (1, 2, 3):
    for names, rule, meaning, limits in (
        (["avg_pool{}d"], avg_pool, reference.avg_pool, ""),
        (["max_pool{}d", "max_pool{}d_with_indices"], max_pool_with_indices, reference.max_pool, _NAN),
        (["max_unpool{}d"], max_unpool, reference.max_unpool, ""),
        (["adaptive_avg_pool{}d", "_adaptive_avg_pool{}d"], adaptive_avg_pool, reference.adaptive_avg_pool, ""),
        (["adaptive_max_pool{}d"], adaptive_max_pool, reference.adaptive_max_pool, _NAN),
    ):
        aten(*(name.format(n) for name in names), reference=partial(meaning, n), limits=limits)(partial(rule, n))
for n in (2, 3):
    aten(f"fractional_max_pool{n}d", reference=partial(reference.fractional_max_pool, n), limits=_NAN)(
        partial(fractional_max_pool, n)
    )
