"""The runtimes that `--target` knows. docs/targets.md describes them for users."""

import onnx
import onnxruntime

from rewriter import Limit, Target

from ..vendor.spellings import in_tensorrt
from . import conditions as when
from .tables import shipped

_SEQUENCES = """ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SplitToSequence"""
_CLASSICAL = " ".join(schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == "ai.onnx.ml")
_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare"""
_NOT_FUSED_INTO_A_CONV = ["HardSigmoid"]  # as its spelled-out form is
# The faults that depend on this were measured in 1.23, and are gone in 1.32.
_IS_OLD = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32)

ONNX = Target(
    "onnx",
    [
        Limit(
            "AveragePool LpPool MaxPool",
            "below opset 22, shape inference counts a last window that the runtime drops",
            lambda use: use.opset < 22 and when.drops_a_window(use),
        ),
        Limit("AveragePool LpPool MaxPool", "ONNX Runtime forgets the dilation here", when.dilates_its_edge, True),
        Limit("Attention", "ONNX Runtime gives masked scores a finite value", when.shows_masked_scores, True),
        Limit("Attention", "ONNX Runtime needs a mask that covers every key", when.has_a_short_mask, True),
        Limit("ConvInteger", "ONNX Runtime takes one zero point for all filters", when.has_zero_points_by_filter, True),
        Limit("RotaryEmbedding", "ONNX Runtime does not broadcast its angles", when.shares_its_angles, True),
        Limit("GRU LSTM RNN", "ONNX Runtime does not take the batch first", when.sets("layout"), True),
        Limit(
            "MeanVarianceNormalization",
            "ONNX's definition of it is valid only in float32",
            lambda use: use.dtype() not in (None, "float32"),
        ),
        Limit("MaxUnpool", "ONNX Runtime unpools at most three axes", when.rank_is_not(3, 4, 5), True),
        Limit("LinearAttention", "ONNX Runtime runs it only where every shape is declared", faulty=True),
        Limit("ReduceMax ReduceMin", "ONNX Runtime fails on no truth values", when.has_no_truth_values, True),
        Limit("Bernoulli", "ONNX Runtime lacks it from opset 22 on", lambda use: use.opset >= 22, True),
        Limit("Attention", "this ONNX Runtime gets grouped heads and masks wrong", lambda _: _IS_OLD, True),
        Limit(
            "AveragePool",
            "this ONNX Runtime may count what `ceil_mode` adds as padding",
            lambda use: _IS_OLD and use.attributes.get("ceil_mode"),
            faulty=True,
        ),
    ],
    base=None,
    version="ONNX Runtime 1.32",
    source="measured",
    runtime="onnxruntime",
)
ONNXRUNTIME = Target(
    "onnxruntime",
    version="ONNX Runtime 1.32",
    keeps=["com.microsoft", "com.microsoft.nchwc", "::LayerNormalization", "::SimplifiedLayerNormalization"],
)

OPENVINO = Target(
    "openvino",
    # It does so in some runs only, so asking it would not show this.
    [Limit("IsInf IsNaN", "OpenVINO may spoil its input for the other nodes that read it")],
    table=[
        *shipped("openvino"),
        Limit("AveragePool MaxPool", "OpenVINO gets the last window of `ceil_mode` wrong", when.sets("ceil_mode")),
        Limit("LpNormalization", "OpenVINO adds an epsilon, which spoils small vectors"),
        Limit("DFT", "OpenVINO gives a one-sided transform the wrong rank", when.sets("onesided")),
        Limit("DFT", "OpenVINO does not have it for float64", lambda use: use.dtype() == "float64"),
        Limit("GridSample", "OpenVINO samples only images", when.rank_is_not(4)),
        Limit("Col2Im", "OpenVINO folds only images", lambda use: use.shape(1) != (2,)),
        Limit("Add Div Mod Mul Sub", "OpenVINO computes int64 in 32 bits", when.has_a_long_constant),
        Limit("Resize", "OpenVINO gets antialiasing wrong", when.sets("antialias")),
        Limit("Resize", "OpenVINO lacks this coordinate transformation", when.has_rare_coordinates),
    ],
    version="OpenVINO 2026.5",
    source="measured on the CPU, in float32",
    runtime="openvino",
    empty_axes=True,
    slow_at=_NOT_FUSED_INTO_A_CONV,
)

OPENCV = Target(
    "opencv",
    # Each strikes in some runs only, so asking would not show it.
    [
        Limit("Pow", "OpenCV reads past a float16 exponent, and fails in some runs", when.has_a_float16_exponent),
        Limit("ScatterElements ScatterND", "OpenCV's threads lose updates to one place", when.may_combine_in_threads),
    ],
    table=[
        *shipped("opencv"),
        Limit("Loop", "OpenCV fails on most loop bodies, and computes some wrongly"),
        Limit("MaxUnpool", "OpenCV unpools only one plane"),
        Limit(
            "MaxPool",
            "OpenCV gives indices only for images",
            lambda use: when.has_more_outputs(use) and when.rank_is_not(4)(use),
        ),
        Limit(
            "AveragePool",
            "in a model from PyTorch, OpenCV counts the padding unless told not to",
            lambda use: any(use.attributes.get("pads", ())) and "count_include_pad" not in use.attributes,
        ),
        Limit("LpNormalization", "OpenCV adds an epsilon, which spoils small vectors"),
        Limit("Resize", "OpenCV gets antialiasing wrong", when.sets("antialias")),
        Limit("Resize", "OpenCV resizes only images", when.rank_is_not(4)),
        Limit(
            "Resize",
            "OpenCV needs a stated mode, no `axes`, and scales that are stored in the file",
            lambda use: "mode" not in use.attributes or "axes" in use.attributes or when.not_stored(2)(use),
        ),
        Limit("ScatterElements", "OpenCV takes no more indices than the axis has elements", when.may_have_more_indices),
        Limit("Add Div Max Min Mul Sub", "OpenCV broadcasts float64 wrongly", when.broadcasts_doubles),
        Limit("LogSoftmax Softmax", "OpenCV has it only in float32", lambda use: use.dtype() == "float64"),
        Limit("LayerNormalization", "OpenCV does not have it for float16", lambda use: use.dtype() == "float16"),
        Limit("IsNaN", "OpenCV gets it wrong on a scalar", lambda use: use.shape() == ()),
    ],
    version="OpenCV 5.1",
    source="measured on the CPU",
    functions=False,
    runtime="opencv",
)

TRACT = Target("tract", version="tract 0.23", runtime="tract", table=shipped("tract"))
MNN = Target(
    "mnn",
    # Each reaches past the end of a buffer. What lies there decides each run, so asking would not show this.
    [
        Limit("LSTM", "MNN crashes in some runs unless it has all three outputs", lambda use: use.outputs < 3),
        Limit("Pad", "MNN crashes in some runs if it crops more than an axis has", when.may_crop_past_an_axis),
    ],
    version="MNN 3.6",
    runtime="mnn",
    slow_at=[*_NOT_FUSED_INTO_A_CONV, "com.microsoft::Attention", "Erf"],
    table=shipped("mnn"),
)
# NVIDIA's parser takes each of these and builds something else, so that no engine shows the fault.
_MISREAD_BY_TENSORRT = [
    Limit("Trilu", "TensorRT takes a missing `upper` for 0", lambda use: "upper" not in use.attributes),
    Limit(
        "RoiAlign",
        "TensorRT takes a missing `sampling_ratio` for 1",
        lambda use: "sampling_ratio" not in use.attributes,
    ),
    Limit("Attention", "TensorRT ignores its windows and its lengths", when.has_a_window_or_lengths),
    Limit("SpaceToDepth", "TensorRT ignores its `mode`", when.other_than("mode", "DCR")),
    Limit("TopK", f"TensorRT needs a K below {when.TOO_MANY} at every input size", when.may_keep_too_many),
]
TENSORRT_RTX = Target(
    "tensorrt-rtx",
    _MISREAD_BY_TENSORRT,
    version="TensorRT-RTX 1.7",
    runtime="tensorrt-rtx",
    table=shipped("tensorrt-rtx"),
)

_NOT_IN_TENSORRT = f"""AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im
    Compress ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix
    Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement QLinearConv QLinearMatMul
    RegexFullMatch SoftmaxCrossEntropyLoss StringConcat StringNormalizer StringSplit TfIdfVectorizer Unique
    {_SEQUENCES} {_CLASSICAL}"""
_COMPUTING = " ".join(
    {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    - {"Cast", "CastLike", "DequantizeLinear", "Identity", "Shape", "Size"}
)
_NEWER_THAN_THE_TABLE = " ".join(
    {it.name for it in onnx.defs.get_all_schemas() if not it.domain and not onnx.defs.has(it.name, 23)}
)
_NO_TENSORRT_TYPE = [getattr(onnx.TensorProto, name) for name in ("INT16", "UINT16", "UINT32", "UINT64", "STRING")]
_TENSORRT_PLUGINS = "BatchedNMS_TRT BatchedNMSDynamic_TRT EfficientNMS_TRT MultiscaleDeformableAttnPlugin_TRT"
_TENSORRT_QUANTISERS = "TRT_FP8DequantizeLinear TRT_FP8QuantizeLinear TRT_INT4DequantizeLinear TRT_INT4QuantizeLinear"


def _in_any_domain(names: str) -> list[str]:
    """TensorRT goes by a node's name alone."""
    return [name if "::" in name else f"::{name}" for op_type in names.split() for name in in_tensorrt(op_type)]


