"""What every predictor does last: it transforms its scores [rows, classes], and names the best class."""

import math
from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported

TRANSFORM_NOISE = 4e-6  # of Sigmoid and Softmax
_TIE = 2e-6  # the share by which two sums of the same votes may differ


def as_rows(x: Tensor) -> Tensor:
    """A vector is one row."""
    return x.unsqueeze(0) if x.rank == 1 else x


def _probit(op: Op, p: Tensor) -> Tensor:
    """√2 erfinv(2p - 1), by Winitzki's approximation with a = 0.147, which ONNX Runtime uses."""
    x = p * 2 - 1
    log = op.Log((1 - x) * (1 + x))
    centre = log * 0.5 + 2 / (3.14159 * 0.147)
    return (
        op.Where(x < 0, op.tensor(-1, x.dtype), 1)
        * op.Sqrt(op.Sqrt(centre**2 - log * (1 / 0.147)) - centre)
        * math.sqrt(2)
    )


def transformed(op: Op, scores: Tensor, post_transform: str) -> Tensor:
    """ONNX Runtime leaves a single score as it is, except under PROBIT."""
    if post_transform == "PROBIT":
        return _probit(op, scores)
    if post_transform == "NONE" or scores.shape[1] == 1:
        return scores
    if post_transform == "LOGISTIC":
        return op.Sigmoid(scores)
    if post_transform == "SOFTMAX":
        return op.Softmax(scores, axis=1)
    if post_transform == "SOFTMAX_ZERO":  # a score of zero stays zero
        powers = op.Where(abs(scores) > 1e-7, op.Exp(scores - scores.max(1, keepdim=True)), 0)
        return powers / powers.sum(1, keepdim=True)
    raise Unsupported(f"the post_transform {post_transform} is not known")


def both_classes(op: Op, score: Tensor, post_transform: str, is_probability: bool) -> Tensor:
    """Two columns from the single score of a binary classifier."""
    if post_transform == "PROBIT":
        raise Unsupported("ONNX Runtime leaves half of the scores of a binary PROBIT undefined")
    if post_transform == "LOGISTIC":
        return op.Sigmoid(op.concat([-score, score], 1))
    return op.concat([1 - score if is_probability else -score, score], 1)


def best_class(op: Op, scores: Tensor) -> Tensor:
    """The first of the highest. Equal votes are common, and must stay equal in whatever order a runtime adds them."""
    top = scores.max(1, keepdim=True)
    return op.ArgMax(op.Min(scores, top - abs(top) * _TIE), axis=1, keepdims=0)


def without_near_ties(got: tuple[Any, Any], want: tuple[Any, Any], *_: object, **__: object) -> tuple[Any, Any]:
    """Where the two best scores are nearly alike, rounding chooses the label."""
    if got[0] is None or want[1] is None:
        return got, want
    second, first = np.sort(want[1], 1)[:, -2:].T
    is_open = first - second <= 2 * _TIE * np.maximum(abs(first), 1)
    return (np.where(is_open, want[0], got[0]), got[1]), want


def labelled(op: Op, classes: Tensor, integers: list[int] | None, strings: list[str] | None) -> Tensor | None:
    """The label of each class number, if the model reads it."""
    if not op.wants(0):
        return None
    labels = np.array(strings, object) if strings else np.array(integers, np.int64)
    return op.tensor(labels).take(0, classes.cast(np.int64))
