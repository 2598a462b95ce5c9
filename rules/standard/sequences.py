"""A sequence of static length is a Python list while rewriting, and never reaches the file."""

import itertools

from rewriter import Op, Size, Tensor, Unsupported, node


def piece_lengths(size: int, longest: int) -> list[Size]:
    return [min(longest, size - start) for start in range(0, size, longest)] if size else [0]


def in_pieces(op: Op, x: Tensor, dim: int, lengths: list[Size]) -> list[Tensor]:
    if len(lengths) < 2:
        return [x] * len(lengths)
    if all(isinstance(length, int) and length > 0 for length in lengths):
        return op.several(len(lengths), "Split", x, lengths, axis=dim)
    return [x.slice(dim, start, end) for start, end in itertools.pairwise([0, *itertools.accumulate(lengths)])]


@node("SplitToSequence", limits="a static number of pieces")
def split_to_sequence(
    op: Op, x: Tensor, split: list[Size] | int | None = None, *, axis: int = 0, keepdims: bool = True
) -> list[Tensor]:
    lengths = split if isinstance(split, list) else piece_lengths(x.static(axis), split or 1)
    pieces = in_pieces(op, x, axis, lengths) if isinstance(split, list) or x.shape[axis] else []
    return pieces if keepdims or split is not None else [piece.squeeze(axis) for piece in pieces]


@node("SequenceEmpty")
def sequence_empty(op: Op, *, dtype: int = 1) -> list[Tensor]:
    return []


@node("SequenceLength")
def sequence_length(op: Op, items: list[Tensor]) -> int:
    return len(items)


@node(
    "SequenceAt",
    per_part=True,
    reference=lambda items, position: items[position],
    limits="a constant position, or items of one shape",
)
def sequence_at(op: Op, items: list[Tensor], position: Size) -> Tensor:
    if isinstance(position, Tensor):
        if len({item.shape for item in items}) != 1:
            raise Unsupported("it picks among items of different shapes by a position that is known only at run time")
        return op.stack(items).take(0, position)
    return items[_checked(position, len(items))]


@node("SequenceInsert", limits="a constant position")
def sequence_insert(op: Op, items: list[Tensor], item: Tensor, position: int | None = None) -> list[Tensor]:
    place = len(items) if position is None or position == len(items) else _checked(position, len(items))
    return [*items[:place], item, *items[place:]]


@node("SequenceErase", limits="a constant position")
def sequence_erase(op: Op, items: list[Tensor], position: int = -1) -> list[Tensor]:
    place = _checked(position, len(items))
    return items[:place] + items[place + 1 :]


@node("ConcatFromSequence")
def concat_from_sequence(op: Op, items: list[Tensor], *, axis: int, new_axis: bool = False) -> Tensor:
    if not items:
        raise Unsupported("it joins an empty sequence")
    return op.stack(items, axis) if new_axis else op.concat(items, axis)


def _checked(position: int, length: int) -> int:
    if not -length <= position < length:
        raise Unsupported(f"position {position} is out of range for a sequence of {length}")
    return position % length
