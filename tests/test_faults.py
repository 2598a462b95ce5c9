"""Kills, full disks, limits and malformed graphs. Nothing is lost, nothing hangs, and there is no traceback."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import command, parse, pooled, run, save

import rewriter
from rewriter import limits
from rewriter.testing import one_node_model

FEEDS = {"x": np.ones((1, 3, 20, 20), np.float32)}

# Runs the command, with `fault` striking at the given call of a function of `os`.
FAULTY = """
import os, resource, signal, sys
from rewriter.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits that it is ignored
function, turn, fault, *arguments = sys.argv[1:]
real, calls = getattr(os, function), []
def faulty(*args):
    calls.append(args)
    if len(calls) == int(turn):
        exec(fault)
    return real(*args)
setattr(os, function, faulty)
if not int(turn):
    exec(fault)
sys.exit(main(arguments))
"""
KILL, CTRL_C = "os.kill(os.getpid(), signal.SIGKILL)", "signal.raise_signal(signal.SIGINT)"
FULL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"


def with_weights(path, size):
    return save(pooled((4, 3, size, size)), path, save_as_external_data=True, location=f"{path.name}.weights")


@pytest.mark.parametrize(
    ("function", "turn", "fault", "code", "in_place"),
    [
        ("fsync", 1, KILL, -signal.SIGKILL, False),
        ("replace", 2, KILL, -signal.SIGKILL, False),
        ("replace", 2, KILL, -signal.SIGKILL, True),
        ("fsync", 2, CTRL_C, 130, False),
        ("replace", 1, "signal.raise_signal(signal.SIGTERM)", 130, True),
        ("fsync", 0, FULL_DISK, 2, False),
        ("fsync", 0, FULL_DISK, 2, True),
    ],
)
def test_the_input_and_an_earlier_output_survive(tmp_path, function, turn, fault, code, in_place):
    source = with_weights(tmp_path / "in.onnx", 11)
    rewriter.rewrite(with_weights(tmp_path / "earlier.onnx", 13), tmp_path / "out.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    output = source if in_place else tmp_path / "out.onnx"
    done = subprocess.run(
        [sys.executable, "-B", "-c", FAULTY, function, str(turn), fault, source, output], capture_output=True
    )
    assert (done.returncode, b"Traceback" in done.stderr) == (code, False), done.stderr
    assert {path: path.read_bytes() for path in before} == before
    assert fault == KILL or set(tmp_path.iterdir()) == set(before)


def test_two_runs_into_one_folder_and_one_name(tmp_path):
    sources = [with_weights(tmp_path / f"in{size}.onnx", size) for size in (11, 13)]
    wanted = [run(rewriter.rewrite(source).model, FEEDS)[0].tolist() for source in sources]
    (tmp_path / "out").mkdir()
    jobs = [(sources[0], "a.onnx"), (sources[0], "same.onnx"), (sources[1], "same.onnx")]
    runs = [
        subprocess.Popen([sys.executable, "-m", "rewriter", source, tmp_path / "out" / name]) for source, name in jobs
    ]
    assert [it.wait() for it in runs] == [0, 0, 0]
    assert run(tmp_path / "out" / "a.onnx", FEEDS)[0].tolist() == wanted[0]
    assert run(tmp_path / "out" / "same.onnx", FEEDS)[0].tolist() in wanted


def test_a_model_that_outgrows_protobuf_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", 8000)
    report = rewriter.rewrite(pooled((4, 3, 13, 13)), tmp_path / "out.onnx").report
    assert ("above 2 GB" in report.notes[0], len(os.listdir(tmp_path))) == (True, 2)
    assert run(tmp_path / "out.onnx", FEEDS)[0].shape == (1, 4, 3, 2)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Neg(b)  b = aten.relu(a)  y = Neg(b)", "cycle"),
        ("y = Neg(y)", "cycle"),
        ("y = aten.relu(ghost)", "ghost, which nothing in the model produces"),
        ("a = Neg(x)", "produces the output y"),
        ("a = Neg(x)  a = Abs(x)  y = Neg(a)", "'a' is redeclared"),
        ("y = Add(x)", "not valid ONNX"),
        ("y = Neg<speed = 3>(x)", "no attribute 'speed'"),
        ("y = If(x)", "not valid ONNX"),
    ],
)
def test_malformed_graphs(body, message):
    with pytest.raises(rewriter.InputError, match=message):
        rewriter.rewrite(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_nodes_may_share_a_name():
    model = parse("g (float[2] x) => (y) { [n] a = aten.relu(x)  [n] b = Neg(a)  [n] y = Abs(b) }")
    assert rewriter.rewrite(model).report.verdict == "equivalent"


def test_a_rule_that_rewrites_to_itself():
    rule = rewriter.node("Exp")(lambda op, x: op.Exp(x))
    with pytest.raises(rewriter.UnsupportedError, match="rewrites it to itself"):
        rewriter.rewrite(parse("g (double[2] x) => (y) { y = Exp(x) }"), rules=[rule], forbid=["Exp"])


def nested(depth, inner="v0 = aten.relu(x)"):
    for level in range(depth):
        inner = f"""v{level + 1} = Loop(one, "", x)
            <body = b (int64 i{level}, bool g{level}, s{level}) => (g{level}, w{level}) {{
            {inner}  w{level} = Concat<axis = 0>(s{level}, v{level}) }}>"""
    return parse(f"g (float[2] x) => (float[n] v{depth}) <int64 one = {{1}}> {{ {inner} }}")


def calls(depth, fan_out, last="aten.relu"):
    def function(level):
        callee = f"local.F{level + 1}" if level + 1 < depth else last
        body = " ".join(f"v{i + 1} = {callee}(v{i})" for i in range(fan_out))
        return f'<domain: "local", opset_import: ["": 13, "local": 1]> F{level} (v0) => (v{fan_out}) {{ {body} }}'

    return parse("g (float[2] x) => (y) { y = local.F0(x) }" + "".join(map(function, range(depth))))


def huge(body):
    return parse(f"g (float[2] x) => (y) <int64[3] s = {{100000, 100000, 1000}}> {{ {body} }}")


CAPPED = """
import resource, sys, warnings
import rewriter.limits
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (100, 100))
rewriter.limits.SECONDS_PER_RUN = 1
for path in sys.argv[1:]:
    try:
        with warnings.catch_warnings(action="ignore"):
            report = rewriter.rewrite(path).report
        print(report.verdict, report.unchecked)
    except rewriter.RewriterError as error:
        print(" ".join(str(error).split()))
