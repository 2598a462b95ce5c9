"""Each form against the nodes that it replaces, in ONNX Runtime, without any clock."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from graphs import op_types, parse, run
from hypothesis import assume, given
from hypothesis import strategies as st

from rewriter.attempts import Attempts
from rewriter.authoring.registry import Registry
from rewriter.files.loading import load
from rewriter.options import Options
from rewriter.passes.plan import Plan
from rewriter.passes.prepare import prepare
from rewriter.runtimes.onnxruntime import open_session
from rewriter.tuning.places import Places

RANDOM = np.random.default_rng(0)
REGISTRY = Registry()


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def model_of(inputs, body, opset, **arrays):
    model = parse(f"g ({inputs}) => (y) {{ {body} }}", opset)
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(arrays[it]), it) for it in read & set(arrays))
    return model


def in_form(model, form, target="onnx"):
    """The model with that form wherever it applies, or None if that is nowhere."""
    source, options = load(model), Options(optimize=True)
    prepare(source.model)
    attempts = Attempts(source, None, None, options)
    plain = attempts.of(Plan.first(source.model, REGISTRY, REGISTRY.target(target), options))
    forms = {name: place.rule for place in Places(plain, [form]).found for name in place.names}
    if not forms:
        return None
    transformed = attempts.of(replace(plain.plan, forms=forms)).transformed
    assert transformed.tuned.forms
    return transformed.draft.to_proto()


def assert_equal(model, form, *feeds, target="onnx"):
    result = in_form(model, form, target)
    assert result is not None
    for feed in feeds:
        want = open_session(model.SerializeToString()).run(None, feed)[0]  # its optimiser would round activations
        tolerance = 2e-5 * np.abs(want).max(initial=0)
        np.testing.assert_allclose(run(result, feed)[0], want, 1e-4, tolerance, strict=True)
    return op_types(result)


def assert_equal_on(shapes, body, opset, form, **arrays):
    """With the sizes of the first shape, and with dynamic ones but for the channels."""
    first = list(shapes[0])
    dynamic = ["n", first[1], *"hwd"[: len(first) - 2]]
    for declared, fed in ((first, shapes[:1]), (dynamic, shapes)):
        model = model_of(f"float[{', '.join(map(str, declared))}] x", body, opset, **arrays)
        found = assert_equal(model, form, *({"x": floats(*shape)} for shape in fed))
    return found


IMAGES = [(2, 32, 9, 14), (1, 32, 4, 5), (3, 32, 16, 8)]
PHOTOS = [(2, 3, 9, 14), (1, 3, 8, 7)]
SOUNDS = [(2, 32, 40), (1, 32, 27)]
WIDENED = ["Conv.phases_as_channels", "Conv.taps_as_channels"]
TILED = ["Conv.winograd", "Conv.winograd_small"]


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("forms", "shapes", "weight", "attributes"),
    [
        (TILED, IMAGES, (32, 32, 3, 3), "pads = [1, 1, 1, 1]"),
        (TILED, IMAGES, (32, 32, 3, 2), "pads = [0, 2, 1, 0]"),
        (TILED, IMAGES, (32, 32, 3, 3), "pads = [2, 3, 2, 3], dilations = [2, 3]"),
        ([*TILED, "Conv.swapped_axes"], [(2, 32, 20, 1)], (32, 32, 5, 1), "group = 1"),
        (["Conv.winograd_weights_first"], [(2, 128, 7, 6), (1, 128, 3, 9)], (128, 128, 3, 3), "pads = [1, 1, 1, 1]"),
        ([*TILED, "Conv.one_row", "Conv.one_column"], SOUNDS, (32, 32, 5), "pads = [6, 5], dilations = [3]"),
        (["Conv.one_row", "Conv.one_column"], SOUNDS, (32, 8, 4), "pads = [1, 2], strides = [3], group = 4"),
        (["Conv.weights_first", "Conv.weights_last"], IMAGES, (32, 32, 1, 1), "group = 1"),
        (["Conv.weights_last"], IMAGES, (32, 32, 2, 4), "strides = [2, 4]"),
        (WIDENED, PHOTOS, (8, 3, 7, 7), "pads = [3, 3, 3, 3], strides = [2, 2]"),
        (WIDENED, PHOTOS, (8, 3, 3, 2), "pads = [0, 1, 2, 0], strides = [1, 3]"),
        (["Conv.shifted_sum"], IMAGES, (32, 1, 3, 3), "group = 32, pads = [1, 0, 1, 2], strides = [2, 1]"),
    ],
)
def test_convolutions(forms, shapes, weight, attributes, opset):
    body, arrays = f"y = Conv<{attributes}>(x, w, b)", {"w": floats(*weight), "b": floats(weight[0])}
    for form in forms:
        if form == "Conv.swapped_axes":  # it needs to see that the image is narrow
            assert_equal(model_of("float[n, 32, h, 1] x", body, opset, **arrays), form, {"x": floats(*shapes[0])})
        else:
            assert_equal_on(shapes, body, opset, form, **arrays)


@given(st.integers(2, 7), st.integers(1, 4), st.integers(0, 5), st.integers(0, 5), st.integers(0, 20))
def test_tiles_of_any_sequence(taps, dilation, before, after, spare):
    body = f"y = Conv<dilations = [{dilation}], pads = [{before}, {after}]>(x, w)"
    model = model_of("float[n, 32, t] x", body, 17, w=floats(33, 32, taps))
    assert_equal(model, "Conv.winograd", {"x": floats(2, 32, (taps - 1) * dilation + 1 + spare)})


@given(st.sampled_from(WIDENED), st.integers(2, 9), st.integers(2, 5), st.integers(0, 4), st.integers(0, 9))
def test_taps_become_channels_at_any_length(form, taps, stride, after, spare):
    assume(taps != stride)
    body = f"y = Conv<strides = [{stride}], pads = [1, {after}]>(x, w)"
    assert_equal(model_of("float[n, 2, t] x", body, 13, w=floats(5, 2, taps)), form, {"x": floats(2, 2, taps + spare)})


@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 3), st.integers(0, 3), st.integers(0, 3), st.booleans())
def test_transposed_convolutions(taps, stride, before, after, extra, is_image):
    def each(*numbers):
        return [it for it in numbers for _ in range(1 + is_image)]

    geometry = f"strides = {each(stride)}, pads = {each(before, after)}, output_padding = {each(extra % stride)}"
    arrays = {"w": floats(3, 5, *each(taps)), "b": floats(5)}
    model = model_of(f"float[n, 3, {'h, ' * is_image} t] x", f"y = ConvTranspose<{geometry}>(x, w, b)", 13, **arrays)
    if after - taps % -stride >= extra % stride:  # or else the result is longer than all its phases
        assert_equal(model, "ConvTranspose.by_phases", {"x": floats(2, 3, *each(8))})


def test_moves_cancel_between_neighbours():
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, w)  s = Sigmoid(a)  m = Mul(a, s)  g = Mul(m, gain)  r = Add(g, x)
        p, q = Split<axis = 1>(r)  c = Concat<axis = 1>(q, p)  y = Conv<pads = [1, 1, 1, 1]>(c, w)"""
    left = assert_equal_on(IMAGES, body, 13, "Conv.winograd", w=floats(32, 32, 3, 3) / 9, gain=floats(32, 1, 1))
    assert left.count("Transpose") == 2
    body = "a = Conv(x, w)  r = PRelu(a, slope)  c = Clip(r, low)  y = Conv(c, w)"
    left = assert_equal_on(SOUNDS, body, 13, "Conv.one_row", w=floats(32, 32, 3), slope=floats(32, 1), low=floats())
    assert left == ["Unsqueeze", "Conv", "PRelu", "Clip", "Conv", "Squeeze"]


