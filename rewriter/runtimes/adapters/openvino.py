"""OpenVINO on the CPU, in float32."""

from typing import Any

# By default it computes in bfloat16 where the processor has that, and rounds the activations of 4-bit products.
_PRECISE = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def load(path: str) -> Any:
    import openvino

    core = openvino.Core()
    known = core.get_property("CPU", "SUPPORTED_PROPERTIES")  # 2023 has no dynamic quantisation
    return core.compile_model(path, "CPU", {name: value for name, value in _PRECISE.items() if name in known})


def run(model: Any, feed: dict[str, Any], outputs: list[str]) -> Any:
    return model.create_infer_request().infer(feed).to_tuple()
