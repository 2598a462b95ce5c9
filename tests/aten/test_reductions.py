import numpy as np
import pytest
from cases import FLOATS, INF, NAN, agrees, bools, complexes, ints, rand, randn, table
from hypothesis import given
from hypothesis import strategies as st

from rewriter import UnsupportedError
from rewriter.testing import check_rule

X, Z, N, B = randn(2, 5, 4), complexes(2, 5, 4), ints(2, 5, 4, low=-3, high=4), bools(2, 5, 4)
SCALAR, EMPTY = randn(), randn(2, 0, 3)
HOLES = np.float32([[1, NAN, 2, NAN], [-INF, -INF, -INF, -INF], [INF, 0, NAN, 3], [2, 2, INF, INF], [3, -1, 3, -1]])
POSITIONS = np.cumsum(rand(5))


@table(
    ("sum", X, None),
    ("sum", N, np.float32),
    ("sum", B, [1], True, None),
    ("sum", Z, [], False, None),
    ("sum", SCALAR, [0], True, None),
    ("sum", EMPTY, [1], False, None),
    ("mean", X, [0, -1], True, np.float64),
    ("mean", Z, None),
    ("mean", EMPTY, [1], False, None),
    ("nansum", HOLES, [1], False, None),
    ("nanmean", HOLES, [0], True, None),
    ("prod", X, 1, True, None),
    ("prod", Z, -1, False, None),
    ("prod", np.array([3**19, 3**20]), None),
    ("logsumexp", HOLES, [1], False),
    ("logsumexp", X * 100, [0, 2], True),
    ("amax", HOLES, [1], False),
    ("amin", N, [], True),
    ("aminmax", X, None, False),
    ("max", HOLES, 1, False),
    ("min", HOLES, 1, True),
    ("max", B, 1, False),
    ("min", SCALAR, 0, False),
    ("max", X),
    ("argmax", N, None, True),
    ("argmin", HOLES, 0, False),
    ("all", N.astype(np.uint8), 1, False),
    ("all", EMPTY),
    ("any", X, [], False),
    ("any", B, [0, 2], True),
    ("count_nonzero", N, [0, 1]),
    ("count_nonzero", HOLES, None),
    ("allclose", X, X + np.float32(1e-7), 1e-5, 1e-6, False),
    ("var", X, True),
    ("var", X, [1], False, True),
    ("var", Z, None, 2.5, False),
    ("std", X + 1000, [0, 2], None, False),
    ("var_mean", X, [1], 7, False),
    ("std_mean", X, False),
    ("cov", X[0], 1, None, None),
    ("cov", X[0], 2, ints(4, low=1), rand(4)),
    ("cov", N[0, 0], 0, None, None),
    ("corrcoef", X[0]),
    ("cov", X[0, :1], 1, None, None),
    ("diff", X, 2, 1, X[:, :1], X[:, 2:]),
    ("diff", B, 1, -1, None, None),
    ("trapezoid", X, POSITIONS, 1),
    ("trapezoid", N, 0.5, -1),
    ("cumulative_trapezoid", X, X[0], 1),
    ("gradient", X, None, None, 1),
    ("gradient", X, 0.5, [1, 2], 2),
    ("gradient", X, [0.5, 2.0], [2, 1], 1),
    ("gradient", X, [POSITIONS], [1], 2),
    ("gradient", N, [1, 2], 1),
)
def test_reductions(row):
    agrees(*row, opsets=[9, 18])


@table(
    ("cumsum", B, 1, None),
    ("cumsum", Z, -1, None),
    ("cumsum", N, 0, np.float32),
    ("cumprod", N.astype(np.float32), 1, None),
    ("cumprod", N, 1, None),
    ("cumprod", Z, 1, None),
    ("cumprod", np.float32([2, 0, 1e30, 1e30, 1e30]), 0, None),
    ("cumprod", SCALAR, 0, None),
    ("cummax", HOLES, 1),
    ("cummin", HOLES, 0),
    ("cummax", N, 1),
    ("cummin", B, 1),
    ("cummax", SCALAR, 0),
    ("logcumsumexp", HOLES, 1),
    ("logcumsumexp", X * 100, 1),
)
def test_scans(row):
    agrees(*row, opsets=[9, 17])


@table(("mean", X, [1], False, None), ("std", X, True), ("cumprod", X, 1, None), ("max", X, 1, False))
def test_float_types(row):
    agrees(*row, dtypes=FLOATS, opsets=[13])


def test_float16_mean_does_not_overflow():
    agrees("mean", np.full((2, 70000), 2, np.float16), [1], False, None, opsets=[13])


def test_a_long_sum_does_not_drift():
    agrees("var", randn(2000, 2000) + 5, True, opsets=[13], dynamic=[False])


def test_a_static_scan_needs_no_loop():
    (report,) = agrees("cumprod", rand(2, 64), 1, None, opsets=[11], dynamic=[False])
    assert "Loop" not in report.rewrites[0].replacement


def test_a_dynamic_scan_can_do_without_a_loop():
    agrees("cumprod", X, 1, None, opsets=[13], dynamic=[True], forbid=["Loop"])


def test_equal():
    for other in (X, -X, X[0], X[:1]):
        agrees("equal", X, other, opsets=[13], dynamic=[False])
    with pytest.raises(UnsupportedError, match="static size"):
        check_rule("equal", X, X, dynamic=[True])


@given(st.sampled_from(["cummax", "cummin", "logcumsumexp"]), st.integers(1, 40), st.booleans())
def test_any_length(name, length, dynamic):
    agrees(name, np.round(randn(2, length, 3)), 1, opsets=[11], dynamic=[dynamic])
