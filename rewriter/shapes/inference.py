"""Takes one node and what is known of its inputs, and gives the types, shapes and small contents of its outputs.

ONNX's own inference answers first, cached by signature. `output_shapes` adds dynamic sizes, and `folding` constants.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import first_line
from ..graph.attributes import attribute_for, frozen
from ..graph.maps import hidden_type
from ..graph.nodes import Array, Dim, DType, Shape, Value, declared_dim, type_proto
from ..opsets.versions import inferring_schema
from .folding import FOLDABLE, fold, is_quantized_weight
from .output_shapes import sharpen
from .propagation import Inferred
from .symbols import Symbols

_SHAPE_DATA = 64  # elements of a constant that ONNX's inference gets to read
_FLOAT_DATA = frozenset({"OneHot", "Range", "Resize", "Upsample"})
_FILLS = frozenset({"ConstantOfShape", "Expand", "Tile"})  # cheap to compute, costly to store


class Invalid(Exception):
    """A node that ONNX's schema or inference rejects."""


class _Type(NamedTuple):
    """What ONNX's inference says of one output."""

    dtype: DType | None = None
    dims: list[Dim | None] | None = None
    other_type: onnx.TypeProto | None = None  # of what is no tensor


def _read(proto: onnx.TypeProto | None, names: set[object]) -> _Type:
    """`names` are those of the inputs' sizes. One that ONNX made up counts as unknown."""
    if proto is None or not proto.WhichOneof("value"):
        return _Type()
    if not proto.HasField("tensor_type"):
        return _Type(other_type=proto)
    tensor = proto.tensor_type
    dtype = ir.DataType(tensor.elem_type).numpy() if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return _Type(dtype)
    return _Type(dtype, [_read_dim(dim, names) for dim in tensor.shape.dim])


def _read_dim(dim: onnx.TensorShapeProto.Dimension, names: set[object]) -> Dim | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return dim.dim_param if dim.dim_param in names else None


def _names(inputs: Sequence[Value | None]) -> set[object]:
    return {dim for value in inputs if value for dim in value.shape or ()}


