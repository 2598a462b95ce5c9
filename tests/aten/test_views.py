import numpy as np
import pytest
from cases import agrees, bools, complexes, ints, randn, table

from rewriter import UnsupportedError

X, Z, SCALAR, EMPTY = randn(2, 3, 4), complexes(2, 3, 4), randn(), randn(2, 0, 4)


@table(
    ("size", Z, -1),
    ("numel", X),
    ("to", X * 3, np.int32, False, False, None),
    ("to", Z, np.float64, False, False, None),
    ("to", ints(3), np.complex64, False, False, None),
    ("to", X, "cpu", np.bool_, False, False, None),
    ("to", bools(3), X, False, False, None),
    ("type_as", ints(3), Z),
    ("clone", Z, None),
    ("view", Z, [4, -1]),
    ("reshape_as", X, complexes(6, 4)),
    ("flatten", X, 1, -1),
    ("flatten", SCALAR, 0, -1),
    ("unflatten", X, -1, [-1, 2]),
    ("unsqueeze", X, -2),
    *((f"atleast_{n}d", x) for n, x in [(1, SCALAR), (2, X[0, 0]), (3, X[0, 0]), (3, Z[0]), (2, X)]),
    ("permute", Z, [-1, 0, 1]),
    ("transpose", X, 0, -1),
    ("t", X[0]),
    ("mH", Z),
    ("movedim", X, [0, -1], [1, 0]),
    ("expand", X[:, :1], [5, -1, 3, -1], False),
    ("expand_as", X[0, :1], Z),
    ("sum_to_size", X, [1, 4]),
    ("slice", Z, -1, 1, 2**63 - 1, 2),
    ("slice", X, 1, None, -1, 1),
    ("select", X, 1, -1),
    ("narrow", X, 2, -3, 3),
    ("cat", [X, ints(2, 1, 4), Z], -2),
    ("stack", [X, X + 1], -1),
)
def test_views(row):
    agrees(*row, opsets=[9, 17])


@table(
    ("squeeze", X[:1, :, :1]),
    ("squeeze", X[:1, :, :1], [1, -1]),
    ("squeeze", SCALAR, 0),
    ("view", EMPTY, [0, 5]),
    ("unflatten", EMPTY, 2, [-1, 2]),
    ("cat", [randn(0), X], 2),
)
def test_static_sizes(row):
    agrees(*row, opsets=[13], dynamic=[False])


@table(("squeeze", X[:1, :, :1]), ("squeeze", X[:1, :, :1], [1, -1]), ("squeeze", X, 0))
def test_a_dynamic_size_decides_the_rank_at_run_time(row):
    agrees(*row, dynamic=[True])


@table(
    ("view", X, np.int32, "another type"),
    ("permute", X, [0, 0, 1], "no order"),
    ("unsqueeze", X, 4, "out of range"),
    ("to", X, 8, False, False, None, "no ONNX counterpart"),
)
def test_refusals(row):
    with pytest.raises(UnsupportedError, match=row[-1]):
        agrees(*row[:-1], expected=None)
