"""Encodings, subgraphs, functions and opsets."""

import numpy as np
import onnx
import pytest
from cases import randn
from graphs import op_types, parse, run

import rewriter
from rewriter import Op, Tensor, node

X = randn(2, 3, 4)


@pytest.mark.parametrize(
    "call",
    [
        'aten.ATen<operator = "norm", overload_name = "">(x, p, dim, keep)',
        'ATen<operator = "norm">(x, p, dim, keep)',
        'ATen<operator = "aten::norm", p = 3.0, dim = [1], keepdim = 0>(x)',
        'aten.norm(x, p, dim, keep, "")',
        "norm(x, p, dim)",
    ],
)
def test_every_encoding(call):
    model = parse(
        f"g (float[2, 3, 4] x) => (y) <double p = {{3}}, int64[1] dim = {{1}}, int64 keep = {{0}}> {{ y = {call} }}"
    )
    np.testing.assert_allclose(run(rewriter.rewrite(model).model, {"x": X})[0], np.linalg.norm(X, 3, 1), rtol=1e-5)


def test_an_in_place_node_is_taken_unless_its_write_is_read():
    text = "g (float[2, 3, 4] x) => (y) {{ a = Neg(x)  b = aten.relu_(a)  y = Add(b, {}) }}"
    assert op_types(rewriter.rewrite(parse(text.format("x"))).model) == ["Neg", "Relu", "Add"]
    with pytest.raises(rewriter.UnsupportedError, match="read again later"):
        rewriter.rewrite(parse(text.format("a")))


def test_an_assignment_lost_at_export_is_refused_with_the_remedy():
    model = parse('g (float[2] x) => (y) { lost = aten.Placeholder<name = "index_put_">(x)  y = Neg(x) }')
    with pytest.raises(rewriter.UnsupportedError, match=r"not in the file.*torch\.cat"):
        rewriter.rewrite(model)


def test_a_complex_output_is_refused():
    with pytest.raises(rewriter.UnsupportedError, match="view_as_real"):
        rewriter.rewrite(parse("g (float[3, 2] x) => (y) { y = aten.view_as_complex(x) }"))


def test_both_branches_of_an_if_are_rewritten_and_checked():
    model = parse("""
        g (float[n, 3, 4] x) => (y) <float big = {1000}, int64[1] two = {2}> {
            total = ReduceSum<keepdims = 0>(x)
            c = Greater(total, big)
            y = If(c) <then_branch = a () => (out) { out = aten.adaptive_avg_pool1d(x, two) },
                       else_branch = b () => (out) { m, i = aten.adaptive_max_pool1d(x, two)  out = aten.clone(m) }>
        }""")
    result = rewriter.rewrite(model)
    assert [bool(it.check) for it in result.report.rewrites] == [True] * 3
    np.testing.assert_array_equal(run(result.model, {"x": X})[0], X.reshape(2, 3, 2, 2).max(-1))


def test_an_if_that_shapes_decide_becomes_its_branch():
    model = parse("""
        g (float[n, 3, 1] x) => (y) <int64 last = {2}, int64 one = {1}, int64[1] axes = {2}> {
            r = aten.relu(x)  s = Shape(r)  size = Gather(s, last)  c = Equal(size, one)
            y = If(c) <then_branch = a () => (p) { p = Squeeze(r, axes) },
                       else_branch = b () => (q) { q = Identity(r) }>
        }""")
    assert op_types(rewriter.rewrite(model).model) == ["Relu", "Squeeze"]


@pytest.mark.parametrize("turns", [0, 3, 40])
def test_a_loop_whose_state_grows(turns):
    model = parse(f"""
        g (float[2, 3, 4] x) => (y, means) <int64 turns = {{{turns + 1}}}, int64[1] two = {{2}}> {{
            y, means = Loop(turns, "", x) <body = b (int64 i, bool go, state) => (bool on, next, mean) {{
                on = Identity(go)
                mean = aten.adaptive_avg_pool1d(state, two)
                next = Concat<axis = 2>(state, mean)
            }}>
        }}""")
    state = X
    for _ in range(turns + 1):
        state = np.concatenate([state, state.reshape(2, 3, 2, -1).mean(-1)], 2)
    np.testing.assert_allclose(run(rewriter.rewrite(model).model, {"x": X})[0], state, atol=1e-5)


def test_a_scan():
    model = parse("""
        g (float[3, 4] start, float[2, 3, 4] x) => (y) {
            last, y = Scan(start, x) <num_scan_inputs = 1, body = b (state, row) => (next, out) {
                next = Add(state, row)
                out = aten.relu(next)
            }>
        }""")
    (y,) = run(rewriter.rewrite(model).model, {"start": np.zeros((3, 4), np.float32), "x": X})
    np.testing.assert_allclose(y, X.cumsum(0).clip(0), atol=1e-6)


FUNCTIONS = """
    g (float[2, 3, 4] x) => (y) { a = local.Plain(x)  y = local.Outer(a) }
    <domain: "local", opset_import: ["": 13]> Plain (x) => (y) { y = Neg(x) }
    <domain: "local", opset_import: ["": 13, "local": 1]> Outer (x) => (y) { y = local.Inner(x) }
    <domain: "local", opset_import: ["": 13, "org.pytorch.aten": 1]> Inner (x) => (y) { y = aten.relu(x) }
"""


