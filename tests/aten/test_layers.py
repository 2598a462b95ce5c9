import numpy as np
import pytest
from cases import FLOATS, agrees, rand, randn, table

from rewriter import UnsupportedError

X = randn(3, 6, 4, 5) * 2 + 1
W, B, MEAN, VARIANCE = randn(6), randn(6, seed=1), randn(6, seed=2), rand(6)
LAYERS = [
    ("batch_norm", X, W, B, MEAN, VARIANCE, False, 0.1, 1e-3, True),
    ("instance_norm", X, W, B, None, None, True, 0.1, 1e-3, True),
    ("group_norm", X, 3, W, B, 1e-3, True),
    ("layer_norm", X, [4, 5], randn(4, 5), randn(4, 5, seed=1), 1e-3, True),
    ("rms_norm", X * 1e-3, [5], randn(5), None),
]


@table(
    *LAYERS,
    ("batch_norm", X[..., 0, 0], None, None, MEAN, VARIANCE, False, 0.1, 1e-5, True),
    ("native_batch_norm", X, W, None, MEAN, VARIANCE, True, 0.1, 1e-5),
    ("native_batch_norm", X, None, B, MEAN, VARIANCE, False, 0.1, 1e-5),
    ("_native_batch_norm_legit", X, W, B, True, 0.1, 1e-5),
    ("_native_batch_norm_legit_no_training", X, W, B, MEAN, VARIANCE, 0.1, 1e-5),
    ("_batch_norm_with_update", X, W, B, MEAN, VARIANCE, 0.1, 1e-5),
    ("instance_norm", X[..., 0], None, None, MEAN, VARIANCE, False, 0.1, 1e-5, True),
    ("group_norm", X[..., 0, 0], 2),
    ("native_group_norm", X, W, None, 3, 6, 20, 2, 1e-5),
    ("layer_norm", X + 100, [5]),
    ("native_layer_norm", X, [6, 4, 5], None, randn(6, 4, 5), 0.5),
    ("rms_norm", X, [4, 5], None, 0.5),
    ("_weight_norm", X, randn(3, 1, 1, 1), 0),
    ("_weight_norm", X, randn(), -1),
)
def test_layers(row):
    agrees(*row, opsets=[9, 17])


@table(*LAYERS)
def test_float_types(row):
    agrees(*row, dtypes=FLOATS[::2], opsets=[13, 17], dynamic=[False])


def test_scalars_in_attributes():
    agrees("layer_norm", X, randn(5), randn(5, seed=1), attributes={"normalized_shape": [5], "eps": 0.25}, opsets=[9])
    agrees("group_norm", X, W, B, attributes={"num_groups": 2, "eps": 0.25, "cudnn_enabled": 1}, opsets=[9])


@pytest.mark.parametrize(("row", "operator"), [(LAYERS[0], "BatchNormalization"), (LAYERS[3], "LayerNormalization")])
def test_a_layer_stays_one_node(row, operator):
    (report,) = agrees(*row, opsets=[17], dynamic=[True])
    assert set(report.rewrites[0].replacement) == {operator}


def test_inference_needs_statistics():
    with pytest.raises(UnsupportedError, match="no running statistics"):
        agrees("batch_norm", np.float32(X), W, B, None, None, False, 0.1, 1e-5, True, expected=None)
