"""Activations and norms that an exporter spelled out, as one node where the opset and the target have it."""

import math
from contextlib import suppress

import numpy as np

from ...errors import Unsupported
from ...graph.nodes import Node, Value
from .editor import Editor, simplifies
from .matching import Tree, axes_of, match, number


def _over(x: Tree, divisor: float) -> Tree:
    return [("Div", x, divisor), ("Mul", x, 1 / divisor)]


def _squared(x: Tree) -> Tree:
    return [("Pow", x, 2.0), ("Mul", x, x)]


def _gated(gate: Tree, divisor: float) -> Tree:
    """`x * gate / divisor`, in any order."""
    return [_over(("Mul", "x", gate), divisor), ("Mul", _over("x", divisor), gate), ("Mul", "x", _over(gate, divisor))]


_CUBIC: Tree = [
    ("Mul", 0.044715, [("Pow", "x", 3.0), ("Mul", "x", _squared("x"))]),
    ("Mul", "x", ("Mul", "x", ("Mul", 0.044715, "x"))),
]
_GELUS: dict[str, Tree] = {
    "none": _gated(("Add", ("Erf", _over("x", math.sqrt(2))), 1.0), 2),
    "tanh": _gated(("Add", ("Tanh", ("Mul", math.sqrt(2 / math.pi), ("Add", "x", _CUBIC))), 1.0), 2),
}
_RELU6: Tree = ("Clip", ("Add", "x", 3.0), 0.0, 6.0)
_CENTRED: Tree = ("Sub as centred", "x", ("ReduceMean as mean", "x"))
_EXP: Tree = ("Exp as exp", ("Sub", "x", ("ReduceMax as max", "x")))


def _normalized(x: Tree) -> Tree:
    root = ("Sqrt", ("Add", ("ReduceMean as square", _squared(x)), "epsilon"))
    return [("Div", x, root), ("Mul", x, [("Reciprocal", root), ("Div", 1.0, root)])]


_NORMS = {"LayerNormalization": _normalized(_CENTRED), "RMSNormalization": _normalized("x")}


def _is_over_last_axis(reduced: Value, x: Value) -> bool:
    node, rank = reduced.producer, len(x.shape or ())
    return bool(node and node.attributes.get("keepdims", 1) and axes_of(node, rank) == [rank - 1])


def is_activation(node: Node) -> bool:
    return any(match(tree, node) for tree in (*_GELUS.values(), _gated(_RELU6, 6)))


@simplifies("Div Mul")
def gelu(editor: Editor, node: Node) -> Value | None:
    for approximate, tree in _GELUS.items() if editor.emitter.opset >= 20 else ():
        if found := match(tree, node):
            return editor.emit("Gelu", found["x"], approximate=approximate)
    return None


def _is_slow_at_hard_sigmoid(editor: Editor) -> bool:
    """These fuse the spelled-out form into the Conv before it, but not a HardSigmoid."""
    return editor.target.runtime in ("openvino", "mnn")


@simplifies("Div Mul")
def hard_swish(editor: Editor, node: Node) -> Value | None:
    if node.outputs[0].dtype != np.float32:  # the slope is a float32 attribute
        return None
    if found := match(_gated(_RELU6, 6), node):
        with suppress(Unsupported):
            return editor.emit("HardSwish", found["x"])
        if _is_slow_at_hard_sigmoid(editor):
            return None
        return editor.emit("Mul", found["x"], editor.emit("HardSigmoid", found["x"], alpha=1 / 6, beta=0.5))
    found = None if _is_slow_at_hard_sigmoid(editor) else match(_over(_RELU6, 6), node)
    return editor.emit("HardSigmoid", found["x"], alpha=1 / 6, beta=0.5) if found else None


@simplifies("Div Mul")
def norm(editor: Editor, node: Node) -> Value | None:
    """The gain and the bias join it when their turn comes."""
    for op_type, tree in _NORMS.items() if editor.emitter.opset >= 17 else ():
        if not (found := match(tree, node)) or (epsilon := number(found["epsilon"])) is None:
            continue
        x, means = found["x"], [found[name] for name in ("mean", "square") if name in found]
        width = x.shape[-1] if x.shape else None
        if x.dtype == np.float32 and isinstance(width, int) and all(_is_over_last_axis(it, x) for it in means):
            return editor.emit(op_type, x, np.ones(width, x.dtype), axis=-1, epsilon=epsilon)
    return None


@simplifies("Div")
def softmax(editor: Editor, node: Node) -> Value | None:
    found = match(("Div", _EXP, ("ReduceSum as sum", "exp")), node)
    if not found or not all(_is_over_last_axis(found[name], found["x"]) for name in ("max", "sum")):
        return None
    return editor.emit("Softmax", found["x"], axis=len(found["x"].shape or ()) - 1)