class Inference:
    def __init__(self) -> None:
        self.symbols = Symbols()
        self._declared: dict[str, str] = {}
        self._answers: dict[object, list[_Type]] = {}

    def outputs(
        self,
        schema: onnx.defs.OpSchema,
        inputs: Sequence[Value | None],
        attributes: dict[str, Any],
        count: int,
        fold_up_to: int,
    ) -> list[Value]:
        op_type = schema.name
        if any(value and value.dtype is None and value.other_type is None for value in inputs):
            return [Value() for _ in range(count)]
        data = [self._data(op_type, value) for value in inputs]
        key = (
            op_type,
            schema.since_version,
            count,
            frozen(attributes),
            *(
                value and (value.dtype, value.shape, None if array is None else array.tobytes(), str(value.other_type))
                for value, array in zip(inputs, data)
            ),
        )
        if key not in self._answers:
            self._answers[key] = self._ask_onnx(inferring_schema(schema), inputs, data, attributes, count)
        outputs = [self._value(*answer) for answer in self._answers[key]]
        sharpen(Inferred(self.symbols, schema, inputs, attributes, outputs))
        if count == 1 and outputs[0].array is None:
            outputs[0].array = self._folded(op_type, inputs, attributes, outputs[0], fold_up_to)
        return outputs

    def call_outputs(self, call: ir.Node, inputs: Sequence[Value | None], model: ir.Model) -> list[Value]:
        """The outputs of a call to one of the model's own functions."""
        node = ir.serde.serialize_node(call)
        given = {name: new for name, new in zip(node.input, inputs) if new}
        graph = onnx.helper.make_graph(
            [node],
            "call",
            [onnx.helper.make_value_info(name, type_proto(new)) for name, new in given.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        proto = onnx.helper.make_model(
            graph,
            opset_imports=[onnx.helper.make_opsetid(*item) for item in model.opset_imports.items()],
            functions=[ir.serde.serialize_function(function) for function in model.functions.values()],
        )
        found = {info.name: info.type for info in onnx.shape_inference.infer_shapes(proto).graph.output}
        return [self._value(*_read(found.get(value.name or ""), _names(inputs))) for value in call.outputs]

    def declared(self, value: ir.Value, keep_sizes: bool) -> Value:
        """What the file says about a value. Only the sizes of the model's inputs can be trusted."""
        if (hidden := hidden_type(value)) is not None:
            return Value(other_type=hidden)
        if value.type is not None and not isinstance(value.type, ir.TensorType):
            return Value(other_type=ir.serde.serialize_value(value).type)
        dims: list[Any] | None = None
        if value.shape is not None:
            dims = [declared_dim(dim) if keep_sizes else None for dim in value.shape]
            dims = [self.symbols.fresh(dim) if isinstance(dim, str) else dim for dim in dims]
        return self._value(value.dtype.numpy() if value.dtype else None, dims, None)

    def as_we_declared(self, value: ir.Value) -> Shape | None:
        """Inside a file that we wrote, equal names are equal sizes."""
        if value.shape is None:
            return None
        dims = [declared_dim(dim) for dim in value.shape]
        for name in (dim for dim in dims if isinstance(dim, str) and dim not in self._declared):
            self._declared[name] = self.symbols.fresh(name)
        return self._value(None, [self._declared[dim] if isinstance(dim, str) else dim for dim in dims], None).shape

    def _value(self, dtype: Any, dims: Any, other_type: Any) -> Value:
        shape = None if dims is None else tuple(self.symbols.fresh() if dim is None else dim for dim in dims)
        return Value(dtype, shape, other_type=other_type)

    @staticmethod
    def _data(op_type: str, value: Value | None) -> Array | None:
        """The elements of an input that may decide a shape."""
        if value is None or value.dtype is None or not (value.dtype.kind == "i" or op_type in _FLOAT_DATA):
            return None
        return value.constant(_SHAPE_DATA)

    @staticmethod
    def _ask_onnx(
        schema: onnx.defs.OpSchema,
        inputs: Sequence[Value | None],
        data: Sequence[Array | None],
        attributes: dict[str, Any],
        count: int,
    ) -> list[_Type]:
        names = [f"x{i}" if value else "" for i, value in enumerate(inputs)]
        node = onnx.NodeProto(
            op_type=schema.name, domain=schema.domain, input=names, output=[f"y{i}" for i in range(count)]
        )
        try:
            node.attribute.extend(
                ir.serde.serialize_attribute(attribute_for(schema, *item)) for item in attributes.items()
            )
            found = onnx.shape_inference.infer_node_outputs(
                schema,
                node,
                {name: type_proto(value) for name, value in zip(names, inputs) if value},
                {name: onnx.numpy_helper.from_array(array) for name, array in zip(names, data) if array is not None},
                opset_imports=[onnx.helper.make_opsetid(schema.domain, schema.since_version)],
            )
            return [_read(found.get(name), _names(inputs)) for name in node.output]
        except Exception as error:  # the binding raises whatever the C++ code threw
            raise Invalid(f"{schema.name}: {first_line(error)}") from None

    @staticmethod
    def _folded(
        op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], output: Value, limit: int
    ) -> Array | None:
        count = output.count
        if output.dtype is None or count is None:
            return None
        if count == 0:
            return np.empty([int(dim) for dim in output.shape or ()], output.dtype)
        if op_type not in FOLDABLE or not all(value is None or value.is_constant for value in inputs):
            return None
        if op_type == "Cast" and inputs[0] and is_quantized_weight(inputs[0].dtype, count):
            return None
        if count > (math.isqrt(limit) if op_type in _FILLS else limit):
            return None
        arrays = [value.constant(limit) if value else None for value in inputs]
        if any(value and array is None for value, array in zip(inputs, arrays)):
            return None
        result = fold(op_type, arrays, attributes)
        return None if result is None or result.shape != output.shape else result.astype(output.dtype, copy=False)
