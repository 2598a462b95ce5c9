"""Real runtimes: what they get wrong is found and mended, and their tables say the same without them."""

import importlib.util

import numpy as np
import pytest
from cases import ints, rand, randn
from graphs import op_types, parse, run

from rewriter import CheckError, Limit, Target, UnsupportedError, rewrite
from rewriter.testing import one_node_model

MODULES = {"openvino": "openvino", "opencv": "cv2", "tract": "tract", "mnn": "MNN"}
X = randn(2, 3, 9, 7)
POOL = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 1, 1, 1]}
SMOOTH = {"mode": "linear", "antialias": 1}


def single(operator, *arguments, outputs=1, opset=20, **attributes):
    model, feeds = one_node_model(operator, *arguments, attributes=attributes, opset=opset, outputs=[None] * outputs)
    model.producer_name = "pytorch"
    return model, feeds


CASES = {
    ("openvino", "antialias"): single("Resize", X, None, None, [2, 3, 4, 4], **SMOOTH),
    ("openvino", "ceil_mode"): single("MaxPool", X, **POOL, ceil_mode=1, opset=22),
    ("openvino", "determinant"): single("Det", randn(2, 3, 3)),
    ("openvino", "fourier"): single("DFT", randn(2, 8, 1), onesided=1),
    ("openvino", "fourier in float64"): single("DFT", randn(2, 8, 2, dtype=np.float64)),
    ("openvino", "small vectors"): single("LpNormalization", X * 1e-6, axis=1),
    ("openvino", "volume"): single("GridSample", randn(2, 2, 3, 4, 5), randn(2, 2, 3, 2, 3)),
    ("opencv", "antialias"): single("Resize", X, None, None, [2, 3, 4, 4], **SMOOTH, exclude_outside=1),
    ("opencv", "axes"): single("Resize", X, None, None, [4, 11], axes=[2, 3]),
    ("opencv", "deformable"): single("DeformConv", X, randn(2, 3, 2, 2), randn(2, 8, 8, 6)),
    ("opencv", "doubles"): single("Max", randn(4, 4, dtype=np.float64), randn(4, 1, dtype=np.float64)),
    ("opencv", "fold"): single("Col2Im", randn(2, 8, 9), [4, 4], [2, 2]),
    ("opencv", "many indices"): single("ScatterElements", randn(3), ints(7, high=3), rand(7), reduction="add"),
    ("opencv", "padding"): single("AveragePool", X, **POOL),
    ("opencv", "scalar"): single("IsNaN", randn()),
    ("opencv", "signal indices"): single("MaxPool", X[0], kernel_shape=[3], outputs=2),
    ("opencv", "small vectors"): single("LpNormalization", X * 1e-6, axis=1),
    ("opencv", "volume"): single("Resize", X[None], None, None, [1, 2, 4, 5, 6], mode="linear"),
}


@pytest.mark.parametrize(("runtime", "name"), CASES)
def test_the_result_runs_there(runtime, name):
    pytest.importorskip(MODULES[runtime])
    model, feeds = CASES[runtime, name]
    report = rewrite(model, inputs=feeds, target=runtime).report
    assert report.rewrites
    assert any(runtime in it.against.lower() for it in report.outputs)


@pytest.mark.parametrize(("runtime", "name"), CASES)
def test_the_table_rewrites_it_too(runtime, name):
    report = rewrite(CASES[runtime, name][0], target=runtime, no_check=True).report
    assert report.rewrites
    assert "not run in Open" in report.message


@pytest.mark.parametrize("runtime", ["tract", "mnn"])
def test_a_runtime_that_lacks_an_operator_gets_another_form(runtime):
    if importlib.util.find_spec(MODULES[runtime]) is None:  # importing MNN here would send telemetry
        pytest.skip(f"{runtime} is not installed")
    model, feeds = CASES["opencv", "fold"]
    for result in (rewrite(model, inputs=feeds, target=runtime), rewrite(model, target=runtime, no_check=True)):
        assert "Col2Im" not in op_types(result.model)


@pytest.mark.parametrize(("size", "before", "stays"), [(3, -3, True), (3, -4, False), ("n", -1, False), ("n", 1, True)])
def test_mnn_gets_no_pad_that_may_crop_past_its_axis(size, before, stays):
    model = parse(f"g (float[{size}] x) => (y) <int64[2] pads = {{{before}, 2}}> {{ y = Pad(x, pads) }}")
    assert ("Pad" in op_types(rewrite(model, target="mnn", no_check=True).model)) == stays


def test_a_form_for_openvino_takes_an_empty_axis_such_as_a_cache():
    model = parse("g (float[n, k, m, 4] x, float[n, k, 4, l] w) => (y) { y = MatMul(x, w) }", opset=18)
    flat = Target("flat", [Limit("MatMul", "it has too many axes", lambda use: use.rank > 3)], base="openvino")
    result = rewrite(model, target=flat, no_check=True).model
    assert run(result, {"x": randn(2, 3, 5, 4), "w": randn(2, 3, 4, 0)})[0].shape == (2, 3, 5, 0)


def test_a_resize_that_only_needs_respelling_stays_one_node():
    report = rewrite(CASES["opencv", "axes"][0], target="opencv", no_check=True).report
    assert set(report.rewrites[0].replacement) == {"Resize"}


@pytest.mark.parametrize("operator", ["IsNaN", "IsInf"])
@pytest.mark.parametrize("x", [np.float32([1, np.nan, np.inf, -np.inf] * 6), np.array(np.nan, np.float32)])
def test_openvino_gets_comparisons_for_the_tests_that_spoil_their_input(operator, x):
    """Only some processors show the fault, so the runtime may keep the node; its table never does."""
    pytest.importorskip("openvino")
    size = "[24]" if x.ndim else ""
    text = f"""g (float{size} x) => (float{size} y, float{size} z)
        {{ t = Add(x, x) found = {operator}(t) y = Cast<to = 1>(found) z = Mul(t, x) }}"""
    model = parse(text, opset=20, ir_version=9)
    assert operator not in op_types(rewrite(model, target="openvino", no_check=True).model)
    result = rewrite(model, inputs={"x": x}, target="openvino")
    assert any("OpenVINO" in it.against for it in result.report.outputs)


def test_openvino_refuses_arithmetic_that_needs_64_bits():
    model = single("Add", ints(3), 2**40)[0]
    with pytest.raises(UnsupportedError, match="32 bits"):
        rewrite(model, target="openvino", no_check=True)
    with pytest.raises(CheckError, match=r"the node v1 \(Add\) differs .* OpenVINO"):
        rewrite(model, target="openvino")


def test_a_target_of_ones_own_adds_to_its_base():
    npu = Target("npu", [Limit("GridSample", "the NPU has no sampler")], base="tensorrt")
    for model, feeds in (single("GridSample", X, randn(2, 4, 4, 2)), CASES["opencv", "fold"]):
        result = rewrite(model, inputs=feeds, target="npu", rules=[npu]).model
        assert {"GridSample", "Col2Im"}.isdisjoint(node.op_type for node in result.graph.node)