NEAREST = 'u = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", twice)'
GELU = "z = Div(c, root)  e = Erf(z)  gate = Add(e, unit)  p = Mul(c, gate)  g = Mul(p, half)"
SIZES = "s = Shape(x)  front = Slice(s, zero, two)  sizes = Concat<axis = 0>(front, sides)"
CORNERS = 'coordinate_transformation_mode = "align_corners"'
ARRAYS = {
    "zero": np.int64([0]),
    "two": np.int64([2]),
    "sides": np.int64([7, 20]),
    "uneven": np.float32([1, 1, 1.5, 0.7]),
    "halves": floats(32, 3, 4, 3),
    "root": np.float32(2**0.5),
    "unit": np.float32(1),
    "half": np.float32(0.5),
    "same": floats(32, 32, 1, 1) / 6,
    "twice": np.float32([1, 1, 2, 2]),
    "thrice": np.float32([1, 1, 3, 3]),
    "point": floats(6, 32, 1, 1),
    "wide": floats(6, 64, 1, 1),
    "square": floats(6, 32, 3, 3),
    "b": floats(6),
    "three": np.float32(3),
}


@pytest.mark.parametrize(
    ("form", "body"),
    [
        ("Conv.before_the_resize", f"{NEAREST}  y = Conv(u, point, b)"),
        ("Conv.before_the_resize", f"{NEAREST}  t = Tanh(u)  c = Concat<axis = 1>(t, u)  y = Conv(c, wide, b)"),
        ("Conv.on_the_small_image", 'u = Resize(x, "", twice)  y = Conv<pads = [1, 1, 1, 1]>(u, square, b)'),
        ("Softmax.last_axis", "y = Softmax<axis = 1>(x)"),
        ("Softmax.spelled_out", "y = Softmax<axis = -2>(x)"),
        ("MaxPool.axis_by_axis", "y = MaxPool<kernel_shape = [3, 5], pads = [1, 2, 0, 1], strides = [2, 1]>(x)"),
        ("MaxPool.shifted_copies", "y = MaxPool<kernel_shape = [3, 2], pads = [1, 0, 0, 1], strides = [2, 1]>(x)"),
        ("Erf.spelled_out", "y = Erf(x)"),
        ("DynamicQuantizeLinear.spelled_out", "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)"),
        ("MaxPool.before_the_activation", "r = Relu(x)  y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)"),
        ("GlobalMaxPool.before_the_activation", "a = Abs(x)  s = Neg(a)  g = HardSwish(s)  y = GlobalMaxPool(g)"),
        ("GlobalAveragePool.reduction", "y = GlobalAveragePool(x)"),
        ("ReduceMean.pool", "y = ReduceMean<axes = [-1, 2], keepdims = 0>(x)"),
        ("Split.a_conv_for_each", "c = Conv(x, point, b)  s = Sigmoid(c)  m = Mul(c, s)  p, y = Split<axis = 1>(m)"),
        ("Gelu.in_the_weights", f"c = Conv(x, same)  {GELU}  y = Conv(g, point, b)"),
        ("Gelu.in_the_weights", f"c = Tanh(x)  {GELU}  y = Conv(g, point)"),
        ("LogSoftmax.spelled_out", "y = LogSoftmax<axis = 1>(x)"),
        ("Resize.products", 'y = Resize<mode = "linear">(x, "", uneven)'),
        ("Resize.products", f'{SIZES}  y = Resize<mode = "cubic", {CORNERS}>(x, "", "", sizes)'),
        (
            "ConvTranspose.by_phases",
            "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 1, 1]>(x, halves, b)",
        ),
        ("Pow.products", "y = Pow(x, three)"),
        ("HardSwish.spelled_out", "y = HardSwish(x)"),
        ("Resize.spelled_out", 'y = Resize<mode = "linear">(x, "", twice)'),
    ],
)
def test_nodes_of_images(form, body):
    assert_equal_on(IMAGES, body, 14, form, **ARRAYS)


