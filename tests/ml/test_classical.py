"""`ai.onnx.ml` for a target that lacks it. ONNX Runtime runs each original, so it is the truth here."""

import numpy as np
import onnx
import pytest
from cases import NAN, ints, rand, randn
from graphs import command, op_types, run, save
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from quantizing import one_node, proven, row

from rewriter import rewrite

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
# Whole numbers, so that features meet thresholds, and some that are missing.
ROWS = np.where(rand(60, 3) < 0.15, NAN, ints(60, 3, high=4)).astype(np.float32)
X = randn(7, 3)


def lowered(op_type, *arrays, **attributes):
    return proven(*one_node(f"ai.onnx.ml::{op_type}", *arrays, **attributes), forbid="ai.onnx.ml")


def forest(seed, prefix, targets, modes=MODES, low=-1.0, depth=3):
    """Uneven trees, each leaf with a weight for one target."""
    random, nodes, weights = np.random.default_rng(seed), [], []

    def grow(tree, levels):
        number, place = sum(it[0] == tree for it in nodes), len(nodes)
        nodes.append((tree, number, 0, 0.0, "LEAF", 0, 0, 0))
        if not levels or (number and random.random() < 0.3):
            weights.append((tree, number, int(random.integers(targets)), random.uniform(low, 0.6)))
        else:
            test = int(random.integers(3)), float(random.integers(4)), str(random.choice(modes))
            branches = grow(tree, levels - 1), grow(tree, levels - 1)
            nodes[place] = (tree, number, *test, *branches, int(random.integers(len(modes))) % 2)
        return number

    for tree in range(3):
        grow(tree, depth if tree else 0)
    names = "treeids nodeids featureids values modes truenodeids falsenodeids missing_value_tracks_true"
    found = {f"nodes_{name}": it for name, it in zip(names.split(), zip(*nodes))}
    return found | {f"{prefix}_{name}": it for name, it in zip(("treeids", "nodeids", "ids", "weights"), zip(*weights))}


@settings(max_examples=12, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    seed=st.integers(0, 99),
    targets=st.sampled_from([1, 3]),
    aggregate=st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]),
    transform=st.sampled_from(TRANSFORMS[:3]),
    modes=st.sampled_from([MODES, MODES[:1]]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_tree_regressor(seed, targets, aggregate, transform, modes, dtype):
    options = {"aggregate_function": aggregate, "post_transform": transform, "base_values": [0.5] * targets}
    lowered(
        "TreeEnsembleRegressor",
        ROWS.astype(dtype),
        n_targets=targets,
        **options,
        **forest(seed, "target", targets, modes),
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("classes", "low", "base"), [(2, 0, []), (2, -1, [0.1]), (2, -1, [0.2, 0.1]), (4, -1, []), (3, 0, [0.1, 0, -0.1])]
)
def test_tree_classifier(classes, low, base, transform):
    trees = forest(classes, "class", classes if classes > 2 else 1, low=low) | ({"base_values": base} if base else {})
    labels = {"classlabels_int64s": [7, 3, 5, 1][:classes]} if low else {"classlabels_strings": list("abcd"[:classes])}
    lowered("TreeEnsembleClassifier", ROWS, outputs=2, post_transform=transform, **labels, **trees)


def test_the_newer_tree_ensemble():
    nodes = {"featureids": [0, 1, 2], "modes": np.uint8([6, 1, 6]), "splits": np.float32([0, 2, 0])}
    nodes |= {"truenodeids": [1, 0, 2], "trueleafs": [0, 1, 1], "falsenodeids": [2, 1, 3], "falseleafs": [0, 1, 1]}
    leaves = {"leaf_targetids": [0, 1, 1, 0], "leaf_weights": np.float32([1, 2, 3, 4])}
    sets = np.float32([0, 3, 1, NAN, 2, NAN])
    named = {f"nodes_{name}": it for name, it in nodes.items()}
    lowered("TreeEnsemble", ROWS, n_targets=2, tree_roots=[0], membership_values=sets, **named, **leaves)


LINEAR = {"coefficients": randn(9).tolist(), "intercepts": randn(3).tolist()}
BINARY = {"coefficients": [1.0, -2.0, 0.5], "intercepts": [0.1], "classlabels_ints": [4, 2], "outputs": 2}
VECTORS = {"coefficients": [0.5, -1.0], "rho": [0.1], "n_supports": 2, "support_vectors": randn(6).tolist()}


@pytest.mark.parametrize(
    ("op_type", "arrays", "attributes"),
    [
        row("Scaler", ints(4, 3), offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0]),
        *(row("Normalizer", np.float32([[-4, 2], [-4, -2], [0, 0]]), norm=norm) for norm in ("MAX", "L1", "L2")),
        row("Imputer", ROWS, imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=NAN),
        row("Imputer", ints(4, 3), imputed_value_int64s=[7], replaced_value_int64=2),
        row("Binarizer", np.float32([[0.5, 0.6, -1]]), threshold=0.5),
        row("ArrayFeatureExtractor", X, np.int64([[2], [0]])),
        row("ArrayFeatureExtractor", X[0], np.int64([2, 2])),
        row("FeatureVectorizer", X, X * 2, inputdimensions=[2, 4], fed=2),
        row("OneHotEncoder", ints(4, 2), cats_int64s=[3, 0, 1]),
        row("LabelEncoder", ints(9), keys_int64s=[3, 0], values_floats=[0.5, 2.0], default_float=7.0),
        *(row("LinearRegressor", X, targets=3, post_transform=it, **LINEAR) for it in TRANSFORMS),
        row("LinearRegressor", rand(5, 1, low=0.6), coefficients=[1.0], post_transform="PROBIT"),
        row("LinearClassifier", X, classlabels_strings=list("abc"), post_transform="SOFTMAX", outputs=2, **LINEAR),
        *(row("LinearClassifier", X, post_transform=it, **BINARY) for it in TRANSFORMS[:3]),
        *(
            row("SVMRegressor", X, kernel_type=it, kernel_params=[0.3, 0.5, 3.0], **VECTORS)
            for it in ("LINEAR", "POLY", "RBF", "SIGMOID")
        ),
    ],
)
def test_features_and_linear_models(op_type, arrays, attributes):
    lowered(op_type, *arrays, **attributes)


