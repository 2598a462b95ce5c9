"""Opens a model from a file or from memory. Weights stay where they are."""

import copy
import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .. import limits
from ..errors import InputError, first_line
from ..graph.draft import draft_of, shell_of
from ..graph.maps import has_maps, hide_maps, restore_maps
from ..graph.traversal import all_graphs, all_nodes
from . import formats
from .blemishes import mended

_SMALL = 4096


@dataclass(frozen=True)
class Source:
    """`model` is a private copy. `shell` holds what onnx-ir would drop or need not see."""

    model: ir.Model
    shell: onnx.ModelProto
    path: Path | None = None
    size: int | None = None
    data_files: tuple[Path, ...] = ()
    proto: Callable[[], onnx.ModelProto] | None = None  # the model as it came, without its external data
    pinned: Mapping[str, Any] = field(default_factory=dict)  # inputs of that model which `model` has as constants
    notes: Sequence[str] = ()
    is_loadable: bool = False  # whether ONNX Runtime can be given `path` in place of `proto`


def load(given: Any) -> Source:
    if isinstance(given, str | os.PathLike):
        return _from_file(Path(given).absolute(), os.fspath(given))
    if isinstance(given, onnx.ModelProto):
        return _from_memory(given, "the model")
    if isinstance(given, ir.Model):
        draft = draft_of(given.clone())
        model = draft.to_ir()
        files = _data_files(model, None)
        return Source(model, shell_of(draft.skeleton), data_files=files, proto=None if files else draft.to_proto)
    if is_graphsurgeon(given):
        import onnx_graphsurgeon

        return _from_memory(onnx_graphsurgeon.export_onnx(given, do_type_check=False), "the graph")
    raise InputError(
        f"expected a path, a ModelProto, an onnx_ir.Model or a GraphSurgeon graph, not {type(given).__name__}"
    )


def with_model(source: Source, model: ir.Model) -> Source:
    """For a model that was changed on purpose, and is the original from now on."""
    unchanging = model.clone()

    def proto() -> onnx.ModelProto:
        serialized = ir.serde.serialize_model(unchanging)
        restore_maps(serialized.graph)
        return serialized

    return replace(source, model=model, proto=source.proto and proto, is_loadable=False)


def is_graphsurgeon(given: Any) -> bool:
    return any(kind.__name__ == "Graph" and "graphsurgeon" in kind.__module__ for kind in type(given).__mro__)


def _from_file(path: Path, shown: str) -> Source:
    def read() -> tuple[onnx.ModelProto, list[str]]:
        return mended(formats.read(path, shown), shown, in_place=True)

    proto, notes = read()
    source = _from_proto(proto, path, shown)
    size = sum(file.stat().st_size for file in (path, *source.data_files))
    is_loadable = not (notes or formats.is_text(path) or path.suffix.lower() == ".ort") and str(path).isprintable()
    return replace(source, path=path, proto=lambda: read()[0], size=size, notes=notes, is_loadable=is_loadable)


def _from_memory(given: onnx.ModelProto, shown: str) -> Source:
    proto, notes = mended(given, shown, in_place=False)
    return replace(_from_proto(proto, None, shown), proto=lambda: proto, notes=notes)


@contextmanager
def quiet(*libraries: str) -> Iterator[None]:
    """Our own messages name the faults that these libraries would log."""
    levels = {logger: logger.level for logger in map(logging.getLogger, libraries)}
    try:
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _from_proto(proto: onnx.ModelProto, path: Path | None, shown: str) -> Source:
    if not proto.HasField("graph"):
        raise InputError(f"{shown} holds no graph, so it is truncated or no ONNX model; export or download it again")
    if has_maps(proto.graph) or any(map(_is_half_typed, _declarations(proto.graph))):
        proto = proto if path else copy.deepcopy(proto)
        hide_maps(proto.graph)
        for info in filter(_is_half_typed, _declarations(proto.graph)):
            info.ClearField("type")
    try:
        with quiet("onnx_ir"):
            model = ir.serde.deserialize_model(proto)
    except Exception as error:
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        cause = first_line(error).partition(" The original value")[0]
        raise InputError(f"{shown} is not a well-formed ONNX model: {cause}") from None
    _attach_sparse(model, proto.graph)
    return Source(model, shell_of(proto), data_files=_data_files(model, path))


