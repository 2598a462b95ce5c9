"""`--precision`. A result is judged here by ONNX's own evaluator, which computes each node in the file's types."""

import json
import warnings

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from graphs import command, op_types, parse, run, save
from onnx.reference import ReferenceEvaluator

import rewriter
from rewriter import Runtime, Target
from rewriter.check.tolerance import relative_error
from rewriter.graph.draft import draft_of
from rewriter.graph.retyping import graphs_in
from rewriter.precision.simulation import Simulator

RANDOM = np.random.default_rng(0)
F16 = onnx.TensorProto.FLOAT16


def normal(*shape, scale=1.0):
    return (RANDOM.standard_normal(shape) * scale).astype(np.float32)


def model_of(nodes, signature="(float[n, 32] x) => (float[n, 32] y)", opset=17, **weights):
    model = parse(f"g {signature} {{ {nodes} }}", opset)
    weights = {"w": normal(32, 32, scale=0.2), "v": normal(32, 32, scale=0.2), **weights}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(it), name) for name, it in weights.items())
    return model


def narrowed(model, feeds, **keywords):
    result = rewriter.rewrite(model, **{"precision": "float16", "inputs": feeds, **keywords})
    onnx.checker.check_model(result.model, full_check=True)
    return result


def true_error(result, model, feeds):
    with warnings.catch_warnings(action="ignore"):
        got = ReferenceEvaluator(result.model).run(None, feeds)[0]
    want = run(model, feeds)[0]
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def in_half(result):
    """The operators that make float16, but for the casts."""
    graphs = list(graphs_in(result.model.graph))
    narrow = {it.name for graph in graphs for it in graph.value_info if it.type.tensor_type.elem_type == F16}
    return [it.op_type for graph in graphs for it in graph.node if it.output[0] in narrow and it.op_type != "Cast"]


def reasons(result):
    return {it.why: it.operators for it in result.report.precision.kept}


@pytest.mark.parametrize("half", [ir.DataType.FLOAT16, ir.DataType.BFLOAT16])
def test_the_simulation_is_numpys_arithmetic_bit_for_bit(half):
    name, dtype = half.numpy().name, half.numpy()
    text = f"g ({name}[n] a, {name}[n] b) => ({name}[n] y) {{ p = Mul(a, a) q = Div(p, b) y = Add(q, b) }}"
    draft = draft_of(ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(parse(text))))
    a = np.arange(2**16, dtype=np.uint16).view(dtype)  # every number that the type has
    b = RANDOM.permutation(a)
    (got,) = Simulator(half).run(draft, [{"a": a, "b": b}])
    with np.errstate(all="ignore"):
        want = (a * a / b + b).astype(np.float32)
    assert np.array_equal(got["y"], want, equal_nan=True)
    assert np.array_equal(np.signbit(got["y"])[~np.isnan(want)], np.signbit(want)[~np.isnan(want)])


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([3.0, 5.0], [3.0, 4.0], 0.2),
        ([np.nan, 4.0], [3.0, 4.0], np.inf),
        ([-np.inf, 4.0], [-np.inf, 4.0], 0),
        ([1.0], [0.0], np.inf),
        ([1.0], [1.0, 1.0], np.inf),
        ([1000, 1001], [1000, 1000], 0.5),
    ],
)
def test_the_measure_of_error(got, want, error):
    assert relative_error(np.array(got), np.array(want)) == pytest.approx(error)


LAYERS = "h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)"


def test_a_healthy_model_is_all_float16_between_two_casts():
    model = model_of(LAYERS)
    result = narrowed(model, {"x": normal(8, 32)})
    precision = result.report.precision
    assert op_types(result.model) == ["Cast", "MatMul", "Relu", "MatMul", "Cast"]
    assert (precision.weights, precision.arithmetic, precision.casts) == (1, 1, 2)
    assert 0.3 < precision.errors["y"] / true_error(result, model, {"x": normal(8, 32)}) < 3


def test_with_float16_inputs_and_outputs_no_cast_is_left():
    result = narrowed(model_of(LAYERS), None, io_type={"x": "float16", "y": "float16"})
    assert op_types(result.model) == ["MatMul", "Relu", "MatMul"]
    assert "on generated inputs only" in result.report.message


