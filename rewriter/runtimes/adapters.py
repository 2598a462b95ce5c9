"""The runtimes that can be asked, each as one function from a file and its inputs to its outputs.

This is their only list. A function's source is sent to the interpreter that has its runtime, so it imports what it
needs, and suits Python 3.8.
"""

from typing import Any

from ..graph.target import Runtime


def _onnxruntime(path: str, feed: dict[str, Any], outputs: list[str]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # or it would round activations
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feed)


def _openvino(path: str, feed: dict[str, Any], outputs: list[str]) -> Any:
    import openvino

    # By default it computes in bfloat16 where the processor has that, and rounds the activations of 4-bit products.
    precise = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    return openvino.Core().compile_model(path, "CPU", precise)(feed).to_tuple()


def _opencv(path: str, feed: dict[str, Any], outputs: list[str]) -> Any:
    import cv2

    net = cv2.dnn.readNetFromONNX(path)
    for name, array in feed.items():
        net.setInput(array, name)
    return net.forward(outputs)


def _tract(path: str, feed: dict[str, Any], outputs: list[str]) -> Any:
    import tract

    parsed = tract.onnx().load(path)
    in_order = [feed[name] for name in map(parsed.input_name, range(parsed.input_count()))]
    return [result.to_numpy() for result in parsed.into_model().into_runnable().run(in_order)]


def _mnn(path: str, feed: dict[str, Any], outputs: list[str]) -> Any:
    import os

    import _tools as converter  # what `mnnconvert` calls, without its upload of a machine id
    import numpy as np
    from MNN import expr, nn

    converted = os.path.abspath("converted.mnn")
    if os.path.exists(converted):
        os.remove(converted)
    converter.mnnconvert(["", "-f", "ONNX", "--modelFile", path, "--MNNModel", converted, "--keepInputFormat=1"])
    if not os.path.exists(converted):
        raise RuntimeError("the converter refused it")
    slots = expr.get_inputs_and_outputs(expr.load_as_dict(converted))[0]
    types = {expr.float: np.float32, expr.int: np.int32, expr.uint8: np.uint8, getattr(expr, "int8", None): np.int8}
    inputs = {
        name: expr.const(np.array(x, types[slots[name].dtype], order="C"), list(x.shape), expr.NCHW, slots[name].dtype)
        for name, x in feed.items()
        if name in slots
    }
    results = nn.load_module_from_file(converted, list(inputs), outputs).forward(list(inputs.values()))
    if len(results) < len(outputs):
        raise RuntimeError("it was converted, but does not run")
    results = [expr.convert(it, expr.NCHW) if it.data_format == expr.NC4HW4 else it for it in results]
    return [np.reshape(np.array(it.read()) if it.size else [], it.shape) for it in results]


def _build_an_engine(trt: Any, path: str, feed: dict[str, Any], capability: Any = None) -> Any:
    """Parses the file, and builds an engine for just the sizes in `feed`."""
    errors: list[str] = []

    class Log(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
                errors.append(message)

    log = Log()
    if hasattr(trt, "init_libnvinfer_plugins") and capability is None:
        trt.init_libnvinfer_plugins(log, "")
    builder = trt.Builder(log)
    network, config, profile = (
        builder.create_network(0),
        builder.create_builder_config(),
        builder.create_optimization_profile(),
    )
    parser = trt.OnnxParser(network, log)
    if not parser.parse_from_file(path):
        raise RuntimeError("; ".join(str(parser.get_error(i)) for i in range(parser.num_errors)))
    if capability is not None:  # naming a GPU spares us having one
        config.num_compute_capabilities = 1
        config.set_compute_capability(capability, 0)
    for position in range(network.num_inputs):
        tensor = network.get_input(position)
        if tensor.is_shape_tensor:
            content = feed[tensor.name].astype("int64").ravel().tolist()
            profile.set_shape_input(tensor.name, content, content, content)
        elif -1 in tuple(tensor.shape):
            shape = feed[tensor.name].shape
            profile.set_shape(tensor.name, shape, shape, shape)
    config.add_optimization_profile(profile)
    if builder.build_serialized_network(network, config) is None:
        raise RuntimeError("; ".join(errors) or "no engine was built")
    return []


def _tensorrt_rtx(path: str, feed: dict[str, Any], outputs: list[str]) -> Any:
    import tensorrt_rtx_bindings

    return _build_an_engine(tensorrt_rtx_bindings, path, feed, tensorrt_rtx_bindings.ComputeCapability.SM89)


def _tensorrt(path: str, feed: dict[str, Any], outputs: list[str]) -> Any:
    import tensorrt

    return _build_an_engine(tensorrt, path, feed)


# By the name that a Target gives, which is also that of the extra that installs it.
RUNTIMES = {
    "onnxruntime": Runtime("ONNX Runtime", _onnxruntime, "onnxruntime"),
    "openvino": Runtime("OpenVINO", _openvino, "openvino"),
    "opencv": Runtime("OpenCV", _opencv, "cv2"),
    "tract": Runtime("tract", _tract, "tract"),
    # It takes its coarsest tiles for a convolution where 6 divides the image.
    "mnn": Runtime("MNN", _mnn, "MNN", narrows=True, image_sides=(48,)),
    "tensorrt-rtx": Runtime("TensorRT-RTX", _tensorrt_rtx, "tensorrt_rtx_bindings", computes=False),
    "tensorrt": Runtime("TensorRT", _tensorrt, "tensorrt", computes=False),
}


def narrows(runtime: Runtime, version: str) -> bool:
    """Before version 5, OpenCV had only float32."""
    return runtime.narrows or (runtime.module == "cv2" and version.startswith(("3.", "4.")))
