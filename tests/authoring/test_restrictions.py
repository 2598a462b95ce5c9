"""`--only` and `--forbid`, as a user gives them."""

import numpy as np
import pytest
from cases import table
from graphs import command, op_types, parse, run, save

import rewriter

MODEL = "g (float[n, 3] x) => (float[n, 3] y) { y = Softsign(x) }"


@pytest.mark.parametrize(
    "text",
    [
        "Abs Add Div",
        "\ufeffAbs,Add,\r\nDiv\r\n",
        '# vendor, 2.1\nAbs # and not Softsign\n\n\tAdd; "Div"',
        "- ABS\n- add\n- onnx::Div",
        "Operator;Supported\nAbs;yes\nAdd;Yes\nSoftsign;no\nDiv;yes\n;\n",
        "| Op | NPU | Note |\n|---|---|---|\n| Abs | ✓ | as Softsign |\n| Add | ✓ |\n| Div | ✓ |\n| Softsign | ✗ |",
        "Abs: supported\nSoftsign: not supported\nAdd: supported\nDiv: supported",
        "Abs,TRUE\nAdd,TRUE\nDiv,TRUE\nSoftsign,FALSE",
        "Abs\t1\nAdd\t1\nDiv\t1\nSoftsign\t0",
        "1.0,Abs,13\n1.0,Add,14\n0.0,Softsign,22\n1.0,Div,14",
        "0,Abs,1\n1,Softsign,0\n2,Add,1\n3,Div,1",
        "0,Abs\n1,Add\n2,Div",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_list_as_people_write_it(tmp_path, text, encoding):
    (tmp_path / "list.txt").write_text(text, encoding, newline="")
    result = rewriter.rewrite(parse(MODEL), only=tmp_path / "list.txt")
    assert (sorted(op_types(result.model)), result.report.notes) == (["Abs", "Add", "Div"], [])


def test_a_word_that_is_no_operator_is_pointed_out():
    (note,) = rewriter.rewrite(parse(MODEL), only=["Softsign", "Rellu"]).report.notes
    assert "Rellu (did you mean Relu?)" in note


@table(
    ("Abs;yes\nSoftsign;partly", "line 2 .* neither yes nor no"),
    ("Abs;yes;yes\nSoftsign;yes;no", "line 2 .* both yes and no"),
    ("Abs;x\nSoftsign;", "line 1 .* may mean yes or no"),
    ("x;Abs\n;Softsign", "line 1 .* may mean yes or no"),
    ("Abs;1;0\nSoftsign;0;1", "line 2 .* may mean yes or no"),
    ("Abs;ja\nAdd;ja\nSoftsign;nein", "line 1 .* may mean yes or no"),
    ("Abs Add Div\nNot supported:\nSoftsign", "line 2 .* not allowed"),
    ("Abs\nmax_inputs = 1", "line 2 .* 2 or more"),
)
def test_a_list_that_may_mean_either_is_refused(row):
    with pytest.raises(rewriter.InputError, match=row[1]):
        rewriter.rewrite(parse(MODEL), only=row[0].splitlines())


@pytest.mark.parametrize("call", ["Concat<axis = 1>", "Sum", "Max", "Min", "Mean"])
@pytest.mark.parametrize(
    "limit",
    [
        {"target": rewriter.Target("few", max_inputs=7)},
        {"only": ["Concat Sum Max Min Mean Div", "max_inputs = 7"]},
    ],
)
def test_a_node_with_too_many_inputs_becomes_a_tree(call, limit):
    names = [f"x{i}" for i in range(32)]
    inputs = ", ".join(f"float[n, 2] {name}" for name in names)
    model = parse(f"g ({inputs}) => (float[n, m] y) {{ y = {call}({', '.join(names)}) }}")
    result = rewriter.rewrite(model, **limit).model
    assert max(len(node.input) for node in result.graph.node) == 7
    assert len(result.graph.node) <= 7
    feeds = dict(zip(names, np.random.default_rng(0).standard_normal((32, 5, 2), np.float32)))
    np.testing.assert_allclose(run(result, feeds), run(model, feeds), atol=1e-5)


@table(
    ("--only missing.txt", "cannot be read"),
    ("--only empty.txt", "names no ONNX operator"),
    ("--only wide.txt", "is not text"),
    ("--forbid MaxPool.padding", "it has X, auto_pad"),
    ("--forbid int46", "did you mean int64"),
)
def test_bad_usage(row, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").write_text("# nothing\n")
    (tmp_path / "wide.txt").write_bytes(b"PK\3\4\24\0 Softsign")
    code, said = command(capsys, save(parse(MODEL), "in.onnx"), "out.onnx", *row[0].split())
    assert code == 2
    assert row[1] in said


def test_a_refusal_names_what_is_missing():
    with pytest.raises(rewriter.UnsupportedError, match=r"its other forms need Div \(it is not on the list"):
        rewriter.rewrite(parse(MODEL), only=["Abs", "Add"])
    with pytest.raises(rewriter.UnsupportedError, match="it works on text, and has no other form"):
        rewriter.rewrite(parse("g (string[2] x) => (y) { y = StringConcat(x, x) }", 20), forbid=["StringConcat"])


def test_neither_identity_nor_constant_is_slipped_in():
    text = "g (float[2] x) => (float[2] y, float[2] z) { y = Identity(x)  z = Constant<value_floats = [1.0, 2.0]>() }"
    assert set(op_types(rewriter.rewrite(parse(text), only=["Cast"]).model)) == {"Cast"}


INTEGERS = """g (int64[n] x, float[n, 6] z) => (int64[n] y, float[m] w) <int64 two = {2}, int64[1] first = {0}> {
    a = Mul(x, two)  y = Add(a, x)  shape = Shape(z)
    n = Gather(shape, first)  six = Constant<value_ints = [6]>()  m = Mul(n, six)  w = Reshape(z, m) }"""


def test_a_forbidden_type_remains_only_where_onnx_demands_it():
    model = rewriter.rewrite(parse(INTEGERS), forbid=["int64"]).model
    types = {it.name: it.type.tensor_type.elem_type for it in (*model.graph.input, *model.graph.value_info)}
    assert {node.op_type for node in model.graph.node if types.get([*node.input, ""][0]) == 7} == {"Cast"}
    y, w = run(model, {"x": np.array([1, -5]), "z": np.zeros((2, 6), np.float32)})
    assert (y.dtype, y.tolist(), w.shape) == (np.int64, [3, -15], (12,))


def test_values_that_need_the_forbidden_type_are_refused():
    with pytest.raises(rewriter.CheckError):
        feeds = {"x": np.array([2**40]), "z": np.zeros((1, 6), np.float32)}
        rewriter.rewrite(parse(INTEGERS), forbid=["int64"], inputs=feeds)
    with pytest.raises(rewriter.UnsupportedError, match="constant that needs int64"):
        rewriter.rewrite(parse(INTEGERS.replace("{2}", "{4294967296}")), forbid=["int64"])
