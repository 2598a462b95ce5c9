import numpy as np
import pytest
import torch
from cases import FLOATS, INF, agrees, bools, randn, table

from rewriter import UnsupportedError

NAME = "scaled_dot_product_attention"
Q, K, V = randn(2, 4, 3, 8), randn(2, 4, 5, 8), randn(2, 4, 5, 6)
BLIND = np.array([[1, 0, 1, 1, 0], [0] * 5, [0, 0, 0, 0, 1]], bool)
X, PADDING = randn(2, 5, 8), np.array([[0, 0, 0, 1, 1], [0] * 5], bool)
PROJECTIONS = randn(24, 8) / 3, randn(24), randn(8, 8), randn(8)


@table(
    (NAME, Q, K, V),
    (NAME, Q[0], K[0], V[0], None, 0.0, True),
    (NAME, Q, K[:1], V[:1], randn(2, 1, 3, 5), 0.0, False, 0.7),
    (NAME, Q, K[:, :2], V[:, :2], None, 0.0, True, None, True),
    (NAME, Q, K, V, BLIND, 0.0, False, None, False),
    (NAME, Q, K, V, np.where(BLIND, randn(3, 5), np.float32(-INF)), 0.0, False, None, False),
    ("_native_multi_head_attention", X, X, X, 8, 2, *PROJECTIONS, None, True, False),
    ("_native_multi_head_attention", X, X + 1, -X, 8, 4, *PROJECTIONS, PADDING, True, True, 1),
    ("_native_multi_head_attention", X, X, X, 8, 2, *PROJECTIONS, ~np.tri(5, dtype=bool), True, True, 0),
)
def test_attention(row):
    agrees(*row, opsets=[9, 17])


def test_flash_attention():
    def expected(*arguments):
        return torch.nn.functional.scaled_dot_product_attention(*map(torch.tensor, (Q, K, K)), is_causal=True).numpy()

    agrees("_scaled_dot_product_flash_attention_for_cpu", Q, K, K, 0.0, True, expected=expected, opsets=[14])


def test_float_types():
    agrees(NAME, Q, K, V, BLIND, 0.0, False, None, False, dtypes=FLOATS, opsets=[14], dynamic=[False])


@pytest.mark.parametrize(
    ("gelu", "norm_first", "mask"),
    [(False, False, ()), (True, True, (PADDING, 1)), (True, False, (bools(2, 2, 5, 5) & ~np.eye(5, dtype=bool), 2))],
)
def test_encoder_layer(gelu, norm_first, mask):
    weights = *(randn(8, seed=i) for i in range(4)), randn(12, 8), randn(12), randn(8, 12), randn(8, seed=5)
    arguments = X, 8, 2, *PROJECTIONS, gelu, norm_first, 1e-5, *weights, *mask
    agrees("_transformer_encoder_layer_fwd", *arguments, opsets=[11, 20])


def test_dropout_is_refused():
    with pytest.raises(UnsupportedError, match="eval mode"):
        agrees(NAME, Q, K, V, None, 0.5, False)
