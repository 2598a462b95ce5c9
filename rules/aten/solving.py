"""Inverses, linear systems, determinants, and the LU and Cholesky factors.

Where PyTorch raises for a singular matrix, the graph gives infinities or NaNs.
"""

import math
from collections.abc import Callable

import numpy as np

from rewriter import SAME_TYPE, Complex, Op, Tensor, Unsupported, aten

from ..kernels import elimination
from ..kernels.elimination import determinant_factors, first_failure, lu, permutation, substitute
from ..kernels.matrices import (
    columns,
    diagonal,
    identity,
    matrix,
    rows,
    same_batch,
    shorter_side,
    square,
    upper_triangle,
)
from ..kernels.parts import Value, each_part, part_of
from .references import solving as reference


def _solve(op: Op, a: Value, b: Value) -> Value:
    """A complex system is a real one of twice the size."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return elimination.solve(op, a, b)
    a, b = Complex.of(a).map(square), Complex.of(b)
    blocks = op.concat([op.concat([a.re, -a.im], -1), op.concat([a.im, a.re], -1)], -2)
    x = elimination.solve(op, blocks, op.concat([b.re, b.im], -2))
    x = x.unflatten(-2, [2, a.re.size(-1)])
    return Complex(x.take(-3, 0), x.take(-3, 1))


def _info(op: Op, packed: Tensor) -> Tensor:
    return first_failure(op, diagonal(packed).cast(bool))


def _singularity(op: Op, a: Value) -> Tensor | None:
    if not op.wants(1):
        return None
    if isinstance(a, Complex):
        raise Unsupported("`info` is not computed for complex matrices")
    return _info(op, lu(op, a)[0])


@aten("linalg_inv", "inverse", widen=True, reference=np.linalg.inv)
def inv(op: Op, a: Value) -> Value:
    n = square(part_of(a)).size(-1)
    return _solve(op, a, identity(part_of(a), n, n))


@aten("linalg_inv_ex", widen=True, reference=reference.inv_ex, align=reference.without_failures)
def inv_ex(op: Op, a: Value, check_errors: bool = False) -> tuple[Value, Tensor | None]:
    return inv(op, a), _singularity(op, a)


def holds_vectors(op: Op, a: Tensor, b: Tensor) -> bool:
    """PyTorch reads `b` as vectors if it has one axis, or just the shape of `a` without its last axis."""
    if b.rank == 1 or b.shape == a.shape[:-1]:
        return True
    pairs = zip(a.shape, b.shape)
    if b.rank != a.rank - 1 or any(isinstance(i, int) and isinstance(j, int) and i != j for i, j in pairs):
        return False
    vectors = b.shape[-2] != a.shape[-2]
    op.note(f"dynamic sizes leave it open, so the right-hand side is read as {'vectors' if vectors else 'matrices'}")
    return vectors


def _from_either_side(left: bool, solve: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
    """From the right, `solve` is for the transposed matrix."""
    return solve(b) if left else solve(b.transpose()).transpose()


@aten("linalg_solve", promote=SAME_TYPE, widen=True, reference=reference.solve)
def solve(op: Op, a: Value, b: Value, left: bool = True) -> Value:
    if not left:
        a, b = (each_part(it, Tensor.transpose) for it in (a, b))
        return each_part(_solve(op, a, b), Tensor.transpose)
    axes = [-1] * holds_vectors(op, part_of(a), part_of(b))
    return each_part(_solve(op, a, each_part(b, lambda it: it.unsqueeze(*axes))), lambda it: it.squeeze(*axes))


@aten("linalg_solve_ex", promote=SAME_TYPE, widen=True, reference=reference.solve_ex, align=reference.without_failures)
def solve_ex(op: Op, a: Value, b: Value, left: bool = True, check_errors: bool = False) -> tuple[Value, Tensor | None]:
    return solve(op, a, b, left), _singularity(op, a)


@aten("solve", "gesv", promote=SAME_TYPE, widen=True, reference=reference.old_solve)
def old_solve(op: Op, b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    return elimination.solve(op, a, b), lu(op, same_batch(op, a, b)[0])[0]


@aten("linalg_tensorinv", widen=True, reference=np.linalg.tensorinv)
def tensorinv(op: Op, a: Tensor, ind: int = 2) -> Value:
    flat = a.reshape([math.prod(a.sizes[:ind]), math.prod(a.sizes[ind:])])
    return part_of(inv(op, flat)).reshape([*a.sizes[ind:], *a.sizes[:ind]])


@aten("linalg_tensorsolve", promote=SAME_TYPE, widen=True, reference=reference.tensorsolve)
def tensorsolve(op: Op, a: Tensor, b: Tensor, dims: list[int] | None = None) -> Tensor:
    moved = [a.axis(dim) for dim in dims or []]
    a = a.permute([*(dim for dim in range(a.rank) if dim not in moved), *moved])
    return elimination.solve(op, a.reshape([b.numel, b.numel]), b.reshape([b.numel, 1])).reshape(a.sizes[b.rank :])


@aten("linalg_det", "det", widen=True, reference=np.linalg.det)
def det(op: Op, a: Tensor) -> Tensor:
    """ONNX Runtime's Det has no float64."""
    return op.Det(a) if a.dtype == np.float32 and 0 not in a.shape else determinant_factors(op, a).prod(-1)


