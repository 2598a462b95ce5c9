"""Sizes that depend on data, and loops, for a runtime that has neither."""

import numpy as np
import pytest
from cases import rand, randn
from graphs import op_types, parse, run
from masks import faulty

import rewriter

SELECTORS = ["Compress", "NonMaxSuppression", "NonZero"]
CONSTANTS = """<float bar = {0.5}, int64[1] most = {20}, float[1] iou = {0.4}, int64[1] first = {0}, int64 two = {2},
    int64[1] five = {5}, int64[1] last = {1}>"""
MODELS = {
    "a mask": """above = Greater(scores, bar)  places = NonZero(above)  rows = Transpose(places)
        kept = GatherND(boxes, rows)  y = Tanh(kept)""",
    "a sum over what is kept": """above = Greater(scores, bar)  kept = Compress<axis = 0>(boxes, above)
        grown = Exp(kept)  less = Neg(grown)  y = ReduceSum(less, first)""",
    "a detector": """above = Greater(scores, bar)  b = Compress<axis = 0>(boxes, above)  s = Compress(scores, above)
        b3 = Unsqueeze(b, first)  s2 = Unsqueeze(s, first)  s3 = Unsqueeze(s2, first)
        triples = NonMaxSuppression(b3, s3, most, iou)  rows = Gather<axis = 1>(triples, two)
        best = Slice(rows, first, five)  y = Gather(b, best)""",
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("count", [24, "n"])
def test_the_padded_form_agrees_whatever_is_selected(name, count):
    model = parse(f"g (float[{count}, 4] boxes, float[{count}] scores) => (y) {CONSTANTS} {{ {MODELS[name]} }}")
    result = rewriter.rewrite(model, target=faulty(refuses=SELECTORS))
    assert set(SELECTORS).isdisjoint(op_types(result.model))
    for low, high in [(0, 1), (0, 0.4), (0.6, 1), (0, 0.53)]:  # some, none, all, few
        feed = {"boxes": rand(24, 4), "scores": rand(24, low=low, high=high)}
        np.testing.assert_allclose(run(result.model, feed)[0], run(model, feed)[0], 1e-5, strict=True)


def test_static_advises_a_padded_output_and_says_how_it_is_padded():
    model = parse(f"g (float[24, 4] boxes, float[24] scores) => (y) {CONSTANTS} {{ {MODELS['a mask']} }}")
    with pytest.raises(rewriter.UnsupportedError) as refusal:
        rewriter.rewrite(model, static=True)
    assert refusal.value.report.retry == ["--shape", "y=100,4"]
    result = rewriter.rewrite(model, static=True, shape={"y": [10, 4]})
    assert "the first y_count are true" in result.report.interface[0]
    for high in (0.4, 0.6, 2):  # none, some, too many
        feed = {"boxes": rand(24, 4), "scores": rand(24, high=high)}
        (y, count), want = run(result.model, feed), run(model, feed)[0][:10]
        assert (y.shape, count[0], y[len(want) :].any()) == ((10, 4), len(want), False)
        np.testing.assert_array_equal(y[: len(want)], want)
    with pytest.raises(rewriter.InputError, match="N,4"):
        rewriter.rewrite(model, static=True, shape={"y": [10, 5]})


def test_a_runtime_without_loop_gets_a_scan_and_not_a_copy_for_each_step():
    model = parse("""g (float[200, 2, 1] x) => (y) <float[1, 3, 1] w = {0.5, -1, 1}, float[1, 3, 1] r = {1, 0, -0.5}> {
        y = GRU<hidden_size = 1>(x, w, r) }""")
    result, feed = rewriter.rewrite(model, target=faulty(refuses=["GRU", "Loop"])).model, {"x": randn(200, 2, 1)}
    assert "Scan" in op_types(result) and len(op_types(result)) < 100
    np.testing.assert_allclose(run(result, feed)[0], run(model, feed)[0], atol=1e-5)


def test_a_loop_that_may_never_start_becomes_a_scan():
    model = parse("""g (float[n] x, bool go) => (last, total) <int64 most = {40}, float limit = {100}> {
        last, rows = Loop(most, go, x) <body = b (int64 i, bool going, float[n] v) => (on, w, row) {
            w = Add(v, v)  row = Abs(w)  top = ReduceMax<keepdims = 0>(row)  on = Less(top, limit) }>
        total = ReduceSum(rows) }""")
    inputs = {"x": randn(3), "go": np.array(True)}
    result = rewriter.rewrite(model, target=faulty(refuses=["Loop"]), inputs=inputs).model
    assert "Scan" in op_types(result)
    for go in (True, False):
        feed = {"x": randn(5), "go": np.array(go)}
        for got, want in zip(run(result, feed), run(model, feed)):
            np.testing.assert_allclose(got, want, 1e-6)


def test_a_decoder_loop_as_paddle_writes_it():
    """It passes a weight round, starts a value that it only writes with another shape, and has a flag of two ranks."""
    model = parse("""g (float[2, 3] x, float[3] w, int64 n) => (float[2, 3] y, float[2, 3] z, float[1] count)
        <bool yes = {1}, float[1] none = {0}, float one = {1}, float[1] half = {0.5}, int64 many = {5000}> {
        y, same, z, count = Loop(many, yes, x, w, none, none) <body = turn
            (int64 i, bool go, float[2, 3] a, float[3] weight, float[] unread, float[1] c)
            => (bool on, float[2, 3] b, float[3] again, float[2, 3] written, float[1] d) {
            on = Less(i, n)  sum = Add(a, weight)  b = Tanh(sum)  again = Identity(weight)  written = Neg(a)
            flag = If(on) <then_branch = t () => (float p) { p = Identity(one) },
                           else_branch = e () => (float[1] q) { q = Identity(none) }>
            step = Add(flag, half)  d = Add(c, step) }> }""")
    feeds = [{"x": randn(2, 3), "w": randn(3), "n": np.array(n)} for n in (3, 0)]
    result = rewriter.rewrite(model, target=faulty(refuses=["Loop", "If"]), inputs=feeds[0]).model
    assert "Scan" in op_types(result)
    for feed in feeds:
        for got, want in zip(run(result, feed), run(model, feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)
