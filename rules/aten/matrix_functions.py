"""Powers, roots, the exponential, norms and condition numbers of matrices."""

import math

import numpy as np

from rewriter import INT_TO_FLOAT, Complex, DType, Op, Size, Tensor, Unsupported, aten

from ..kernels.elimination import solve
from ..kernels.matrices import identity, matrix, square, symmetric
from ..kernels.orthogonal import eigh, singular_values, svd
from ..kernels.parts import part_of
from .norms import vector_norm
from .references import matrix_functions as reference

_SQUARINGS_WITHOUT_LOOP = 32


def _inverse(op: Op, a: Tensor) -> Tensor:
    return solve(op, a, identity(a, *a.sizes[-2:]))


@aten("linalg_matrix_power", "matrix_power", widen=True, reference=np.linalg.matrix_power)
def matrix_power(op: Op, a: Tensor, n: int) -> Tensor:
    if n <= 0:
        return matrix_power(op, _inverse(op, a), -n) if n else identity(a, *a.sizes[-2:])
    if n == 1:
        return a
    half = matrix_power(op, a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@aten("linalg_matrix_sqrth", widen=True, reference=reference.matrix_sqrth)
def matrix_sqrth(op: Op, a: Tensor) -> Tensor:
    values, vectors = eigh(op, symmetric(square(a), upper=False), True)
    half = op.tensor(vectors) * op.Sqrt(op.Sqrt(op.Where(values < 0, 0, values))).unsqueeze(-2)
    return half @ half.transpose()


@aten("linalg_polar", widen=True, reference=reference.polar)
def polar(op: Op, a: Tensor) -> tuple[Tensor, Tensor]:
    u, values, v = svd(op, matrix(a))
    return u @ v.transpose(), (v * values.unsqueeze(-2)) @ v.transpose()


@aten("linalg_matrix_exp", "matrix_exp", widen=True, reference=reference.matrix_exp)
def matrix_exp(op: Op, a: Tensor) -> Tensor:
    """Each matrix is halved until its norm is at most 2, put into Taylor's series, and squared as often."""
    a = square(a)
    halvings = op.Ceil(op.Log(abs(a).sum(-2, keepdim=True).max(-1, keepdim=True)) / math.log(2) - 1)
    halvings = op.Where((halvings > 0) & (halvings < math.inf), halvings, 0)
    small, one = a * 0.5**halvings, identity(a, *a.sizes[-2:])
    y = one
    for k in range(24 if a.dtype == np.float64 else 15, 0, -1):
        y = one + (small if y is one else small @ y) / k

    def step(i: Size, y: Tensor) -> list[Tensor]:
        return [op.Where(halvings > op.tensor(i, a.dtype), y @ y, y)]

    if op.allows("Loop"):
        return op.loop(halvings.reshape([-1]).pad({0: (1, 0)}).max().cast(np.int64), step, y)[0]
    op.note(f"without Loop, matrix_exp gives NaN for a norm above 2**{_SQUARINGS_WITHOUT_LOOP + 1}")
    (y,) = op.loop(_SQUARINGS_WITHOUT_LOOP, step, y, unroll=_SQUARINGS_WITHOUT_LOOP)
    return op.Where(halvings > _SQUARINGS_WITHOUT_LOOP, math.nan, y)


@aten("linalg_matrix_norm", widen=True, reference=reference.matrix_norm)
def matrix_norm(
    op: Op,
    a: Tensor | Complex,
    ord: float | str = "fro",
    dim: list[int] | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    dims = [part_of(a).axis(it) for it in dim or (-2, -1)]
    if len(set(dims)) != 2:
        raise Unsupported("a matrix norm needs two different axes")
    if ord == "fro":
        return vector_norm(op, a, 2, dims, keepdim, dtype)
    if ord in (1, -1, math.inf, -math.inf):
        summed, compared = dims if ord in (1, -1) else dims[::-1]
        y = vector_norm(op, vector_norm(op, a, 1, [summed], True, dtype), float(ord) * math.inf, [compared], True)
        return y if keepdim else y.squeeze(*dims)
    if ord not in ("nuc", 2, -2) or isinstance(a, Complex):
        raise Unsupported(f"the norm {ord!r} is not handled for a {a.dtype.name} matrix")
    a = a.permute([*(it for it in range(a.rank) if it not in dims), *dims]).cast(dtype or a.dtype)
    values = singular_values(op, matrix(a))
    y = values.sum(-1) if ord == "nuc" else values[..., :1].sum(-1) if ord == 2 else values[..., -1]
    return y.unsqueeze(*dims) if keepdim else y


@aten("linalg_norm", promote=INT_TO_FLOAT, widen=True, reference=reference.norm)
def norm(
    op: Op,
    x: Tensor | Complex,
    ord: float | str | None = None,
    dim: list[int] | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    axes = len(dim) if dim else part_of(x).rank
    if isinstance(ord, str) or (ord is not None and axes == 2):
        return matrix_norm(op, x, ord, dim, keepdim, dtype)
    return vector_norm(op, x, 2 if ord is None else ord, dim, keepdim, dtype)


@aten("nuclear_norm", widen=True, reference=lambda a, keepdim: reference.matrix_norm(a, "nuc", None, keepdim))
def nuclear_norm(op: Op, a: Tensor, keepdim: bool = False) -> Tensor:
    return matrix_norm(op, a, "nuc", None, keepdim)


@aten("nuclear_norm", widen=True, reference=lambda a, dim, keepdim: reference.matrix_norm(a, "nuc", dim, keepdim))
def nuclear_norm_over(op: Op, a: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    return matrix_norm(op, a, "nuc", dim, keepdim)


@aten("linalg_cond", widen=True, reference=reference.cond)
def cond(op: Op, a: Tensor, p: float | str = 2) -> Tensor:
    if 0 in matrix(a).shape:
        return op.full(a.sizes[:-2], 0, a.dtype)
    if p in (2, -2):
        values = singular_values(op, a)
        return values[..., 0] / values[..., -1] if p == 2 else values[..., -1] / values[..., 0]
    y = matrix_norm(op, a, p) * matrix_norm(op, _inverse(op, a), p)
    return op.Where(op.IsNaN(y), math.inf, y)  # a singular matrix
