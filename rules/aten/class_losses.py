"""Losses whose targets are the numbers of classes."""

import math

import numpy as np

from rewriter import Op, Tensor, Unsupported, aten

from ..kernels.elementary import logaddexp
from .activations import log_softmax
from .losses import MEAN, NONE, SUM, reduced
from .references import class_losses as reference
from .views import at_least


def _per_class(weight: Tensor | None, x: Tensor) -> Tensor | int:
    return 1 if weight is None else weight.unsqueeze(*range(1, x.rank - 1))


def _likelihood(
    op: Op, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int, smoothing: float = 0
) -> tuple[Tensor, Tensor]:
    """The loss of the log-probabilities `x`, and the total weight of the targets that count."""
    axis = int(x.rank > 1)
    target = (target if axis else target.reshape([])).cast(np.int64)
    counts = ~op.Equal(target, ignore_index)
    classes = op.Where(counts, target, 0)
    weights = op.tensor(1, x.dtype) if weight is None else weight.take(0, classes)
    losses = op.GatherElements(x, classes.unsqueeze(axis), axis=axis).squeeze(axis) * weights
    if smoothing:
        losses = losses * (1 - smoothing) + (x * _per_class(weight, x)).mean(axis) * smoothing
    losses, total = op.Where(counts, -losses, 0), reduced(op.Where(counts, weights, 0), SUM)
    return reduced(losses, SUM) / total if reduction == MEAN else reduced(losses, reduction), total


@aten("nll_loss", "nll_loss2d", "nll_loss_nd", widen=True, reference=lambda *given: reference.nll(*given)[0])
def nll_loss(
    op: Op, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN, ignore_index: int = -100
) -> Tensor:
    return _likelihood(op, x, target, weight, reduction, ignore_index)[0]


@aten("nll_loss_forward", "nll_loss2d_forward", widen=True, reference=reference.nll)
def nll_loss_forward(
    op: Op, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    loss, total = _likelihood(op, x, target, weight, reduction, ignore_index)
    return loss, op.tensor(0, x.dtype) if reduction == NONE and x.rank > 1 else total


@aten("cross_entropy_loss", widen=True, reference=reference.cross_entropy)
def cross_entropy_loss(
    op: Op,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Tensor:
    axis = int(x.rank > 1)
    logarithms = log_softmax(op, x, axis)
    if not target.is_float:
        return _likelihood(op, logarithms, target, weight, reduction, ignore_index, label_smoothing)[0]
    shares = target.cast(x.dtype) * (1 - label_smoothing) + label_smoothing / op.tensor(x.size(axis), x.dtype)
    return reduced(-(logarithms * shares * _per_class(weight, x)).sum(axis), reduction)


@aten("multi_margin_loss", widen=True, reference=reference.multi_margin)
def multi_margin_loss(
    op: Op,
    x: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    scores = at_least(x, 2)
    classes = target.reshape([scores.size(0), 1])
    short = margin - op.GatherElements(scores, classes, axis=1) + scores
    losses = op.Where((short > 0) & ~op.Equal(classes, op.arange(scores.size(1))), short**p, 0)
    losses = losses if weight is None else losses * weight.reshape([-1]).take(0, classes)
    return reduced(losses.mean(1).reshape(target.sizes), reduction)


@aten("multilabel_margin_loss_forward", widen=True, reference=reference.multilabel_margin)
def multilabel_margin_forward(op: Op, x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    scores, classes = at_least(x, 2), at_least(target, 2)
    listed = op.CumSum((classes < 0).cast(np.int64), 1) < 1  # the first -1 ends a row's list
    classes = op.Where(listed, classes, 0)
    is_target = (op.Equal(classes.unsqueeze(2), op.arange(scores.size(1))) & listed.unsqueeze(2)).any(1, True)
    short = 1 - op.GatherElements(scores, classes, axis=1).unsqueeze(2) + scores.unsqueeze(1)
    losses = op.Where((short > 0) & listed.unsqueeze(2) & ~is_target, short, 0).sum(1).mean(1)
    return reduced(losses.reshape(x.sizes[:-1]), reduction), is_target.reshape(target.sizes).cast(x.dtype)


@aten("multilabel_margin_loss", widen=True, reference=lambda *given: reference.multilabel_margin(*given)[0])
def multilabel_margin_loss(op: Op, x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    return multilabel_margin_forward(op, x, target, reduction)[0]


def _with_blanks(op: Op, targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A row for each target: a blank, its first label, a blank, and so on, filled up with blanks."""
    lengths = lengths.unsqueeze(1)
    starts = (
        op.CumSum(lengths, 0) - lengths if targets.rank == 1 else op.arange(targets.size(0))[:, None] * targets.size(1)
    )
    places = op.arange(2 * lengths.max() + 1)
    labelled = (places % 2).cast(bool) & (places < 2 * lengths)
    labels = targets.reshape([targets.numel]).cast(np.int64).pad({0: (1, 0)}, blank)
    return labels.take(0, op.Where(labelled, 1 + starts + op.Div(places, 2), 0))


@aten("ctc_loss", widen=True, reference=reference.ctc)
def ctc_loss(
    op: Op,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: int = MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    if log_probs.rank not in (2, 3):
        raise Unsupported("it takes log-probabilities of rank 2 or 3")
    batch = log_probs if log_probs.rank == 3 else log_probs.unsqueeze(1)
    frames, lengths = (it.reshape([batch.size(1)]).cast(np.int64) for it in (input_lengths, target_lengths))
    labels = _with_blanks(op, targets, lengths, blank)

    def behind(x: Tensor, by: int, filler: float) -> Tensor:
        return x.pad({1: (by, 0)}, filler).slice(1, 0, -by)

    def advance(t: Tensor | int, paths: Tensor) -> list[Tensor]:
        """A path stays, moves on, or jumps over the blank between two different labels."""
        jumps = op.Where(op.Equal(labels, behind(labels, 2, blank)), -math.inf, behind(paths, 2, -math.inf))
        arriving = logaddexp(logaddexp(paths, behind(paths, 1, -math.inf)), jumps)
        emitted = op.GatherElements(batch.take(0, t), labels, axis=1)
        return [op.Where(frames.unsqueeze(1) > t, arriving + emitted, paths)]

    places = op.arange(labels.size(1))
    start = op.Where(places < 1, op.tensor(0, batch.dtype), -math.inf).expand(labels.sizes)
    (paths,) = op.loop(batch.size(0), advance, start)
    ends = (op.GatherElements(it, 2 * lengths.unsqueeze(1), axis=1) for it in (paths, behind(paths, 1, -math.inf)))
    losses = -logaddexp(*ends).squeeze(1)
    if zero_infinity:
        losses = op.Where(op.Equal(losses, math.inf), 0, losses)
    if reduction == MEAN:
        losses = losses / op.Max(lengths.cast(losses.dtype), 1)
    return reduced(losses, reduction if log_probs.rank == 3 else SUM)