@pytest.mark.parametrize(
    ("form", "opset", "body"),
    [
        ("Conv.before_the_resize", 13, 'u = Resize<mode = "linear">(x, "", twice)  y = Conv(u, point)'),
        ("Conv.before_the_resize", 13, 'u = Resize(x, "", thrice)  y = Conv(u, point)'),
        ("Conv.before_the_resize", 13, 'u = Resize<nearest_mode = "floor">(x, "", twice)  y = Conv(u, point)'),
        ("Conv.on_the_small_image", 13, f"{NEAREST}  y = Conv(u, square)"),
        ("Softmax.last_axis", 11, "y = Softmax<axis = 1>(x)"),
        ("Softmax.spelled_out", 11, "y = Softmax(x)"),
        ("MaxPool.before_the_activation", 13, "r = Abs(x)  y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)"),
    ],
)
def test_a_form_declines_what_is_not_equal(form, opset, body):
    assert in_form(model_of("float[n, 32, h, w] x", body, opset, **ARRAYS), form) is None


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("form", ["MatMul.flat", "MatMul.gemm", "MatMul.weights_first"])
def test_products(form, opset):
    model = model_of("float[n, t, 8] x", "p = MatMul(x, w)  y = Add(b, p)", opset, w=floats(8, 5), b=floats(5))
    assert_equal(model, form, {"x": floats(2, 3, 8)}, {"x": floats(1, 7, 8)})


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMean"])
@pytest.mark.parametrize(("axis", "keepdims"), [(1, 0), (-1, 1)])
def test_reductions_as_products(operator, axis, keepdims):
    model = model_of("float[n, 5, 8] x", f"y = {operator}<keepdims = {keepdims}>(x, a)", 18, a=np.int64([axis]))
    assert_equal(model, f"{operator}.product", {"x": floats(3, 5, 8)})


