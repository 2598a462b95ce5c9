"""Faults that the shipped runtimes really have, each in a model of a few nodes."""

import numpy as np
import onnx
import pytest
from cases import rand, randn
from graphs import op_types, parse, run

import rewriter


def repaired(model, target, **options):
    pytest.importorskip({"mnn": "MNN", "opencv": "cv2"}.get(target, target))
    result = rewriter.rewrite(model, target=target, **options)
    assert (result.report.verdict, bool(result.report.runtime)) == ("equivalent", True)
    return result


def test_tract_joins_axes_that_it_cannot_prove_equal():
    model = parse("g (float[n, width] past, float[m, 4] new) => (y) { y = Concat<axis = 0>(past, new) }")
    inputs = {"past": randn(3, 4), "new": randn(2, 4)}
    result = repaired(model, "tract", inputs=inputs)
    assert op_types(result.model) == ["Gather", "Concat"]
    np.testing.assert_array_equal(run(result.model, inputs)[0], np.concatenate([*inputs.values()]))


def test_rounding_does_not_hide_the_approximate_gelu_of_mnn():
    model = parse("""g (float[64, 1024] x) => (y) <float root = {1.4142135}, float one = {1}, float half = {0.5},
        float step = {0.0437}, uint8 zero = {20}> {
        a = Div(x, root)  e = Erf(a)  p = Add(e, one)  q = Mul(x, p)  g = Mul(q, half)
        c = QuantizeLinear(g, step, zero)  y = DequantizeLinear(c, step, zero) }""")
    report = repaired(model, "mnn").report
    assert {"Mul", "Add", "Erf", "Div"} & {it.subject for it in report.repairs}


def test_mnn_gives_the_last_state_of_a_node_that_leaves_out_its_first_output():
    model = parse("""g (float[3, 2, 1] x) => (last) <float[1, 2, 1] w = {0.5, -1}, float[1, 2, 2] r = {1, 0, -0.5, 1}> {
        "", last = RNN<hidden_size = 2>(x, w, r) }""")
    assert [it.subject for it in repaired(model, "mnn").report.repairs][:1] == ["RNN"]


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1.25])
def test_a_lucky_run_in_opencv_does_not_keep_a_float16_exponent(exponent):
    """Alone it always runs there. In a layer norm, stray memory decides."""
    bits = np.float16(exponent).view(np.uint16)
    model = parse(f"g (float16[n, 8] x) => (y) <float16 e = {{{bits}}}> {{ y = Pow(x, e) }}")
    x = np.float16(rand(3, 8) + 0.5)
    result = repaired(model, "opencv", inputs={"x": x})
    assert op_types(result.model)[0] == op_types(result.model)[-1] == "Cast"
    assert onnx.TensorProto.FLOAT16 not in {it.data_type for it in result.model.graph.initializer}
    np.testing.assert_allclose(run(result.model, {"x": x})[0], np.float32(x) ** exponent, 1e-3)


@pytest.mark.parametrize(
    ("count", "indices", "stays"),
    [(8, None, True), (2000, None, False), (2000, np.arange(2000), True), (2000, np.arange(2000) // 2, False)],
)
@pytest.mark.parametrize("op_type", ["ScatterElements", "ScatterND"])
def test_opencv_gets_no_scatter_whose_threads_could_lose_an_update(op_type, count, indices, stays):
    shape = f"[{count}]" if op_type == "ScatterElements" else f"[{count}, 1]"
    stored = "" if indices is None else f"<int64{shape} i = {{{', '.join(map(str, indices))}}}>"
    model = parse(
        f"""g (float[2000] x, float[{count}] u{"" if stored else f", int64{shape} i"}) => (y) {stored} {{
        y = {op_type}<reduction = "add">(x, i, u) }}""",
        18,
    )
    result = repaired(model, "opencv")
    assert (
        any(it.name == "reduction" and it.s == b"add" for node in result.model.graph.node for it in node.attribute)
        == stays
    )


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (3, 1), (2, 2)])
def test_an_unpool_does_not_depend_on_the_order_in_which_a_scatter_writes(kernel, stride):
    window = f"kernel_shape = [{kernel}, {kernel}], strides = [{stride}, {stride}]"
    model = parse(f"""g (float[n, 2, h, w] x, float[1, 2, a, b] more) => (y) {{
        pooled, i = MaxPool<{window}>(x)  sizes = Shape(x)  other = Add(pooled, more)
        y = MaxUnpool<{window}>(other, i, sizes) }}""")
    side = (9 - kernel) // stride + 1
    feed = {"x": rand(2, 2, 9, 9), "more": rand(1, 2, side, side)}
    result = rewriter.rewrite(model, forbid=["MaxUnpool"], inputs=feed).model
    assert ("Where" in op_types(result)) == (kernel > stride)
    (scatter,) = (node for node in result.graph.node if node.op_type == "ScatterElements")
    result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in scatter.input[1:])
    _, indices, updates = run(result, feed)
    backwards = np.zeros(feed["x"].size, np.float32)
    backwards[indices[::-1]] = updates[::-1]
    np.testing.assert_array_equal(backwards, run(model, feed)[0].ravel())


@pytest.mark.parametrize("outputs", ["y", '"", y', "y, h, c"])
def test_mnn_gets_an_lstm_with_all_its_outputs(outputs):
    """With fewer, stray memory decides whether it crashes, so the runtime is not asked about them."""
    model = parse(f"""g (float[3, 2, 1] x) => (y) <float[1, 4, 1] w = {{0.5, -1, 1, 0.3}},
        float[1, 4, 1] r = {{1, 0, -0.5, 1}}, float[1, 8] b = {{0, 1, 0, 0, 0, 0, 1, 0}}> {{
        {outputs} = LSTM<hidden_size = 1>(x, w, r, b) }}""")
    result = repaired(model, "mnn")
    (lstm,) = (node for node in result.model.graph.node if node.op_type == "LSTM")
    assert len(lstm.output) == 3 and all(lstm.output)
    assert "LSTM" not in {it.subject for it in result.report.repairs}
