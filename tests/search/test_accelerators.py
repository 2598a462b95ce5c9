"""Placement, float16, settings and converted files, against a mock accelerator: ONNX Runtime behind a mask."""

import json
import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import command, op_types, parse, run, save
from masks import altering

import rewriter
from rewriter import InputError, Limit, Runtime, Target, UnsupportedError

MESSAGES = onnx.onnx_ml_pb2.__file__  # importing all of onnx would cost each new worker seconds


def accelerator(lacks=(), after=(), half=False, **fields):
    """It leaves to the CPU the operators that it `lacks`, and the second of the pair `after` behind the first."""

    class Board:
        def __init__(self, path, chip):
            import runpy

            import onnxruntime

            if chip not in ("small", "large"):
                raise ValueError(f"no chip is called {chip}")
            self.chip, self.content = chip, Path(path).read_bytes()
            self.nodes = runpy.run_path(MESSAGES)["ModelProto"].FromString(self.content).graph.node
            self.session = onnxruntime.InferenceSession(self.content)

        def run(self, feed, outputs):
            def rounded(array):
                return array.astype(np.float16).astype(np.float32) if half and array.dtype == np.float32 else array

            return list(map(rounded, self.session.run(outputs, {name: rounded(it) for name, it in feed.items()})))

        def fell_back(self):
            made_by = {name: node.op_type for node in self.nodes for name in node.output}
            left = [it for it in self.nodes if it.op_type in lacks or (made_by.get(it.input[0]), it.op_type) == after]
            return [node.name or f"({node.op_type})" for node in left]

        def converted(self):
            Path("net.graph").write_bytes(self.content)
            Path("net.weights").write_text(self.chip)
            ports = [{"name": "in0", "onnx_name": "x", "shape": [2, 6], "type": "float32", "layout": "as in ONNX"}]
            return {"files": ["net.graph", "net.weights"], "inputs": ports, "outputs": []}

    runtime = Runtime(
        "Board", Board.run, "onnxruntime", load=Board, fell_back=Board.fell_back, converted=Board.converted
    )
    precision = "float16" if half else "float32"
    runtime = replace(runtime, settings={"chip": "small"}, precision=precision, stand_in="in a mock", **fields)
    return Target("board", runtime=runtime, static=True)


def net(body):
    return parse(f"g (float[2, 6] x) => (float[2, 6] y) {{ {body} }}")


def test_nodes_move_onto_the_accelerator_and_the_rest_is_listed():
    model = net("s = Softsign(x)  [wave] t = Sin(s)  y = Relu(t)")
    result = rewriter.rewrite(model, target=accelerator(lacks=("Softsign", "Sin")))
    assert "Softsign" not in op_types(result.model) and result.report.fell_back == ["wave"]
    assert "(in a mock, not on a device; 1 node left to the CPU)" in result.report.message


def test_a_form_that_would_fall_back_too_is_not_taken():
    result = rewriter.rewrite(net("y = Tan(x)"), target=accelerator(lacks=("Tan", "Sin", "Cos")))
    assert op_types(result.model) == ["Tan"] and not result.report.repairs


def test_a_node_that_falls_back_only_behind_its_neighbour_moves():
    result = rewriter.rewrite(net("t = Tanh(x)  y = Softsign(t)"), target=accelerator(after=("Tanh", "Softsign")))
    assert "Softsign" not in op_types(result.model) and not result.report.fell_back


def test_an_input_of_many_axes_is_not_held_to_fewer():
    model = parse("g (float[1, 2, 1, 2, 1, 3] x) => (y) { y = Sin(x) }")
    assert rewriter.rewrite(model, target=accelerator(lacks=("Sin",))).report.fell_back


def test_no_fallback_refuses_what_cannot_move():
    target = accelerator(lacks=("Softsign", "Sin"))
    assert not rewriter.rewrite(net("y = Softsign(x)"), target=target, no_fallback=True).report.fell_back
    with pytest.raises(UnsupportedError, match=r"(?s)blocked: Sin.*--no-fallback"):
        rewriter.rewrite(net("y = Sin(x)"), target=target, no_fallback=True)


