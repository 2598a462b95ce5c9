"""Arithmetic on shapes. Inference names each element of such a tensor, so equal ones are computed once."""

import itertools

import numpy as np

from ...graph.nodes import Dim, Node, Value
from .editor import Editor, simplifies
from .matching import made_by, operand


def _key(value: Value) -> tuple[object, ...] | None:
    if value.sizes is None or None in (elements := value.sizes.ravel().tolist()):
        return None
    return "sizes", value.dtype, value.sizes.shape, *elements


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


@simplifies("Cast Concat Gather Reshape Slice Unsqueeze Where")
def joined_directly(editor: Editor, node: Node) -> Value | None:
    """However a vector of sizes was shuffled together, as pads are, one Concat makes it."""
    result = node.outputs[0]
    if result.dtype != np.int64 or result.sizes is None or result.sizes.ndim != 1 or not _key(result):
        return None
    elements = result.sizes.tolist()
    is_direct = all(it and (it.is_constant or it.shape == (1,) or made_by(it, "Shape")) for it in node.inputs)
    if is_direct and node.op_type != "Cast":
        return None
    if len(elements) == 1 and not editor.known.get(("among", elements[0])):
        return None
    if node.op_type == "Concat" and not any(made_by(operand(node, i), "Concat") for i in range(len(node.inputs))):
        return None
    parts: list[Value | None] = []
    for is_static, run in itertools.groupby(elements, lambda size: isinstance(size, int)):
        sizes = list(run)
        parts += [editor.constant(sizes)] if is_static else [_alone(editor, size) for size in sizes]
    if not all(parts):
        return None
    return parts[0] if len(parts) == 1 else editor.emit("Concat", *parts, axis=0)
