import numpy as np
import pytest
import torch
from cases import FLOATS, INF, agrees, rand, randn, table
from hypothesis import assume, given
from hypothesis import strategies as st

X1, X2, X3 = randn(2, 3, 11), randn(2, 3, 7, 10), randn(2, 2, 5, 6, 7)


@table(
    ("avg_pool1d", X1, [3], [2], [1], True, True),
    ("avg_pool1d", X1[0], [4], [], [0], True, False),
    ("avg_pool2d", X2, [3, 2], [2, 3], [1, 1], True, True, None),
    ("avg_pool2d", X2, [3], [2], [1], True, False, None),
    ("avg_pool2d", X2, [2, 3], [2, 2], [1, 0], True, True, 5),
    ("avg_pool2d", X2[0], [3, 3], [1, 1], [1, 1], False, True, None),
    ("avg_pool3d", X3, [2, 3, 2], [2, 2, 3], [1, 1, 0], True, True, None),
    ("max_pool1d", X1, [3], [2], [1], [1], True),
    ("max_pool2d", X2, [2, 2], [2, 2], [1, 1], [1, 1], True),
    ("max_pool2d", X2, [3, 2], [2, 3], [1, 0], [2, 2], True),
    ("max_pool1d_with_indices", X1[0], [3], [3], [0], [2], True),
    ("max_pool2d_with_indices", X2, [3, 2], [2, 3], [1, 1], [1, 1], True),
    ("max_pool2d_with_indices", np.round(X2), [3, 3], [], [0, 0], [1, 1], False),
    ("max_pool3d_with_indices", X3, [2, 3, 2], [2, 2, 3], [0, 1, 0], [1, 1, 1], True),
    *((f"adaptive_{kind}_pool1d", X1, [size]) for kind in ("avg", "max") for size in (1, 4, 11, 20)),
    *((f"adaptive_{kind}_pool2d", X2, size) for kind in ("avg", "max") for size in ([1, 1], [3, 5], [7, 3], [9, 1])),
    *((f"adaptive_{kind}_pool3d", X3[0], [2, 3, 4]) for kind in ("avg", "max")),
    ("adaptive_avg_pool2d", np.where(X2 > 1.8, np.float32(INF), X2), [3, 4]),
    ("adaptive_max_pool2d", np.round(X2), [3, 4]),
)
def test_pools(row):
    agrees(*row)


@pytest.mark.parametrize("name", ["adaptive_avg_pool2d", "adaptive_max_pool2d"])
def test_float_types(name):
    agrees(name, X2, [3, 5], dtypes=FLOATS, opsets=[17])


@pytest.mark.parametrize("x", [X2, X2[0], X3], ids=["2d", "unbatched", "3d"])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_unpool(x, ceil_mode):
    n = 3 if x.ndim == 5 else 2
    pool = getattr(torch.nn.functional, f"max_pool{n}d")
    values, indices = (it.numpy() for it in pool(torch.tensor(x), 2, ceil_mode=ceil_mode, return_indices=True))
    window = ([2] * 3, [0] * 3) if n == 3 else ()
    agrees(f"max_unpool{n}d", values, indices, list(x.shape[-n:]), *window, dtypes=FLOATS)


@pytest.mark.parametrize(
    ("size", "operators"), [([1, 1], {"ReduceMean"}), ([7, 5], {"AveragePool"}), ([7, 10], {"Identity"})]
)
def test_static_sizes_take_the_short_form(size, operators):
    (report,) = agrees("adaptive_avg_pool2d", X2, size, opsets=[13], dynamic=[False])
    assert set(report.rewrites[0].replacement) == operators - {"Identity"}


@given(st.integers(1, 9), st.integers(1, 5), st.integers(1, 4), st.integers(0, 2), st.booleans(), st.booleans())
def test_any_window(size, kernel, stride, pad, ceil_mode, count_pads):
    assume(pad <= kernel // 2 and size + 2 * pad >= kernel)
    x, window = randn(2, 2, size), ([kernel], [stride], [pad])
    agrees("avg_pool1d", x, *window, ceil_mode, count_pads, opsets=[11])
    agrees("max_pool1d_with_indices", x, *window, [1], ceil_mode, opsets=[11])


@given(st.integers(1, 24), st.integers(1, 24))
def test_any_adaptive_size(size, count):
    agrees("adaptive_avg_pool1d", randn(2, 2, size), [count], opsets=[13])
    agrees("adaptive_max_pool1d", randn(2, 2, size), [count], opsets=[13])


@table(
    ("fractional_max_pool2d", randn(2, 3, 9, 11), [2, 3], [4, 6], rand(2, 3, 2)),
    ("fractional_max_pool2d", randn(3, 9, 11), [3, 3], [1, 5], rand(1, 3, 2)),
    ("fractional_max_pool3d", randn(2, 2, 6, 7, 8), [2, 3, 2], [3, 2, 5], rand(2, 2, 3)),
)
def test_fractional_max_pool(row):
    agrees(*row, opsets=[11, 17])


def test_fractional_max_pool_of_an_empty_batch():
    agrees("fractional_max_pool2d", randn(0, 3, 9, 11), [3, 3], [2, 5], rand(0, 3, 2), dynamic=[False])


def test_unpooling_to_a_smaller_plane():
    """A padded pool of stride 1 has more windows than its input has elements."""
    values, indices = torch.nn.functional.max_pool2d(torch.tensor(randn(2, 3, 4, 5)), 2, 1, 1, return_indices=True)
    agrees("max_unpool2d", values.numpy(), indices.numpy(), [4, 5], opsets=[9, 17])
