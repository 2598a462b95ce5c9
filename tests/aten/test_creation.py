import numpy as np
import pytest
from cases import agrees, complexes, ints, randn, table

from rewriter import UnsupportedError

X, PLACEMENT = randn(2, 3), (None, "cpu", False)


@table(
    ("zeros", [2, 3], None),
    ("ones", [2], np.complex64),
    ("full", [2, 3], 7, None),
    ("full", [2], True, None),
    ("full", [2], 2.5, np.int32),
    ("new_full", X, [4], 3, None),
    ("new_ones", ints(2), [], None),
    ("scalar_tensor", 3, None),
    ("arange", 5, None),
    ("arange", 2, 9, np.float16),
    ("arange", 9, -2, -3, None),
    ("arange", 0.1, 1, 0.3, None),
    ("arange", np.array(2), np.array(11), np.array(4), None),
    ("linspace", -1, 2.5, 7, None),
    ("linspace", 4.3, -3, 1, np.float64),
    ("linspace", 0, 10, 4, np.int64),
    ("logspace", 0, 2, 5, 2.0, None),
    ("eye", 3, None),
    ("eye", 2, 4, np.bool_),
    ("tril_indices", 3, 4, -1, np.int64),
    ("triu_indices", 4, 3, 1, np.int32),
    *((f"{name}_window", 8, None) for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")),
    ("hann_window", 1, True, None),
    ("hamming_window", 7, False, 0.6, 0.3, np.float64),
    ("kaiser_window", 9, False, 30.0, np.float64),
)
def test_factories(row):
    agrees(*row, *PLACEMENT, opsets=[9, 17], dynamic=[False])


@table(
    ("zeros_like", complexes(2, 3), None, *PLACEMENT, None),
    ("full_like", X, 2.5, np.int32, *PLACEMENT, None),
    ("fill", X, randn()),
    ("copy", X, ints(3), False),
    ("one_hot", ints(2, 3), 6),
    ("one_hot", ints(2, 3), -1),
)
def test_shaped_like_another(row):
    agrees(*row, opsets=[9, 17])


@table(("arange", np.array(5)), ("eye", np.array(3)), ("hann_window", np.array(6)), ("linspace", 0, 1, np.array(4)))
def test_sizes_known_only_at_run_time(row):
    agrees(*row, None, *PLACEMENT, opsets=[11], dynamic=[False])


def test_uninitialised_memory_is_zeros():
    agrees("empty_like", X, expected=np.zeros_like)


def test_a_range_needs_an_end():
    with pytest.raises(UnsupportedError, match="takes an end"):
        agrees("arange", None, *PLACEMENT, expected=None)
