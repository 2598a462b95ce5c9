import numpy as np
from cases import FLOATS, agrees, bools, complexes, ints, randn, table
from hypothesis import assume, given
from hypothesis import strategies as st


@table(
    ("im2col", randn(2, 3, 7, 8), [3, 2], [1, 2], [1, 0], [2, 1]),
    ("im2col", randn(3, 7, 8), [2, 2], [1, 1], [0, 0], [2, 3]),
    ("col2im", randn(2, 18, 24), [7, 8], [3, 2], [1, 2], [1, 0], [2, 1]),
    ("col2im", randn(8, 9), [7, 8], [2, 2], [1, 1], [0, 0], [2, 3]),
    ("pixel_shuffle", randn(2, 8, 3, 4), 2),
    ("pixel_shuffle", ints(2, 2, 9, 3, 4), 3),
    ("pixel_shuffle", complexes(4, 3, 2), 2),
    ("pixel_unshuffle", randn(2, 3, 4, 6), 2),
    ("pixel_unshuffle", bools(2, 3, 6), 3),
)
def test_patches(row):
    agrees(*row, opsets=[9, 13, 18])


def test_fold_in_each_float_type():
    agrees("col2im", randn(2, 9, 20), [4, 5], [3, 3], [1, 1], [1, 1], [1, 1], dtypes=FLOATS, dynamic=[False])


def test_an_infinity_folds_into_one_pixel():
    x = randn(1, 9, 20)
    x[0, 4, 7] = np.inf
    agrees("col2im", x, [4, 5], [3, 3], [1, 1], [1, 1], [1, 1], opsets=[13], dynamic=[False])


@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 3), st.integers(0, 3), st.integers(1, 4))
def test_any_window(size, kernel, dilation, pad, stride):
    blocks = (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
    assume(blocks > 0 and pad < size)
    window = [kernel, 2], [dilation, 1], [pad, 0], [stride, 1]
    agrees("im2col", randn(2, 2, size, 3), *window, opsets=[13], dynamic=[False])
    agrees("col2im", randn(2, 4 * kernel, 2 * blocks), [size, 3], *window, opsets=[13], dynamic=[False])
