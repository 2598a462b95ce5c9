"""Order: its ends, its reversal, and sorting without TopK. Sorts run along the last axis and keep ties in order."""

import numpy as np

from rewriter import DType, Op, Size, Tensor

_FEW = 8  # up to here, finding each largest element in turn beats sorting


def neutral(reduction: str, dtype: DType) -> float:
    """The value that leaves another unchanged."""
    if reduction in ("add", "mul") or dtype.kind == "b":
        return int(reduction in ("mul", "min"))
    low, high = (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return low if reduction == "max" else high


def mirrored(x: Tensor) -> Tensor:
    """Values in the opposite order. It is its own inverse, and no integer overflows."""
    if x.dtype == bool:
        return ~x
    return -x if x.is_float else np.array(-1).astype(x.dtype) - x


def flipped(x: Tensor, dim: int) -> Tensor:
    return x if x.shape[dim] in (0, 1) else x.slice(dim, step=-1)


def largest_places(op: Op, x: Tensor, count: Size) -> Tensor:
    """Where the `count` largest elements are, the largest first."""
    if isinstance(count, int) and 0 < count <= _FEW:
        return _one_by_one(op, x, count)
    if isinstance(count, Tensor) and 0 < (most := count.range.high) <= _FEW:  # as for `min(length, 3)`
        never_empty = x.pad({x.rank - 1: (0, 1)}, neutral("max", x.dtype))
        return _one_by_one(op, never_empty, int(most))[..., :count]
    return _by_network(op, x)[..., :count] if isinstance(x.shape[-1], int) else _by_ranks(op, x, count)


def _one_by_one(op: Op, x: Tensor, count: int) -> Tensor:
    places = op.arange(x.size(-1))
    found = [op.ArgMax(x, axis=-1)]
    taken = op.Equal(found[0], places)
    for _ in range(count - 1):
        # A taken element is not simply set to the lowest value, which others may have too.
        best = op.Where(taken, neutral("max", x.dtype), x).max(-1, True)
        found.append(op.ArgMax((~(taken | (x < best))).cast(np.float32), axis=-1))
        taken |= op.Equal(found[-1], places)
    return op.concat(found, -1)


def _by_network(op: Op, x: Tensor) -> Tensor:
    """Batcher's bitonic sort, in the form where the earlier of two partners always gets the larger element."""
    own = np.arange(x.static(-1), dtype=np.int32)
    places = op.tensor(own).expand(x.sizes)
    for stage in range(1, max(len(own) - 1, 0).bit_length() + 1):
        for bits in (2**stage - 1, *(2**step for step in reversed(range(stage - 1)))):
            partner = np.where(own ^ bits < len(own), own ^ bits, own)
            other, other_places = x.take(-1, partner), places.take(-1, partner)
            keeps = ((x > other) | ~(x < other) & (places < other_places)) ^ (partner < own)
            x, places = op.Where(keeps, x, other), op.Where(keeps, places, other_places)
    return places.cast(np.int64)


def _by_ranks(op: Op, x: Tensor, count: Size) -> Tensor:
    op.note("without TopK, sorting a dynamic length compares all pairs; a static length needs far less memory")
    places, mine, other = op.arange(x.size(-1)), x.unsqueeze(-2), x.unsqueeze(-1)
    ranks = ((other > mine) | ~(other < mine) & (places[:, None] < places)).cast(np.int32).sum(-2, True)
    return (
        (op.Equal(ranks, op.arange(count, np.int32)[:, None]).cast(np.int32) * places.cast(np.int32))
        .sum(-1)
        .cast(np.int64)
    )


def count_up_to(op: Op, ordered: Tensor, values: Tensor) -> Tensor:
    """How many elements of a rising vector are at most each of `values`, by bisection."""
    size = ordered.size(0)
    padded, found = op.concat([op.tensor([0], ordered.dtype), ordered]), op.full(values.sizes, 0, np.int64)
    for bit in reversed(range(size.bit_length() if isinstance(size, int) else 31)):
        further = op.Min(found + 2**bit, size)
        found = op.Where(padded.take(0, further) > values, found, further)
    return found


def halvings(op: Op, size: Size) -> Size:
    """Enough turns for a loop that halves `size` each time, and stops by itself."""
    return size.bit_length() if isinstance(size, int) else size if op.allows("Loop") else 32
