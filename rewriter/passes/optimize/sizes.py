"""Arithmetic on shapes. Inference names each element of such a tensor, so equal ones are computed once.

Like folding, these steps belong to the engine: they work on what inference knows, which a rule does not see.
"""

import itertools

import numpy as np

from ...authoring.empty_axes import hidden_from_fusion
from ...authoring.tensor import as_constant
from ...graph.matching import made_by, operand
from ...graph.nodes import Dim, Node, Value
from ...shapes.propagation import elements
from .editor import Editor, Way


def _key(value: Value) -> tuple[object, ...] | None:
    if value.sizes is None or None in (names := value.sizes.ravel().tolist()):
        return None
    return "sizes", value.dtype, value.sizes.shape, *names


def remember(editor: Editor, value: Value) -> None:
    if key := _key(value):
        editor.known.setdefault(key, [value])
        if value.dtype == np.int64 and value.shape and len(value.shape) == 1 and made_by(value, "Shape"):
            for size in key[3:]:
                editor.known.setdefault(("among", size), [value])


def already_computed(editor: Editor, node: Node) -> list[Value] | None:
    return editor.known.get(_key(node.outputs[0])) if len(node.outputs) == 1 else None


def _alone(editor: Editor, size: Dim) -> Value | None:
    """A vector of this one size, if a single node can make it from what is in scope."""
    int64 = np.dtype(np.int64)
    if found := editor.known.get(("sizes", int64, (1,), size)):
        return found[0]
    if found := editor.known.get(("among", size)):
        vector = editor.emit("Gather", found[0], [np.asarray(found[0].sizes).tolist().index(size)])
    elif found := editor.known.get(("sizes", int64, (), size)):
        vector = editor.emit("Unsqueeze", found[0], [0])
    else:
        return None
    remember(editor, vector)
    return vector


def _joined_directly(editor: Editor, node: Node) -> Value | None:
    """However a vector of sizes was shuffled together, as pads are, one Concat makes it."""
    result = node.outputs[0]
    if result.dtype != np.int64 or result.sizes is None or result.sizes.ndim != 1 or not _key(result):
        return None
    names = result.sizes.tolist()
    is_direct = all(it and (it.is_constant or it.shape == (1,) or made_by(it, "Shape")) for it in node.inputs)
    if is_direct and node.op_type != "Cast":
        return None
    if len(names) == 1 and not editor.known.get(("among", names[0])):
        return None
    if node.op_type == "Concat" and not any(made_by(operand(node, i), "Concat") for i in range(len(node.inputs))):
        return None
    parts: list[Value | None] = []
    for is_static, run in itertools.groupby(names, lambda size: isinstance(size, int)):
        sizes = list(run)
        parts += [editor.constant(sizes)] if is_static else [_alone(editor, size) for size in sizes]
    if not all(parts):
        return None
    return parts[0] if len(parts) == 1 else editor.emit("Concat", *parts, axis=0)


def _constant_sizes(editor: Editor, node: Node) -> Value | None:
    x, given, shape = operand(node), operand(node, 1), node.outputs[0].shape
    if given.is_constant or (found := elements(given)) is None or shape is None:
        return None
    # The result's shape may know what a -1 stands for, and the sizes what is left of a 0.
    sizes = as_constant(shape, x.shape or ()) or as_constant(found.tolist(), x.shape or ())
    return None if sizes is None else editor.emit("Reshape", x, sizes)


def _sizes_as_they_are(editor: Editor, node: Node) -> Value | None:
    x, given = operand(node), operand(node, 1)
    hidden = given if node.attributes.get("allowzero") else hidden_from_fusion(editor.emitter, given, x)
    return None if hidden is given else editor.emit("Reshape", x, hidden)


def plainer_sizes(operator: str) -> list[Way]:
    if operator == "Reshape":
        return [_constant_sizes, _sizes_as_they_are, _joined_directly]
    return [_joined_directly] if operator in ("Cast", "Concat", "Gather", "Slice", "Unsqueeze", "Where") else []