@aten("linalg_slogdet", "slogdet", widen=True, reference=lambda a: tuple(np.linalg.slogdet(a)))
def slogdet(op: Op, a: Tensor) -> tuple[Tensor, Tensor]:
    factors = determinant_factors(op, a)
    return op.Sign(factors).cast(np.float32).prod(-1).cast(a.dtype), op.Log(abs(factors)).sum(-1)


@aten("logdet", widen=True, reference=reference.logdet)
def logdet(op: Op, a: Tensor) -> Tensor:
    sign, magnitude = slogdet(op, a)
    return op.Where(sign < 0, math.nan, magnitude)


def _pivoted_lu(op: Op, a: Tensor, pivot: bool) -> tuple[Tensor, Tensor]:
    if not pivot:
        raise Unsupported("LU without pivoting is not handled")
    return lu(op, matrix(a))


@aten("linalg_lu_factor_ex", "_lu_with_info", widen=True, reference=reference.lu_factor, limits="with pivoting")
def lu_factor_ex(op: Op, a: Tensor, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    packed, pivots = _pivoted_lu(op, a, pivot)
    return packed, (pivots + 1).cast(np.int32), _info(op, packed)


@aten("linalg_lu_factor", widen=True, reference=lambda a, _: reference.lu_factor(a)[:2], limits="with pivoting")
def lu_factor(op: Op, a: Tensor, pivot: bool = True) -> tuple[Tensor, Tensor]:
    return lu_factor_ex(op, a, pivot)[:2]


@aten("lu_unpack", widen=True, reference=reference.lu_unpack)
def lu_unpack(
    op: Op, packed: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    (*batch, m, n), k, empty = matrix(packed).sizes, shorter_side(packed), op.tensor([], packed.dtype)
    p = permutation(op, packed, pivots.cast(np.int64) - 1).transpose() if unpack_pivots else empty
    if not unpack_data:
        return p, empty, empty
    lower, upper = packed[..., :k].reshape([*batch, m, k]), packed[..., :k, :].reshape([*batch, k, n])
    unit = op.Equal(rows(lower), columns(lower)).cast(packed.dtype)
    return p, op.Where(rows(lower) > columns(lower), lower, unit), upper_triangle(upper)


@aten("linalg_lu", widen=True, reference=reference.lu, limits="with pivoting")
def linalg_lu(op: Op, a: Tensor, pivot: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    packed, pivots = _pivoted_lu(op, a, pivot)
    return lu_unpack(op, packed, pivots + 1)


@aten("linalg_lu_solve", widen=True, reference=reference.lu_solve)
def lu_solve(op: Op, packed: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False) -> Tensor:
    p = permutation(op, square(packed), pivots.cast(np.int64) - 1)

    def solve(b: Tensor) -> Tensor:
        if left != adjoint:
            return substitute(op, packed, substitute(op, packed, p @ b, upper=False, unit=True), upper=True)
        flipped = packed.transpose()
        return p.transpose() @ substitute(op, flipped, substitute(op, flipped, b, upper=False), upper=True, unit=True)

    return _from_either_side(left, solve, b)


@aten("lu_solve", widen=True, reference=lambda b, packed, pivots: reference.lu_solve(packed, pivots, b, True, False))
def old_lu_solve(op: Op, b: Tensor, packed: Tensor, pivots: Tensor) -> Tensor:
    return lu_solve(op, packed, pivots, b)


@aten("linalg_solve_triangular", promote=SAME_TYPE, widen=True, reference=reference.solve_triangular)
def solve_triangular(
    op: Op, a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    a = a if left else a.transpose()
    return _from_either_side(left, lambda b: substitute(op, a, b, upper == left, unitriangular), b)


@aten("triangular_solve", promote=SAME_TYPE, widen=True, reference=reference.triangular_solve)
def triangular_solve(
    op: Op, b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = substitute(op, a.transpose() if transpose else a, b, upper != transpose, unitriangular)
    return x, same_batch(op, a, b)[0]


@aten("linalg_cholesky", "cholesky", widen=True, reference=lambda a, upper: np.linalg.cholesky(a, upper=upper))
def cholesky(op: Op, a: Tensor, upper: bool = False) -> Tensor:
    return elimination.cholesky(op, a.transpose()).transpose() if upper else elimination.cholesky(op, a)


@aten("linalg_cholesky_ex", widen=True, reference=reference.cholesky_ex, align=reference.without_failures)
def cholesky_ex(op: Op, a: Tensor, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    factor = cholesky(op, a, upper)
    return factor, first_failure(op, diagonal(factor) > 0)


@aten("cholesky_solve", promote=SAME_TYPE, widen=True, reference=reference.cholesky_solve)
def cholesky_solve(op: Op, b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    first, second = (factor.transpose(), factor) if upper else (factor, factor.transpose())
    return substitute(op, second, substitute(op, first, b, upper=False), upper=True)


@aten("cholesky_inverse", widen=True, reference=reference.cholesky_inverse)
def cholesky_inverse(op: Op, factor: Tensor, upper: bool = False) -> Tensor:
    n = square(factor).size(-1)
    inverse = substitute(op, factor, identity(factor, n, n), upper)
    return inverse @ inverse.transpose() if upper else inverse.transpose() @ inverse
