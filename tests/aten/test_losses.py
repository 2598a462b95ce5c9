import numpy as np
import pytest
from cases import FLOATS, INF, agrees, ints, rand, randn, table

from rewriter import UnsupportedError
from rewriter.testing import check_rule

X, Y, W, P = randn(4, 5), randn(4, 5, seed=1), rand(5), rand(4, 5)
SIGNS, CLASSES = np.sign(randn(4, 5, seed=2)), np.array([1, 0, 4, 2])
LISTS = np.array([[3, 0, -1, 1, 1], [0, 1, 2, 3, 4], [-1, 2, 2, 2, 2], [4, 4, -1, 0, 0]])
FRAMES, LABELS = np.log(rand(7, 3, 4)), np.array([[1, 1, 2], [3, 2, 0], [2, 2, 2]])
HOW = object()  # stands for each reduction


@table(
    ("l1_loss", X, Y, HOW),
    ("mse_loss", X, Y, HOW),
    ("smooth_l1_loss", X, Y, HOW, 0.7),
    ("smooth_l1_loss", X, X * (Y > 0), HOW, 0.0),
    ("huber_loss", X, Y, HOW, 1.5),
    ("binary_cross_entropy", np.round(P, 1) * (X > 0), P[::-1], W, HOW),
    ("binary_cross_entropy_with_logits", X * 30, P, W, W[::-1], HOW),
    ("kl_div", X, P * (X > 0), HOW, False),
    ("kl_div", X, Y, HOW, True),
    ("poisson_nll_loss", X, P * 4, True, True, 1e-8, HOW),
    ("poisson_nll_loss", P, P * 4, False, False, 1e-8, HOW),
    ("soft_margin_loss", X, SIGNS, HOW),
    ("hinge_embedding_loss", X, SIGNS, 0.5, HOW),
    ("margin_ranking_loss", X, Y, SIGNS, 0.5, HOW),
    ("cosine_embedding_loss", X, Y, SIGNS[:, 0], -0.2, HOW),
    ("triplet_margin_loss", X, Y, P, 1.0, 3.0, 1e-6, True, HOW),
    ("nll_loss_nd", randn(2, 5, 3, 2), ints(2, 3, 2), W, HOW, 2),
    ("nll_loss_nd", X[0], CLASSES[0, ...], None, HOW, -100),
    ("nll_loss_forward", X, CLASSES, W, HOW, 0),
    ("cross_entropy_loss", X, np.array([1, -100, 4, 2]), W, HOW, -100, 0.2),
    ("cross_entropy_loss", randn(2, 5, 3), rand(2, 5, 3), W, HOW, -100, 0.2),
    ("multi_margin_loss", X, CLASSES, 2, 0.5, W, HOW),
    ("multilabel_margin_loss_forward", X, LISTS, HOW),
    ("ctc_loss", FRAMES, LABELS, np.array([7, 5, 4]), np.array([3, 2, 3]), 0, HOW, True),
    ("ctc_loss", FRAMES, np.array([1, 1, 0, 2]), [7, 6, 3], [3, 0, 1], 3, HOW, False),
)
def test_losses(row):
    for how, opset, dtype in zip(range(3), (9, 11, 17), FLOATS[::-1]):
        dtype = np.float32 if row[0].startswith(("ctc", "multi")) else dtype  # PyTorch lacks these in float16
        agrees(*(how if it is HOW else it for it in row), opsets=[opset], dtypes=[dtype])


@table(
    *(("cdist", randn(2, 3, 5), X, p, None) for p in (0.0, 1.0, 2.0, 2.5, INF)),
    ("cdist", randn(30, 3), randn(2, 27, 3), 2.0, 1),
    ("pdist", X, 2.0),
    ("pdist", X, 0.5),
    ("dist", X, W, 3),
    ("pairwise_distance", X, Y, 1.0, 1e-3, True),
    ("cosine_similarity", X * SIGNS[:, :1].clip(0), Y, 1, 1e-8),
    ("cosine_similarity", X, Y[:, :1], 1, 1e-8),
    ("renorm", randn(3, 4, 2), 2, 1, 2.0),
)
def test_distances(row):
    agrees(*row, opsets=[9, 17])


def test_close_points_far_from_the_origin():
    points = randn(40, 3) + 1000
    exact = lambda a, b, *_: np.linalg.norm(a[:, None] - b, axis=-1)  # noqa: E731
    check_rule("cdist", points, points[::-1] + np.float32(0.01), 2.0, None, expected=exact, opsets=[13])


SCALES, ZEROS = rand(5) / 8, ints(5, dtype=np.int32)


@table(
    ("fake_quantize_per_tensor_affine", X, 0.1, 3, 0, 15),
    ("fake_quantize_per_tensor_affine", np.arange(-9, 9, dtype=np.float32) / 4, 0.5, 1, -4, 3),
    ("fake_quantize_per_tensor_affine", X, SCALES[:1], ZEROS[:1], -128, 127),
    ("fake_quantize_per_tensor_affine_cachemask", X, 0.1, 3, 0, 15),
    ("fake_quantize_per_channel_affine", X.T, SCALES, ZEROS, 0, 0, 15),
    ("fake_quantize_per_channel_affine", X, SCALES, W * 4, 1, 0, 15),
    ("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", X, SCALES[:1], ZEROS[:1], np.array([1]), 0, 15),
    ("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", X, SCALES[:1], ZEROS[:1], np.array([0]), 0, 15),
    ("_fake_quantize_learnable_per_tensor_affine", X, SCALES[:1], W[:1] * 9, 0, 15, 1.0),
    ("_fake_quantize_learnable_per_channel_affine", X, SCALES, W * 30, 1, 0, 15, 1.0),
)
def test_fake_quantisation(row):
    agrees(*row, opsets=[9, 17])


def test_an_unknown_reduction_is_refused():
    with pytest.raises(UnsupportedError, match="no reduction 3"):
        check_rule("mse_loss", X, Y, 3)