@pytest.mark.parametrize("no_fallback", [False, True])
def test_truth_values_become_floats_where_the_accelerator_has_none(no_fallback):
    target = accelerator(lacks=("Less", "Greater", "Where", "Cast", "Gather", "Equal", "Not", "And", "Or"))
    result = rewriter.rewrite(
        net("t = Tanh(x)  c = Less(t, x)  y = Where(c, t, x)"), target=target, no_fallback=no_fallback
    )
    assert not result.report.fell_back and "float arithmetic" in [it.replacement for it in result.report.repairs]


def test_float16_needs_no_tolerance_and_no_healthy_node_is_repaired():
    model = net("t = Sigmoid(x)  e = Exp(t)  y = Reciprocal(e)")
    result = rewriter.rewrite(model, target=accelerator(half=True))
    assert not result.report.repairs and "float16, up to 65,504" in result.report.message
    strict = [it for it in result.report.outputs if it.against == "the original"]
    assert strict and all(it.tolerance < 2e-3 for it in strict)


def test_a_runtime_that_rounds_without_saying_so_is_refused():
    target = accelerator(half=True)
    model = parse("g (float[2, 6] x) => (float[2, 6] y) <float c = {20}> { s = Mul(x, c)  y = Sin(s) }")
    with pytest.raises(rewriter.CheckError):
        rewriter.rewrite(model, target=replace(target, runtime=replace(target.runtime, precision="float32")))


def test_the_judged_files_are_kept_with_their_settings(tmp_path):
    kept, output = tmp_path / "kept.graph", tmp_path / "out.onnx"
    options = {"target": accelerator(lacks=("Softsign",)), "converted": kept, "target_option": {"chip": "large"}}
    for _ in range(2):  # the second run replaces the files of the first
        report = rewriter.rewrite(net("y = Softsign(x)"), output, **options).report
    assert kept.read_bytes() == output.read_bytes() and kept.with_suffix(".weights").read_text() == "large"
    assert report.converted.files == [str(kept), str(kept.with_suffix(".weights"))]
    assert json.loads(report.to_json())["converted"]["inputs"][0]["name"] == "in0"


@pytest.mark.parametrize("name", ["in.onnx", "out.onnx", "report.json", "link", "mine.graph", "x.weights", "no/such"])
def test_converted_harms_no_file(tmp_path, name):
    source, mine = save(net("y = Relu(x)"), tmp_path / "in.onnx"), tmp_path / "mine.weights"
    mine.write_text("precious")
    (tmp_path / "link").symlink_to(source)
    before, report = source.read_bytes(), tmp_path / "report.json"
    with pytest.raises(InputError):
        rewriter.rewrite(source, tmp_path / "out.onnx", target=accelerator(), converted=tmp_path / name, report=report)
    assert source.read_bytes() == before and mine.read_text() == "precious"
    assert sorted(os.listdir(tmp_path)) == ["in.onnx", "link", "mine.weights", "report.json"]


