"""Losses that compare a prediction with a target of its own shape, or two predictions with each other."""

import math

from rewriter import INT_TO_FLOAT, SAME_TYPE, Op, Tensor, Unsupported, aten

from ..kernels.elementary import log1p, softplus
from ..kernels.parts import Value
from .activations import relu
from .arithmetic import inexact
from .distances import pairwise_distance
from .reductions import average, total
from .references import losses as reference
from .unary import absolute

NONE, MEAN, SUM = range(3)  # PyTorch's `reduction`


def reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction not in (NONE, MEAN, SUM):
        raise Unsupported(f"there is no reduction {reduction}")
    return losses if reduction == NONE else average(losses) if reduction == MEAN else total(losses)


@aten("l1_loss", promote=INT_TO_FLOAT, widen=True, reference=lambda x, y, how: reference.reduced(abs(x - y), how))
def l1_loss(op: Op, x: Value, target: Value, reduction: int = MEAN) -> Tensor:
    return reduced(absolute(op, x - target), reduction)


@aten("mse_loss", promote=SAME_TYPE, widen=True, reference=lambda x, y, how: reference.reduced((x - y) ** 2, how))
def mse_loss(op: Op, x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    return reduced((x - target) ** 2, reduction)


@aten("smooth_l1_loss", promote=SAME_TYPE, widen=True, reference=reference.smooth_l1)
def smooth_l1_loss(op: Op, x: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1) -> Tensor:
    error = abs(x - target)
    return reduced(op.Where(error < beta, error**2 * (0.5 / beta), error - beta / 2) if beta else error, reduction)


@aten("huber_loss", promote=SAME_TYPE, widen=True, reference=reference.huber)
def huber_loss(op: Op, x: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1) -> Tensor:
    return smooth_l1_loss(op, x, target, reduction, delta) * delta


@aten("binary_cross_entropy", promote=SAME_TYPE, widen=True, reference=reference.binary_cross_entropy)
def binary_cross_entropy(
    op: Op, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    losses = (target - 1) * op.Max(log1p(-x), -100) - target * op.Max(op.Log(x), -100)
    return reduced(losses if weight is None else losses * weight, reduction)


@aten("binary_cross_entropy_with_logits", promote=SAME_TYPE, widen=True, reference=reference.with_logits)
def binary_cross_entropy_with_logits(
    op: Op,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    losses = (1 - target) * softplus(x) + (target if pos_weight is None else target * pos_weight) * softplus(-x)
    return reduced(losses if weight is None else losses * weight, reduction)


@aten("kl_div", promote=SAME_TYPE, widen=True, reference=reference.kl_div)
def kl_div(op: Op, x: Tensor, target: Tensor, reduction: int = MEAN, log_target: bool = False) -> Tensor:
    if log_target:
        return reduced(op.Exp(target) * (target - x), reduction)
    return reduced(target * (op.Where(target.cast(bool), op.Log(target), 0) - x), reduction)


@aten("poisson_nll_loss", promote=INT_TO_FLOAT, widen=True, reference=reference.poisson)
def poisson_nll_loss(
    op: Op, x: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int
) -> Tensor:
    losses = op.Exp(x) - target * x if log_input else x - target * op.Log(x + eps)
    if full:
        stirling = (target + 0.5) * op.Log(target) - target + math.log(math.tau) / 2
        losses = losses + op.Where(target <= 1, 0, stirling)
    return reduced(losses, reduction)


@aten(
    "soft_margin_loss",
    promote=SAME_TYPE,
    widen=True,
    reference=lambda x, y, how: reference.reduced(reference.softplus(-x * y), how),
)
def soft_margin_loss(op: Op, x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    return reduced(softplus(-x * target), reduction)


@aten("hinge_embedding_loss", widen=True, reference=reference.hinge_embedding)
def hinge_embedding_loss(op: Op, x: Tensor, target: Tensor, margin: float = 1, reduction: int = MEAN) -> Tensor:
    target = target.cast(x.dtype)
    apart = op.Where(op.Equal(target, 1), 0, relu(op, margin - x))
    return reduced(apart + op.Where(op.Equal(target, -1), 0, x), reduction)


@aten("margin_ranking_loss", promote=SAME_TYPE, widen=True, reference=reference.margin_ranking)
def margin_ranking_loss(
    op: Op, input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, reduction: int = MEAN
) -> Tensor:
    return reduced(relu(op, inexact(target * (input2 - input1)) + margin), reduction)


@aten("cosine_embedding_loss", promote=INT_TO_FLOAT, widen=True, reference=reference.cosine_embedding)
def cosine_embedding_loss(
    op: Op, input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, reduction: int = MEAN
) -> Tensor:
    a, b = ((x**2).sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / op.Sqrt(a * b)
    apart = op.Where(op.Equal(target, -1), relu(op, cosine - margin), 0)
    return reduced(op.Where(op.Equal(target, 1), 1 - cosine, apart), reduction)


@aten("triplet_margin_loss", promote=SAME_TYPE, widen=True, reference=reference.triplet_margin)
def triplet_margin_loss(
    op: Op,
    anchor: Value,
    positive: Value,
    negative: Value,
    margin: float = 1,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = MEAN,
) -> Tensor:
    far = pairwise_distance(op, anchor, negative, p, eps)
    if swap:
        far = op.Min(far, pairwise_distance(op, positive, negative, p, eps))
    return reduced(relu(op, margin + pairwise_distance(op, anchor, positive, p, eps) - far), reduction)
