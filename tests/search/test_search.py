"""The search, against a runtime whose faults the test chooses: ONNX Runtime behind a mask."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import ints, randn
from graphs import command, op_types, parse, run, save
from masks import altering, faulty

import rewriter
from rewriter import Runtime, Target

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_runtime.py"
NET = "g (float[n, 6] x) => (float[n, 6] y) { t = Tanh(x)  [odd] s = Softplus(t)  y = Neg(s) }"


def test_a_file_that_runs_only_after_others_is_mended():
    def run(path, feed, outputs):
        import os

        import onnxruntime

        if b"Softplus" in Path(path).read_bytes() and "HAS_RUN" not in os.environ:
            os.abort()
        os.environ["HAS_RUN"] = "1"
        return onnxruntime.InferenceSession(path).run(outputs, feed)

    target = Target("cold", runtime=Runtime("Cold", run, "onnxruntime"))
    rewriter.rewrite(parse("g (float[n, 6] x) => (float[n, 6] y) { y = Neg(x) }"), target=target)
    result = rewriter.rewrite(parse("g (float[n, 6] x) => (float[n, 6] y) { y = Softplus(x) }"), target=target)
    assert "Softplus" not in op_types(result.model) and "right in Cold" in result.report.message


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"refuses": ["Softplus"]}, "not on my watch"),
        ({"crashes": ["Softplus"]}, "it crashed"),
        ({"hangs": ["Softplus"]}, "no answer"),
        ({"spoils": {"Softplus": "Relu"}}, "values differ"),
        ({"pairs": [("Tanh", "Softplus")]}, "a fusion went wrong"),
    ],
    ids=["refusal", "crash", "hang", "wrong values", "only together"],
)
def test_each_kind_of_failure_is_mended(fault, words, monkeypatch):
    monkeypatch.setattr("rewriter.search.oracle._HANG_SECONDS", 2 if "hangs" in fault else 20)
    result, x = rewriter.rewrite(parse(NET), target=faulty(**fault)), randn(4, 6)
    (repair,) = result.report.repairs
    assert (repair.subject, repair.nodes, words in repair.fault) == ("Softplus", ["odd"], True)
    assert "Softplus" not in op_types(result.model) and "Tanh" in op_types(result.model)
    assert "right in Masked" in result.report.message
    np.testing.assert_allclose(run(result.model, {"x": x})[0], run(parse(NET), {"x": x})[0], 1e-5)


def test_what_an_alternative_emits_is_asked_about_in_turn_and_the_bytes_repeat():
    target = faulty(refuses=["Softplus", "Relu", "Abs"])
    first, second = (rewriter.rewrite(parse(NET), target=target).model for _ in range(2))
    assert {"Softplus", "Relu", "Abs"}.isdisjoint(op_types(first))
    assert first.SerializeToString() == second.SerializeToString()


def test_a_model_that_is_right_at_once_costs_two_calls_after_a_trivial_one_and_is_not_touched(tmp_path):
    model = parse("g (float[2, 6] x) => (float[2, 6] y) { r = Relu(x)  y = Add(r, x) }")
    report = rewriter.rewrite(model, target=faulty(log=str(tmp_path / "log")), inputs={"x": randn(2, 6)}).report
    assert ((tmp_path / "log").read_text().count("call"), report.rewrites, report.repairs) == (3, [], [])


def test_calls_grow_with_the_kinds_and_not_the_nodes(tmp_path):
    def calls(length):
        body = " ".join(f"t{i} = Tanh(v{i})  v{i + 1} = Softplus(t{i})" for i in range(length))
        log = tmp_path / f"log{length}"
        rewriter.rewrite(
            parse(f"g (float[2, 6] v0) => (v{length}) {{ {body} }}"), target=faulty(str(log), refuses=["Softplus"])
        )
        return log.read_text().count("call")

    assert calls(40) == calls(2)


def test_the_opset_follows_the_runtime():
    model = rewriter.rewrite(parse(NET, opset=21, ir_version=10), target=faulty(newest=12)).model
    assert (model.opset_import[0].version, model.ir_version) == (12, 7)
    with pytest.raises(rewriter.UnsupportedError, match="no opset above 12"):
        rewriter.rewrite(parse(NET, opset=21, ir_version=10), target=faulty(newest=12), keep_opset=True)


def test_a_node_that_breaks_its_schema_is_no_bad_input_where_the_runtime_fails_on_its_repair():
    def refuses_long_signals(outputs, operators, feed):
        if any(it.size >= 32 for it in feed.values()):
            raise RuntimeError("too long")
        return outputs

    model = parse('g (float[1, 32] x) => (y) <int64 n = {8}> { y = STFT(x, n, "", n) }', 17)
    with pytest.raises(rewriter.UnsupportedError, match="too long"):
        rewriter.rewrite(model, target=altering(refuses_long_signals))


def test_axes_get_names_for_a_runtime_that_needs_them():
    model = rewriter.rewrite(parse(NET.replace("[n,", "[?,")), target=faulty(named=True)).model
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param


@pytest.mark.parametrize(("body", "names"), [("y = Concat<axis = 1>(a, b)", 2), ("y = Add(a, b)", 1)])
def test_axes_of_one_name_are_named_apart_unless_the_graph_needs_them_equal(body, names):
    model = parse(f"g (float[1, length] a, float[1, length] b) => (y) {{ {body} }}")
    inputs = rewriter.rewrite(model, target=faulty(named=True)).model.graph.input
    assert len({it.type.tensor_type.shape.dim[1].dim_param for it in inputs}) == names


def test_names_of_axes_stay_where_another_repair_needs_them_too():
    result = rewriter.rewrite(parse(NET.replace("[n,", "[?,")), target=faulty(named=True, pairs=[("Tanh", "Softplus")]))
    assert {it.subject for it in result.report.repairs} == {"Softplus", "the declared shapes"}
    assert result.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param


@pytest.mark.parametrize(("slow_at", "replaced"), [([], "Softplus"), (["Tanh"], "Tanh")])
def test_of_two_nodes_that_fail_together_the_slow_one_is_replaced(slow_at, replaced):
    target = replace(faulty(pairs=[("Tanh", "Softplus")]), slow_at=slow_at)
    assert [it.subject for it in rewriter.rewrite(parse(NET), target=target).report.repairs] == [replaced]


def test_a_kind_that_is_wrong_only_on_hard_values_is_replaced():
    model = parse("g (float[2, 6] x) => (y) { y = Round(x) }")
    x = np.float32(ints(2, 6)) + np.float32(0.1)
    assert "Round" not in op_types(
        rewriter.rewrite(model, target=faulty(spoils={"Round": "Floor"}), inputs={"x": x}).model
    )


def test_what_cannot_be_mended_is_named_and_saved(tmp_path):
    model = parse("g (float[2, 6] x) => (y) { t = Tanh(x)  [stuck] s = NonZero(t)  y = Neg(s) }")
    target, page = faulty(refuses=["NonZero", "Compress", "TopK", "Unique", "Slice", "Gather"]), tmp_path / "r.json"
    with pytest.raises(rewriter.UnsupportedError, match=r"(?s)not on my watch.*stuck"):
        rewriter.rewrite(model, tmp_path / "out.onnx", target=target, report=page)
    part = onnx.load(tmp_path / "r.json.minimal.onnx")
    assert (op_types(part), (tmp_path / "out.onnx").exists()) == (["NonZero"], False)
    assert run(part, dict(np.load(tmp_path / "r.json.minimal.npz")))[0].shape == (2, 12)
    assert json.loads(page.read_text())["runtime"].startswith("Masked 1.")


def test_static_shapes_are_advised_where_only_they_help():
    model, target = parse("g (float[n, 6] x) => (y) { y = Add(x, x) }"), faulty(static=True)
    with pytest.raises(rewriter.UnsupportedError) as refusal:
        rewriter.rewrite(model, target=target)
    assert refusal.value.report.retry[:2] == ["--static", "--shape"]
    with pytest.raises(rewriter.UnsupportedError) as refusal:
        rewriter.rewrite(model, target=faulty(static=True, refuses=["Add", "Sum", "Sub", "Mul", "Concat", "Gemm"]))
    assert refusal.value.report.retry is None


def test_two_separate_faults_in_a_long_chain_are_both_mended():
    operators = ["Neg", "Sin"] * 1500
    operators[700:702], operators[2300:2302] = ["Tanh", "Softplus"], ["Cos", "Softsign"]
    body = " ".join(f"v{i + 1} = {name}(v{i})" for i, name in enumerate(operators))
    target = faulty(pairs=[("Tanh", "Softplus"), ("Cos", "Softsign")])
    report = rewriter.rewrite(parse(f"g (float[2, 6] v0) => (v3000) {{ {body} }}"), target=target).report
    assert [it.subject for it in report.repairs] == ["Softplus", "Softsign"]


@pytest.mark.parametrize("crashes", [True, False])
def test_a_kernel_that_crashed_is_not_trusted_in_another_type(crashes):
    def run(path, feed, outputs):
        import os

        import onnxruntime

        if b"Tanh" in (content := Path(path).read_bytes()) and b"Cast" not in content and feed[min(feed)].itemsize == 2:
            os.abort() if crashes else 1 / 0
        return onnxruntime.InferenceSession(path).run(outputs, feed)

    model = parse("g (float16[n, 6] x) => (float16[n, 6] y) { y = Tanh(x) }")
    result = rewriter.rewrite(model, target=Target("halves", runtime=Runtime("Halves", run, "onnxruntime")))
    assert ("Tanh" in op_types(result.model)) != crashes


def test_a_fault_that_needs_the_inputs_before_it_is_found():
    def load(path):
        import onnxruntime

        return onnxruntime.InferenceSession(path), b"Softplus" in Path(path).read_bytes(), []

    def run(loaded, feed, outputs):
        session, keeps_the_first_sizes, seen = loaded
        seen.append([it.shape for it in feed.values()])
        return [it + np.float32(keeps_the_first_sizes and seen[-1] != seen[0]) for it in session.run(outputs, feed)]

    target = Target("stale", runtime=Runtime("Stale", run, "onnxruntime", load=load))
    assert "Softplus" not in op_types(rewriter.rewrite(parse(NET), target=target).model)


@pytest.mark.parametrize("forbid", [[], ["Where", "Gather", "Mul", "Concat"]], ids=["mended", "refused"])
def test_a_fault_in_the_branch_that_no_input_takes(forbid):
    def fails_in_the_else_branch(outputs, operators, feed):
        if "If" in operators and outputs[0].max() < 0:
            raise RuntimeError("an undetermined symbol")
        return outputs

    model = parse("""g (float[n, 6] x) => (float[n, 6] y) <float far = {1e6}> {
        top = ReduceMax<keepdims = 0>(x)  is_usual = Less(top, far)  size = Exp(x)
        y = If(is_usual) <then_branch = a () => (p) { p = Sqrt(size) },
                          else_branch = b () => (q) { q = Neg(size) }> }""")
    options = {"target": altering(fails_in_the_else_branch), "forbid": forbid}
    if forbid:
        with pytest.raises(rewriter.UnsupportedError, match="in the branch that the inputs do not take"):
            rewriter.rewrite(model, **options)
    else:
        assert "If" not in op_types(rewriter.rewrite(model, **options).model)


def test_the_example_runtime_in_a_named_interpreter(tmp_path, capsys):
    source = save(parse(NET), tmp_path / "in.onnx")
    flags = "--rules", EXAMPLE, "--target", "evaluator", "--runtime-python", sys.executable
    code, said = command(capsys, source, tmp_path / "out.onnx", *flags)
    assert (code, f"right in ONNX's evaluator {onnx.__version__}" in said) == (0, True)


def test_an_interpreter_without_the_runtime_is_bad_usage_and_a_missing_runtime_is_said():
    absent = Target("absent", runtime=Runtime("Absent", print, "no_such_runtime"))
    assert (
        "not run in Absent, because it is not installed" in rewriter.rewrite(parse(NET), target=absent).report.message
    )
    absent = Target("absent", runtime=Runtime("Absent", faulty().runtime.run, "no_such_runtime"))
    with pytest.raises(rewriter.InputError, match="cannot import Absent"):
        rewriter.rewrite(parse(NET), target=absent, runtime_python=sys.executable)
    with pytest.raises(rewriter.InputError, match="cannot be run"):
        rewriter.rewrite(parse(NET), target="tract", runtime_python="/no/such/python")


def test_the_codes_of_an_input_may_not_be_one_step_off():
    def run(path, feed, outputs):
        import onnxruntime

        is_fused = b"QuantizeLinear" in Path(path).read_bytes()
        return [it + is_fused for it in onnxruntime.InferenceSession(path).run(outputs, feed)]

    model = parse("g (float[n, 6] x) => (y) <float s = {0.1}, uint8 z = {128}> { y = QuantizeLinear(x, s, z) }")
    result = rewriter.rewrite(model, target=Target("off", runtime=Runtime("Off", run, "onnxruntime")))
    assert "QuantizeLinear" not in op_types(result.model)


def test_a_quantised_product_needs_no_bytes_inside_the_model():
    def refuses_bytes(path, feed, outputs):
        import onnx
        import onnxruntime

        graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
        types = {it.type.tensor_type.elem_type for it in graph.value_info} | {it.data_type for it in graph.initializer}
        if types & {onnx.TensorProto.UINT8, onnx.TensorProto.INT8} or "Dynamic" in graph.node[0].op_type:
            raise RuntimeError("no bytes")
        return onnxruntime.InferenceSession(path).run(outputs, feed)

    model = parse("""g (float[n, 300] x) => (y) {
        codes, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(codes, w, zero)
        levels = Cast<to = 1>(sums)  y = Mul(levels, scale) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int8(ints(300, 300, high=60)), "w"))
    target = rewriter.Target("strict", runtime=rewriter.Runtime("Strict", refuses_bytes))
    result, feed = rewriter.rewrite(model, target=target).model, {"x": randn(3, 300)}
    np.testing.assert_allclose(run(result, feed)[0], run(model, feed)[0], 1e-5)


