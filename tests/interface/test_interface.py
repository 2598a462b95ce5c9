"""The flags that change a model's inputs and outputs."""

import numpy as np
import onnx
import pytest
from graphs import command, op_types, parse, run, save

import rewriter
from rewriter.interface import batch_places, layouts

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def with_weights(text, opset=17, **shapes):
    model = parse(text, opset)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(normal(*it), name) for name, it in shapes.items())
    return model


def changed(model, **keywords):
    result = rewriter.rewrite(model, **keywords)
    assert result.report.verdict == "equivalent"
    onnx.checker.check_model(result.model, full_check=True)
    return result.model


def dims(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


CHAIN = "g (float[n, 4] x, float limit) => (float[n, 3] y) { a = Tanh(x) [fc] hidden = MatMul(a, w) y = %s }"


def test_the_middle_of_a_model_is_cut_out_and_compared():
    model, a = with_weights(CHAIN % "Min(hidden, limit)", w=(4, 3)), normal(2, 4)
    result = rewriter.rewrite(model, start_at="a", end_at="hidden")
    graph = result.model.graph
    assert [(it.name, dims(it)) for it in (*graph.input, *graph.output)] == [("a", ["n", 4]), ("hidden", ["n", 3])]
    assert np.allclose(run(result.model, {"a": a})[0], a @ onnx.numpy_helper.to_array(model.graph.initializer[0]))
    assert "the model before the cut" in [it.against for it in result.report.outputs]


def test_an_unknown_head_goes_with_its_input():
    result = changed(with_weights(CHAIN % "acme.Decode(hidden, limit)", w=(4, 3)), end_at=["hidden"])
    assert (op_types(result), [it.name for it in result.graph.input]) == (["Tanh", "MatMul"], ["x"])


def test_inputs_for_the_whole_model_are_taken_through_the_part_before_the_start():
    model, feeds = with_weights(CHAIN % "Min(hidden, limit)", w=(4, 3)), {"x": normal(5, 4), "limit": np.float32(0.5)}
    (y,) = run(model, {name: np.asarray(it) for name, it in feeds.items()})
    assert rewriter.rewrite(model, start_at="hidden", inputs=feeds, expected={"y": y}).report.verdict == "equivalent"
    with pytest.raises(rewriter.CheckError):
        rewriter.rewrite(model, start_at="hidden", inputs=feeds, expected={"y": y + 1})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--end-at hiden", "the nearest names are hidden"),
        ("--end-at fc", "fc is a node; name a tensor, such as its result hidden"),
        ("--start-at y", "y is an output"),
        ("--start-at a --start-at hidden", "no output depends on a"),
        ("--io-type z=int32", "no input or output z"),
        ("--io-type x=int33", "takes one of bool"),
        ("--channels-last x", "rank of 3 or more"),
        ("--batch-axis x=1", "fixed at 4"),
        ("--batch-axis x=2", "no axis 2"),
    ],
)
def test_a_mistake_is_named(flags, words, tmp_path, capsys):
    file = save(with_weights(CHAIN % "Min(hidden, limit)", w=(4, 3)), tmp_path / "in.onnx")
    code, said = command(capsys, file, tmp_path / "out.onnx", *flags.split())
    assert code == 2 and words in said


def test_the_tensors_are_listed(tmp_path, capsys):
    file = save(with_weights(CHAIN % "acme.Decode(hidden, limit)", w=(4, 3)), tmp_path / "in.onnx")
    code, said = command(capsys, file, "--list-tensors")
    assert code == 0 and ["hidden", "float32[n,3]", "MatMul", "fc"] in map(str.split, said.splitlines())


def ints(name, *numbers):
    return f"{name} = Constant<value_ints = {list(numbers)}>()"


