"""NumPy references for losses over classes."""

import itertools
from typing import Any

import numpy as np

from rewriter import Array

from .elementwise import log_softmax
from .losses import reduced


def _classes_last(x: Array, weight: Array | None) -> Any:
    return np.moveaxis(x, int(x.ndim > 1), -1) * (1 if weight is None else weight)


def _one_hot(target: Array, count: int, ignore_index: int | None = None) -> Any:
    """An ignored target has no class."""
    if ((target != ignore_index) & ((target < 0) | (target >= count))).any():
        raise IndexError("a target is not the number of a class")
    return (target[..., None] == np.arange(count)) & (target != ignore_index)[..., None]


def nll(
    x: Array, target: Array, weight: Array | None, reduction: int, ignore_index: int, smoothing: float = 0
) -> tuple[Any, Any]:
    weighted = _classes_last(x, weight)
    if x.ndim > 1 and target.shape != weighted.shape[:-1]:
        raise ValueError("there must be one target for each prediction")
    hot = _one_hot(target.reshape(weighted.shape[:-1]), weighted.shape[-1], ignore_index)
    losses = -np.sum(weighted, -1, where=hot) * (1 - smoothing)
    if smoothing:
        losses = losses - smoothing * np.where(hot.any(-1), weighted.mean(-1), 0)
    total = np.sum(hot * (1.0 if weight is None else weight))
    loss = losses.sum() / total if reduction == 1 else reduced(losses, reduction)
    return loss, total if reduction or x.ndim == 1 else np.float64(0)


def cross_entropy(
    x: Array, target: Array, weight: Array | None, reduction: int, ignore_index: int, smoothing: float
) -> Any:
    logarithms = log_softmax(x, int(x.ndim > 1))
    if target.dtype.kind in "iu":
        return nll(logarithms, target, weight, reduction, ignore_index, smoothing)[0]
    shares = _classes_last(target, None)
    shares = shares * (1 - smoothing) + smoothing / shares.shape[-1]
    return reduced(-np.sum(_classes_last(logarithms, weight) * shares, -1), reduction)


def multi_margin(x: Array, target: Array, p: int, margin: float, weight: Array | None, reduction: int) -> Any:
    scores = np.atleast_2d(x)
    hot = _one_hot(target.reshape(len(scores)), scores.shape[1])
    losses = np.sum(np.fmax(margin - scores[hot][:, None] + scores, 0) ** p, 1, where=~hot) / scores.shape[1]
    return reduced(
        (losses if weight is None else losses * weight.ravel()[target.ravel()]).reshape(target.shape), reduction
    )


def multilabel_margin(x: Array, target: Array, reduction: int) -> tuple[Any, Any]:
    scores = np.atleast_2d(x)
    _one_hot(target, scores.shape[1], -1)
    losses, is_target = np.zeros(len(scores)), np.zeros(scores.shape)
    for i, (row, classes) in enumerate(zip(scores, np.atleast_2d(target), strict=True)):
        listed = list(itertools.takewhile(lambda label: label >= 0, classes))
        is_target[i, listed] = 1
        losses[i] = np.fmax(1 - np.subtract.outer(row[listed], np.delete(row, listed)), 0).sum() / len(row)
    return reduced(losses.reshape(x.shape[:-1]), reduction), is_target.reshape(target.shape)


def _ctc_of_one(log_probs: Array, labels: Array, blank: int) -> Any:
    """Keeps, for each prefix of the labels, the paths that end in a blank and those that end in its last label."""
    _one_hot(labels, log_probs.shape[1])
    in_blank, in_label = np.full((2, len(labels) + 1), -np.inf)
    in_blank[0] = 0
    differs = labels != np.concatenate([[-1], labels])[:-1]
    for frame in log_probs:
        entering = np.logaddexp(in_blank[:-1], np.where(differs, in_label[:-1], -np.inf))
        in_blank = np.logaddexp(in_blank, in_label) + frame[blank]
        in_label[1:] = np.logaddexp(in_label[1:], entering) + frame[labels]
    return -np.logaddexp(in_blank[-1], in_label[-1])


def ctc(
    log_probs: Array, targets: Array, frames: Array, lengths: Array, blank: int, reduction: int, zero_infinity: bool
) -> Any:
    batch, frames, lengths = log_probs.reshape(len(log_probs), -1, log_probs.shape[-1]), frames.ravel(), lengths.ravel()
    rows = list(targets) if targets.ndim == 2 else np.split(targets, np.cumsum(lengths)[:-1])
    losses = np.empty(batch.shape[1])
    for i, (_, row, t, n) in enumerate(zip(losses, rows, frames, lengths, strict=True)):
        if not (0 <= t <= len(batch) and 0 <= n <= len(row)):
            raise ValueError("a length is negative, or longer than its sequence")
        losses[i] = _ctc_of_one(batch[:t, i], row[:n].astype(np.int64), blank)
    losses[np.isposinf(losses) & zero_infinity] = 0
    return reduced(
        (losses / np.maximum(lengths, 1) if reduction == 1 else losses).reshape(log_probs.shape[1:-1]), reduction
    )
