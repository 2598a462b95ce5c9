"""Holds rewritten models against NVIDIA's table for TensorRT 10.15 (docs/operators.md of onnx/onnx-tensorrt).

The table is restated here as what it allows, and read from the written file, so nothing is shared with the target.
Cubic Resize and pools over one axis are added to it, because NVIDIA's parser takes them.
REWRITER_MODEL_ARCHIVE may name a zip archive of `CASE/model.onnx` files to hold against it too.
"""

import os
import zipfile

import numpy as np
import onnx
import pytest
from cases import bools, ints, randn
from onnx import TensorProto

from rewriter import UnsupportedError, rewrite
from rewriter.testing import one_node_model

FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}  # double becomes float
NUMBERS = FLOATS | {TensorProto.INT32, TensorProto.INT64}
BY_TYPES = [
    (
        FLOATS,
        """Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Celu Clip Conv ConvTranspose
        Cos Cosh CumSum DeformConv Dropout Einsum Elu Erf Exp Floor Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool
        GridSample GroupNormalization GRU HardSigmoid HardSwish Hardmax InstanceNormalization IsInf LayerNormalization
        LeakyRelu Log LogSoftmax LRN LSTM LpNormalization LpPool MatMul MaxPool MeanVarianceNormalization Mish
        NonMaxSuppression NonZero PRelu QuantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike
        Reciprocal Resize RMSNormalization RNN RoiAlign RotaryEmbedding Round Scan Selu Sigmoid Sin Sinh Softmax
        Softplus Softsign Sqrt STFT Tan Tanh ThresholdedRelu Upsample""",
    ),
    (
        NUMBERS,
        """Abs Add ArgMax ArgMin BlackmanWindow DepthToSpace Div Equal Gelu Greater GreaterOrEqual HammingWindow
        HannWindow IsNaN Less LessOrEqual Max Mean Min Mod Mul Neg Pad Pow Range ReduceL1 ReduceL2 ReduceLogSum
        ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Scatter
        ScatterElements ScatterND Shrink Sign SpaceToDepth Sub Sum TopK""",
    ),
    (
        NUMBERS | {TensorProto.BOOL},
        """Concat Constant ConstantOfShape Expand EyeLike Flatten Gather GatherElements GatherND Identity If Loop
        OneHot Reshape ReverseSequence Shape Size Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where""",
    ),
    (NUMBERS | {TensorProto.BOOL, TensorProto.UINT8}, "Cast CastLike"),
    ({TensorProto.BOOL}, "And Not Or Xor"),
    ({TensorProto.INT8}, "DequantizeLinear"),
]
TYPES = {name: types for types, names in BY_TYPES for name in names.split()}
COORDINATES = b"half_pixel pytorch_half_pixel tf_half_pixel_for_nn asymmetric align_corners".split()


def rank(info):
    return len(info.shape.dim) if info and info.HasField("shape") else None


