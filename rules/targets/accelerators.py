"""The accelerators that `--target` knows. docs/accelerators.md describes them for users."""

from rewriter import Limit, Target

from . import conditions as when
from .tables import left_to_cpu, shipped

_NO_LAYER = """And ArgMax ArgMin CumSum Equal GatherElements GatherND Greater GreaterOrEqual If IsInf IsNaN Less
    LessOrEqual Loop MaxUnpool Not OneHot Or Scan ScatterElements ScatterND Tile TopK Trilu Where Xor"""
_ARITHMETIC = "Abs Add Clip Div MatMul Max Min Mod Mul Neg Pow ReduceMax ReduceMin ReduceSum Relu Sign Sub"

# A converter makes a file for one size of input, and QNN leaves nearly all that is dynamic to the CPU.
RKNN = Target(
    "rknn",
    version="RKNN-Toolkit2 2.5",
    runtime="rknn",
    table=shipped("rknn"),
    on_the_cpu=left_to_cpu("rknn"),
    merges_gathers=True,
    drops_constant_outputs=True,
    refuses_scalar_inputs=True,
    hangs_around=["Neg"],  # as in a rotary embedding, which it tries to fuse
    static=True,
    functions=False,
)
LITERT = Target(
    "litert", version="LiteRT 2.1, onnx2tf 2.6", runtime="litert", table=shipped("litert"), static=True, functions=False
)
QNN = Target(
    "qnn",
    version="ONNX Runtime QNN 2.7",
    runtime="qnn",
    table=shipped("qnn"),
    on_the_cpu=left_to_cpu("qnn"),
    static=True,
)
NCNN = Target(
    "ncnn",
    # pnnx writes even the layers that ncnn lacks, and is slow to ask. These are from its source.
    [
        Limit(_NO_LAYER, "pnnx has no ncnn layer for it"),
        Limit("MaxPool", "ncnn gives no indices", when.has_more_outputs),
        Limit("Cast", "ncnn has no casts", when.changes_a_computed_type),
        Limit("Gather", "ncnn picks only one slice, or the rows of a matrix", when.is_no_slice_or_lookup),
        Limit("Add Div Max Min Mul Sub", "pnnx crashes on a lone infinity", when.has_a_lone_infinity),
        Limit(_ARITHMETIC, "ncnn computes only in floats", when.computes_on_integers),
    ],
    version="ncnn and pnnx 20261020",
    runtime="ncnn",
    table=[
        *shipped("ncnn", but="Gather Resize"),
        Limit("Resize", "ncnn was seen to be right only on images, in two modes", when.is_no_common_resize),
    ],
    static=True,
    functions=False,
    floats_up_to=2**24,
)
WEBGPU = Target(
    "webgpu",
    version="ONNX Runtime WebGPU 0.4",
    runtime="webgpu",
    table=shipped("webgpu"),
    on_the_cpu=left_to_cpu("webgpu"),
)
