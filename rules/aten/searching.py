"""Finding values in sorted sequences."""

import numpy as np

from rewriter import SAME_TYPE, Op, Tensor, Unsupported, aten, result_type

from ..kernels.ordering import halvings
from ..kernels.windows import product
from .references import order as reference

_COMPARE_UP_TO = 32  # elements of a sequence; a longer one is bisected


def rank_in(op: Op, sequence: Tensor, values: Tensor, right: bool, is_sorted: bool = False) -> Tensor:
    """How many elements on the last axis of `sequence` lie below each value, or with `right` not above it.

    Unless the sequence is known to be sorted it takes PyTorch's very steps, and so agrees on any input.
    """
    size, known = sequence.size(-1), sequence.constant
    if size == 0 or 0 in values.shape:
        return op.full(values.sizes, 0, np.int64)

    def passed(element: Tensor, value: Tensor) -> Tensor:
        return ~(element > value if right else element >= value)  # so a NaN goes to the end

    is_sorted = is_sorted or (known is not None and bool((known[..., :-1] <= known[..., 1:]).all()))
    if is_sorted and isinstance(size, int) and size <= _COMPARE_UP_TO:
        return (
            passed(sequence[..., None, :] if sequence.rank > 1 else sequence, values[..., None]).cast(np.int64).sum(-1)
        )

    first = op.tensor(0)
    if sequence.rank > 1:
        first = (op.arange(product(sequence.sizes[:-1])) * size).reshape([*sequence.sizes[:-1], 1])
    flat = op.concat([sequence.flatten(), op.full([1], 0, sequence.dtype)])  # a finished search looks one past its line

    def halve(_: object, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        middle = op.Div(low + high, 2)
        onwards = passed(flat.take(0, middle), values) & (low < high)
        return op.Where(onwards, middle + 1, low), op.Where(onwards, high, middle)

    found, _ = op.loop(
        halvings(op, size),
        halve,
        *(it if isinstance(size, int) else it.expand(values.sizes) for it in (first, first + size)),
        unroll=64,
        until=lambda low, high: ~(low < high).any(),
    )
    return found - first


@aten("searchsorted", reference=reference.searchsorted)
def searchsorted(
    op: Op,
    sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if side not in (None, "left", "right"):
        raise Unsupported(f"the side {side!r} is not known")
    if sorter is not None and 0 not in sorter.shape:
        sequence = op.GatherElements(sequence, sorter, axis=-1)
    dtype = result_type(sequence, values)
    ranks = rank_in(op, sequence.cast(dtype), values.cast(dtype), right or side == "right")
    return ranks.cast(np.int32 if out_int32 else np.int64)


@aten("bucketize", promote=SAME_TYPE, reference=lambda x, edges, *flags: reference.searchsorted(edges, x, *flags))
def bucketize(op: Op, x: Tensor, boundaries: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(op, boundaries, x, out_int32, right)
