"""Operators that read, change or fill a shape. Most become Reshape or Expand."""

import itertools
from typing import Any

import numpy as np
import onnx

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.windows import product

_BASE, _DIGITS = 2**11, 3  # a table of this length counts to _BASE ** _DIGITS
_MOST_JOINED = 8


@node("Shape", name="Shape.whole", plainer=True)
def part_of_shape(op: Op, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    if start == 0 and end is None:
        raise Unsupported
    return op.Shape(x)[start:end]


def _counted(x: Tensor, dim: int) -> Tensor:
    """The length of an axis, as a sum of ones. The sum over the other axes keeps it where those are empty."""
    others = [axis for axis in range(x.rank) if axis != dim]
    line = x.op.Slice(x, [0] * len(others), [1] * len(others), others) if others else x
    return (line.cast(bool).cast(np.int32).sum(others) * 0 + 1).sum(0, True).cast(np.int64)


@node("Shape")
def shape(op: Op, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = [op.tensor([size]) if isinstance(size, int) else _counted(x, dim) for dim, size in enumerate(x.shape)]
    return op.concat(sizes[start:end] or [op.tensor([])])


@node("Size")
def count(op: Op, x: Tensor) -> Size:
    return x.numel


@node("Reshape", plainer=True)
def reshape_allowing_zero(op: Op, x: Tensor, shape: list[Size], *, allowzero: bool = False) -> Tensor:
    if not allowzero:
        raise Unsupported
    return x.reshape(shape)


@node("Reshape", name="Reshape.stored", plainer=True)
def reshape_by_a_constant(op: Op, x: Tensor, shape: list[Size], *, allowzero: bool = False) -> Tensor:
    """With 0 and -1, the builder can often write a computed shape as a constant."""
    if allowzero or all(isinstance(size, int) for size in shape):
        raise Unsupported
    return x.reshape([x.size(axis) if size == 0 else size for axis, size in enumerate(shape)])


@node("Flatten")
def flatten(op: Op, x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape([product(x.sizes[:axis]), product(x.sizes[axis:])])


@node("Squeeze", limits="constant axes")
def squeeze(op: Op, x: Tensor, axes: list[int] | None = None) -> Tensor:
    gone = [x.axis(axis) for axis in axes] if axes else [dim for dim in range(x.rank) if x.static(dim) == 1]
    return x.reshape([x.size(dim) for dim in range(x.rank) if dim not in gone])


@node("Unsqueeze", limits="constant axes")
def unsqueeze(op: Op, x: Tensor, axes: list[int]) -> Tensor:
    rank, kept = x.rank + len(axes), iter(x.sizes)
    sizes = [1 if dim in axes or dim - rank in axes else next(kept) for dim in range(rank)]
    return x.reshape(sizes) if x.rank else op.Reshape(x, sizes)


@node("Identity")
def identity(op: Op, x: Tensor) -> Tensor:
    return x


@node("CastLike")
def cast_like(op: Op, x: Tensor, like: Tensor, **attributes: Any) -> Tensor:
    return op.Cast(x, to=like.dtype, **attributes)


@node("OptionalHasElement", limits="no optional type")
def has_element(op: Op, x: Tensor | None = None) -> bool:
    return x is not None and x.dtype is not None


@node("OptionalGetElement", limits="no optional type")
def get_element(op: Op, x: Tensor) -> Tensor:
    return x.cast(x.dtype)


# Repeating


@node("ConstantOfShape", limits="a static rank")
def filled(op: Op, shape: list[Size], *, value: Tensor | None = None) -> Tensor:
    filler = op.tensor(0.0) if value is None else value.reshape([])
    return filler.expand(shape)


@node("Expand", limits="a static rank")
def expand(op: Op, x: Tensor, shape: list[Size]) -> Tensor:
    sizes = op.broadcast_sizes(x.sizes, shape)
    x = x.unsqueeze(*range(len(sizes) - x.rank))
    if (op.allows("Tile") and op.opset < 8) or not op.allows("Gather"):
        return op.Tile(x, [1 if new == old else new // op.maximum(old, 1) for new, old in zip(sizes, x.sizes)])
    for dim, (new, old) in enumerate(zip(sizes, x.sizes)):
        if new != old:
            x = x.take(dim, op.arange(new) * (0 if old == 1 else op.minimum(old - 1, 1)))
    return x


@node("Tile", limits="a static rank")
def tile(op: Op, x: Tensor, repeats: list[Size]) -> Tensor:
    for dim, times in enumerate(repeats):
        if isinstance(times, int) and 0 < times <= _MOST_JOINED:
            x = op.concat([x] * times, dim)
        else:
            x = x.unsqueeze(dim).expand([*x.sizes[:dim], times, *x.sizes[dim:]]).flatten(dim, dim + 1)
    return x


def _counting_up(op: Op, count: Size) -> Tensor:
    """0 to `count` without Range: as the places of that many ones, or digit by digit from a table."""
    if isinstance(count, int):
        return op.tensor(np.arange(count))
    if op.opset < 10:  # where a Slice has constant bounds
        return op.NonZero(op.full([count], 1, np.float32)).reshape([-1])
    digits, numbers = op.tensor(np.arange(_BASE)), op.tensor([0])
    for unit in (_BASE**place for place in reversed(range(_DIGITS))):
        longer = op.Reshape(op.Reshape(numbers, [-1, 1]) * _BASE + digits, [-1])
        numbers = longer[: op.Div(count - 1, unit) + 1 if unit > 1 else count]
    return numbers


@node("Range", widen=True)
def counting(op: Op, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    start, limit, delta = (it.reshape([]) for it in (start, limit, delta))
    if start.is_float:
        steps = op.Ceil((limit - start) / delta).cast(np.int64)
    else:
        span, step = limit.cast(np.int64) - start.cast(np.int64), delta.cast(np.int64)
        steps = op.Div(span + (step - op.Sign(step)), step)
    return _counting_up(op, op.maximum(steps, 0)).cast(start.dtype) * delta + start


@node("EyeLike")
def eye(op: Op, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    ones = op.Equal(op.arange(x.size(0))[:, None] + k, op.arange(x.size(1)))
    return ones.cast(x.dtype if dtype is None else onnx.helper.tensor_dtype_to_np_dtype(dtype))


# Joining and splitting


@node("Concat", name="Concat.not_empty", plainer=True)
def without_empty_parts(op: Op, *parts: Tensor, axis: int) -> Tensor:
    if len({x.dtype for x in parts}) > 1 or (len(parts) > 1 and all(x.shape[axis] != 0 for x in parts)):
        raise Unsupported
    return op.concat(parts, axis)


@node("Concat", name="Concat.matched", plainer=True)
def with_matched_sizes(op: Op, *parts: Tensor, axis: int) -> Tensor:
    """For a runtime that must prove the other axes equal: a Gather gives all parts one size, static if any is."""
    matched = list(parts)
    for dim in (it for it in range(parts[0].rank) if it != parts[0].axis(axis)):
        leader = min(parts, key=lambda x: not isinstance(x.shape[dim], int))
        matched = [
            x if x.shape[dim] == leader.shape[dim] else x.take(dim, op.arange(leader.size(dim))) for x in matched
        ]
    if all(new is old for new, old in zip(matched, parts)) or len({x.dtype for x in parts}) > 1:
        raise Unsupported
    return op.concat(matched, axis)


def _lengths(op: Op, size: Size, split: list[Size] | None) -> list[Size]:
    if split:
        return split
    longest = (size + (op.outputs - 1)) // op.outputs
    return [*[longest] * (op.outputs - 1), size - longest * (op.outputs - 1)]


@node("Split", name="Split.lengths", plainer=True)
def split_by_lengths(
    op: Op, x: Tensor, split: list[Size] | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    """Only `num_outputs`, from opset 18 on, allows a last part that is shorter."""
    if split:
        raise Unsupported
    return tuple(op.several(op.outputs, "Split", x, _lengths(op, x.size(axis), None), axis=axis))


@node("Split")
def split(
    op: Op, x: Tensor, split: list[Size] | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    bounds = [0, *itertools.accumulate(_lengths(op, x.size(axis), split))]
    return tuple(x.slice(axis, start, end) for start, end in itertools.pairwise(bounds))


@node("DepthToSpace")
def depth_to_space(op: Op, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, depth, height, width), n = x.sizes, blocksize
    channels = depth // n**2
    if mode == "DCR":
        blocks = x.reshape([batch, n, n, channels, height, width]).permute([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([batch * channels, n, n, height, width]).permute([0, 3, 1, 4, 2])
    return blocks.reshape([batch, channels, height * n, width * n])


@node("SpaceToDepth")
def space_to_depth(op: Op, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), n = x.sizes, blocksize
    blocks = x.reshape([batch, channels, height // n, n, width // n, n])
    moved = blocks.permute([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return moved.reshape([batch, channels * n**2, height // n, width // n])
