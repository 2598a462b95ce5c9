"""The user's own inputs and expected outputs: .npz files, ONNX's test-data folders, or arrays."""

import os
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ..errors import InputError, first_line
from ..graph.nodes import declared_dim, is_float

_PROTOS: dict[type, Any] = {ir.SequenceType: onnx.SequenceProto, ir.OptionalType: onnx.OptionalProto}


@dataclass
class Sample:
    name: str
    inputs: dict[str, Any]
    expected: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def generated(inputs: dict[str, Any]) -> "Sample":
        named = [f"{name}{_shown_shape(array)}" for name, array in inputs.items()]
        if len(named) > 8:  # a language model has two inputs for each layer
            named[4:] = [f"{len(named) - 4} more"]
        shapes = ", ".join(named)
        return Sample(f"generated {shapes or 'without inputs'}", inputs)


def _shown_shape(array: Any) -> list[Any]:
    return [list(np.shape(item)) for item in array] if isinstance(array, list) else list(np.shape(array))


def read_samples(inputs: Any, expected: Any, graph: ir.Graph, pinned: Collection[str] = ()) -> list[Sample]:
    """A sample need not hold the inputs that are `pinned`."""
    if inputs is None:
        return []
    samples = _given(inputs, graph)
    if expected is not None:
        answers = expected if isinstance(inputs, list | tuple) else [expected]
        if len(answers) != len(samples):
            raise InputError(f"--expected holds {len(answers)} sets of outputs for {len(samples)} sets of inputs")
        for sample, answer in zip(samples, answers):
            arrays = _gathered(_arrays(answer, "--expected"), graph.outputs)
            sample.expected = _by_name(arrays, graph.outputs, "--expected")
    for sample in samples:
        sample.inputs = _fitted(sample.inputs, graph, pinned)
        for value in graph.outputs:
            if is_sequence(value.type) and isinstance(stacked := sample.expected.get(str(value.name)), np.ndarray):
                sample.expected[str(value.name)] = _items("--expected", str(value.name), stacked)
    return samples


def _given(inputs: Any, graph: ir.Graph) -> list[Sample]:
    if isinstance(inputs, Mapping):
        return [Sample("given inputs", _arrays(inputs, "--inputs"))]
    if isinstance(inputs, list | tuple):
        return [Sample(f"given inputs {number}", _arrays(it, "--inputs")) for number, it in enumerate(inputs, 1)]
    if Path(inputs).is_dir():
        return _from_folder(Path(inputs), graph)
    return [Sample(Path(inputs).name, _arrays(inputs, "--inputs"))]


