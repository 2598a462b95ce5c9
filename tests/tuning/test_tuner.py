"""`--tune` and the report of latency. No real time is measured: a run costs what the test says of its operators."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import randn
from graphs import command, op_types, parse, run, save

import rewriter
from rewriter import Op, Runtime, Target, Tensor, node
from rewriter.runtimes.worker import Worker

NET = "g (float[n, 6] x) => (float[n, 6] y) { [first] t = Tanh(x)  s = Softsign(t)  [second] y = Tanh(s) }"


@node("Tanh", scope="tune")
def by_sigmoid(op: Op, x: Tensor) -> Tensor:
    return 2 * op.Sigmoid(2 * x) - 1


@node("Softsign", scope="tune")
def by_division(op: Op, x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


@pytest.fixture
def clock(monkeypatch):
    """Set `clock.cost` to a function of a model, in milliseconds."""

    class Clock:
        cost = None
        is_the_target = False  # whether the call is for another runtime than ONNX Runtime

    load, hold, loaded, held = Worker.load, Worker.hold, {}, {}

    def remember(worker, file, seconds):
        loaded[worker] = onnx.load(file)
        load(worker, file, seconds)

    def keep(worker, key, *rest):
        held[worker, key] = loaded[worker]
        hold(worker, key, *rest)

    def time(worker, key, *_):
        Clock.is_the_target = b"in_a_runtime" in worker.adapter
        return [Clock.cost(held[worker, key]) / 1000] * 2

    monkeypatch.setattr(Worker, "load", remember)
    monkeypatch.setattr(Worker, "hold", keep)
    monkeypatch.setattr(Worker, "time", time)
    return Clock


def costs(**milliseconds):
    return lambda model: sum(milliseconds.get(it, 1) for it in op_types(model))


def tuned(*rules, model=NET, **options):
    result = rewriter.rewrite(parse(model), tune=True, rules=rules, **options)
    x = randn(3, 6)
    np.testing.assert_allclose(run(result.model, {"x": x})[0], run(parse(model), {"x": x})[0], 1e-4, 1e-6)
    assert result.report.verdict == "equivalent"
    return op_types(result.model), result.report


def in_a_runtime(spoils=b""):
    """ONNX Runtime, but wrong for a whole model that holds these bytes."""

    def load(path):
        import onnxruntime

        content = Path(path).read_bytes()
        return onnxruntime.InferenceSession(path), bool(spoils) and spoils in content and b"first" in content

    def run(handle, feed, outputs):
        return [it + np.float32(handle[1]) for it in handle[0].run(outputs, feed)]

    return Target("other", runtime=Runtime("Other", run, "onnxruntime", load=load))


def test_each_form_is_taken_only_where_it_is_faster(clock):
    clock.cost = costs(Tanh=24)
    left, report = tuned(by_sigmoid, by_division)
    assert "Tanh" not in left and "Softsign" in left
    (chosen,) = report.tuning.chosen
    assert (chosen.form, chosen.nodes) == ("by_sigmoid", ["first", "second"])
    assert chosen.gain == pytest.approx(49 / 9) == report.tuning.gain
    assert (report.latency.milliseconds, report.tuning.tried) == (pytest.approx(9), 2)


def test_a_form_that_wins_alone_but_not_in_the_model_is_left_out(clock):
    clock.cost = lambda model: costs(Tanh=24)(model) if model.graph.name == "part" else costs()(model)
    left, report = tuned(by_sigmoid)
    assert (left, report.tuning.chosen, report.tuning.gain) == (["Tanh", "Softsign", "Tanh"], [], 1)


def test_noise_is_not_taken_for_a_gain(clock):
    noise = random.Random(0)
    clock.cost = lambda model: (
        costs(Tanh=24)(model) if model.graph.name == "part" else 10 * noise.lognormvariate(0, 0.2)
    )
    for _ in range(3):
        assert "Sigmoid" not in tuned(by_sigmoid)[0]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda op, x: op.Sin(x),
        lambda op, x: (2 * op.Sigmoid(2 * x) - 1) * 1.004,
        lambda op, x: op.Where(abs(x) > 100, x, 2 * op.Sigmoid(2 * x) - 1),
        lambda op, x: op.Where(op.tensor(x.size(0)) > 1, x, 2 * op.Sigmoid(2 * x) - 1),
    ],
    ids=["always", "a little", "on large values", "at another size"],
)
def test_a_wrong_form_is_left_out_and_the_others_stay(wrong, clock):
    clock.cost = costs(Tanh=40, Softsign=20)
    form = node("Tanh", scope="tune", name="wrong")(wrong)
    _, report = tuned(form, by_division, inputs={"x": randn(1, 6)})
    assert [it.form for it in report.tuning.chosen] == ["by_division"]


def test_a_form_that_is_wrong_only_in_the_targets_runtime_is_left_out(clock):
    clock.cost = costs(Tanh=40, Softsign=20)
    left, report = tuned(by_sigmoid, by_division, target=in_a_runtime(spoils=b"Sigmoid"))
    assert "Sigmoid" not in left and "Softsign" not in left
    assert "--tune left out by_sigmoid, with which the outputs differ" in " ".join(report.notes)


def test_a_newer_opset_is_taken_unless_the_user_fixed_it(clock):
    clock.cost = costs()
    model = """g (float[n, 6] x) => (float[n, 6] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        z = Div(x, root)  e = Erf(z)  gate = Add(e, one)  p = Mul(x, gate)  y = Mul(p, half) }"""
    left, report = tuned(model=model)
    assert (left, report.after.opset, report.tuning.chosen[0].form) == (["Gelu"], 20, "opset 20")
    assert tuned(model=model, keep_opset=True)[1].after.opset == 13


def test_a_form_can_take_several_nodes(clock):
    @node("Neg", scope="tune")
    def mirrored(op: Op, it: rewriter.Producer) -> Tensor | None:
        if not (found := it[0].matches(("LeakyRelu", ("Neg", "x")))):
            return None
        return op.Min(found["x"], found["x"] * it[0].made_by().attributes["alpha"])

    clock.cost = costs()
    body = "g (float[n, 6] x) => (float[n, 6] y) {{ a = {}(x)  b = LeakyRelu<alpha = 0.25>(a)  y = Neg(b) }}"
    assert tuned(mirrored, model=body.format("Neg"))[0] == ["Mul", "Min"]
    assert "Min" not in tuned(mirrored, model=body.format("Abs"))[0]
    assert "Min" not in tuned(mirrored, model=body.format("Neg"), skip=["mirrored"])[0]
    assert "Min" not in op_types(rewriter.rewrite(parse(body.format("Neg")), optimize=True, rules=[mirrored]).model)


def test_a_clean_up_of_the_user_is_always_taken_and_checked():
    @node("Abs", scope="optimize")
    def already_positive(op: Op, x: Tensor) -> Tensor:
        if not x.made_by("Exp", "Tanh"):
            raise rewriter.Unsupported
        return x

    body = "g (float[n, 6] x) => (float[n, 6] y) {{ a = {}(x)  b = Abs(a)  y = Neg(b) }}"
    result = rewriter.rewrite(parse(body.format("Exp")), optimize=True, rules=[already_positive])
    assert op_types(result.model) == ["Exp", "Neg"]
    with pytest.raises(rewriter.CheckError):
        rewriter.rewrite(parse(body.format("Tanh")), optimize=True, rules=[already_positive])


def test_a_form_that_raises_is_named(clock):
    clock.cost = costs()
    with pytest.raises(rewriter.InputError, match="the rule broken raised ZeroDivisionError"):
        tuned(node("Tanh", scope="tune", name="broken")(lambda op, x: 1 / 0))


def test_a_spent_budget_leaves_the_optimised_file_and_says_so(clock, capsys, tmp_path):
    clock.cost = costs(Softmax=40)
    model = save(parse("g (float[n, 6] x) => (float[n, 6] y) { y = Softmax(x) }"), tmp_path / "in.onnx")
    code, said = command(capsys, model, tmp_path / "out.onnx", "--tune", "--tune-seconds", "1e-6")
    assert code == 0 and "a larger --tune-seconds would reach" in said
    code, said = command(capsys, model, tmp_path / "out.onnx", "--tune", "--report", tmp_path / "report.json")
    assert code == 0 and "by Softmax.spelled_out, at 1 node" in said and "for the original" in said
    assert json.loads((tmp_path / "report.json").read_text())["tuning"]["gain"] > 5
    assert sorted(it.name for it in tmp_path.iterdir()) == ["in.onnx", "out.onnx", "report.json"]


def test_a_runtime_that_cannot_be_timed_gets_no_forms():
    target = Target("compiler", runtime=Runtime("Compiler", lambda *_: [], computes=False))
    left, report = tuned(by_sigmoid, target=target)
    assert "Tanh" in left and report.tuning is None and "cannot be timed" in " ".join(report.notes)


@pytest.mark.parametrize(
    "options", [{"tune_seconds": 5}, {"tune": True, "tune_seconds": 0}, {"tune": True, "no_check": True}]
)
def test_contradictions(options):
    with pytest.raises(rewriter.InputError, match="--tune"):
        rewriter.rewrite(parse(NET), **options)


def test_a_slow_result_names_the_flag_that_was_tried_and_keeps_its_bytes(clock):
    chain = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(60))
    model, target = parse(f"g (float[n, 6] v0) => (float[n, 6] v60) {{ {chain} }}"), in_a_runtime()
    clock.cost = lambda model: 3
    even = rewriter.rewrite(model, target=target, shape={"v0": [4, 6]})
    assert (even.report.latency.milliseconds, even.report.latency.faster_with) == (pytest.approx(3), None)
    assert even.report.latency.beside.startswith("the result in ONNX Runtime")

    clock.cost = lambda model: 100 if clock.is_the_target and model.graph.input[0].type == dynamic else 3
    dynamic = model.graph.input[0].type
    slow = rewriter.rewrite(model, target=target, shape={"v0": [4, 6]})
    assert slow.report.latency.faster_with == ["--static", "--shape", "v0=4,6"]
    assert slow.model.SerializeToString() == even.model.SerializeToString()
