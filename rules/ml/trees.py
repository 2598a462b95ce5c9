"""Tree ensembles. All rows walk down all trees at once, a level at a time, by looking up tables of the nodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rewriter import Array, Op, Size, Tensor, Unsupported, node

from .scores import TRANSFORM_NOISE, as_rows, best_class, both_classes, labelled, transformed, without_near_ties

_UNROLLED_LEVELS = 64
# The modes by number, and whether each holds for a feature that is below, at or above the threshold, or NaN.
_HOLDS = {
    "BRANCH_LEQ": (1, 1, 0, 0),
    "BRANCH_LT": (1, 0, 0, 0),
    "BRANCH_GTE": (0, 1, 1, 0),
    "BRANCH_GT": (0, 0, 1, 0),
    "BRANCH_EQ": (0, 1, 0, 0),
    "BRANCH_NEQ": (1, 0, 1, 1),
}
_MEMBER = 6
_AGGREGATES = {"AVERAGE": "ReduceMean", "SUM": "ReduceSum", "MIN": "ReduceMin", "MAX": "ReduceMax"}
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


@dataclass(frozen=True)
class Forest:
    """A row for each node of every tree. A leaf is its own child."""

    roots: Array
    features: Array
    thresholds: Array
    children: Array  # [nodes, 4], for the four outcomes of _HOLDS
    weights: Array  # [nodes, targets]; NaN where a leaf has none

    @property
    def depth(self) -> int:
        level = self.roots
        for depth in range(len(self.children) + 1):
            below = self.children[level]
            level = np.unique(below[below != level[:, None]])
            if not level.size:
                return depth
        raise Unsupported("one of its trees has a cycle")


def _children(modes: list[str], if_true: Any, if_false: Any, missing_is_true: Any) -> Array:
    if unknown := set(modes) - {*_HOLDS, "LEAF"}:
        raise Unsupported(f"the mode {min(unknown)} is not known")
    holds = np.array([_HOLDS.get(mode, (0, 0, 0, 0)) for mode in modes], bool)
    holds[:, 3] |= np.array(missing_is_true or False, bool)
    return np.where(holds, np.array(if_true)[:, None], np.array(if_false)[:, None])


def _leaves(op: Op, x: Tensor, forest: Forest) -> Tensor:
    """[rows, trees]: the node in which each row ends."""
    x = as_rows(x if x.dtype == np.float64 else x.cast(np.float32))
    values, starts = x.flatten(), (op.arange(x.size(0)) * x.size(1)).cast(np.int32).unsqueeze(1)
    features, thresholds = op.tensor(forest.features, np.int32), op.tensor(forest.thresholds, x.dtype)
    below, equal, above, missing = forest.children.T
    is_usual = np.array_equal(below, equal) and np.array_equal(above, missing)  # every test is a plain `<=`
    children = op.tensor((forest.children[:, [2, 1]] if is_usual else forest.children).ravel(), np.int32)

    def descend(_: Size, nodes: Tensor) -> list[Tensor]:
        value, threshold = values.take(0, starts + features.take(0, nodes)), thresholds.take(0, nodes)
        at_most = (value <= threshold).cast(np.int32)
        if is_usual:
            return [children.take(0, nodes * 2 + at_most)]
        less, more = (value < threshold).cast(np.int32), (value > threshold).cast(np.int32)
        return [children.take(0, nodes * 4 + (3 - at_most * 2 - less - more))]

    roots = op.tensor(forest.roots, np.int32).expand([x.size(0), len(forest.roots)])
    depth = forest.depth
    return op.loop(depth, descend, roots, unroll=_UNROLLED_LEVELS if op.allows("Loop") else depth)[0]


def _scores(op: Op, leaves: Tensor, forest: Forest, aggregate: str, dtype: Any) -> Tensor:
    """A target for which no leaf has a weight gets 0."""
    if aggregate not in _AGGREGATES:
        raise Unsupported(f"the aggregate_function {aggregate} is not known")
    neutral = {"MIN": np.inf, "MAX": -np.inf}.get(aggregate, 0.0)
    weights = op.tensor(np.where(np.isnan(forest.weights), neutral, forest.weights), dtype)
    scores = weights.take(0, leaves).reduce(_AGGREGATES[aggregate], 1)
    return op.Where(abs(scores) < np.inf, scores, 0) if neutral else scores


def _where_scored(op: Op, scores: Tensor, leaves: Tensor, forest: Forest, otherwise: float) -> Tensor:
    """ONNX Runtime sets apart a target for which none of a row's leaves has a weight."""
    is_leaf = forest.children[:, 0] == np.arange(len(forest.children))
    if not np.isnan(forest.weights[is_leaf]).any():
        return scores
    votes = op.tensor(~np.isnan(forest.weights), np.float32).take(0, leaves).sum(1)
    return op.Where(votes > 0, scores, otherwise)


