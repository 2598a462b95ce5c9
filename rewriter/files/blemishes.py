"""Mends in a ModelProto what ONNX Runtime overlooks, but ONNX's checker or Python would not take."""

import copy
from collections import Counter
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from ..errors import InputError


def mended(proto: onnx.ModelProto, shown: str, in_place: bool) -> tuple[onnx.ModelProto, list[str]]:
    """The model, and a note on each kind of blemish that it had."""
    if next(_blemishes(proto), None) is None:
        return proto, []
    proto = proto if in_place else copy.deepcopy(proto)
    escaped, repeated = [], []
    for message, name in list(_blemishes(proto)):
        if name == "initializer":
            repeated += _drop_repeats(message, shown)
        else:
            escaped += _escape(message, name)
    notes = [f"the initializer {name} was stored more than once; one copy is kept" for name in repeated[:1]]
    notes += [f"text that is not UTF-8 now has escapes for those bytes, as in {text[:60]}" for text in escaped[:1]]
    return proto, notes


def _blemishes(message: Any) -> Iterator[tuple[Any, str]]:
    """Each message and field that has one, inner ones first. Protobuf hands over text that is not UTF-8 as bytes."""
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        yield from ((message, name) for name in ("name", "doc_string") if isinstance(getattr(message, name), bytes))
        return
    for field, value in message.ListFields():
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for inner in _items(value):
                yield from _blemishes(inner)
            if field.name == "initializer" and len({tensor.name for tensor in value}) < len(value):
                yield message, field.name
        elif field.type == FieldDescriptor.TYPE_STRING and bytes in map(type, _items(value)):
            yield message, field.name


def _items(value: Any) -> Any:
    return (value,) if isinstance(value, Message | str | bytes) else value


def _escape(message: Any, name: str) -> list[str]:
    value = getattr(message, name)
    if isinstance(value, bytes):
        setattr(message, name, value.decode(errors="backslashreplace"))
        return [getattr(message, name)]
    texts = {i: item.decode(errors="backslashreplace") for i, item in enumerate(value) if isinstance(item, bytes)}
    for position, text in texts.items():
        value[position] = text
    return list(texts.values())


def _drop_repeats(graph: onnx.GraphProto, shown: str) -> list[str]:
    """Of two that differ, ONNX Runtime takes the last if they are small and the first if they are large."""
    counts = Counter(tensor.name for tensor in graph.initializer)
    last: dict[str, onnx.TensorProto] = {}
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        if counts[tensor.name] > 1 and (kept := last.setdefault(tensor.name, tensor)) is not tensor:
            if kept != tensor:
                raise InputError(
                    f"{shown} has two different initializers named {tensor.name}, and runtimes disagree on which "
                    "counts; remove or rename one"
                )
            del graph.initializer[position]
    return list(last)
