"""NumPy references for distances and elementwise losses."""

from typing import Any

import numpy as np
import scipy

from rewriter import Array


def length(x: Array, p: float) -> Any:
    """The norm along the last axis."""
    x = np.atleast_1d(x)
    return np.linalg.norm(x, p, -1) if x.shape[-1] else np.zeros(x.shape[:-1])


def pairwise_distance(a: Array, b: Array, p: float, eps: float, keepdim: bool = False) -> Any:
    found = length(a - b + eps, p)
    return found[..., None] if keepdim and (a.ndim or b.ndim) else found


def cdist(a: Array, b: Array, p: float, compute_mode: int | None = None) -> Any:
    """One point of `a` at a time, which bounds the memory."""
    found = np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2]), a.dtype)
    for row in range(a.shape[-2]):
        found[..., row, :] = length(a[..., row, None, :] - b, p)
    return found


def cosine_similarity(a: Array, b: Array, dim: int, eps: float) -> Any:
    a, b = (np.moveaxis(np.atleast_1d(x), dim, -1).astype(np.float64) for x in np.broadcast_arrays(a, b))
    return np.vecdot(a, b) / np.maximum(length(a, 2), eps) / np.maximum(length(b, 2), eps)


def renorm(x: Array, p: float, dim: int, maxnorm: float) -> Any:
    last = np.moveaxis(x, dim, -1)
    norms = length(last.reshape(np.prod(last.shape[:-1]), last.shape[-1]).T, p)
    return np.moveaxis(np.where(norms > maxnorm, last * maxnorm / (norms + 1e-7), last), -1, dim)


def reduced(losses: Any, reduction: int) -> Any:
    return (np.asarray, np.mean, np.sum)[reduction](losses)


def softplus(x: Array) -> Any:
    return np.logaddexp(0, x)


def huber(x: Array, target: Array, reduction: int, delta: float) -> Any:
    return reduced(scipy.special.huber(delta, x - target), reduction)


def smooth_l1(x: Array, target: Array, reduction: int, beta: float) -> Any:
    return huber(x, target, reduction, beta) / beta if beta else reduced(abs(x - target), reduction)


def binary_cross_entropy(x: Array, target: Array, weight: Array | None, reduction: int) -> Any:
    if not ((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)).all():
        raise ValueError("probabilities and targets must lie between 0 and 1")
    yes, no = np.clip([np.log(x), np.log1p(-x)], -100, None)
    return reduced(-(target * yes + (1 - target) * no) * (1 if weight is None else weight), reduction)


def with_logits(x: Array, target: Array, weight: Array | None, pos_weight: Array | None, reduction: int) -> Any:
    yes, no = scipy.special.log_expit([x, -x])
    likelihood = (1 if pos_weight is None else pos_weight) * target * yes + (1 - target) * no
    return reduced(-likelihood * (1 if weight is None else weight), reduction)


def kl_div(x: Array, target: Array, reduction: int, log_target: bool) -> Any:
    if log_target:
        return reduced(np.exp(target) * (target - x), reduction)
    return reduced(scipy.special.xlogy(target, target) - target * x, reduction)


def poisson(x: Array, target: Array, log_input: bool, full: bool, eps: float, reduction: int) -> Any:
    rate, log_rate = (np.exp(x), x) if log_input else (x, np.log(x + eps))
    stirling = target * np.log(target) - target + np.log(2 * np.pi * target) / 2
    return reduced(rate - target * log_rate + np.where(full & (target > 1), stirling, 0), reduction)


def hinge_embedding(x: Array, target: Array, margin: float, reduction: int) -> Any:
    hinge = np.maximum(margin - x, 0)
    return reduced(np.select([target == 1, target == -1], [x, hinge], x + hinge), reduction)


def margin_ranking(a: Array, b: Array, target: Array, margin: float, reduction: int) -> Any:
    return reduced(np.maximum(margin + target * (b - a), 0), reduction)


def cosine_embedding(a: Array, b: Array, target: Array, margin: float, reduction: int) -> Any:
    cosine = np.sum(a * b, -1) / np.sqrt((np.vecdot(a, a) + 1e-12) * (np.vecdot(b, b) + 1e-12))
    return reduced(np.select([target == 1, target == -1], [1 - cosine, np.maximum(cosine - margin, 0)]), reduction)


def triplet_margin(
    anchor: Array, positive: Array, negative: Array, margin: float, p: float, eps: float, swap: bool, reduction: int
) -> Any:
    near, far, other = (
        length(a - b + eps, p) for a, b in [(anchor, positive), (anchor, negative), (positive, negative)]
    )
    return reduced(np.maximum(near - (np.minimum(far, other) if swap else far) + margin, 0), reduction)