def restrictions(node, types, stored):
    """For each restriction on this node, whether it is met."""
    name, inputs = node.op_type, [*node.input, "", ""]
    get = {it.name: onnx.helper.get_attribute_value(it) for it in node.attribute}.get
    first, outputs = types.get(inputs[0]), [it for it in node.output if it]
    if name in ("AveragePool", "MaxPool"):
        yield "at most three axes", len(get("kernel_shape")) <= 3
    if name in ("AveragePool", "LpPool", "MaxPool"):
        yield "no dilation", set(get("dilations", ())) <= {1}
    if name in ("LayerNormalization", "MaxPool"):
        yield "one output", len(outputs) == 1
    if name == "GridSample":
        yield "rank 4", rank(first) in (4, None)
    if name == "DeformConv":
        pads = get("pads", [])
        yield "even pads on one or two axes", rank(first) != 5 and pads[len(pads) // 2 :] * 2 == pads
    if name == "Resize":
        yield "no antialias", not get("antialias")
        yield "stretch", get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
        yield "a listed transformation", get("coordinate_transformation_mode", b"half_pixel") in COORDINATES
    if name == "ScatterND":
        yield "no reduction", get("reduction", b"none") == b"none"
    if name == "TopK":
        yield "sorted", get("sorted", 1) == 1
        yield "K below 3840", get("k", 0) < 3840 and np.all(stored.get(inputs[1], 0) < 3840)
    if name.startswith("Reduce") or name in ("CumSum", "OneHot", "Squeeze", "STFT", "Unsqueeze"):
        yield "a constant second input", not inputs[1] or inputs[1] in stored
    if name == "STFT":
        yield "a constant window", not inputs[2] or inputs[2] in stored
    if name == "EyeLike":
        yield "static sizes", rank(first) == 2 and all(dim.HasField("dim_value") for dim in first.shape.dim)
    if name == "LSTM":
        yield "the plain layout", not get("layout") and not get("input_forget")
    if name in ("DequantizeLinear", "QuantizeLinear"):
        yield "a zero point of 0", not inputs[2] or not np.any(stored.get(inputs[2], 1))
    if name == "If":
        for a, b in zip(get("then_branch").output, get("else_branch").output):
            yield "branches of one rank", len({rank(it.type.tensor_type) for it in (a, b)} - {None}) < 2
            yield "different names in the branches", a.name != b.name
    if name == "Loop":
        yield "no scan output of dynamic length", len(node.output) <= len(node.input) - 2 or inputs[0] in stored


def faults_in(graph, types, stored):
    types = types | {it.name: it.type.tensor_type for it in (*graph.input, *graph.value_info, *graph.output)}
    stored = stored | {it.name: onnx.numpy_helper.to_array(it) for it in graph.initializer}
    for node in graph.node:
        if node.domain or node.op_type not in TYPES:
            yield f"{node.op_type} is not supported"
            continue
        if node.op_type == "Constant":
            stored[node.output[0]] = onnx.numpy_helper.to_array(node.attribute[0].t)
        elif (first := types.get((*node.input, "")[0])) and first.elem_type not in {0, *TYPES[node.op_type]}:
            yield f"{node.op_type} does not take {TensorProto.DataType.Name(first.elem_type)}"
        yield from (f"{node.op_type} needs {what}" for what, met in restrictions(node, types, stored) if not met)
        for attribute in node.attribute:
            yield from faults_in(attribute.g, types, stored)


def faults(model):
    return sorted(set(faults_in(onnx.shape_inference.infer_shapes(model).graph, {}, {})))


def single(operator, *arguments, opset=20, outputs=1, dynamic=False, **attributes):
    options = {"attributes": attributes, "opset": opset, "outputs": [None] * outputs, "dynamic": dynamic}
    return one_node_model(operator, *arguments, **options)


def parsed(text, **feeds):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> {text}'), feeds


X = randn(2, 3, 6, 7)
SQUEEZE = """g (float[n, {size}] x) => (float[{result}] y) <int64 one = {{1}}, int64[1] axes = {{1}}> {{
    shape = Shape(x)
    size = Gather(shape, one)
    lone = Equal(size, one)
    y = If(lone) <then_branch = a () => (float[n] less) {{ less = Squeeze(x, axes) }},
                  else_branch = b () => (float[n, {size}] same) {{ same = Identity(x) }}>
}}"""
MODELS = {
    "affine grid": single("AffineGrid", randn(2, 2, 3), [2, 3, 4, 5]),
    "antialias": single("Resize", X, None, None, [2, 3, 4, 4], mode="linear", antialias=1),
    "bits": single("BitwiseAnd", ints(4), ints(4, seed=1)),
    "bool equality": single("Equal", bools(5), bools(5, seed=1)),
    "bytes": single("Add", ints(3, dtype=np.uint8), ints(3, dtype=np.uint8, seed=1)),
    "col2im": single("aten::col2im", randn(2, 8, 9), [4, 4], [2, 2], [1, 1], [0, 0], [1, 1], dynamic=True),
    "deformable": single("DeformConv", X, randn(2, 3, 2, 2), randn(2, 8, 6, 6), pads=[1, 0, 0, 0]),
    "determinant": single("Det", randn(2, 3, 3)),
    "dilated pool": single("MaxPool", X, kernel_shape=[2, 2], dilations=[2, 2]),
    "fourier": single("DFT", randn(2, 8, 1), onesided=1, opset=17),
    "integer clip": single("Clip", ints(6), 1, 3),
    "integer cumsum": single("CumSum", ints(2, 6), 1),
    "integer product": single("MatMul", ints(2, 3, 4), ints(4, 5), dynamic=True),
    "layer statistics": single("LayerNormalization", X, randn(7), outputs=3),
    "nonzero": single("NonZero", bools(3, 4)),
    "pool indices": single("aten::max_pool2d_with_indices", X, [2, 2], outputs=2, dynamic=True),
    "scatter": single("ScatterND", randn(4, 3), np.array([[1], [3]]), randn(2, 3), reduction="add"),
    "squeeze": parsed(SQUEEZE.format(size=1, result="n"), x=randn(3, 1)),
    "unpool": single("aten::max_unpool2d", randn(1, 2, 1, 2), np.array([[[[0, 7]], [[5, 2]]]]), [2, 4]),
    "volume": single("GridSample", randn(2, 2, 3, 4, 5), randn(2, 2, 3, 2, 3), dynamic=True),
    "sequence": parsed(
        "g (float[2, 3] x) => (float[3, 2] y) { s = SplitToSequence <keepdims = 0> (x) "
        "y = ConcatFromSequence <axis = 1, new_axis = 1> (s) }",
        x=randn(2, 3),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_result_is_within_the_table(name):
    model, feeds = MODELS[name]
    assert faults(rewrite(model, inputs=feeds).model), "the default target's result must break the table"
    assert faults(rewrite(model, inputs=feeds, target="tensorrt").model) == []


@pytest.mark.parametrize(
    "case", [single("Resize", X, None, None, [2, 3, 9, 9], mode="cubic"), single("AveragePool", X[0], kernel_shape=[3])]
)
def test_what_the_parser_takes_beyond_the_table_stays(case):
    model, feeds = case
    assert rewrite(model, inputs=feeds, target="tensorrt").report.rewrites == []


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (parsed("g (string[2] x) => (y) { y = StringNormalizer(x) }")[0], "lacks it"),
        (single("Add", ints(3, dtype=np.uint64), ints(3, dtype=np.uint64))[0], "no integer type but"),
        (parsed(SQUEEZE.format(size="m", result="n, m"))[0], "branches of equal rank"),
    ],
)
def test_what_has_no_other_form_is_refused_with_the_reason(model, why):
    with pytest.raises(UnsupportedError, match=why):
        rewrite(model, target="tensorrt")


def test_the_report_says_that_tensorrt_was_not_run():
    assert any("not run in TensorRT" in note for note in rewrite(MODELS["bits"][0], target="tensorrt").report.notes)


@pytest.mark.skipif(not os.environ.get("REWRITER_MODEL_ARCHIVE"), reason="REWRITER_MODEL_ARCHIVE is not set")
def test_an_archive_of_models(tmp_path):
    """None may come out with a fault, and at most one in eleven may be refused."""
    with zipfile.ZipFile(os.environ["REWRITER_MODEL_ARCHIVE"]) as archive:
        archive.extractall(tmp_path)
    files, found, refused = sorted(tmp_path.glob("*/model.onnx")), {}, {}
    for file in files:
        try:
            found[file.parent.name] = faults(rewrite(file, target="tensorrt").model)
        except UnsupportedError as error:
            refused[file.parent.name] = str(error)
    assert files
    assert {name: it for name, it in found.items() if it} == {}
    assert len(refused) * 11 <= len(files), refused
