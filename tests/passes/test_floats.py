"""Truth values and integers in float arithmetic, against ONNX Runtime on the original."""

from dataclasses import replace

import numpy as np
import pytest
from graphs import op_types, parse, run

from rewriter import Limit, Target, UnsupportedError, rewrite

FLOATS = Target("floats", floats_up_to=2**24, static=True)
CONSTANTS = """float zero = {0}, float four = {4}, float low = {-3}, float lowest = {-inf}, int64 two = {2},
    int64 big = {16777217}, int64[1] first = {0}, float[5, 6] table = """ + str(set(range(30)))
EDGES = np.array([-np.inf, -3.4028235e38, -2.5, -1e-30, 0, 1e-30, 1, 3.4028235e38, np.inf], np.float32)
INDEX = "b = Clip(x, zero, four)  i = Cast<to = 7>(b)"
SIGNED = "b = Clip(x, low, four)  i = Cast<to = 7>(b)"
NOT_FLOAT = {"And", "Cast", "Equal", "Gather", "GatherElements", "Greater", "Less", "Mod", "Not", "Or", "Where", "Xor"}


def rewritten(body, shape="9, 9", opset=17, **options):
    model = parse(f"g (float[9, 9] x, float[9, 9] z) => (float[{shape}] y) <{CONSTANTS}> {{ {body} }}", opset)
    return model, rewrite(model, target=FLOATS, **options)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        *((f"c = {it}(x, z)  y = Where(c, x, z)", "9, 9") for it in ("Less", "GreaterOrEqual")),
        *((f"c = {it}(x, z)  y = Cast<to = 1>(c)", "9, 9") for it in ("Equal", "Greater", "LessOrEqual")),
        *(
            (f"a = Less(x, z)  b = Less(x, zero)  c = {it}(a, b)  y = Cast<to = 1>(c)", "9, 9")
            for it in ("And", "Or", "Xor")
        ),
        ("a = Cast<to = 9>(x)  c = Not(a)  t = Transpose(c)  y = Where(t, lowest, z)", "9, 9"),
        ("c = Equal(x, lowest)  s = Tanh(z)  y = Where(c, zero, s)", "9, 9"),
        (f"{SIGNED}  m = Mul(i, two)  s = ReduceSum(m, first)  y = Cast<to = 1>(s)", "1, 9"),
        (f"{INDEX}  q = Div(i, two)  r = Mod(i, two)  c = Less(q, r)  y = Cast<to = 1>(c)", "9, 9"),
        (f"{SIGNED}  q = Div(i, two)  y = Cast<to = 1>(q)", "9, 9"),
        *((f"{SIGNED}  r = Mod<fmod = {it}>(i, two)  y = Cast<to = 1>(r)", "9, 9") for it in (0, 1)),
        ("b = Clip(x, low, four)  c = Greater(z, zero)  q = Div(b, z)  y = Where(c, q, x)", "9, 9"),
        ("b = Clip(x, low, four)  c = Equal(z, zero)  q = Div(b, z)  y = Where(c, zero, q)", "9, 9"),
        (f"{SIGNED}  y = Gather(table, i)", "9, 9, 6"),
        (f"{INDEX}  y = Gather<axis = 1>(table, i)", "5, 9, 9"),
        (f"{SIGNED}  t = Clip(z, low, four)  y = GatherElements<axis = 0>(t, i)", "9, 9"),
    ],
)
def test_exact_on_edge_values(body, shape):
    model, result = rewritten(body, shape, no_check=True)
    feeds = dict(zip("xz", map(np.ascontiguousarray, np.meshgrid(EDGES, EDGES))))
    assert NOT_FLOAT.isdisjoint(op_types(result.model))
    np.testing.assert_array_equal(run(result.model, feeds)[0], run(model, feeds)[0])


@pytest.mark.parametrize(
    ("body", "stays"),
    [
        ("c = Greater(x, zero)  l = Log(x)  y = Where(c, l, z)", "Where"),  # it hides a NaN
        ("q = Div(x, z)  c = Less(q, zero)  y = Cast<to = 1>(c)", "Less"),
        (f"{INDEX}  c = Less(z, low)  t = Where(c, lowest, z)  y = GatherElements(t, i)", "GatherElements"),
        ("c = IsNaN(x)  y = Where(c, z, x)", "IsNaN"),
        (f"{INDEX}  s = Add(i, big)  r = Mod(s, two)  y = Cast<to = 1>(r)", "Mod"),  # float32 would round the sum
    ],
)
def test_what_would_not_be_exact_stays(body, stays):
    assert stays in op_types(rewritten(body, no_check=True)[1].model)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(("scores", "masked"), [("Tanh(x)", "low"), ("Tanh(x)", "lowest"), ("Min(x, four)", "lowest")])
