"""What the user gave stays, and the library call behaves as documented."""

import json

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
import pytest
from cases import randn
from graphs import op_types, parse, pooled, run, save

import rewriter


def dims(info):
    return [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
        for dim in info.type.tensor_type.shape.dim
    ]


def test_names_metadata_and_opset_stay(capsys):
    model = pooled()
    model.doc_string, model.producer_name, model.model_version, model.graph.doc_string = "notes", "maker", 7, "a graph"
    model.graph.node[0].doc_string = "first"
    for holder in (model, model.graph, model.graph.node[0], model.graph.input[0]):
        holder.metadata_props.add(key="größe", value="1")
    model.graph.node[0].ClearField("domain")
    before = model.SerializeToString()
    new = rewriter.rewrite(model).model
    assert model.SerializeToString() == before
    assert capsys.readouterr() == ("", "")
    onnx.checker.check_model(new, full_check=True)
    assert (new.doc_string, new.producer_name, new.model_version, new.graph.doc_string) == (
        "notes",
        "maker",
        7,
        "a graph",
    )
    assert (new.metadata_props, new.graph.metadata_props) == (model.metadata_props, model.graph.metadata_props)
    assert (new.graph.node[0], new.graph.input, new.graph.output) == (
        model.graph.node[0],
        model.graph.input,
        model.graph.output,
    )
    assert [(it.domain, it.version) for it in new.opset_import] == [("", 13)]
    assert all(node.name.startswith("pool/") for node in new.graph.node[1:])


def test_every_value_has_a_shape():
    graph = rewriter.rewrite(pooled()).model.graph
    shapes = {info.name: dims(info) for info in (*graph.value_info, *graph.output)}
    assert shapes.keys() == {name for node in graph.node for name in node.output}
    assert shapes["c"] == ["batch", 4, "height", "width"]


def test_the_same_input_gives_the_same_bytes(tmp_path):
    source = save(pooled(), tmp_path / "in.onnx")
    for name in "ab":
        result = rewriter.rewrite(source, tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert onnx.load(tmp_path / "a") == result.model


@pytest.mark.parametrize(
    ("convert", "back"),
    [(ir.from_proto, ir.to_proto), (gs.import_onnx, gs.export_onnx)],
    ids=["onnx-ir", "graphsurgeon"],
)
def test_the_result_is_of_the_kind_given(convert, back):
    given = convert(pooled())
    before = back(given).SerializeToString()
    result = rewriter.rewrite(given).model
    assert type(result) is type(given)
    assert back(given).SerializeToString() == before
    assert "adaptive_avg_pool2d" not in op_types(back(result))


@pytest.mark.parametrize(("declared", "reported"), [("float[2, 4, 9, 9] y", True), ("float[7] y", True), ("y", False)])
def test_a_stale_output_is_corrected(declared, reported):
    model = pooled()
    model.graph.output[0].CopyFrom(parse(f"g () => ({declared}) {{}}").graph.output[0])
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("c", onnx.TensorProto.FLOAT, [1, 1, 1, 1]))
    result = rewriter.rewrite(model)
    assert dims(result.model.graph.output[0]) == ["batch", 4, 3, 2]
    assert any("was declared" in note for note in result.report.notes) == reported


def test_outputs_that_are_inputs_constants_or_each_other():
    model = parse("""
        g (float[2, 3] x) => (float[2, 3] same, float[2, 3] x, int64 size, float[2, 3] a, float[2, 3] b)
        <int64 one = {1}> {
            same = aten.clone(x)
            size = aten.size(x, one)
            a = aten.relu(x)
            b = aten.clone(a)
        }""")
    new, x = rewriter.rewrite(model).model, randn(2, 3)
    assert [it.name for it in new.graph.output] == ["same", "x", "size", "a", "b"]
    for got, want in zip(run(new, {"x": x}), [x, x, 3, x.clip(0), x.clip(0)], strict=True):
        np.testing.assert_array_equal(got, want)


def test_unsorted_and_dead_nodes():
    model = parse("""g (float[2] x) => (float[2] y) { y = Neg(a)  unused = acme.Nobody(x)  a = aten.relu(x) }""")
    assert op_types(rewriter.rewrite(model).model) == ["Relu", "Neg"]


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ["x"]), (8, ["x", "w"])])
def test_weights_listed_as_inputs(ir_version, inputs):
    model = parse("g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = aten.mul(x, w) }", 9, ir_version)
    assert [it.name for it in rewriter.rewrite(model).model.graph.input] == inputs


