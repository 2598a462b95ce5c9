"""A node's signature: all that a runtime or a rule is likely to treat differently, as plain data.

It leaves out the names of values and the numbers in weights. A model has few signatures, so each is asked about once.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from .attributes import frozen
from .nodes import Graph, Node, Value, is_stored_tensor

_SHORT = 16  # a constant up to this size holds axes, steps or pads


class Operand(NamedTuple):
    dtype: object
    axes: tuple[int | None, ...] | None  # None for a dynamic size, or for an unknown rank
    is_constant: bool
    is_stored: bool
    content: object  # what counts of a short tensor's elements


class Signature(NamedTuple):
    op_type: str
    attributes: tuple[object, ...]
    inputs: tuple[Operand | None, ...]
    outputs: int


def signature(
    op_type: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any], outputs: int, exact: bool = False
) -> Signature:
    """Unless `exact`, static sizes count only as empty, 1 or longer, and short integer tensors by their signs."""
    plain = {}
    for name, value in sorted(attributes.items()):
        if not isinstance(value, Graph | ir.Graph):
            plain[name] = value.dtype if is_stored_tensor(value) and not exact else value
    if op_type == "Concat":  # a runtime may insist on a proof that the other axes are equal
        axes = zip(*(value.shape or () for value in inputs if value))
        plain["axes that may differ"] = sum(len(set(sizes)) > 1 for sizes in axes) > 1
    given = max((position + 1 for position, value in enumerate(inputs) if value), default=0)
    operands = tuple(_operand(value, exact) if value else None for value in inputs[:given])
    if op_type == "Loop" and not exact:  # a clean-up may fold its first state, and the Loop can only go before that
        operands = (*operands[:2], *(it and Operand(it.dtype, it.axes, False, False, None) for it in operands[2:]))
    return Signature(op_type, frozen(plain), operands, outputs)


def signature_of(node: Node) -> Signature:
    count = named_outputs(node.source) if node.kept else len(node.outputs)
    return signature(node.op_type, node.inputs, node.attributes, count)


def named_outputs(node: ir.Node) -> int:
    """How many outputs a node has, without the unnamed ones at the end."""
    return max((position + 1 for position, value in enumerate(node.outputs) if value.name), default=len(node.outputs))


def _operand(value: Value, exact: bool) -> Operand:
    axes = None
    if value.shape is not None:
        longest = np.inf if exact else 2
        axes = tuple(int(min(dim, longest)) if isinstance(dim, int) else None for dim in value.shape)
    dtype = value.dtype if value.other_type is None else "no tensor"
    if exact:
        is_short = value.array is not None and value.array.size <= _SHORT
        return Operand(dtype, axes, value.is_constant, False, is_short and np.asarray(value.array).tobytes())
    return Operand(dtype, axes, value.is_constant, value.is_stored, _signs(value))


def _signs(value: Value) -> frozenset[object] | None:
    is_integer = value.dtype is not None and value.dtype.kind == "i"
    known = value.constant(_SHORT) if is_integer else None
    if known is None:
        known = value.sizes
    if known is None:
        return None
    return frozenset(np.sign(it) if isinstance(it, int) else None for it in known.ravel().tolist())
