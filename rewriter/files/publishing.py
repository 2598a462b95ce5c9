"""Where a result may go, and moving its staged files there. At every moment, the output is a whole model."""

import filecmp
import hashlib
import mmap
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import onnx

from ..errors import InputError
from ..options import Location
from . import formats
from .loading import Source
from .saving import data_name, writing

_SEARCHED_BYTES = 2**30  # in a fuller folder, an old data file is simply left


def destination_of(output: Location, model: object) -> Path:
    """A link is followed, unless it leads to the input or into a download cache, whose files others share."""
    path, behind = Path(output).absolute(), Path(os.path.realpath(output))
    if path.suffix.lower() == ".ort":
        raise InputError(
            f"ONNX Runtime would take {os.fspath(output)} for its own format. Write an .onnx file, and convert that "
            "with `python -m onnxruntime.tools.convert_onnx_models_to_ort`"
        )
    is_the_input = isinstance(model, str | os.PathLike) and behind == Path(os.path.realpath(model))
    if path.is_symlink() and (is_the_input or behind.parent.name == "blobs"):
        return Path(os.path.realpath(path.parent), path.name)
    return behind


def note_on_name(destination: Path | None) -> str:
    kind = destination and formats.text_format(destination)
    return f"the output is binary ONNX, though onnx.load takes that name for {kind}" if kind else ""


def spare_the_weights(source: Source, destination: Path | None) -> None:
    if destination in _weights_of(source):
        raise InputError(f"{destination} holds the model's weights; choose another output")


def _weights_of(source: Source) -> set[Path]:
    return {name for file in source.data_files for name in (file.resolve(), file.parent.resolve() / file.name)}


def _needed_by_the_input(source: Source, destination: Path) -> set[Path]:
    path = source.path
    in_place = path is not None and destination in (path.resolve(), path.parent.resolve() / path.name)
    return set() if in_place else _weights_of(source)


def require_room(files: Sequence[Path], output: Location, destination: Path, source: Source) -> None:
    """Raises InputError if the staged data file would not be found, or would take the place of one that is needed."""
    if len(files) == 1:
        return
    if Path(output).absolute().parent.resolve() != destination.parent:
        raise InputError(
            f"{os.fspath(output)} is a link into another folder, from where the model would not find its external "
            f"data; name {destination} as the output, or remove the link"
        )
    data = destination.with_name(files[0].name)
    with writing(data):
        if data == destination:
            raise InputError(f"--data-file {data.name} is the output's own name; choose another")
        if not _holds_other_bytes(data, files[0]):
            return
        if data in _needed_by_the_input(source, destination):
            reason = "holds the input's weights"
        elif not _reads_from(destination, data):
            reason = "exists, and does not belong to the output that is replaced"
        elif user := _named_by(data, [it for it in _neighbours(data) if it != destination and _may_be_a_model(it)]):
            reason = f"holds weights that {user.name} needs too"
        else:
            return
    raise InputError(f"{data} {reason}; choose another --data-file or another folder")


def publish(files: Sequence[Path], destination: Path, source: Source) -> None:
    """Moves the staged files into place. The replaced model's data file goes last, unless the input still needs it."""
    with writing(destination), _alone_in(destination.parent):
        _replace(files, destination, source)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Runs take turns, or one might remove a data file that the other's model is about to need.

    The lock ends with its process, and leaves no file in the folder.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # some file systems have no locks
            if sys.platform == "win32":
                import msvcrt

                name = f"rewriter-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}.lock"
                lock = stack.enter_context(Path(tempfile.gettempdir(), name).open("ab"))
                msvcrt.locking(lock.fileno(), msvcrt.LK_LOCK, 1)
            else:
                import fcntl

                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _replace(files: Sequence[Path], destination: Path, source: Source) -> None:
    *data, model = files
    earlier = [it for it in destination.parent.glob("*.data") if _has_a_name_of_ours(it, destination)]
    replaced = destination.read_bytes() if earlier and destination.exists() else b""
    earlier = [file for file in earlier if os.fsencode(file.name) in replaced]
    if destination.exists():
        model.chmod(destination.stat().st_mode)
    interim = None
    for file in data:
        if _holds_other_bytes(place := destination.with_name(file.name), file):
            interim = _publish_under_another_name(file, model, destination)
        os.replace(file, place)
    os.replace(model, destination)
    if interim:
        interim.unlink()
    kept = {*_needed_by_the_input(source, destination), *(destination.with_name(file.name) for file in data)}
    for file in earlier:
        with suppress(OSError):
            if file not in kept and not _may_be_needed(file):
                file.unlink()


def _publish_under_another_name(data: Path, model: Path, destination: Path) -> Path:
    """Two files cannot be replaced in one step, and the old model must never read the new weights.

    So the output first becomes the new model with a copy of its data file, which is returned.
    """
    copy, interim = data.with_name(data_name(destination, secrets.token_hex(6))), model.with_suffix(".interim")
    shutil.copyfile(data, copy)
    proto = onnx.ModelProto.FromString(model.read_bytes())
    for entry in _locations(proto):
        entry.value = copy.name
    interim.write_bytes(proto.SerializeToString())
    shutil.copymode(model, interim)
    os.replace(copy, published := destination.with_name(copy.name))
    os.replace(interim, destination)
    return published


def _has_a_name_of_ours(data: Path, destination: Path) -> bool:
    match = re.search(r"\.([0-9a-f]{12})\.data$", data.name)
    return match is not None and data.name == data_name(destination, match[1])


def _holds_other_bytes(place: Path, staged: Path) -> bool:
    return os.path.lexists(place) and not (place.is_file() and filecmp.cmp(place, staged, shallow=False))


def _locations(model: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    return [entry for tensor in model.graph.initializer for entry in tensor.external_data if entry.key == "location"]


def _reads_from(model: Path, data: Path) -> bool:
    try:
        return data.is_file() and any(Path(it.value) == Path(data.name) for it in _locations(formats.read(model, "")))
    except InputError:
        return False


def _may_be_a_model(file: Path) -> bool:
    return formats.starts_as_binary(file) or formats.text_format(file) not in (None, "json")


def _neighbours(data: Path) -> list[Path]:
    files = (it for it in data.parent.iterdir() if it != data and it.suffix != ".data")
    return [file for file in files if file.is_file() and file.stat().st_size]


def _may_be_needed(data: Path) -> bool:
    """Whether another file in the folder names this one, as a copy of the replaced model does."""
    others = _neighbours(data)
    return sum(file.stat().st_size for file in others) > _SEARCHED_BYTES or _named_by(data, others) is not None


def _named_by(data: Path, files: Sequence[Path]) -> Path | None:
    for file in files:
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if content.find(os.fsencode(data.name)) >= 0:
                return file
    return None
