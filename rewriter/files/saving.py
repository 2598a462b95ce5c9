"""Writes a model beside its destination, in a hidden folder where it can be checked."""

import hashlib
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from .. import limits, trail
from ..errors import InputError
from ..graph.draft import Draft, header_proto, inline_proto
from ..options import Location

_STAYS_INLINE = 1024  # bytes; shape inference cannot read external data
_PAGE = 2**16  # large tensors start at a multiple of this, so that a runtime can map them
_STAGED = "staged.onnx"  # runtimes go by a file's ending, and the user's may be any
_CHUNK = 2**24
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers in onnx.proto
_LENGTH_DELIMITED = 2  # protobuf's wire type


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{destination} cannot be written: {error.strerror or error}") from None


@contextmanager
def staging(destination: Path | None) -> Iterator[Path]:
    """A folder on the destination's file system. Making it shows at once whether the destination can be written."""
    with writing(destination or Path(tempfile.gettempdir())):
        if destination is not None:
            if not destination.parent.is_dir():
                raise OSError(f"the folder {destination.parent} does not exist")
            if destination.exists() and not destination.is_file():
                raise OSError("it is not a regular file")
            if destination.exists() and not os.access(destination, os.W_OK):
                raise OSError("it is read-only")
        folder = tempfile.TemporaryDirectory(prefix=".rewriter-", dir=destination and destination.parent)
    with folder:
        trail.note_temporary(folder.name)
        if _as_text(folder.name) == folder.name:
            yield Path(folder.name)
            return
        with tempfile.TemporaryDirectory(prefix="rewriter-") as elsewhere:  # runtimes take only paths that are UTF-8
            trail.note_temporary(elsewhere)
            (link := Path(elsewhere, "staging")).symlink_to(folder.name)
            yield link


def _as_text(name: str) -> str:
    return re.sub("[\ud800-\udfff]", "_", name)  # how Python holds the bytes of a path that are not UTF-8


def data_name(destination: Path, digest: str) -> str:
    return f"{_as_text(destination.name)}.{digest}.data"


def write_text(destination: Path, text: str) -> None:
    with staging(destination) as folder, writing(destination):
        (folder / "text").write_text(text, "utf-8", "backslashreplace")
        os.replace(folder / "text", destination)


def write_minimal(report: Location, model: onnx.ModelProto, inputs: Mapping[str, Any]) -> Path:
    """Saves a failing part and its inputs beside the report, and returns the model's path."""
    page = Path(os.path.realpath(report))
    with staging(page) as folder, writing(page):
        (folder / "part.onnx").write_bytes(model.SerializeToString())
        arrays: dict[str, Any] = {name: it for name, it in inputs.items() if isinstance(it, np.ndarray)}
        np.savez(folder / "part.npz", **arrays)
        for suffix in (".npz", ".onnx"):
            os.replace(folder / f"part{suffix}", saved := page.with_name(f"{page.name}.minimal{suffix}"))
    return saved


def _outgrows_protobuf(draft: Draft) -> bool:
    return (
        draft.skeleton.ByteSize() + sum(it.nbytes + len(name) + 128 for name, it in draft.weights.items())
        > limits.PROTOBUF_BYTES
    )


def stage(draft: Draft, folder: Path, destination: Path | None, external: bool, data_file: str | None) -> list[Path]:
    """Writes the model into `folder`, one weight at a time. Returns the files, the model itself last."""
    file = folder / _STAGED
    external = external or data_file is not None or _outgrows_protobuf(draft)
    weights = draft.dense_weights
    bulky = {name: it for name, it in weights.items() if it.nbytes > _STAYS_INLINE and it.dtype != ir.DataType.STRING}
    with writing(destination or file):
        if not (external and bulky):
            _write_model(draft, file, streamed=bulky, placed={})
            return [file]
        data, placed = _write_data(bulky, folder, destination or file, data_file)
        _write_model(draft, file, streamed=(), placed=placed)
        return [data, file]


def _write_model(draft: Draft, file: Path, streamed: Collection[str], placed: Mapping[str, onnx.TensorProto]) -> None:
    """Protobuf would hold every weight twice, so the tags and lengths around the `streamed` ones are written by hand.

    `placed` are the weights that lie in the data file.
    """
    weights = draft.dense_weights
    heads = {}  # each initializer, up to its streamed bytes
    for name, tensor in weights.items():
        if name in streamed:
            head = header_proto(name, tensor).SerializeToString() + _field(_RAW_DATA, tensor.nbytes)
            heads[name] = _field(_INITIALIZER, len(head) + tensor.nbytes) + head
        else:
            whole = (placed.get(name) or inline_proto(name, tensor)).SerializeToString()
            heads[name] = _field(_INITIALIZER, len(whole)) + whole
    graph = draft.skeleton.graph.SerializeToString()
    length = len(graph) + sum(map(len, heads.values())) + sum(weights[name].nbytes for name in streamed)
    # In the order of their numbers, since OpenVINO tells an ONNX file by its first fields.
    before = {field.name: value for field, value in draft.skeleton.ListFields() if field.number < _GRAPH}
    after = {field.name: value for field, value in draft.skeleton.ListFields() if field.number > _GRAPH}
    with file.open("wb") as stream:
        stream.write(onnx.ModelProto(**before).SerializeToString())
        stream.write(_field(_GRAPH, length) + graph)
        for name, head in heads.items():
            stream.write(head)
            if name in streamed:
                stream.writelines(_chunks(weights[name]))
        stream.write(onnx.ModelProto(**after).SerializeToString())
        _flush(stream)


def _field(number: int, length: int) -> bytes:
    """The tag and length that start a field of bytes. The length has seven bits a byte, the lowest first."""
    encoded = bytearray([number << 3 | _LENGTH_DELIMITED])
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    encoded.append(length)
    return bytes(encoded)


def _flush(stream: BinaryIO) -> None:
    stream.flush()
    os.fsync(stream.fileno())


def _chunks(tensor: ir.TensorProtocol) -> Iterator[bytes]:
    if not isinstance(tensor, ir.ExternalTensor):
        yield tensor.tobytes()
        return
    with open(tensor.path, "rb") as file:
        file.seek(tensor.offset or 0)
        for start in range(0, tensor.nbytes, _CHUNK):
            yield file.read(min(_CHUNK, tensor.nbytes - start))


def _write_data(
    tensors: dict[str, ir.TensorProtocol], folder: Path, destination: Path, data_file: str | None
) -> tuple[Path, dict[str, onnx.TensorProto]]:
    """By default the file is named after its content, so an earlier model's is never overwritten with other bytes."""
    digest, offsets, unnamed = hashlib.sha256(), {}, folder / f"{_STAGED}.data"
    with unnamed.open("wb") as stream:
        for name, tensor in tensors.items():
            alignment = _PAGE if tensor.nbytes >= 16 * _PAGE else 64
            stream.write(bytes(-stream.tell() % alignment))
            offsets[name] = stream.tell()
            digest.update(f"{offsets[name]}:".encode())
            for chunk in _chunks(tensor):
                digest.update(chunk)
                stream.write(chunk)
        _flush(stream)
    data = unnamed.rename(folder / (data_file or data_name(destination, digest.hexdigest()[:12])))
    placed = {name: header_proto(name, tensor) for name, tensor in tensors.items()}
    for name, proto in placed.items():
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", data.name), ("offset", offsets[name]), ("length", tensors[name].nbytes)):
            proto.external_data.add(key=key, value=str(value))
    return data, placed
