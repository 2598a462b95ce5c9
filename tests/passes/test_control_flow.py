"""If, Loop, Scan and sequences that may not stay, against ONNX Runtime on the original."""

import numpy as np
import pytest
from graphs import op_types, parse, run

from rewriter import Limit, Target, UnsupportedError, limits, rewrite

CONSTANTS = """<int64 zero = {0}, int64 three = {3}, int64 many = {5000}, int64 two = {2}, bool yes = {1},
    int64[1] first = {0}, float ten = {10}, float[1, 1, 4] window = {1, 2, 3, 4}, int64[2] leading = {0, 1}>"""
SEQUENCES = ["SequenceEmpty", "SequenceInsert", "SequenceAt", "SplitToSequence", "ConcatFromSequence"]


def x(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def without(forbid, signature, body, *feeds, opset=16, **keywords):
    model = parse(f"net {signature} {CONSTANTS} {{ {body} }}", opset)
    result = rewrite(model, forbid=forbid, inputs=feeds[0], **keywords)
    assert result.report.verdict == "equivalent"
    assert set(forbid).isdisjoint(op_types(result.model))
    for feed in feeds:
        for got, want in zip(run(result.model, feed), run(model, feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)
    return result.model


def branching(then, otherwise, kind="float"):
    return f"""y = If(c) <then_branch = a () => ({kind}[] t) {{ {then} }},
                         else_branch = b () => ({kind}[] e) {{ {otherwise} }}>"""


def either_way(then, otherwise):
    return [{"c": np.array(True), **then}, {"c": np.array(False), **otherwise}]


@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("t = Log(x)", "e = Neg(x)"),
        ("t = Concat<axis = 0>(x, x)", "e = Identity(x)"),
        ("t = Unsqueeze(x, first)", "e = ReduceSum<keepdims = 0>(x)"),
    ],
)
def test_an_if_on_data_becomes_a_select(then, otherwise):
    feeds = either_way({"x": abs(x(3))}, {"x": x(5)})
    without(["If"], "(bool c, float[n] x) => (float[] y)", branching(then, otherwise), *feeds)


def test_a_branch_is_not_run_on_too_short_a_signal():
    body = branching("u = Unsqueeze(x, leading)  t = Conv(u, window)", "e = Unsqueeze(x, leading)")
    without(["If"], "(bool c, float[n] x) => (float[1, 1, m] y)", body, *either_way({"x": x(6)}, {"x": x(2)}))


def test_a_branch_is_not_run_on_an_index_out_of_range():
    body = branching("t = Gather(x, i)", "e = ReduceSum<keepdims = 0>(x)")
    feeds = either_way({"x": x(4), "i": np.array(2)}, {"x": x(4), "i": np.array(9)})
    without(["If"], "(bool c, float[4] x, int64 i) => (float y)", body, *feeds)


def test_a_branch_does_not_divide_by_zero():
    feeds = either_way({"i": np.array(2)}, {"i": np.array(0)})
    without(["If"], "(bool c, int64 i) => (int64 y)", branching("t = Div(three, i)", "e = Neg(i)", "int64"), *feeds)


def looping(count, step, condition="on = Identity(go)", outputs="y, rows", rows=", float[] row"):
    return f"""{outputs} = Loop({count}, yes, x) <
        body = turn (int64 i, bool go, float[] s) => (bool on, float[] t{rows}) {{ {step}  {condition} }}>"""


@pytest.mark.parametrize("opset", [11, 16])
def test_a_loop_is_unrolled(opset):
    body = looping("three", "f = Cast<to = 1>(i)  [add] t = Add(s, f)  row = Tanh(t)")
    without(["Loop"], "(float[n] x) => (float[n] y, float[3, n] rows)", body, {"x": x(2)}, {"x": x(5)}, opset=opset)


def test_a_loop_that_data_ends_keeps_its_last_state():
    condition = "m = ReduceMax<keepdims = 0>(t)  on = Less(m, ten)"
    body = looping("three", "t = Add(s, s)", condition, "y", "")
    without(["Loop"], "(float[2] x) => (float[2] y)", body, *({"x": np.float32([n, 1])} for n in (1, 3, 7)))


def test_a_loop_whose_state_grows_is_unrolled_for_static_shapes():
    body = looping("three", "t = Concat<axis = 0>(s, x)", outputs="y", rows="")
    assert "Loop" not in op_types(without([], "(float[n] x) => (float[m] y)", body, {"x": x(2)}, static=True))


def test_a_loop_of_static_shapes_stays():
    body = looping("three", "t = Add(s, x)  row = Neg(t)")
    signature = "(float[n] x) => (float[n] y, float[m, n] rows)"
    assert "Loop" in op_types(without([], signature, body, {"x": x(2)}, static=True))


