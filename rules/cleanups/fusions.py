"""Activations and norms that an exporter spelled out, as one node where the opset and the target have it."""

import math
from contextlib import suppress

import numpy as np

from rewriter import Op, Producer, Tensor, Tree, Unsupported, node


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


def _is_over_last_axis(reduced: Tensor, x: Tensor) -> bool:
    reduction = reduced.made_by()
    if not reduction or not reduction.attributes.get("keepdims", 1):
        return False
    return list(map(x.axis, reduction.ints(1) or ())) == [x.rank - 1]


def is_activation(y: Tensor) -> bool:
    return y.matches([*_GELUS.values(), _gated(_RELU6, 6)]) is not None


@node("Div", "Mul", scope="optimize")
def fused_gelu(op: Op, it: Producer) -> Tensor | None:
    for approximate, tree in _GELUS.items() if op.opset >= 20 else ():
        if found := it.output.matches(tree):
            return op.Gelu(found["x"], approximate=approximate)
    return None


@node("Div", "Mul", scope="optimize")
def fused_hard_swish(op: Op, it: Producer) -> Tensor | None:
    if it.output.dtype != np.float32:  # the slope is a float32 attribute
        return None
    if found := it.output.matches(_gated(_RELU6, 6)):
        with suppress(Unsupported):
            return op.HardSwish(found["x"])
        return found["x"] * op.HardSigmoid(found["x"], alpha=1 / 6, beta=0.5)
    found = it.output.matches(_over(_RELU6, 6))
    return op.HardSigmoid(found["x"], alpha=1 / 6, beta=0.5) if found else None


@node("Div", "Mul", scope="optimize")
def fused_norm(op: Op, it: Producer) -> Tensor | None:
    """The gain and the bias join it when their turn comes."""
    for op_type, tree in _NORMS.items() if op.opset >= 17 else ():
        if not (found := it.output.matches(tree)) or (epsilon := found["epsilon"].number) is None:
            continue
        x, means = found["x"], [found[name] for name in ("mean", "square") if name in found]
        if x.dtype == np.float32 and all(_is_over_last_axis(mean, x) for mean in means):
            return op.several(1, op_type, x, np.ones(x.static(-1), x.dtype), axis=-1, epsilon=epsilon)[0]
    return None


@node("Div", scope="optimize")
def fused_softmax(op: Op, it: Producer) -> Tensor | None:
    found = it.output.matches(("Div", _EXP, ("ReduceSum as sum", "exp")))
    if not found or not all(_is_over_last_axis(found[name], found["x"]) for name in ("max", "sum")):
        return None
    return op.Softmax(found["x"], axis=-1)
