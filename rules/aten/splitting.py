"""Operators that cut a tensor into a list. Only a list whose length the file does not tell becomes a sequence."""

import itertools

import numpy as np

from rewriter import Complex, Op, Size, Tensor, Unsupported, aten

from ..standard.layout import from_front
from ..standard.sequences import in_pieces, piece_lengths, sequence_at
from .references import layout as reference


@aten(
    *("split", "split_copy", "unsafe_split", "split_with_sizes", "split_with_sizes_copy", "unsafe_split_with_sizes"),
    per_part=True,
    reference=reference.split,
)
def split(op: Op, x: Tensor, split_size: list[Size] | Size, dim: int = 0) -> list[Tensor] | Tensor:
    size = x.size(dim)
    if isinstance(split_size, list):
        return in_pieces(op, x, dim, split_size)
    if isinstance(size, int) and isinstance(split_size, int):
        return in_pieces(op, x, dim, piece_lengths(size, split_size))
    if op.list_length is None:
        return op.SplitToSequence(x, split_size, axis=dim)
    return _between(x, dim, [split_size * i for i in range(1, op.list_length)])


@aten("chunk", "unsafe_chunk", per_part=True, reference=reference.chunk)
def chunk(op: Op, x: Tensor, chunks: int, dim: int = 0) -> list[Tensor] | Tensor:
    return [x] * chunks if x.shape[dim] == 0 else split(op, x, (x.size(dim) + chunks - 1) // chunks, dim)


@aten("prim::ConstantChunk", per_part=True, reference=reference.chunk)
def constant_chunk(op: Op, x: Tensor, chunks: int, dim: int) -> list[Tensor]:
    """The number of chunks is the number of outputs."""
    longest = (x.size(dim) + chunks - 1) // chunks
    return _between(x, dim, [longest * i for i in range(1, chunks)])


@aten("unbind", "unbind_copy", per_part=True, reference=lambda x, dim: list(map(np.asarray, np.moveaxis(x, dim, 0))))
def unbind(op: Op, x: Tensor, dim: int = 0) -> list[Tensor] | Tensor:
    size = x.shape[dim]
    count = size if isinstance(size, int) else op.list_length
    if count is None:
        return op.SplitToSequence(x, axis=dim, keepdims=0)
    return [piece.squeeze(dim) for piece in in_pieces(op, x, dim, [1] * count)]


@aten("tensor_split", per_part=True, reference=np.array_split)
def tensor_split_by_count(op: Op, x: Tensor, sections: Tensor, dim: int = 0) -> list[Tensor] | Tensor:
    """A scalar is the number of sections even if it is known only at run time, and never a position."""
    if sections.rank or sections.constant is not None:
        raise Unsupported("")
    lengths = x.size(dim) // sections + (op.arange(sections) < x.size(dim) % sections).cast(np.int64)
    if op.list_length is None:
        return op.SplitToSequence(x, lengths, axis=dim)
    return in_pieces(op, x, dim, [lengths[i] for i in range(op.list_length)])


@aten("tensor_split", per_part=True, reference=np.array_split)
def tensor_split(op: Op, x: Tensor, sections: list[Size] | int, dim: int = 0) -> list[Tensor]:
    if isinstance(sections, int):
        each, longer = x.size(dim) // sections, x.size(dim) % sections
        return _between(x, dim, [each * i + op.minimum(longer, i) for i in range(1, sections)])
    return _between(x, dim, sections)


@aten(
    "tensor_split",
    per_part=True,
    reference=np.array_split,
    requires=lambda x, positions, dim: sum(it.shape[dim] for it in np.array_split(x, positions, dim)) == x.shape[dim],
    limits="rising positions, if their number is dynamic",
)
def tensor_split_at(op: Op, x: Tensor, positions: Tensor, dim: int = 0) -> list[Tensor] | Tensor:
    if positions.rank != 1:
        raise Unsupported("its positions must be a vector")
    size = x.size(dim)
    if op.list_length is not None:
        return _between(x, dim, [positions[i] for i in range(op.list_length - 1)])
    cuts = op.concat([op.tensor([0]), op.Min(op.Max(from_front(op, positions, size), 0), size), op.tensor([size])])
    return op.SplitToSequence(x, cuts[1:] - cuts[:-1], axis=dim)


def _between(x: Tensor, dim: int, cuts: list[Size]) -> list[Tensor]:
    return [x.slice(dim, start, end) for start, end in itertools.pairwise([None, *cuts, None])]


def _along(name: str, dim: int) -> None:
    @aten(name, per_part=True, reference=getattr(np, name))
    def rule(op: Op, x: Tensor, sections: list[Size] | int) -> list[Tensor]:
        return tensor_split(op, x, sections, min(dim, x.rank - 1))


for _dim, _name in enumerate(("vsplit", "hsplit", "dsplit")):
    _along(_name, _dim)


@aten("prim::ListUnpack", "prim::TupleUnpack", reference=tuple)
def unpack(op: Op, items: list[Tensor | Complex]) -> tuple[Tensor | Complex, ...]:
    return tuple(items)


aten("__getitem__", per_part=True, reference=lambda items, position: items[position])(sequence_at)
