import numpy as np
import onnx
import pytest
from graphs import op_types, parse, run
from hypothesis import given, settings
from hypothesis import strategies as st

import rewriter
from rewriter.runtimes.onnxruntime import open_session

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": (4, 4, 3), "half": (4, 2, 3), "m": (4, 4), "c": (4, 1), "v": (4,), "u": (4,), "row": (6,)}
NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "six": 6, "h": 0.5, "root": 2**0.5, "eps": 1e-12}
INTEGERS = {"i0": [0], "i1": [1], "i2": [2], "last": [-1], "end": [2**62], "first": -(2**62), "s0": 0, "s2": 2}


def model_of(body, opset=13, shape="n, 4, 6", **arrays):
    model = parse(f"g (float[{shape}] x) => (y) {{ {body} }}", opset)
    known = {name: RANDOM.uniform(0.5, 2, shape).astype(np.float32) for name, shape in WEIGHTS.items()}
    known |= {name: np.float32(it) for name, it in NUMBERS.items()} | INTEGERS | arrays
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(known[it]), it) for it in read & set(known))
    return model


def optimized(model, shapes=((3, 4, 6), (1, 4, 6)), **options):
    """The operators that are left, once the result has been compared with the original."""
    result = rewriter.rewrite(model, optimize=True, **options)
    assert result.report.verdict == "equivalent"
    for shape in shapes:
        feeds = {"x": RANDOM.standard_normal(shape, np.float32)}
        np.testing.assert_allclose(run(result.model, feeds)[0], run(model, feeds)[0], 1e-4, 1e-4, strict=True)
    return " ".join(op_types(result.model))


NORM = """a = ReduceMean<axes = [{0}]>(x)  d = Sub(x, a)  p = Pow(d, two)  q = ReduceMean<axes = [{0}]>(p)
    e = Add(q, eps)  r = Sqrt(e)  z = Div(d, r)  g = Mul(z, row)  y = Add(g, row)"""
GELU = "a = Div(x, {})  e = Erf(a)  p = Add(e, one)  q = Mul(x, p)  y = Mul(q, h)"
SWISH = "a = Add(x, three)  b = Clip(a, zero, six)  p = Mul(x, b)  y = Div(p, six)"
BATCH = "s = Shape(x)  b = Gather(s, s0)  n = Unsqueeze(b, i0)"


