"""What the matrix kernels share. They pick rows and columns by masks, so a step can be looped or unrolled."""

import sys
from collections.abc import Callable, Sequence

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported

LONGEST_UNROLLED = 16  # steps of an elimination


def repeat(
    op: Op,
    count: Size,
    step: Callable[..., Sequence[Tensor]],
    *state: Tensor,
    unroll: int = LONGEST_UNROLLED,
    until: Callable[..., Tensor] | None = None,
) -> list[Tensor]:
    """`op.loop`, which unrolls any static count for a target without Loop."""
    return op.loop(count, step, *state, unroll=unroll if op.allows("Loop") else sys.maxsize, until=until)


def matrix(a: Tensor) -> Tensor:
    if a.rank < 2 or not a.is_float:
        raise Unsupported("it needs a matrix of floats")
    return a


def square(a: Tensor) -> Tensor:
    """With one size for both axes: the static one, if there is one."""
    m, n = matrix(a).sizes[-2:]
    if isinstance(m, int) and isinstance(n, int) and m != n:
        raise Unsupported(f"a matrix of {m} by {n} is not square")
    return a.reshape([*a.sizes[:-2], *[m if isinstance(m, int) else n] * 2])


def same_batch(op: Op, *matrices: Tensor) -> list[Tensor]:
    batch = op.broadcast_sizes(*(matrix(a).sizes[:-2] for a in matrices))
    return [a.expand([*batch, *a.sizes[-2:]]) for a in matrices]


def rows(a: Tensor) -> Tensor:
    """The number of each row, as a column."""
    return a.op.arange(a.size(-2))[:, None]


def columns(a: Tensor) -> Tensor:
    return a.op.arange(a.size(-1))


def row(a: Tensor, k: Size) -> Tensor:
    """It keeps its axis, as `column` does."""
    return a.take(-2, a.op.tensor([k]))


def column(a: Tensor, k: Size) -> Tensor:
    return a.take(-1, a.op.tensor([k]))


def diagonal(a: Tensor) -> Tensor:
    return a.flatten(-2).take(-1, a.op.arange(shorter_side(a)) * (a.size(-1) + 1))


def shorter_side(a: Tensor) -> Size:
    m, n = a.sizes[-2:]
    return m if m == n else a.op.minimum(m, n)


def identity(a: Tensor, m: Size, n: Size) -> Tensor:
    """One `m` by `n` matrix for each in `a`."""
    return a.op.Equal(a.op.arange(m)[:, None], a.op.arange(n)).cast(a.dtype).expand([*a.sizes[:-2], m, n])


def upper_triangle(a: Tensor) -> Tensor:
    return a.op.Where(rows(a) > columns(a), 0, a)


def symmetric(a: Tensor, upper: bool) -> Tensor:
    """From one triangle; the other is not read."""
    return a.op.Where(rows(a) < columns(a) if upper else rows(a) > columns(a), a, a.transpose())


def or_one(x: Tensor) -> Tensor:
    """A divisor in which 1 stands for 0."""
    return x.op.Where(abs(x) > 0, x, 1)


def epsilon(a: Tensor) -> float:
    return float(np.finfo(a.dtype).eps)
