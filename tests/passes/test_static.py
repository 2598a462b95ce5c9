"""`--static` and `--pin`."""

import numpy as np
import onnx
import pytest
from graphs import command, op_types, parse, pooled, run, save

from rewriter import InputError, UnsupportedError, rewrite

RANDOM = np.random.default_rng(0)
RATED = """net (float[b, n] x, int64 rate) => (float[b, m] y) <int64 high = {16000}> {
    is_high = Equal(rate, high)
    y = If(is_high) <then_branch = a () => (float[] t) { t = Concat<axis = 1>(x, x) },
                     else_branch = b () => (float[] e) { e = Neg(x) }>
}"""


def shapes(model):
    """Of every value, with None for an open size."""
    infos = {it.name: it.type.tensor_type for it in (*model.graph.input, *model.graph.value_info, *model.graph.output)}
    assert {name for node in model.graph.node for name in node.output} <= infos.keys()
    return {
        name: [d.dim_value if d.HasField("dim_value") else None for d in it.shape.dim] for name, it in infos.items()
    }


def test_a_foreign_node_gets_the_sizes_of_the_first_inputs():
    samples = [{"x": RANDOM.standard_normal((n, 3, 9, 7), np.float32)} for n in (2, 3)]
    result = rewrite(pooled(), static=True, inputs=samples)
    assert shapes(result.model)["y"] == [2, 4, 3, 2]
    assert all(None not in shape for shape in shapes(result.model).values())
    assert "Shape" not in op_types(result.model)
    assert any("left out" in note for note in result.report.notes)


def test_shape_arithmetic_is_folded_and_the_weights_do_not_grow():
    model = parse("""net (float[b, n] x, float[b, n] z) => (float[b, n] y) <float one = {1}> {
        s = Shape(x)  wide = Expand(one, s)  sum = Add(z, wide)  y = Mul(x, sum) }""")
    result = rewrite(model, static=True, shape={"x": [30, 30]}).model
    assert op_types(result) == ["Expand", "Add", "Mul"]
    assert shapes(result)["z"] == [30, 30]
    assert result.ByteSize() < 1000


def test_a_size_that_follows_from_a_large_constant_is_computed():
    model = parse("""net (float[n] x) => (float[1, m] y) {
        s = Shape(x)  ones = ConstantOfShape<value = float[1] {1}>(s)  index = NonZero(ones)  y = Gather(x, index) }""")
    assert shapes(rewrite(model, static=True, shape={"x": [5000]}).model)["y"] == [1, 5000]


def test_an_optional_input_that_decides_a_size_becomes_its_default():
    model = parse("net (float[n] x, int64[2] to) => (float[a, b] y) <int64[2] to = {2, -1}> { y = Reshape(x, to) }")
    assert shapes(rewrite(model, static=True, shape={"x": [6]}).model) == {"x": [6], "y": [2, 3]}


def test_a_size_that_depends_on_data_names_the_first_node():
    model = parse("net (float[n] x) => (int64[1, m] y) { [find] index = NonZero(x)  [after] y = Neg(index) }")
    with pytest.raises(UnsupportedError, match="depends on data") as refusal:
        rewrite(model, static=True, shape={"x": [5]})
    assert [it.node for it in refusal.value.report.blockers] == ["find"]


@pytest.mark.parametrize("given", [{}, {"rate": 16000}, {"rate": 8000}])
def test_a_pinned_input_leaves_the_interface(given):
    x = RANDOM.standard_normal((2, 3), np.float32)
    result = rewrite(parse(RATED), pin={"rate": 16000}, static=True, inputs={"x": x, **given})
    assert [it.name for it in result.model.graph.input] == ["x"]
    assert "If" not in op_types(result.model)
    assert {it.against for it in result.report.outputs} == {"the original"}
    np.testing.assert_array_equal(run(result.model, {"x": x})[0], np.hstack([x, x]))


def test_one_number_fills_a_pinned_input(tmp_path, capsys):
    source = save(
        parse("net (float[b, 2] x, float[b, 2] h) => (float[b, 2] y) { y = Add(x, h) }"), tmp_path / "in.onnx"
    )
    assert command(capsys, source, tmp_path / "out.onnx", "--pin", "h=1.5", "--static", "--shape", "x=3,2")[0] == 0
    assert run(onnx.load(tmp_path / "out.onnx"), {"x": np.ones((3, 2), np.float32)})[0].tolist() == [[2.5] * 2] * 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"static": True}, "give its sizes with --shape x="),
        ({"static": True, "shape": {"x": [3]}}, "does not fit the input x"),
        ({"static": True, "shape": {"z": [3]}}, "no input z"),
        ({"pin": {"sr": 1}}, "no input sr; it has x, rate"),
        ({"pin": {"rate": "fast"}}, "must be a number"),
        ({"pin": {"rate": "1.5"}}, "takes int64"),
        ({"pin": {"rate": "1,2"}}, "does not fit the input rate"),
        ({"pin": {"x": 0}}, "has dynamic axes"),
        ({"pin": {"rate": 1}, "inputs": {"x": [[1.0]], "rate": 2}, "expected": [[[1.0]]]}, "another value of rate"),
        ({"max_rank": 0}, "1 or more"),
        ({"max_rank": 1}, "input or output x"),
    ],
)
def test_bad_flags_are_named(keywords, message):
    with pytest.raises(InputError, match=message):
        rewrite(parse(RATED), **keywords)
