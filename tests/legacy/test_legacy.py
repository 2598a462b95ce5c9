import numpy as np
import pytest
import torch
from cases import bools, ints, rand, randn
from graphs import parse, run
from torch.nn import functional

from rewriter import InputError, rewrite
from rewriter.testing import check_rule, one_node_model

X = randn(3, 3, 3, 3)  # on equal sizes, the wrong axis still broadcasts
IMAGE, C = randn(2, 3, 7, 6), rand(3)
TENSOR, BY_CHANNEL = torch.tensor(IMAGE), C[:, None, None]


def row(operator, want, *arguments, **attributes):
    return pytest.param(operator, np.asarray(want), arguments, attributes, id=operator)


def table(*rows):
    return pytest.mark.parametrize(("operator", "want", "arguments", "attributes"), rows)


@table(
    row("Affine", 2 * X - 1, X, alpha=2.0, beta=-1.0),
    row("Scale", X / 4, X, scale=0.25),
    row("ImageScaler", X / 4 + BY_CHANNEL, X, scale=0.25, bias=C.tolist()),
    row("ScaledTanh", 2 * np.tanh(X / 2), X, alpha=2.0, beta=0.5),
    row("ParametricSoftplus", 2 * np.log1p(np.exp(X / 2)), X, alpha=2.0, beta=0.5),
    row("Crop", IMAGE[:, :, 2:-1, 1:], IMAGE, border=[1, 2, 0, 1]),
    row("Crop", IMAGE[:, :, 2:5, 1:3], IMAGE, border=[1, 2, 0, 0], scale=[3, 2]),
    row("DynamicSlice", IMAGE[:, 1:-1, 2:], IMAGE, [1, 2], [-1, 999], [1, 2]),
    row("DynamicSlice", IMAGE[1:, :2], IMAGE, [1, 0], [2, 2]),
    row("ConstantFill", np.full((2, 3, 7, 6, 2), 1.5, np.float32), IMAGE, value=1.5, extra_shape=[2]),
    row("ConstantFill", np.full((2, 3), 4), [2, 3], value=4.0, input_as_shape=1, dtype=7),
    row("ConstantFill", np.ones((2, 3), np.float32), value=1.0, shape=[2, 3]),
    row("GivenTensorFill", np.float32([[1], [2]]), values=[1.0, 2.0], shape=[2, 1]),
)
def test_removed_operators(operator, want, arguments, attributes):
    options = {"expected": lambda *_, **__: want, "opsets": (8, 9, 13), "keep_opset": True}
    check_rule(operator, *arguments, attributes=attributes, **options)


def test_slice_bounds_that_are_inputs_raise_the_opset():
    check_rule("DynamicSlice", IMAGE, np.array([1]), np.array([-1]), [2], opsets=[9])


@table(
    row("Add", X + BY_CHANNEL, X, C, broadcast=1, axis=1),
    row("Sub", X - C, X, C, broadcast=1),
    row("Mul", X * X[0, 0][:, :, None, None], X, X[0, 0], broadcast=1, axis=0),
    row("Div", X / C[:, None], X, C, broadcast=1, axis=2),
    row("Pow", abs(X) ** BY_CHANNEL, abs(X), C, broadcast=1, axis=1),
    row("Greater", X > BY_CHANNEL, X, C, broadcast=1, axis=1),
    row("Less", X < BY_CHANNEL, X, C, broadcast=1, axis=1),
    row("Equal", ints(3, 3) == ints(3)[:, None], ints(3, 3), ints(3), broadcast=1, axis=0),
    row("Xor", bools(4, 4) ^ bools(4)[:, None], bools(4, 4), bools(4), broadcast=1, axis=0),
    row("PRelu", np.where(X < 0, X * BY_CHANNEL, X), X, C),
    row("PRelu", np.where(X < 0, X * C[0], X), X, C[:1]),
    row("Gemm", X[0, 0] @ X[1, 1].T + 2 * C, X[0, 0], X[1, 1], C, broadcast=1, transB=1, beta=2.0),
    row("Upsample", IMAGE.repeat(2, 2).repeat(3, 3), IMAGE, height_scale=2.0, width_scale=3.0),
    row("ThresholdedRelu", X * (X > 0.5), X, alpha=0.5),
    row("AveragePool", functional.avg_pool2d(TENSOR, 3, 1, 1, False, False), IMAGE, kernel_shape=[3, 3], pads=[1] * 4),
    row(
        "AveragePool",
        functional.avg_pool2d(TENSOR, 2, 2, 0, True),
        IMAGE,
        kernel_shape=[2, 2],
        strides=[2, 2],
        auto_pad="SAME_UPPER",
    ),
    row("BatchNormalization", (X - X[0]) * X[1] + X[2], X, X[1], X[2], X[0], X[0] ** 0, spatial=0, epsilon=0.0),
    row("Dropout", X, X, is_test=1, ratio=0.3),
    row(
        "BatchNormalization",
        (X - BY_CHANNEL) / np.sqrt(BY_CHANNEL + 1e-5) * BY_CHANNEL + BY_CHANNEL,
        X,
        C,
        C,
        C,
        C,
        is_test=1,
        spatial=1,
    ),
)
def test_old_opsets(operator, want, arguments, attributes):
    for opset in (None, 13):
        check_rule(operator, *arguments, attributes=attributes, expected=lambda *_, **__: want, opsets=[6], opset=opset)


