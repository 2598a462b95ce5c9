"""A constant scale, shift or pad beside a Conv, a Gemm or a norm goes into that node. Only rounding changes."""

from dataclasses import replace
from functools import partial

import numpy as np

from rewriter import MOVERS, Array, Op, Producer, Tensor, node

from .fusions import is_activation

_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
_NORMS = ("LayerNormalization", "RMSNormalization")


def _floats(x: Tensor) -> Array | None:
    """A small constant, in float64. In half precision a product of weights would round too much."""
    array = x.small_constant
    if array is None or array.dtype not in (np.float32, np.float64) or not np.isfinite(array).all():
        return None
    return array.astype(np.float64)


def _is_tame(scale: Array) -> bool:
    """Whether weights stay far from overflow and underflow."""
    return bool(((scale == 0) | ((abs(scale) > 1e-20) & (abs(scale) < 1e10))).all())


def _is_dequantized(x: Tensor) -> bool:
    """ONNX Runtime rounds the float weights of a layer directly between two roundings, so none is put there."""
    while before := x.made_by(*MOVERS, "MaxPool", "Resize"):
        x = before[0]
    return x.made_by("DequantizeLinear", "com.microsoft::DequantizeLinear") is not None


def _along(array: Array, y: Tensor, axis: int) -> Array | None:
    """One number for each channel of `y`, if the constant varies along no other axis."""
    shape, channels = (1,) * (y.rank - array.ndim) + array.shape, y.shape[axis]
    fits = len(shape) == y.rank and shape[axis] == array.size and array.size in (1, channels)
    return np.broadcast_to(array.ravel(), channels) if fits and isinstance(channels, int) else None


def _scaled(weight: Tensor, factors: Array) -> Tensor:
    return weight.changed(partial(np.multiply, factors))


def _absorbing(y: Tensor, scale: Array | None, shift: Array | None) -> Tensor | None:
    """The layer that makes `y`, changed to give `y * scale + shift`."""
    layer = y.only_from("Conv", "ConvTranspose", "Gemm", *_NORMS)
    if not layer or len(layer.outputs) > 1 or _is_dequantized(layer[0]):
        return None
    kind, weight, get = layer.op_type, layer[1], layer.attributes.get
    axis = y.rank - 1 if kind in _NORMS else 1
    bias = _floats(layer[2]) if layer.has(2) else np.zeros(())
    if bias is None or not weight.is_constant or get("beta", 1) != 1 or bias.size not in (1, y.shape[axis]):
        return None
    if kind in _NORMS and (y.axis(get("axis", -1)) != axis or weight.shape != y.shape[-1:]):
        return None
    if (bias.ndim == 2 and bias.shape[0] != 1) or (kind == "RMSNormalization" and shift is not None):
        return None
    factors = _along(np.ones(()) if scale is None else scale, y, axis)
    terms = _along(np.zeros(()) if shift is None else shift, y, axis)
    if factors is None or terms is None or not _is_tame(factors):
        return None
    if scale is not None:
        if kind == "ConvTranspose" and get("group", 1) != 1:
            return None
        outer = int(kind == "ConvTranspose" or (kind == "Gemm" and not get("transB")))
        weight = _scaled(weight, factors.reshape([-1 if i == outer else 1 for i in range(weight.rank)]))
    if shift is None and not layer.has(2):
        return layer.again(layer[0], weight)
    return layer.again(layer[0], weight, y.op.tensor(bias.ravel() * factors + terms, y.dtype))


@node("Add", "Div", "Mul", "Sub", scope="optimize")
def after_a_layer(op: Op, it: Producer) -> Tensor | None:
    for y, other in it.orders:
        if (array := _floats(other)) is None or (it.op_type == "Div" and not array.all()):
            continue
        if it.op_type in ("Add", "Sub"):
            return _absorbing(y, None, array if it.op_type == "Add" else -array)
        return _absorbing(y, array if it.op_type == "Mul" else 1 / array, None)
    return None


@node("BatchNormalization", scope="optimize")
def norm_in_the_layer(op: Op, it: Producer) -> Tensor | None:
    x, get = it[0], it.attributes.get
    gain, bias, mean, variance = (_floats(it[position]) for position in range(1, 5))
    if gain is None or bias is None or mean is None or variance is None or gain.ndim != 1:
        return None
    variance += get("epsilon", 1e-5)
    if get("training_mode") or len(it.outputs) > 1 or not (variance > 0).all():
        return None
    scale, sizes = gain / np.sqrt(variance), [-1, *[1] * (x.rank - 2)]
    return _absorbing(x, scale.reshape(sizes), (bias - mean * scale).reshape(sizes))


