"""Self-attention with its three projections, as ONNX Runtime's own node, for a target that keeps those."""

import numpy as np

from rewriter import Array, Op, Producer, Tensor, Tree, node

_ORDERS = {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3], "merged": [0, 2, 1, 3]}


def _heads(name: str) -> Tree:
    projected = ("Add", ("MatMul", "x", f"{name} weight"), f"{name} bias")
    return f"Transpose as {name}", (f"Reshape as {name} split", projected)


_PRODUCT: Tree = ("MatMul", _heads("q"), _heads("k"))
_SCORES: Tree = [("Div", _PRODUCT, "divisor"), ("Mul", _PRODUCT, "factor")]
_WEIGHTS: Tree = ("Softmax as weights", [("Add", _SCORES, "mask"), _SCORES])
_ATTENTION: Tree = ("Reshape", ("Transpose as merged", ("MatMul", _WEIGHTS, _heads("v"))))


def _attribute(y: Tensor, name: str, default: object = None) -> object:
    return before.attributes.get(name, default) if (before := y.made_by()) else default


def _count_of_heads(op: Op, found: dict[str, Tensor], result: Tensor) -> int | None:
    """If the matched nodes split, order and merge the axes as attention does."""
    x, split = found["x"], found["q split"]
    if x.dtype != np.float32 or x.rank != 3 or split.rank != 4 or split.shape[:2] != x.shape[:2]:
        return None
    heads, width = split.static(2), split.static(2) * split.static(3)
    for name in "qkv":
        weight, bias = found[f"{name} weight"], found[f"{name} bias"]
        shapes = found[f"{name} split"].shape, weight.shape, bias.shape
        if not (weight.is_constant and bias.is_constant) or shapes != (split.shape, (x.shape[2], width), (width,)):
            return None
    is_ordered = all(_attribute(found[name], "perm") == order for name, order in _ORDERS.items())
    is_over_keys = _attribute(found["weights"], "axis", 3 if op.opset >= 13 else 1) == 3
    is_merged = result.shape == (*found["merged"].shape[:2], width)
    return heads if is_ordered and is_over_keys and is_merged else None


def _fits(mask: Tensor, x: Tensor, heads: int) -> bool:
    """The kernel refuses a mask of another batch, so there a name that the user gave both is enough."""
    if mask.rank != 4 or mask.shape[1] not in (1, heads) or mask.shape[2] not in (1, x.shape[1]):
        return False
    is_named_alike = x.declared_shape[0] is not None and mask.declared_shape[0] == x.declared_shape[0]
    return mask.shape[0] in (1, x.shape[0]) or is_named_alike


def _joined(first: Tensor, *others: Tensor) -> Tensor:
    """Along the last axis."""

    def join(array: Array) -> Array:
        return np.concatenate([array, *(np.asarray(other.constant) for other in others)], -1)

    return first.repacked([*first.shape[:-1], first.static(-1) * (1 + len(others))], first.dtype, join)


@node("Reshape", scope="optimize")
def fused_self_attention(op: Op, it: Producer) -> Tensor | None:
    if not (found := it.output.matches(_ATTENTION)):
        return None
    heads, scale = _count_of_heads(op, found, it.output), found["factor" if "factor" in found else "divisor"].number
    if not heads or not scale or any(found[name].is_shared for name in ("k", "v", "weights")):
        return None
    x, masks = found["x"], list[Tensor | None]()
    weight, bias = (_joined(*(found[f"{name} {part}"] for name in "qkv")) for part in ("weight", "bias"))
    if "mask" in found:
        if not _fits(found["mask"], x, heads):
            return None
        masks = [None, None, op.Expand(found["mask"], op.Gather(op.Shape(x), [1, 1]))]
    scale = float(scale if "factor" in found else 1 / scale)
    return op.vendor("com.microsoft::Attention", x, weight, bias, *masks, like=it.output, num_heads=heads, scale=scale)
