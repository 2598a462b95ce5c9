import numpy as np
import pytest
import torch
from cases import FLOATS, INF, NAN, agrees, bools, ints, rand, randn, table
from hypothesis import given
from hypothesis import strategies as st

from rewriter import UnsupportedError, rewrite
from rewriter.testing import one_node_model
from rewriter_rules.aten.references import order

X, TIED = randn(3, 6, 5), np.round(randn(3, 7))
WILD = np.array([[1, NAN, INF, -INF, 1, NAN, 0], [3, 2, 2, INF, 2, 3, 3], [NAN, 5, 4, 4, NAN, NAN, 1]], np.float32)


@table(
    ("sort", X, 1, True),
    ("sort", WILD, True, -1, True),
    ("sort", bools(3, 7), True, 1, False),
    ("argsort", WILD, True, 1, False),
    ("argsort", X, 0, False),
    ("msort", WILD),
    ("topk", X, 2, 1, False, True),
    ("topk", randn(), 1, 0, True, True),
    ("kthvalue", X, 2, -1, False),
    ("median", X),
    ("median", WILD, 1, True),
    ("median", ints(3, 6), -1, False),
    ("nanmedian", WILD, 1, False),
    ("mode", TIED, 1, False),
    ("mode", ints(6, 3), 0, True),
    *(("quantile", X, rand(4), 1, True, how) for how in ("linear", "lower", "higher", "midpoint", "nearest")),
    ("quantile", WILD[::2], 0.3, 0, False, "lower"),
    ("quantile", X, 0.7, None, True, "linear"),
    ("nanquantile", WILD[2:], rand(3), -1, False, "linear"),
)
def test_order_statistics(row):
    agrees(*row, opsets=[11, 17])


@table(("sort", WILD, True, -1, False), ("median", X, 1, False), ("quantile", X, 0.4, 1, False, "nearest"))
def test_float_types_at_opset_9(row):
    agrees(*row, opsets=[9], dynamic=[False], dtypes=FLOATS[row[0] == "quantile" :])


def test_alignment_accepts_a_tie_but_no_repeated_or_wrong_index():
    x = np.array([2.0, 1.0, 2.0])

    def accepts(indices):
        got, want = order.same_order((np.array(indices),), (np.array([1, 0, 2]),), x, 0, False)
        return np.array_equal(got, want)

    assert accepts([1, 2, 0])
    assert not accepts([1, 0, 0])
    assert not accepts([0, 1, 2])


@table(
    ("searchsorted", np.sort(TIED), np.round(randn(3, 9)), False, False, None, None),
    ("searchsorted", TIED, WILD, True, False, "right", np.argsort(TIED)),
    ("searchsorted", np.sort(WILD), WILD, False, False, None, None),
    ("searchsorted", randn(40), X, False, True, None, None),
    ("searchsorted", np.arange(5), 2.5, False, False, None, None),
    ("bucketize", WILD, np.arange(4), False, True),
    ("isin", WILD, WILD[0], False, False),
    ("isin", ints(4, 5, high=200), ints(90, high=200), False, True),
    ("bincount", ints(20), None, 8),
    ("bincount", ints(20), randn(20), 0),
    ("histc", X, 7, 0, 0),
    ("histc", WILD, 3, 1, 4),
    ("histogram", X, 4, None, rand(3, 6, 5), True),
    ("histogram", TIED, 2, [-1.0, 1.0], None, False),
    ("histogram", TIED, np.array([-1, 0, 0.5, 1], np.float32), None, False),
    ("_unique2", TIED, True, True, True),
    ("unique_dim", ints(9, 2, high=2), 0, True, True, True),
    ("unique_consecutive", WILD, True, True, None),
    ("unique_consecutive", ints(2, 12, high=2), True, True, -1),
)
def test_searching_and_counting(row):
    agrees(*row, opsets=[11, 13, 17])


@pytest.mark.parametrize(
    ("bins", "limits", "density"),
    [([2, 3], None, True), ([3, 2], [-1.0, 1.0, 0.0, 2.0], False), ([np.float32([-1, 0, 2])] * 2, None, True)],
)
def test_histogramdd(bins, limits, density):
    points, weights = randn(4, 9, 2), rand(4, 9)
    model, feeds = one_node_model(
        "aten::histogramdd", points, bins, limits, weights, density, outputs=[None, None], dynamic=True
    )
    del model.graph.output[1]  # the list of edges
    edges = [torch.tensor(it) if isinstance(it, np.ndarray) else it for it in bins]
    want = torch.ops.aten.histogramdd(torch.tensor(points), edges, limits, torch.tensor(weights), density)[0]
    assert not rewrite(model, inputs=feeds, expected=[want.numpy()]).report.unchecked


@given(st.integers(0, 70), st.booleans())
def test_a_sequence_of_any_length(size, right):
    agrees("bucketize", ints(30, low=-1, high=22), np.sort(ints(size, high=20)), False, right, opsets=[11])


@table(
    ("quantile", X, 0.5, 0, False, "cubic", "'cubic' is not known"),
    ("searchsorted", X, X, False, False, "middle", "'middle' is not known"),
    ("histc", X.astype(np.float16), 4, 0, 0, "rounds in float16"),
)
def test_refusals(row):
    with pytest.raises(UnsupportedError, match=row[-1]):
        agrees(*row[:-1], expected=None)
