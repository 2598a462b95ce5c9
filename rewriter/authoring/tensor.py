"""`Tensor`, the value that a rule computes with. Each method emits ONNX nodes through the builder."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..errors import Unsupported
from ..graph.matching import Tree, matches, number, orders
from ..graph.nodes import Array as Array
from ..graph.nodes import Dim, Shape, Value, describe, is_float, shown
from ..graph.nodes import DType as DType
from ..graph.pools import overlap_behind
from ..graph.ranges import Range, may_be_flat
from ..opsets.versions import has_negative_indices
from ..reasons import NeedsStaticSize
from .surroundings import Surroundings

_END = 2**63 - 1
_SMALL = 2**16  # elements
Axes: TypeAlias = int | Sequence[int] | None


class Builder(Protocol):
    """What a tensor and the binding of arguments need of `Op`, which is built on them."""

    @property
    def opset(self) -> int: ...
    def __getattr__(self, op_type: str) -> Callable[..., Tensor]: ...
    def several(self, count: int, op_type: str, /, *inputs: Any, **attributes: Any) -> list[Tensor]: ...
    def allows(self, op_type: str) -> bool: ...
    def _around(self) -> Surroundings: ...
    def _elements(self, x: Tensor) -> list[Any]: ...
    def _emit(self, count: int, op_type: str, inputs: list[Any], attributes: dict[str, Any]) -> list[Tensor]: ...
    def _producer_of(self, x: Tensor, op_types: Sequence[str]) -> Producer | None: ...
    def _range_of(self, x: Tensor) -> Range: ...
    def _shape_of(self, sizes: Sequence[Size]) -> Shape: ...
    def _size_of(self, x: Tensor, axis: int) -> Size: ...


@dataclass(frozen=True)
class Producer:
    """A node, spelled as a rule would emit it."""

    op_type: str
    inputs: list[Tensor | None]
    attributes: dict[str, Any]
    outputs: list[Tensor]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def orders(self) -> list[tuple[Tensor, Tensor]]:
        """The two operands, and the other way round if that is the same."""
        return orders(self.op_type, [x for x in self.inputs if x is not None])

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def __getitem__(self, position: int) -> Tensor:
        """An input that has to be there."""
        if position >= len(self.inputs) or (x := self.inputs[position]) is None:
            raise Unsupported(f"the {self.op_type} has no input {position}")
        return x

    def ints(self, position: int) -> list[int] | None:
        """An input such as axes or pads, if it is there and constant."""
        array = self[position].small_constant if self.has(position) else None
        return None if array is None else array.ravel().tolist()

    def again(self, *inputs: Tensor | None) -> Tensor:
        """The same node, with these in place of its first inputs."""
        return self.output.op.several(1, self.op_type, *inputs, *self.inputs[len(inputs) :], **self.attributes)[0]


class Tensor:
    """A symbolic tensor. Operators broadcast, and a Python number takes the tensor's type; types never mix."""

    __slots__ = ("_value", "op")
    __array_ufunc__ = None  # `array * tensor` comes here

    def __init__(self, op: Builder, value: Value) -> None:
        self.op, self._value = op, value

    def __repr__(self) -> str:
        return f"Tensor({describe(self._value)})"

    def __eq__(self, other: object) -> bool:
        """True for the very same value. `op.Equal` compares elements."""
        return isinstance(other, Tensor) and self._value is other._value

    def __hash__(self) -> int:
        return id(self._value)

    def __bool__(self) -> bool:
        if (value := self.constant) is None:
            raise Unsupported("it depends on a size or value that is known only at run time")
        return bool(value)

    # What is known now

    @property
    def dtype(self) -> DType:
        if self._value.dtype is None:
            raise Unsupported("the type of an input is unknown")
        return self._value.dtype

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def shape(self) -> Shape:
        """An int for each static size, a name for each dynamic one. Equal names are equal sizes."""
        if self._value.shape is None:
            raise Unsupported(
                "the rank of an input is unknown: a model's input lacks one, or a dynamic axis was squeezed"
            )
        return self._value.shape

    @property
    def declared_shape(self) -> tuple[Dim | None, ...]:
        """With the user's own name for a dynamic size, or None. Sizes of one such name may still differ."""
        return tuple(map(shown, self.shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> Array | None:
        return self._value.constant()

    @property
    def small_constant(self) -> Array | None:
        """Unlike `constant`, this is None for a weight that would take long to read."""
        return self._value.constant(_SMALL)

    @property
    def number(self) -> float | None:
        """Its one element, if that is constant."""
        return number(self._value)

    @property
    def is_constant(self) -> bool:
        """Unlike `constant`, this reads no weight."""
        return self._value.is_constant

    @property
    def range(self) -> Range:
        """`low` and `high` hold every element on any input, NaN aside. `peak` and `least` bound the magnitudes."""
        return self.op._range_of(self)

    @property
    def may_be_flat(self) -> bool:
        """Whether a blank input can make all its elements equal."""
        return may_be_flat(self._value)

    @property
    def overlap(self) -> list[int] | None:
        """Of a MaxPool's indices: on each spatial axis, how many later windows may name the same element."""
        return overlap_behind(self._value)

    @property
    def stored(self) -> Tensor | None:
        """The weight that this is, or is only a Reshape of."""
        producer = self._value.producer
        value = producer.inputs[0] if producer and producer.op_type == "Reshape" else self._value
        return Tensor(self.op, value) if value and value.is_constant else None

    def repacked(
        self, shape: Sequence[Dim], dtype: DTypeLike, function: Callable[..., Array], *how: Hashable
    ) -> Tensor:
        """The weight `function(self.constant, *how)`. It is computed only while the file is written or checked."""
        if not self.is_constant:
            raise Unsupported("it needs a weight that is stored in the file")
        return self.op._repacked(self, tuple(shape), np.dtype(dtype), function, *how)

    def axis(self, dim: int) -> int:
        """`dim` counted from the front. As in PyTorch, a scalar accepts 0 and -1."""
        rank = max(self.rank, 1)
        if not -rank <= dim < rank:
            raise Unsupported(f"dimension {dim} is out of range for rank {self.rank}")
        return dim % rank

    def static(self, dim: int) -> int:
        """A size that the rule cannot do without."""
        size = self.shape[dim]
        if isinstance(size, str):
            raise NeedsStaticSize(
                f"it needs a static size on axis {self.axis(dim)} of its {describe(self._value)} input"
            )
        return size

    def size(self, dim: int) -> Size:
        size = self.shape[dim]
        return size if isinstance(size, int) else self.op._size_of(self, self.axis(dim))

    @property
    def sizes(self) -> list[Size]:
        return [self.size(dim) for dim in range(self.rank)]

    @property
    def numel(self) -> Size:
        return math.prod(self.sizes)

    def constant_sizes_for(self, shape: Shape) -> list[int] | None:
        """A constant with which Reshape gives it this shape, if there is one."""
        return as_constant(shape, self.shape)

    # Its surroundings, which only a rule with a `scope` may look at

    def made_by(self, *op_types: str) -> Producer | None:
        """The node whose first result it is, if that is one of these. Or else any standard one with a single result."""
        return self.op._producer_of(self, op_types)

    @property
    def is_shared(self) -> bool:
        """Whether other nodes read it too, so that going around it would save nothing."""
        return self.op._around().readers[self._value] > 1

    def only_from(self, *op_types: str) -> Producer | None:
        return None if self.is_shared else self.made_by(*op_types)

    def matches(self, tree: Tree) -> dict[str, Tensor] | None:
        """The tensors that the tree names, if the nodes that make this one have its form."""
        self.op._around()
        for bound in matches(tree, self._value, {}):
            return {name: Tensor(self.op, value) for name, value in bound.items()}
        return None

    def changed(self, function: Callable[[Array], Array]) -> Tensor:
        """This weight with other values. The rule declines if the file would have to hold both."""
        return Tensor(self.op, self.op._around().derived(self._value, self.shape, function))

    def inspected(self, function: Callable[[Array], Any]) -> Any:
        """What `function` finds in this weight, which is read only once for it."""
        return self.op._around().inspected(self._value, function)

    # Type and layout

    def cast(self, dtype: DTypeLike) -> Tensor:
        return self.op._cast(self, np.dtype(dtype))

    def reshape(self, sizes: Sequence[Size]) -> Tensor:
        """One size may be -1. A 0 means an empty axis."""
        return self.op._reshape(self, sizes)

    def flatten(self, first: int = 0, last: int = -1) -> Tensor:
        sizes, first, last = self.sizes, self.axis(first), self.axis(last)
        merged = math.prod(sizes[first : last + 1])
        return self.reshape([*sizes[:first], merged, *sizes[last + 1 :]])

    def unflatten(self, dim: int, sizes: Sequence[Size]) -> Tensor:
        return self.reshape([*self.sizes[: self.axis(dim)], *sizes, *self.sizes[self.axis(dim) + 1 :]])

    def unsqueeze(self, *dims: int) -> Tensor:
        """`dims` count in the result."""
        return self.op.Unsqueeze(self, sorted(dim % (self.rank + len(dims)) for dim in dims)) if dims else self

    def squeeze(self, *dims: int) -> Tensor:
        return self.op.Squeeze(self, sorted(map(self.axis, dims))) if dims else self

    def permute(self, dims: Sequence[int]) -> Tensor:
        order = [self.axis(dim) for dim in dims]
        return self if order == sorted(order) else self.op.Transpose(self, perm=order)

    def transpose(self, a: int = -2, b: int = -1) -> Tensor:
        swap = {self.axis(a): self.axis(b), self.axis(b): self.axis(a)}
        return self.permute([swap.get(dim, dim) for dim in range(self.rank)])

    def movedim(self, source: int, destination: int) -> Tensor:
        order = [dim for dim in range(self.rank) if dim != self.axis(source)]
        order.insert(self.axis(destination), source)
        return self.permute(order)

    def expand(self, sizes: Sequence[Size]) -> Tensor:
        """Broadcasts to exactly `sizes`."""
        shape = self.op._shape_of(sizes)
        return self if shape == self.shape else self.op._shaped(self.op.Expand(self, list(sizes)), shape)

    def slice(self, dim: int, start: Size | None = None, end: Size | None = None, step: Size = 1) -> Tensor:
        """As a Python slice along one axis."""
        if step == 1 and start in (None, 0) and (end is None or end == self.size(dim)):
            return self
        backwards = isinstance(step, int) and step < 0
        start = (-1 if backwards else 0) if start is None else start
        end = (-_END if backwards else _END) if end is None else end
        return self.op.Slice(self, [start], [end], [self.axis(dim)], None if step == 1 else [step])

    def take(self, dim: int, index: Size | Sequence[int] | Array) -> Tensor:
        """Gathers along one axis, which the shape of `index` replaces."""
        if (
            isinstance(index, int)
            and index < 0
            and (isinstance(self.shape[dim], int) or not has_negative_indices(self.op.opset))
        ):
            index = self.size(dim) + index
        return self.op.Gather(self, index, axis=self.axis(dim))

    def pad(self, pads: Mapping[int, tuple[Size, Size]], value: float | Tensor = 0) -> Tensor:
        """`pads` maps an axis to what is added before and after."""
        by_axis = {self.axis(dim): pair for dim, pair in pads.items()}
        amounts = [by_axis.get(dim, (0, 0))[side] for side in (0, 1) for dim in range(self.rank)]
        if all(amount == 0 for amount in amounts):
            return self
        return self.op.Pad(self, amounts, None if value == 0 else value)

    def __getitem__(self, index: Any) -> Tensor:
        """Basic indexing: sizes, slices, None and one ellipsis."""
        items = list(index) if isinstance(index, tuple) else [index]
        spare = self.rank - sum(item is not None and item is not ... for item in items)
        result, dim, new = self, 0, list[int]()
        for item in items:
            if item is None:
                new.append(dim + len(new))
            elif item is ...:
                dim += spare
            elif isinstance(item, slice):
                result = result.slice(dim, item.start, item.stop, 1 if item.step is None else item.step)
                dim += 1
            else:
                result = result.take(dim, item)
        return result.unsqueeze(*new)

    def __iter__(self) -> Any:
        return (self[i] for i in range(self.static(0)))

    # Reductions. None means every axis, and an empty list none.

    def reduce(self, op_type: str, dims: Axes = None, keepdim: bool = False) -> Tensor:
        listed = range(self.rank) if dims is None else [dims] if isinstance(dims, int) else dims
        axes = sorted(map(self.axis, listed))
        if not axes or not self.rank:
            return self.unsqueeze(0).reduce(op_type, 0) if op_type.startswith(("ReduceL", "ReduceSumS")) else self
        reduced: Tensor = getattr(self.op, op_type)(self, axes, keepdims=int(keepdim))
        return reduced

    def sum(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self.reduce("ReduceSum", dims, keepdim)

    def mean(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self.reduce("ReduceMean", dims, keepdim)

    def prod(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self.reduce("ReduceProd", dims, keepdim)

    def max(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        """ONNX's ReduceMax: a NaN may be lost."""
        return self.reduce("ReduceMax", dims, keepdim)

    def min(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self.reduce("ReduceMin", dims, keepdim)

    def any(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return self.cast(bool).cast(np.int32).sum(dims, keepdim).cast(bool)

    def all(self, dims: Axes = None, keepdim: bool = False) -> Tensor:
        return ~(~self.cast(bool)).any(dims, keepdim)

    # Arithmetic

    def _binary(self, op_type: str, other: Any, reflected: bool = False) -> Tensor:
        if hasattr(other, "im"):
            return NotImplemented  # type: ignore[no-any-return]
        result: Tensor = getattr(self.op, op_type)(*((other, self) if reflected else (self, other)))
        return result

    def __add__(self, other: Operand) -> Tensor:
        return self if _is(other, 0) else self._binary("Add", other)

    def __radd__(self, other: Operand) -> Tensor:
        return self + other

    def __sub__(self, other: Operand) -> Tensor:
        return self if _is(other, 0) else self._binary("Sub", other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self._binary("Sub", other, True)

    def __mul__(self, other: Operand) -> Tensor:
        return self if _is(other, 1) else self._binary("Mul", other)

    def __rmul__(self, other: Operand) -> Tensor:
        return self * other

    def __truediv__(self, other: Operand) -> Tensor:
        return self if _is(other, 1) else self._real()._binary("Div", other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self._real()._binary("Div", other, True)

    def _real(self) -> Tensor:
        if not self.is_float:
            raise TypeError(f"`/` on {self.dtype.name}: cast to a float first, or use `//`")
        return self

    def __floordiv__(self, other: Operand) -> Tensor:
        return self if _is(other, 1) and not self.is_float else self.op._floor_divide(self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return self.op._floor_divide(self.op.tensor(other, self.dtype), self)

    def __mod__(self, other: Operand) -> Tensor:
        """With the sign of the divisor, as in Python."""
        return self - self // other * other if self.is_float else self._binary("Mod", other)

    def __rmod__(self, other: Operand) -> Tensor:
        return self.op.tensor(other, self.dtype) % self

    def __pow__(self, other: Operand) -> Tensor:
        return self if _is(other, 1) else self * self if _is(other, 2) else self._binary("Pow", other)

    def __rpow__(self, other: Operand) -> Tensor:
        return self.op.tensor(other, self.dtype) ** self

    def __matmul__(self, other: Operand) -> Tensor:
        return self._binary("MatMul", other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return self._binary("MatMul", other, True)

    def __neg__(self) -> Tensor:
        return self.op.Neg(self)

    def __abs__(self) -> Tensor:
        return self.op.Abs(self)

    def __lt__(self, other: Any) -> Tensor:
        return self._binary("Less", other)

    def __le__(self, other: Any) -> Tensor:
        return self._binary("LessOrEqual", other)

    def __gt__(self, other: Any) -> Tensor:
        return self._binary("Greater", other)

    def __ge__(self, other: Any) -> Tensor:
        return self._binary("GreaterOrEqual", other)

    def __and__(self, other: Tensor | bool | Array) -> Tensor:
        return self._binary("And", other)

    def __or__(self, other: Tensor | bool | Array) -> Tensor:
        return self._binary("Or", other)

    def __xor__(self, other: Tensor | bool | Array) -> Tensor:
        return self._binary("Xor", other)

    def __invert__(self) -> Tensor:
        return self.op.Not(self)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__


def as_constant(sizes: Sequence[Dim | None], old: Shape) -> list[int] | None:
    """A Reshape's sizes, with 0 for one that it copies or -1 for the only other one, if that says them all."""
    spelled = []
    for axis, size in enumerate(sizes):
        if isinstance(size, int):
            spelled.append(size)
        elif axis < len(old) and old[axis] == size:
            spelled.append(0)
        else:
            spelled.append(-1)
    if 0 in sizes or spelled.count(-1) > 1 or (-1 in spelled and 0 in spelled):
        return None
    return spelled


def _is(operand: object, wanted: int) -> bool:
    if isinstance(operand, Tensor):
        value = operand._value
        return value.shape == () and value.is_constant and bool(value.constant() == wanted)
    return isinstance(operand, int | float) and operand == wanted


Size: TypeAlias = int | Tensor  # an int where it is static, otherwise an int64 scalar
Operand: TypeAlias = Tensor | float | Array
