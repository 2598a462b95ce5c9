"""The two classification losses."""

import numpy as np

from rewriter import Op, Tensor, node


@node("NegativeLogLikelihoodLoss", widen=True)
def negative_log_likelihood(
    op: Op,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    classes = target.cast(np.int64)
    ignored = None if ignore_index is None else op.Equal(classes, ignore_index)
    classes = classes if ignored is None else op.Where(ignored, 0, classes)
    shares = op.full(classes.sizes, 1, x.dtype) if weight is None else weight.take(0, classes)
    losses = -op.GatherElements(x, classes.unsqueeze(1), axis=1).squeeze(1) * shares
    if ignored is not None:
        losses, shares = op.Where(ignored, 0, losses), op.Where(ignored, 0, shares)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.sum() / shares.sum()


@node("SoftmaxCrossEntropyLoss", widen=True)
def cross_entropy(
    op: Op,
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    logs = op.LogSoftmax(scores, axis=1)
    return negative_log_likelihood(op, logs, labels, weights, ignore_index=ignore_index, reduction=reduction), logs