def test_a_foreign_node_in_an_unrolled_loop_is_checked():
    body = looping("three", "t = aten.cumsum(s, zero)", outputs="y", rows="")
    result = rewrite(parse(f"net (float[4] x) => (float[4] y) {CONSTANTS} {{ {body} }}"), forbid=["Loop"])
    assert {it.operator for it in result.report.rewrites if it.check} == {"aten::cumsum", "Loop"}
    np.testing.assert_allclose(run(result.model, {"x": x(4)})[0], x(4).cumsum().cumsum().cumsum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("count", "message"), [("n", "only at run time"), ("many", f"{limits.UNROLLED_ITERATIONS} times")]
)
def test_a_loop_that_cannot_be_unrolled_says_why(count, message):
    body = looping(count, "t = Neg(s)", outputs="y", rows="")
    with pytest.raises(UnsupportedError, match=message):
        rewrite(parse(f"net (float[2] x, int64 n) => (float[2] y) {CONSTANTS} {{ {body} }}"), forbid=["Loop"])


def test_a_rules_own_loop_is_unrolled_where_the_target_refuses_it():
    model = parse("net (float[40, 40] x) => (float[40, 40] y) { y = aten.linalg_inv(x) }")
    fussy = Target("fussy", [Limit("Loop", "it takes no matrix as a state", lambda use: len(use.shape(2)) > 1)])
    assert "Loop" in op_types(rewrite(model, no_check=True).model)
    result, matrix = rewrite(model, target=fussy, no_check=True).model, x(40, 40) + 9 * np.eye(40, dtype=np.float32)
    assert "Loop" not in op_types(result)
    np.testing.assert_allclose(run(result, {"x": matrix})[0], np.linalg.inv(matrix), atol=1e-4)


@pytest.mark.parametrize("back", [(0, 1), (1, 0)])
def test_a_scan_is_unrolled_along_its_axes(back):
    body = f"""y, rows = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
        scan_input_directions = [{back[0]}], scan_output_directions = [{back[1]}],
        body = turn (float[n] a, float[n] b) => (float[n] c, float[n] d) {{ c = Sub(b, a)  d = Tanh(c) }}>"""
    signature = "(float[n] s, float[n, 4] x) => (float[n] y, float[n, 4] rows)"
    without(["Scan"], signature, body, {"s": x(2), "x": x(2, 4)}, {"s": x(3), "x": x(3, 4)})


GROWING = """s = Shape(x)  n = Gather(s, zero)  none = SequenceEmpty()
    all = Loop(n, yes, none) <body = turn (int64 i, bool go, seq(float[]) a) => (bool on, seq(float[]) b) {
        on = Identity(go)  row = Gather(x, i)  b = SequenceInsert(a, row) }>
    y = ConcatFromSequence<axis = 1, new_axis = 1>(all)"""


def test_a_sequence_that_a_loop_grows_becomes_a_scan_output():
    assert "Loop" in op_types(
        without(SEQUENCES, "(float[n, 4] x) => (float[4, n] y)", GROWING, {"x": x(3, 4)}, {"x": x(1, 4)})
    )


def test_with_static_shapes_that_sequence_and_its_loop_both_go():
    without([*SEQUENCES, "Loop"], "(float[n, 4] x) => (float[4, n] y)", GROWING, {"x": x(3, 4)}, static=True)


def test_a_map_over_a_known_sequence_is_unrolled():
    body = """all = SplitToSequence(x)
        new = SequenceMap(all, ten) <body = each (float[] a, float b) => (float[] c) { c = Mul(a, b) }>
        y = ConcatFromSequence<axis = 1>(new)"""
    without([*SEQUENCES, "SequenceMap"], "(float[3, n] x) => (float[1, m] y)", body, {"x": x(3, 2)}, opset=17)


@pytest.mark.parametrize("split", ["<axis = 1>(x)", "<axis = 1, keepdims = 0>(x)", "<axis = -2>(x, two)"])
@pytest.mark.parametrize(
    "read",
    ["ConcatFromSequence<axis = 0>(all)", "ConcatFromSequence<axis = -1, new_axis = 1>(all)", "SequenceAt(all, i)"],
)
def test_a_split_of_a_dynamic_axis_is_read_from_its_input(split, read):
    feeds = [{"x": x(2, n, 3), "i": np.array(-1)} for n in (4, 6, 1)]
    without(
        SEQUENCES, "(float[b, n, 3] x, int64 i) => (float[] y)", f"all = SplitToSequence{split}  y = {read}", *feeds
    )
