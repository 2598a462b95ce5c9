"""The runtimes that can be asked. This is their only list.

An adapter is sent to the interpreter that has its runtime, so it imports that inside its functions, and suits
Python 3.8. Its `load` does all that does not depend on the inputs.
"""

from ...graph.target import Runtime
from . import litert, mnn, ncnn, onnxruntime, opencv, openvino, providers, rknn, tensorrt, tract

# By the name that a Target gives.
RUNTIMES = {
    "onnxruntime": Runtime("ONNX Runtime", onnxruntime.run, "onnxruntime", load=onnxruntime.load),
    "openvino": Runtime("OpenVINO", openvino.run, "openvino", load=openvino.load, integer_bits=32, effort=0.05),
    "opencv": Runtime("OpenCV", opencv.Net.run, "cv2", load=opencv.Net),
    "tract": Runtime("tract", tract.Plan.run, "tract", load=tract.Plan),
    # It takes its coarsest tiles for a convolution where 6 divides the image.
    "mnn": Runtime(
        "MNN",
        mnn.Module.run,
        "MNN",
        narrows=True,
        image_sides=(48,),
        load=mnn.Module,
        converted=mnn.Module.converted,
        integer_bits=32,
    ),
    "tensorrt-rtx": Runtime(
        "TensorRT-RTX",
        tensorrt.Network.build,
        "tensorrt_rtx_bindings",
        computes=False,
        load=tensorrt.rtx,
        effort=0.05,
        effort_per_node=0.001,
        compiles_when_run=True,
    ),
    "tensorrt": Runtime("TensorRT", tensorrt.Network.build, "tensorrt", computes=False, load=tensorrt.full, effort=0.2),
    "rknn": Runtime(
        "RKNN",
        rknn.Model.run,
        "rknn.api onnxruntime",
        packages="rknn-toolkit2",
        load=rknn.Model,
        fell_back=rknn.Model.fell_back,
        converted=rknn.Model.converted,
        settings={"chip": "rk3588"},
        narrows=True,
        precision="float16",
        max_rank=4,
        opset=19,
        effort=0.12,
        effort_per_node=0.01,
        stand_in="in its simulator",
    ),
    "litert": Runtime(
        "LiteRT",
        litert.Model.run,
        "ai_edge_litert.interpreter onnxsim onnx2tf.onnx2tf onnx2tf.tflite_builder",
        packages="ai-edge-litert onnx2tf",
        load=litert.Model,
        converted=litert.Model.converted,
        narrows=True,
        integer_bits=32,
        effort=0.12,
        effort_per_node=0.004,
        stand_in="on this machine's CPU",
    ),
    "qnn": Runtime(
        "QNN",
        providers.Session.run_nothing,
        "onnxruntime_qnn onnxruntime",
        packages="onnxruntime-qnn onnxruntime",
        load=providers.qnn,
        fell_back=providers.Session.fell_back,
        converted=providers.Session.context,
        settings={"soc_model": "57", "htp_arch": "75"},  # a Snapdragon 8 Gen 3
        computes=False,
        precision="float16",
        integer_bits=32,
        effort=0.08,
        effort_per_node=0.003,
        stand_in="in its compiler only",
    ),
    "webgpu": Runtime(
        "WebGPU",
        providers.Session.run,
        "onnxruntime_ep_webgpu onnxruntime",
        packages="onnxruntime-ep-webgpu onnxruntime",
        load=providers.webgpu,
        fell_back=providers.Session.fell_back,
        settings={"swiftshader": "/usr/lib/chromium/vk_swiftshader_icd.json"},
        integer_bits=32,
        effort=0.06,
        effort_per_node=0.015,
        compiles_when_run=True,
        stand_in="on a software GPU",
    ),
    "ncnn": Runtime(
        "ncnn",
        ncnn.Net.run,
        "ncnn",
        packages="ncnn pnnx",
        load=ncnn.Net,
        converted=ncnn.Net.converted,
        narrows=True,
        integer_bits=32,
        negative_indices=False,
        max_rank=4,
        opset=21,  # pnnx reads up to 26, but writes the later operators as layers that ncnn lacks
        effort=0.35,
        stand_in="on this machine's CPU",
    ),
}


def narrows(runtime: Runtime, version: str) -> bool:
    """Before version 5, OpenCV had only float32."""
    return runtime.narrows or (runtime.module == "cv2" and version.startswith(("3.", "4.")))
