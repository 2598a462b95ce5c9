"""Writes a model beside its destination, and moves it there in one step once it has passed."""

import glob
import hashlib
import mmap
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from .. import limits, trail
from ..errors import InputError
from ..graph.draft import Draft, header_proto, inline_proto
from ..options import Location
from .loading import Source

_STAYS_INLINE = 1024  # bytes; shape inference cannot read external data
_PAGE = 2**16  # large tensors start at a multiple of this, so that a runtime can map them
_CHUNK = 2**24
_SEARCHED_BYTES = 2**30  # in a fuller folder, an old data file is simply left
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers in onnx.proto


@contextmanager
def _writing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{destination} cannot be written: {error.strerror or error}") from None


@contextmanager
def staging(destination: Path | None) -> Iterator[Path]:
    """A folder on the destination's file system. Making it shows at once whether the destination can be written."""
    with _writing(destination or Path(tempfile.gettempdir())):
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
        yield Path(folder.name)


def write_text(destination: Path, text: str) -> None:
    with staging(destination) as folder, _writing(destination):
        (folder / "text").write_text(text, "utf-8")
        os.replace(folder / "text", destination)


def spare_the_weights(source: Source, destination: Path | None) -> None:
    if destination in [file.resolve() for file in source.data_files]:
        raise InputError(f"{destination} holds the model's weights; choose another output")


def write_minimal(report: Location, model: onnx.ModelProto, inputs: Mapping[str, Any]) -> Path:
    """Saves a failing part and its inputs beside the report, and returns the model's path."""
    page = Path(os.path.realpath(report))
    with staging(page) as folder, _writing(page):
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


def stage(draft: Draft, folder: Path, destination: Path | None, external: bool) -> list[Path]:
    """Writes the model into `folder`, one weight at a time. Returns the files, the model itself last."""
    file = folder / (destination.name if destination else "model.onnx")
    external = external or _outgrows_protobuf(draft)
    weights = draft.dense_weights
    bulky = {name: it for name, it in weights.items() if it.nbytes > _STAYS_INLINE and it.dtype != ir.DataType.STRING}
    with _writing(destination or file):
        data, placed = _write_data(bulky, file) if external and bulky else (None, {})
        # Protobuf would hold every weight twice, so the lengths that enclose them are written by hand.
        heads = {}
        for name, tensor in weights.items():
            raw = tensor.nbytes if name in bulky and name not in placed else 0
            head = (placed.get(name) or (header_proto if raw else inline_proto)(name, tensor)).SerializeToString()
            head += _field(_RAW_DATA, raw) if raw else b""
            heads[name] = _field(_INITIALIZER, len(head) + raw) + head, raw
        fields = {field.name: value for field, value in draft.skeleton.ListFields() if field.name != "graph"}
        graph = draft.skeleton.graph.SerializeToString()
        with file.open("wb") as stream:
            stream.write(onnx.ModelProto(**fields).SerializeToString())
            stream.write(_field(_GRAPH, len(graph) + sum(len(head) + raw for head, raw in heads.values())) + graph)
            for name, (head, raw) in heads.items():
                stream.write(head)
                stream.writelines(_chunks(weights[name]) if raw else ())
            _flush(stream)
    return [data, file] if data else [file]


def _field(number: int, length: int) -> bytes:
    """The tag and length that start a field of bytes."""
    groups = [length >> shift & 0x7F for shift in range(0, max(1, length.bit_length()), 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])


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


def _write_data(tensors: dict[str, ir.TensorProtocol], model: Path) -> tuple[Path, dict[str, onnx.TensorProto]]:
    """The data file is named after its content, so an earlier model's is never overwritten with other bytes."""
    digest, offsets, unnamed = hashlib.sha256(), {}, model.with_name(f"{model.name}.data")
    with unnamed.open("wb") as stream:
        for name, tensor in tensors.items():
            stream.write(bytes(-stream.tell() % (_PAGE if tensor.nbytes >= 16 * _PAGE else 64)))
            offsets[name] = stream.tell()
            digest.update(f"{offsets[name]}:".encode())
            for chunk in _chunks(tensor):
                digest.update(chunk)
                stream.write(chunk)
        _flush(stream)
    data = unnamed.rename(model.with_name(f"{model.name}.{digest.hexdigest()[:12]}.data"))
    placed = {name: header_proto(name, tensor) for name, tensor in tensors.items()}
    for name, proto in placed.items():
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", data.name), ("offset", offsets[name]), ("length", tensors[name].nbytes)):
            proto.external_data.add(key=key, value=str(value))
    return data, placed


def publish(files: Sequence[Path], destination: Path, source: Source) -> None:
    """Moves the staged files into place. The replaced model's data file goes last, unless the input still needs it."""
    in_place = source.path is not None and destination in (
        source.path.resolve(),
        source.path.parent.resolve() / source.path.name,
    )
    spare = () if in_place else source.data_files
    ours = re.compile(re.escape(destination.name) + r"\.[0-9a-f]{12}\.data")
    with _writing(destination):
        earlier = [
            file
            for file in destination.parent.glob(f"{glob.escape(destination.name)}.*.data")
            if ours.fullmatch(file.name)
        ]
        replaced = destination.read_bytes() if earlier and destination.exists() else b""
        if destination.exists():
            files[-1].chmod(destination.stat().st_mode)
        for file in files:
            os.replace(file, destination.with_name(file.name))
    kept = {*(file.resolve() for file in spare), *(destination.with_name(file.name) for file in files)}
    for file in earlier:
        with suppress(OSError):
            if file not in kept and os.fsencode(file.name) in replaced and not _may_be_needed(file):
                file.unlink()


def _may_be_needed(data: Path) -> bool:
    """Whether another file in the folder names this one, as a copy of the replaced model does."""
    others = [it for it in data.parent.iterdir() if it.is_file() and it.suffix != ".data" and it.stat().st_size]
    if sum(file.stat().st_size for file in others) > _SEARCHED_BYTES:
        return True
    for file in others:
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if content.find(os.fsencode(data.name)) >= 0:
                return True
    return False


def destination_of(output: Location, model: object) -> Path:
    """A link is followed, unless it leads to the input or into a download cache, whose files others share."""
    path, behind = Path(output).absolute(), Path(os.path.realpath(output))
    is_the_input = isinstance(model, str | os.PathLike) and behind == Path(os.path.realpath(model))
    if path.is_symlink() and (is_the_input or behind.parent.name == "blobs"):
        return Path(os.path.realpath(path.parent), path.name)
    return behind
