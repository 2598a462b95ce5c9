"""Every family of standard operators against ONNX Runtime's kernels, or ONNX's evaluator where there is none."""

import numpy as np
import onnx
import pytest
import torch
from cases import ints, rand, randn, table
from graphs import op_types, parse, run
from hypothesis import given, settings
from hypothesis import strategies as st
from standard_nodes import (
    BASIC,
    CEILING,
    IMAGE,
    LONG,
    NODES,
    SAME,
    SIGNAL,
    STATE,
    TIES,
    VOLUME,
    K,
    Q,
    X,
    recurrent,
    stored,
)

from rewriter import Limit, Target, UnsupportedError, rewrite
from rewriter.testing import check_rule, one_node_model

QUICK = settings(max_examples=6, deadline=None, derandomize=True, database=None)
NEWEST = ("CausalConvWithState", "Expm1", "Log1p", "LogCumSumExp", "Pack")
NEEDS_ITSELF = ("Div", "Gather")  # for floats, and for indices that are known only at run time
NEEDS_STATIC_SIZES = ("GRU", "LSTM", "NonMaxSuppression", "RNN", "ReduceSum", "Slice")


def lowered(row, dynamic=False, **keywords):
    op_type, inputs, attributes, count = row
    is_newest = op_type in NEWEST or attributes.get("reduction") == "mean"
    opset = 29 if is_newest else next(n for n in (21, 24, 26) if onnx.defs.has(op_type, n))
    model, feeds = one_node_model(
        op_type, *inputs, attributes=attributes, outputs=[None] * count, opset=opset, dynamic=dynamic
    )
    result = rewrite(model, inputs=feeds, **keywords)
    assert result.report.verdict == "equivalent"
    return result.model, feeds


def without(op_type):
    return [name for name in BASIC.split() if name != op_type]


@table(*(row for row in NODES if row[0] not in NEEDS_ITSELF))
def test_down_to_the_basic_operators(row):
    assert set(op_types(lowered(row, only=without(row[0]))[0])) <= set(without(row[0]))


@table(*(row for row in NODES[30::8] if row[0] not in NEEDS_ITSELF + NEEDS_STATIC_SIZES))
def test_with_dynamic_sizes_and_no_shape_operator(row):
    assert set(op_types(lowered(row, True, only=without(row[0]))[0])) <= set(without(row[0]))


@table(*NODES[31::8])
def test_down_to_opset_9(row):
    model, _ = lowered(row, dynamic=True, opset=9)
    assert (model.opset_import[0].version, model.ir_version) == (9, 4)


def test_a_recurrence_of_dynamic_length_needs_a_loop():
    row = NODES[-2]
    assert "Loop" in op_types(lowered(row, True, forbid=["LSTM"])[0])
    with pytest.raises(UnsupportedError, match="static length"):
        lowered(row, True, forbid=["LSTM", "Loop"])


WEIGHT = stored(randn(4, 2, 3, 3))


@table(
    ("Conv.pads", [IMAGE, WEIGHT], {"group": 2, "pads": [1, 0, 2, 1]}, 1),
    ("Conv.auto_pad", [IMAGE, WEIGHT], {"group": 2, "strides": [2, 3], "auto_pad": "SAME_UPPER"}, 1),
    ("Conv.strides", [IMAGE, WEIGHT, randn(4)], {"group": 2, "strides": [2, 3], "pads": [1] * 4}, 1),
    ("Conv.dilations", [IMAGE, WEIGHT], {"group": 2, "dilations": [2, 3]}, 1),
    ("Conv.dilations", [IMAGE, WEIGHT], {"group": 2, "dilations": [1, 1], "kernel_shape": [3, 3]}, 1),
    ("Conv.group", [IMAGE, WEIGHT, randn(4)], {"group": 2}, 1),
    ("Conv.B", [IMAGE, WEIGHT, randn(4)], {"group": 2}, 1),
    ("ConvTranspose.output_padding", [IMAGE, WEIGHT], {"strides": [2, 2], "output_padding": [1, 0]}, 1),
    ("ConvTranspose.output_shape", [IMAGE, WEIGHT], {"strides": [2, 2], "output_shape": [14, 17]}, 1),
    ("MaxPool.auto_pad", [-abs(IMAGE)], SAME, 1),
    ("MaxPool.pads", [-abs(IMAGE)], CEILING, 1),
    ("MaxPool.ceil_mode", [IMAGE], CEILING, 2),
    ("AveragePool.auto_pad", [IMAGE], SAME, 1),
    ("AveragePool.pads", [IMAGE], {**CEILING, "count_include_pad": 1}, 1),
    ("ArgMax.select_last_index", [TIES], {"axis": 1, "select_last_index": 1}, 1),
    ("TopK.largest", [TIES, [4]], {"largest": 0}, 2),
    ("CumSum.reverse", [X, 1], {"reverse": 1}, 1),
    ("ReduceMean.keepdims", [X, [1]], {"keepdims": 0}, 1),
    ("Softmax.axis", [X], {"axis": 1}, 1),
    ("Pad.axes", [X, [1, 2], None, [-1]], {"mode": "edge"}, 1),
    ("Split.num_outputs", [X], {"axis": 1, "num_outputs": 2}, 2),
    ("LSTM.direction", recurrent(4, np.int32([5, 1, 3]), STATE), {"hidden_size": 2, "direction": "bidirectional"}, 3),
    ("Attention.is_causal", [Q, K, K + 1], {"is_causal": 1}, 1),
)
def test_a_forbidden_attribute_leaves_the_operator(row):
    op_type, _, name = row[0].partition(".")
    model, _ = lowered((op_type, *row[1:]), name in ("auto_pad", "ceil_mode", "num_outputs"), forbid=[row[0]])
    kept = [node for node in model.graph.node if node.op_type == op_type]
    assert kept
    assert not any(it.name == name and (it.i or any(it.ints) or it.s) for node in kept for it in node.attribute)


