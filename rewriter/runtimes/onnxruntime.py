"""Runs whole files and pieces of a graph in ONNX Runtime, in this process: arrays in, arrays or a typed failure out."""

import ctypes
import functools
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state

from .. import limits, trail
from ..errors import first_line
from ..graph.nodes import onnx_type
from ..opsets.versions import NEWEST_OPSET, PIECE_IR_VERSION
from .crashes import crash_in
from .failures import CannotFeed, CannotLoad, OutOfMemory, Rejected, TooSlow

_WORTH_THREADS = 2**17
_CACHED_SESSIONS, _CACHED_BYTES = 64, 2**17
_WITHOUT_NUMPY = ("int4", "int2", "float4", "float6", "complex")  # types that the runtime hands to no array
MAY_TRAP = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32)
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|"
    r"\S*[/\\]\w+\.(?:cc|h):\d+ (?:.*?\) ?(?:const )?(?:\[.*?\] )?)?"
)
# The runtime has no type of error for this, and only passes on the words of the C++ library.
_NO_MEMORY = re.compile("bad_alloc|bad allocation|Failed to allocate memory|Cannot allocate memory|pthread_create")
# This kernel finds out only when it runs that the processor has no code for its form.
_NO_KERNEL = re.compile("MatMulNBits node.*(is not supported|is supported for|[Uu]nsupported|not implemented)")


def _message(error: Exception) -> str:
    return first_line(ValueError(_NOISE.sub("", str(error))))


@contextmanager
def _native_call(
    model: bytes | Path, optimise: bool, folder: Path | None, feeds: Mapping[str, Any], sources: Sequence[ir.Node]
) -> Iterator[None]:
    """Raises InputError instead of making the call in which a supervised run has crashed."""

    def attempt(part: bytes) -> None:
        session = open_session(part, optimise, folder=model.parent if isinstance(model, Path) else folder)
        run_session(session, feeds, is_long=False)

    if trail.current and trail.current.enter():
        raise crash_in(model, attempt, feeds, sources)
    try:
        yield
    finally:
        if trail.current:
            trail.current.leave()


def open_session(
    model: bytes | Path,
    optimise: bool = False,
    threads: int = 0,
    folder: Path | None = None,
    weights: Mapping[str, Any] | None = None,
    sources: Sequence[ir.Node] = (),
) -> Any:
    """`folder` holds the external data of a model that is passed as bytes. `weights` override the model's own."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads, options.enable_cpu_mem_arena = 4, threads, False
    options.enable_mem_pattern = False  # or a second run holds one block for all its values until it ends
    options.add_session_config_entry("session.disable_prepacking", "1")  # would copy every weight
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # or it would round activations
    if folder is not None and isinstance(model, bytes):
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", bytes(folder))
    overrides = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in (weights or {}).items()}
    for name, value in overrides.items():
        options.add_initializer(name, value)
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with _native_call(model, optimise, folder, {}, sources):
        try:
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception as error:  # the binding's own types share no base
            if _NO_MEMORY.search(str(error)):
                raise MemoryError from None
            raise CannotLoad(_message(error)) from None
    session.overrides = overrides  # the runtime only points to them
    session.opened_with = model, optimise, folder
    return session


def run_session(
    session: Any, feeds: Mapping[str, Any], is_long: bool = True, sources: Sequence[ir.Node] = ()
) -> list[Any]:
    """A run that `is_long`, or may be, has a time limit and can be interrupted."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    types = [it.type for it in (*session.get_inputs(), *session.get_outputs())]
    run = functools.partial(_run, session, feeds, options, any("bfloat" in it or "float8" in it for it in types))
    model, optimise, folder = session.opened_with
    with _native_call(model, optimise, folder, feeds, sources):
        try:
            return _watched(run, options) if is_long else run()
        except TimeoutError:
            raise TooSlow(f"a run took more than {limits.SECONDS_PER_RUN:.0f} seconds, the limit") from None
        except Exception as error:
            if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
                raise OutOfMemory("the machine ran out of memory") from None
            if any(kind in it for it in types for kind in _WITHOUT_NUMPY):
                raise CannotFeed(_message(error)) from None
            if isinstance(error, onnxruntime_pybind11_state.NotImplemented) or _NO_KERNEL.search(str(error)):
                raise CannotLoad(_message(error)) from None
            raise Rejected(_message(error)) from None


def _run(session: Any, feeds: Mapping[str, Any], options: Any, as_bytes: bool) -> list[Any]:
    if not as_bytes:
        return list(session.run(None, dict(feeds), options))
    values = session.run_with_ort_values(None, {name: _ort_value(it) for name, it in feeds.items()}, options)
    return [_array(value) for value in values]


def _watched(run: Callable[[], list[Any]], options: Any) -> list[Any]:
    """Python handles a signal only between native calls, so another thread makes this one."""
    pool = ThreadPoolExecutor(1)
    try:
        return _started(pool, run).result(limits.SECONDS_PER_RUN)  # a named future would keep the session in a cycle
    finally:
        options.terminate = True  # a run that is still under way ends after its current node
        pool.shutdown(wait=False)


def _started(pool: ThreadPoolExecutor, run: Callable[[], list[Any]]) -> Future[list[Any]]:
    try:
        return pool.submit(run)
    except RuntimeError:  # there is no room for a thread's stack
        raise MemoryError from None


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

    def run(
        self, model: onnx.ModelProto, feeds: dict[str, Any], outputs: Sequence[str], sources: Sequence[ir.Node] = ()
    ) -> list[Any]:
        """`model` holds nodes and opsets. Its inputs and outputs are filled in here.

        `sources` are named after a crash: the user's node for each of these, or one for them all.
        """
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
        if MAY_TRAP:
            _refuse_zero_divisors(model.graph, feeds)
        large = sum(value.size for value in feeds.values() if isinstance(value, np.ndarray)) > _WORTH_THREADS
        key = model.SerializeToString(), large
        session = self._sessions.pop(key, None) or open_session(key[0], threads=int(not large), sources=sources)
        if len(key[0]) < _CACHED_BYTES and not large:
            self._sessions[key] = session
            if len(self._sessions) > _CACHED_SESSIONS:
                self._sessions.popitem(last=False)
        return run_session(session, feeds, large or b"Loop" in key[0], sources)


def _refuse_zero_divisors(graph: onnx.GraphProto, feeds: Mapping[str, Any]) -> None:
    """A recent runtime refuses an integer division by zero. An older one lets the processor end the process."""
    for node in (node for node in graph.node if node.op_type in ("Div", "Mod") and len(node.input) == 2):
        divisor = feeds.get(node.input[1])
        if isinstance(divisor, np.ndarray) and divisor.dtype.kind in "iu" and not divisor.all():
            raise Rejected(f"a {node.op_type} node divides an integer by zero")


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
