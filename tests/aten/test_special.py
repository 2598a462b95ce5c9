import numpy as np
import onnxruntime
import pytest
import scipy.special
from cases import EDGES, FLOATS, agrees, ints, rand, table

from rewriter import UnsupportedError, rewrite
from rewriter.testing import check_rule, one_node_model

X, UNIT = rand(4, 25, low=-9, high=9), rand(4, 25, low=0, high=1)
UNARY = "lgamma digamma erfc special_erfcx special_ndtr special_log_ndtr erfinv special_ndtri special_i0e special_i1e"
LIMITS = np.array([0, -1, 0.5, 3, 1e20, np.inf], np.float32)


@table(
    *((name, np.r_[EDGES, X.ravel(), UNIT.ravel()]) for name in UNARY.split()),
    *((name, X) for name in ("i0", "special_i1", "special_modified_bessel_i0", "special_modified_bessel_i1")),
    *(("polygamma", n, np.r_[X.ravel(), np.float32(0)]) for n in (0, 1, 2, 5)),
    ("lgamma", ints(2, 9, low=-3, high=9)),
    ("mvlgamma", UNIT + 2, 4),
    ("igamma", abs(X), UNIT[0] * 20),
    ("igammac", UNIT * 300, abs(X) * 30),
    ("igamma", LIMITS[:, None], LIMITS),
    ("igammac", LIMITS[:, None], LIMITS),
    ("special_zeta", UNIT * 9, X),
    ("special_zeta", ints(4, 1, low=1, high=7), np.r_[X[0], np.float32([0, -2])]),
)
def test_agrees_with_pytorch(row):
    agrees(*row, opsets=[11])


@table(("lgamma",), ("digamma",), ("special_erfcx",), ("special_ndtri",), ("i0",), ("special_i1",), ("polygamma", 2))
def test_edges_in_every_float_type(row):
    """PyTorch's Bessel functions overflow early and are NaN at infinity, so here only SciPy judges."""
    with np.errstate(over="ignore"):
        check_rule(*row, np.r_[EDGES, X.ravel(), UNIT.ravel()], dtypes=FLOATS, opsets=[17], dynamic=[False])


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-6), (np.float64, 1e-9)])
@table(
    ("erfc", scipy.special.erfc, np.linspace(0, 9, 99)),
    ("special_ndtr", scipy.special.ndtr, np.linspace(-12, 0, 99)),
    ("special_log_ndtr", scipy.special.log_ndtr, np.r_[-np.logspace(0, 18), np.linspace(0, 12)]),
    ("special_ndtri", scipy.special.ndtri, np.logspace(-44, -1, 99)),
    ("erfinv", scipy.special.erfinv, np.r_[np.logspace(-30, -1), 1 - np.logspace(-7, -1)]),
    ("lgamma", scipy.special.gammaln, np.r_[1, 2, 1.0001, 1.9999, np.logspace(-30, 30), -np.logspace(-30, -1)]),
    ("special_i1e", scipy.special.i1e, np.logspace(-30, 30, 99)),
)
def test_tails_and_zeros_are_relatively_exact(row, dtype, rtol):
    operator, truth, x = row
    model, feeds = one_node_model(f"aten::{operator}", x.astype(dtype), opset=13)
    (y,) = onnxruntime.InferenceSession(rewrite(model, inputs=feeds).model.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(y, truth(x.astype(dtype).astype(np.float64)), rtol)


def test_incomplete_gamma_for_large_shapes():
    a = np.logspace(2, 9, 15)[:, None]
    agrees("igamma", a, a + np.sqrt(a) * np.linspace(-2, 2, 5), opsets=[17], dynamic=[False])


@table(("polygamma", "order 31", 31, X), ("mvlgamma", "dimension is 0", X, 0))
def test_refusals(row):
    operator, reason, *arguments = row
    with pytest.raises(UnsupportedError, match=reason):
        check_rule(operator, *arguments)
