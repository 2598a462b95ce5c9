"""A model with its weights held aside, so that no pass has to copy or read them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .maps import hide_maps, restore_maps
from .nodes import Array

_BULK = frozenset({"graph", "functions", "opset_import", "node", "initializer", "input", "output", "value_info"})


@dataclass(frozen=True)
class Draft:
    """`skeleton` has no initializers in its main graph. `weights` holds them, sparse ones too."""

    skeleton: onnx.ModelProto
    weights: dict[str, ir.TensorProtocol]

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.skeleton.opset_import if not entry.domain), 0)

    @property
    def nbytes(self) -> int:
        return self.skeleton.ByteSize() + sum(tensor.nbytes for tensor in self.weights.values())

    @property
    def dense_weights(self) -> dict[str, ir.TensorProtocol]:
        sparse = {tensor.values.name for tensor in self.skeleton.graph.sparse_initializer}
        return {name: tensor for name, tensor in self.weights.items() if name not in sparse}

    def to_proto(self) -> onnx.ModelProto:
        proto = onnx.ModelProto()
        proto.CopyFrom(self.skeleton)
        proto.graph.initializer.extend(inline_proto(*item) for item in self.dense_weights.items())
        return proto

    def to_ir(self) -> ir.Model:
        """A fresh model that shares only the weights."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.skeleton)
        del proto.graph.sparse_initializer[:]
        proto.graph.initializer.extend(header_proto(*item) for item in self.weights.items())
        hide_maps(proto.graph)
        model = ir.serde.deserialize_model(proto)
        for name, tensor in self.weights.items():
            model.graph.initializers[name].const_value = tensor
        return model


def draft_of(model: ir.Model) -> Draft:
    """Takes the weights out of `model`."""
    weights = {name: it.const_value for name, it in model.graph.initializers.items() if it.const_value is not None}
    model.graph.initializers.clear()
    skeleton = ir.serde.serialize_model(model)
    restore_maps(skeleton.graph)
    return Draft(skeleton, weights)


def header_proto(name: str, tensor: ir.TensorProtocol) -> onnx.TensorProto:
    """Everything about a tensor except its data."""
    proto = onnx.TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape.numpy())
    if tensor.doc_string:
        proto.doc_string = tensor.doc_string
    for key, value in tensor.metadata_props.items():
        proto.metadata_props.add(key=key, value=value)
    return proto


def inline_proto(name: str, tensor: ir.TensorProtocol) -> onnx.TensorProto:
    proto = header_proto(name, tensor)
    if tensor.dtype == ir.DataType.STRING:
        proto.string_data.extend(ir.serde.serialize_tensor(tensor).string_data)
    else:
        proto.raw_data = bytes_of(tensor)
    return proto


def bytes_of(tensor: ir.TensorProtocol) -> bytes:
    """A tensor on disk is read and let go: onnx-ir would keep the whole file mapped."""
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor.tobytes()
    with open(tensor.path, "rb") as file:
        file.seek(tensor.offset or 0)
        return file.read(tensor.nbytes)


def array_of(tensor: ir.TensorProtocol) -> Array:
    if isinstance(tensor, ir.ExternalTensor):
        return (
            onnx.numpy_helper.to_array(inline_proto("", tensor))
            if tensor.dtype.bitwidth < 8
            else np.frombuffer(bytes_of(tensor), tensor.dtype.numpy()).reshape(tensor.shape.numpy())
        )
    array = tensor.numpy()
    return (
        np.char.decode(array.astype(bytes), errors="replace").astype(object)
        if tensor.dtype == ir.DataType.STRING
        else array
    )


def mapped(tensor: ir.TensorProtocol) -> Array:
    """As `array_of`, but only the parts of a file that are used are read, and only while the array lives."""
    if isinstance(tensor, ir.ExternalTensor) and tensor.dtype.bitwidth >= 8 and tensor.size:
        return np.asarray(np.memmap(tensor.path, tensor.dtype.numpy(), "r", tensor.offset or 0, tensor.shape.numpy()))
    return array_of(tensor)


def shell_of(proto: onnx.ModelProto) -> onnx.ModelProto:
    """What a rewrite carries over unread: metadata, sparse initializers, annotations."""

    def fields(message: Any) -> dict[str, Any]:
        return {field.name: value for field, value in message.ListFields() if field.name not in _BULK}

    return onnx.ModelProto(**fields(proto), graph=onnx.GraphProto(**fields(proto.graph)))
