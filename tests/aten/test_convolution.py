import pytest
from cases import FLOATS, agrees, randn, table

from rewriter import UnsupportedError

X, W, B = randn(2, 4, 7, 8), randn(6, 2, 3, 2), randn(6)


@table(
    ("_convolution", X, W, B, [2, 1], [1, 0], [1, 2], False, [0, 0], 2, False, False, True, True),
    ("_convolution", X, randn(4, 3, 3, 2), B, [2, 3], [1, 0], [1, 2], True, [1, 2], 2, False, False, True),
    ("convolution", X, W, None, [1], [2], [1], False, [0], 2),
    ("conv1d", X[0, :, 0], randn(3, 4, 2)),
    ("conv2d", X, W, B, [1, 1], "valid", [1, 1], 2),
    ("conv3d", randn(2, 2, 4, 5, 6), randn(3, 2, 2, 3, 2), None, [1, 2, 1], [1, 0, 1]),
    ("conv_transpose1d", X[0, :, 0], randn(4, 2, 3), None, [2], [1], [1], 1, [2]),
    ("conv_transpose2d", X, randn(4, 3, 2, 2), B, [1, 1], [0, 1], [1, 0], 2, [2, 1]),
    ("conv_tbc", randn(7, 2, 3), randn(3, 3, 6), B, 1),
)
def test_convolutions(row):
    agrees(*row, opsets=[9, 17], dynamic=[False])


def test_same_padding_puts_the_odd_pixel_last():
    agrees("_convolution_mode", X, W, B, [1, 1], "same", [2, 3], 2, dtypes=FLOATS, opsets=[13], dynamic=[False])


def test_same_padding_needs_the_size_of_the_kernel():
    with pytest.raises(UnsupportedError, match="static size"):
        agrees("_convolution_mode", X, W, B, [1, 1], "same", [1, 1], 2, dynamic=[True])