@pytest.mark.parametrize(
    ("body", "opset", "left"),
    [
        ("a = Conv(x, w)  b = BatchNormalization(a, v, u, u, v)  p = Mul(c, b)  y = Sub(p, c)", 13, "Conv"),
        ("a = ConvTranspose(x, w, v)  b = Div(a, c)  y = Add(b, one)", 13, "ConvTranspose"),
        ("a = ConvTranspose<group = 2>(x, half)  y = Mul(a, c)", 13, "ConvTranspose Mul"),
        ("a = Conv<pads = [1, 1]>(x, w)  y = Add(a, row)", 13, "Conv Add"),
        ("a = Conv(x, w)  y = Sub(c, a)", 13, "Conv Sub"),
        ("a = Conv(x, w)  b = Mul(a, c)  y = Add(a, b)", 13, "Conv Mul Add"),
        ("a = Pad<pads = [0, 0, 2, 0, 0, 1]>(x)  b = Div(a, three)  y = Conv<pads = [1, 0]>(b, w)", 10, "Conv"),
        ("a = Pad<pads = [0, 0, 2, 0, 0, 1], value = 1.0>(x)  y = Conv(a, w)", 10, "Pad Conv"),
        ("a = Gather<axis = 2>(x, s0)  b = MatMul(a, m)  p = Add(b, v)  y = Mul(p, u)", 13, "Gather Gemm"),
        ("a = Mul(one, x)  b = Sub(a, zero)  p = Cast<to = 11>(b)  q = Cast<to = 1>(p)  y = Relu(q)", 13, "Relu"),
        ("a = Neg(x)  y = Add(a, zero)", 13, "Neg Add"),
        ("a = Cast<to = 6>(x)  y = Cast<to = 1>(a)", 13, "Cast Cast"),
        ("a = Sin(x)  b = Sin(x)  y = Add(a, b)", 13, "Sin Add"),
        ("s = Shape(x)  a = Expand(row, s)  y = Mul(a, x)", 13, "Mul"),
        ("s = Shape(x)  a = Expand(row, s)  y = Mul(a, c)", 13, "Shape Expand Mul"),
        (f"{BATCH}  t = Concat<axis = 0>(n, i2, last)  y = Reshape(x, t)", 13, "Reshape"),
        (f"{BATCH}  a = Add(n, i2)  k = Sub(a, n)  y = Slice(x, i0, k, i1)", 13, "Slice"),
        ("a = Unsqueeze(x, i1)  b = Unsqueeze(a, last)  y = Squeeze(b, i1)", 13, "Unsqueeze"),
        ("a = Transpose<perm = [1, 2, 0]>(x)  b = Tanh(a)  y = Transpose<perm = [2, 0, 1]>(b)", 13, "Tanh"),
        ("a = Transpose<perm = [1, 2, 0]>(x)  y = Transpose<perm = [0, 2, 1]>(a)", 13, "Transpose"),
        ("a = Slice(x, i1, end, i1)  b = Slice(a, i0, end, i0)  y = Slice(b, i2, last, i2)", 13, "Slice"),
        ("f = Unsqueeze(first, i0)  y = Slice(x, last, f, i1, last)", 13, "Slice"),
        ("a, b = Split<axis = 1>(x)  p = Concat<axis = 1>(a, b)  y = Abs(p)", 13, "Abs"),
        ("a, b = Split<axis = 1>(x)  y = Concat<axis = 1>(b, a)", 13, "Split Concat"),
        ("a = Sin(x)  p = Concat<axis = 1>(a, x)  q, r = Split<axis = 1>(p)  y = Sub(q, r)", 13, "Sin Sub"),
        ("a = ReduceSum<keepdims = 0>(x, i1)  y = Unsqueeze(a, i1)", 13, "ReduceSum"),
        ("a = Erf(m)  b = MatMul(a, m)  y = MatMul(b, x)", 13, "MatMul"),
        (
            """t = Greater(two, one)  y = If(t) <then_branch = a () => (float[n, 4, 6] p) { p = Sin(x) },
            else_branch = b () => (float[n, 4, 6] q) { q = Cos(x) }>""",
            13,
            "Sin",
        ),
        (NORM.format(-1), 17, "LayerNormalization"),
        (NORM.format(1), 17, "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
        (
            "p = Mul(x, x)  q = ReduceMean(p, last)  e = Add(q, eps)  r = Sqrt(e)  z = Div(x, r)  y = Mul(row, z)",
            23,
            "RMSNormalization",
        ),
        ("a = RMSNormalization(x, row)  y = Add(a, row)", 23, "RMSNormalization Add"),
        (GELU.format("root"), 20, "Gelu"),
        (GELU.format("two"), 20, "Div Erf Add Mul Mul"),
        (GELU.format("root").replace("y =", "g =") + "  y = Conv(g, w)", 13, "Div Erf Add Mul Mul Conv"),
        (SWISH, 13, "HardSigmoid Mul"),
        ("a = ReduceMax<axes = [2]>(x)  d = Sub(x, a)  e = Exp(d)  s = ReduceSum(e, i2)  y = Div(e, s)", 13, "Softmax"),
    ],
)
def test_what_is_left(body, opset, left):
    assert optimized(model_of(body, opset)) == left


def test_a_fusion_keeps_to_the_target():
    assert optimized(model_of(GELU.format("root"), 20), forbid="Gelu") == "Div Erf Add Mul Mul"


def test_a_constant_that_adds_an_axis_is_no_plain_number():
    assert optimized(model_of(GELU.format("root"), 20, h=np.full([1] * 4, 0.5, np.float32))) == "Div Erf Add Mul Mul"


def test_two_draws_stay_two():
    model = model_of("a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)")
    assert op_types(rewriter.rewrite(model, optimize=True, no_check=True).model) == op_types(model)


def test_an_empty_batch_still_runs():
    model = model_of(f"{BATCH}  k = Gather(s, i2)  t = Concat<axis = 0>(n, k, i1)  y = Reshape(x, t)", shape="n, 1, k")
    result = rewriter.rewrite(model, optimize=True).model
    session = open_session(result.SerializeToString())  # the runtime's own optimiser would write a -1
    assert session.run(None, {"x": np.zeros((0, 1, 5), np.float32)})[0].shape == (0, 5, 1)


def test_nothing_large_is_computed():
    model = model_of("a = Range(s0, far, s2)  b = Cast<to = 1>(a)  p = ReduceSum(b)  y = Add(x, p)", far=2**40)
    assert "Range" in op_types(rewriter.rewrite(model, optimize=True, no_check=True).model)


def test_large_weights_are_folded_but_never_doubled():
    wide = RANDOM.standard_normal((300, 300), np.float32) / 20
    body = "t = Transpose(wide)  a = Gemm(x, t)  y = Mul(a, two)"
    assert optimized(model_of(body, shape="n, 300", wide=wide), [(2, 300)]) == "Gemm"
    shared = model_of("t = Transpose(wide)  a = MatMul(x, t)  y = MatMul(a, wide)", shape="n, 300", wide=wide)
    assert optimized(shared, [(2, 300)]) == "Transpose MatMul MatMul"


def test_self_attention_for_onnx_runtime():
    heads = (
        "{0}1 = MatMul(x, {0}w)  {0}2 = Add({0}1, row)  {0}3 = Reshape({0}2, split)  {0}4 = Transpose<perm = {1}>({0}3)"
    )
    body = "  ".join(heads.format(name, [0, 2, 3, 1] if name == "k" else [0, 2, 1, 3]) for name in "qkv")
    body += """  a = ReduceMax<axes = [2], keepdims = 0>(x)  mask = Unsqueeze(a, middle)  p = MatMul(q4, k4)
        d = Div(p, three)  e = Add(d, mask)  s = Softmax(e)  o = MatMul(s, v4)  t = Transpose<perm = [0, 2, 1, 3]>(o)
        y = Reshape(t, merged)"""
    weights = {f"{name}w": RANDOM.standard_normal((6, 6), np.float32) for name in "qkv"}
    model = model_of(body, shape="n, k, 6", split=[0, 0, 2, 3], merged=[0, 0, 6], middle=[1, 2], **weights)
    assert "Softmax" in optimized(model)
    assert optimized(model, [(3, 4, 6), (1, 1, 6)], target="onnxruntime").endswith("Expand Attention")


def test_a_fault_in_the_branch_not_taken_is_caught():
    wrong = rewriter.node("Cos", scope="optimize")(lambda op, x: op.Sin(x))
    model = model_of(
        """a = ReduceMax<keepdims = 0>(x)  t = Less(a, far)  y = If(t) <
        then_branch = a () => (float[n, 4, 6] p) { p = Abs(x) },
        else_branch = b () => (float[n, 4, 6] q) { q = Cos(x) }>""",
        far=np.float32(1e30),
    )
    with pytest.raises(rewriter.CheckError, match="differs from the graph before --optimize"):
        rewriter.rewrite(model, optimize=True, rules=[wrong])


STEPS = [
    "Transpose({})",
    "Flatten<axis = 1>({})",
    "Unsqueeze({}, i0)",
    "Unsqueeze({}, last)",
    "Reshape({}, last)",
    "Slice({}, i0, i2, last)",
    "Concat<axis = 0>({0}, {0})",
    "ReduceSum({}, last)",
    "Tanh({})",
]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=6))
def test_chains_of_views(steps):
    names = ["x", *(f"t{i}" for i in range(len(steps) - 1)), "y"]
    body = "  ".join(f"{after} = {step.format(before)}" for step, before, after in zip(steps, names, names[1:]))
    model = model_of(body, shape="n, 1, k")
    assert len(optimized(model, [(3, 1, 9), (1, 1, 8)], shape={"x": (2, 1, 8)}).split()) <= len(steps)