def test_an_if_that_cannot_go_gets_the_advice_to_pin_its_switch():
    branches = (
        "then_branch = a () => (float[?] p) { p = Concat<axis = 0>(x, x) }, else_branch = b () => (q) { q = Neg(x) }"
    )
    model = parse(f"g (float[3] x, bool[1] cached) => (y) {{ y = If<{branches}>(cached) }}")
    with pytest.raises(rewriter.UnsupportedError) as refusal:
        rewriter.rewrite(model, static=True)
    assert refusal.value.report.retry == ["--pin", "cached=true"]


def test_the_suspects_of_a_hang_are_replaced_before_any_bisection(monkeypatch):
    def run(path, feed, outputs):
        import time

        import onnxruntime

        if all(it in Path(path).read_bytes() for it in (b"Tanh", b"Softplus", b"Neg", b"odd")):
            time.sleep(600)
        return onnxruntime.InferenceSession(path).run(outputs, feed)

    monkeypatch.setattr("rewriter.search.oracle._HANG_SECONDS", 2)
    target = Target("stuck", runtime=Runtime("Stuck", run, "onnxruntime"), hangs_around=["Softplus"])
    result = rewriter.rewrite(parse(NET.replace("[odd] s = Softplus(t)  y", "s = Softplus(t)  [odd] y")), target=target)
    assert [it.subject for it in result.report.repairs] == ["Softplus"]


