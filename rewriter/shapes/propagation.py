"""Follows dynamic sizes through the nodes that compute shapes, where ONNX's inference loses them.

In `Reshape(x, Concat(Gather(Shape(y), [0]), [-1]))` ONNX sees two unknown sizes. Here each small integer tensor
carries its elements by name (`Value.sizes`), so `output_shapes` knows that the result's first size is that of `y`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..graph.nodes import Array, Dim, Value
from .folding import fold
from .symbols import Symbols

LONGEST = 64  # elements of a tensor that may hold sizes


def elements(value: Value | None) -> Array | None:
    """A small integer tensor's elements, each a Dim or None."""
    if value is None or value.dtype is None or value.dtype.kind != "i":
        return None
    if value.sizes is not None:
        return value.sizes
    if value.shape is None or len(value.shape) > 2 or value.count is None or value.count > LONGEST:
        return None
    array = value.constant()
    return np.full([int(dim) for dim in value.shape], None, object) if array is None else array.astype(object)


@dataclass
class Inferred:
    """The node under inference, with what ONNX says of its outputs."""

    symbols: Symbols
    schema: onnx.defs.OpSchema
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    outputs: list[Value]

    @property
    def shape(self) -> list[Dim] | None:
        first = self.inputs[0]
        return None if first is None or first.shape is None else list(first.shape)

    def given(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def ints(self, position: int, attribute: str = "") -> list[Any] | None:
        """The elements of an input, or of the attribute that stood for it in older opsets."""
        if attribute in self.attributes:
            return list(self.attributes[attribute])
        found = elements(self.inputs[position]) if self.given(position) else None
        return None if found is None else found.ravel().tolist()

    def improve(self, dims: Sequence[Dim | None], output: int = 0) -> None:
        """Takes each of `dims` unless the size is already static."""
        value = self.outputs[output]
        old = value.shape if value.shape is not None else [self.symbols.fresh() for _ in dims]
        if len(old) == len(dims):
            value.shape = tuple(a if isinstance(a, int) or b is None else b for a, b in zip(old, dims))

    def holds(self, found: Array | None) -> None:
        """Records the elements of the first output: as a constant if all are numbers, otherwise by name."""
        value = self.outputs[0]
        if found is None or value.dtype is None or value.dtype.kind != "i" or value.dtype.itemsize < 4:
            return
        value.shape = found.shape
        if all(isinstance(item, int) and abs(item) < 2 ** (8 * value.dtype.itemsize - 1) for item in found.flat):
            value.array = found.astype(value.dtype)
        elif any(item is not None for item in found.flat):
            value.sizes = found


def _shape(node: Inferred) -> None:
    if node.shape is not None:
        node.holds(np.array(node.shape[node.attributes.get("start", 0) : node.attributes.get("end")], object))


def _size(node: Inferred) -> None:
    if node.shape is not None:
        node.holds(np.array(node.symbols.product(node.shape), object))


def _moved(node: Inferred) -> None:
    """An operator that only picks or arranges elements does the same to their names."""
    arrays = [value.constant(LONGEST) if value else None for value in node.inputs[1:]]
    if all(value is None or array is not None for value, array in zip(node.inputs[1:], arrays)):
        found = fold(node.schema.name, [elements(node.inputs[0]), *arrays], node.attributes)
        node.holds(None if found is None else found.astype(object))


def _joined(node: Inferred) -> None:
    node.holds(fold("Concat", [elements(value) for value in node.inputs], node.attributes))


def _pairwise(node: Inferred, combine: Callable[[Any, Any], Any]) -> Array | None:
    operands = [elements(value) for value in node.inputs]
    if len(operands) != 2 or any(operand is None for operand in operands):
        return None
    return np.array(np.frompyfunc(combine, 2, 1)(*operands), object)


def _arithmetic(node: Inferred) -> None:
    node.holds(_pairwise(node, lambda a, b: node.symbols.apply(node.schema.name, a, b)))


def _equal(node: Inferred) -> None:
    def equal(a: Dim | None, b: Dim | None) -> bool | None:
        if a is not None and (a == b or (isinstance(a, int) and isinstance(b, int))):
            return a == b
        negative = any(isinstance(x, int) and x < 0 and node.symbols.is_natural(y) for x, y in ((a, b), (b, a)))
        return False if negative else None

    found = _pairwise(node, equal)
    if found is not None and None not in found.ravel().tolist():
        node.outputs[0].array = found.astype(bool)


def _where(node: Inferred) -> None:
    condition = node.inputs[0].constant(LONGEST) if node.inputs[0] else None
    yes, no = elements(node.inputs[1]), elements(node.inputs[2])
    if condition is not None and yes is not None and no is not None:
        node.holds(np.where(condition, yes, no))


def _product(node: Inferred) -> None:
    dims, shape = node.ints(0), node.outputs[0].shape
    if dims and None not in dims and shape in ((), (1,)):
        node.holds(np.full([1] * len(shape or ()), node.symbols.product(dims), object))


_ELEMENTS: dict[str, Callable[[Inferred], None]] = {
    **dict.fromkeys(("Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"), _moved),
    **dict.fromkeys(("Add", "Div", "Max", "Min", "Mul", "Sub"), _arithmetic),
    "Cast": lambda node: node.holds(elements(node.inputs[0])),
    "Concat": _joined,
    "Equal": _equal,
    "ReduceProd": _product,
    "Where": _where,
}


def follow_elements(node: Inferred) -> None:
    op_type = node.schema.name
    if op_type == "Shape":
        _shape(node)
    elif op_type == "Size":
        _size(node)
    elif op_type in _ELEMENTS and any(value and value.sizes is not None for value in node.inputs):
        _ELEMENTS[op_type](node)
