"""A constant scale, shift or pad beside a Conv, a Gemm or a norm goes into that node. Only rounding changes."""

from functools import partial
from typing import Any

import numpy as np

from ...graph.draft import mapped
from ...graph.nodes import Array, Node, Value
from ...graph.traits import MOVERS
from .editor import Editor, simplifies
from .fusions import is_activation
from .matching import has, ints, made_by, number, operand, orders

_CHANNELS = 2**16  # elements of a scale or a shift
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
_NORMS = ("LayerNormalization", "RMSNormalization")


def _floats(value: Value) -> Array | None:
    """A small constant, in float64. In half precision a product of weights would round too much."""
    array = value.constant(_CHANNELS) if value.dtype in (np.float32, np.float64) else None
    return array.astype(np.float64) if array is not None and np.isfinite(array).all() else None


def _is_tame(scale: Array) -> bool:
    """Whether weights stay far from overflow and underflow."""
    return bool(((scale == 0) | ((abs(scale) > 1e-20) & (abs(scale) < 1e10))).all())


def _is_dequantized(x: Value) -> bool:
    """ONNX Runtime rounds the float weights of a layer directly between two roundings, so none is put there."""
    while node := made_by(x, *MOVERS, "MaxPool", "Resize"):
        x = operand(node)
    return x.producer is not None and x.producer.op_type == "DequantizeLinear"


def _along(array: Array, rank: int, axis: int, channels: Any) -> Array | None:
    """One number for each channel, if the constant varies along no other axis."""
    shape = (1,) * (rank - array.ndim) + array.shape
    fits = len(shape) == rank and shape[axis] == array.size and array.size in (1, channels)
    return np.broadcast_to(array.ravel(), channels) if fits and isinstance(channels, int) else None


def _bias(node: Node) -> Array | None:
    return _floats(operand(node, 2)) if has(node, 2) else np.zeros(())


def _absorbing(editor: Editor, x: Value, scale: Array | None, shift: Array | None) -> Value | None:
    """The node that makes `x`, changed to give `x * scale + shift`."""
    node = editor.only_for(x, "Conv", "ConvTranspose", "Gemm", *_NORMS)
    if not node or not x.shape or (bias := _bias(node)) is None or any(map(editor.readers.get, node.outputs[1:])):
        return None
    if _is_dequantized(operand(node)):
        return None
    weight, get, rank = operand(node, 1), node.attributes.get, len(x.shape)
    axis = rank - 1 if node.op_type in _NORMS else 1
    if not weight.is_constant or not weight.shape or get("beta", 1) != 1 or bias.size not in (1, x.shape[axis]):
        return None
    if node.op_type in _NORMS and (get("axis", -1) % rank != axis or weight.shape != x.shape[-1:]):
        return None
    if (bias.ndim == 2 and bias.shape[0] != 1) or (node.op_type == "RMSNormalization" and shift is not None):
        return None
    factors, terms = (_along(np.asarray(it), rank, axis, x.shape[axis]) for it in (_or(scale, 1), _or(shift, 0)))
    if factors is None or terms is None or not _is_tame(factors):
        return None
    if scale is not None:
        if node.op_type == "ConvTranspose" and get("group", 1) != 1:
            return None
        outer = int(node.op_type == "ConvTranspose" or (node.op_type == "Gemm" and not get("transB")))
        spread = factors.reshape([-1 if i == outer else 1 for i in range(len(weight.shape))])
        weight = editor.derived(weight, weight.shape, lambda array: array * spread)
    if shift is None and not has(node, 2):
        return editor.emit(node.op_type, operand(node), weight, **node.attributes)
    bias = (bias.ravel() * factors + terms).astype(x.dtype)
    return editor.emit(node.op_type, operand(node), weight, bias, **node.attributes)


def _or(array: Array | None, default: float) -> Array:
    return np.asarray(default) if array is None else array


@simplifies("Add Div Mul Sub")
def after_a_layer(editor: Editor, node: Node) -> Value | None:
    for x, other in orders(node):
        if (array := _floats(other)) is None or (node.op_type == "Div" and not array.all()):
            continue
        if node.op_type in ("Add", "Sub"):
            return _absorbing(editor, x, None, array if node.op_type == "Add" else -array)
        return _absorbing(editor, x, array if node.op_type == "Mul" else 1 / array, None)
    return None


@simplifies("BatchNormalization")
def batch_norm(editor: Editor, node: Node) -> Value | None:
    x, get = operand(node), node.attributes.get
    gain, bias, mean, variance = (_floats(operand(node, position)) for position in range(1, 5))
    if gain is None or bias is None or mean is None or variance is None or not x.shape or gain.ndim != 1:
        return None
    variance += get("epsilon", 1e-5)
    if get("training_mode") or len(node.outputs) > 1 or not (variance > 0).all():
        return None
    scale, sizes = gain / np.sqrt(variance), [-1, *[1] * (len(x.shape) - 2)]
    return _absorbing(editor, x, scale.reshape(sizes), (bias - mean * scale).reshape(sizes))


