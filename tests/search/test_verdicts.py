"""Each way in which "right in the runtime" could be said of a file that is not."""

import os
import time

import numpy as np
import pytest
from cases import randn
from graphs import op_types, parse, run
from masks import altering, faulty

import rewriter
from rewriter import Limit, Runtime, Target, node

SOFTPLUS = "g (float[n, 6] x) => (float[n, 6] y) { t = Tanh(x)  s = Softplus(t)  y = Neg(s) }"


def test_junk_for_a_node_that_the_target_keeps():
    @node("acme::Double", reference=lambda x: 2 * x)
    def double(op, x: rewriter.Tensor):
        return x + x

    def junk_for_plugins(path, feed, outputs):
        import onnxruntime

        with open(path, "rb") as file:
            if b"Double" in file.read():
                return [np.full_like(feed["x"], 7)]
        return onnxruntime.InferenceSession(path).run(outputs, feed)

    target = Target("plugins", keeps=["acme"], runtime=Runtime("Plugins", junk_for_plugins, "onnxruntime"))
    model = parse("g (float[2, 6] x) => (float[2, 6] y) { y = acme.Double(x) }")
    assert op_types(rewriter.rewrite(model, target=target, rules=[double]).model) == ["Add"]


def test_a_float16_output_does_not_loosen_its_float32_neighbour():
    def four_percent_off(outputs, operators, feed):
        return [it * np.float32(1.04) if "Softplus" in operators and it.dtype == np.float32 else it for it in outputs]

    model = parse("g (float[2, 6] x) => (float[2, 6] y, float16[2, 6] h) { y = Softplus(x)  h = Cast<to = 10>(x) }")
    assert "Softplus" not in op_types(rewriter.rewrite(model, target=altering(four_percent_off)).model)


def test_a_fault_before_an_output_that_is_always_empty():
    model = parse("""g (float[2, 6] x) => (found) <float bar = {50}> {
        t = Tanh(x)  s = Softplus(t)  above = Greater(s, bar)  found = NonZero(above) }""")
    result = rewriter.rewrite(model, target=faulty(spoils={"Softplus": "Relu"}))
    assert "Softplus" not in op_types(result.model)


def test_a_slow_runtime_gets_the_same_bytes(monkeypatch):
    target = faulty(refuses=["Softplus", "Relu"])
    fast = rewriter.rewrite(parse(SOFTPLUS), target=target).model
    clock, start = time.monotonic, time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: start + 50 * (clock() - start))
    monkeypatch.setattr("rewriter.search.oracle._HANG_SECONDS", 1000)
    assert rewriter.rewrite(parse(SOFTPLUS), target=target).model.SerializeToString() == fast.SerializeToString()


def test_a_question_that_was_never_asked_is_no_yes(monkeypatch):
    monkeypatch.setattr("rewriter.limits.SEARCH_WORK", 0)
    monkeypatch.setattr("rewriter.limits.SEARCH_PASSES", 0)
    with pytest.raises(rewriter.UnsupportedError):
        rewriter.rewrite(parse(SOFTPLUS), target=faulty(refuses=["Softplus"]))


def test_tolerances_do_not_add_up():
    """The rule and the runtime are each within the tolerance, and together they are not."""

    @node("acme::Same", reference=lambda x: x)
    def same(op, x: rewriter.Tensor):
        return x * 1.007

    def a_little_more(outputs, operators, feed):
        return [it * np.float32(1.007) for it in outputs]

    model = parse("g (float[2, 6] x) => (float[2, 6] y) { y = acme.Same(x) }")
    rewriter.rewrite(model, rules=[same], rtol=0.01, atol=0)
    with pytest.raises(rewriter.CheckError):
        rewriter.rewrite(model, rules=[same], rtol=0.01, atol=0, target=altering(a_little_more))


@pytest.mark.parametrize("part", ["run", "load"])
def test_a_runtime_that_fails_on_every_model_is_bad_input(part):
    def broken(*arguments):
        raise OSError("no licence")

    runtime = Runtime("Broken", **{"run": print, part: broken})
    with pytest.raises(rewriter.InputError, match=r"Broken .*no licence"):
        rewriter.rewrite(parse(SOFTPLUS), target=Target("broken", runtime=runtime))


def test_without_a_device_the_table_holds():
    def no_device(path, feed, outputs):
        import errno

        raise OSError(errno.ENODEV, "no GPU")

    target = Target("gpu", table=[Limit("Softplus", "it lacks it")], runtime=Runtime("Gpu", no_device))
    result = rewriter.rewrite(parse(SOFTPLUS), target=target)
    assert "Softplus" not in op_types(result.model) and "not run in Gpu" in result.report.message


def test_a_file_that_is_known_not_to_load_is_not_written_as_unchecked(tmp_path):
    @node("acme::Unknown")
    def unknown(op, x: rewriter.Tensor):
        return op.Sin(x)

    model = parse("g (float[n, 6] x) => (float[n, 6] y) { y = acme.Unknown(x) }")
    assert rewriter.rewrite(model, rules=[unknown], target=faulty()).report.unchecked
    with pytest.raises(rewriter.UnsupportedError):
        rewriter.rewrite(model, tmp_path / "out.onnx", rules=[unknown], target=faulty(static=True))
    assert not list(tmp_path.iterdir())


def test_limits_hold_and_unlisted_vendor_nodes_go_where_a_runtime_only_builds():
    builder = Runtime("Builder", lambda path, feed, outputs: [], computes=False)
    target = Target("builder", [Limit("Softplus", "it reads it as a Relu")], runtime=builder)
    model = parse("g (float[2, 6] x) => (float[2, 6] y) { s = Softplus(x)  y = com.microsoft.Gelu(s) }")
    result = rewriter.rewrite(model, target=target).model
    assert "Softplus" not in op_types(result) and {it.domain for it in result.graph.node} == {""}


