"""Self-attention with its three projections, as ONNX Runtime's own node, for a target that keeps those."""

import numpy as np
import onnx_ir as ir

from ...graph.draft import mapped
from ...graph.nodes import Array, Dim, Node, Value, shown, stored_value
from ...graph.traversal import label
from .editor import Editor, simplifies
from .matching import Bound, Tree, match, number

_DOMAIN = "com.microsoft"
_ORDERS = {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3], "merged": [0, 2, 1, 3]}


def _heads(name: str) -> Tree:
    projected = ("Add", ("MatMul", "x", f"{name} weight"), f"{name} bias")
    return f"Transpose as {name}", (f"Reshape as {name} split", projected)


_PRODUCT: Tree = ("MatMul", _heads("q"), _heads("k"))
_SCORES: Tree = [("Div", _PRODUCT, "divisor"), ("Mul", _PRODUCT, "factor")]
_WEIGHTS: Tree = ("Softmax as weights", [("Add", _SCORES, "mask"), _SCORES])
_ATTENTION: Tree = ("Reshape", ("Transpose as merged", ("MatMul", _WEIGHTS, _heads("v"))))


def _attribute(value: Value, name: str, default: object = None) -> object:
    return value.producer.attributes.get(name, default) if value.producer else default


def _is_declared_equal(a: Dim, b: Dim) -> bool:
    """The kernel refuses a mask of another batch, so here a name that the user gave both is enough."""
    return a == b or (shown(a) is not None and shown(a) == shown(b))


def _count_of_heads(found: Bound, result: Value, opset: int) -> int | None:
    """If the matched nodes split, order and merge the axes as attention does."""
    x, split = found["x"], found["q split"].shape or ()
    if x.dtype != np.float32 or not x.shape or len(x.shape) != 3 or len(split) != 4 or split[:2] != x.shape[:2]:
        return None
    heads, size = split[2:]
    if not isinstance(heads, int) or not isinstance(size, int):
        return None
    for name in "qkv":
        weight, bias = found[f"{name} weight"], found[f"{name} bias"]
        shapes = found[f"{name} split"].shape, weight.shape, bias.shape
        if not (weight.is_stored and bias.is_stored) or shapes != (split, (x.shape[2], heads * size), (heads * size,)):
            return None
    is_ordered = all(_attribute(found[name], "perm") == order for name, order in _ORDERS.items())
    is_over_keys = _attribute(found["weights"], "axis", -1 if opset >= 13 else 1) in (-1, 3)
    is_merged = result.shape == (*(found["merged"].shape or ())[:2], heads * size)
    return heads if is_ordered and is_over_keys and is_merged else None


def _joined(parts: list[Value]) -> Value:
    """Along the last axis, whenever it is read."""

    def computed() -> ir.TensorProtocol:
        arrays: list[Array] = [np.asarray(it.array) if it.weight is None else mapped(it.weight) for it in parts]
        return ir.Tensor(np.concatenate(arrays, -1))

    *rows, columns = map(int, parts[0].shape or ())
    return stored_value(ir.LazyTensor(computed, ir.DataType.FLOAT, ir.Shape([*rows, len(parts) * columns])))


@simplifies("Reshape")
def self_attention(editor: Editor, node: Node) -> Value | None:
    if _DOMAIN not in editor.target.keeps or not (found := match(_ATTENTION, node)):
        return None
    heads = _count_of_heads(found, node.outputs[0], editor.emitter.opset)
    scale = number(found.get("factor") or found["divisor"])
    if not heads or not scale or any(editor.readers[found[name]] > 1 for name in ("k", "v", "weights")):
        return None
    x, mask = found["x"], found.get("mask")
    batch, length, _ = x.shape or ()
    inputs: list[Value | None] = [x, *(_joined([found[f"{it} {part}"] for it in "qkv"]) for part in ("weight", "bias"))]
    if mask:
        if (
            not mask.shape
            or len(mask.shape) != 4
            or not (mask.shape[0] == 1 or _is_declared_equal(mask.shape[0], batch))
        ):
            return None
        if mask.shape[1] not in (1, heads) or mask.shape[2] not in (1, length):
            return None
        square = editor.emit("Gather", editor.emit("Shape", x), [1, 1])
        inputs += [None, None, editor.emit("Expand", mask, square)]
    attributes = {"num_heads": heads, "scale": float(scale if "factor" in found else 1 / scale)}
    if why := editor.emitter.refusal("Attention", inputs, attributes, 1):
        raise why
    source = ir.node("Attention", [], attributes, domain=_DOMAIN, name=f"{label(node.source)}/Attention")
    return editor.add(Node("Attention", inputs, attributes, [Value(x.dtype)], source, kept=True))[0]
