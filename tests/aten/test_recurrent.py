import numpy as np
import pytest
import torch
from cases import agrees, randn

from rewriter import UnsupportedError

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
X, H, C = randn(2, 5), randn(2, 3), randn(2, 3, seed=1)


def parameters(kind, inputs, biases=True, seed=0):
    shapes = [(inputs,), (3,), (), ()][: 4 if biases else 2]
    return [randn(3 * GATES[kind], *shape, seed=seed + i) / 2 for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("biases", [False, True])
def test_cells(kind, biases):
    agrees(f"{kind}_cell", X, [H, C] if kind == "lstm" else H, *parameters(kind, 5, biases), opsets=[11])


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_fused_cells_equal_the_plain_ones(kind):
    """PyTorch runs the fused ones only on a GPU."""
    weights = w_ih, w_hh, b_ih, b_hh = parameters(kind, 5)
    state = [torch.tensor(H), torch.tensor(C)] if kind == "lstm" else torch.tensor(H)
    results = getattr(torch, f"{kind}_cell")(torch.tensor(X), state, *map(torch.tensor, weights))
    expected = tuple(it.numpy() for it in (results if kind == "lstm" else [results]))
    arguments = X @ w_ih.T, H @ w_hh.T, C if kind == "lstm" else H, b_ih, b_hh
    agrees(f"_thnn_fused_{kind}_cell", *arguments, expected=lambda *_: expected, opsets=[9, 17])


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize(("ways", "biases"), [(1, False), (2, True)])
def test_layers(kind, ways, biases):
    params = [it for i in range(2 * ways) for it in parameters(kind, 5 if i < ways else 3 * ways, biases, seed=4 * i)]
    h = randn(2 * ways, 2, 3)
    x, state = randn(2, 4, 5) if biases else randn(4, 2, 5), [h, np.cos(h)] if kind == "lstm" else h
    agrees(kind, x, state, params, biases, 2, 0.5, False, ways == 2, biases, opsets=[11, 17], dynamic=[False])


def test_projections_are_refused():
    params, state = [randn(12, 5), randn(12, 2), randn(2, 3)], [randn(1, 2, 2), randn(1, 2, 3)]
    with pytest.raises(UnsupportedError, match="projections"):
        agrees("lstm", randn(4, 2, 5), state, params, False, 1, 0.0, False, False, False)
