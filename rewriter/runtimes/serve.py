"""The worker's main program: reads requests from standard input, calls one adapter, and writes the replies.

It imports the runtime once and never runs a model itself. For each session it forks a child, so that a fresh process
costs milliseconds. Where forking is not safe, it serves one session in place.

It runs under the user's interpreter, so it needs only NumPy and suits Python 3.8. Arrays cross as built-in types,
because NumPy 1 cannot unpickle those of NumPy 2. Only our own process writes the requests.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.metadata
import importlib.util
import os
import pickle
import signal
import sys
import time
from typing import Any, BinaryIO

import numpy as np

FORKS = sys.platform == "linux"
_PR_SET_PDEATHSIG, _M_PERTURB = 1, -6
_STRAY_BYTE = 0xB5  # new memory then holds floats near 3e6, and freed memory ones near -1e-6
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


class _Session:
    """Each public method is a request."""

    def begin(self, adapter: bytes, scramble: bool, one_core: bool) -> None:
        self._held: dict[int, tuple[Any, dict[str, Any], list[str]]] = {}
        if one_core and FORKS:  # a runtime counts its cores when it loads its first model
            os.sched_setaffinity(0, {ctypes.CDLL(None).sched_getcpu()})
        if scramble and FORKS:  # a runtime that reads memory which it never wrote then finds other bytes there
            with contextlib.suppress(AttributeError):  # only glibc has it
                ctypes.CDLL(None).mallopt(_M_PERTURB, _STRAY_BYTE)
        self._run, self._load, self._fell_back, self._converted = pickle.loads(adapter)

    def load(self, path: str) -> None:
        self._handle: Any = path  # which lets go of the model before
        if self._load:
            self._handle = self._load(path)

    def run(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        return packed(list(self._run(self._handle, {name: unpacked(it) for name, it in feed.items()}, outputs)))

    def hold(self, key: int, feed: dict[str, Any], outputs: list[str]) -> None:
        """Keeps the loaded model for `time`. Its first run, in which many runtimes still prepare it, is spent here."""
        arrays = {name: unpacked(it) for name, it in feed.items()}
        list(self._run(self._handle, arrays, outputs))
        self._held[key] = self._handle, arrays, outputs

    def release(self, key: int) -> None:
        self._held.pop(key, None)

    def time(self, key: int, count: int) -> tuple[float, float]:
        """The seconds that one of so many runs takes: of the processor, and on the wall."""
        started = time.process_time(), time.perf_counter()
        for _ in range(count):
            list(self._run(*self._held[key]))
        return (time.process_time() - started[0]) / count, (time.perf_counter() - started[1]) / count

    def fell_back(self) -> list[str]:
        return [str(name) for name in self._fell_back(self._handle)]

    def converted(self) -> dict[str, Any]:
        return dict(self._converted(self._handle))


def _prepare(
    modules: list[str], packages: list[str], pickler: str, folders: list[str]
) -> tuple[list[str], tuple[int, ...], bool]:
    """The packages' or else the modules' versions, Python's, and whether a fork is still safe after importing them."""
    sys.modules.update(dict.fromkeys(_SEND_TELEMETRY))  # type: ignore[arg-type]
    sys.path += folders
    spec: Any = importlib.util.spec_from_file_location("cloudpickle", pickler)
    sys.modules["cloudpickle"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["cloudpickle"])
    versions = [_version(name) for name in modules]
    versions = [importlib.metadata.version(name) for name in packages] or versions
    return versions, tuple(sys.version_info[:2]), not FORKS or len(os.listdir("/proc/self/task")) == 1


def _version(name: str) -> str:
    module = importlib.import_module(name)
    version = getattr(module, "__version__", None) or getattr(module, "version", None)
    if callable(version):
        version = version()
    if not isinstance(version, str):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name.partition(".")[0])
        return ""
    return version.partition("-")[0]


def _reply(replies: BinaryIO, status: str, content: Any) -> None:
    sys.stdout.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
    pickle.dump((status, content), replies, 4)
    replies.flush()


def _answer(replies: BinaryIO, function: Any, arguments: Any) -> None:
    try:
        result = function(*arguments)
    except (Exception, SystemExit) as error:  # each runtime has its own types, and converters call sys.exit
        _reply(replies, "failed", (str(error) or type(error).__name__, getattr(error, "errno", None)))
    else:
        _reply(replies, "done", result)


def _serve_session(request: Any, requests: BinaryIO, replies: BinaryIO) -> None:
    session = _Session()
    while request[0] != "end":
        _answer(replies, getattr(session, request[0]), request[1:])
        request = pickle.load(requests)


def _end_with_children(*_: object) -> None:
    os.killpg(0, signal.SIGKILL)


def _end_what_a_session_started() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    signal.signal(signal.SIGTERM, _end_with_children)


def _serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a runtime prints goes to the log
    if FORKS:  # neither a hanging runtime nor what it started may outlive us
        signal.signal(signal.SIGTERM, _end_with_children)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    with contextlib.suppress(EOFError):
        _answer(replies, _prepare, pickle.load(requests))
        while FORKS:
            request = pickle.load(requests)
            if request[0] != "begin":  # its session died before reading it, and "ended" was taken for the reply
                continue
            child = os.fork()
            if not child:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                try:
                    _serve_session(request, requests, replies)
                finally:
                    os._exit(0)
            status = os.waitpid(child, 0)[1]
            _end_what_a_session_started()
            _reply(replies, "ended", -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
        _serve_session(pickle.load(requests), requests, replies)
    if os.name == "posix":
        _end_with_children()


if __name__ == "__main__":
    _serve()
