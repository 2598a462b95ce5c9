import numpy as np
import pytest
from cases import randn
from graphs import op_types, parse, run

import rewriter

UNPOOL = """g (float[n, 3, {}] x) => (y) <int64[2] zeros = {{0, 0}}, int64[2] ones = {{1, 1}}, int64[2] axes = {{2, 3}},
    int64[1] two = {{2}}, int64[1] four = {{4}}, int64[2] larger = {{9, 7}}> {{
    v, j = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
    unused, positions = MaxPool<kernel_shape = [1, 1], strides = [1, 1]>(x)
    first = Slice(positions, zeros, ones, axes)
    i = Sub(j, first)
    shape = Shape(x)
    same = Slice(shape, two, four)
    y = aten.max_unpool2d(v, i, {}) }}"""


@pytest.mark.parametrize("sizes", ["8, 6", "h, w"])
def test_an_unpool_to_the_pooled_size_reads_the_indices_directly(sizes):
    assert op_types(rewriter.rewrite(parse(UNPOOL.format(sizes, "same"))).model) == ["MaxPool", "Shape", "MaxUnpool"]


def test_an_unpool_to_another_size_keeps_the_offsets():
    model = parse(UNPOOL.format("8, 6", "larger"))
    x = np.random.default_rng(0).standard_normal((2, 3, 8, 6), np.float32)
    collapsed, plain = (rewriter.rewrite(model, skip=skip).model for skip in ([], ["max_pool_indices"]))
    assert (op_types(collapsed).count("MaxPool"), op_types(plain).count("MaxPool")) == (1, 2)
    np.testing.assert_array_equal(run(collapsed, {"x": x})[0], run(plain, {"x": x})[0])


def normalized(p=2, axis=-1, eps=1e-12, opset=13):
    divisor = "c = aten.clamp_min(m, eps)  d = aten.expand_as(c, x)" if eps else "d = aten.clone(m)"
    return parse(
        f"""g (float[n, 3, 5] x) => (y)
            <int64 p = {{{p}}}, int64[1] dim = {{{axis}}}, bool keep = {{1}}, double eps = {{{eps}}}> {{
            m = aten.norm(x, p, dim, keep)  {divisor}  y = aten.div(x, d) }}""",
        opset,
    )


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
@pytest.mark.parametrize(("p", "eps"), [(1, 0), (2, 0), (1, 1e-12), (2, 1e-12)])
def test_dividing_by_the_last_axis_norm(p, eps, opset):
    result = rewriter.rewrite(normalized(p, eps=eps, opset=opset), fuse=["normalize"])
    assert op_types(result.model) == ["LpNormalization"]
    assert "as --fuse allows" in str(result.report)


@pytest.mark.parametrize(("floor", "is_fused"), [(0.5, True), (0, False)])
def test_by_default_only_where_no_short_vector_can_arrive(floor, is_fused):
    model = parse(f"""g (float[n, 5] x) => (y) <float eps = {{1e-12}}, float floor = {{{floor}}}> {{
        a = Max(x, floor)  m = ReduceL2<axes = [1]>(a)  c = Max(m, eps)  y = Div(a, c) }}""")
    result = rewriter.rewrite(model, optimize=True).model
    assert ("LpNormalization" in op_types(result)) == is_fused
    feeds = {"x": np.full((1, 5), 1e-14, np.float32)}
    np.testing.assert_allclose(run(result, feeds), run(model, feeds), rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (normalized(axis=1), {}),
        (normalized(p=3), {}),
        (normalized(eps=0.1), {}),
        (normalized(), {"skip": ["normalize"]}),
        (normalized(), {"forbid": ["LpNormalization"]}),
    ],
)
def test_other_norms_stay_unfused(model, options):
    assert "LpNormalization" not in op_types(rewriter.rewrite(model, fuse=["normalize"], **options).model)


def test_the_fusion_is_left_out_where_the_inputs_show_a_difference():
    x = np.ones((2, 3, 5), np.float32)
    x[0, 0] = 1e-14
    result = rewriter.rewrite(normalized(), inputs={"x": x}, fuse=["normalize"])
    assert ("LpNormalization" in op_types(result.model), "normalize was left out" in result.report.notes[0]) == (
        False,
        True,
    )


SHUFFLE = """g (float[{0}, 8, 3, 5] x) => (y) <int64[6] split = {{{1}}}, int64[4] merged = {{-1, 2, 6, 10}}> {{
    a = Reshape(x, split)  b = Transpose<perm = [{2}]>(a)  y = Reshape(b, merged) }}"""


