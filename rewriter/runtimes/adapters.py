"""The runtimes besides ONNX Runtime, each as one function from a file and its inputs to its outputs.

`worker` starts this file as a script. It imports nothing of the project, so that it starts quickly.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np


def _openvino(model: str, feed: dict[str, Any], outputs: list[str]) -> Any:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # importing the converter sends telemetry
    import openvino

    # The default precision is bfloat16 on processors that have it.
    return openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feed).to_tuple()


def _opencv(model: str, feed: dict[str, Any], outputs: list[str]) -> Any:
    import cv2

    net = cv2.dnn.readNetFromONNX(model)
    for name, array in feed.items():
        net.setInput(array, name)
    return net.forward(outputs)


# By the name that a Target gives: what to call it, the module that must be installed, and its adapter.
RUNTIMES = {"openvino": ("OpenVINO", "openvino", _openvino), "opencv": ("OpenCV", "cv2", _opencv)}


def _main(runtime: str, model: str, scratch: str, count: str) -> int:
    try:
        for turn in range(int(count)):
            with np.load(Path(scratch, f"in{turn}.npz")) as archive:
                names, outputs, *arrays = (archive[name] for name in archive.files)
            run = RUNTIMES[runtime][2]
            np.savez(Path(scratch, f"out{turn}"), *run(model, dict(zip(names.tolist(), arrays)), outputs.tolist()))
    except Exception as error:  # each runtime has its own types
        Path(scratch, "error").write_text(str(error), "utf-8")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
