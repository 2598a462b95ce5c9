"""Orthogonal factorisations by LAPACK, and what stays the same whichever vectors are chosen."""

from typing import Any

import numpy as np

from rewriter import Array

from .solving import are_vectors

Results = tuple[Any, ...]


def qr(a: Array, mode: Any) -> Results:
    return (np.zeros(0, a.dtype), np.linalg.qr(a, "r")) if mode == "r" else tuple(np.linalg.qr(a, mode))


def old_qr(a: Array, some: bool) -> Results:
    return qr(a, "reduced" if some else "complete")


def geqrf(a: Array) -> Results:
    packed, tau = np.linalg.qr(a, "raw")
    return packed.mT, tau


def _whole_q(a: Array, tau: Array) -> Array:
    if tau.shape[:-1] != a.shape[:-2]:
        raise ValueError("the batches differ")
    m = a.shape[-2]
    q, vectors = np.eye(m) + np.zeros((*a.shape[:-2], 1, 1)), np.tril(a, -1) + np.eye(*a.shape[-2:])
    for k in range(tau.shape[-1]):
        v = vectors[..., k, None]
        q = q - tau[..., k, None, None] * (q @ v) * v.mT
    return q


def householder_product(a: Array, tau: Array) -> Array:
    if not tau.shape[-1] <= a.shape[-1] <= a.shape[-2]:
        raise ValueError("there are more reflectors than columns, or more columns than rows")
    return _whole_q(a, tau)[..., : a.shape[-1]]


def ormqr(a: Array, tau: Array, other: Array, left: bool, transpose: bool) -> Any:
    q = _whole_q(a, tau).mT if transpose else _whole_q(a, tau)
    return q @ other if left else other @ q


def symeig(a: Array, eigenvectors: bool, upper: bool) -> Results:
    values, vectors = np.linalg.eigh(a, "U" if upper else "L")
    return values, vectors if eigenvectors else np.zeros(0, a.dtype)


def svd(a: Array, full_matrices: bool, driver: str | None = None) -> Results:
    return tuple(np.linalg.svd(a, full_matrices))


def old_svd(a: Array, some: bool, compute_uv: bool) -> Results:
    u, values, vh = svd(a, not (some and compute_uv))
    return u * compute_uv, values, vh.mT * compute_uv


def _cutoff(a: Array, values: Array, atol: Any, rtol: Any) -> Any:
    atol = np.asarray(0 if atol is None else atol)
    rtol = np.where(atol > 0, 0, np.finfo(a.dtype).eps * max(a.shape[-2:])) if rtol is None else np.asarray(rtol)
    return np.maximum(atol[..., None], rtol[..., None] * values.max(-1, keepdims=True, initial=0))


def pinv(a: Array, atol: Any, rtol: Any, hermitian: bool) -> Any:
    u, values, vh = np.linalg.svd(a, False, hermitian=hermitian)
    return vh.mT @ (np.where(values > _cutoff(a, values, atol, rtol), 1 / values, 0)[..., None] * u.mT)


def matrix_rank(a: Array, atol: Any, rtol: Any, hermitian: bool) -> Any:
    values = np.linalg.svd(a, compute_uv=False, hermitian=hermitian)
    return (values > _cutoff(a, values, atol, rtol)).sum(-1)


def matrix_rank_by_tol(a: Array, tol: Array | None, hermitian: bool) -> Any:
    return matrix_rank(a, tol, None if tol is None else 0, hermitian)


def lstsq(a: Array, b: Array, rcond: float | None, driver: str) -> Results:
    vectors, (m, n), empty = are_vectors(a, b), a.shape[-2:], np.zeros(0, a.dtype)
    b = b[..., None] if vectors else b
    a = np.broadcast_to(a, (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n))
    rcond = 0 if driver == "gels" else rcond
    x, rank = pinv(a, None, rcond, False) @ b, matrix_rank(a, None, rcond, False)
    overdetermined = driver != "gelsy" and m > n and np.all(rank == n)
    return (
        x[..., 0] if vectors else x,
        np.square(a @ x - b).sum(-2) if overdetermined else empty,
        np.zeros(0, np.int64) if driver == "gels" else rank,
        np.linalg.svdvals(a) if driver in ("gelsd", "gelss") else empty,
    )


def _invariants(basis: Array, values: Array, other: Array) -> Any:
    """The inner products of `basis`, and the matrix that it makes with `other`: both right only if `basis` is.

    Their errors count against the largest entry, so they are scaled to it and moved away from zero.
    """
    k, largest = values.shape[-1], np.abs(values).max(-1, keepdims=True, initial=0)
    weights = values / np.where(largest > 0, largest, 1)
    product = (basis[..., :k] * weights[..., None, :]) @ other[..., :k].mT
    return np.concatenate([(basis.mT @ basis).ravel(), product.ravel()]) + 2


def _probes(basis: Array) -> Array:
    """Some of the rows, so that a product of tall bases stays small."""
    return basis[..., :: basis.shape[-2] // max(64, basis.shape[-1]) + 1, :] if basis.shape[-2] > 1024 else basis


def align_eigh(got: Results, want: Results, *_: Any) -> tuple[Results, Results]:
    if len(got) < 2 or got[1] is None or not got[1].size:
        return got, want
    return (got[0], _invariants(got[1], want[0], got[1])), (want[0], _invariants(want[1], want[0], want[1]))


def align_old_svd(got: Results, want: Results, *_: Any) -> tuple[Results, Results]:
    """With both bases, their product must be the matrix. One alone must span the right spaces."""
    has_u, has_v = got[0] is not None, got[2] is not None

    def defined(u: Any, values: Any, v: Any) -> Results:
        return (
            _invariants(u, want[1], v if has_v else _probes(u)) if has_u else None,
            values,
            _invariants(v, want[1], u if has_u else _probes(v)) if has_v else None,
        )

    return defined(*got), defined(*want)


def align_svd(got: Results, want: Results, *_: Any) -> tuple[Results, Results]:
    got, want = ((u, values, None if vh is None else vh.mT) for u, values, vh in (got, want))
    return align_old_svd(got, want)


def align_qr(got: Results, want: Results, a: Array, *_: Any) -> tuple[Results, Results]:
    """QR is unique, with LAPACK's signs, unless a column depends on those before it. Then rounding picks its vector."""
    pivots, lengths = np.abs(np.diagonal(want[1], 0, -2, -1)), np.linalg.norm(a, axis=-2)
    if np.all(pivots > 1e-3 * lengths[..., : pivots.shape[-1]]):
        return got, want
    scale = np.where(lengths > 0, lengths, 1)[..., None, :]

    def defined(q: Any, r: Any) -> Results:
        has_q = got[0] is not None and got[0].size
        if has_q:
            # Q is right if it is orthonormal, and takes the columns to a triangle that gives them back.
            triangle = np.triu(q.mT @ (a / scale)) if got[1] is None else r / scale
            q = np.concatenate([(q.mT @ q).ravel(), (q @ triangle).ravel()]) + 2
        if got[1] is not None:
            r = np.concatenate([((r / scale).mT @ (r / scale)).ravel(), np.tril(r / scale, -1).ravel()]) + 2
        return q, r

    return defined(*got), defined(*want)
