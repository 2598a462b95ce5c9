import numpy as np
import pytest
from cases import FLOATS, agrees, complexes, ints, rand, randn, table
from hypothesis import given, settings
from hypothesis import strategies as st

from rewriter import UnsupportedError, rewrite
from rewriter.testing import check_rule, one_node_model

X, Z = randn(3, 5, 6), complexes(3, 5, 6)


@table(
    ("fft_fft", X, None, 0, "ortho"),
    ("fft_fft", ints(2, 5), 8, -1, "forward"),
    ("fft_ifft", Z, 4, 1, None),
    ("fft_rfft", randn(7), None, -1, None),
    ("fft_rfft", X, 1, 1, None),
    ("fft_irfft", Z, 16, -1, None),
    ("fft_irfft", X, 5, 0, "forward"),
    ("fft_hfft", Z, None, 1, "ortho"),
    ("fft_ihfft", X, 9, 1, None),
    ("fft_fft2", Z, [4, -1], [0, 2], None),
    ("fft_rfft2", X, None, [-2, -1], "ortho"),
    ("fft_irfft2", Z, [5, 11], [-2, -1], "ortho"),
    ("fft_irfftn", Z, None, [2, 0], None),
    ("fft_hfftn", Z, [3, 10], None, None),
    ("fft_ihfftn", X, None, None, "forward"),
    ("_fft_c2c", Z, [0, 1], 1, False),
    ("_fft_r2c", X, [1, 2], 2, False),
    ("_fft_c2r", Z, [1, 2], 0, 11),
    ("fft_fftshift", Z, None),
    ("fft_ifftshift", ints(3, 4, 5), [0, -1]),
    ("fft_fftfreq", 7, 0.5),
    ("fft_rfftfreq", 8, 1.0, np.float64),
    ("stft", randn(2, 50), 16, 6, 9, rand(9), True, None, True),
    ("stft", randn(41), 10, None, None, None, False, False, False),
    ("stft", complexes(2, 30), 8, 3, None, complexes(8), False, None, None),
    ("stft", randn(2, 40), 12, 4, None, None, True, "reflect", False, None, True),
    ("stft", randn(2, 3000), 1024, 256, None, rand(1024), False, None, True),
    ("istft", complexes(2, 9, 7), 16, 5, 12, rand(12, low=0.3), True, True, None, None, False),
    ("istft", complexes(5, 6), 9, 3, None, None, False, False, True, 40, False),
    ("istft", complexes(2, 8, 6), 8, None, None, rand(8, low=0.3), True, False, False, 9, True),
    ("istft", complexes(2, 8, 6), 8, None, None, None, True, False, None, None, False),
)
def test_agrees_with_pytorch(row):
    agrees(*row, opsets=(11, 17))


@pytest.mark.parametrize("n", [1024, 1000, 1031], ids=["power of two", "composite", "prime"])
def test_long_transforms(n):
    agrees("fft_rfft", randn(2, n), opsets=(13, 20))
    agrees("fft_irfft", complexes(400, 2), n, 0, opsets=(13, 20), dynamic=[False])


@pytest.mark.parametrize(("n", "opset", "dynamic"), [(16000, 11, False), (16001, 11, False), (16000, 17, True)])
def test_long_signals_need_no_square_matrix(n, opset, dynamic):
    model, feeds = one_node_model("aten::fft_rfft", randn(2, n), outputs=[np.complex64], opset=opset, dynamic=dynamic)
    result = rewrite(model, inputs=feeds).model
    assert result.ByteSize() < 2**21
    assert ("DFT" in {node.op_type for node in result.graph.node}) == dynamic


def test_every_float_type_and_an_old_opset():
    check_rule("fft_irfft2", X, dtypes=FLOATS, opsets=(9, 17), keep_opset=True)


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@table(
    ("fft", lambda *_: pairs(np.fft.fft2(Z)), pairs(Z), 2, False),
    ("ifft", lambda *_: pairs(np.fft.ifft(Z, norm="ortho")), pairs(Z), 1, True),
    ("rfft", lambda *_: pairs(np.fft.rfft2(X)), X, 2, False, True),
    ("irfft", lambda *_: X, pairs(np.fft.rfft(X)), 1, False, True, [6]),
    ("istft", lambda *_: X.reshape(3, 30), pairs(np.fft.rfft(X).swapaxes(1, 2)), 6, 6, 6, None, False, False, True),
)
def test_old_signatures_on_pairs(row):
    operator, expected, *arguments = row
    check_rule(operator, *arguments, expected=expected, opsets=[11])


@table(
    ("irfft", "undefined result", pairs(Z), 2, False, True, [5, 10]),
    ("fft_fftn", "axes repeat", X, None, [0, -3]),
    ("fft_fft", "0 points", X, 0),
    ("fft_fft", "norm 'unit'", X, None, -1, "unit"),
    ("stft", "align_to_window", randn(40), 8, 2, 4, rand(4), False, True, True, True),
    ("stft", "does not fit", randn(40), 8, 2, 9),
)
def test_refusals(row):
    operator, reason, *arguments = row
    with pytest.raises(UnsupportedError, match=reason):
        check_rule(operator, *arguments)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(["fft", "ifft", "hfft", "irfft"]), st.integers(1, 20), st.integers(0, 2), st.booleans())
def test_any_length_on_any_axis(name, n, dim, dynamic):
    agrees(f"fft_{name}", Z, n, dim, opsets=[13], dynamic=[dynamic])