ROWS = {
    "flatten": ("1, 2, 6", f"{ints('s', 1, -1)} y = Reshape(x, s)", {}),
    "class token": ("1, 4, 6", "y = Concat<axis = 1>(t, x)", {"t": (1, 1, 6)}),
    "merged heads": (
        "1, 2, 3, 3",
        f"{ints('a', 2, 3, 3)} {ints('b', 1, 2, 9)} h = Reshape(x, a) p = Add(h, t) q = MatMul(p, t) y = Reshape(q, b)",
        {"t": (2, 3, 3)},
    ),
    "steps first": (
        "1, 5, 4",
        f"{ints('a', 5, 4)} {ints('b', 5, 1, 3)} t = Transpose<perm = [1, 0, 2]>(x) f = Reshape(t, a) g = Gemm(f, w) "
        "r = Reshape(g, b) y = Transpose<perm = [1, 0, 2]>(r)",
        {"w": (4, 3)},
    ),
    "sizes from a shape": (
        "1, n, 6",
        f"{ints('e', 2, 3)} s = Shape<end = 2>(x) c = Concat<axis = 0>(s, e) y = Reshape(x, c)",
        {},
    ),
    "baked beside a shape": (
        "1, n, 6",
        f"{ints('o', 1)} {ints('e', -1, 3)} s = Shape<start = 1, end = 2>(x) c = Concat<axis = 0>(o, s, e) "
        "y = Reshape(x, c)",
        {},
    ),
    "dynamic in name only": ("n, 2, 3", f"{ints('s', 1, 6)} y = Reshape(x, s)", {}),
    "resize": ("1, 2, 3, 3", f'{ints("s", 1, 2, 5, 4)} y = Resize<mode = "linear">(x, , , s)', {}),
    "expand": ("1, 1, 3", f"{ints('s', 1, 4, 3)} y = Expand(x, s)", {}),
    "slice": ("1, 4", f"{ints('a', 0, 1)} {ints('b', 1, 3)} y = Slice(x, a, b)", {}),
    "squeeze": ("1, 3, 1", f"{ints('z', 0)} s = Squeeze(x) e = Exp(s) {ints('b', 1, 3)} y = Reshape(e, b)", {}),
    "recurrent": (
        "1, 4, 3",
        "t = Transpose<perm = [1, 0, 2]>(x) all, h = GRU<hidden_size = 2>(t, w, r, , , first) "
        "y = Transpose<perm = [1, 0, 2]>(h)",
        {"w": (1, 6, 3), "r": (1, 6, 2), "first": (1, 1, 2)},
    ),
}


@pytest.mark.parametrize(("shape", "nodes", "weights"), ROWS.values(), ids=ROWS)
def test_each_row_of_a_batch_is_what_the_original_gives(shape, nodes, weights):
    model = with_weights(f"g (float[{shape}] x) => (y) {{ {nodes} }}", **weights)
    x = normal(5, *(7 if it == "n" else int(it) for it in shape.split(", ")[1:]))
    result = changed(model, dynamic_batch=True)
    assert dims(result.graph.input[0])[0] == dims(result.graph.output[0])[0] == "batch"
    rows = np.concatenate([run(model, {"x": row[None]})[0] for row in x])
    assert np.allclose(run(result, {"x": x})[0], rows, atol=1e-5)


def test_another_axis_can_be_the_batch():
    model = parse(f"g (float[3, 1, 4] x) => (y) {{ {ints('s', 3, 1, 2, 2)} y = Reshape(x, s) }}")
    assert dims(changed(model, batch_axis={"x": 1}).graph.output[0]) == [3, "batch", 2, 2]


@pytest.mark.parametrize(
    "nodes",
    [
        "m = ReduceMax(x) y = Sub(x, m)",
        "y = Softmax<axis = 0>(x)",
        "y = Concat<axis = 0>(x, x)",
        "t = Transpose(x) y = MatMul(t, x)",
        "t = Transpose(x) y = Add(t, x)",
        "y = NonZero(x)",
        "q, scale, zero = DynamicQuantizeLinear(x) y = Identity(q)",
    ],
)
def test_rows_that_would_mix_are_refused_even_without_the_check(nodes):
    with pytest.raises(rewriter.UnsupportedError, match=r"cannot be freed at the node .*--end-at"):
        rewriter.rewrite(parse(f"g (float[1, 4] x) => (y) {{ {nodes} }}"), dynamic_batch=True, no_check=True)


def test_the_check_sees_rows_that_mix(monkeypatch):
    monkeypatch.setitem(batch_places._FOLLOWERS, "Softmax", lambda site: site.only())
    with pytest.raises(rewriter.CheckError, match="row by row"):
        rewriter.rewrite(parse("g (float[1, 4] x) => (y) { y = Softmax<axis = 0>(x) }"), dynamic_batch=True)