def test_a_setting_that_the_runtime_refuses_is_bad_input():
    with pytest.raises(InputError, match=r"with these settings.*no chip is called huge"):
        rewriter.rewrite(net("y = Relu(x)"), target=accelerator(), target_option={"chip": "huge"})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--target rknn --target-option soc=1", "no setting soc; it has chip (by default rk3588)"),
        ("--target ncnn --target-option chip=1", "it has none"),
        ("--target webgpu --converted kept", "no file of its own"),
        ("--converted kept", "no file of its own"),
        ("--target rknn --converted kept", "needs RKNN, but it is not installed"),
        ("--target mnn --converted kept --no-check", "no --no-check"),
        ("--target ncnn --no-fallback", "does not say which nodes"),
    ],
)
def test_flags_that_the_target_cannot_follow_are_exit_2(tmp_path, capsys, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    code, said = command(capsys, save(net("y = Relu(x)"), "in.onnx"), "out.onnx", *flags.split())
    assert code == 2 and words in said and os.listdir() == ["in.onnx"]


def test_mnn_keeps_its_file(tmp_path):
    report = rewriter.rewrite(net("y = Relu(x)"), target="mnn", converted=tmp_path / "net.mnn").report
    assert (tmp_path / "net.mnn").stat().st_size and report.converted.outputs[0]["shape"] == [2, 6]


@pytest.mark.parametrize("name", ["rknn", "litert", "qnn", "webgpu", "ncnn"])
def test_a_real_accelerator(tmp_path, name):
    """Runs where a variable such as REWRITER_NCNN_PYTHON names the interpreter that has it."""
    python = os.environ.get(f"REWRITER_{name.upper()}_PYTHON") or pytest.skip(f"{name} is not at hand")
    kept = None if name == "webgpu" else tmp_path / "kept"
    model = net("t = Tanh(x)  c = Less(t, x)  y = Where(c, t, x)")
    report = rewriter.rewrite(model, tmp_path / "out.onnx", target=name, runtime_python=python, converted=kept).report
    assert report.verdict == "equivalent" and "not on a device" in report.message
    assert kept is None or (kept.stat().st_size and report.converted.inputs[0]["onnx_name"] == "x")


def test_a_mask_that_floats_cannot_hold_gets_the_advice_to_change_its_type():
    body = "m = Cast<to = 1>(mask)  e = Gather(table, ids)  y = Mul(e, m)"
    table = f"float[9, 1] table = {set(range(9))}"
    with pytest.raises(UnsupportedError) as refusal:
        rewriter.rewrite(parse(f"g (int64[4] ids, int64[4, 1] mask) => (y) <{table}> {{ {body} }}"), target="ncnn")
    assert refusal.value.report.retry == ["--io-type", "mask=float32"]


def test_a_runtime_with_few_axes_gets_a_plain_graph_before_any_probe():
    body = "t = Reshape(x, tall)  s = Transpose<perm = [0, 2, 1, 4, 3]>(t)  i = Identity(s)  r = Reshape(i, flat)"
    shapes = "int64[5] tall = {1, 2, 3, 1, 2}, int64[2] flat = {2, 6}"
    model = parse(f"g (float[2, 6] x) => (float[2, 6] y) <{shapes}> {{ {body}  y = Softsign(r) }}")
    result = rewriter.rewrite(model, target=accelerator(lacks=("Softsign",), max_rank=4), no_fallback=True)
    assert result.report.repairs[0].replacement == "a clean-up, on at most 4 axes"
    assert max(len(it.type.tensor_type.shape.dim) for it in result.model.graph.value_info) <= 4


def test_an_int64_input_whose_cast_falls_back_gets_the_advice_to_be_int32():
    def int64_readers(board):
        wide = {it.name for it in board.session.get_inputs() if it.type == "tensor(int64)"}
        return [node.name or f"({node.op_type})" for node in board.nodes if wide & set(node.input)]

    target = accelerator(integer_bits=32)
    target = replace(target, runtime=replace(target.runtime, fell_back=int64_readers))
    model = parse("g (float[2, 6] x, int64[2, 6] mask) => (y) { m = Cast<to = 1>(mask)  y = Mul(x, m) }")
    with pytest.raises(UnsupportedError) as refusal:
        rewriter.rewrite(model, target=target, no_fallback=True)
    assert refusal.value.report.retry == ["--io-type", "mask=int32"]


def picking_by_int64_only():
    """Like WebGPU, it has no other use for an int64 than as the index of a Gather, and cannot even cast one."""

    def on_int64(board):
        import onnx

        graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(board.content)).graph
        infos = (*graph.input, *graph.value_info, *graph.output)
        wide = {it.name for it in infos if it.type.tensor_type.elem_type == onnx.TensorProto.INT64}
        left = [it for it in graph.node if it.op_type != "ArgMax" and wide & {*it.input[:1], *it.output}]
        return [f"{node.name} ({node.op_type})".strip() for node in left]

    target = accelerator(integer_bits=32)
    return replace(target, runtime=replace(target.runtime, fell_back=on_int64))