def _numbers(attributes: dict[str, Any], name: str) -> Array:
    """An attribute that is a list of floats or, for float64, a tensor."""
    tensor = attributes.get(f"{name}_as_tensor")
    return np.asarray(attributes.get(name, ()) if tensor is None else tensor.numpy(), np.float64).ravel()


def _listed_forest(given: dict[str, Any], prefix: str, targets: int) -> Forest:
    """The older operators name a node by its tree and its number there. The first of each tree is its root."""
    trees, modes = given["nodes_treeids"], given["nodes_modes"]
    place = {key: row for row, key in enumerate(zip(trees, given["nodes_nodeids"]))}
    try:
        branches = [
            [
                row if mode == "LEAF" else place[key]
                for row, (mode, key) in enumerate(zip(modes, zip(trees, given[side])))
            ]
            for side in ("nodes_truenodeids", "nodes_falsenodeids")
        ]
        owners = [place[key] for key in zip(given[f"{prefix}_treeids"], given[f"{prefix}_nodeids"])]
    except KeyError as missing:
        raise Unsupported(f"it refers to {missing}, which it lacks") from None
    weights, cells = np.full((len(modes), targets), np.nan), (owners, given[f"{prefix}_ids"])
    weights[cells] = 0
    np.add.at(weights, cells, _numbers(given, f"{prefix}_weights"))
    children = _children(modes, branches[0], branches[1], given.get("nodes_missing_value_tracks_true"))
    features = np.where(np.array(modes) == "LEAF", 0, given["nodes_featureids"])
    return Forest(np.unique(trees, return_index=True)[1], features, _numbers(given, "nodes_values"), children, weights)


def _are_opposed(forest: Forest) -> bool:
    """CatBoost gives each leaf of a binary classifier -w for one class and w for the other."""
    is_leaf = forest.children[:, 0] == np.arange(len(forest.children))
    return np.array_equal(forest.weights[is_leaf, 0], -forest.weights[is_leaf, 1])


def _precision(x: Tensor) -> Any:
    return np.float64 if x.dtype == np.float64 else np.float32


@node("ai.onnx.ml::TreeEnsembleRegressor", noise=TRANSFORM_NOISE)
def regressor(
    op: Op, x: Tensor, *, n_targets: int, aggregate_function: str = "SUM", post_transform: str = "NONE", **trees: Any
) -> Tensor:
    forest, base = _listed_forest(trees, "target", n_targets), _numbers(trees, "base_values")
    leaves = _leaves(op, x, forest)
    scores = _scores(op, leaves, forest, aggregate_function, _precision(x))
    if base.size:
        scores = scores + base if n_targets == 1 else _where_scored(op, scores + base, leaves, forest, 0)
    return transformed(op, scores.cast(np.float32), post_transform)


