"""The kind of a node: all that a runtime is likely to treat differently, but not its sizes or its weights.

A model has few kinds, so a runtime is asked about each once.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from .attributes import frozen
from .nodes import Graph, Node, Value, is_stored_tensor

_SHORT = 16  # an integer constant up to this size holds axes, steps or pads, whose signs matter


class Kind(NamedTuple):
    op_type: str
    attributes: tuple[object, ...]
    inputs: tuple[object, ...]
    outputs: int


def kind_of(op_type: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any], outputs: int) -> Kind:
    plain = {
        name: value.dtype if is_stored_tensor(value) else value
        for name, value in sorted(attributes.items())
        if not isinstance(value, Graph | ir.Graph)
    }
    if op_type == "Concat":  # a runtime may insist on a proof that the other axes are equal
        axes = zip(*(value.shape or () for value in inputs if value))
        plain["axes that may differ"] = sum(len(set(sizes)) > 1 for sizes in axes) > 1
    given = max((position + 1 for position, value in enumerate(inputs) if value), default=0)
    return Kind(op_type, frozen(plain), tuple(value and _form(value) for value in inputs[:given]), outputs)


def kind_of_node(node: Node) -> Kind:
    named = [i + 1 for i, value in enumerate(node.source.outputs) if value.name] if node.kept else ()
    return kind_of(node.op_type, node.inputs, node.attributes, max(named, default=len(node.outputs)))


def _form(value: Value) -> object:
    """The type; for each axis whether it is dynamic, empty, 1 or longer; and what is known of the content."""
    axes = None if value.shape is None else tuple(min(it, 2) if isinstance(it, int) else None for it in value.shape)
    array = value.constant(_SHORT) if value.dtype is not None and value.dtype.kind == "i" else None
    known = value.sizes if array is None else array
    signs = (
        None
        if known is None
        else frozenset(np.sign(it) if isinstance(it, int) else None for it in known.ravel().tolist())
    )
    return value.dtype, value.other_type is not None, axes, value.is_constant, value.is_stored, signs