def test_tokens_in_int32_need_no_cast():
    nodes = f"{ints('a', 1)} {ints('z', 0)} u = Unsqueeze(ids, a) y = Gather(table, u) pads = Equal(ids, z)"
    model = with_weights(f"g (int64[n, 5] ids) => (y, pads) {{ {nodes} }}", table=(9, 3))
    result, ids = changed(model, io_type={"ids": np.int32}), RANDOM.integers(0, 9, (2, 5))
    assert "Cast" not in op_types(result)
    assert all(map(np.array_equal, run(result, {"ids": ids.astype(np.int32)}), run(model, {"ids": ids})))


def test_casts_at_the_ends_of_a_model_cancel():
    model = parse("g (float16[3] x) => (float16[3] y) { a = Cast<to = 1>(x) b = Exp(a) y = Cast<to = 10>(b) }")
    assert op_types(changed(model, io_type={"x": "float32", "y": "float32"})) == ["Exp"]


def test_an_output_type_that_loses_values_is_refused():
    with pytest.raises(rewriter.CheckError, match="--io-type that holds its values"):
        rewriter.rewrite(parse("g (float[9] x) => (float[9] y) { y = Exp(x) }"), io_type={"y": "uint8"})


KERAS = """g (float[n, 6, 7, 3] x) => (float[n, 4, 5, 2] y) {
    a = Sub(x, mean) t = Transpose<perm = [0, 3, 1, 2]>(a) c = Conv(t, w)
    u = Transpose<perm = [0, 2, 3, 1]>(c) b = Add(u, bias) y = Relu(b) }"""


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["old inputs", "new inputs"])
def test_transposes_cancel_through_a_normalisation(order):
    model, x = with_weights(KERAS, mean=(3,), w=(2, 3, 3, 3), bias=(2,)), normal(2, 6, 7, 3)
    (y,) = run(model, {"x": x})
    result = changed(
        model, channels_first=["x", "y"], inputs={"x": x.transpose(order)}, expected={"y": y.transpose(order)}
    )
    assert op_types(result) == ["Sub", "Conv", "Add", "Relu"]
    assert np.allclose(run(result, {"x": x.transpose(0, 3, 1, 2)})[0], y.transpose(0, 3, 1, 2), atol=1e-5)


def test_the_check_sees_a_wrong_layout(monkeypatch):
    monkeypatch.setattr(layouts, "inverse", lambda order: [0, 3, 2, 1])
    with pytest.raises(rewriter.CheckError):
        rewriter.rewrite(parse("g (float[1, 2, 2, 2] x) => (y) { y = Softmax(x) }"), channels_last="x")


def test_the_flags_combine_on_external_data(tmp_path, capsys):
    text = f"g (float[1, 3, 6, 6] x) => (y) {{ {ints('s', 1, -1)} c = Conv(x, w) f = Reshape(c, s) y = acme.Top(f) }}"
    model = with_weights(text, w=(16, 3, 3, 3))
    file = save(model, tmp_path / "in.onnx", save_as_external_data=True)
    flags = "--end-at f --dynamic-batch --channels-last x --io-type x=uint8 --static --shape x=4,6,6,3"
    code, said = command(capsys, file, tmp_path / "out.onnx", *flags.split())
    assert code == 0 and "interface: x is uint8 instead of float32" in said
    assert run(tmp_path / "out.onnx", {"x": np.ones((4, 6, 6, 3), np.uint8)})[0].shape == (4, 256)


def test_forbidden_float16_is_not_rounded_between_nodes():
    model = parse("""g (float16[2, 8] x) => (float16[2, 8] y) {
        squares = Mul(x, x) mean = ReduceMean<axes = [1]>(squares) root = Sqrt(mean) y = Div(x, root) }""")
    result = changed(model, forbid="float16")
    assert op_types(result) == ["Cast", "Mul", "ReduceMean", "Sqrt", "Div", "Cast"]
    assert (run(result, {"x": np.full((2, 8), 1000, np.float16)})[0] == 1).all()
