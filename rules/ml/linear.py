"""Linear models."""

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from .scores import TRANSFORM_NOISE, as_rows, both_classes, labelled, transformed, without_near_ties


def linear_scores(x: Tensor, coefficients: list[float], intercepts: list[float] | None, count: int) -> Tensor:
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
    return transformed(op, linear_scores(x, coefficients, intercepts, targets), post_transform)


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
    scores = linear_scores(x, coefficients, intercepts, len(intercepts))
    if len(intercepts) > 1:
        best, scores = op.ArgMax(scores, axis=1, keepdims=0), transformed(op, scores, post_transform)
    elif len(classlabels_ints or classlabels_strings or ()) == 2:
        best, scores = scores[:, 0] > 0, both_classes(op, scores, post_transform, is_probability=True)
    else:
        raise Unsupported("it has one score, but not two classes")
    return labelled(op, best, classlabels_ints, classlabels_strings), scores