@pytest.mark.parametrize(
    ("nodes", "constant", "seen", "unseen", "why"),
    [
        ("a = Mul(h, c) r = Div(a, c)", 9000.0, 1, 3, "its values may overflow"),
        ("a = Mul(h, c) r = Div(a, c)", 1e-9, 1, 1, "its values may vanish"),
        ("s = Mul(h, h) m = ReduceMean<axes = [1]>(s) q = Sqrt(m) r = Div(h, q)", 0.0, 1, 500, "it sums squares"),
        ("a = Abs(h) b = Add(a, c) r = Log(b)", 1e-12, 1, 0, "its values may vanish"),
    ],
)
def test_what_other_inputs_would_break_stays_in_float32(nodes, constant, seen, unseen, why):
    model = model_of(f"h = MatMul(x, w) {nodes} y = MatMul(r, v)", c=np.float32(constant))
    result = narrowed(model, {"x": normal(8, 32, scale=seen)})
    assert why in reasons(result) and "MatMul" in in_half(result)
    assert true_error(result, model, {"x": normal(8, 32, scale=unseen)}) < 0.01


def test_positions_stay_exact_beyond_those_that_were_seen():
    nodes = "p = Cast<to = 1>(at) a = Mul(p, rates) s = Sin(a) h = Mul(x, s) y = MatMul(h, w)"
    model = model_of(nodes, "(float[n, 32] x, int64[n, 1] at) => (float[n, 32] y)", rates=normal(32))
    result, at = narrowed(model, {"x": normal(4, 32), "at": np.arange(4)[:, None]}), np.arange(5001, 5005)[:, None]
    assert true_error(result, model, {"x": normal(4, 32), "at": at}) < 0.01


def test_what_is_rounded_to_a_length_stays_in_float32():
    nodes = """h = MatMul(x, w) a = Abs(h) d = Ceil(a) t = ReduceSum<keepdims = 0>(d) n = Cast<to = 7>(t)
        r = Range(zero, n, one) rows = Mod(r, two) g = Gather(x, rows) y = MatMul(g, v)"""
    constants = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2)}
    model = model_of(nodes, "(float[n, 32] x) => (float[m, 32] y)", **constants)
    result = narrowed(model, {"x": normal(2, 32)})
    assert reasons(result)["its values are rounded to a length"]["MatMul"] == 1 and "MatMul" in in_half(result)
    assert true_error(result, model, {"x": normal(400, 32)}) < 0.01


def test_only_the_nodes_that_cost_the_error_stay():
    nodes = "h = MatMul(x, w) t = Tanh(h) a = Add(t, c) b = Sub(a, c) r = Relu(b) y = MatMul(r, v)"
    model = model_of(nodes, c=np.float32(500))
    result = narrowed(model, {"x": normal(8, 32)})
    assert in_half(result).count("MatMul") == 2 and "Add" not in in_half(result)
    assert true_error(result, model, {"x": normal(8, 32)}) < 0.01 < result.report.precision.error_of_all


def test_a_weight_is_stored_in_float16_where_its_node_overflows():
    model = model_of("y = MatMul(x, w)")
    result = narrowed(model, {"x": normal(8, 32, scale=1e5)})
    assert (result.report.precision.weights, result.report.precision.arithmetic) == (1, 0)
    assert true_error(result, model, {"x": normal(8, 32, scale=1e5)}) < 0.01


def test_a_model_that_magnifies_float32_rounding_is_refused():
    model = model_of("p = MatMul(x, w)  m = Mul(p, large)  y = Sin(m)", large=np.float32(1e5))
    with pytest.raises(rewriter.CheckError, match=r"magnifies rounding.*raise --max-error"):
        narrowed(model, {"x": normal(4, 32)})


def test_a_limit_that_leaves_nothing_is_said_plainly(tmp_path, capsys):
    flags = "--precision", "float16", "--max-error", "1e-5", "--report"
    file = save(model_of(LAYERS), tmp_path / "in.onnx")
    code, said = command(capsys, file, tmp_path / "out.onnx", *flags, tmp_path / "report.json")
    assert code == 0 and "next to nothing is in float16" in said.splitlines()[-1] and "the error would be 0.000" in said
    assert json.loads((tmp_path / "report.json").read_text())["precision"]["kept"][0]["operators"]["MatMul"] == 2
    command(capsys, file, tmp_path / "out.onnx", *flags, tmp_path / "report.html")
    assert "it costs too much error" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("causal", "is_finite"), [(False, True), (True, False)])
def test_a_mask_becomes_finite_unless_padding_would_show_it(causal, is_finite):
    nodes = """h = MatMul(x, w) k = Transpose(h) s = MatMul(h, k) b = Cast<to = 9>(mask) seen = And(b, allowed)
        m = Where(seen, zero, low) a = Add(s, m) p = Softmax(a) y = MatMul(p, h)"""
    allowed = np.tri(4, dtype=bool) | (not causal)
    constants = {"zero": np.float32(0), "low": np.finfo(np.float32).min, "allowed": allowed}
    model = model_of(nodes, "(float[4, 32] x, int64[4] mask) => (float[4, 32] y)", **constants)
    result = narrowed(model, {"x": normal(4, 32, scale=0.3), "mask": np.ones(4, np.int64)})
    assert ("Softmax" in in_half(result)) == is_finite
    assert true_error(result, model, {"x": normal(4, 32, scale=0.3), "mask": np.array([0, 1, 1, 0])}) < 0.01


