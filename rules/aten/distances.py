"""Distances and similarities between vectors."""

import numpy as np

from rewriter import INT_TO_FLOAT, SAME_TYPE, Op, Tensor, aten

from ..kernels.parts import Value, part_of
from .arithmetic import inexact
from .norms import vector_norm
from .references import losses as reference

_FEW_POINTS = 25  # up to here, PyTorch subtracts the points one by one
_NEVER_BY_PRODUCT = 2  # a `compute_mode`


@aten("dist", promote=SAME_TYPE, widen=True, reference=lambda x, y, p: reference.length(np.ravel(x - y), p))
def dist(op: Op, x: Value, other: Value, p: float = 2) -> Tensor:
    return vector_norm(op, x - other, p)


@aten("pairwise_distance", promote=SAME_TYPE, widen=True, reference=reference.pairwise_distance)
def pairwise_distance(op: Op, x1: Value, x2: Value, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return vector_norm(op, inexact(x1 - x2) + eps, p, [-1], keepdim)


@aten("cdist", "_cdist_forward", "_euclidean_dist", widen=True, reference=reference.cdist)
def cdist(op: Op, x1: Tensor, x2: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    few = all(isinstance(size := x.size(-2), int) and size <= _FEW_POINTS for x in (x1, x2))
    if p != 2 or few or compute_mode == _NEVER_BY_PRODUCT or x1.dtype == np.float64:
        return vector_norm(op, x1.unsqueeze(-2) - x2.unsqueeze(-3), p, [-1])
    # A product needs no tensor of all the differences. In float32 it would cancel for points that are close.
    a, b = x1.cast(np.float64), x2.cast(np.float64).transpose()
    squares = (a**2).sum(-1, True) + (b**2).sum(-2, True) - (a * 2) @ b
    return op.Sqrt(op.Max(squares.cast(x1.dtype), 0))


@aten(
    "pdist", "_pdist_forward", widen=True, reference=lambda x, p: reference.cdist(x, x, p)[np.triu_indices(len(x), 1)]
)
def pdist(op: Op, x: Tensor, p: float = 2) -> Tensor:
    n = x.size(0)
    if isinstance(n, int) and n <= 256:
        pairs = op.tensor(np.stack(np.triu_indices(n, 1)))
    else:
        pairs = op.NonZero(op.arange(n).unsqueeze(1) < op.arange(n))
    return vector_norm(op, x.take(0, pairs[0]) - x.take(0, pairs[1]), p, [1])


@aten("cosine_similarity", promote=INT_TO_FLOAT, widen=True, reference=reference.cosine_similarity)
def cosine_similarity(op: Op, x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    x1, x2 = (x.unsqueeze(*range(max(x1.rank, x2.rank) - x.rank)) for x in (x1, x2))
    if x1.rank and x1.shape[dim] != x2.shape[dim]:  # a vector's length counts after it is broadcast
        x1, x2 = op.broadcast(x1, x2)
    a, b = (x / op.Max(vector_norm(op, x, 2, [dim], True), eps) for x in (x1, x2))
    return (a * b).sum(dim)


@aten("renorm", widen=True, reference=reference.renorm)
def renorm(op: Op, x: Value, p: float, dim: int, maxnorm: float) -> Value:
    part = part_of(x)
    norm = vector_norm(op, x, p, [axis for axis in range(part.rank) if axis != part.axis(dim)], True)
    return x * op.Where(norm > maxnorm, maxnorm / (norm + 1e-7), 1)