@table(
    ("Conv", [SIGNAL, stored(randn(3, 4, 2))], {"pads": [1, 0], "strides": [2]}, 1),
    ("Conv", [VOLUME, stored(randn(3, 2, 2, 2, 2)), randn(3)], {"pads": [1] * 6, "strides": [2, 1, 1]}, 1),
    ("MaxPool", [SIGNAL], {"kernel_shape": [3], "pads": [1, 1]}, 2),
)
def test_a_runtime_that_takes_only_images(row):
    images = Target("images", [Limit("Conv MaxPool", "no image", lambda use: len(use.shape()) != 4)])
    assert row[0] in op_types(lowered(row, target=images)[0])


def test_a_square_kernel_can_become_oblong():
    oblong = Target("oblong", [Limit("Conv", "it is square", lambda use: use.shape(1)[2] == use.shape(1)[3])])
    model, _ = lowered(("Conv", [IMAGE, stored(randn(3, IMAGE.shape[1], 3, 3))], {"pads": [1] * 4}, 1), target=oblong)
    assert op_types(model) == ["Conv"]


def test_plainer_forms_are_chained():
    model, _ = lowered(
        ("Conv", [IMAGE, WEIGHT], {"group": 2, "strides": [2, 2], "pads": [1] * 4}, 1),
        forbid=["Conv.pads", "Conv.strides"],
    )
    assert op_types(model).count("Conv") == 1


def test_64_bit_integers_stay_exact():
    model, feeds = lowered(("Relu", [LONG], {}, 1))
    np.testing.assert_array_equal(run(model, feeds)[0], np.maximum(LONG, 0))
    no_long_division = Target("short", [Limit("Div", "int64", lambda use: use.dtype() == "int64")])
    lowered(("Div", [LONG[:, None], LONG[:-1]], {}, 1), target=no_long_division)


@QUICK
@given(st.integers(1, 40), st.data())
def test_top_k_agrees_with_a_stable_sort(size, data):
    x, k = np.round(randn(2, size) * 2), data.draw(st.integers(1, size))
    values, places = torch.from_numpy(x).sort(descending=True, stable=True)
    want = values[:, :k].numpy(), places[:, :k].numpy()
    check_rule("TopK", x, [k], expected=lambda *_: want, opsets=[13], dynamic=[size % 2], forbid=["TopK"])


def test_the_few_largest_of_a_dynamic_length_are_found_without_comparing_all_pairs():
    model = parse(
        """g (float[2, n] x) => (y, i) <int64[1] three = {3}> {
        length = Shape<start = -1>(x)  k = Min(length, three)  y, i = TopK(x, k) }""",
        opset=16,
    )
    result = rewrite(model, forbid="TopK")
    assert not result.report.notes
    for x in (*(np.round(randn(2, size)) for size in (0, 1, 2, 50)), np.full((2, 2), -np.inf, np.float32)):
        for got, want in zip(run(result.model, {"x": x}), run(model, {"x": x})):
            np.testing.assert_array_equal(got, want)


@QUICK
@given(*(st.integers(1, 3) for _ in range(4)), st.integers(0, 2), st.booleans())
def test_a_transposed_convolution_agrees_with_pytorch(size, kernel, stride, dilation, pad, dynamic):
    x, weight = randn(2, 4, size + 4), randn(4, 3, kernel)
    extra = max(stride, dilation) - 1 if stride >= dilation else 0
    want = torch.conv_transpose1d(torch.tensor(x), torch.tensor(weight), None, stride, pad, extra, 2, dilation).numpy()
    given = {"strides": [stride], "dilations": [dilation], "pads": [pad, pad], "output_padding": [extra], "group": 2}
    keywords = {"opsets": [13], "dynamic": [dynamic], "only": without("Conv")}
    check_rule("ConvTranspose", x, stored(weight), attributes=given, expected=lambda *_, **__: want, **keywords)


def test_the_loss_agrees_with_pytorch():
    scores, labels, weights = randn(4, 5, 3) * 30, ints(4, 3, low=-1), rand(5)
    want = torch.nn.functional.cross_entropy(*map(torch.tensor, (scores, labels, weights)), ignore_index=-1).numpy()
    keywords = {"attributes": {"ignore_index": -1}, "opsets": [13], "only": BASIC.split()}
    check_rule("SoftmaxCrossEntropyLoss", scores, labels, weights, expected=lambda *_, **__: want, **keywords)