def _declarations(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    inner = [it.g for node in graph.node if node.op_type in ("If", "Loop") for it in node.attribute]
    return [*graph.value_info, *graph.output, *(info for it in inner for info in (*it.input, *_declarations(it)))]


def _is_half_typed(info: onnx.ValueInfoProto) -> bool:
    """PyTorch declares a list of ATen results as a sequence of nothing, which onnx-ir refuses to load."""
    sequence = info.type.sequence_type
    return info.type.HasField("sequence_type") and not (
        sequence.elem_type.tensor_type.elem_type or sequence.elem_type.HasField("map_type")
    )


def _attach_sparse(model: ir.Model, graph: onnx.GraphProto) -> None:
    """onnx-ir drops sparse initializers. Each gets a dense stand-in, which is built only if it is read."""
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}

    def dense(tensor: onnx.SparseTensorProto) -> ir.TensorProtocol:
        if math.prod(tensor.dims) > limits.GENERATED_ELEMENTS:
            raise InputError(
                f"the sparse {tensor.values.name} has over {limits.GENERATED_ELEMENTS} elements, the limit"
            )
        values, indices = map(onnx.numpy_helper.to_array, (tensor.values, tensor.indices))
        array = np.zeros(tensor.dims, values.dtype)
        array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
        return ir.Tensor(array)

    for value in (value for node in all_nodes(model.graph) for value in node.inputs if value) if sparse else ():
        if value.name in sparse and value.producer() is None:
            tensor = sparse[value.name]
            dtype, shape = ir.DataType(tensor.values.data_type), ir.Shape(tensor.dims)
            value.const_value = ir.LazyTensor(lambda tensor=tensor: dense(tensor), dtype, shape)  # type: ignore[misc]
            if (first := model.graph.initializers.setdefault(value.name, value)) is not value:
                value.replace_all_uses_with(first)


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


def _data_files(model: ir.Model, path: Path | None) -> tuple[Path, ...]:
    """Makes sure that each tensor's bytes are there, and refuses any outside the model's folder.

    As in ONNX Runtime, a model that is a link has two folders: that of the link, and that of the file behind it.
    """
    tensors, folder = _tensors(model), path and path.parent
    for tensor in tensors:
        try:
            size = tensor.nbytes
            if size <= _SMALL and not isinstance(tensor, ir.ExternalTensor):
                tensor.numpy()
            whole = min(tensor.shape.numpy(), default=0) >= 0 and (
                isinstance(tensor, ir.ExternalTensor) or len(tensor.tobytes()) == size
            )
        except (TypeError, ValueError, AssertionError):
            whole = False
        if not whole:
            raise InputError(f"the data of the tensor {tensor.name or 'in a Constant'} does not fit its type and shape")
    sizes: dict[Path, int] = {}
    behind_links: dict[Path, Path] = {}
    for tensor in (tensor for tensor in tensors if isinstance(tensor, ir.ExternalTensor)):
        location = os.fspath(tensor.location)
        if folder is None and not tensor.base_dir:
            raise InputError(f"the weights in {location} were not loaded with the model; pass the model's path instead")
        tensor.base_dir = base = folder or Path(tensor.base_dir).absolute()
        file = base / location
        if file not in sizes:
            folders = [base.resolve(), *([path.resolve().parent] if path else [])]
            if "\0" in location or not any(map(file.resolve().is_relative_to, folders)):
                raise InputError(
                    f"the external data {location} lies outside the model's folder; copy it next to the model"
                )
            if not file.is_file():
                raise InputError(f"the external data {location} is missing; it belongs in {base}")
            if file.stat().st_nlink > 1:
                raise InputError(
                    f"the external data {location} is a hard link, which may lead anywhere; copy it instead"
                )
            sizes[file] = file.stat().st_size
            if not file.resolve().is_relative_to(folders[0]):
                behind_links[file] = file.resolve()
        if not 0 <= (tensor.offset or 0) <= sizes[file] - tensor.nbytes:
            raise InputError(f"the external data {location} is truncated: it ends before the tensor {tensor.name}")
    if behind_links:
        _relocate(model, behind_links)
    return tuple(sizes)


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
