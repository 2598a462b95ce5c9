"""Factorisations by orthogonal steps: Householder's reflections for QR, Jacobi's rotations for eigh and the SVD."""

from collections.abc import Callable, Sequence

import numpy as np

from rewriter import Op, Size, Tensor

from .matrices import (
    column,
    columns,
    diagonal,
    epsilon,
    identity,
    or_one,
    repeat,
    row,
    rows,
    shorter_side,
    upper_triangle,
)

_LARGEST_UNROLLED = 4  # side of a matrix that is rotated without a Loop
_FIXED_SWEEPS = {1: 0, 2: 2, 3: 4, 4: 5}  # by side, enough for graded and clustered spectra in float32
_MOST_SWEEPS = 40


def reflectors(op: Op, a: Tensor) -> tuple[Tensor, Tensor]:
    """LAPACK's geqrf: R with a reflector below each of its diagonal entries, and their weights."""
    count = shorter_side(a)

    def step(k: Size, a: Tensor, weights: Tensor) -> list[Tensor]:
        x = op.Where(rows(a) < k, 0, column(a, k))
        x = x / or_one(abs(x).max(-2, keepdim=True))  # keeps the squares in range
        head, tail = row(x, k), op.Where(rows(a) > k, x, 0)
        length = op.Sqrt((x**2).sum(-2, keepdim=True))
        length = op.Where(head < 0, -length, length)
        weight = op.Where(abs(tail).max(-2, keepdim=True) > 0, head / length + 1, 0)
        v = op.Where(op.Equal(rows(a), k), 1, tail / or_one(head + length))
        reflected = op.Where(columns(a) < k, a, _reflect(a, v, weight))
        return [
            op.Where(op.Equal(columns(a), k) & (rows(a) > k), v, reflected),
            op.Where(op.Equal(op.arange(count), k), weight.squeeze(-1), weights),
        ]

    packed, weights = repeat(op, count, step, a, op.full([*a.sizes[:-2], count], 0, a.dtype))
    return packed, weights


def _reflect(x: Tensor, v: Tensor, weight: Tensor) -> Tensor:
    return x - (weight * v) * (v.transpose() @ x)


def times_q(op: Op, packed: Tensor, weights: Tensor, x: Tensor, transposed: bool = False) -> Tensor:
    """Q, or its transpose, times `x`, without forming Q."""
    count = weights.size(-1)

    def step(i: Size, x: Tensor) -> list[Tensor]:
        k = i if transposed else count - 1 - i
        v = op.Where(rows(packed) > k, column(packed, k), op.Equal(rows(packed), k).cast(x.dtype))
        return [_reflect(x, v, column(weights, k).unsqueeze(-1))]

    return repeat(op, count, step, x)[0]


def qr(op: Op, a: Tensor, complete: bool = False) -> tuple[Tensor, Tensor]:
    packed, weights = reflectors(op, a)
    inner = a.size(-2) if complete else shorter_side(a)
    r = packed[..., :inner, :].reshape([*a.sizes[:-2], inner, a.size(-1)])
    return times_q(op, packed, weights, identity(a, a.size(-2), inner)), upper_triangle(r)


def _sweeps(
    op: Op, a: Tensor, rotate: Callable[..., Sequence[Tensor]], unsettled: Callable[..., Tensor], *state: Tensor
) -> list[Tensor]:
    """`state = rotate(partners, *state)` until nothing is `unsettled`.

    In round r, row i is paired with row r - i. So all rows turn at once, and n rounds cover every pair.
    """
    n = a.size(-1)
    fixed = isinstance(n, int) and (n <= _LARGEST_UNROLLED or not op.allows("Loop"))

    def turn(r: Size, *state: Tensor) -> Sequence[Tensor]:
        return rotate((r + n + 1 - op.arange(n)) % n, *state)

    def sweep(_: Size, *state: Tensor) -> list[Tensor]:
        rounds = 1 if n == 2 else n  # its second round has no pair
        return repeat(op, rounds, turn, *state, unroll=_LARGEST_UNROLLED)

    if isinstance(n, int) and fixed:
        count = _FIXED_SWEEPS.get(n, 2 * n.bit_length() + 3) + (a.dtype == np.float64)
        return op.loop(count, sweep, *state, unroll=count)
    return op.loop(_MOST_SWEEPS, sweep, *state, until=lambda *state: ~unsettled(*state).any())


def _tangents(op: Op, partners: Tensor, own: Tensor, shared: Tensor) -> Tensor:
    """Of the smaller angle that makes each pair's matrix [[own, shared], [shared, partner's own]] diagonal."""
    ratio = (own.take(-1, partners) - own) / (shared + shared)
    root = op.Sqrt(ratio**2 + 1)
    tangents = op.Where(abs(shared) > epsilon(own) ** 3, 1 / (ratio + op.Where(ratio < 0, -root, root)), 0)
    # Both rows must turn by the very same angle, whatever rounding did. A row that is its own partner stays.
    index = columns(partners)
    first = op.Where(index < partners, index, partners)
    return tangents.take(-1, first) * op.Sign((partners - index).cast(own.dtype))


def _rotation(op: Op, partners: Tensor, tangents: Tensor) -> Callable[[Tensor], Tensor]:
    """Written as a correction, since a cosine that rounds to 1 would lengthen the rows with every round."""
    t = tangents.unsqueeze(-1)
    secant = op.Sqrt(t**2 + 1)
    sine = t / secant
    versine = sine * t / (secant + 1)
    return lambda x: x - (sine * x.take(-2, partners) + versine * x)