TENSORRT = Target(
    "tensorrt",
    _MISREAD_BY_TENSORRT,
    table=[
        Limit(_NOT_IN_TENSORRT, "TensorRT lacks it"),
        Limit(_COMPUTING, "TensorRT computes in no integer type but int32 and int64", when.has_unusual_integers),
        Limit(
            "Clip CumSum Einsum Gemm MatMul MaxPool NonZero Resize",
            "TensorRT has it only for floats",
            when.kind_is("biu"),
        ),
        Limit("Equal Pad ReduceMax ReduceMin", "TensorRT does not have it for bool", when.kind_is("b")),
        Limit(_NEWER_THAN_THE_TABLE, "it is newer than NVIDIA's table"),
        Limit(_COMPUTING, "TensorRT takes at most 8 axes", lambda use: len(use.shape() or ()) > 8),
        Limit("Cast", "TensorRT lacks that type", lambda use: use.attributes["to"] in _NO_TENSORRT_TYPE),
        Limit(
            "DequantizeLinear", "TensorRT does not dequantise this type", when.type_is(0, "int16", "int32", "uint16")
        ),
        Limit("Where", "TensorRT does not have it for uint8", when.type_is(1, "uint8")),
        Limit(
            "Einsum", "TensorRT takes only lower-case subscripts", lambda use: not use.attributes["equation"].islower()
        ),
        Limit("LpPool", "TensorRT has it only for p = 1 and 2", when.other_than("p", 2, 1)),
        Limit("AveragePool MaxPool", "TensorRT pools at most three axes", when.rank_is_not(3, 4, 5)),
        Limit("AveragePool LpPool MaxPool", "TensorRT pools without dilation", when.is_dilated),
        Limit("LayerNormalization MaxPool", "TensorRT gives only the first output", when.has_more_outputs),
        Limit("GridSample", "TensorRT samples only images", when.rank_is_not(4)),
        Limit("DeformConv", "TensorRT convolves only one or two axes", when.rank_is_not(3, 4)),
        Limit("DeformConv", "TensorRT needs equal pads at both ends", when.has_uneven_pads),
        Limit("Resize", "TensorRT does not antialias", when.sets("antialias")),
        Limit("Resize", "TensorRT only stretches", when.other_than("keep_aspect_ratio_policy", "stretch")),
        Limit("Resize", "TensorRT lacks this coordinate transformation", when.has_rare_coordinates),
        Limit("Resize", "TensorRT needs a scale for every axis", lambda use: "axes" in use.attributes and use.has(2)),
        Limit("ScatterND", "TensorRT has no reduction", when.other_than("reduction", "none")),
        Limit("TopK", "TensorRT always sorts", when.other_than("sorted", 1)),
        Limit(_REDUCTIONS, "TensorRT needs axes that are stored in the file", when.not_stored(1)),
        Limit("CumSum OneHot Squeeze Unsqueeze", "TensorRT needs the second input to be constant", when.computed(1)),
        Limit("EyeLike", "TensorRT needs static sizes", lambda use: not when.is_static(use.shape())),
        Limit("Hardmax", "TensorRT needs a static size along the axis", when.has_dynamic_axis),
        Limit("STFT", "TensorRT needs a step and a window that are stored in the file", when.not_stored(1, 2)),
        Limit("STFT", "TensorRT takes only real float32 signals", when.is_no_real_float32_signal),
        Limit("Attention", "TensorRT has only the plain form, with four axes", when.is_no_plain_attention),
        Limit("LSTM", "TensorRT has neither `layout` nor `input_forget`", when.sets("layout", "input_forget")),
        Limit("GRU LSTM RNN", "TensorRT needs the same activations in both directions", when.differs_by_direction),
        Limit("DequantizeLinear QuantizeLinear", "TensorRT needs a zero point of 0", when.may_be_nonzero(2)),
        Limit("Dropout", "TensorRT does not train", when.may_be_nonzero(2)),
        Limit(
            "If", "its condition is known, and TensorRT would still parse the other branch", when.has_known_condition
        ),
        Limit("If", "TensorRT needs branches of equal rank", when.has_unequal_branches),
        Limit("Loop", "TensorRT needs a state of fixed shape", when.changes_its_state),
        Limit("Loop", "TensorRT needs scan outputs of a static length", when.scans_a_dynamic_length),
    ],
    version="TensorRT 10.15",
    source="docs/operators.md of github.com/onnx/onnx-tensorrt, corrected by what the parser of TensorRT-RTX refuses",
    caveat="the result follows NVIDIA's published table for TensorRT 10.15, and was not run in TensorRT",
    runtime="tensorrt",
    keeps=_in_any_domain(f"{_TENSORRT_PLUGINS} {_TENSORRT_QUANTISERS}"),
    functions=False,
)
