"""ONNX Runtime's plugin providers: WebGPU on a software GPU, and Qualcomm's QNN, of which only the compiler runs."""

import contextlib
import errno
import os
from typing import Any

from .interface import port
from .printing import Printed

_CONTEXT = "context.onnx"


def webgpu(path: str, swiftshader: str) -> "Session":
    """`swiftshader` is the manifest of that Vulkan driver. Dawn rejects Debian's own software driver."""
    if not os.path.isfile(swiftshader):
        raise OSError(errno.ENODEV, f"{swiftshader} is missing; install Chromium, or pass --target-option swiftshader=")
    os.environ.update(VK_ICD_FILENAMES=swiftshader, ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER="1")
    import onnxruntime_ep_webgpu

    # Compiling shaders takes nearly all the time. With the device they are kept for this process's next model.
    return Session(onnxruntime_ep_webgpu, path, {"preserveDevice": "1"}, {})


def qnn(path: str, soc_model: str, htp_arch: str) -> "Session":
    """Asking for a context binary makes it compile for the Hexagon NPU, which a PC does not have."""
    import onnxruntime_qnn

    if not (soc_model.isdigit() and htp_arch.isdigit()):
        raise ValueError("soc_model and htp_arch are numbers")
    with contextlib.suppress(FileNotFoundError):  # it refuses to write over one
        os.remove(_CONTEXT)
    settings = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "soc_model": soc_model, "htp_arch": htp_arch}
    settings["offload_graph_io_quantization"] = "0"  # or it would give those nodes to the CPU on purpose
    entries = {
        "ep.context_enable": "1",
        "ep.context_embed_mode": "1",
        "ep.context_file_path": os.path.abspath(_CONTEXT),
    }
    with Printed():
        return Session(onnxruntime_qnn, path, settings, entries)


class Session:
    def __init__(self, plugin: Any, path: str, settings: dict[str, str], entries: dict[str, str]) -> None:
        import onnxruntime

        self._provider = plugin.get_ep_name()
        if not self._devices():
            onnxruntime.register_execution_provider_library(self._provider, plugin.get_library_path())
        if not self._devices():
            raise OSError(errno.ENODEV, f"{self._provider} lists none")
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        for key, value in {"session.record_ep_graph_assignment_info": "1", **entries}.items():
            options.add_session_config_entry(key, value)
        options.add_provider_for_devices(self._devices()[:1], settings)
        # By default, a session that fails is made again for the CPU alone.
        self._session = onnxruntime.InferenceSession(path, options, enable_fallback=False)

    def _devices(self) -> list[Any]:
        import onnxruntime

        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == self._provider]

    def run(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        return self._session.run(outputs, feed)

    def run_nothing(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        return []

    def fell_back(self) -> list[str]:
        parts = [it for it in self._session.get_provider_graph_assignment_info() if it.ep_name != self._provider]
        return [f"{node.name} ({node.op_type})".strip() for part in parts for node in part.get_nodes()]

    def context(self) -> dict[str, Any]:
        """An ONNX file in which each compiled partition is one node."""
        inputs, outputs = (
            [port(it.name, it.name, it.shape, _type_of(it)) for it in infos]
            for infos in (self._session.get_inputs(), self._session.get_outputs())
        )
        return {"files": [_CONTEXT], "inputs": inputs, "outputs": outputs}


def _type_of(info: Any) -> str:
    name: str = info.type[len("tensor(") : -1]
    return {"float": "float32", "double": "float64"}.get(name, name)