@node(
    "ai.onnx.ml::TreeEnsembleClassifier",
    noise=TRANSFORM_NOISE,
    align=without_near_ties,
    limits="with two classes, weights for the first, or opposite ones for both",
)
def classifier(
    op: Op,
    x: Tensor,
    *,
    classlabels_int64s: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    post_transform: str = "NONE",
    **trees: Any,
) -> tuple[Tensor | None, Tensor]:
    count, base = len(classlabels_int64s or classlabels_strings or ()), _numbers(trees, "base_values")
    forest = _listed_forest(trees, "class", count)
    leaves = _leaves(op, x, forest)
    scores = _scores(op, leaves, forest, "SUM", _precision(x))
    if count > 2:
        scores = scores + base if base.size else scores
        ranked = scores if base.size else _where_scored(op, scores, leaves, forest, -np.inf)
        best, scores = best_class(op, ranked), transformed(op, scores.cast(np.float32), post_transform)
    elif count == 2 and set(trees["class_ids"]) == {0}:
        # The one score is that of the second class: a probability, or with any negative weight a margin.
        score = scores[:, :1] + float(base[0]) if base.size else scores[:, :1]
        is_probability = bool((_numbers(trees, "class_weights") >= 0).all())
        best = score[:, 0] > (0.5 if is_probability else 0)
        if base.size == 2:
            both = op.concat([score, op.full(score.sizes, 0, score.dtype)], 1)
            scores = transformed(op, both.cast(np.float32), post_transform)
        else:
            scores = both_classes(op, score.cast(np.float32), post_transform, is_probability)
    elif count == 2 and not base.size and classlabels_int64s in (None, [0, 1]) and _are_opposed(forest):
        best, scores = scores[:, 1] > 0, transformed(op, scores.cast(np.float32), post_transform)
    else:
        raise Unsupported("runtimes disagree on two classes, unless only the first has weights or theirs are opposed")
    return labelled(op, best, classlabels_int64s, classlabels_strings), scores


@node("ai.onnx.ml::TreeEnsemble", noise=TRANSFORM_NOISE)
def ensemble(
    op: Op, x: Tensor, *, n_targets: int, aggregate_function: int = 1, post_transform: int = 0, **given: Any
) -> Tensor:
    """Here leaves are listed apart, so they become the rows after the inner nodes."""
    numbers, inner, count = (
        given["nodes_modes"].numpy().tolist(),
        len(given["nodes_featureids"]),
        len(given["leaf_targetids"]),
    )
    leaves = list(range(inner, inner + count))
    if_true, if_false = (
        [*(np.array(given[f"nodes_{side}nodeids"]) + inner * np.array(given[f"nodes_{side}leafs"])), *leaves]
        for side in ("true", "false")
    )
    modes = [*([*_HOLDS, "BRANCH_EQ"][number] for number in numbers), *["LEAF"] * count]
    features, thresholds = [*given["nodes_featureids"], *[0] * count], [*given["nodes_splits"].numpy(), *[0] * count]
    missing = [*given.get("nodes_missing_value_tracks_true", [0] * inner), *[0] * count]
    members = iter(given["membership_values"].numpy() if _MEMBER in numbers else ())
    for row in [row for row, number in enumerate(numbers) if number == _MEMBER]:
        # A set, which a NaN ends, becomes a chain of tests for equality.
        thresholds[row] = next(members)
        while not np.isnan(thresholds[row]) and not np.isnan(member := next(members, np.nan)):
            for column in (modes, features, thresholds, missing, if_true, if_false):
                column.append(column[row])
            thresholds[-1], if_false[row] = member, len(modes) - 1
    weights = np.full((len(modes), n_targets), np.nan)
    weights[leaves, given["leaf_targetids"]] = given["leaf_weights"].numpy()
    children = _children(modes, if_true, if_false, missing)
    forest = Forest(np.array(given["tree_roots"]), np.array(features), np.array(thresholds), children, weights)
    scores = _scores(op, _leaves(op, x, forest), forest, list(_AGGREGATES)[aggregate_function], _precision(x))
    return transformed(op, scores, _TRANSFORMS[post_transform]).cast(x.dtype)
