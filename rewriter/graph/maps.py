"""onnx-ir has no map type, which ZipMap gives and DictVectorizer takes. Inside it, such a type travels as metadata."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

_KEY = "rewriter.type"


def _declarations(graph: onnx.GraphProto) -> Iterator[onnx.ValueInfoProto]:
    for infos in (graph.input, graph.output, graph.value_info):
        yield from infos


def _holds_a_map(proto: onnx.TypeProto) -> bool:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _holds_a_map(getattr(proto, kind).elem_type)
    return proto.HasField("map_type")


def has_maps(graph: onnx.GraphProto) -> bool:
    return any(_holds_a_map(info.type) for info in _declarations(graph))


def hide_maps(graph: onnx.GraphProto) -> None:
    for info in _declarations(graph):
        if _holds_a_map(info.type):
            info.metadata_props.add(key=_KEY, value=info.type.SerializeToString().hex())
            info.ClearField("type")


def hidden_type(value: ir.Value) -> onnx.TypeProto | None:
    text = value.metadata_props.get(_KEY)
    return None if text is None else onnx.TypeProto.FromString(bytes.fromhex(text))


def restore_maps(graph: onnx.GraphProto) -> None:
    for info in _declarations(graph):
        for entry in [it for it in info.metadata_props if it.key == _KEY]:
            info.type.ParseFromString(bytes.fromhex(entry.value))
            info.metadata_props.remove(entry)