@pytest.mark.parametrize(
    "body",
    [
        "t = Sigmoid(x)  s = Mul(t, four)  i = Cast<to = 7>(s)  j = Add(i, one)  y = Gather(table, j)",
        "t = Tanh(x) i = Cast<to = 7>(t) j = Add(i, one) a = Gather(table, j) b = Gather(table, ids) y = Add(a, b)",
        "i = ArgMax<axis = 1>(x)  place = Cast<to = 1>(i)  y = Add(x, place)",
    ],
)
def test_positions_stay_on_an_accelerator_without_int64(body):
    constants = "float four = {4}, int64 one = {1}, float[6] table = {3, 1, 4, 1, 5, 9}"
    model = parse(f"g (float[2, 6] x, int64[2, 6] ids) => (float[2, 6] y) <{constants}> {{ {body} }}")
    result = rewriter.rewrite(model, target=picking_by_int64_only(), no_fallback=True)
    feeds = {"x": np.linspace(-9, 9, 12, dtype=np.float32).reshape(2, 6), "ids": np.arange(-6, 6).reshape(2, 6)}
    np.testing.assert_array_equal(run(result.model, feeds)[0], run(model, feeds)[0])


def test_arithmetic_on_sizes_is_left_to_the_cpu():
    model = parse("g (float[n, 6] x, float[6] b) => (y) { s = Shape(x)  e = Expand(b, s)  y = Mul(x, e) }")
    result = rewriter.rewrite(model, target=replace(accelerator(lacks=("Shape",)), static=False))
    assert result.report.fell_back == ["(Shape)"] and not result.report.repairs


def test_a_step_function_is_not_blamed_for_an_input_that_float16_rounded():
    model = parse("g (float[40, 50] x) => (y) <float c = {0.001}> { f = Floor(x)  s = Mul(f, c)  y = Add(x, s) }")
    report = rewriter.rewrite(model, target=accelerator(half=True)).report
    assert not report.repairs and not any("Floor" in note for note in report.notes)


def test_floats_are_given_up_where_they_would_only_help_the_placement_and_change_a_result():
    target = accelerator(lacks=("Less", "Greater", "Where", "Cast", "Gather", "Equal", "Not", "And", "Or"))
    x = np.float32([[np.nan, 1, 2, -1, 0, 3]] * 2)
    model = net("t = Tanh(x)  c = Less(t, x)  y = Where(c, t, x)")
    result = rewriter.rewrite(model, target=target, inputs={"x": x})
    np.testing.assert_array_equal(run(result.model, {"x": x})[0], run(model, {"x": x})[0])


@pytest.mark.parametrize("operator", ["Div", "Mod<fmod = 1>", "Mul", "Sub"])
@pytest.mark.parametrize(
    ("kind", "half", "stays"), [("int16", True, True), ("int8", True, False), ("int16", False, False)]
)
def test_integers_go_through_floats_only_if_those_hold_them(operator, kind, half, stays):
    model = parse(f"g ({kind}[4] x) => (y) <{kind} c = {{3}}> {{ y = {operator}(x, c) }}", 17)
    limits = [Limit(it, "no", lambda use: use.dtype().kind == "i") for it in ("Add", "Div", "Mod", "Mul", "Sub")]
    target = replace(accelerator(half=half), limits=limits)
    with pytest.raises(UnsupportedError, match="computes in float16") if stays else nullcontext():
        assert "Cast" in op_types(rewriter.rewrite(model, target=target).model)


def test_an_operator_that_is_spelled_out_and_off_in_float16_gets_the_opset_that_has_it():
    def off_with_floor(outputs, operators, feed):
        return [it * 1.1 for it in outputs] if {"Floor", "Mul"} <= set(operators) else outputs

    target = altering(off_with_floor)
    target = replace(target, runtime=replace(target.runtime, precision="float16"))
    body = 'y = ATen<operator = "grid_sampler_2d">(x, grid, zero, zero, no)'
    inputs = "float[1, 2, 4, 4] x, float[1, 3, 3, 2] grid"
    model = parse(f"g ({inputs}) => (y) <int64 zero = {{0}}, bool no = {{0}}> {{ {body} }}", 13)
    assert "GridSample" in op_types(rewriter.rewrite(model, target=target).model)
