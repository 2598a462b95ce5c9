"""Vector norms, in all their spellings."""

import math

from rewriter import INT_TO_FLOAT, Complex, DType, Op, Tensor, aten

from .reductions import count_of
from .references import norms as reference


@aten("linalg_vector_norm", promote=INT_TO_FLOAT, widen=True, reference=reference.vector_norm)
def vector_norm(
    op: Op,
    x: Tensor | Complex,
    ord: float = 2,
    dim: list[int] | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    if isinstance(x, Complex):
        x = op.Sqrt(x.re**2 + x.im**2)
    x, dims = x if dtype is None else x.cast(dtype), dim or None
    if ord in (1, 2):
        return x.reduce(f"ReduceL{ord:.0f}", dims, keepdim)
    if ord == 0:
        return x.cast(bool).cast(x.dtype).sum(dims, keepdim)
    if math.isinf(ord):
        extreme = abs(x).reduce("ReduceMax" if ord > 0 else "ReduceMin", dims, keepdim)
        if ord > 0 and not (isinstance(count := count_of(x, dims), int) and count):
            extreme = op.Max(extreme, 0)  # the largest of nothing
        return op.Where(op.IsNaN(x).any(dims, keepdim), math.nan, extreme)
    return (abs(x) ** ord).sum(dims, keepdim) ** (1 / ord)


@aten("norm", "native_norm", promote=INT_TO_FLOAT, widen=True, reference=reference.vector_norm)
def norm(
    op: Op,
    x: Tensor | Complex,
    p: float = 2,
    dim: list[int] | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    return vector_norm(op, x, p, dim, keepdim, dtype)


@aten("frobenius_norm", widen=True, reference=lambda x, dim, keepdim: reference.vector_norm(x, 2, dim, keepdim))
def frobenius_norm(op: Op, x: Tensor | Complex, dim: list[int] | None = None, keepdim: bool = False) -> Tensor:
    return vector_norm(op, x, 2, dim, keepdim)