def test_a_softmax_that_gives_zeros_for_a_masked_row(scores, masked, opset):
    body = f"""s = {scores}  c = Less(z, zero)  m = Where(c, {masked}, s)
        w = Softmax(m)  n = IsNaN(w)  y = Where(n, zero, w)"""
    model, result = rewritten(body, opset=opset)
    assert {"IsNaN", *NOT_FLOAT}.isdisjoint(op_types(result.model))
    feeds = {"x": np.tile(EDGES, (9, 1)), "z": np.add.outer(np.arange(9), np.arange(9)).astype(np.float32) - 9.5}
    np.testing.assert_allclose(run(result.model, feeds)[0], run(model, feeds)[0], atol=1e-7)


def test_a_float_of_unknown_size_needs_no_integer_for_its_whole_part():
    model, result = rewritten("i = Cast<to = 7>(x)  t = Transpose(i)  y = Cast<to = 1>(t)")
    feeds = dict.fromkeys("xz", np.resize(np.float32([-1e15, -2.5, -0.5, 0, 1, 2**24 + 2, 1e15]), (9, 9)))
    assert "Cast" not in op_types(result.model)
    np.testing.assert_array_equal(run(result.model, feeds)[0], run(model, feeds)[0])


@pytest.mark.parametrize("opset", [11, 17])
def test_the_check_holds_it_and_the_report_says_so(opset):
    report = rewritten(f"{INDEX}  y = GatherElements<axis = 1>(z, i)", opset=opset)[1].report
    assert report.verdict == "equivalent" and any("must be finite" in note for note in report.notes)


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ("2, 3, 6, 8", "kernel_shape = [2, 2], strides = [2, 2]"),
        ("2, 3, 7, 9", "kernel_shape = [2, 2], strides = [2, 2]"),
        ("1, 2, 7, 8", "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"),
        ("1, 2, 5, 8", "kernel_shape = [3, 2], strides = [1, 3], pads = [0, 1, 2, 0]"),
        ("2, 2, 11", "kernel_shape = [3], strides = [2]"),
    ],
)
def test_an_unpooling_needs_no_indices_even_with_ties_and_overlaps(shape, window):
    sizes = list(map(int, shape.split(",")))
    body = f"""p, i = MaxPool<{window}>(x)  w = MaxPool<{window}>(z)  v = Add(p, w)
        y = MaxUnpool<{window}>(v, i, s)"""
    model = parse(f"g (float[{shape}] x, float[{shape}] z) => (y) <int64[{len(sizes)}] s = {{{shape}}}> {{ {body} }}")
    result, random = rewrite(model, target=FLOATS, no_check=True).model, np.random.default_rng(0)
    feeds = {"x": random.integers(-2, 1, sizes).astype(np.float32), "z": random.normal(size=sizes).astype(np.float32)}
    assert "MaxUnpool" not in op_types(result) and all(len(it.output) == 1 for it in result.graph.node)
    np.testing.assert_array_equal(run(result, feeds)[0], run(model, feeds)[0])


def test_ncnn_gets_floats_by_its_table_too():
    body = "i = ArgMax<axis = 1, keepdims = 0>(x)  t = Gather(z, i)  c = Less(t, x)  y = Where(c, t, x)"
    model = parse(f"g (float[9, 9] x, float[9, 9] z) => (float[9, 9] y) {{ {body} }}")
    result = rewrite(model, target="ncnn")
    assert result.report.verdict == "equivalent" and NOT_FLOAT.isdisjoint(op_types(result.model))


def test_what_floats_cannot_replace_is_blocked_by_a_limit():
    model = parse("g (float[9] x) => (bool[9] y) { s = Tanh(x)  [last] y = Less(s, x) }")
    with pytest.raises(UnsupportedError, match=r"(?s)ncnn has no casts.*last"):
        rewrite(model, target="ncnn")


def test_an_index_becomes_a_float_without_a_cast():
    body = "e = Gather(table, i)  c = Equal(i, two)  f = Cast<to = 1>(c)  y = MatMul(f, e)"
    model = parse(f"g (int64[1, 4] i) => (y) <{CONSTANTS}> {{ {body} }}")
    result = rewrite(model, target=replace(FLOATS, limits=[Limit("Cast", "lacks it")])).model
    feeds = {"i": np.array([[2, -3, 4, -5]])}
    assert {"Cast", "Equal"}.isdisjoint(op_types(result))
    np.testing.assert_array_equal(run(result, feeds)[0], run(model, feeds)[0])


def test_a_refusal_says_why_floats_would_not_do():
    body = "c = Less(x, z)  l = Log(x)  y = Where(c, l, z)"
    with pytest.raises(UnsupportedError, match="a NaN may arise just before it"):
        rewrite(parse(f"g (float[9] x, float[9] z) => (float[9] y) {{ {body} }}"), target="ncnn")


def test_a_mask_that_is_too_large_to_fold_needs_no_cast():
    constants = "bool no = {0}, int64[2] sides = {300, 300}, float zero = {0}"
    body = "m = Expand(no, sides)  t = Transpose(m)  y = Where(t, zero, x)"
    model = parse(f"g (float[300, 300] x) => (y) <{constants}> {{ {body} }}")
    result = rewrite(model, target=replace(FLOATS, limits=[Limit("Cast Where", "lacks it")]))
    assert result.report.verdict == "equivalent" and NOT_FLOAT.isdisjoint(op_types(result.model))
