"""Constant factors: finding them in a product, and putting them into a layer's weights."""

import numpy as np

from rewriter import Tensor

_DEEPEST = 4


def is_number(x: Tensor, beside: Tensor) -> float | None:
    """Its value, if it is one constant number that leaves the shape of `beside` as it is."""
    if (spread := x.made_by("Expand")) and x.shape == beside.shape:  # as a repair writes it
        x = spread[0]
    if x.is_constant and set(x.shape) <= {1} and x.rank <= beside.rank:
        return float(np.asarray(x.constant).item())
    return None


def factors_of(x: Tensor, depth: int = 0) -> tuple[float, list[Tensor]]:
    """A number above zero and some tensors, whose product is `x`."""
    step = x.made_by("Mul", "Div") if depth < _DEEPEST and x.is_float else None
    if step is None:
        return 1, [x]
    orders = [(step[0], step[1]), (step[1], step[0])] if step.op_type == "Mul" else [(step[0], step[1])]
    for other, constant in orders:
        if (number := is_number(constant, other)) and 0 < number < np.inf:
            inner, tensors = factors_of(other, depth + 1)
            return inner * number if step.op_type == "Mul" else inner / number, tensors
    if step.op_type == "Div":
        return 1, [x]
    (first, some), (second, others) = factors_of(step[0], depth + 1), factors_of(step[1], depth + 1)
    return first * second, [*some, *others]


def scaled_weight(weight: Tensor, factor: float) -> Tensor:
    return weight.repacked(weight.shape, weight.dtype, np.multiply, factor)


def scaled_layer(x: Tensor, factor: float) -> Tensor:
    """`x * factor`, at no cost where `x` comes from a layer with constant weights."""
    layer = x.made_by("Conv", "Gemm", "MatMul")
    if layer and all(it is not None and it.is_constant for it in layer.inputs[1:]):
        return layer.again(layer[0], *(scaled_weight(layer[i], factor) for i in range(1, len(layer.inputs))))
    total = x.made_by("Add")
    for product, bias in ((total[0], total[1]), (total[1], total[0])) if total else ():
        if bias.is_constant and product.made_by("Conv", "MatMul"):
            return scaled_layer(product, factor) + scaled_weight(bias, factor)
    return x * factor
