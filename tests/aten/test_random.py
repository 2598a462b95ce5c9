import warnings

import numpy as np
import onnxruntime
import pytest
import scipy.stats as stats
from cases import table

from rewriter import UnsupportedError, rewrite
from rewriter.testing import one_node_model

SHAPE = [100, 200]
X, OPTIONS = np.zeros(SHAPE, np.float32), (None, None, "cpu", False)
WEIGHTS = np.tile(np.float32([1, 0, 3, 4]), (20000, 1))


def drawn(operator, *arguments, **how):
    model, feeds = one_node_model(operator, *arguments, **how)
    with warnings.catch_warnings(action="ignore"):
        result = rewrite(model, keep_opset=True, inputs=feeds)
    assert "random" in str(result.report.unchecked)
    onnxruntime.set_seed(1)
    return onnxruntime.InferenceSession(result.model.SerializeToString()).run(None, feeds)[0]


@table(
    ("rand", SHAPE, *OPTIONS, stats.uniform(), np.float32),
    ("rand", SHAPE, None, np.float16, *OPTIONS[1:], stats.uniform(), np.float16),
    ("randn", SHAPE, np.float64, *OPTIONS[1:], stats.norm(), np.float64),
    ("rand_like", X, *OPTIONS, None, stats.uniform(), np.float32),
    ("randn_like", X, *OPTIONS, None, stats.norm(), np.float32),
    ("randint", 5, SHAPE, *OPTIONS, stats.randint(0, 5), np.int64),
    ("randint", -3, 5, SHAPE, None, np.int32, *OPTIONS[1:], stats.randint(-3, 5), np.int32),
    ("randint_like", X, 2, 9, *OPTIONS, None, stats.randint(2, 9), np.float32),
    ("random_", X, 7, None, stats.randint(0, 7), np.float32),
    ("uniform_", X, -2.0, 3.0, None, stats.uniform(-2, 5), np.float32),
    ("normal", X + 1, 2.0, None, stats.norm(1, 2), np.float32),
    ("normal", 1.0, X + 2, None, stats.norm(1, 2), np.float32),
    ("normal", 1.0, 2.0, SHAPE, None, *OPTIONS, stats.norm(1, 2), np.float32),
    ("normal", X, 1.0, 2.0, None, stats.norm(1, 2), np.float32),
    ("normal_", X + 9, 1.0, 2.0, None, stats.norm(1, 2), np.float32),
    ("log_normal_", X, 1.0, 0.5, None, stats.lognorm(0.5, scale=np.e), np.float32),
    ("exponential_", X, 4.0, None, stats.expon(scale=0.25), np.float32),
    ("geometric_", X, 0.3, None, stats.geom(0.3), np.float32),
    ("cauchy_", X, 1.0, 2.0, None, stats.cauchy(1, 2), np.float32),
    ("bernoulli", X + 0.2, None, stats.bernoulli(0.2), np.float32),
    ("bernoulli_", X, 0.7, None, stats.bernoulli(0.7), np.float32),
)
@pytest.mark.parametrize(("opset", "dynamic"), [(9, False), (17, True)])
def test_distributions(row, opset, dynamic):
    *call, distribution, dtype = row
    sample = drawn(*call, opset=opset, dynamic=dynamic)
    assert (list(sample.shape), sample.dtype) == (SHAPE, dtype)
    marks = distribution.ppf(np.linspace(0.01, 0.99, 25))
    np.testing.assert_allclose((sample.reshape(-1, 1) <= marks).mean(0), distribution.cdf(marks), atol=0.015)


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial(replacement):
    sample = drawn("multinomial", WEIGHTS, 3, replacement, None)
    np.testing.assert_allclose(np.bincount(sample[:, 0]) / len(sample), WEIGHTS[0] / 8, atol=0.015)
    assert (np.sort(sample) == [0, 2, 3]).all() != replacement


def test_randperm():
    order = drawn("randperm", 50, *OPTIONS).tolist()
    assert order != sorted(order) == list(range(50))


def test_integers_need_an_upper_bound():
    with pytest.raises(UnsupportedError, match="upper bound"):
        drawn("random_", X, 3, None, None)
