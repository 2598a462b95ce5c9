"""Models taken to another opset, held to the old specification, and mended."""

import numpy as np
import onnx
import pytest
from cases import randn, table
from graphs import op_types, parse, run

import rewriter

X = randn(2, 3, 4)


def at(opset, model, feeds, **keywords):
    """The model at this opset, once it has given the original's outputs."""
    result = rewriter.rewrite(model, opset=opset, inputs=feeds, **keywords)
    assert result.report.verdict == "equivalent"
    assert result.model.opset_import[0].version == opset
    onnx.checker.check_model(result.model, full_check=True)
    for got, want in zip(run(result.model, feeds), run(model, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)
    return result.model


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 4), (11, 6), (13, 7), (17, 8), (20, 9)])
def test_subgraphs_functions_and_constants_follow(opset, ir_version):
    text = """g (float[2, 3, 4] x, bool c) => (float[2, 3, 1] y) {
        last = Constant<value_ints = [-1]>()
        y = If(c) <then_branch = t () => (float[2, 3, 1] a) { a = ReduceMean(x, last) },
                   else_branch = e () => (float[2, 3, 1] b) { f = local.Smooth(x)  b = ReduceMax(f, last) }> }
        <domain: "local", opset_import: ["": 20]> Smooth (x) => (y) { y = Gelu(x) }"""
    model = at(opset, parse(text, 20, 10), {"x": X, "c": np.array(False)})
    assert (model.ir_version, len(model.opset_import), len(model.functions)) == (ir_version, 1, 0)


def test_axes_and_indices_count_from_the_front_below_opset_11():
    text = """g (float[2, 3, 4] x, int64[2] i) => (y) <int64[1] last = {-1}> {
        a = Gather<axis = -1>(x, i)  b = Gather<axis = -2>(a, last)  c = Unsqueeze(b, last)
        d = Concat<axis = -1>(c, c)  y = Flatten<axis = -1>(d) }"""
    feeds = {"x": X, "i": np.array([-1, 0])}
    model = at(9, parse(text), feeds)
    assert all(min([it.i, *it.ints]) >= 0 for node in model.graph.node for it in node.attribute)
    indices = [node.input[1] for node in model.graph.node if node.op_type == "Gather"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in indices)
    assert all((it >= 0).all() for it in run(model, feeds)[1:])


def test_a_value_that_the_old_opset_lacks_is_not_written():
    text = """g (float[2, 3, 4] x) => (y) <float[3] s = {1, 1, 1.7}> {
        y = Resize<mode = "linear", coordinate_transformation_mode = "half_pixel_symmetric">(x, , s) }"""
    assert "Resize" not in op_types(at(18, parse(text, 19), {"x": X}))


SCAN = """g (float[2, 4] h, float[2, 3, 4] x) => (float[2, 4] last, float[2, 3, 4] y) {
    last, y = Scan("", h, x) <num_scan_inputs = 1, directions = [1], body = b (float[4] s, float[4] v) => (float[4] t,
        float[4] u) { t = Add(s, v)  u = Clip<min = 0.0>(t) }> }"""


@table(
    (10, "g (float[2, 3, 4] x) => (y) <float[3] s = {1, 1.7, 0.6}> { y = Resize(x, s) }"),
    (9, "g (float[2, 3, 4] x) => (y) <float[3] s = {1, 2, 1.5}> { y = Upsample(x, s) }"),
    (9, "g (float[2, 3, 4] x) => (float[2, 3, 4] y, float[2, 3, 4] m) { y, m = Dropout(x) }"),
    (9, "g (float[2, 3, 4] x) => (y, i) { s = LogSoftmax(x)  y, i = TopK<k = 2>(s) }"),
    (9, """g (float[2, 3, 4] x) => (y) { h = Cast<to = 10>(x)  c = Clip<max = 0.5>(h)
            y = Pad<pads = [0, 1, 0, 0, 0, 1], value = 2.0>(c) }"""),
    (11, "g (float[2, 3, 4] x) => (a, b) { a, b = Split<axis = 2>(x) }"),
    (8, SCAN),
)  # fmt: skip
@pytest.mark.parametrize("opset", [13, 21])
def test_an_old_form_is_raised(row, opset):
    at(opset, parse(row[1], row[0], 4), {"x": X} | ({"h": X[:, 0].copy()} if row[1] is SCAN else {}))


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_a_plain_enlargement_stays_one_node(opset):
    text = "g (float[n, 1, 3, 4] x) => (y) <float[4] s = {1, 1, 2, 3}> { y = Resize(x, , s) }"
    assert op_types(at(opset, parse(text), {"x": X[:, None]})) == ["Resize" if opset == 10 else "Upsample"]


def test_an_opset_that_is_too_new_is_lowered_unless_kept():
    model = parse("g (float[2, 3, 4] x) => (y) { y = Log1p(x) }", 29, 14)
    result = rewriter.rewrite(model)
    assert "lowered to 28" in result.report.notes[0]
    np.testing.assert_allclose(run(result.model, {"x": abs(X)})[0], np.log1p(abs(X)), rtol=1e-6)
    with pytest.warns(rewriter.UncheckedWarning):
        assert rewriter.rewrite(model, keep_opset=True).model.opset_import[0].version == 29


def test_an_operator_without_a_kernel_or_a_rule_lowers_the_opset():
    model = parse("g (float[2, 3, 4] x) => (y) { y = RandomNormalLike(x) }", 22, 10)
    assert run(rewriter.rewrite(model, no_check=True).model, {"x": X})[0].shape == X.shape
    with pytest.raises(rewriter.UnsupportedError, match="--opset 21"):
        rewriter.rewrite(model, keep_opset=True)


@table(
    (18, "{ y = ReduceSum<axes = [1]>(x) }"),
    (11, "<int64[1] a = {1}> { y = ReduceSum(x, a) }"),
    (13, "<int32[1] a = {1}> { y = ReduceSum(x, a) }"),
)
def test_axes_in_another_opsets_spelling_are_mended(row):
    result = rewriter.rewrite(parse(f"g (float[2, 3, 4] x) => (y) {row[1]}", row[0]))
    assert "mended" in result.report.notes[0]
    np.testing.assert_allclose(run(result.model, {"x": X})[0], X.sum(1, keepdims=True), rtol=1e-5)


@table(("17", "float8_e4m3fn", 19), ("16", "bfloat16", 13))
def test_a_type_that_the_opset_lacks_is_refused_by_name(row):
    model = parse(f"g (float[2] x) => (float[2] y) {{ a = Cast<to = {row[0]}>(x)  y = Cast<to = 1>(a) }}", 21, 10)
    with pytest.raises(rewriter.UnsupportedError, match=f"{row[1]}.* needs opset {row[2]}"):
        rewriter.rewrite(model, opset=12)
