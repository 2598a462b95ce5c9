"""Operators that reverse, rotate or repeat elements."""

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, aten

from .references import layout as reference
from .searching import rank_in


@aten("flip", per_part=True, reference=lambda x, dims: np.flip(x, dims) if x.ndim else x)
def flip(op: Op, x: Tensor, dims: list[int]) -> Tensor:
    axes = [x.axis(dim) for dim in dims if x.rank and x.shape[dim] not in (0, 1)]
    return op.Slice(x, [-1] * len(axes), [1 - 2**63] * len(axes), axes, [-1] * len(axes)) if axes else x


aten("flipud", per_part=True, reference=np.flipud)(lambda op, x: flip(op, x, [0]))
aten("fliplr", per_part=True, reference=np.fliplr)(lambda op, x: flip(op, x, [1]))


@aten("rot90", per_part=True, reference=lambda x, k, dims: np.rot90(x, k, dims or (0, 1)))
def rot90(op: Op, x: Tensor, k: int = 1, dims: list[int] | None = None) -> Tensor:
    a, b = dims or (0, 1)
    flipped = flip(op, x, [[], [b], [a, b], [a]][k % 4])
    return flipped.transpose(a, b) if k % 2 else flipped


@aten("roll", per_part=True, reference=lambda x, shifts, dims: np.roll(x, shifts, dims or None) if x.ndim else x)
def roll(op: Op, x: Tensor, shifts: list[Size], dims: list[int] | None = None) -> Tensor:
    if not x.rank or 0 in x.shape:
        return x
    if not dims:
        return roll(op, x.flatten(), shifts, [0]).reshape(x.sizes)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.size(dim)
        if isinstance(size, int) and isinstance(shift, int):
            x = op.concat([x.slice(dim, -shift % size), x.slice(dim, 0, -shift % size)], dim)
        else:
            x = x.take(dim, (op.arange(size) - shift) % op.maximum(size, 1))
    return x


@aten("repeat", "tile", per_part=True, reference=np.tile)
def tile(op: Op, x: Tensor, repeats: list[Size]) -> Tensor:
    x = x.unsqueeze(*range(len(repeats) - x.rank))
    return x if all(times == 1 for times in repeats) else op.Tile(x, [*[1] * (x.rank - len(repeats)), *repeats])


@aten("repeat_interleave", per_part=True, reference=lambda x, repeats, dim, output_size: np.repeat(x, repeats, dim))
def repeat_interleave(op: Op, x: Tensor, repeats: Tensor, dim: int | None, output_size: Size | None = None) -> Tensor:
    x, dim = (x.flatten(), 0) if dim is None or not x.rank else (x, x.axis(dim))
    if repeats.shape in ((), (1,)):
        sizes, times = x.sizes, op.maximum(repeats.cast(np.int64).reshape([]), 0)
        return x.unsqueeze(dim + 1).expand([*sizes[: dim + 1], times, *sizes[dim + 1 :]]).flatten(dim, dim + 1)
    return x.take(dim, repeated_positions(op, repeats.cast(np.int64).expand([x.size(dim)]), output_size))


@aten("repeat_interleave", reference=lambda repeats, output_size: np.repeat(np.arange(len(repeats)), repeats))
def repeated_positions(op: Op, repeats: Tensor, output_size: Size | None = None, *others: object) -> Tensor:
    if others:
        raise Unsupported("")
    counts = repeats.cast(np.int64)
    if (known := counts.constant) is not None and known.sum() <= 2**16:
        return op.tensor([i for i, times in enumerate(known) for _ in range(times)], repeats.dtype)
    positions = op.arange(op.maximum(counts.sum(), 0) if output_size is None else output_size)
    return rank_in(op, op.CumSum(counts, 0), positions, right=True, is_sorted=True).cast(repeats.dtype)


@aten("unfold", "unfold_copy", per_part=True, reference=reference.unfold)
def unfold(op: Op, x: Tensor, dimension: int, size: Size, step: Size) -> Tensor:
    if not x.rank:
        return x[None][:size]
    dim = x.axis(dimension)
    count = (x.size(dim) - size) // step + 1
    if size == step:
        return x.slice(dim, 0, count * size).unflatten(dim, [count, size]).movedim(dim + 1, -1)
    return x.take(dim, op.arange(count)[:, None] * step + op.arange(size)).movedim(dim + 1, -1)


@aten("channel_shuffle", "native_channel_shuffle", per_part=True, reference=reference.channel_shuffle)
def channel_shuffle(op: Op, x: Tensor, groups: int) -> Tensor:
    return x.take(1, op.arange(x.size(1)).reshape([groups, x.size(1) // groups]).transpose().flatten())
