"""The accelerators that `--target` knows. docs/accelerators.md describes them for users."""

from rewriter import Target

from .tables import left_to_cpu, shipped

# A converter makes a file for one size of input, and QNN leaves nearly all that is dynamic to the CPU.
RKNN = Target(
    "rknn",
    version="RKNN-Toolkit2 2.5",
    runtime="rknn",
    table=shipped("rknn"),
    on_the_cpu=left_to_cpu("rknn"),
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
    version="ncnn and pnnx 20261020",
    runtime="ncnn",
    table=shipped("ncnn"),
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