def test_an_optional_input_that_a_rule_needs_becomes_a_constant():
    model = parse("g (float[1, 2, 6] x, int64[1] k = {2}) => (y) { y = aten.avg_pool1d(x, k) }")
    result = rewriter.rewrite(model)
    assert [it.name for it in result.model.graph.input] == ["x"]
    assert "became a constant" in result.report.notes[0]


def test_sparse_initializers_stay_sparse():
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { a = Add(x, w)  y = aten.relu(a) }")
    values, indices = (
        onnx.numpy_helper.from_array(np.float32([5, 7]), "w"),
        onnx.numpy_helper.from_array(np.array([1, 4])),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    new = rewriter.rewrite(model).model
    assert (new.graph.sparse_initializer, list(new.graph.initializer)) == (model.graph.sparse_initializer, [])
    assert run(new, {"x": np.zeros((2, 3), np.float32)})[0].tolist() == [[0, 5, 0], [0, 7, 0]]


@pytest.mark.parametrize("optimize", [False, True])
def test_quantised_models_and_new_operators_pass_through(optimize):
    model = parse(
        """g (float[2, 4] x) => (float[2, 4] y) <float s = {0.1}, uint8 z = {128}, float[4] gain = {1, 2, 3, 4}> {
            q = QuantizeLinear(x, s, z)
            d = DequantizeLinear(q, s, z)
            w = DequantizeLinear(packed, s)
            m = MatMul(d, w)
            n = RMSNormalization(m, gain)
            y = aten.relu(n)
        }""",
        23,
        11,
    )
    model.graph.initializer.append(onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [4, 4], range(-8, 8)))
    new = rewriter.rewrite(model, optimize=optimize).model
    assert op_types(new) == [*op_types(model)[:-1], "Relu"]
    (packed,) = (onnx.numpy_helper.to_array(it) for it in new.graph.initializer if it.name == "packed")
    assert packed.astype(int).ravel().tolist() == list(range(-8, 8))


def test_bfloat16_is_computed_in_float32():
    result = rewriter.rewrite(parse("g (bfloat16[2, 3] x) => (bfloat16[2, 3] y) { a = Exp(x)  y = aten.relu(a) }"))
    assert (result.report.verdict, op_types(result.model)[:3]) == ("equivalent", ["Cast", "Exp", "Cast"])


def test_errors_carry_the_report_and_write_it(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { [odd] y = acme.Odd(x) }")
    with pytest.raises(rewriter.UnsupportedError, match="acme::Odd") as caught:
        rewriter.rewrite(model, tmp_path / "out.onnx", report=tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert (saved["format_version"], saved["verdict"], saved["blockers"][0]["node"]) == (1, "blocked", "odd")
    assert caught.value.report.blockers[0].operator == "acme::Odd"
    assert [it.name for it in tmp_path.iterdir()] == ["report.json"]


def test_every_public_name_resolves():
    assert all(getattr(rewriter, name) is not None for name in rewriter.__all__)


def test_an_output_type_that_the_exporter_guessed_is_corrected():
    result = rewriter.rewrite(parse("g (int64[2] x) => (int64[2] y) { h = aten.sqrt(x)  y = Neg(h) }"))
    assert result.model.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    assert result.report.notes == ["the output y was declared as int64; it is float32"]


def test_sizes_declared_as_minus_one():
    new = rewriter.rewrite(parse("g (float[-1, 3] x) => (float[-1, 3] y) { y = aten.relu(x) }")).model
    assert (dims(new.graph.input[0]), dims(new.graph.output[0])) == ([-1, 3], [None, 3])


@pytest.mark.parametrize(
    "keyword", [{"opset": "17"}, {"shape": [1, 3]}, {"shape": {"x": "1,3"}}, {"inputs": randn(2)}, {"report": True}]
)
def test_a_keyword_of_the_wrong_kind_is_named(keyword):
    with pytest.raises(rewriter.InputError, match=f"^{next(iter(keyword))} takes"):
        rewriter.rewrite(pooled(), **keyword)
