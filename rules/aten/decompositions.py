"""QR, symmetric eigenproblems and the SVD, with the pseudo-inverses, ranks and least squares that follow."""

import numpy as np

from rewriter import SAME_TYPE, Op, Tensor, Unsupported, aten

from ..kernels import orthogonal
from ..kernels.matrices import epsilon, identity, matrix, same_batch, square, symmetric
from ..kernels.orthogonal import reflectors, singular_values, times_q
from .references import decompositions as reference
from .solving import holds_vectors


@aten("linalg_qr", widen=True, reference=reference.qr, align=reference.align_qr)
def qr(op: Op, a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    if mode not in ("reduced", "complete", "r"):
        raise Unsupported(f"the mode {mode!r} does not exist")
    q, r = orthogonal.qr(op, matrix(a), mode == "complete")
    return op.tensor([], a.dtype) if mode == "r" else q, r


@aten("qr", widen=True, reference=reference.old_qr, align=reference.align_qr)
def old_qr(op: Op, a: Tensor, some: bool = True) -> tuple[Tensor, Tensor]:
    return orthogonal.qr(op, matrix(a), not some)


@aten("geqrf", widen=True, reference=reference.geqrf)
def geqrf(op: Op, a: Tensor) -> tuple[Tensor, Tensor]:
    return reflectors(op, matrix(a))


@aten("linalg_householder_product", "orgqr", widen=True, reference=reference.householder_product)
def householder_product(op: Op, a: Tensor, tau: Tensor) -> Tensor:
    return times_q(op, matrix(a), tau, identity(a, *a.sizes[-2:]))


@aten("ormqr", widen=True, reference=reference.ormqr)
def ormqr(op: Op, a: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    if left:
        return times_q(op, matrix(a), tau, other, transpose)
    return times_q(op, matrix(a), tau, other.transpose(), not transpose).transpose()


@aten("linalg_eigh", widen=True, reference=lambda a, uplo: tuple(np.linalg.eigh(a, uplo)), align=reference.align_eigh)
def eigh(op: Op, a: Tensor, uplo: str = "L") -> tuple[Tensor, Tensor | None]:
    return orthogonal.eigh(op, symmetric(square(a), uplo.upper() == "U"), op.wants(1))


@aten("linalg_eigvalsh", widen=True, reference=np.linalg.eigvalsh)
def eigvalsh(op: Op, a: Tensor, uplo: str = "L") -> Tensor:
    return orthogonal.eigh(op, symmetric(square(a), uplo.upper() == "U"), False)[0]


@aten("symeig", widen=True, reference=reference.symeig, align=reference.align_eigh)
def symeig(op: Op, a: Tensor, eigenvectors: bool = False, upper: bool = True) -> tuple[Tensor, Tensor]:
    values, vectors = orthogonal.eigh(op, symmetric(square(a), upper), eigenvectors)
    return values, op.tensor([], a.dtype) if vectors is None else vectors


@aten("linalg_svdvals", widen=True, reference=lambda a, driver: np.linalg.svdvals(a))
def svdvals(op: Op, a: Tensor, driver: str | None = None) -> Tensor:
    return singular_values(op, matrix(a))


@aten("linalg_svd", widen=True, reference=reference.svd, align=reference.align_svd)
def svd(op: Op, a: Tensor, full_matrices: bool = True, driver: str | None = None) -> tuple[Tensor | None, ...]:
    if not op.wants(0) and not op.wants(2):
        return None, svdvals(op, a), None
    u, values, v = orthogonal.svd(op, matrix(a), full_matrices)
    return u, values, v.transpose()


@aten("svd", widen=True, reference=reference.old_svd, align=reference.align_old_svd)
def old_svd(op: Op, a: Tensor, some: bool = True, compute_uv: bool = True) -> tuple[Tensor, ...]:
    if compute_uv and (op.wants(0) or op.wants(2)):
        return orthogonal.svd(op, matrix(a), not some)
    u, v = (op.full([*a.sizes[:-2], side, side], 0, a.dtype) for side in matrix(a).sizes[-2:])
    return u, svdvals(op, a), v


def _significant(op: Op, a: Tensor, values: Tensor, atol: Tensor | None, rtol: Tensor | None) -> Tensor:
    """Which singular values count. By default, those above the rounding error of the largest."""
    absolute = op.tensor(0 if atol is None else atol, a.dtype)
    if rtol is None:
        rtol = op.Where(absolute > 0, 0, op.tensor(op.maximum(*a.sizes[-2:]), a.dtype) * epsilon(a))
    relative = rtol.cast(a.dtype).unsqueeze(-1) * values.max(-1, keepdim=True)
    return (values > relative) & (values > absolute.unsqueeze(-1))


def _hermitian(op: Op, a: Tensor, vectors: bool) -> tuple[Tensor, Tensor | None]:
    return orthogonal.eigh(op, symmetric(square(a), upper=False), vectors)


@aten("linalg_pinv", widen=True, reference=reference.pinv)
def pinv(op: Op, a: Tensor, atol: Tensor | None, rtol: Tensor | None, hermitian: bool) -> Tensor:
    if hermitian:
        values, vectors = _hermitian(op, a, True)
        u = v = op.tensor(vectors)
    else:
        u, values, v = orthogonal.svd(op, matrix(a))
    inverted = op.Where(_significant(op, a, abs(values), atol, rtol), 1 / values, values * 0)  # a NaN stays
    return (v * inverted.unsqueeze(-2)) @ u.transpose()


@aten("linalg_pinv", widen=True, reference=lambda a, rcond, sym: reference.pinv(a, None, rcond, sym))
def pinv_by_rcond(op: Op, a: Tensor, rcond: Tensor | None = None, hermitian: bool = False) -> Tensor:
    return pinv(op, a, None, rcond, hermitian)


@aten("pinverse", widen=True, reference=lambda a, rcond: reference.pinv(a, None, rcond, False))
def pinverse(op: Op, a: Tensor, rcond: float = 1e-15) -> Tensor:
    return pinv(op, a, None, op.tensor(rcond, a.dtype), False)


@aten("linalg_matrix_rank", widen=True, reference=reference.matrix_rank)
def matrix_rank(op: Op, a: Tensor, atol: Tensor | None, rtol: Tensor | None, hermitian: bool) -> Tensor:
    values = abs(_hermitian(op, a, False)[0]) if hermitian else svdvals(op, a)
    return _count(_significant(op, a, values, atol, rtol))


@aten("linalg_matrix_rank", widen=True, reference=reference.matrix_rank_by_tol)
def matrix_rank_by_tol(op: Op, a: Tensor, tol: Tensor | None = None, hermitian: bool = False) -> Tensor:
    return matrix_rank(op, a, tol, None if tol is None else op.tensor(0.0), hermitian)


def _count(flags: Tensor) -> Tensor:
    return flags.cast(np.float32).sum(-1).cast(np.int64)


def _has_full_rank(a: np.ndarray) -> bool:
    return bool(np.isfinite(a).all() and np.all(np.linalg.matrix_rank(a + np.float32(0)) == min(a.shape[-2:])))


@aten(
    "linalg_lstsq",
    promote=SAME_TYPE,
    widen=True,
    reference=reference.lstsq,
    requires=lambda a, b, rcond, driver: a.ndim == 2 or driver == "gelsy" or _has_full_rank(a),
    limits="the residuals of a batch of static size assume full rank",
)
def lstsq(op: Op, a: Tensor, b: Tensor, rcond: float | None = None, driver: str = "gelsy") -> tuple[Tensor | None, ...]:
    """Every driver's solution is the one of least norm. They differ in which other results are not empty."""
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise Unsupported(f"the driver {driver!r} does not exist")
    axes = [-1] * holds_vectors(op, matrix(a), b)
    a, b = same_batch(op, a, b.unsqueeze(*axes))
    u, values, v = orthogonal.svd(op, a)
    cutoff = 0.0 if driver == "gels" else rcond
    kept = _significant(op, a, values, None, None if cutoff is None else op.tensor(cutoff, a.dtype))
    x = (v * op.Where(kept, 1 / values, values * 0).unsqueeze(-2)) @ (u.transpose() @ b)
    empty = op.tensor([], a.dtype)
    return (
        x.squeeze(*axes),
        _residuals(op, a, b, x, kept) if driver != "gelsy" and op.wants(1) else empty,
        empty.cast(np.int64) if driver == "gels" else _count(kept),
        values if driver in ("gelsd", "gelss") else empty,
    )


def _residuals(op: Op, a: Tensor, b: Tensor, x: Tensor, kept: Tensor) -> Tensor:
    """They are empty unless the system is overdetermined and has full rank."""
    m, n = a.sizes[-2:]
    if m == n or (isinstance(m, int) and isinstance(n, int) and m < n):
        return op.tensor([], a.dtype)
    squares = ((a @ x - b) ** 2).sum(-2)
    if a.rank > 2 and isinstance(m, int) and isinstance(n, int):
        op.note("lstsq gives its residuals for a batch even if a matrix lacks full rank, where PyTorch gives none")
        return squares
    present = (kept.all() & op.tensor(m > n)).cast(np.int64)
    flat = squares.flatten()[: present * squares.numel]
    # For a batch, even the number of axes is decided at run time: the shape is [0] or that of the squares.
    return (
        flat if a.rank == 2 else op.Reshape(flat, op.tensor([0, *squares.sizes])[present : present * squares.rank + 1])
    )
