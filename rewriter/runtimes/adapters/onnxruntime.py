"""ONNX Runtime on the CPU, in any version."""

import os
from typing import Any


def load(path: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1:  # it would count the machine's cores
        options.intra_op_num_threads = 1
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # or it would round activations
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run(session: Any, feed: dict[str, Any], outputs: list[str]) -> Any:
    return session.run(None, feed)