@node("Add", scope="optimize")
def product_with_its_bias(op: Op, it: Producer) -> Tensor | None:
    """Add broadcasts both ways, but Gemm only its third input."""
    for product, bias in it.orders:
        if (inner := product.only_from("MatMul")) and product.dtype.kind == "f":
            fits = all(size in (1, wanted) for size, wanted in zip(bias.shape[::-1], product.shape[::-1]))
            if inner[0].rank == inner[1].rank == 2 and bias.rank <= 2 and fits and not _is_dequantized(inner[0]):
                return op.Gemm(inner[0], inner[1], bias)
    return None


@node("Conv", scope="optimize")
def padded_by_itself(op: Op, it: Producer) -> Tensor | None:
    pad = it[0].only_from("Pad")
    if not pad or it.attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or pad.has(3):
        return None
    pads, is_with_zeros = pad.ints(1), not pad.has(2) or pad[2].number == 0
    if not pads or min(pads) < 0 or not is_with_zeros or pad.attributes.get("mode", "constant") != "constant":
        return None
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if any(before[:2] + after[:2]) or _is_dequantized(pad[0]):
        return None
    added = before[2:] + after[2:]
    total = [a + b for a, b in zip(added, it.attributes.get("pads", [0] * len(added)))]
    return replace(it, attributes={**it.attributes, "auto_pad": None, "pads": total}).again(pad[0])


def _with_the_factor(layer: Producer, x: Tensor, factor: Array) -> Tensor | None:
    """The layer on `x * factor`, for one number."""
    if x.shape != layer[0].shape or not _is_tame(factor) or _is_dequantized(x):
        return None
    return layer.again(x, _scaled(layer[1], factor.reshape(())))


@node("Conv", scope="optimize")
def scaled_input(op: Op, it: Producer) -> Tensor | None:
    inner = it[0].only_from("Mul", "Div")
    if not inner or not it[1].is_constant or is_activation(it[0]):  # which a runtime fuses only while it is whole
        return None
    for x, other in inner.orders:
        if (factor := _floats(other)) is not None and factor.size == 1 and factor.all():
            return _with_the_factor(it, x, factor if inner.op_type == "Mul" else 1 / factor)
    return None


@node("Conv", "MatMul", scope="optimize")
def expanded_factor(op: Op, it: Producer) -> Tensor | None:
    """A repair may spread a factor over the whole tensor, to keep a runtime from a coarse fusion. None is cheaper."""
    inner = it[0].only_from("Mul")
    if not inner or not it[1].is_constant:
        return None
    for x, other in inner.orders:
        factor = _floats(spread[0]) if (spread := other.made_by("Expand")) else None
        if factor is not None and factor.size == 1 and factor.all():
            return _with_the_factor(it, x, factor)
    return None


def _has_stray_subnormals(weight: Array) -> bool:
    """Not where most filters have nothing larger, since the layer's results are then themselves of that size."""
    magnitude = np.abs(weight)
    if not ((magnitude < _SMALLEST_NORMAL) & (magnitude > 0)).any():
        return False
    return bool(np.median(magnitude.reshape(len(magnitude), -1).max(1)) >= 1e-20)


@node("Conv", "ConvTranspose", scope="optimize")
def without_subnormal_weights(op: Op, it: Producer) -> Tensor | None:
    """Weight decay leaves them in unused channels. Some processors take a hundred times as long over each product."""
    if it[1].dtype != np.float32 or not it[1].inspected(_has_stray_subnormals):
        return None
    return it.again(it[0], it[1].changed(lambda array: np.where(abs(array) < _SMALLEST_NORMAL, 0, array)))


@node("Mul", scope="optimize")
def scaled_product(op: Op, it: Producer) -> Tensor | None:
    """A gain for each column of `x @ weight + bias`, such as a transformer's layer scale."""
    for y, other in it.orders:
        added, gain = y.only_from("Add"), _floats(other)
        for product, bias in added.orders if added else [(y, None)]:
            inner = product.only_from("MatMul")
            if not inner or gain is None or not y.rank or product.shape != y.shape:
                continue
            factors, shift = _along(gain, y, y.rank - 1), np.zeros(()) if bias is None else _floats(bias)
            if factors is None or shift is None or not _is_tame(factors) or _is_dequantized(inner[0]):
                continue
            if inner[1].is_constant and inner[1].rank == 2:
                result = inner[0] @ _scaled(inner[1], factors)
                return result if bias is None else op.Add(result, op.tensor(shift * factors, y.dtype))
    return None
