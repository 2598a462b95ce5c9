"""`--max-rank`, against ONNX Runtime on the original."""

import re

import numpy as np
import pytest
from graphs import op_types, parse, run
from hypothesis import given, settings
from hypothesis import strategies as st

from rewriter import UnsupportedError, rewrite

CONSTANTS = """int64[6] six = {-1, 2, 3, 2, 2, 3}, int64[6] other = {1, 2, 1, 2, 1, 3}, int64[2] flat = {0, -1},
    int64[2] axes = {1, 4}, int64[1] two = {2}, int64 axis = {2}, int64[2] starts = {1, -1}, int64[2] ends = {9, -9},
    int64[2] steps = {1, -1}, int64[12] pads = {0, 1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0}, int64[2, 2] index = {0, 2, 1, 1},
    float[12] twelve = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, float[3, 2] matrix = {1, 2, 3, 4, 5, 6},
    float step = {0.25}, float[3] gains = {0.5, 1, 2}"""
ON_SIX_AXES = [
    "u = Transpose<perm = [0, 1, 3, 2, 4, 5]>(t)",
    "w = Reshape(twelve, other)  u = Mul(t, w)",
    "u = Softmax<axis = 2>(t)",
    "u = ReduceSum<keepdims = 0>(t, axes)",
    "u = MatMul(t, matrix)",
    "v = Transpose<perm = [0, 1, 2, 3, 5, 4]>(t)  u = MatMul(t, v)",
    "u = Concat<axis = 3>(t, t)",
    "u, v = Split<axis = 3>(t)",
    "u = Gather<axis = 2>(t, index)",
    "u = Slice(t, starts, ends, axes, steps)",
    "u = Pad(t, pads)",
    "u = Tile(t, other)",
    "q = QuantizeLinear(t, step)  u = DequantizeLinear(q, step)",
    "q = QuantizeLinear<axis = 2>(t, gains)  u = DequantizeLinear<axis = 2>(q, gains)",
    "u = LayerNormalization(t, gains)",
    "u = CumSum(t, axis)",
    "u, v = TopK<axis = 2>(t, two)",
    "s = Shape(t)  w = ReduceMax<axes = [2, 4]>(t)  u = Expand(w, s)",
]


def fitted(body, batch, max_rank):
    text = f"""net (float[{batch}, 72] x) => (float[{batch}, n] y) <{CONSTANTS}> {{
        t = Reshape(x, six)  {body}  y = Reshape(u, flat) }}"""
    model, feeds = parse(text, 17), {"x": np.random.default_rng(0).standard_normal((3, 72), np.float32)}
    result = rewrite(model, max_rank=max_rank, no_check=True).model
    assert max(len(it.type.tensor_type.shape.dim) for it in (*result.graph.value_info, *result.graph.input)) <= max_rank
    np.testing.assert_allclose(run(result, feeds)[0], run(model, feeds)[0], rtol=1e-5, atol=1e-5)
    return result


@pytest.mark.parametrize(("batch", "max_rank"), [(3, 3), ("b", 4)])
@pytest.mark.parametrize("body", ON_SIX_AXES)
def test_six_axes_fit_in_fewer(body, batch, max_rank):
    result = fitted(body, batch, max_rank)
    assert re.findall(r"= (\w+)[<(]", body)[-1] in op_types(result)


@settings(max_examples=12)
@given(st.permutations(range(1, 6)), st.sampled_from([3, 4, 5]))
def test_any_order_of_axes(order, max_rank):
    fitted(f"u = Transpose<perm = {[0, *order]}>(t)", 3, max_rank)


def test_a_window_partition_stays_three_nodes():
    assert op_types(fitted(ON_SIX_AXES[0], 3, 4)) == ["Reshape", "Transpose", "Reshape"]


def test_a_computed_minus_one_is_resolved():
    model = parse("""net (float[b, 12] x, int64[1] k) => (float[m, n] y) <int64[4] rest = {-1, 1, 2, 3}> {
        s = Concat<axis = 0>(k, rest)  t = Reshape(x, s)  u = Transpose<perm = [1, 0, 2, 4, 3]>(t)  y = Flatten(u) }""")
    result = rewrite(model, max_rank=4, no_check=True).model
    for k in (0, 2):
        feeds = {"x": np.arange(36, dtype=np.float32).reshape(3, 12), "k": np.array([k])}
        np.testing.assert_array_equal(run(result, feeds)[0], run(model, feeds)[0])


def test_what_a_rule_emits_obeys_the_limit_under_the_check():
    model = parse("net (float[b, 8, h, w] x) => (float[b, 2, m, n] y) { y = DepthToSpace<blocksize = 2>(x) }")
    result = rewrite(model, forbid=["DepthToSpace"], max_rank=4)
    assert result.report.verdict == "equivalent"
    assert max(len(it.type.tensor_type.shape.dim) for it in result.model.graph.value_info) == 4


def test_a_limit_that_cannot_be_met_is_refused():
    with pytest.raises(UnsupportedError, match="more than 2 axes"):
        fitted(ON_SIX_AXES[0], 3, 2)


def test_the_sizes_beside_an_empty_axis_survive():
    model = parse("""net (float[b, 4, h, w] x) => (y) <int64[1] one = {1}, int64[1] three = {3}> {
        t = Unsqueeze(x, three)  u = ReduceSum(t, one)  y = Squeeze(u, one) }""")
    assert run(rewrite(model, max_rank=4).model, {"x": np.ones((2, 4, 0, 3), np.float32)})[0].shape == (2, 0, 1, 3)
