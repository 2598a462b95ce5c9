"""Attention, from its formula."""

from typing import Any

import numpy as np
import scipy

from rewriter import Array

from .layers import layer_norm


def attention(q: Array, k: Array, v: Array, mask: Any, _: float, causal: bool, scale: Any, grouped: Any) -> Array:
    if grouped:
        if q.shape[-3] % k.shape[-3] or q.shape[-3] % v.shape[-3]:
            raise ValueError("the heads do not form groups")
        k, v = (np.repeat(it, q.shape[-3] // it.shape[-3], -3) for it in (k, v))
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    if mask is not None:
        mask = np.broadcast_to(mask, scores.shape)
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
    weights = scipy.special.softmax(scores, -1) if scores.size else scores
    if grouped is not None:
        weights = np.where(np.isneginf(scores).all(-1, keepdims=True), 0, weights)
    return np.asarray(weights @ v)


def multi_head_attention(q: Array, k: Array, v: Array, width: int, heads: int, *rest: Any) -> tuple[Array, Array]:
    weight, bias, out_weight, out_bias, mask, _, average, mask_type = rest
    q, k, v = (
        np.stack(np.split(x @ w.T + b, heads, -1), 1)
        for x, w, b in zip((q, k, v), np.split(weight, 3), np.split(bias, 3))
    )
    scores = q @ k.mT / (width // heads) ** 0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask.ndim == 2 and mask_type != 0 else mask
        scores = np.where(np.broadcast_to(hidden, scores.shape), -np.inf, scores)
    weights = scipy.special.softmax(scores, -1)
    y = np.concatenate(list(np.moveaxis(weights @ v, 1, 0)), -1) @ out_weight.T + out_bias
    return y, weights.mean(1) if average else weights


def encoder_layer(x: Array, width: int, heads: int, *rest: Any) -> Array:
    projections, (gelu, norm_first, eps), norms, (w1, b1, w2, b2, mask, mask_type) = (
        rest[:4],
        rest[4:7],
        rest[7:11],
        rest[11:],
    )

    def norm(x: Array, i: int, applies: bool) -> Array:
        return layer_norm(x, [width], norms[2 * i], norms[2 * i + 1], eps)[0] if applies else x

    y = norm(x, 0, norm_first)
    y = multi_head_attention(y, y, y, width, heads, *projections, mask, False, False, mask_type)[0]
    x = norm(x + y, 0, not norm_first)
    hidden = norm(x, 1, norm_first) @ w1.T + b1
    hidden = hidden * (scipy.special.ndtr(hidden) if gelu else hidden > 0)
    return norm(x + hidden @ w2.T + b2, 1, not norm_first)
