import numpy as np
import pytest
import torch
import torchvision  # noqa: F401 (registers deform_conv2d)
from cases import FLOATS, agrees, rand, randn, table

from rewriter import UnsupportedError

IMAGE, VOLUME = randn(2, 3, 5, 6), randn(2, 5, 3, 4, 5)
GRID, GRID3 = randn(2, 4, 7, 2) * 1.5, randn(2, 3, 2, 4, 3) * 1.5


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", [0, 1, 2])
@pytest.mark.parametrize("mode", [0, 1, 2])
def test_every_mode(mode, padding, align_corners):
    ties = np.round(GRID * 8) / 8
    agrees("grid_sampler", IMAGE, ties, mode, padding, align_corners, opsets=[11, 16], dynamic=[False])
    agrees("grid_sampler_2d", IMAGE[:, :, :1], GRID, mode, padding, align_corners, opsets=[13], dynamic=[True])
    if mode < 2:
        agrees("grid_sampler_3d", VOLUME, GRID3, mode, padding, align_corners, opsets=[17, 20], dynamic=[False])


@pytest.mark.parametrize("mode", [0, 1])
def test_float_types(mode):
    agrees(
        "grid_sampler", IMAGE, np.round(GRID * 8) / 8, mode, 2, True, dtypes=FLOATS, opsets=[11, 20], dynamic=[False]
    )


def test_an_infinite_pixel_stays_out_of_the_padding():
    image = np.where(IMAGE > 1, np.float32(np.inf), IMAGE)
    agrees("grid_sampler", image, GRID, 0, 0, False, opsets=[13], dynamic=[False])


def test_a_nan_position_is_no_index():
    grid = np.where(GRID > 2, np.float32(np.nan), GRID)
    agrees("grid_sampler", IMAGE, grid, 0, 0, False, opsets=[11], dynamic=[False])


def test_old_files_align_corners():
    def sampled(x, grid, *_):
        return torch.grid_sampler(torch.tensor(x), torch.tensor(grid), 0, 0, True).numpy()

    def generated(theta, size):
        return torch.affine_grid_generator(torch.tensor(theta), size, True).numpy()

    agrees("grid_sampler", IMAGE, GRID, 0, 0, expected=sampled, opsets=[9])
    agrees("affine_grid_generator", randn(2, 2, 3), [2, 3, 4, 5], expected=generated, opsets=[9])


@table(
    *(("affine_grid_generator", randn(2, 2, 3), [2, 3, rows, 5], align) for rows in (1, 4) for align in (False, True)),
    ("affine_grid_generator", randn(2, 3, 4), [2, 1, 3, 4, 5], False),
)
def test_affine_grid(row):
    agrees(*row, opsets=[11, 20])


@pytest.mark.parametrize("name", ["deform_conv2d", "torchvision::deform_conv2d"])
@pytest.mark.parametrize(("groups", "offset_groups", "use_mask"), [(1, 1, True), (2, 3, True), (3, 2, False)])
def test_deformable_convolution(name, groups, offset_groups, use_mask):
    tensors = randn(2, 6, 7, 8), randn(6, 6 // groups, 3, 2), randn(2, 12 * offset_groups, 4, 6) * 2
    mask = rand(2, 6 * offset_groups, 4, 6) if use_mask else randn(2, 1)
    settings = 2, 1, 1, 0, 1, 2, groups, offset_groups, use_mask
    agrees(name, *tensors, mask, randn(6), *settings, opsets=[11, 19] if "::" in name else [9], dynamic=[False])


def test_cubic_volumes_are_refused():
    with pytest.raises(UnsupportedError, match="no mode 2"):
        agrees("grid_sampler", VOLUME, GRID3, 2, 0, False, expected=None)
