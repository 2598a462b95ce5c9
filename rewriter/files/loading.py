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
from ..graph.traversal import all_nodes
from . import formats
from .blemishes import mended
from .tensor_data import checked_data_files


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
        files = checked_data_files(model, None)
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
    return Source(model, shell_of(proto), data_files=checked_data_files(model, path))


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
    if not sparse:
        return

    def dense(tensor: onnx.SparseTensorProto) -> ir.TensorProtocol:
        if math.prod(tensor.dims) > limits.GENERATED_ELEMENTS:
            raise InputError(
                f"the sparse {tensor.values.name} has over {limits.GENERATED_ELEMENTS} elements, the limit"
            )
        values, indices = map(onnx.numpy_helper.to_array, (tensor.values, tensor.indices))
        array = np.zeros(tensor.dims, values.dtype)
        array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
        return ir.Tensor(array)

    for value in (value for node in all_nodes(model.graph) for value in node.inputs if value):
        if value.name in sparse and value.producer() is None:
            tensor = sparse[value.name]
            dtype, shape = ir.DataType(tensor.values.data_type), ir.Shape(tensor.dims)
            value.const_value = ir.LazyTensor(lambda tensor=tensor: dense(tensor), dtype, shape)  # type: ignore[misc]
            if (first := model.graph.initializers.setdefault(value.name, value)) is not value:
                value.replace_all_uses_with(first)