def test_a_loop_is_narrowed_and_its_ranges_are_seen():
    nodes = """y = Loop(turns, go, x) <body = body (int64 i, bool on, float[n, 32] s) => (bool more, float[n, 32] t) {
        more = Identity(on) h = MatMul(s, w) a = Mul(h, c) b = Div(a, c) t = Tanh(b) }>"""
    model = model_of(nodes, turns=np.int64(3), go=np.True_, c=np.float32(9000))
    result = narrowed(model, {"x": normal(8, 32)})
    assert "MatMul" in in_half(result) and reasons(result)["its values may overflow"] == {"Mul": 1, "Div": 1}
    assert true_error(result, model, {"x": normal(8, 32, scale=3)}) < 0.01


def test_a_weight_that_a_loop_carries_is_not_cast_in_each_turn():
    nodes = """unused, y = Loop(turns, go, w, x) <body = body (int64 i, bool on, float[32, 32] m, float[n, 32] s)
        => (bool more, float[32, 32] same, float[n, 32] t) {
        more = Identity(on) same = Identity(m) t = MatMul(s, m) }>"""
    model = model_of(nodes, turns=np.int64(3), go=np.True_)
    result = narrowed(model, {"x": normal(8, 32)})
    assert (result.report.precision.weights, result.report.precision.casts) == (1, 2)
    assert relative_error(run(result.model, feeds := {"x": normal(8, 32)})[0], run(model, feeds)[0]) < 0.01


def test_a_branch_that_no_input_takes_is_not_checked():
    nodes = """y = If(go) <then_branch = a () => (float[n, 32] p) { p = MatMul(x, w) },
        else_branch = b () => (float[n, 32] q) { q = MatMul(x, v) }>"""
    model, x = model_of(nodes, "(float[n, 32] x, bool go) => (float[n, 32] y)"), normal(8, 32)
    with pytest.warns(rewriter.UncheckedWarning, match="no input that was tried reaches"):
        narrowed(model, {"x": x, "go": np.array(True)})
    assert narrowed(model, [{"x": x, "go": np.array(it)} for it in (True, False)]).report.verdict == "equivalent"


def test_random_nodes_rules_and_external_data(tmp_path):
    model = model_of("h = MatMul(x, w) noise = RandomNormalLike(h) a = Add(h, noise) r = aten.relu(a) y = MatMul(r, v)")
    file = save(model, tmp_path / "in.onnx", save_as_external_data=True)
    result = rewriter.rewrite(file, tmp_path / "out.onnx", precision="float16")
    assert (result.report.verdict, result.report.precision.weights) == ("equivalent", 1)
    assert run(tmp_path / "out.onnx", {"x": normal(2, 32)})[0].dtype == np.float32


def test_bfloat16_loads_in_onnx_runtime():
    model, feeds = model_of(LAYERS, opset=11), {"x": normal(8, 32)}
    result = narrowed(model, feeds, precision="bfloat16", max_error=0.03)
    assert {it.data_type for it in result.model.graph.initializer} == {onnx.TensorProto.BFLOAT16}
    assert 1e-3 < relative_error(run(result.model, feeds)[0], run(model, feeds)[0]) < 0.03


def test_an_operator_that_the_runtime_lacks_in_float16_stays():
    def without_half_tanh(path, feeds, names):
        import onnx
        import onnxruntime

        graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
        narrow = {it.name for it in graph.value_info if it.type.tensor_type.elem_type == 10}
        if any(node.op_type == "Tanh" and node.output[0] in narrow for node in graph.node):
            raise RuntimeError("no Tanh in half")
        return onnxruntime.InferenceSession(path).run(names, feeds)

    target = Target("picky", runtime=Runtime("picky", without_half_tanh))
    result = narrowed(model_of("h = MatMul(x, w) t = Tanh(h) y = MatMul(t, v)"), {"x": normal(8, 32)}, target=target)
    ((why, operators),) = reasons(result).items()
    assert "no Tanh in half" in why and operators == {"Tanh": 1} and in_half(result) == ["MatMul", "MatMul"]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"forbid": "Cast"}, "needs Cast nodes"),
        ({"forbid": "float16"}, "contradicts"),
        ({"no_check": True}, "cannot go with --no-check"),
        ({"max_error": 0}, "above zero"),
        ({"precision": None, "max_error": 0.1}, "needs --precision"),
        ({"precision": "int8"}, "float16 or bfloat16"),
    ],
)
def test_a_contradiction_is_named(keywords, words):
    with pytest.raises(rewriter.InputError, match=words):
        narrowed(model_of(LAYERS), None, **keywords)