def with_zipmap():
    """As skl2onnx writes a classifier by default."""
    return onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
        g (float[rows, 2] x) => (int64[rows] label, seq(map(int64, float)) chances) {
            scaled = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x)
            label, scores = ai.onnx.ml.LinearClassifier<coefficients = [1.0, -1.0], intercepts = [0.0],
                classlabels_ints = [8, 3], post_transform = "LOGISTIC">(scaled)
            chances = ai.onnx.ml.ZipMap<classlabels_int64s = [8, 3]>(scores) }""")


@pytest.mark.parametrize("options", [{}, {"forbid": "LinearClassifier"}, {"forbid": "Scaler", "optimize": True}])
def test_a_zipmap_stays(options):
    model, feeds = with_zipmap(), {"x": randn(4, 2)}
    result = rewrite(model, **options)
    assert result.report.verdict == "equivalent"
    assert result.model.graph.output[1] == model.graph.output[1]
    assert run(result.model, feeds)[1] == [pytest.approx(it, abs=1e-6) for it in run(model, feeds)[1]]


def test_a_map_as_input_stays():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
        g (map(int64, float) x) => (float[1, 2] y) { y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [5, 9]>(x) }""")
    assert run(rewrite(model).model, {"x": {9: 2.0}})[0].tolist() == [[0, 2]]


def test_the_way_out_of_a_zipmap(capsys, tmp_path):
    source, result = save(with_zipmap(), tmp_path / "in.onnx"), tmp_path / "out.onnx"
    code, said = command(capsys, source, result, "--forbid", "ai.onnx.ml")
    assert code == 3 and "--no-zipmap" in said
    assert command(capsys, source, result, "--forbid", "ai.onnx.ml", "--no-zipmap")[0] == 0
    assert "ZipMap" not in op_types(onnx.load(result))
    feeds = {"x": randn(4, 2)}
    np.testing.assert_allclose(run(result, feeds)[1], [list(it.values()) for it in run(source, feeds)[1]], atol=1e-6)


def test_a_binary_classifier_with_opposite_weights():
    trees = forest(1, "class", 1)
    both = {name: np.repeat(trees[name], 2).tolist() for name in ("class_treeids", "class_nodeids")}
    both["class_ids"] = [0, 1] * len(trees["class_ids"])
    both["class_weights"] = np.outer(trees["class_weights"], [-1, 1]).ravel().tolist()
    options = {"classlabels_int64s": [0, 1], "post_transform": "LOGISTIC", "outputs": 2}
    lowered("TreeEnsembleClassifier", ROWS, **(trees | both), **options)


@pytest.mark.parametrize(
    ("x", "attributes"),
    [
        (np.float32([1, NAN, 3, 2]), {"keys_floats": [1.0, NAN, 2.0], "values_int64s": [5, 6, 7]}),
        (
            np.int64([4, 9, 2]),
            {"keys_tensor": np.int64([2, 4]), "values_tensor": np.int64([7, 8]), "default_tensor": np.int64([3])},
        ),
        (
            np.float64([0.5, 9]),
            {"keys_tensor": np.float64([0.5]), "values_tensor": np.float64([0.1]), "default_tensor": np.float64([0.3])},
        ),
    ],
)
def test_label_encoder_of_the_fourth_version(x, attributes):
    attributes = {name: onnx.numpy_helper.from_array(it) if "tensor" in name else it for name, it in attributes.items()}
    model, feeds = one_node("ai.onnx.ml::LabelEncoder", x, **attributes)
    next(it for it in model.opset_import if it.domain).version = 4
    proven(model, feeds, forbid="ai.onnx.ml")


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize(("kernel", "sizes"), [("RBF", [2, 3]), ("LINEAR", [2, 1, 2]), ("POLY", [1, 2, 2, 1])])
def test_support_vector_classifier(kernel, sizes, has_probabilities):
    pairs = len(sizes) * (len(sizes) - 1) // 2
    options = {"prob_a": (-1 - rand(pairs)).tolist(), "prob_b": randn(pairs).tolist()} if has_probabilities else {}
    lowered(
        "SVMClassifier",
        X,
        outputs=2,
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 2.0],
        vectors_per_class=sizes,
        support_vectors=randn(sum(sizes) * 3).tolist(),
        coefficients=randn(sum(sizes) * (len(sizes) - 1)).tolist(),
        rho=(0.2 * randn(pairs)).tolist(),
        classlabels_ints=list(range(10, 10 + len(sizes))),
        **options,
    )
