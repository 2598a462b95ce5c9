"""Table look-ups, alone or pooled in bags."""

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, aten

from ..kernels.ordering import halvings, neutral
from ..standard.scatter import has_scatter, scatter_along
from .references import indexing as reference
from .searching import rank_in

_SUM, _MEAN, _MAX = range(3)
_FIRST_RESULT = "the first result; the other three serve the backward pass"


@aten("embedding", per_part=True, reference=reference.embedding)
def embedding(
    op: Op, weight: Tensor, ids: Tensor, padding_idx: Size = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    return weight.take(0, ids)  # the options concern only the gradient


def _by_doubling(op: Op, rows: Tensor, starts: Tensor, lengths: Tensor, reduction: str) -> Tensor:
    """In turn k, `runs[i]` combines the 2**k rows from i on. A bag takes one such run for each bit of its length."""
    combine, count = op.Max if reduction == "max" else op.Add, rows.size(0)
    nothing = op.full([1, rows.size(1)], neutral(reduction, rows.dtype), rows.dtype)

    def turn(_: object, totals: Tensor, left: Tensor, places: Tensor, runs: Tensor, ahead: Tensor) -> list[Tensor]:
        half = op.Div(left, 2)
        is_even = op.Equal(left, half + half)
        totals = combine(totals, runs.take(0, op.Where(is_even, count, places)))
        places = op.Where(is_even, places, ahead.take(0, places))
        return [totals, half, places, combine(runs, runs.take(0, ahead)), ahead.take(0, ahead)]

    ahead = op.concat([op.arange(count) + 1, op.tensor([count])])
    state = nothing.expand([starts.size(0), rows.size(1)]), lengths, starts, op.concat([rows, nothing]), ahead
    return op.loop(halvings(op, count), turn, *state, unroll=64, until=lambda _, left, *__: ~(left > 0).any())[0]


@aten("embedding_bag", widen=True, reference=reference.embedding_bag, limits=_FIRST_RESULT)
def embedding_bag(
    op: Op,
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    if mode not in (_SUM, _MEAN, _MAX):
        raise Unsupported(f"the mode {mode} is not known")
    reduction = "max" if mode == _MAX else "add"
    ids, nothing = ids.cast(np.int64).flatten(), neutral(reduction, weight.dtype)
    starts = offsets.cast(np.int64)
    lengths = op.concat([starts, op.tensor([ids.size(0)])])[1:] - starts
    rows, counted = weight.take(0, ids), op.full([ids.size(0), 1], 1, weight.dtype)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.flatten()[:, None]
    if padding_idx is not None:
        skipped = op.Equal(ids, padding_idx + weight.size(0) if padding_idx < 0 else padding_idx)[:, None]
        rows, counted = op.Where(skipped, nothing, rows), (~skipped).cast(weight.dtype)

    def pooled(values: Tensor, reduction: str) -> Tensor:
        if not has_scatter(op, reduction):
            return _by_doubling(op, values, starts, lengths, reduction)
        bags = rank_in(op, starts[1:], op.arange(ids.size(0)), right=True, is_sorted=True)
        empty = op.full([offsets.size(0), values.size(1)], neutral(reduction, weight.dtype), weight.dtype)
        return scatter_along(op, empty, 0, bags, values, reduction, is_sorted=True)

    result = pooled(rows, reduction)
    if mode != _SUM:
        counts = lengths.cast(weight.dtype)[:, None] if padding_idx is None else pooled(counted, "add")
        result = op.Where(counts > 0, result / counts if mode == _MEAN else result, 0.0)
    return result[:-1] if include_last_offset else result


@aten(
    *("_embedding_bag", "_embedding_bag_forward_only"),
    widen=True,
    reference=reference.internal_embedding_bag,
    limits=_FIRST_RESULT,
)
def internal_embedding_bag(
    op: Op,
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Tensor:
    """Here a negative `padding_idx` means that there is none."""
    padding = None if padding_idx < 0 else padding_idx
    return embedding_bag(op, weight, ids, offsets, False, mode, False, per_sample_weights, include_last_offset, padding)