def test_a_model_that_tests_for_nan_meets_one():
    def blind_to_nan(outputs, operators, feed):
        return [np.where(np.isnan(feed.get("x", 0)), np.nan, it) if "IsNaN" in operators else it for it in outputs]

    model = parse("g (float[n, 6] x) => (y) <float mean = {3}> { missing = IsNaN(x)  y = Where(missing, mean, x) }")
    assert "IsNaN" not in op_types(rewriter.rewrite(model, target=altering(blind_to_nan)).model)


@pytest.mark.parametrize(
    "options", [{"opset": 8}, {"forbid": "MeanVarianceNormalization"}], ids=["lowered", "forbidden"]
)
@pytest.mark.parametrize("level", [0, 0.1, 3])
@pytest.mark.parametrize("opset", [13, 29])
def test_a_constant_input_has_no_variance(options, level, opset):
    model = parse("g (float[3, 3, 3, 1] x) => (y) { y = MeanVarianceNormalization(x) }", opset)
    result = rewriter.rewrite(model, **options).model
    np.testing.assert_allclose(run(result, {"x": np.full((3, 3, 3, 1), level, np.float32)})[0], 0, atol=1e-3)


def test_a_norm_that_fails_on_no_variance_is_replaced():
    def nan_if_flat(outputs, operators, feed):
        is_flat = "LayerNormalization" in operators and all(np.ptp(it) == 0 for it in feed.values())
        return [it * np.nan if is_flat else it for it in outputs]

    model = parse("g (float[2, 3] x) => (y) <float[3] w = {1, 2, 3}> { y = LayerNormalization(x, w) }", opset=17)
    assert "LayerNormalization" not in op_types(rewriter.rewrite(model, target=altering(nan_if_flat)).model)


def test_a_runtime_that_is_right_in_every_second_process(tmp_path):
    def erratic(outputs, operators, feed):
        (tmp_path / str(os.getpid())).touch()
        is_unlucky = "Softplus" in operators and "Neg" in operators and len(list(tmp_path.iterdir())) % 2
        return [it + np.float32(is_unlucky) for it in outputs]

    for _ in range(2):  # whichever process comes first
        try:
            result = rewriter.rewrite(parse(SOFTPLUS), target=altering(erratic))
        except rewriter.CheckError:
            continue
        assert not {"Softplus", "Neg"} <= set(op_types(result.model))
        (tmp_path / "shift").touch()


def test_a_slow_converter_is_asked_again_about_the_last_file(tmp_path):
    def right_at_first(outputs, operators, feed):
        if "Softplus" not in operators or "Neg" not in operators:
            return outputs
        (tmp_path / str(os.getpid())).touch()
        return [it + np.float32(len(list(tmp_path.iterdir())) > 1) for it in outputs]

    result = rewriter.rewrite(parse(SOFTPLUS), target=altering(right_at_first, stand_in="in a mock"))
    assert not {"Softplus", "Neg"} <= set(op_types(result.model))


def test_a_repair_that_keeps_the_operator_says_what_changed():
    def no_negative_axis(path, feed, outputs):
        import onnx
        import onnxruntime

        if any(it.i < 0 for node in onnx.load(path).graph.node for it in node.attribute):
            raise ValueError("a negative axis")
        return onnxruntime.InferenceSession(path).run(outputs, feed)

    model = parse("g (float[2, 6] x) => (y) { y = Concat<axis = -1>(x, x) }")
    report = rewriter.rewrite(model, target=Target("old", runtime=Runtime("Old", no_negative_axis))).report
    assert [(it.subject, it.replacement) for it in report.repairs] == [("Concat", "Concat with `axis` = 1")]
    assert len(report.rewrites) == 1


@pytest.mark.parametrize(("before", "stays"), [("Tanh", True), ("Neg", False)])
def test_only_hard_values_that_can_reach_a_node_count(before, stays):
    def overflowing(outputs, operators, feed):
        is_far = operators == ["Softplus"] and any(np.abs(it).max() > 100 for it in feed.values())
        return [it * np.inf if is_far else it for it in outputs]

    model = parse(f"g (float[2, 6] x) => (y) {{ t = {before}(x)  y = Softplus(t) }}")
    result = rewriter.rewrite(model, target=altering(overflowing), inputs={"x": randn(2, 6)})
    assert ("Softplus" in op_types(result.model)) == stays


@pytest.mark.parametrize(("signal", "advice"), [(12, ["--atol"]), (0, [])])
def test_rounding_noise_is_refused_at_once_with_a_tolerance_that_still_checks_something(signal, advice):
    def other_noise(outputs, operators, feed):
        return [2 * signal - it for it in outputs]

    model = parse(f"""g (float[2, 6] x) => (y) <float far = {{1e8}}, float signal = {{{signal}}}> {{
        phase = Mul(x, far)  noise = Sin(phase)  y = Add(noise, signal) }}""")
    with pytest.raises(rewriter.CheckError, match="The original itself moves by") as refusal:
        rewriter.rewrite(model, target=altering(other_noise))
    assert (refusal.value.report.retry or [])[:1] == advice


def test_another_length_is_not_put_down_to_rounding_noise():
    model = parse("g (float[2, 6] x) => (float[2, 6] y) <float far = {1e9}> { phase = Mul(x, far)  y = Sin(phase) }")

    def shorter(outputs, operators, feed):
        return [it[..., 1:] if "Sin" in operators else it for it in outputs]

    with pytest.raises(rewriter.CheckError, match=r"should be float32\[2, 6\]") as refusal:
        rewriter.rewrite(model, target=altering(shorter))
    assert "rounding" not in str(refusal.value) and not refusal.value.report.retry