@pytest.mark.parametrize(
    ("form", "body"),
    [
        ("MatMulInteger.in_floats", "s = MatMulInteger(q, matrix, z, zeros)  y = Cast<to = 1>(s)"),
        ("ConvInteger.in_floats", "s = ConvInteger<pads = [1, 1]>(q, filters, z, zero)  y = Cast<to = 1>(s)"),
        ("MatMul.float_weights", "w = DequantizeLinear(matrix, scales, zeros)  y = MatMul(x, w)"),
        ("Conv.float_weights", "w = DequantizeLinear<axis = 0>(filters, scales, zeros)  y = Conv(x, w)"),
    ],
)
def test_quantised_layers(form, body):
    shapes = {"matrix": (8, 5), "filters": (5, 4, 3), "zeros": (5,), "zero": ()}
    arrays = {name: RANDOM.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
    body = f"q, scale, z = DynamicQuantizeLinear(x)  {body}"
    assert_equal(model_of("float[n, 4, 8] x", body, 13, scales=abs(floats(5)), **arrays), form, {"x": floats(2, 4, 8)})


HEADS = """a = MatMul(x, wq)  qs = Reshape(a, heads)  q = Transpose<perm = [0, 2, 1, 3]>(qs)
    b = MatMul(x, wk)  ks = Reshape(b, heads)  k = Transpose<perm = [0, 2, 3, 1]>(ks)
    c = MatMul(x, wv)  vs = Reshape(c, heads)  v = Transpose<perm = [0, 2, 1, 3]>(vs)
    p = MatMul(q, k)  s = Div(p, root)  m = Add(s, mask)  weights = Softmax<axis = -1>(m)  o = MatMul(weights, v)
    t = Transpose<perm = [0, 2, 1, 3]>(o)  joined = Reshape(t, flat)"""
LAYER = {name: floats(8, 8) / 3 for name in ("wq", "wk", "wv", "wo")} | {
    "heads": np.int64([0, 0, 2, 4]),
    "flat": np.int64([0, 0, 8]),
    "root": np.float32(2),
    "gain": floats(8),
    "first": np.int64(0),
    "last": np.int64(-1),
}
MASKS = {"b, 1, 1, t": (2, 1, 1, 5), "t, t": (5, 5), "b, 2, s, t": (2, 2, 5, 5)}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("form", ["attention.multi_head", "attention.standard", "attention.head_by_head"])
def test_attention(form, mask):
    model = model_of(f"float[n, l, 8] x, float[{mask}] mask", f"{HEADS}  y = MatMul(joined, wo)", 23, **LAYER)
    feeds = [{"x": floats(batch, 5, 8), "mask": floats(*MASKS[mask])} for batch in (2, 1)]  # a mask may add a batch
    assert_equal(model, form, *feeds, target="onnxruntime")
    assert (in_form(model, form) is None) == (form == "attention.multi_head")


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("index", ["first", "last"])
def test_only_the_row_that_is_read_is_computed(index, mask):
    body = f"""{HEADS}  u = MatMul(joined, wo)  r = Add(u, x)  z = LayerNormalization(r, gain)  h = MatMul(z, wq)
        g = Tanh(h)  e = Add(g, r)  y = Gather<axis = 1>(e, {index})"""
    model = model_of(f"float[n, l, 8] x, float[{mask}] mask", body, 17, **LAYER)
    left = assert_equal(model, "one_row", {"x": floats(2, 5, 8), "mask": floats(*MASKS[mask])})
    assert left.index("Slice") < left.index("Softmax")


def test_a_row_is_not_picked_before_a_node_that_mixes_the_rows():
    body = "h = MatMul(x, wq)  s = Softmax<axis = 1>(h)  y = Gather<axis = 1>(s, first)"
    assert in_form(model_of("float[n, l, 8] x", body, 17, **LAYER), "one_row") is None


def test_one_hot_rows_are_looked_up_even_out_of_range():
    body = """e = Equal(x, numbers)  hot = Cast<to = 1>(e)  p = MatMul(hot, table)  a = Add(p, bias)  t = Tanh(a)
        y = Mul(a, t)"""
    arrays = {"numbers": np.arange(5).reshape(1, 1, 5), "table": floats(5, 3), "bias": floats(1, 1, 3)}
    feed = {"x": np.int64([[0, 4, 5, 6], [-1, -6, 2, 2**40]])[..., None]}
    assert "MatMul" not in assert_equal(model_of("int64[n, t, 1] x", body, 13, **arrays), "table_lookup", feed)
