"""Linear models, and support vector regression."""

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from .scores import TRANSFORM_NOISE, as_rows, both_classes, labelled, transformed, without_near_ties


def _scores(x: Tensor, coefficients: list[float], intercepts: list[float] | None, count: int) -> Tensor:
    y = as_rows(x).cast(np.float32) @ np.array(coefficients).reshape(count, -1).T
    return y + np.array(intercepts) if intercepts else y


@node("ai.onnx.ml::LinearRegressor", noise=TRANSFORM_NOISE)
def regressor(
    op: Op,
    x: Tensor,
    *,
    coefficients: list[float],
    intercepts: list[float] | None = None,
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return transformed(op, _scores(x, coefficients, intercepts, targets), post_transform)


@node("ai.onnx.ml::LinearClassifier", noise=TRANSFORM_NOISE, align=without_near_ties)
def classifier(
    op: Op,
    x: Tensor,
    *,
    coefficients: list[float],
    intercepts: list[float],
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor | None, Tensor]:
    scores = _scores(x, coefficients, intercepts, len(intercepts))
    if len(intercepts) > 1:
        best, scores = op.ArgMax(scores, axis=1, keepdims=0), transformed(op, scores, post_transform)
    elif len(classlabels_ints or classlabels_strings or ()) == 2:
        best, scores = scores[:, 0] > 0, both_classes(op, scores, post_transform, is_probability=True)
    else:
        raise Unsupported("it has one score, but not two classes")
    return labelled(op, best, classlabels_ints, classlabels_strings), scores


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
    if post_transform != "NONE" or kernel_type not in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        raise Unsupported("a post_transform, or this kernel_type, is not handled")
    x, (gamma, offset, degree) = as_rows(x).cast(np.float32), kernel_params or (0, 0, 0)
    if n_supports:
        vectors = np.array(support_vectors).reshape(n_supports, -1)
        if kernel_type == "RBF":
            x = op.Exp(((x.unsqueeze(1) - vectors) ** 2).sum(2) * -gamma)
        elif kernel_type == "LINEAR":
            x = x @ vectors.T
        else:
            inner = x @ vectors.T * gamma + offset
            x = inner**degree if kernel_type == "POLY" else op.Tanh(inner)
    y = _scores(x, coefficients, rho[:1], 1)
    return op.Where(y > 0, op.tensor(1.0), -1) if one_class else y
