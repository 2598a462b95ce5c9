"""The lowered forms against ONNX Runtime's own kernels."""

import numpy as np
import pytest
from cases import rand, randn

from rewriter.testing import check_rule


def lowers(operator, *arguments, opset=20, **attributes):
    for report in check_rule(operator, *arguments, attributes=attributes, forbid=[operator], opsets=[opset]):
        assert operator not in report.rewrites[0].replacement


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(mode, padding_mode):
    lowers("GridSample", randn(2, 5, 4, 6), randn(2, 3, 7, 2), mode=mode, padding_mode=padding_mode)


def test_grid_sample_in_other_spellings():
    lowers("GridSample", randn(2, 1, 4, 6), randn(2, 3, 7, 2), opset=16, mode="bicubic", align_corners=1)
    lowers("GridSample", randn(2, 2, 3, 4, 6), randn(2, 3, 2, 4, 3))


@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(align_corners):
    lowers("AffineGrid", randn(2, 2, 3), [2, 3, 1, 5], align_corners=align_corners)
    lowers("AffineGrid", randn(2, 3, 4), [2, 3, 2, 4, 5], align_corners=align_corners)


def test_deform_conv():
    x, weight = randn(2, 4, 6, 7), randn(6, 2, 2, 3)
    lowers("DeformConv", x, randn(3, 4, 2, 3), randn(2, 12, 5, 5), kernel_shape=[2, 3])
    settings = {"kernel_shape": [2, 3], "group": 2, "offset_group": 2, "pads": [1, 0, 0, 2], "strides": [2, 1]}
    lowers("DeformConv", x, weight, randn(2, 24, 3, 7), randn(6), rand(2, 12, 3, 7), **settings)


def test_col2im():
    lowers("Col2Im", randn(2, 12, 15), [6, 5], [2, 3], pads=[1, 0, 0, 2], strides=[2, 1])
    lowers("Col2Im", randn(1, 8, 12), [3, 4, 4], [2, 2, 2], strides=[1, 2, 1])


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"nearest_mode": "ceil", "coordinate_transformation_mode": "asymmetric"},
        {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"},
        {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "coordinate_transformation_mode": "align_corners"},
        {"mode": "cubic", "exclude_outside": 1},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ],
    ids=str,
)
def test_resize(attributes):
    x = randn(2, 3, 9, 7)
    lowers("Resize", x, None, None, [4, 12], axes=[2, 3], **attributes)
    lowers("Resize", x, None, [np.float32(it) for it in (1, 1, 0.6, 1.7)], **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_cropping_resize(mode):
    roi, crop = [np.float32(it) for it in (0.1, -0.2, 0.9, 1.1)], "tf_crop_and_resize"
    lowers("Resize", randn(4, 5), roi, None, [9, 6], coordinate_transformation_mode=crop, mode=mode)
