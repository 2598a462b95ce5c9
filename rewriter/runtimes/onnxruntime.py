"""Runs whole files and pieces of a graph in ONNX Runtime, in this process: arrays in, arrays or a typed failure out."""

import ctypes
import re
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state

from .. import limits
from ..errors import first_line
from ..graph.nodes import onnx_type
from ..opsets.versions import NEWEST_OPSET, PIECE_IR_VERSION
from .failures import CannotFeed, CannotLoad, Rejected, TooSlow

_WORTH_THREADS = 2**17
_CACHED_SESSIONS, _CACHED_BYTES = 64, 2**17
_WITHOUT_NUMPY = ("int4", "int2", "float4", "float6", "complex")  # types that the runtime hands to no array
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|"
    r"\S*[/\\]\w+\.(?:cc|h):\d+ (?:.*?\) ?(?:const )?(?:\[.*?\] )?)?"
)


def _message(error: Exception) -> str:
    return first_line(ValueError(_NOISE.sub("", str(error))))


def open_session(
    model: bytes | Path,
    optimise: bool = False,
    threads: int = 0,
    folder: Path | None = None,
    weights: Mapping[str, Any] | None = None,
) -> Any:
    """`folder` holds the external data of a model that is passed as bytes. `weights` override the model's own."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads, options.enable_cpu_mem_arena = 4, threads, False
    options.add_session_config_entry("session.disable_prepacking", "1")  # would copy every weight
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # or it would round activations
    if folder is not None and isinstance(model, bytes):
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    overrides = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in (weights or {}).items()}
    for name, value in overrides.items():
        options.add_initializer(name, value)
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # the binding's own types share no base
        raise CannotLoad(_message(error)) from None
    session.overrides = overrides  # the runtime only points to them
    return session


def run_session(session: Any, feeds: Mapping[str, Any], may_loop: bool = True) -> list[Any]:
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    types = [it.type for it in (*session.get_inputs(), *session.get_outputs())]
    watch = threading.Timer(limits.SECONDS_PER_RUN, setattr, (options, "terminate", True)) if may_loop else None
    try:
        if watch:
            watch.daemon = True
            watch.start()
        if not any("bfloat" in it or "float8" in it for it in types):
            return list(session.run(None, dict(feeds), options))
        values = session.run_with_ort_values(None, {name: _ort_value(it) for name, it in feeds.items()}, options)
        return [_array(value) for value in values]
    except Exception as error:
        if options.terminate:
            raise TooSlow(f"a run took more than {limits.SECONDS_PER_RUN:.0f} seconds, the limit") from None
        if any(kind in it for it in types for kind in _WITHOUT_NUMPY):
            raise CannotFeed(_message(error)) from None
        raise (CannotLoad if isinstance(error, onnxruntime_pybind11_state.NotImplemented) else Rejected)(
            _message(error)
        ) from None
    finally:
        if watch:
            watch.cancel()


def _ort_value(array: Any) -> Any:
    """The runtime does not know NumPy's extension types, but takes their bytes."""
    raw = np.array(array, order="C")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(raw.view(f"u{raw.itemsize}"), onnx_type(raw.dtype))


def _array(value: Any) -> Any:
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(raw, onnx.helper.tensor_dtype_to_np_dtype(value.element_type())).reshape(value.shape())


class Pieces:
    """Runs a few nodes on given values. No shapes are declared, so no inferred size can leak into a result."""

    def __init__(self) -> None:
        self._sessions: OrderedDict[tuple[bytes, bool], Any] = OrderedDict()

    def run(self, model: onnx.ModelProto, feeds: dict[str, Any], outputs: Sequence[str]) -> list[Any]:
        """`model` holds nodes and opsets. Its inputs and outputs are filled in here."""
        if not outputs:
            return []
        model.ir_version, model.graph.name = PIECE_IR_VERSION, "piece"
        for entry in model.opset_import:
            entry.version = entry.version if entry.domain else min(entry.version, NEWEST_OPSET)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        for name, value in list(feeds.items()):
            if isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2 and onnx_type(value.dtype).bitwidth < 8:
                model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
            else:
                model.graph.input.add(name=name, type=type_of(value))
        _declare_biases(model.graph, feeds)
        large = sum(value.size for value in feeds.values() if isinstance(value, np.ndarray)) > _WORTH_THREADS
        key = model.SerializeToString(), large
        session = self._sessions.pop(key, None) or open_session(key[0], threads=int(not large))
        if len(key[0]) < _CACHED_BYTES and not large:
            self._sessions[key] = session
            if len(self._sessions) > _CACHED_SESSIONS:
                self._sessions.popitem(last=False)
        return run_session(session, feeds, may_loop=b"Loop" in key[0])


def _declare_biases(graph: onnx.GraphProto, feeds: Mapping[str, Any]) -> None:
    """MatMulNBits does not load unless it is told the length of its bias."""
    biases = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input[5:]}
    for info in graph.input if biases else ():
        for size in feeds[info.name].shape if info.name in biases else ():
            info.type.tensor_type.shape.dim.add(dim_value=size)


def type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list):
        return onnx.helper.make_sequence_type_proto(type_of(value[0] if value else np.float32(0)))
    if not isinstance(value, np.ndarray | np.generic):
        raise CannotLoad(f"a value of type {type(value).__name__} cannot be passed between pieces of the model")
    return onnx.helper.make_tensor_type_proto(onnx_type(value.dtype), None)
