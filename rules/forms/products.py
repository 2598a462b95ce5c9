"""MatMul by a weight, in floats and quantised."""

from typing import Any

import numpy as np

from rewriter import Array, Op, Tensor, Unsupported, node

from .layers import require


def _is_a_layer(x: Tensor, weight: Tensor) -> bool:
    return x.dtype == np.float32 and weight.is_constant and weight.rank == 2 and x.rank >= 2 and 0 not in weight.shape


def _layer_and_bias(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The input, the weight and the bias of `a + b`."""
    for y, bias in ((a, b), (b, a)):
        product = y.made_by("MatMul")
        if product and _is_a_layer(product[0], product[1]) and bias.is_constant and bias.shape == y.shape[-1:]:
            return product[0], product[1], bias
    raise Unsupported


def _rows(x: Tensor, weight: Tensor) -> Tensor:
    return x.reshape([-1, weight.static(0)])


def _unflattened(y: Tensor, x: Tensor) -> Tensor:
    return y.reshape([*x.sizes[:-1], y.static(-1)])


def _transposed(weight: Tensor, *ones: int) -> Tensor:
    return weight.repacked([*weight.shape[::-1], *ones], np.float32, np.transpose)


@node("MatMul", scope="tune", name="MatMul.flat")
def flat(op: Op, x: Tensor, weight: Tensor) -> Tensor:
    require(_is_a_layer(x, weight) and x.rank > 2)
    return _unflattened(op.Gemm(_rows(x, weight), weight), x)


@node("Add", scope="tune", name="MatMul.gemm")
def gemm(op: Op, a: Tensor, b: Tensor) -> Tensor:
    x, weight, bias = _layer_and_bias(a, b)
    return _unflattened(op.Gemm(_rows(x, weight), _transposed(weight), bias, transB=1), x)


@node("Add", scope="tune", name="MatMul.weights_first")
def weights_first(op: Op, a: Tensor, b: Tensor) -> Tensor:
    x, weight, bias = _layer_and_bias(a, b)
    return _unflattened((_transposed(weight) @ _rows(x, weight).transpose()).transpose(), x) + bias


def _centred(codes: Array, zero_points: tuple[int, ...]) -> Array:
    return codes.astype(np.float32) - np.array(zero_points, np.float32)


def _float_operands(x: Tensor, weight: Tensor, x_zero: Tensor | None, zero_points: Array) -> tuple[Tensor, Tensor]:
    """Each without its zero points. Those of the weight go along its last axis."""
    weight = weight.repacked(weight.shape, np.float32, _centred, tuple(zero_points.ravel().tolist()))
    x = x.cast(np.float32)
    return (x if x_zero is None else x - x_zero.cast(np.float32).reshape([])), weight


@node("Cast", scope="tune", name="MatMulInteger.in_floats")
def integer_product(op: Op, sums: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    """The sums become floats anyway, so adding them up in floats only rounds a little more often."""
    if (product := sums.made_by("MatMulInteger")) is None or to != 1:
        raise Unsupported
    x_zero, weight_zero = (*product.inputs, None, None)[2:4]
    zero_points = np.zeros(1) if weight_zero is None else weight_zero.constant
    if zero_points is None or zero_points.ndim > 1 or (x_zero is not None and x_zero.shape not in ((), (1,))):
        raise Unsupported
    x, weight = _float_operands(product[0], product[1], x_zero, zero_points)
    return x @ weight


@node("Cast", scope="tune", name="ConvInteger.in_floats")
def integer_convolution(op: Op, sums: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    """The padding is the zero point, so that is subtracted first."""
    if (layer := sums.made_by("ConvInteger")) is None or to != 1:
        raise Unsupported
    x_zero, weight_zero = (*layer.inputs, None, None)[2:4]
    zero_points = np.zeros(1) if weight_zero is None else weight_zero.constant
    if zero_points is None or zero_points.size > 1:
        raise Unsupported
    return op.Conv(*_float_operands(layer[0], layer[1], x_zero, zero_points), **layer.attributes)


def _dequantized(codes: Array, zero_points: tuple[int, ...], scales: tuple[float, ...], axis: int) -> Array:
    shape = [-1 if it == axis % max(codes.ndim, 1) else 1 for it in range(codes.ndim)]
    centred = codes.astype(np.int64) - np.array(zero_points, np.int64).reshape(shape)
    return np.asarray(centred.astype(np.float32) * np.array(scales, np.float32).reshape(shape))


def _stored_in_floats(x: Tensor | None) -> Tensor | None:
    """The weight that a DequantizeLinear gives, or else `x` itself."""
    made = None if x is None else x.made_by("DequantizeLinear")
    if made is None or made.output.dtype != np.float32 or made.attributes.get("block_size"):
        return x
    codes, scales = made[0], made[1].constant
    zero_points = made[2].constant if len(made.inputs) > 2 else np.zeros(1, int)
    if not codes.is_constant or codes.dtype.kind not in "iu" or scales is None or zero_points is None:
        return x
    how = tuple(zero_points.ravel().tolist()), tuple(scales.ravel().tolist()), made.attributes.get("axis", 1)
    return codes.repacked(codes.shape, np.float32, _dequantized, *how)


def _with_float_weights(op_type: str) -> None:
    @node(op_type, scope="tune", name=f"{op_type}.float_weights")
    def rule(op: Op, x: Tensor, *weights: Tensor | None, **attributes: Any) -> Tensor:
        """A runtime without integer kernels may dequantise the weights on every run, and then cannot pack them."""
        stored = [_stored_in_floats(it) for it in weights]
        require(stored != list(weights))
        return op.several(1, op_type, x, *stored, **attributes)[0]


for _op_type in ("Conv", "Gemm", "MatMul"):
    _with_float_weights(_op_type)
