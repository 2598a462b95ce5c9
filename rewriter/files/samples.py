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


@dataclass
class Sample:
    name: str
    inputs: dict[str, Any]
    expected: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def generated(inputs: dict[str, Any]) -> "Sample":
        named = [f"{name}{list(np.shape(array))}" for name, array in inputs.items()]
        if len(named) > 8:  # a language model has two inputs for each layer
            named[4:] = [f"{len(named) - 4} more"]
        shapes = ", ".join(named)
        return Sample(f"generated {shapes or 'without inputs'}", inputs)


def read_samples(inputs: Any, expected: Any, graph: ir.Graph, pinned: Collection[str] = ()) -> list[Sample]:
    """A sample need not hold the inputs that are `pinned`."""
    if inputs is None:
        return []
    if isinstance(inputs, str | os.PathLike) and Path(inputs).is_dir():
        samples = _from_folder(Path(inputs), graph)
    elif isinstance(inputs, list | tuple):
        samples = [Sample(f"given inputs {i + 1}", _arrays(item, "--inputs")) for i, item in enumerate(inputs)]
    else:
        samples = [
            Sample("given inputs" if isinstance(inputs, Mapping) else Path(inputs).name, _arrays(inputs, "--inputs"))
        ]
    if expected is not None:
        answers = expected if isinstance(inputs, list | tuple) else [expected]
        if len(answers) != len(samples):
            raise InputError(f"--expected holds {len(answers)} sets of outputs for {len(samples)} sets of inputs")
        for sample, answer in zip(samples, answers):
            sample.expected = _by_name(_arrays(answer, "--expected"), graph.outputs, "--expected")
    for sample in samples:
        sample.inputs = _fitted(sample.inputs, graph, pinned)
    return samples


def _arrays(given: Any, flag: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {name: value if isinstance(value, list) else np.asarray(value) for name, value in given.items()}
    if not isinstance(given, str | os.PathLike):
        return {
            f"arr_{i}": np.asarray(it) for i, it in enumerate(given if isinstance(given, list | tuple) else [given])
        }
    try:
        with zipfile.ZipFile(given), np.load(given, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise InputError(f"{flag}: {given} cannot be read: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{flag}: {given} is no .npz of plain arrays ({first_line(error)}); write it with numpy.savez"
        ) from None


def _by_name(arrays: dict[str, Any], values: Sequence[ir.Value], flag: str) -> dict[str, Any]:
    """Arrays that carry none of the model's names are taken in order."""
    names = [str(value.name) for value in values]
    if arrays and arrays.keys() <= set(names):
        return arrays
    if len(arrays) != len(names) or not arrays.keys().isdisjoint(names):
        raise InputError(f"{flag} holds {', '.join(arrays) or 'nothing'}, but the model has {', '.join(names)}")
    return dict(zip(names, arrays.values()))


def _from_folder(folder: Path, graph: ir.Graph) -> list[Sample]:
    def numbered(within: Path, pattern: str) -> list[Path]:
        found = {int(match[1]): path for path in within.iterdir() if (match := re.fullmatch(pattern, path.name))}
        return [found[number] for number in sorted(found)]

    def tensors(within: Path, kind: str, values: Sequence[ir.Value]) -> dict[str, Any]:
        files = numbered(within, rf"{kind}_(\d+)\.pb")
        protos = [onnx.TensorProto.FromString(file.read_bytes()) for file in files]
        if any(proto.external_data for proto in protos):
            raise ValueError("a tensor refers to external data")
        unique = len({proto.name for proto in protos} - {""}) == len(protos)
        arrays = {it.name if unique else file.name: onnx.numpy_helper.to_array(it) for file, it in zip(files, protos)}
        by_name = arrays.keys() <= {value.name for value in (*graph.inputs, *values)}
        return arrays if by_name else _by_name(arrays, values, f"--inputs: {within.name}")

    required = [value for value in graph.inputs if not value.is_initializer()]
    try:
        sets = numbered(folder, r"test_data_set_(\d+)") or [folder]
        samples = [Sample(it.name, tensors(it, "input", required), tensors(it, "output", graph.outputs)) for it in sets]
    except (OSError, DecodeError, TypeError, ValueError, KeyError) as error:
        raise InputError(f"--inputs: a tensor in {folder} cannot be read: {first_line(error)}") from None
    if required and not samples[0].inputs:
        raise InputError(f"--inputs: {folder} holds no test_data_set_0/input_0.pb")
    return samples


def _fitted(arrays: dict[str, Any], graph: ir.Graph, pinned: Collection[str]) -> dict[str, Any]:
    inputs = {str(value.name): value for value in graph.inputs}
    required = [name for name, value in inputs.items() if not value.is_initializer() and name not in pinned]
    if not set(required) <= arrays.keys() <= inputs.keys() | graph.initializers.keys():
        raise InputError(f"--inputs holds {', '.join(arrays) or 'nothing'}, but the model takes {', '.join(required)}")
    fitted = {}
    for name, array in ((name, array) for name, array in arrays.items() if name in inputs):
        value = inputs[name]
        if isinstance(value.type, ir.TensorType):
            array = cast_input("--inputs", name, np.asarray(array), value.type.dtype.numpy())
            dims = list(array.shape) if value.shape is None else [declared_dim(dim) for dim in value.shape]
            if len(dims) != array.ndim or any(isinstance(dim, int) and dim != n for dim, n in zip(dims, array.shape)):
                raise InputError(
                    f"--inputs: {name} has the shape {list(array.shape)}, but the model takes {value.shape}"
                )
        fitted[name] = array
    return fitted


def cast_input(flag: str, name: str, array: Any, dtype: Any) -> Any:
    """NumPy's default types are accepted wherever the values fit the declared one."""
    if array.dtype.kind in "biuf" or is_float(array.dtype):
        with np.errstate(all="ignore"):
            cast = array.astype(dtype, copy=False)
        if is_float(dtype) or np.array_equal(cast, array):
            return cast
    elif dtype.kind == "O" or array.dtype == dtype:
        return array.astype(dtype)
    raise InputError(f"{flag}: {name} holds {array.dtype.name} values, but the model takes {dtype.name}")