@table(
    row("Add", X + BY_CHANNEL, X, C, broadcast=1, axis=1, consumed_inputs=[0, 0]),
    row("Relu", np.maximum(X, 0), X, consumed_inputs=[0]),
    row("LeakyRelu", np.maximum(X, X / 2), X, alpha=0.5, consumed_inputs=[0]),
    row("Sum", X + X, X, X, consumed_inputs=[0, 0]),
    row("Clip", X.clip(0, 1), X, min=0.0, max=1.0, consumed_inputs=[0]),
    row("Selu", functional.selu(torch.tensor(X)), X, consumed_inputs=[0]),
    row("Dropout", X, X, is_test=1, consumed_inputs=[0]),
    row("Reshape", X.reshape(3, -1), X, shape=[0, -1], consumed_inputs=[0]),
    row("Concat", np.concatenate([X, X], 1), X, X),
    row("Mean", X / 2, X, X * 0, consumed_inputs=[0, 0]),
    row("Tile", np.tile(X, (1, 2, 1, 1)), X, 2.0, 1.0),
    row("GlobalLpPool", abs(X).sum((2, 3), keepdims=True), X, p=1.0),
    row("Cast", X.astype(np.int32), X, to="INT32"),
    row(
        "InstanceNormalization",
        functional.instance_norm(TENSOR, None, None, *[torch.tensor(C)] * 2),
        IMAGE,
        C,
        C,
        consumed_inputs=[0] * 3,
    ),
    row(
        "BatchNormalization",
        (X - BY_CHANNEL) / np.sqrt(BY_CHANNEL + 1e-5) * BY_CHANNEL + BY_CHANNEL,
        X,
        C,
        C,
        C,
        C,
        is_test=1,
        consumed_inputs=[0, 0, 0, 1, 1],
    ),
)
def test_the_first_opset(operator, want, arguments, attributes):
    check_rule(operator, *arguments, attributes=attributes, expected=lambda *_, **__: want, opsets=[1])


@pytest.mark.parametrize("more", [{}, {"across_channels": 1}, {"normalize_variance": 0}])
def test_experimental_normalization(more):
    check_rule("MeanVarianceNormalization", IMAGE, attributes=more, opsets=[7])


@pytest.mark.parametrize("opset", [9, 13])
def test_normalization_over_the_default_axes(opset):
    model = parse("net (float[2, 3, 7, 6] x) => (float[2, 3, 7, 6] y) { y = MeanVarianceNormalization(x) }", opset)
    (got,) = run(rewrite(model, opset=18).model, {"x": IMAGE})
    np.testing.assert_allclose(got, functional.batch_norm(TENSOR, None, None, training=True, eps=1e-12), atol=1e-5)


@table(
    row(
        "MaxPool", functional.max_pool2d(TENSOR, 3, 2, (1, 0)), IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 0]
    ),
    row("AveragePool", functional.avg_pool2d(TENSOR, 3, 1, 1, False, False), IMAGE, kernel_shape=[3, 3], pads=[1, 1]),
)
def test_pads_of_half_length(operator, want, arguments, attributes):
    check_rule(operator, *arguments, attributes=attributes, expected=lambda *_, **__: want, opsets=[1, 6, 9, 13, 22])


def test_pads_of_another_length_are_invalid():
    model, _ = one_node_model("MaxPool", IMAGE, attributes={"kernel_shape": [3, 3], "pads": [1, 1, 1]})
    with pytest.raises(InputError, match="pads"):
        rewrite(model)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [[1.0, 1.0, 2.0, 3.0], [1.0, 1.0, 1.5, 2.25]])
def test_upsample(mode, scales):
    """At opset 9 the node is valid, and ONNX Runtime is its reference. It must mean the same afterwards."""
    check_rule("Upsample", IMAGE, scales, attributes={"mode": mode}, opsets=[10, 11, 13], keep_opset=True)
    check_rule("Upsample", IMAGE, attributes={"mode": mode, "scales": scales}, opsets=[7], opset=13)
    check_rule("Upsample", IMAGE, np.float32(scales), attributes={"mode": mode}, opsets=[9], opset=13)
    check_rule("Resize", IMAGE, np.float32(scales), attributes={"mode": mode}, opsets=[10], opset=13)


def test_the_first_split():
    check_rule("Split", IMAGE, attributes={"axis": 1, "split": [1, 2]}, outputs=2, opsets=[1])


@pytest.mark.parametrize(
    ("operator", "gates", "more"),
    [
        ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
    ],
)
def test_recurrent_layers(operator, gates, more):
    x, w, r, outputs = randn(4, 3, 5), randn(2, 2 * gates, 5), randn(2, 2 * gates, 2), 2 + (operator == "LSTM")
    both = {"hidden_size": 2, "direction": "bidirectional", "output_sequence": 1} | more
    optional = randn(2, 4 * gates), np.int32([4, 1, 3]), randn(2, 3, 2)
    check_rule(operator, x, w, r, *optional, attributes=both, outputs=outputs, opsets=[6])
    check_rule(operator, x, w[:1], r[:1], attributes={"hidden_size": 2}, outputs=outputs, opsets=[1])


@pytest.mark.parametrize("parameter", [C, rand(3, 3, 3)])
def test_batch_norm_that_is_not_spatial(parameter):
    check_rule("BatchNormalization", X, *[parameter] * 4, attributes={"spatial": 0}, opsets=[7], opset=13)
