"""A file in, a ModelProto out: ONNX's binary and text formats are read, and any other is named."""

import re
import warnings
import zipfile
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from .. import limits
from ..errors import InputError, first_line

_HEAD = 512
_CHECKPOINT = (
    "looks like a PyTorch checkpoint, not an ONNX model. Load it into its model class in Python and call "
    'rewriter.export(model, args, "model.onnx"), or torch.onnx.export'
)
_FIRST = "convert it to ONNX first"
# By how the file starts.
_OTHER_FORMATS = {
    rb"\x80[\x02-\x05]": f"is a pickle and {_CHECKPOINT}",
    rb"version https://git-lfs": "is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`",
    rb"....ORTM": "is in ONNX Runtime's own .ort format, not ONNX; pass the .onnx file that it was made from",
    rb"\x1f\x8b": "is compressed with gzip; unpack it first, with `gunzip` or `tar xf`",
    rb"BZh[1-9]": "is compressed with bzip2; unpack it first",
    rb"\xfd7zXZ": "is compressed with xz; unpack it first",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd; unpack it first",
    rb"[^\x08].{256}ustar": "is a tar archive; unpack it first, with `tar xf`",
    rb"(?i)\s*<(!doctype|html)": "is a web page, not the model; download the raw file instead",
    rb"....TFL3": f"is a TensorFlow Lite model; {_FIRST}",
    rb"\x89HDF": f"is an HDF5 file, such as Keras writes; {_FIRST}",
    rb"GGUF": f"is a GGUF model; {_FIRST}",
    rb'....\0\0\0\0\{"': "is a safetensors file, which holds weights but no graph; export its model to ONNX first",
}


def text_format(path: Path) -> str | None:
    """The text format that `onnx.load` expects of a file of this name."""
    name = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def starts_as_binary(path: Path) -> bool:
    """A binary model starts with the tag of its IR version, which no text does."""
    with path.open("rb") as file:
        return file.read(1) == b"\x08"


def is_text(path: Path) -> bool:
    return text_format(path) is not None and not starts_as_binary(path)


def read(path: Path, shown: str) -> onnx.ModelProto:
    """Without the external data."""
    try:
        if not path.is_file():
            raise InputError(f"{shown} {'is not a file' if path.exists() else 'does not exist'}")
        if what := _other_format(path):
            raise InputError(f"{shown} {what}")
        if path.stat().st_size > limits.PROTOBUF_BYTES:
            raise InputError(f"{shown} is above 2 GB, which no ONNX file can be; save its weights as external data")
        return _from_text(path, shown) if is_text(path) else onnx.ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise InputError(f"{shown} cannot be read: {error.strerror}") from None
    except DecodeError:
        raise InputError(
            f"{shown} is not a whole ONNX model: it is truncated, in another format, or has subgraphs nested beyond "
            f"the limit of {limits.SUBGRAPH_DEPTH}. Export or download it again; a model in text needs the ending "
            ".onnxtxt, .textproto or .json"
        ) from None


def _other_format(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if not head:
        return "is empty; export or download it again"
    if head.startswith(b"PK\x03\x04"):
        return _archive(path)
    return next((what for start, what in _OTHER_FORMATS.items() if re.match(start, head, re.DOTALL)), None)


def _archive(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return "is a damaged or truncated zip archive; download it again"
    if models := [name for name in names if name.lower().endswith(".onnx")]:
        return f"is a zip archive; unzip it and pass {models[0]}"
    if any(name.endswith(".pkl") for name in names):
        return f"is a zip archive and {_CHECKPOINT}"
    return "is a zip archive without an .onnx file"


def _from_text(path: Path, shown: str) -> onnx.ModelProto:
    kind = str(text_format(path))
    try:
        with warnings.catch_warnings(action="ignore"):  # that onnxtxt is experimental
            return onnx.load_model_from_string(path.read_text("utf-8-sig"), kind)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # each parser has its own types
        raise InputError(f"{shown} is no ONNX model in the {kind} format, as UTF-8: {first_line(error)}") from None
