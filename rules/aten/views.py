"""Operators that give the same elements another shape or order of axes."""

import numpy as np

from rewriter import Complex, Op, Size, Tensor, Unsupported, aten

from ..kernels.parts import Value, each_part, part_of
from .references import views as reference

_SQUEEZE = "rules after it need static sizes on the axes that may go, since those decide the rank"


@aten(
    *("alias", "alias_copy", "clone", "contiguous", "cpu", "cuda", "data", "prim::data", "detach", "detach_copy"),
    *("lift", "lift_fresh", "lift_fresh_copy", "pin_memory", "positive", "requires_grad"),
    per_part=True,
    reference=lambda x, *placement: x,
)
def alias(op: Op, x: Tensor, *placement: object) -> Tensor:
    return x


# Shapes


@aten("reshape", "view", "view_copy", "_unsafe_view", "_reshape_copy", per_part=True, reference=np.reshape)
def reshape(op: Op, x: Tensor, size: list[Size] | int) -> Tensor:
    if isinstance(size, int):  # the number of a type
        raise Unsupported("ONNX cannot view the bits of a tensor as another type")
    return x.reshape(size)


@aten("reshape_as", "view_as", reference=lambda x, other: x.reshape(other.shape))
def reshape_as(op: Op, x: Value, other: Value) -> Value:
    return each_part(x, lambda part: part.reshape(part_of(other).sizes))


