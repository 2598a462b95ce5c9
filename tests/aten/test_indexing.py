import numpy as np
import pytest
import torch
from cases import FLOATS, INF, NAN, agrees, bools, complexes, ints, randn, table
from hypothesis import given
from hypothesis import strategies as st

from rewriter import UnsupportedError

X, Z = randn(3, 4, 5), complexes(3, 4, 5)
ROWS, PAIRS, REPEATS = np.array([2, -3]), np.array([[0], [-1]]), np.array([1, 0, 1, 1])
SUBSCRIPTS = [
    [ROWS],
    [None, PAIRS, ROWS],
    [ROWS, None, PAIRS],
    [None, np.array(1)],
    [bools(3, 4)],
    [None, bools(4, 5)],
    [np.array([True, False, True]), None, ROWS],
    [np.array(True), ROWS],
]


@pytest.mark.parametrize("indices", SUBSCRIPTS)
def test_advanced_indexing(indices):
    agrees("index", Z, indices, opsets=[9, 17])
    shape = X[tuple(slice(None) if it is None else it for it in indices)].shape
    agrees("index_put", X, indices, randn(*shape), False, opsets=[9, 17])
    agrees("index_put", X, indices, randn(), False, opsets=[13])
    agrees("index_put", X, indices, randn(1, shape[-1]), True, opsets=[11, 17])


def test_a_mask_that_selects_nothing():
    agrees("index_put", X, [np.zeros((3, 4), bool)], randn(5), True, opsets=[11, 17])
    agrees("masked_scatter", X, np.zeros(5, bool), randn(4))


def test_a_mask_excuses_indices_that_are_out_of_range():
    indices, mask = [np.array([[2], [7]]), np.array([0, -1, -9])], np.array([[1, 1, 0], [0, 0, 0]], bool)[..., None]
    agrees("_unsafe_masked_index", X, mask, indices, 1.5, opsets=[11, 17])
    agrees("_unsafe_masked_index_put_accumulate", X, mask, indices, randn(2, 3, 5), opsets=[11, 17])


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "max", "min"])
def test_segments(reduce):
    lengths = np.array([[1, 0, 3], [4, 0, 0], [1, 2, 1]])
    agrees("segment_reduce", X, reduce, lengths, None, None, 1, False, None, opsets=[11])
    agrees("segment_reduce", X, reduce, None, None, np.array([0, 0, 2, 3]), 0, False, 0.5, opsets=[18])


def test_an_embedding_whose_padding_index_is_computed():
    agrees("embedding", X[0], REPEATS, np.array(2), False, False, opsets=[11])


def test_bools_that_accumulate():
    agrees("index_put", bools(4), [REPEATS], bools(4, seed=1), True)


def test_old_spellings():
    agrees("index", X, ROWS, PAIRS, expected=lambda x, a, b: x[a, b])
    agrees("index_put", X[0, 0], REPEATS, randn(4), True, expected=None)
    agrees("index_fill", X, ROWS, 2.0, attributes={"dim": 1})


@table(
    ("index_select", Z, 1, REPEATS),
    ("index_select", X, -1, np.array(2)),
    ("take", X, PAIRS),
    ("gather", Z, 1, ints(2, 6, 4, high=4), False),
    ("take_along_dim", X, ints(1, 2, 5, high=4), 1),
    ("masked_select", X, bools(4, 1)),
    ("nonzero", np.round(Z)),
    ("nonzero_static", bools(3, 4), 20, -7),
    ("embedding", X[0], ints(2, 3, high=4), -1, False, False),
    ("scatter", Z, 1, np.array([[[1, 0], [2, 3]]]), Z),
    ("scatter", X, -1, ints(2, 3, 2), 1.5),
    ("put", X, PAIRS, randn(2), False),
    ("masked_scatter", X, bools(4, 5), randn(70)),
    ("index_copy", Z, 1, np.array([3, 0]), Z[:, :2]),
    ("select_scatter", X, randn(3, 5), 1, -1),
    ("slice_scatter", X, randn(3, 2, 5), 1, -3, -1, 1),
    ("slice_scatter", X, randn(3, 4, 2), 2, 1, None, 2),
)
def test_reads_and_writes(row):
    agrees(*row, opsets=[9, 17])


@table(
    ("scatter_add", Z, 1, ints(2, 4, 5, high=4), Z),
    ("index_add", X, 1, REPEATS, X, 0.5),
    ("put", X, REPEATS, randn(4), True),
)
def test_sums(row):
    agrees(*row, opsets=[11, 16])


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize("include_self", [False, True])
def test_reductions(reduce, include_self):
    src, index = randn(3, 7, 5), ints(3, 6, 4, high=3)
    src[0, 1, 2], src[1, 2, 3] = NAN, -INF
    agrees("scatter_reduce", X, 1, index, src, reduce, include_self, opsets=[11, 18])
    whole = ints(3, 4, 5, low=-9, high=9)
    agrees("scatter_reduce", whole, -2, index[:, :4], whole - 1, reduce, include_self, opsets=[13], dynamic=[False])
    if reduce != "sum":
        agrees("index_reduce", X, 1, REPEATS, src[:, :4], reduce, include_self, opsets=[17])


def test_float_types():
    agrees("scatter_reduce", X, 0, ints(3, 4, 5, high=3), X, "mean", False, dtypes=FLOATS, opsets=[13, 18])


@given(st.integers(1, 6), st.integers(0, 40))
def test_any_number_of_updates(places, count):
    agrees("index_add", ints(places, 2), 0, ints(count, high=places), ints(count, 2, high=99), 1, opsets=[11])


def first_result(*arguments):
    tensors = [torch.tensor(it) if isinstance(it, np.ndarray) else it for it in arguments]
    return torch.embedding_bag(*tensors)[0].numpy()


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize(("include_last", "padding"), [(False, None), (True, -5)])
def test_embedding_bag(mode, include_last, padding):
    ids, offsets = np.array([1, 1, 4, 2, 0, 5, 3, 1, 3]), np.array([0, 2, 2, 7, 9])
    arguments = randn(6, 3), ids, offsets, False, mode, False, None if mode else randn(9), include_last, padding
    agrees("embedding_bag", *arguments, expected=first_result, opsets=[9, 18])


@table(
    ("embedding_bag", X[0], REPEATS, np.array([0, 2]), "no value for output"),
    ("index", X, [ROWS] * 4, "indices for 4 axes"),
    ("scatter_reduce", X, 0, ints(1, 1, 1, high=3), X, "median", "'median' is not known"),
)
def test_refusals(row):
    with pytest.raises(UnsupportedError, match=row[-1]):
        agrees(*row[:-1], expected=None, outputs=2 if row[0] == "embedding_bag" else 1)
