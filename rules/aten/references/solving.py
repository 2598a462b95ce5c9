"""Linear systems by LAPACK."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from rewriter import Array


def for_each(function: Callable[[Array], Any], a: Array, *results: Array) -> tuple[Array, ...]:
    """Fills `results` from each matrix of a batch."""
    for index in np.ndindex(a.shape[:-2] if a.size else (0,)):
        for result, value in zip(results, function(a[index])):
            result[index] = value
    return results


def lapack(name: str, a: Array) -> Any:
    return scipy.linalg.get_lapack_funcs(name, (a,))


def lu_factor(a: Array, *_: bool) -> tuple[Array, ...]:
    pivots, info = np.zeros((*a.shape[:-2], min(a.shape[-2:])), np.int32), np.zeros(a.shape[:-2], np.int32)
    packed = for_each(lapack("getrf", a), a, np.zeros_like(a), pivots, info)[0]
    return packed, pivots + 1, info


def lu_unpack(packed: Array, pivots: Array, unpack_data: bool = True, unpack_pivots: bool = True) -> tuple[Array, ...]:
    (m, n), empty = packed.shape[-2:], np.zeros(0, packed.dtype)
    p = empty
    if unpack_pivots:
        if pivots.shape != (*packed.shape[:-2], min(m, n)) or ((pivots < 1) | (pivots > m)).any():
            raise ValueError("the pivots do not fit the matrix")
        order = np.broadcast_to(np.arange(m), (*pivots.shape[:-1], m)).copy()
        for k in range(min(m, n)):
            other, kept = pivots[..., k : k + 1] - 1, order[..., k : k + 1].copy()
            order[..., k : k + 1] = np.take_along_axis(order, other, -1)
            np.put_along_axis(order, other, kept, -1)
        p = np.eye(m, dtype=packed.dtype)[order].mT
    lower = np.tril(packed, -1)[..., :m] + np.eye(m, min(m, n), dtype=packed.dtype)
    return (p, lower, np.triu(packed)[..., :n, :]) if unpack_data else (p, empty, empty)


def lu(a: Array, pivot: bool) -> tuple[Array, ...]:
    packed, pivots, _ = lu_factor(a)
    return lu_unpack(packed, pivots)


def _solve(a: Array, b: Array, left: bool = True) -> Array:
    return np.linalg.solve(a, b) if left else np.linalg.solve(a.mT, b.mT).mT


def are_vectors(a: Array, b: Array) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]


def solve(a: Array, b: Array, left: bool) -> Array:
    return _solve(a, b[..., None])[..., 0] if left and are_vectors(a, b) else _solve(a, b, left)


def _regular(a: Array) -> tuple[Array, Array]:
    """With the identity for each singular matrix, and LAPACK's `info`."""
    info = lu_factor(a)[2]
    return np.where(info[..., None, None], np.eye(a.shape[-1], dtype=a.dtype), a), info


def inv_ex(a: Array, check_errors: bool) -> tuple[Array, Array]:
    regular, info = _regular(a)
    return np.linalg.inv(a if check_errors else regular), info


def solve_ex(a: Array, b: Array, left: bool, check_errors: bool) -> tuple[Array, Array]:
    regular, info = _regular(a)
    return solve(a if check_errors else regular, b, left), info


def without_failures(got: tuple[Any, ...], want: tuple[Any, ...], a: Array, *rest: Any) -> tuple[Any, Any]:
    """Where `info` is not zero, the result is undefined."""
    if got[0] is None or not want[1].any():
        return got, want
    vectors = len(rest) == 3 and rest[1] and are_vectors(a, rest[0])
    failed = np.expand_dims(want[1] != 0, -1 if vectors else (-2, -1))
    return (np.where(failed, want[0], got[0]), *got[1:]), want


def old_solve(b: Array, a: Array) -> tuple[Array, Array]:
    x = _solve(a, b)
    return x, np.broadcast_to(lu_factor(a)[0], x.shape[:-2] + a.shape[-2:])


def tensorsolve(a: Array, b: Array, dims: list[int] | None) -> Array:
    return np.linalg.tensorsolve(a, b, [dim % a.ndim for dim in dims or []])


def logdet(a: Array) -> Any:
    sign, magnitude = np.linalg.slogdet(a)
    return np.log(sign) + magnitude


def solve_triangular(a: Array, b: Array, upper: bool, left: bool = True, unitriangular: bool = False) -> Array:
    """As an upper triangle on the left. Only then does LAPACK exchange no rows, which would cost accuracy."""
    if not left:
        return solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT
    if not upper:
        return solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], True, True, unitriangular)[..., ::-1, :]
    return np.linalg.solve(np.triu(a, unitriangular) + unitriangular * np.eye(a.shape[-1]), b)


def lu_solve(packed: Array, pivots: Array, b: Array, left: bool, adjoint: bool) -> Any:
    if not left:
        return lu_solve(packed, pivots, b.mT, True, not adjoint).mT
    p, lower, upper = lu_unpack(packed, pivots)
    if adjoint:
        return p @ solve_triangular(lower.mT, solve_triangular(upper.mT, b, False), True)
    return solve_triangular(upper, solve_triangular(lower, p.mT @ b, False), True)


def triangular_solve(b: Array, a: Array, upper: bool, transpose: bool, unitriangular: bool) -> tuple[Array, Array]:
    x = solve_triangular(a.mT if transpose else a, b, upper != transpose, True, unitriangular)
    return x, np.broadcast_to(a, x.shape[:-2] + a.shape[-2:])


def cholesky_ex(a: Array, upper: bool, check_errors: bool) -> tuple[Array, ...]:
    potrf = lapack("potrf", a)
    if a.shape[-2] != a.shape[-1]:
        raise ValueError("the matrix is not square")
    factor, info = for_each(
        lambda it: potrf(it, lower=not upper), a, np.zeros_like(a), np.zeros(a.shape[:-2], np.int32)
    )
    if check_errors and info.any():
        raise ValueError("the matrix is not positive definite")
    return factor, info


def cholesky_solve(b: Array, factor: Array, upper: bool) -> Array:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, b, False), True)


def cholesky_inverse(factor: Array, upper: bool) -> Array:
    return cholesky_solve(np.eye(factor.shape[-1]), factor, upper)
