"""The three ways to write a rule, and how rules arrive."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import one_node
import pytest
import several_nodes
import with_graphsurgeon
from cases import FLOATS, randn
from graphs import command, op_types, parse, pooled, run, save
from onnxscript.rewriter import RewriteRule

import rewriter
from rewriter import Op, Tensor, Unsupported, aten, node, pattern
from rewriter.testing import check_rule

EXAMPLES = Path(one_node.__file__).parent
X = randn(2, 3, 5)


def unary(body):
    return parse(f"g (float[n, 3, 5] x) => (y) <float one = {{1}}> {{ {body} }}")


def test_the_decorator_example():
    reports = check_rule("acme::SoftClip", X, attributes={"limit": 0.5}, rules=[one_node.soft_clip], dtypes=FLOATS)
    assert [it.verdict for it in reports] == ["equivalent"] * 18


def test_the_graphsurgeon_example():
    check_rule("acme::Swish", X, attributes={"beta": 1.5}, rules=[with_graphsurgeon], dtypes=FLOATS, opsets=[9, 20])
    model = unary("y = acme.Swish(x)")
    model.metadata_props.add(key="kept", value="yes")  # GraphSurgeon itself would lose this
    new = rewriter.rewrite(model, rules=[EXAMPLES / "with_graphsurgeon.py"]).model
    assert (op_types(new), new.metadata_props) == (["Mul", "Sigmoid", "Mul"], model.metadata_props)


def test_the_pattern_example():
    model = unary("p = acme.Pack<step = 0.25>(x)  u = acme.Unpack(p)  a = Abs(u)  d = Add(a, one)  y = Div(u, d)")
    result = rewriter.rewrite(model, rules=[several_nodes])
    assert op_types(result.model) == ["Div", "Round", "Mul", "Softsign"]
    assert [(it.rule, it.check.against) for it in result.report.rewrites] == [
        ("pack_and_unpack", "the NumPy reference"),
        ("softsign", "ONNX Runtime"),
    ]


def test_a_pattern_leaves_a_node_that_others_read_and_an_attribute_it_does_not_know():
    for body in (
        "p = acme.Pack<step = 0.25>(x)  u = acme.Unpack(p)  y = Add(u, p)",
        "p = acme.Pack<step = 0.25, mode = 2>(x)  y = acme.Unpack(p)",
    ):
        with pytest.raises(rewriter.UnsupportedError, match="acme::Pack"):
            rewriter.rewrite(unary(body), rules=[several_nodes])


@pytest.mark.parametrize(
    "wrong",
    [
        RewriteRule(lambda op, x: op.Neg(op.Relu(x)), lambda op, x: op.Relu(op.Neg(x))),
        pattern(lambda op, x: op.Neg(op.Relu(x)))(lambda op, x: op.Relu(-x)),
    ],
)
def test_wrong_patterns_are_rejected(wrong):
    with pytest.raises(rewriter.CheckError):
        rewriter.rewrite(unary("r = Relu(x)  m = Neg(r)  y = Size(m)"), rules=[wrong])


def test_the_helper_fails_on_a_wrong_or_unchecked_rule():
    only_static = node("acme::Mean", reference=lambda x: x.mean(1))(lambda op, x: x.sum(1) / x.static(1))
    check_rule("acme::Mean", X, rules=[only_static], dynamic=[False])
    with pytest.raises(rewriter.UnsupportedError, match="static size on axis 1"):
        check_rule("acme::Mean", X, rules=[only_static])
    with pytest.raises(rewriter.CheckError):
        check_rule("acme::Mean", X, rules=[only_static], expected=lambda x: x.sum(1))
    with pytest.raises(AssertionError, match="not checked"):
        check_rule("acme::Mean", X, rules=[node("acme::Mean")(lambda op, x: x)])


def test_a_users_rule_comes_first_and_may_decline(capsys, tmp_path):
    @aten("adaptive_avg_pool2d", name="mine")
    def only_global(op: Op, x: Tensor, size: list[int]):
        raise Unsupported("only size 1 is mine")

    (rewritten,) = rewriter.rewrite(pooled(), rules=[only_global]).report.rewrites
    assert (rewritten.rule, rewritten.declined) == ("adaptive_avg_pool2d", ["mine: only size 1 is mine"])
    with pytest.raises(rewriter.UnsupportedError, match="turned off"):
        rewriter.rewrite(pooled(), skip=["adaptive_avg_pool2d"])
    (tmp_path / "mine.py").write_text("import rewriter\n@rewriter.aten('adaptive_avg_pool2d')\ndef f(op, x): ...")
    _, said = command(capsys, save(pooled(), tmp_path / "in.onnx"), "--rules", tmp_path / "mine.py", "--verbose")
    assert "declined by adaptive_avg_pool2d: it has 2 inputs, 1 more than the rule takes" in said


@pytest.mark.parametrize(
    ("source", "code", "message"),
    [
        ("def broken(op, x):\n    return x.shpae", 3, "the rule Odd raised AttributeError at mine.py, line 4"),
        ("def broken(op, x):\n    return op.Rleu(x)", 3, "ONNX has no operator Rleu"),
        ("def broken(op, x):\n    return op.Add(x)", 3, "line 4"),
        ("def broken(op, x):\n    pass", 3, "gives no value"),
        ("def broken(op, x)\n", 2, "SyntaxError"),
    ],
)
def test_a_broken_rule_is_named_with_its_line(capsys, tmp_path, source, code, message):
    (tmp_path / "mine.py").write_text(f"from rewriter import node\n@node('acme::Odd')\n{source}")
    result = command(capsys, save(unary("y = acme.Odd(x)"), tmp_path / "in.onnx"), "--rules", tmp_path / "mine.py")
    assert (result[0], message in result[1]) == (code, True), result[1]


def test_the_starter_rule_works_once_its_two_gaps_are_filled(tmp_path):
    model = unary('y = acme.ScaleShift<gain = 2.0, axes = [1], mode = "fast">(x, one)')
    with pytest.raises(rewriter.UnsupportedError) as caught:
        rewriter.rewrite(model)
    starter = caught.value.report.blockers[0].starter_rule
    assert "x: Tensor, input_1: Tensor, gain: float, axes: list[int], mode: str" in starter
    source = re.sub(r"\.\.\.  #.*", "return x * gain + input_1", starter)
    (tmp_path / "mine.py").write_text(source)
    result = rewriter.rewrite(model, rules=[tmp_path / "mine.py"])
    assert (len(source.splitlines()) < 10, result.report.verdict) == (True, "equivalent")
    np.testing.assert_allclose(run(result.model, {"x": X})[0], 2 * X + 1)


def test_an_installed_plugin_arrives_by_entry_point(tmp_path):
    source = shutil.copytree(EXAMPLES / "plugin", tmp_path / "source")
    install = ["install", "-q", "--no-build-isolation", "--no-index", "--target", tmp_path / "site", source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    save(unary("c = acme.Cube(x)  y = Softsign(c)"), tmp_path / "in.onnx")
    path = os.pathsep.join(filter(None, (str(tmp_path / "site"), os.environ.get("PYTHONPATH"))))
    arguments = [sys.executable, "-m", "rewriter", "in.onnx", "out.onnx", "--target", "acme"]
    done = subprocess.run(
        arguments, cwd=tmp_path, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True
    )
    assert (done.returncode, "2 nodes rewritten, shown equivalent" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("function", "meaning"),
    [
        (lambda op, x: x * -0.0 + op.tensor(0.0) * 0, lambda x: x * 0),
        (lambda op, x: x[:, ::-1, None, -2], lambda x: x[:, ::-1, None, -2]),
        (lambda op, x: x.flatten(1).unflatten(1, [-1, x.size(1)]), lambda x: x.reshape(2, 5, 3)),
        (lambda op, x: (x * 9).cast(int) // -4 % 3, lambda x: (x * 9).astype(int) // -4 % 3),
        (lambda op, x: op.loop(x.size(1), lambda i, s: [s + x.take(1, i)], x[:, 0] * 0)[0], lambda x: x.sum(1)),
    ],
)
def test_the_builder(function, meaning):
    check_rule("acme::F", X, rules=[node("acme::F", reference=meaning)(function)], keep_opset=True)