def test_only_functions_that_need_it_are_inlined():
    new = rewriter.rewrite(parse(FUNCTIONS)).model
    assert (op_types(new), [it.name for it in new.functions]) == (["Plain", "Relu"], ["Plain"])
    assert op_types(rewriter.rewrite(parse(FUNCTIONS), opset=18).model) == ["Neg", "Relu"]


@node("acme::Distinct", reference=lambda x: np.unique(x))
def unique(op: Op, x: Tensor):
    return op.Unique(x)


OLD = """g (float[2, 3, 4] x) => (y) { s = Softmax<axis = 1>(x)  m = ReduceSum<axes = [2]>(s)  y = acme.Distinct(m) }"""


def test_the_opset_is_raised_only_as_far_as_needed_and_says_so():
    result = rewriter.rewrite(parse(OLD, 9), rules=[unique], skip=["Unique"])
    assert result.report.after.opset == 11
    assert "raised from 9 to 11" in result.report.notes[0]
    with pytest.raises(rewriter.UnsupportedError, match="--opset 11"):
        rewriter.rewrite(parse(OLD, 9), rules=[unique], skip=["Unique"], keep_opset=True)


@pytest.mark.parametrize("opset", [13, 18, 23])
def test_a_raised_opset_keeps_the_meaning(opset):
    model = parse("g (float[n, 3, 4] x) => (y) { s = Softmax<axis = 1>(x)  y = ReduceSum<axes = [2]>(s) }", 9, 4)
    new = rewriter.rewrite(model, opset=opset).model
    onnx.checker.check_model(new, full_check=True)
    assert new.opset_import[0].version == opset
    np.testing.assert_allclose(run(new, {"x": X})[0], run(model, {"x": X})[0], rtol=1e-6)


def test_partial_keeps_what_is_blocked_with_all_it_reads(tmp_path):
    model = parse("""
        g (float[3, 2] x) => (float[3] y) {
            r = aten.relu(x)
            z = aten.view_as_complex(r)
            mode = Constant<value = "fast">()
            odd = aten.odd(z, mode)
            y = aten.relu(odd)
        }""")
    with pytest.raises(rewriter.UnsupportedError) as caught:
        rewriter.rewrite(model, tmp_path / "out.onnx", partial=True)
    assert [it.operator for it in caught.value.report.blockers] == ["aten::odd", "aten::relu"]
    types = op_types(onnx.load(tmp_path / "out.onnx"))
    assert (types[0], types[-4:]) == ("Relu", ["ATen", "Constant", "odd", "relu"])

    @rewriter.aten("odd", reference=lambda z, mode: abs(z) ** 2)
    def odd(op: Op, z: rewriter.Complex, mode: str):
        return z.re**2 + z.im**2

    assert rewriter.rewrite(tmp_path / "out.onnx", rules=[odd]).report.verdict == "equivalent"


def test_equal_constants_are_shared_and_static_sizes_fold():
    model = parse("""
        g (float[2, 3, 4] x) => (y) <int64 axis = {2}, double half = {0.5}> {
            n = aten.size(x, axis)  twice = aten.add(n, n)
            a = aten.mul(x, half)  b = aten.mul(a, half)  y = aten.mul(b, twice)
        }""")
    new = rewriter.rewrite(model).model
    assert op_types(new) == ["Mul"] * 3
    assert sorted(onnx.numpy_helper.to_array(it).item() for it in new.graph.initializer) == [0.5, 8]


def test_axes_that_share_a_name_may_differ():
    model = parse("""
        g (float[n, 2, size, size] x, float[n] other) => (y, z) <int64[2] two = {2, 2}, int64 first = {0}> {
            y = aten.adaptive_avg_pool2d(x, two)
            rows = aten.size(x, first)  count = aten.size(other, first)  z = aten.sub(rows, count)
        }""")
    x = randn(3, 2, 4, 8)
    y, z = run(rewriter.rewrite(model).model, {"x": x, "other": randn(5)})
    np.testing.assert_allclose(y, x.reshape(3, 2, 2, 2, 2, 4).mean((3, 5)), atol=1e-6)
    assert z == -2


@pytest.mark.parametrize(("opset", "length"), [(18, 2), (21, 6)])
def test_group_normalization_in_both_of_its_meanings(opset, length):
    model = parse(
        f"""g (float[n, 6, 5] x, float[{length}] scale, float[{length}] bias) => (y) {{
            y = GroupNormalization<num_groups = 2>(x, scale, bias) }}""",
        opset,
        10,
    )
    (rewritten,) = rewriter.rewrite(model, forbid=["GroupNormalization"]).report.rewrites
    assert rewritten.check.against == "ONNX Runtime"


def test_a_name_that_lost_its_underscores_and_a_device():
    model = parse("""g (bool[2] a, bool[2] b) => (y) <int64 kind = {6}, bool no = {0}> {
        both = aten.ATen<operator = "__and">(a, b)  place = prim.device(a)
        y = aten.to(both, place, kind, no, no, "") }""")
    assert op_types(rewriter.rewrite(model).model) == ["And", "Cast"]
