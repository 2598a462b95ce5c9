"""Static and dynamic 8-bit models. ONNX Runtime's quantiser makes them, and its kernels are the truth."""

import numpy as np
import onnx
import pytest
from cases import bools, ints, rand, randn
from graphs import op_types
from onnxruntime import quantization
from quantizing import cnn, mlp, one_node, proven, row, run_exactly, saved_by_a_session, weight_bytes, with_weights

from rewriter import CheckError, Op, Tensor, node, rewrite

QUANTIZED = ["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"]
QUANTIZED += ["MatMulInteger", "ConvInteger", "QLinearConv", "QLinearMatMul"]


def u8(*shape, seed=0):
    return ints(*shape, high=256, seed=seed, dtype=np.uint8)


def s8(*shape, seed=1):
    return u8(*shape, seed=seed).view(np.int8)


def scale(value):
    return np.array(value, np.float32)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, shape):
        self.feeds = iter([{"x": randn(*shape)}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("forbid", [[], QUANTIZED], ids=["standard", "arithmetic"])
@pytest.mark.parametrize(("form", "activations"), [("QOperator", "QUInt8"), ("QOperator", "QInt8"), ("QDQ", "QUInt16")])
def test_static(form, activations, forbid, tmp_path):
    settings = {"per_channel": activations != "QInt8", "activation_type": quantization.QuantType[activations]}
    settings["extra_options"] = {"UseQDQContribOps": form == "QDQ"}
    path = tmp_path / "q.onnx"
    quantization.quantize_static(cnn(), path, Samples((4, 3, 8, 8)), quantization.QuantFormat[form], **settings)
    result = proven(onnx.load(path), forbid=forbid)
    assert weight_bytes(result.model) < 1.2 * weight_bytes(onnx.load(path))
    assert not set(forbid) & set(op_types(result.model))


@pytest.mark.parametrize("forbid", [[], QUANTIZED], ids=["standard", "arithmetic"])
def test_dynamic_after_a_session(forbid, tmp_path):
    quantization.quantize_dynamic(mlp(), tmp_path / "q.onnx", per_channel=True, reduce_range=True)
    model = saved_by_a_session(onnx.load(tmp_path / "q.onnx"), tmp_path / "saved.onnx")
    assert "DynamicQuantizeMatMul" in op_types(model)
    assert weight_bytes(proven(model, forbid=forbid).model) < 1.1 * weight_bytes(model)


@pytest.mark.parametrize("forbid", [[], ["Loop"]])
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_lstm(direction, forbid, tmp_path):
    count = 1 + (direction == "bidirectional")
    text = f"""lstm (float[length, 2, 8] x, int32[2] lengths)
        => (float[length, {count}, 2, 6] y, float[{count}, 2, 6] h) {{
        y, h = LSTM<hidden_size = 6, direction = "{direction}">(x, w, r, b, lengths) }}"""
    weights = {"w": randn(count, 24, 8) / 3, "r": randn(count, 24, 6) / 3, "b": randn(count, 48) / 3}
    quantization.quantize_dynamic(with_weights(text, **weights), tmp_path / "q.onnx", reduce_range=True)
    model, feeds = onnx.load(tmp_path / "q.onnx"), {"x": randn(5, 2, 8), "lengths": np.int32([5, 3])}
    result = proven(model, feeds, forbid=forbid)
    # In a ragged batch, the kernel's rounding also depends on what it leaves in the rows that have ended.
    for lengths, tolerance in (([5, 5], 1e-5), ([5, 3], 2e-3)):
        feeds["lengths"] = np.int32(lengths)
        for got, want in zip(run_exactly(result.model, feeds), run_exactly(model, feeds)):
            np.testing.assert_allclose(got, want, atol=0.02 if forbid else tolerance)


X, IMAGE = (u8(2, 5, 6), scale(0.05), u8()), (u8(2, 5, 6, 3), scale(0.05), u8())
Y, OUT = (u8(5, 1, seed=2), scale(0.03), u8(seed=3)), (scale(0.07), np.array(120, np.uint8))
GEMM = u8(6, 4), scale(0.02), u8(), u8(3, 6), rand(3) / 50, u8(3), ints(4, 1, high=999, dtype=np.int32)


@pytest.mark.parametrize(
    ("op_type", "arrays", "attributes"),
    [
        row("QLinearAdd", *X, *Y, OUT[0]),
        row("QLinearMul", *X, *Y, *OUT),
        row("QLinearWhere", bools(2, 1, 6), *X, *Y, *OUT),
        row("QLinearSoftmax", *X, scale(1 / 256), np.array(0, np.uint8), axis=1, opset=13),
        row("QLinearAveragePool", *IMAGE, *OUT, channels_last=1, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
        row("QLinearGlobalAveragePool", *IMAGE, scale(0.011), OUT[1], channels_last=1),
        row("QLinearConv", *IMAGE, u8(4, 3, 2, 2), scale(0.002), u8(), *OUT, channels_last=1),
        row("NhwcMaxPool", IMAGE[0], kernel_shape=[2, 3], strides=[2, 1]),
        row("QGemm", *GEMM, *OUT, transA=1, transB=1, alpha=0.5),
        row("QGemm", *GEMM, transA=1, transB=1),
        row("MatMulIntegerToFloat", X[0], u8(6, 3), X[1], rand(3), X[2], u8(3), randn(3)),
        row("MatMulInteger16", ints(2, 3, high=9999, dtype=np.int16), ints(3, 2, low=-9999, dtype=np.int16)),
        row("QAttention", X[0], u8(6, 18), randn(18), X[1], scale(0.001), None, X[2], u8(), num_heads=2),
    ],
)
def test_rounding_is_unbiased(op_type, arrays, attributes):
    """The check allows one step. A wrong zero point or rounding would take it nearly everywhere."""
    named = {name: it for name, it in attributes.items() if name != "opset"}
    model, feeds = one_node(f"com.microsoft::{op_type}", *arrays, **named)
    if "opset" in attributes:
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", attributes["opset"]))
    (got,), (want,) = run_exactly(proven(model, feeds).model, feeds), run_exactly(model, feeds)
    assert np.isclose(got, want, 1e-4, 1e-5).mean() > 0.95


def test_two_steps_are_a_difference():
    @node("com.microsoft::QLinearSigmoid", requantizes=True)
    def off_by_two(op: Op, x: Tensor, scale: Tensor, zero: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
        return op.QuantizeLinear(op.Sigmoid(op.DequantizeLinear(x, scale, zero)) + y_scale * 2, y_scale, y_zero)

    model, feeds = one_node("com.microsoft::QLinearSigmoid", *X, *OUT)
    with pytest.raises(CheckError, match="tolerance is 1"):
        rewrite(model, inputs=feeds, rules=[off_by_two])


@pytest.mark.parametrize("length", [1, 128, 129, 3001])
@pytest.mark.parametrize("skip", [[], ["MatMulInteger.float"]])
def test_integer_products_are_exact(length, skip):
    """The largest codes, whose pairs saturate a kernel without VNNI and whose sums outgrow float32."""
    a, b = u8(2, length) | 250, (u8(length, 3) | 124).view(np.int8) & 127
    model, feeds = one_node("MatMulInteger", a, b, np.array(0, np.uint8), np.int8([-128, 0, 5]))
    rewritten = rewrite(model, inputs=feeds, forbid="MatMulInteger", skip=skip).model
    np.testing.assert_array_equal(run_exactly(rewritten, feeds)[0], a.astype(int) @ (b - np.int64([-128, 0, 5])))


def test_an_integer_convolution_pads_with_its_zero_point():
    model, feeds = one_node("ConvInteger", u8(2, 40, 4, 4), u8(4, 20, 3, 3), u8(), u8(seed=5), pads=[1] * 4, group=2)
    proven(model, feeds, forbid="ConvInteger")


def test_a_saturating_kernel_is_no_false_alarm():
    weights = s8(64, 3) | 120, scale(0.001), np.array(0, np.int8)
    proven(*one_node("com.microsoft::QGemm", u8(2, 64) | 240, scale(0.01), u8(), *weights))