"""


def test_limits_under_a_cap_on_memory_and_time(tmp_path):
    endless = """t = Constant<value = bool {{1}}>()
        y = Loop("", t, x) <body = b (int64 i, bool go, float[2] v) => (on, w) {{ on = {}  w = aten.neg(v) }}>"""
    cases = [
        (nested(10), "equivalent"),
        (nested(limits.SUBGRAPH_DEPTH + 1), "nest"),
        (calls(limits.FUNCTION_DEPTH, 1), "equivalent"),
        (calls(limits.FUNCTION_DEPTH + 1, 1), "call each other"),
        (calls(3, 1, "local.F0"), "calls itself"),
        (calls(30, 10), "expand to more than"),
        (parse("g (float[100000, 100000] x) => (y) { y = aten.relu(x) }"), "elements, the limit"),
        (huge("c = ConstantOfShape(s)  y = aten.relu(c)"), "elements, the limit"),
        (huge(endless.format("Identity(go)")), "times, the limit"),
        (huge(endless.format("Equal(i, i)")), "seconds, the limit"),
    ]
    paths = [save(model, tmp_path / f"{i}.onnx") for i, (model, _) in enumerate(cases)]
    done = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, (_, message) in zip(done.stdout.splitlines(), cases, strict=True):
        assert message in line


def test_a_constant_past_the_limit_is_refused():
    rule = rewriter.node("acme::Big")(lambda op, x: x + np.broadcast_to(np.float32(1), (10**6, 10**6, 1)))
    with pytest.raises(rewriter.UnsupportedError, match="the limit is"):
        rewriter.rewrite(parse("g (float[2] x) => (y) { y = acme.Big(x) }"), rules=[rule])


def seeds():
    x = np.ones((2, 3, 6, 6), np.float32)
    rows = [
        ("aten::avg_pool2d", x, [2, 2], [2, 2], [1, 1], True, False, None),
        ("aten::norm", x, 2.0, [1], True),
        ("aten::cat", [x, x], 1),
        ("aten::div", x, x, "floor"),
        ("aten::view_as_real", x.astype(np.complex64)),
    ]
    return [pooled(), nested(2), calls(2, 2), *(one_node_model(*row, opset=13)[0] for row in rows), onnx.load(EXAMPLE)]


EXAMPLE = Path(__file__).parents[1] / "examples" / "enet.onnx"
ODD_VALUES = [0, -1, 2**40, 1.5, float("nan"), "", "text", [], [1], [-5, 7, 9], [0.5], ["a"]]


def mutate(model, dice):
    nodes = [*model.graph.node, *(it for f in model.functions for it in f.node)]
    nodes += [inner for node in nodes for attribute in node.attribute for inner in attribute.g.node]
    foreign = [node for node in nodes if node.domain]
    node = dice.choice(foreign if foreign and dice.random() < 0.6 else nodes)
    names = ["", *(name for it in nodes for name in (*it.input, *it.output))]
    tensors = [*model.graph.initializer, *(it.t for n in nodes for it in n.attribute if it.HasField("t"))]
    choice = dice.randrange(10)
    if choice < 4:
        items = dice.choice([node.input, node.input, node.output])
        if choice == 0 or not items:
            items.append(dice.choice([*names, "new"]))
        elif choice == 1:
            del items[dice.randrange(len(items))]
        else:
            items[dice.randrange(len(items))] = dice.choice(names) if choice == 2 else ""
    elif choice == 4 and node.attribute:
        attribute, value = dice.choice(node.attribute), dice.choice(ODD_VALUES)
        attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, value, attr_type=7 if value == [] else None))
    elif choice == 5 and node.attribute:
        dice.choice(node.attribute).type = dice.randrange(15)
    elif choice == 6:
        dice.choice([*model.graph.input, *model.graph.output]).type.tensor_type.elem_type = dice.randrange(25)
    elif choice == 7 and tensors:
        tensor = dice.choice(tensors)
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(np.array(dice.choice(ODD_VALUES[:5] + ODD_VALUES[7:11])), tensor.name)
        )
    elif choice == 8 and tensors:
        dice.choice(tensors).data_type = dice.randrange(30)
    else:
        setattr(node, dice.choice(["op_type", "domain", "name"]), dice.choice(["", "ATen", "Loop", "prim", "Constant"]))


@pytest.mark.filterwarnings("ignore::rewriter.UncheckedWarning")
@pytest.mark.parametrize("batch", range(int(os.environ.get("REWRITER_FUZZ_BATCHES", "4"))))
def test_mutated_models_give_a_message_or_a_valid_result(batch):
    dice, models, outcomes = random.Random(batch), seeds(), set()
    for _ in range(150):
        model = onnx.ModelProto.FromString(dice.choice(models).SerializeToString())
        for _ in range(dice.choice([1, 1, 2])):
            mutate(model, dice)
        try:
            result = rewriter.rewrite(model, no_check=dice.random() < 0.3)
        except rewriter.RewriterError as error:
            outcomes.add(error.exit_code)
            assert "unexpected" not in str(error)[:40], onnx.printer.to_text(model)[:3000]
        else:
            outcomes.add(0)
            if all(it.type.tensor_type.HasField("shape") for it in result.model.graph.output):
                onnx.checker.check_model(result.model, full_check=True)
    assert outcomes >= {0, 2, 3}


def test_a_fault_of_ours_is_not_blamed_on_the_model(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("rewriter.passes.transform.assemble", lambda *_: 1 / 0)
    source = save(pooled(), tmp_path / "in.onnx")
    code, said = command(capsys, source)
    assert (code, "a fault in rewriter" in said, "--verbose" in said, "Traceback" in said) == (2, True, True, False)
    assert "Traceback" in command(capsys, source, "--verbose")[1]


def test_running_out_of_memory_is_no_difference():
    def greedy(op, x):
        return x + op.ReduceMax(op.Expand(op.ReduceMax(x), op.Shape(x) * 2**55), keepdims=0) * 0

    rule = rewriter.node("acme::Same", reference=lambda x: x)(greedy)
    with pytest.raises(rewriter.InputError, match="ran out of memory"):
        rewriter.rewrite(parse("g (float[n] x) => (y) { y = acme.Same(x) }"), rules=[rule])