@pytest.mark.parametrize(
    ("producer", "weight", "given", "inputs"),
    [
        ("pytorch", "norm.weight", "x", "x"),
        ("pytorch", "norm.weight", "x norm.weight", "x norm.weight"),
        ("pytorch", "temperature", "x", "x temperature"),
        ("other", "norm.weight", "x", "x norm.weight"),
    ],
)
def test_weights_that_pytorch_lists_as_inputs_become_constants(producer, weight, given, inputs):
    model = model_of("y = Mul(x, row)")
    model.producer_name = producer
    (stored,) = model.graph.initializer
    stored.name = model.graph.node[0].input[1] = weight
    model.graph.input.append(onnx.helper.make_tensor_value_info(weight, onnx.TensorProto.FLOAT, [6]))
    arrays = {"x": np.ones((2, 4, 6), np.float32), weight: np.ones(6, np.float32)}
    result = rewriter.rewrite(model, optimize=True, inputs={name: arrays[name] for name in given.split()})
    assert [it.name for it in result.model.graph.input] == inputs.split()
    assert any("made them constants" in note for note in result.report.notes) == (inputs == "x")


def test_two_roundings_do_not_become_neighbours():
    model = parse("""g (float[n, 8] x) => (y) <float fine = {0.11}, float coarse = {0.37}, uint8 zero = {100},
        int64[2] same = {0, 8}> {
        a = QuantizeLinear(x, fine, zero)  b = DequantizeLinear(a, fine, zero)  c = Reshape(b, same)
        d = QuantizeLinear(c, coarse, zero)  y = DequantizeLinear(d, coarse, zero) }""")
    assert op_types(rewriter.rewrite(model, optimize=True).model)[2] == "Reshape"


def test_a_clean_up_is_skipped_by_its_name():
    model = model_of("a = Relu(x)  y = Relu(a)")
    assert (optimized(model), optimized(model, skip=["relu_twice"])) == ("Relu", "Relu Relu")


def test_a_clean_up_cannot_read_the_node_that_it_replaces():
    @rewriter.node("Sin", scope="optimize")
    def circular(op: rewriter.Op, it: rewriter.Producer):
        return op.Abs(it.output)

    assert optimized(model_of("y = Sin(x)"), rules=[circular]) == "Sin"