def _arrays(given: Any, flag: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {
            name: value if isinstance(value, list | tuple | None) else np.asarray(value)
            for name, value in given.items()
        }
    if not isinstance(given, str | os.PathLike):
        in_order = given if isinstance(given, list | tuple) else [given]
        return {f"arr_{i}": np.asarray(it) for i, it in enumerate(in_order)}  # as numpy.savez names them
    try:
        with zipfile.ZipFile(given), np.load(given, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise InputError(f"{flag}: {given} cannot be read: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{flag}: {given} is no .npz of plain arrays ({first_line(error)}); write it with numpy.savez"
        ) from None


def _present(kind: ir.TypeProtocol | None) -> Any:
    """An optional value is passed as the value itself."""
    return kind.elem_type if isinstance(kind, ir.OptionalType) else kind


def is_sequence(kind: ir.TypeProtocol | None) -> bool:
    return isinstance(_present(kind), ir.SequenceType)


def _gathered(arrays: dict[str, Any], values: Sequence[ir.Value]) -> dict[str, Any]:
    """An .npz holds no lists, so the arrays `x.0`, `x.1` and so on make up the sequence `x`."""
    arrays = dict(arrays)
    for name in (str(value.name) for value in values if is_sequence(value.type) and value.name not in arrays):
        while (key := f"{name}.{len(arrays.get(name, ()))}") in arrays:
            arrays.setdefault(name, []).append(arrays.pop(key))
    return arrays


def _items(flag: str, name: str, sequence: Any) -> list[Any]:
    """One array stands for the sequence of its rows."""
    if isinstance(sequence, np.ndarray) and not sequence.ndim:
        raise InputError(f"{flag}: {name} is a sequence; save its tensors as {name}.0, {name}.1 and so on")
    return [np.asarray(item) for item in sequence]


def _by_name(arrays: dict[str, Any], values: Sequence[ir.Value], flag: str) -> dict[str, Any]:
    """Arrays that carry none of the model's names are taken in order."""
    names = [str(value.name) for value in values]
    if arrays and arrays.keys() <= set(names):
        return arrays
    if len(arrays) != len(names) or not arrays.keys().isdisjoint(names):
        raise InputError(f"{flag} holds {', '.join(arrays) or 'nothing'}, but the model has {', '.join(names)}")
    return dict(zip(names, arrays.values()))


def _numbered(folder: Path, pattern: str) -> list[Path]:
    """The entries that match, in the order of the number in their names."""
    found = {int(match[1]): path for path in folder.iterdir() if (match := re.fullmatch(pattern, path.name))}
    return [found[number] for number in sorted(found)]


def _from_folder(folder: Path, graph: ir.Graph) -> list[Sample]:
    def tensors(within: Path, kind: str, values: Sequence[ir.Value]) -> dict[str, Any]:
        """By their own names if those are the model's, and otherwise in order."""
        files = _numbered(within, rf"{kind}_(\d+)\.pb")
        messages = [_PROTOS.get(type(value.type), onnx.TensorProto) for value in values]
        messages += [onnx.TensorProto] * (len(files) - len(values))
        protos = [message.FromString(file.read_bytes()) for file, message in zip(files, messages)]
        names = [proto.name for proto in protos]
        if "" in names or len(set(names)) < len(names):
            names = [file.name for file in files]
        arrays = dict(zip(names, map(_content, protos)))
        if arrays.keys() <= {value.name for value in (*graph.inputs, *values)}:
            return arrays
        return _by_name(arrays, values, f"--inputs: {within.name}")

    required = [value for value in graph.inputs if not value.is_initializer()]
    try:
        sets = _numbered(folder, r"test_data_set_(\d+)") or [folder]
        samples = [Sample(it.name, tensors(it, "input", required), tensors(it, "output", graph.outputs)) for it in sets]
    except (OSError, DecodeError, TypeError, ValueError, KeyError) as error:
        raise InputError(f"--inputs: a tensor in {folder} cannot be read: {first_line(error)}") from None
    if required and not samples[0].inputs:
        raise InputError(f"--inputs: {folder} holds no test_data_set_0/input_0.pb")
    return samples


def _content(proto: Any) -> Any:
    if isinstance(proto, onnx.OptionalProto):
        fields = [name for name in ("tensor_value", "sequence_value") if proto.HasField(name)]
        return _content(getattr(proto, fields[0])) if fields else None
    if isinstance(proto, onnx.SequenceProto):
        if proto.elem_type not in (proto.UNDEFINED, proto.TENSOR):
            raise ValueError("it is no sequence of tensors")
        return [_content(tensor) for tensor in proto.tensor_values]
    if proto.external_data:
        raise ValueError("a tensor refers to external data")
    return onnx.numpy_helper.to_array(proto)


def _fitted(arrays: dict[str, Any], graph: ir.Graph, pinned: Collection[str]) -> dict[str, Any]:
    arrays, inputs = _gathered(arrays, graph.inputs), {str(value.name): value for value in graph.inputs}
    required = [name for name, value in inputs.items() if not value.is_initializer() and name not in pinned]
    if not set(required) <= arrays.keys() <= inputs.keys() | graph.initializers.keys():
        raise InputError(f"--inputs holds {', '.join(arrays) or 'nothing'}, but the model takes {', '.join(required)}")
    fitted: dict[str, Any] = {}
    for name, array in ((name, array) for name, array in arrays.items() if name in inputs):
        value = inputs[name]
        kind = _present(value.type)
        if array is None and kind is not value.type:
            fitted[name] = None
        elif isinstance(kind, ir.SequenceType) and isinstance(kind.elem_type, ir.TensorType):
            dtype = kind.elem_type.dtype.numpy()
            # Runtimes do not hold the items to their declared shape, and files often declare that of the first.
            fitted[name] = [cast_input("--inputs", name, it, dtype) for it in _items("--inputs", name, array)]
        elif isinstance(kind, ir.TensorType):
            fitted[name] = _as_declared(np.asarray(array), value)
        else:
            fitted[name] = array
    return fitted


def _as_declared(array: Any, value: ir.Value) -> Any:
    assert value.dtype is not None
    array = cast_input("--inputs", str(value.name), array, value.dtype.numpy())
    dims = list(array.shape) if value.shape is None else [declared_dim(dim) for dim in value.shape]
    if len(dims) != array.ndim or any(isinstance(dim, int) and dim != n for dim, n in zip(dims, array.shape)):
        raise InputError(f"--inputs: {value.name} has the shape {list(array.shape)}, but the model takes {value.shape}")
    return array


def cast_input(flag: str, name: str, array: Any, dtype: Any) -> Any:
    """NumPy's default types are accepted wherever the values fit the declared one."""
    if array.dtype.kind in "biuf" or is_float(array.dtype):
        with np.errstate(all="ignore"):
            cast = array.astype(dtype, copy=False)
        if is_float(dtype) or np.array_equal(cast, array):
            return cast
    elif dtype.kind == "O" and array.dtype.kind == "S":  # or the runtime would be fed their repr
        return np.char.decode(array, errors="replace").astype(dtype)
    elif dtype.kind == "O" or array.dtype == dtype:
        return array.astype(dtype)
    raise InputError(f"{flag}: {name} holds {array.dtype.name} values, but the model takes {dtype.name}")