def _sorting(op: Op, values: Tensor) -> Tensor:
    """The permutation matrix that sorts the last axis, smallest first. A NaN spreads through its products."""
    mine, other, index = values.unsqueeze(-2), values.unsqueeze(-1), columns(values)
    before = (other < mine) | (~(other > mine) & (index[:, None] < index))
    places = before.cast(values.dtype).sum(-2, keepdim=True).cast(np.int64)
    return op.Equal(places, index[:, None]).cast(values.dtype)


def _permuted(order: Tensor, values: Tensor) -> Tensor:
    return (order * values.unsqueeze(-2)).sum(-1)


def _scale(a: Tensor) -> Tensor:
    return or_one(abs(a).max([-2, -1], keepdim=True))


def eigh(op: Op, a: Tensor, vectors: bool) -> tuple[Tensor, Tensor | None]:
    """Of a symmetric matrix. The diagonal is held apart, so that its rounding never stirs up the rest."""
    scale, n = _scale(a), a.size(-1)

    def rotate(partners: Tensor, values: Tensor, rest: Tensor, *basis: Tensor) -> list[Tensor]:
        pairs = rest * op.Equal(partners[:, None], columns(a)).cast(a.dtype)
        tangents = _tangents(op, partners, values, pairs.sum(-1))
        turned = _rotation(op, partners, tangents)
        return [values - tangents * pairs.sum(-1), turned(turned(rest - pairs).transpose()), *map(turned, basis)]

    def unsettled(values: Tensor, rest: Tensor, *basis: Tensor) -> Tensor:
        return abs(rest) > epsilon(a) / 8

    start = [diagonal(a / scale), op.Where(op.Equal(rows(a), columns(a)), 0, a / scale), identity(a, n, n)]
    values, _, *basis = _sweeps(op, a, rotate, unsettled, *start[: 2 + vectors])
    order = _sorting(op, values)
    return _permuted(order, values) * scale.squeeze(-1), (order @ basis[0]).transpose() if vectors else None


def _orthogonal_rows(op: Op, a: Tensor, *beside: Tensor) -> tuple[Tensor, Tensor]:
    """Rotates the rows of a square matrix, and those `beside` it, until its own are orthogonal. Longest come first.

    Returns their lengths, which are the singular values, and the rows up to a common factor.
    """
    scale, n = _scale(a), a.size(-1)

    def own(x: Tensor) -> Tensor:
        return x[..., :n] if beside else x

    def rotate(partners: Tensor, x: Tensor) -> list[Tensor]:
        shared = (own(x) * own(x.take(-2, partners))).sum(-1)
        return [_rotation(op, partners, _tangents(op, partners, (own(x) ** 2).sum(-1), shared))(x)]

    def unsettled(x: Tensor) -> Tensor:
        products = own(x) @ own(x).transpose()
        lengths = op.Sqrt(diagonal(products))
        allowed = (lengths.unsqueeze(-1) * lengths.unsqueeze(-2) + epsilon(a) ** 2) * (2 * epsilon(a))
        return (abs(products) > allowed) & (rows(a) < columns(a))

    (x,) = _sweeps(op, a, rotate, unsettled, op.concat([a / scale, *beside], -1))
    lengths = op.Sqrt((own(x) ** 2).sum(-1))
    order = _sorting(op, -lengths)
    return _permuted(order, lengths) * scale.squeeze(-1), order @ x


def _tall_svd(op: Op, a: Tensor, full: bool) -> tuple[Tensor, Tensor, Tensor]:
    *batch, m, n = a.sizes
    packed, weights = reflectors(op, a) if m != n else (a, None)
    values, x = _orthogonal_rows(op, a if weights is None else _triangle(packed), identity(a, n, n))
    scaled_v, u = (half.transpose().reshape([*batch, n, n]) for half in (x[..., :n], x[..., n:]))
    # Dividing by the values would fail where they are zero. QR also completes the basis.
    v, r = qr(op, scaled_v)
    v = op.Where(diagonal(r).unsqueeze(-2) < 0, -v, v)
    if weights is None:
        return u, values, v
    width = m if full else n
    u = u.pad({-2: (0, m - n), -1: (0, width - n)}).reshape([*batch, m, width])
    return times_q(op, packed, weights, op.Where(columns(u) < n, u, identity(a, m, width))), values, v


def _triangle(packed: Tensor) -> Tensor:
    n = packed.size(-1)
    return upper_triangle(packed[..., :n, :].reshape([*packed.sizes[:-2], n, n]))


def _is_wide(a: Tensor) -> Tensor | bool:
    m, n = a.sizes[-2:]
    return m != n and m < n


def _upright(op: Op, a: Tensor) -> Tensor:
    """`a` or its transpose, whichever is not wide."""
    if isinstance(wide := _is_wide(a), bool):
        return a.transpose() if wide else a
    sizes = [*a.sizes[:-2], op.maximum(*a.sizes[-2:]), shorter_side(a)]
    return op.Where(wide, a.transpose().reshape(sizes), a.reshape(sizes))


def svd(op: Op, a: Tensor, full: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """U, the singular values and V."""
    u, values, v = _tall_svd(op, _upright(op, a), full)
    if isinstance(wide := _is_wide(a), bool):
        return (v, values, u) if wide else (u, values, v)
    # Which factor is U shows only at run time, so both are cut from one stack.
    stack = op.concat([u, v.pad({-1: (0, u.size(-1) - v.size(-1))})], -2)

    def cut(second: Tensor, height: Size) -> Tensor:
        start, width = second.cast(np.int64) * u.size(-2), height if full else shorter_side(a)
        return stack[..., start : start + height, :width].reshape([*a.sizes[:-2], height, width])

    return cut(wide, a.size(-2)), values, cut(~wide, a.size(-1))


def singular_values(op: Op, a: Tensor) -> Tensor:
    a = _upright(op, a)
    return _orthogonal_rows(op, a if a.size(-2) == a.size(-1) else _triangle(reflectors(op, a)[0]))[0]