def test_a_healthy_node_is_not_blamed_for_a_scalar_that_only_its_probe_has_as_an_input():
    def needs_axes(outputs, operators, feed):
        if "Softplus" in operators or any(not it.ndim for it in feed.values()):
            raise RuntimeError("no")
        return outputs

    body = "m = ReduceMax<keepdims = 0>(x)  n = Neg(m)  s = Softplus(x)  y = Add(s, n)"
    target = replace(altering(needs_axes), refuses_scalar_inputs=True)
    result = rewriter.rewrite(parse(f"g (float[2, 6] x) => (y) {{ {body} }}"), target=target)
    assert [it.subject for it in result.report.repairs] == ["Softplus"]


def test_a_node_that_fails_only_while_a_result_is_unread_is_found():
    def run(path, feed, outputs):
        import onnxruntime

        if b"LayerNormalization" in Path(path).read_bytes() and len(outputs) < 2:
            raise RuntimeError("a loose end")
        return onnxruntime.InferenceSession(path).run(outputs, feed)

    model = parse("g (float[2, 6] x, float[6] w) => (y) { y, unread = LayerNormalization(x, w) }", 17)
    result = rewriter.rewrite(model, target=Target("tidy", runtime=Runtime("Tidy", run, "onnxruntime")))
    assert "LayerNormalization" not in op_types(result.model)


def test_a_loop_goes_although_a_clean_up_folds_its_first_state():
    turn = "b (int64 i, bool go, float[2] s) => (bool on, float[2] t) { on = Identity(go)  t = Add(s, x) }"
    constants = "int64 n = {3}, bool yes = {1}, float[1] c = {1}, int64[1] twice = {2}"
    model = parse(f"g (float[2] x) => (y) <{constants}> {{ f = Tile(c, twice)  y = Loop(n, yes, f) <body = {turn}> }}")
    result = rewriter.rewrite(model, target=faulty(refuses=["Loop"]), optimize=True)
    assert "Loop" not in op_types(result.model)
