"""Makes sure that each tensor's bytes are there, and that external data lies where a model may read it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from ..errors import InputError
from ..graph.traversal import all_graphs

_SMALL = 4096  # bytes, up to which a tensor is decoded as a trial


def checked_data_files(model: ir.Model, path: Path | None) -> tuple[Path, ...]:
    """The files of the model's external data. `path` is the model's own, if it came from one. Raises InputError."""
    tensors = _tensors(model)
    for tensor in tensors:
        if not _is_whole(tensor):
            raise InputError(f"the data of the tensor {tensor.name or 'in a Constant'} does not fit its type and shape")
    return _locate(model, [it for it in tensors if isinstance(it, ir.ExternalTensor)], path)


def _graphs(model: ir.Model) -> list[ir.Graph]:
    outermost = (model.graph, *(function.graph for function in model.functions.values()))
    return [inner for outer in outermost for inner in all_graphs(outer)]


def _tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    graphs = _graphs(model)
    found = [value.const_value for graph in graphs for value in graph.initializers.values()]
    found += [attribute.value for graph in graphs for node in graph for attribute in node.attributes.values()]
    return [
        tensor for tensor in found if isinstance(tensor, ir.Tensor | ir.ExternalTensor | ir.serde.TensorProtoTensor)
    ]


def _is_whole(tensor: ir.TensorProtocol) -> bool:
    try:
        size = tensor.nbytes
        if min(tensor.shape.numpy(), default=0) < 0:
            return False
        if isinstance(tensor, ir.ExternalTensor):
            return True
        if size <= _SMALL:
            tensor.numpy()
        return len(tensor.tobytes()) == size
    except (TypeError, ValueError, AssertionError):
        return False


def _locate(model: ir.Model, tensors: Sequence[ir.ExternalTensor], path: Path | None) -> tuple[Path, ...]:
    """Points each tensor at its file."""
    sizes: dict[Path, int] = {}
    behind_links: dict[Path, Path] = {}
    for tensor in tensors:
        location = os.fspath(tensor.location)
        if path is None and not tensor.base_dir:
            raise InputError(f"the weights in {location} were not loaded with the model; pass the model's path instead")
        folder = tensor.base_dir = path.parent if path else Path(tensor.base_dir).absolute()
        file = folder / location
        if file not in sizes:
            _require_inside(folder, location, path)
            sizes[file] = file.stat().st_size
            if not file.resolve().is_relative_to(folder.resolve()):
                behind_links[file] = file.resolve()
        if not 0 <= (tensor.offset or 0) <= sizes[file] - tensor.nbytes:
            raise InputError(f"the external data {location} is truncated: it ends before the tensor {tensor.name}")
    if behind_links:
        _relocate(model, behind_links)
    return tuple(sizes)


def _require_inside(folder: Path, location: str, path: Path | None) -> None:
    """As in ONNX Runtime, a model that is a link has two folders: that of the link, and that of the file behind it."""
    file, folders = folder / location, [folder.resolve()]
    if path:
        folders.append(path.resolve().parent)
    if "\0" in location or not any(map(file.resolve().is_relative_to, folders)):
        raise InputError(f"the external data {location} lies outside the model's folder; copy it next to the model")
    if not file.is_file():
        raise InputError(f"the external data {location} is missing; it belongs in {folder}")
    if file.stat().st_nlink > 1:
        raise InputError(f"the external data {location} is a hard link, which may lead anywhere; copy it instead")


def _relocate(model: ir.Model, files: Mapping[Path, Path]) -> None:
    """onnx-ir follows no link out of a tensor's folder, so it is told where the files really are."""

    def moved(old: Any) -> ir.ExternalTensor | None:
        if not isinstance(old, ir.ExternalTensor) or (file := files.get(Path(old.path))) is None:
            return None
        about: dict[str, Any] = {key: getattr(old, key) for key in ("shape", "name", "doc_string", "metadata_props")}
        return ir.ExternalTensor(file.name, old.offset, old.length, old.dtype, base_dir=file.parent, **about)

    for graph in _graphs(model):
        for value in graph.initializers.values():
            if (tensor := moved(value.const_value)) is not None:
                value.const_value = tensor
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if (tensor := moved(attribute.value)) is not None:
                    node.attributes[name] = ir.AttrTensor(name, tensor)