@pytest.mark.parametrize(
    ("text", "after"),
    [
        (SHUFFLE.format("n", "-1, 2, 2, 2, 3, 5", "0, 1, 4, 2, 5, 3"), ["DepthToSpace"]),
        (SHUFFLE.format("2", "2, 2, 2, 2, 3, 5", "0, 3, 4, 1, 5, 2"), ["DepthToSpace"]),
        (SHUFFLE.format("n", "-1, 2, 2, 2, 5, 3", "0, 1, 4, 2, 5, 3"), ["Reshape", "Transpose", "Reshape"]),
        (
            """g (float[n, 2] x) => (y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}> {
                t = Transpose(w)  same = Identity(x)  m = MatMul(same, t)  y = Add(m, b) }""",
            ["Gemm"],
        ),
        (
            """g (float[n, 5] x) => (y) <float eps = {1e-12}> { z = Max(x, eps)  w = Exp(z)
                m = ReduceL2<axes = [1]>(w)  c = Clip(m, eps, "")  s = Shape(w)  e = Expand(c, s)  y = Div(w, e) }""",
            ["Max", "Exp", "LpNormalization"],
        ),
        (
            """g (float[n, 5] x) => (y) <float two = {2}, float half = {0.5}, int64[1] last = {-1}> {
                z = Max(x, half)  a = Abs(z)  p = Pow(a, two)  t = ReduceSum(p, last)  m = Pow(t, half)
                y = Div(z, m) }""",
            ["Max", "LpNormalization"],
        ),
        (
            """g (float[1] x) => (y) <int64[2] s = {2000, 2000}> { c = ConstantOfShape(s)  y = Add(x, c) }""",
            ["ConstantOfShape", "Add"],
        ),
    ],
)
def test_optimize(text, after):
    model = parse(text)
    assert op_types(rewriter.rewrite(model).model) == op_types(model)
    result = rewriter.rewrite(model, optimize=True)
    assert (op_types(result.model), result.report.verdict) == (after, "equivalent")
    assert result.model.graph.input == model.graph.input


@pytest.mark.parametrize(
    ("text", "opset", "shapes"),
    [
        ("g (float[n, 3] a, float[n, 3] b) => (y) { s = Shape(a)  y = Expand(b, s) }", 13, [(4, 3), (1, 3)]),
        ("g (float[n, n] a) => (y) { s = Shape(a)  t = Transpose(a)  y = Reshape(t, s) }", 13, [(4, 3)]),
        (
            "g (float[n, 2] a, float[m, 2] b) => (y) <float[2, 2] w = {1, 2, 3, 4}> {p = MatMul(a, w) y = Add(p, b)}",
            13,
            [(1, 2), (4, 2)],
        ),
        ("g (float[n, 3, h] a) => (y) { y = Flatten(a) }", 11, [(0, 3, 2)]),
        ("g (float[n, 3] a) => (y) { r = Relu(a)  y = Clip<min = 0.5, max = 6.0>(r) }", 9, [(5, 3)]),
        (
            "g (float[4, 3] a) => (y) <int64 i = {1}, int64 k = {2}> {s = SplitToSequence(a, k) y = SequenceAt(s, i)}",
            13,
            [(4, 3)],
        ),
    ],
)
def test_optimize_assumes_no_more_than_the_model_says(text, opset, shapes):
    model, feeds = parse(text, opset), {name: randn(*shape) for name, shape in zip("ab", shapes)}
    new = rewriter.rewrite(model, optimize=True).model
    np.testing.assert_allclose(run(new, feeds)[0], run(model, feeds)[0], rtol=1e-6, strict=True)


@pytest.mark.parametrize(("operator", "number"), [("Add", 1e-8), ("Sub", 1e-12), ("Mul", 0.999999), ("Div", 1.000001)])
def test_optimize_keeps_a_constant_that_is_almost_neutral(operator, number):
    model = parse(f"g (float[n] x) => (y) <float c = {{{number}}}> {{ r = Relu(x)  t = {operator}(r, c)  y = Log(t) }}")
    assert op_types(rewriter.rewrite(model, optimize=True).model) == ["Relu", operator, "Log"]


def test_optimize_leaves_a_default_open():
    model = parse("g (float[2] x, float k) => (y) <float k = {1}> { d = Add(k, k)  m = Mul(x, k)  y = Mul(m, d) }")
    feeds = {"x": randn(2), "k": np.array(3, np.float32)}
    np.testing.assert_array_equal(run(rewriter.rewrite(model, optimize=True).model, feeds), run(model, feeds))


def test_an_assignment_to_a_slice_that_data_decides_becomes_a_mask():
    model = parse("""g (float[2, 6] x, float[2, 1] v, int64 a, int64 b) => (y)
        <int64 one = {1}, int64[2] row = {1, -1}, int64[2] rows = {2, 1}> {
        places = Range(a, b, one)  view = Reshape(places, row)  indices = Tile(view, rows)
        shape = Shape(indices)  updates = Expand(v, shape)  y = ScatterElements<axis = 1>(x, indices, updates) }""")
    bounds = [(1, 4), (0, 6), (-3, -1), (-2, 2), (3, 3)]
    feeds = [{"x": randn(2, 6), "v": randn(2, 1), "a": np.array(a), "b": np.array(b)} for a, b in bounds]
    result = rewriter.rewrite(model, optimize=True, inputs=feeds[0]).model
    assert "ScatterElements" not in op_types(result)
    for feed in feeds:
        np.testing.assert_array_equal(run(result, feed), run(model, feed))
