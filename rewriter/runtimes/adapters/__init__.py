"""The runtimes that can be asked. This is their only list.

An adapter is sent to the interpreter that has its runtime, so it imports that inside its functions, and suits
Python 3.8. Its `load` does all that does not depend on the inputs.
"""

from ...graph.target import Runtime
from . import mnn, onnxruntime, opencv, openvino, tensorrt, tract

# By the name that a Target gives, which is also that of the extra that installs it.
RUNTIMES = {
    "onnxruntime": Runtime("ONNX Runtime", onnxruntime.run, "onnxruntime", load=onnxruntime.load),
    "openvino": Runtime("OpenVINO", openvino.run, "openvino", load=openvino.load, integer_bits=32, effort=0.05),
    "opencv": Runtime("OpenCV", opencv.Net.run, "cv2", load=opencv.Net),
    "tract": Runtime("tract", tract.Plan.run, "tract", load=tract.Plan),
    # It takes its coarsest tiles for a convolution where 6 divides the image.
    "mnn": Runtime("MNN", mnn.Module.run, "MNN", narrows=True, image_sides=(48,), load=mnn.Module, integer_bits=32),
    "tensorrt-rtx": Runtime(
        "TensorRT-RTX", tensorrt.Network.build, "tensorrt_rtx_bindings", computes=False, load=tensorrt.rtx, effort=0.05
    ),
    "tensorrt": Runtime("TensorRT", tensorrt.Network.build, "tensorrt", computes=False, load=tensorrt.full, effort=0.2),
}


def narrows(runtime: Runtime, version: str) -> bool:
    """Before version 5, OpenCV had only float32."""
    return runtime.narrows or (runtime.module == "cv2" and version.startswith(("3.", "4.")))
