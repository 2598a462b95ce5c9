"""Faults that random graphs showed, cut down. Each result must agree with its original at other sizes too."""

import numpy as np
import onnx
import onnxruntime
import pytest
from cases import randn
from graphs import op_types, parse, run
from random_graphs import BASIC

import rewriter

CASES = {
    "two axes of one name": (
        """g (float[b, n] x, float[b, n] z) => (float[?, ?] y) { s = Shape(x)  r = Reshape(x, s)  e = Exp(r)
            m = ReduceMean<axes = [1]>(e)  t = Shape(z)  q = Reshape(z, t)  u = Sub(q, m)
            v = Tanh(u)  y = Relu(v) }""",
        {},
        [(2, 5), (2, 8)],
    ),
    "a Slice at opset 10": (
        """g (float[b, n] x) => (float[?, ?] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] end = {90}> {
            s = Slice(x, zero, end, one)  e = Exp(s)  m = ReduceMax(e)  u = Add(x, m)  v = Tanh(u)  y = Relu(v) }""",
        {"opset": 10},
        [(2, 95)],
    ),
    "an empty axis without allowzero": (
        """g (float[b, n, w] x) => (float[?, ?, ?] y) <int64[3] order = {2, 0, 1}> {
            s = Shape(x)  t = Gather(s, order)  y = Reshape<allowzero = 1>(x, t) }""",
        {"opset": 13},
        [(4, 0, 0)],
    ),
    "an empty axis on a short list": (
        """g (float[b, n, w] x) => (float[?, ?, ?, ?] y) <int64[1] one = {1}> {
            m = ReduceL1<axes = [1], keepdims = 0>(x)  f = Flatten<axis = 2>(x)  s = ReduceSum(f)
            a = Add(m, s)  c = Unsqueeze(a, one)  y = Unsqueeze(c, one) }""",
        {"only": [BASIC]},
        [(0, 3, 0)],
    ),
    **{
        f"an empty batch beside a folded size, with {keywords}": (
            """g (float[b, 4, n] x) => (float[?, ?, ?, ?] y)
                <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}> {
                s = Shape(x)  c = Gather(s, one)  n = Gather(s, two)  h = Div(c, two)
                t = Concat<axis = 0>(zero, two, h, n)  y = Reshape(x, t) }""",
            keywords,
            [(0, 4, 5)],
        )
        for keywords in ({"optimize": True}, {"opset": 9}, {"forbid": ["int64"]})
    },
    "the state of nested loops": (
        """g (float[n] x) => (float[?] y) <bool yes = {1}, int64 two = {2}> {
            y = Loop(two, yes, x) <body = outer (int64 i, bool c, float[] s) => (bool c, float[] t) {
                before = Size(s)
                t = Loop(two, yes, s) <body = inner (int64 j, bool d, float[] u) => (bool d, float[] w) {
                    now = Size(u)  grown = Sub(now, before)  g = Cast<to = 1>(grown)  v = Add(u, g)
                    w = Concat<axis = 0>(v, x) }> }> }""",
        {"optimize": True},
        [(4,)],
    ),
    "a scale between two roundings": (
        """g (float[b, 2, n] x) => (float[?, ?, ?] y) <float s = {0.03}, uint8 z = {128},
            float[2, 2, 1] w = {0.3, -0.2, 0.0004, 0.0003}, float[2, 1] d = {1, 0.001}> {
            q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  c = Conv(a, w)  e = Div(c, d)
            p = QuantizeLinear(e, s, z)  y = DequantizeLinear(p, s, z) }""",
        {"optimize": True},
        [(2, 2, 9)],
    ),
    "branches of two shapes at opset 10": (
        """g (float[b, 4] x) => (float[?, ?] y) <float zero = {0}> {
            s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)
            y = If(c) <then_branch = yes () => (float[] a) { a = Relu(x) },
                else_branch = no () => (float[] m) { m = ReduceMean<axes = [1]>(x) }> }""",
        {"opset": 10},
        [(7, 4)],
    ),
    "five axes without Shape": (
        """g (float[b, 4, h, w] x) => (float[?, ?, ?, ?] y) <int64[2] sides = {2, 3}, int64[3] blocks = {-1, 2, 2}> {
            s = Shape(x)  e = Gather(s, sides)  t = Concat<axis = 0>(blocks, e)  r = Reshape(x, t)  c = Relu(r)
            y = Reshape(c, s) }""",
        {"only": [BASIC], "max_rank": 4},
        [(1, 4, 7, 2)],
    ),
    "a rule that reads past a Cast": (
        "g (float[n] x) => (int64[n] y) <int64 k = {-1}> { a = Cast<to = 6>(x)  b = Cast<to = 7>(a)  y = Max(b, k) }",
        {"forbid": ["int64"]},
        [(9,)],
    ),
    "equal bounds, backwards": (
        """g (float[n, 3] x) => (float[?, ?] y) <int64[1] far = {-99}, int64[1] zero = {0}, int64[1] back = {-1}> {
            y = Slice(x, far, far, zero, back) }""",
        {},
        [(4, 3)],
    ),
    "an Einsum that broadcasts": (
        """g (float[b, 2, 5] x) => (float[?, ?, ?] y) <float[1, 1, 2] w = {1, 2}> {
            y = Einsum<equation = "...ij,...jk->...ik">(w, x) }""",
        {},
        [(4, 2, 5)],
    ),
    "a scale that rounds": (
        'g (float[b, 1, 20] x) => (float[?, ?, ?] y) <float[3] s = {1, 1, 0.7}> { y = Resize(x, "", s) }',
        {},
        [(4, 1, 20)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_right_at_other_sizes(name):
    text, keywords, shapes = CASES[name]
    model = parse(text, 17)
    result = rewriter.rewrite(model, **keywords).model
    feeds = {it.name: randn(*shape) for it, shape in zip(model.graph.input, shapes)}
    (got,), (want,) = run(result, feeds), run(model, feeds)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_size_that_an_input_decides_is_not_declared():
    model = parse("g (float[3, 4] x, int64[1] axes) => (float[3, 1, 4] y) { y = Unsqueeze(x, axes) }")
    dims = rewriter.rewrite(model).model.graph.output[0].type.tensor_type.shape.dim
    assert [dim.HasField("dim_value") for dim in dims] == [False] * 3


def test_static_shapes_leave_an_optional_input_that_decides_no_size():
    text = "g (float[2, 6] x, int64[1] k, int64 shift) => (y) <int64[1] k = {2}, int64 shift = {0}>"
    result = rewriter.rewrite(parse(text + "{ v, i = TopK(x, k)  y = Add(i, shift) }"), static=True)
    assert [it.name for it in result.model.graph.input] == ["x", "shift"]


@pytest.mark.parametrize(("pads", "stays"), [(0, True), (1, False)])
def test_a_window_that_opset_22_may_drop(pads, stays):
    window = f"ceil_mode = 1, kernel_shape = [2], strides = [2], pads = [{pads}, {pads}]"
    model = parse(f"g (float[1, 2, n] x) => (float[1, 2, ?] y) {{ y = MaxPool<{window}>(x) }}", 22, 10)
    nodes = rewriter.rewrite(model, opset=13).model.graph.node
    assert any(it.name == "ceil_mode" and it.i for node in nodes for it in node.attribute) == stays


def test_float64_keeps_a_difference_of_close_numbers():
    model = parse("g (double[1, 1, n] x) => (double[1, 1, ?] y) <double[1, 1, 2] w = {-1, 1}> { y = Conv(x, w) }")
    feeds = {"x": 1e9 + np.array([[[0, 0.25, 1]]])}
    assert run(rewriter.rewrite(model).model, feeds)[0].tolist() == [[[0.25, 0.75]]]
    assert op_types(rewriter.rewrite(model, forbid=["float64"]).model) == ["Cast", "Conv", "Cast"]


def test_float64_without_an_exact_form_names_the_flag():
    model = parse("g (double[1, 1, n] x) => (double[1, 1, ?] y) <double[1, 1, 2] w = {-1, 1}> { y = Conv(x, w) }")
    with pytest.raises(rewriter.UnsupportedError) as refusal:
        rewriter.rewrite(model, only=["Cast", "Conv"])
    assert "--forbid float64" in str(refusal.value.report)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_needs_no_float64(dtype):
    kind, info = np.dtype(dtype).name, np.iinfo(dtype)
    model = parse(f"g ({kind}[n] a, {kind}[n] b) => ({kind}[n] y) {{ y = Div(a, b) }}")
    target = rewriter.Target("floats", [rewriter.Limit("Div", "of integers", lambda use: use.dtype().kind == "i")])
    result = rewriter.rewrite(model, target=target).model
    assert onnx.TensorProto.DOUBLE not in {it.type.tensor_type.elem_type for it in result.graph.value_info}
    random = np.random.default_rng(0)
    a, b = (
        random.integers(info.min, info.max, 9999, dtype) >> random.integers(0, info.bits, 9999, dtype) for _ in "ab"
    )
    feeds = {"a": np.append(a, dtype([info.min, info.max])), "b": np.append(np.where(b == 0, 3, b), dtype([1, 1]))}
    np.testing.assert_array_equal(run(result, feeds), run(model, feeds))


@pytest.mark.parametrize("length", ["n", 5])
def test_a_conv_transpose_of_opset_10_gets_its_pads_stated(length):
    text = f"""g (float[1, 1, {length}] x) => (float[1, 1, ?] y) <float[1, 1, 3] w = {{1, 2, 3}}> {{
        y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2]>(x, w) }}"""
    model, feeds = parse(text, 10), {"x": randn(1, 1, 5)}
    result = rewriter.rewrite(model, opset=13).model
    assert "auto_pad" not in {it.name for node in result.graph.node for it in node.attribute}
    np.testing.assert_allclose(run(result, feeds), run(model, feeds), atol=1e-6)


def test_our_declared_shapes_do_not_lead_the_runtimes_optimiser_to_fail_on_an_empty_batch():
    model = parse("""g (float[batch, 2, width] x) => (y) <int64 first = {0}, int64[1] front = {0},
        int64[1] last = {2}, int64[1] two = {2}, int64[1] rest = {-1}> {
        s = Shape(x)  w = Gather(s, last)  same = Concat<axis = 0>(rest, w, two)  v = Reshape(x, same)
        b = Gather(s, first)  n = Unsqueeze(b, front)  m = Mul(w, two)
        flat = Concat<axis = 0>(n, m)  y = Reshape(v, flat) }""")
    session = onnxruntime.InferenceSession(rewriter.rewrite(model).model.SerializeToString())
    assert session.run(None, {"x": np.zeros((0, 2, 3), np.float32)})[0].shape == (0, 6)
