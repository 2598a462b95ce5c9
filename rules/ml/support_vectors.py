"""Support vector machines, as libsvm computes them."""

import itertools

import numpy as np

from rewriter import Array, Op, Size, Tensor, Unsupported, node

from .linear import linear_scores
from .scores import TRANSFORM_NOISE, as_rows, both_classes, labelled, transformed

_COUPLING_TURNS, _COUPLED = 100, 0.005  # libsvm's limit, and its tolerance times the number of classes


def _kernel(op: Op, x: Tensor, vectors: Array, kernel_type: str, parameters: list[float] | None) -> Tensor:
    """[rows, vectors]"""
    gamma, offset, degree = parameters or (0, 0, 0)
    match kernel_type:
        case "LINEAR":
            return x @ vectors.T
        case "RBF":
            return op.Exp(((x.unsqueeze(1) - vectors) ** 2).sum(2) * -gamma)
        case "POLY":
            return (x @ vectors.T * gamma + offset) ** degree
        case "SIGMOID":
            return op.Tanh(x @ vectors.T * gamma + offset)
    raise Unsupported(f"the kernel_type {kernel_type} is not known")


@node("ai.onnx.ml::SVMRegressor", noise=TRANSFORM_NOISE, limits="no post_transform")
def support_vector_regressor(
    op: Op,
    x: Tensor,
    *,
    coefficients: list[float],
    rho: list[float],
    support_vectors: list[float] | None = None,
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: list[float] | None = None,
    one_class: bool = False,
    post_transform: str = "NONE",
) -> Tensor:
    if post_transform != "NONE":
        raise Unsupported("a post_transform is not handled")
    x = as_rows(x).cast(np.float32)
    if n_supports:
        x = _kernel(op, x, np.array(support_vectors).reshape(n_supports, -1), kernel_type, kernel_params)
    y = linear_scores(x, coefficients, rho[:1], 1)
    return op.Where(y > 0, op.tensor(1.0), -1) if one_class else y


@node("ai.onnx.ml::SVMClassifier", noise=TRANSFORM_NOISE, limits="with support vectors")
def support_vector_classifier(
    op: Op,
    x: Tensor,
    *,
    coefficients: list[float],
    rho: list[float],
    support_vectors: list[float],
    vectors_per_class: list[int],
    kernel_type: str = "LINEAR",
    kernel_params: list[float] | None = None,
    prob_a: list[float] | None = None,
    prob_b: list[float] | None = None,
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    post_transform: str = "NONE",
) -> tuple[Tensor | None, Tensor]:
    """Each pair of classes has a machine, which votes for the first if its score is positive."""
    count, owners = len(vectors_per_class), np.repeat(np.arange(len(vectors_per_class)), vectors_per_class)
    if count < 2 or not owners.size:
        raise Unsupported("it needs two classes, and support vectors")
    pairs, duals = np.array(list(itertools.combinations(range(count), 2))), np.reshape(coefficients, (count - 1, -1))
    weights = np.array([duals[j - 1] * (owners == i) + duals[i] * (owners == j) for i, j in pairs])
    vectors = np.reshape(support_vectors, (len(owners), -1))
    scores = _kernel(op, as_rows(x).cast(np.float32), vectors, kernel_type, kernel_params) @ weights.T + np.array(rho)
    first, second = np.eye(count)[pairs.T]
    votes = (scores > 0).cast(np.float32) @ (first - second) + second.sum(0)
    label = labelled(op, op.ArgMax(votes, axis=1, keepdims=0), classlabels_ints, classlabels_strings)
    if prob_a and prob_b:
        wins = op.Clip(1 / (1 + op.Exp(scores * np.array(prob_a) + np.array(prob_b))), 1e-7, 1 - 1e-7)
        return label, transformed(op, _coupled(op, wins, first, second), post_transform)
    if count > 2:
        return label, transformed(op, scores, post_transform)
    if post_transform != "NONE":
        raise Unsupported("a post_transform of the one score of two classes is not handled")
    return label, both_classes(op, scores, post_transform, is_probability=False)


def _coupled(op: Op, wins: Tensor, first: Array, second: Array) -> Tensor:
    """Each class's probability, from how likely the first of each pair is to win: the method of Wu, Lin and Weng.

    It minimises p'Qp on the simplex. libsvm stops early, so each row has to take the very same steps.
    """
    count, rows = first.shape[1], wins.size(0)
    pairs = (1 - wins).unsqueeze(2) * first - wins.unsqueeze(2) * second  # [rows, pairs, classes]
    q, diagonal = pairs.transpose(1, 2) @ pairs, (pairs * pairs).sum(1)

    def slopes(p: Tensor) -> Tensor:
        product = (q * p.unsqueeze(1)).sum(2)
        return (p * product).sum(1, keepdim=True) - product

    def turn(_: Size, p: Tensor) -> list[Tensor]:
        new = p
        for chosen in np.eye(count):
            step = slopes(new) / diagonal * chosen
            new = (new + step) / (1 + step.sum(1, keepdim=True))
        return [op.Where(abs(slopes(p)).max(1, keepdim=True) < _COUPLED / count, p, new)]

    return op.loop(_COUPLING_TURNS, turn, op.full([rows, count], 1 / count, np.float32))[0]
