"""The worker's main program: reads requests from standard input, calls one adapter, and writes the answers.

It runs under the user's interpreter, so it needs only NumPy and suits Python 3.8. Arrays cross as built-in types,
because NumPy 1 cannot unpickle those of NumPy 2. Only our own process writes the pickles.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.metadata
import os
import pickle
import signal
import sys
from typing import Any

import numpy as np

_PR_SET_PDEATHSIG = 1
_SEND_TELEMETRY = ("openvino.tools.ovc", "MNN.tools")  # on import, which their packages do unasked


def packed(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [packed(item) for item in value]
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value)
    return array.dtype.str, array.shape, array.ravel().tolist() if array.dtype == object else array.tobytes()


def unpacked(value: Any) -> Any:
    if not isinstance(value, tuple):
        return [unpacked(item) for item in value] if isinstance(value, list) else value
    dtype, shape, data = value
    return np.array(data if isinstance(data, list) else np.frombuffer(data, dtype), dtype).reshape(shape)


def _version(name: str) -> str:
    module = importlib.import_module(name)
    version = getattr(module, "__version__", None) or getattr(module, "version", "")
    return str(version() if callable(version) else version).partition("-")[0]


def _serve() -> None:
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints goes to the log
    if sys.platform == "linux":  # a hanging runtime must not outlive us
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    sys.modules.update(dict.fromkeys(_SEND_TELEMETRY))  # type: ignore[arg-type]
    namespace: dict[str, Any] = {}
    while True:
        try:
            request = pickle.load(requests)
        except EOFError:
            return
        try:
            if not namespace:
                module, source, name = request
                answer = _version(module)
                exec(source, namespace)
            else:
                path, feed, outputs = request
                answer = packed(list(namespace[name](path, {key: unpacked(it) for key, it in feed.items()}, outputs)))
            reply = True, answer
        except Exception as error:  # each runtime has its own types
            reply = False, str(error) or type(error).__name__
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        pickle.dump(reply, answers, 4)
        answers.flush()


if __name__ == "__main__":
    _serve()
