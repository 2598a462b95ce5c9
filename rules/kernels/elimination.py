"""Gaussian elimination in its forms: solving, LU, Cholesky and substitution. Each step treats a whole batch."""

import numpy as np

from rewriter import Op, Size, Tensor

from .matrices import (
    column,
    columns,
    diagonal,
    identity,
    or_one,
    repeat,
    row,
    rows,
    same_batch,
    shorter_side,
    square,
)


def _pivot(op: Op, a: Tensor, k: Size) -> Tensor:
    """The first row from `k` on whose entry in column `k` is largest, as in LAPACK."""
    return op.ArgMax(op.Where(rows(a) < k, -1, abs(column(a, k))), axis=-2)


def _exchange(op: Op, a: Tensor, k: Size, other: Tensor) -> tuple[Tensor, Tensor]:
    """`a` with row `k` in the place of row `other`, and the row that it displaced."""
    chosen = op.Equal(rows(a), other)
    return op.Where(chosen, row(a, k), a), op.Where(chosen, a, 0).sum(-2, keepdim=True)


def solve(op: Op, a: Tensor, b: Tensor) -> Tensor:
    """Gauss-Jordan with partial pivoting: half the steps of LU and substitution, and the same forward error."""
    a, b = same_batch(op, square(a), b)
    n = a.size(-1)

    def step(k: Size, both: Tensor) -> list[Tensor]:
        both, top = _exchange(op, both, k, _pivot(op, both, k))
        top = top / column(top, k)
        return [op.Where(op.Equal(rows(both), k), top, both - column(both, k) * top)]

    return repeat(op, n, step, op.concat([a, b], -1))[0][..., n:].reshape(b.sizes)


def lu(op: Op, a: Tensor) -> tuple[Tensor, Tensor]:
    """Both factors in one matrix, and the row that each step exchanged, counted from 0."""
    count = shorter_side(a)

    def step(k: Size, a: Tensor, pivots: Tensor) -> list[Tensor]:
        pivot = _pivot(op, a, k)
        a, top = _exchange(op, a, k, pivot)
        factors = column(a, k) / or_one(column(top, k))
        below = op.Where(op.Equal(columns(a), k), factors, op.Where(columns(a) > k, a - factors * top, a))
        a = op.Where(rows(a) > k, below, op.Where(op.Equal(rows(a), k), top, a))
        return [a, pivots + pivot.squeeze(-1) * op.Equal(op.arange(count), k).cast(np.int64)]

    packed, pivots = repeat(op, count, step, a, op.full([*a.sizes[:-2], count], 0, np.int64))
    return packed, pivots


def permutation(op: Op, packed: Tensor, pivots: Tensor) -> Tensor:
    """The matrix that makes the exchanges of `lu`."""

    def step(k: Size, p: Tensor) -> list[Tensor]:
        p, top = _exchange(op, p, k, column(pivots, k).unsqueeze(-1))
        return [op.Where(op.Equal(rows(p), k), top, p)]

    return repeat(op, shorter_side(packed), step, identity(packed, packed.size(-2), packed.size(-2)))[0]


def determinant_factors(op: Op, a: Tensor) -> Tensor:
    packed, pivots = lu(op, square(a))
    return op.Where(op.Equal(pivots, columns(packed)), diagonal(packed), -diagonal(packed))


def cholesky(op: Op, a: Tensor) -> Tensor:
    """Reads the lower triangle. From the first minor that is not positive on, the diagonal is NaN."""
    a = square(a)

    def step(k: Size, a: Tensor) -> list[Tensor]:
        factors = op.Where(rows(a) < k, 0, column(a, k) / op.Sqrt(row(column(a, k), k)))
        return [op.Where(op.Equal(columns(a), k), factors, a - factors * factors.transpose())]

    return repeat(op, a.size(-1), step, a)[0]


def substitute(op: Op, a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """Solves with one triangle of `a`. With `unit`, its diagonal counts as ones."""
    a = square(a)
    n, pivots = a.size(-1), diagonal(a).unsqueeze(-1)

    def step(i: Size, x: Tensor) -> list[Tensor]:
        k = n - 1 - i if upper else i
        solved = row(x, k) if unit else row(x, k) / row(pivots, k)
        return [op.Where(rows(a) < k if upper else rows(a) > k, x - column(a, k) * solved, x)]

    (x,) = repeat(op, op.maximum(n - 1, 0), step, same_batch(op, a, b)[1])
    return x if unit else x / pivots


def first_failure(op: Op, sound: Tensor) -> Tensor:
    """LAPACK's `info`: the first position on the last axis that is not `sound`, counted from 1, or else 0."""
    failed = op.Where(sound, 0.0, 1.0).pad({-1: (1, 0)})
    return op.ArgMax(failed, axis=-1, keepdims=0).cast(np.int32)