@aten("flatten", "ravel", per_part=True, reference=reference.flatten)
def flatten(op: Op, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return x.flatten(start_dim, end_dim)


@aten("unflatten", per_part=True, reference=reference.unflatten)
def unflatten(op: Op, x: Tensor, dim: int, sizes: list[Size], names: object = None) -> Tensor:
    if -1 in sizes and 0 in x.shape:  # with no elements, only this axis can tell the missing size
        sizes = [x.size(dim) // -int(np.prod(np.array(sizes))) if size == -1 else size for size in sizes]
    return x.unflatten(dim, sizes)


@aten("squeeze", "squeeze_copy", per_part=True, reference=reference.squeeze, limits=_SQUEEZE)
def squeeze(op: Op, x: Tensor, dim: list[int] | None = None) -> Tensor:
    dims = range(x.rank) if dim is None or not x.rank else [x.axis(it) for it in dim]
    if all(isinstance(x.shape[axis], int) for axis in dims):
        return x.squeeze(*(axis for axis in dims if x.shape[axis] == 1))
    op.note("it squeezes an axis of dynamic size, so the rank of its result is known only at run time")
    if dim is None:
        return op.Squeeze(x)
    stays = ~op.Equal(op.Shape(x), 1) | np.isin(range(x.rank), dims, invert=True)
    kept = op.Gather(op.Shape(x), op.NonZero(stays).squeeze(0))
    return op.Reshape(x, kept, allowzero=op.opset >= 14)


@aten("unsqueeze", "unsqueeze_copy", per_part=True, reference=np.expand_dims)
def unsqueeze(op: Op, x: Tensor, dim: int) -> Tensor:
    if not -x.rank - 1 <= dim <= x.rank:
        raise Unsupported(f"dimension {dim} is out of range for rank {x.rank + 1}")
    return x.unsqueeze(dim)


def at_least(x: Tensor, rank: int) -> Tensor:
    """A vector becomes a row, and the third axis is added last."""
    return x.unsqueeze(*[(0, 1, 2), (0, 2), (2,), ()][min(x.rank, 3)][: max(rank - x.rank, 0)])


def _at_least(rank: int) -> None:
    name = f"atleast_{rank}d"
    one = getattr(np, name)

    @aten(name, reference=lambda x: [one(it) for it in x] if isinstance(x, list) else one(x))
    def rule(op: Op, x: Value | list[Value]) -> object:
        if isinstance(x, list):
            return [rule(op, it) for it in x]
        return each_part(x, lambda part: at_least(part, rank))


for _rank in (1, 2, 3):
    _at_least(_rank)


# The order of axes


@aten("permute", "permute_copy", per_part=True, reference=np.transpose)
def permute(op: Op, x: Tensor, dims: list[int]) -> Tensor:
    if sorted(map(x.axis, dims)) != list(range(x.rank)):
        raise Unsupported(f"{dims} is no order of {x.rank} axes")
    return x.permute(dims)


@aten(
    *("transpose", "transpose_copy", "swapaxes", "swapdims", "mT"),
    per_part=True,
    reference=lambda x, a, b: np.swapaxes(x, a, b) if x.ndim else x,
)
def transpose(op: Op, x: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    return x.transpose(dim0, dim1) if x.rank else x


@aten("t", "t_copy", "numpy_T", per_part=True, reference=np.transpose)
def reverse_axes(op: Op, x: Tensor) -> Tensor:
    return x.permute(range(x.rank)[::-1])


@aten("mH", "matrix_H", "adjoint", reference=reference.adjoint)
def adjoint(op: Op, x: Value) -> Value:
    return each_part(x.conj() if isinstance(x, Complex) else x, lambda part: transpose(op, part))


@aten("movedim", "moveaxis", per_part=True, reference=lambda x, *axes: np.moveaxis(x, *axes) if x.ndim else x)
def movedim(op: Op, x: Tensor, source: list[int], destination: list[int]) -> Tensor:
    moved = {x.axis(to): x.axis(dim) for dim, to in zip(source, destination, strict=True)}
    rest = (dim for dim in range(x.rank) if dim not in moved.values())
    return x.permute([moved[dim] if dim in moved else next(rest) for dim in range(x.rank)])


# Broadcasting


@aten("expand", "expand_copy", "broadcast_to", per_part=True, reference=reference.expand)
def expand(op: Op, x: Tensor, size: list[Size], implicit: bool = False) -> Tensor:
    if len(size) < x.rank:
        raise Unsupported(f"{len(size)} sizes are too few for rank {x.rank}")
    return x.expand([x.size(dim) if it == -1 else it for dim, it in enumerate(size, -len(size))])


@aten("expand_as", reference=lambda x, other: np.broadcast_to(x, other.shape))
def expand_as(op: Op, x: Value, other: Value) -> Value:
    return each_part(x, lambda part: part.expand(part_of(other).sizes))


@aten("broadcast_tensors", reference=lambda tensors: list(np.broadcast_arrays(*tensors)))
def broadcast_tensors(op: Op, tensors: list[Value]) -> list[Value]:
    sizes = op.broadcast_sizes(*(part_of(x).sizes for x in tensors))
    return [each_part(x, lambda part: part.expand(sizes)) for x in tensors]


@aten("sum_to_size", per_part=True, widen=True, reference=reference.sum_to_size)
def sum_to_size(op: Op, x: Tensor, size: list[Size]) -> Tensor:
    x = x if x.is_float else x.cast(np.int64)
    x = x.sum(range(x.rank - len(size)))
    for dim, wanted in enumerate(size):
        if isinstance(wanted, Tensor) and wanted != x.size(dim):
            raise Unsupported(f"whether it sums over axis {dim} depends on a size that is known only at run time")
    return x.sum([dim for dim, wanted in enumerate(size) if wanted == 1 and x.shape[dim] != 1], keepdim=True)


# Parts of an axis


@aten("slice", "slice_copy", per_part=True, reference=reference.sliced)
def sliced(
    op: Op, x: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Tensor:
    return x.slice(x.axis(dim), start, None if isinstance(end, int) and end >= 2**62 else end, step)


@aten("select", "select_copy", per_part=True, reference=lambda x, dim, index: np.take(x, index, dim))
def select(op: Op, x: Tensor, dim: int, index: Size) -> Tensor:
    return x.take(dim, index if isinstance(index, int) or op.opset >= 11 else index % x.size(dim))


@aten("narrow", "narrow_copy", per_part=True, reference=reference.narrow)
def narrow(op: Op, x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    if isinstance(start, Tensor):
        start = start + (start < 0).cast(np.int64) * x.size(dim)
    elif start < 0:
        start = start + x.size(dim)
    return x.slice(dim, start, start + length)
