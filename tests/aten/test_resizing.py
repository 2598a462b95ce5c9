import numpy as np
import pytest
import torch
from cases import FLOATS, agrees, ints, randn, table
from hypothesis import assume, given
from hypothesis import strategies as st

from rewriter import UnsupportedError

X1, X2, X3 = randn(2, 3, 11), randn(2, 3, 7, 10), randn(2, 2, 3, 4, 5)
SMOOTH = ["upsample_bilinear2d", "upsample_bicubic2d"] + [f"_upsample_{it}2d_aa" for it in ("bilinear", "bicubic")]


@table(
    ("upsample_nearest1d", X1, [4], None),
    ("upsample_nearest1d", X1, None, [1.7]),
    ("upsample_nearest2d", X2, None, [2.0, 3.0]),
    ("upsample_nearest2d", X2, [10, 6], 1.5, 0.65),
    ("upsample_nearest2d", ints(2, 3, 4, 5, dtype=np.uint8), [9, 7]),
    ("upsample_nearest3d", X3, [4, 4, 3], None),
    ("_upsample_nearest_exact1d", X1, None, [0.6]),
    ("_upsample_nearest_exact2d", X2, [14, 30], None),
    ("_upsample_nearest_exact3d", X3, [5, 3, 8], None),
    ("upsample_linear1d", X1, [1], False, None),
    ("upsample_linear1d", X1, None, True, [1.7]),
    ("upsample_trilinear3d", X3, [4, 3, 9], False, None),
    ("upsample_trilinear3d", X3, None, False, [1.2, 1.7, 0.5]),
    *((name, X2, [4, 13], align, None) for name in SMOOTH for align in (False, True)),
    *((name, X2, None, False, scales) for name in SMOOTH for scales in ([0.5, 2.0], [1.1, 0.45])),
    ("_upsample_lanczos2d_aa", X2, [4, 13], False, None),
)
def test_resizes(row):
    agrees(*row, opsets=[9, 18])


@pytest.mark.parametrize("name", ["upsample_bilinear2d", "upsample_bicubic2d"])
def test_float_types(name):
    agrees(name, X2, [4, 13], False, None, dtypes=FLOATS, opsets=[11], dynamic=[False])


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("align_corners", [False, True])
def test_rounded_positions_in_a_long_axis_pass_the_check(name, align_corners):
    agrees(name, randn(1, 1, 3, 1900), [4, 1333], align_corners, None, expected=None, opsets=[9, 18], dynamic=[False])


def test_a_scale_means_what_was_written():
    def expected(x, *_):
        return torch.nn.functional.interpolate(torch.tensor(x), scale_factor=0.7).numpy()

    agrees("upsample_nearest1d", X2[0], None, [float(np.float32(0.7))], expected=expected, opsets=[13])


def test_common_resizes_take_one_node():
    for row in (("upsample_nearest2d", X2, None, [2.0, 2.0]), ("upsample_bilinear2d", X2, None, False, [2.0, 2.0])):
        assert all(set(report.rewrites[0].replacement) == {"Resize"} for report in agrees(*row, opsets=[13]))


def test_integers_are_not_interpolated():
    with pytest.raises(UnsupportedError, match="fixed point"):
        agrees("upsample_bilinear2d", ints(1, 3, 4, 5, dtype=np.uint8), [9, 7], False, None)


@given(
    st.sampled_from(["upsample_nearest2d", "_upsample_nearest_exact2d", *SMOOTH]),
    st.integers(1, 90),
    st.sampled_from([0.3, 0.6, 1.01, 1.1, 1.5, 2.05, 3.0]),
    st.booleans(),
    st.booleans(),
)
def test_any_scale(name, size, scale, by_size, align_corners):
    assume(size * scale >= 1)  # the width stays above 1, where antialiasing in PyTorch repeats the first row
    sizes, scales = ([int(size * scale), int(7 * scale)], None) if by_size else (None, [scale, scale])
    options = [] if "nearest" in name else [align_corners]
    agrees(name, randn(1, 2, size, 7), sizes, *options, scales, opsets=[13], dynamic=[False])
