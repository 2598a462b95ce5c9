"""The nodes and values of the graph under construction.

It is built beside the original, which is an onnx-ir graph, so a failed attempt is simply dropped and the original never
changes. Throughout the package `ir.Node` and `ir.Value` are the original's, and `Node` and `Value` are the new graph's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = int | str  # equal names are equal sizes; see Symbols
Shape: TypeAlias = tuple[Dim, ...]

RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


@dataclass(slots=True, eq=False)
class Value:
    """A tensor or other value, with what is known about it before the model runs. None means unknown."""

    dtype: DType | None = None
    shape: Shape | None = None
    array: Array | None = None  # its content, if that is constant
    weight: ir.TensorProtocol | None = None  # a constant that has not been read
    sizes: Array | None = None  # the elements of a small integer tensor, each a Dim or None
    other_type: onnx.TypeProto | None = None  # a sequence, map or optional
    producer: Node | None = None
    origin: ir.Value | None = None  # the original's value whose name it carries

    @property
    def is_constant(self) -> bool:
        return self.array is not None or self.weight is not None

    @property
    def is_stored(self) -> bool:
        """Whether it is a constant in the file, and not just computed from constants."""
        return self.is_constant and (self.producer is None or self.producer.op_type == "Constant")

    @property
    def count(self) -> int | None:
        """The number of elements, if it is static."""
        if self.shape is None:
            return None
        static = [dim for dim in self.shape if isinstance(dim, int)]
        return math.prod(static) if len(static) == len(self.shape) else None

    def constant(self, at_most: float = math.inf) -> Array | None:
        if self.array is not None:
            return self.array if self.array.size <= at_most else None
        if self.weight is not None and self.weight.size <= at_most:
            return self.weight.numpy()
        return None


@dataclass(slots=True, eq=False)
class Node:
    """Either a copy of the original's node `source`, if `kept`, or a part of its replacement."""

    op_type: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: list[Value]
    source: ir.Node
    kept: bool = False
    schema: onnx.defs.OpSchema | None = None  # of a node that is not kept; it gives the types of the attributes

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.producer = self

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]


@dataclass(slots=True, eq=False)
class Graph:
    """A graph or subgraph. `source` is None for one that a rule made."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    source: ir.Graph | None = None


def constant_value(array: Array) -> Value:
    return Value(array.dtype, array.shape, array)


def stored_value(tensor: ir.TensorProtocol, origin: ir.Value | None = None) -> Value:
    """Only a small tensor is read at once."""
    small = tensor.size <= 64 and tensor.dtype != ir.DataType.STRING
    return Value(
        tensor.dtype.numpy(), tuple(tensor.shape.numpy()), tensor.numpy() if small else None, tensor, origin=origin
    )


def shown(dim: Dim) -> Dim | None:
    """A size as the user knows it: a number, their own name for it, or nothing."""
    return dim if isinstance(dim, int) else dim.rpartition("#")[0] or None


def sharper(shape: Shape | None, other: Shape | None) -> Shape | None:
    """`shape`, with what `other` knows of the sizes that have only a made-up name."""
    if shape is None or other is None:
        return other if shape is None else shape
    return tuple(b if shown(a) is None and shown(b) is not None else a for a, b in zip(shape, other))


def onnx_type(dtype: DType) -> ir.DataType:
    return ir.DataType.from_numpy(dtype)


def type_proto(value: Value) -> onnx.TypeProto:
    if value.dtype is None:
        return value.other_type or onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx_type(value.dtype), value.shape)


def declared_dim(dim: int | ir.SymbolicDim) -> int | str | None:
    """A size as a file declares it. Tools write `-1`, `?` or `None` for any unknown size, so these name nothing."""
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    name = dim.value or ""
    return None if name in ("", "-1", "None", "unk", "N/A") or name.startswith("?") else name


def is_stored_tensor(value: object) -> TypeGuard[ir.TensorProtocol]:
    """`isinstance` with the protocol itself takes a hundred times as long."""
    return hasattr(value, "metadata_props") and hasattr(value, "tobytes")


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def describe(value: Value) -> str:
    """For instance `float32[batch,3,?]`."""
    if value.dtype is None:
        return "?"
    if value.shape is None:
        return f"{value.dtype.name}[...]"
    return f"{value.dtype.name}[{','.join('?' if (it := shown(dim)) is None else str(it) for dim in value.shape)}]"
