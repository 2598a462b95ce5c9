"""Opens a model from a file or from memory. Weights stay where they are."""

import copy
import functools
import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from .. import limits
from ..errors import InputError, first_line
from ..graph.draft import draft_of, shell_of
from ..graph.maps import has_maps, hide_maps
from ..graph.traversal import all_graphs, all_nodes

_SMALL = 4096
_CHECKPOINT = (
    "looks like a PyTorch checkpoint, not an ONNX model. Load it into its model class in Python and call "
    'rewriter.export(model, args, "model.onnx"), or torch.onnx.export'
)
_OTHER_FORMATS = {
    b"PK\x03\x04": f"is a zip archive and {_CHECKPOINT}",
    **{bytes([0x80, protocol]): f"is a pickle and {_CHECKPOINT}" for protocol in range(2, 6)},
    b"version https://git-lfs": "is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`",
}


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


def load(given: Any) -> Source:
    if isinstance(given, str | os.PathLike):
        path = Path(given).absolute()
        source = _from_proto(_read(path, os.fspath(given)), path.parent, os.fspath(given))
        reread = functools.partial(_read, path, os.fspath(given))
        return replace(
            source, path=path, proto=reread, size=sum(file.stat().st_size for file in (path, *source.data_files))
        )
    if isinstance(given, onnx.ModelProto):
        return replace(_from_proto(given, None, "the model"), proto=lambda: given)
    if isinstance(given, ir.Model):
        draft = draft_of(given.clone())
        model = draft.to_ir()
        files = _data_files(model, None)
        return Source(model, shell_of(draft.skeleton), data_files=files, proto=None if files else draft.to_proto)
    if is_graphsurgeon(given):
        import onnx_graphsurgeon

        exported = onnx_graphsurgeon.export_onnx(given, do_type_check=False)
        return replace(_from_proto(exported, None, "the graph"), proto=lambda: exported)
    raise InputError(
        f"expected a path, a ModelProto, an onnx_ir.Model or a GraphSurgeon graph, not {type(given).__name__}"
    )


def is_graphsurgeon(given: Any) -> bool:
    return any(kind.__name__ == "Graph" and "graphsurgeon" in kind.__module__ for kind in type(given).__mro__)


def _read(path: Path, shown: str) -> onnx.ModelProto:
    try:
        if not path.is_file():
            raise InputError(f"{shown} {'is not a file' if path.exists() else 'does not exist'}")
        with path.open("rb") as file:
            head = file.read(32)
        for start, what in _OTHER_FORMATS.items():
            if head.startswith(start):
                raise InputError(f"{shown} {what}")
        if not head:
            raise InputError(f"{shown} is empty; export or download it again")
        if path.stat().st_size > limits.PROTOBUF_BYTES:
            raise InputError(f"{shown} is above 2 GB, which no ONNX file can be; save its weights as external data")
        return onnx.ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise InputError(f"{shown} cannot be read: {error.strerror}") from None
    except DecodeError:
        raise InputError(
            f"{shown} is not a whole ONNX model: it is truncated, in another format, or has subgraphs nested beyond "
            f"the limit of {limits.SUBGRAPH_DEPTH}. Export or download it again"
        ) from None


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


def _from_proto(proto: onnx.ModelProto, folder: Path | None, shown: str) -> Source:
    if not proto.HasField("graph"):
        raise InputError(f"{shown} holds no graph, so it is truncated or no ONNX model; export or download it again")
    if has_maps(proto.graph) or any(map(_is_half_typed, _declarations(proto.graph))):
        proto = proto if folder else copy.deepcopy(proto)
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
    if len({tensor.name for tensor in proto.graph.initializer}) < len(proto.graph.initializer):
        raise InputError(f"{shown} has two initializers of the same name")
    _attach_sparse(model, proto.graph)
    return Source(model, shell_of(proto), data_files=_data_files(model, folder))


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


def _tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    outermost = (model.graph, *(function.graph for function in model.functions.values()))
    graphs = [inner for outer in outermost for inner in all_graphs(outer)]
    found = [value.const_value for graph in graphs for value in graph.initializers.values()]
    found += [attribute.value for graph in graphs for node in graph for attribute in node.attributes.values()]
    return [
        tensor for tensor in found if isinstance(tensor, ir.Tensor | ir.ExternalTensor | ir.serde.TensorProtoTensor)
    ]


def _data_files(model: ir.Model, folder: Path | None) -> tuple[Path, ...]:
    """Makes sure that each tensor's bytes are there, and refuses any outside the model's folder."""
    tensors = _tensors(model)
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
    for tensor in (tensor for tensor in tensors if isinstance(tensor, ir.ExternalTensor)):
        location = os.fspath(tensor.location)
        if folder is None and not tensor.base_dir:
            raise InputError(f"the weights in {location} were not loaded with the model; pass the model's path instead")
        tensor.base_dir = base = folder or Path(tensor.base_dir).absolute()
        file = base / location
        if file not in sizes:
            if "\0" in location or not file.resolve().is_relative_to(base.resolve()):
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
        if not 0 <= (tensor.offset or 0) <= sizes[file] - tensor.nbytes:
            raise InputError(f"the external data {location} is truncated: it ends before the tensor {tensor.name}")
    return tuple(sizes)