@simplifies("Add")
def gemm(editor: Editor, node: Node) -> Value | None:
    """Add broadcasts both ways, but Gemm only its third input."""
    for product, bias in orders(node):
        inner = editor.only_for(product, "MatMul")
        if inner and product.dtype is not None and product.dtype.kind == "f" and bias.shape is not None:
            a, b, shape = operand(inner), operand(inner, 1), product.shape or ()
            fits = len(bias.shape) <= 2 and all(it in (1, size) for it, size in zip(bias.shape[::-1], shape[::-1]))
            if len(a.shape or ()) == len(b.shape or ()) == 2 and fits and not _is_dequantized(a):
                return editor.emit("Gemm", a, b, bias)
    return None


@simplifies("Conv")
def padded_by_itself(editor: Editor, node: Node) -> Value | None:
    pad = editor.only_for(operand(node), "Pad")
    if not pad or node.attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or has(pad, 3):
        return None
    fill = number(operand(pad, 2)) if has(pad, 2) else pad.attributes.get("value", 0)
    pads = ints(pad, 1, "pads")
    if not pads or min(pads) < 0 or fill != 0 or pad.attributes.get("mode", "constant") != "constant":
        return None
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if any(before[:2] + after[:2]) or _is_dequantized(operand(pad)):
        return None
    added = before[2:] + after[2:]
    attributes = {name: it for name, it in node.attributes.items() if name != "auto_pad"}
    attributes["pads"] = [a + b for a, b in zip(added, attributes.get("pads", [0] * len(added)))]
    return editor.emit("Conv", operand(pad), *node.inputs[1:], **attributes)


@simplifies("Conv")
def scaled_input(editor: Editor, node: Node) -> Value | None:
    inner, weight = editor.only_for(operand(node), "Mul", "Div"), operand(node, 1)
    if not inner or not weight.is_constant or is_activation(inner):  # which a runtime fuses only while it is whole
        return None
    for x, other in orders(inner):
        array = _floats(other)
        if array is not None and array.size == 1 and array.all() and x.shape == operand(node).shape:
            scale = array.reshape(()) ** (1 if inner.op_type == "Mul" else -1)
            if _is_tame(scale) and x.shape is not None and not _is_dequantized(x):
                scaled = editor.derived(weight, weight.shape or (), partial(np.multiply, scale))
                return editor.emit("Conv", x, scaled, *node.inputs[2:], **node.attributes)
    return None


@simplifies("Conv MatMul")
def expanded_factor(editor: Editor, node: Node) -> Value | None:
    """A repair may spread a factor over the whole tensor, to keep a runtime from a coarse fusion. None is cheaper."""
    inner, weight = editor.only_for(operand(node), "Mul"), operand(node, 1)
    for x, other in orders(inner) if inner and weight.is_stored else ():
        spread = made_by(other, "Expand")
        scale = _floats(operand(spread)) if spread and x.shape == other.shape and x.shape is not None else None
        if scale is not None and scale.size == 1 and scale.all() and _is_tame(scale) and not _is_dequantized(x):
            scaled = editor.derived(weight, weight.shape or (), partial(np.multiply, scale.reshape(())))
            return editor.emit(node.op_type, x, scaled, *node.inputs[2:], **node.attributes)
    return None


@simplifies("Conv ConvTranspose")
def without_subnormal_weights(editor: Editor, node: Node) -> Value | None:
    """Weight decay leaves them in unused channels. Some processors take a hundred times as long over each product."""
    weight = operand(node, 1)
    if weight.dtype != np.float32 or not weight.is_stored or not weight.count or weight in editor.scanned:
        return None
    editor.scanned.add(weight)
    magnitude = np.abs(np.asarray(weight.array) if weight.weight is None else mapped(weight.weight))
    if not ((magnitude < _SMALLEST_NORMAL) & (magnitude > 0)).any():
        return None
    # Where most filters have nothing larger, the layer's results are themselves of that size.
    if np.median(magnitude.reshape(len(magnitude), -1).max(1)) < 1e-20:
        return None
    flushed = editor.derived(weight, weight.shape or (), lambda it: np.where(abs(it) < _SMALLEST_NORMAL, 0, it))
    editor.scanned.add(flushed)
    return editor.emit(node.op_type, operand(node), flushed, *node.inputs[2:], **node.attributes)


@simplifies("Mul")
def scaled_product(editor: Editor, node: Node) -> Value | None:
    """A gain for each column of `x @ weight + bias`, such as a transformer's layer scale."""
    for y, other in orders(node):
        added = editor.only_for(y, "Add")
        for product, bias in orders(added) if added else [(y, None)]:
            inner, gain = editor.only_for(product, "MatMul"), _floats(other)
            if inner is None or gain is None or not y.shape or product.shape != y.shape:
                continue
            x, weight = operand(inner), operand(inner, 1)
            factors = _along(gain, len(y.shape), len(y.shape) - 1, y.shape[-1])
            shift = np.zeros(()) if bias is None else _floats(bias)
            if factors is None or shift is None or not _is_tame(factors) or _is_dequantized(x):
                continue
            if weight.is_stored and len(weight.shape or ()) == 2:
                scaled = editor.derived(weight, weight.shape or (), partial(np.multiply, factors))
                result = editor.emit("MatMul", x, scaled)
                return result if bias is None else editor.emit("Add", result, (shift * factors).astype(y.dtype))
    return None
