"""Activations, in forms that overflow no sooner than the kernels do and that ONNX Runtime fuses again."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from rewriter import Array, Op, Tensor, Unsupported, node

from ..kernels.elementary import expm1, log1p
from .layout import positions_along


@node("Relu")
def relu(op: Op, x: Tensor) -> Tensor:
    return op.Max(x, 0)


@node("PRelu")
def parametric_relu(op: Op, x: Tensor, slope: Tensor) -> Tensor:
    return op.Relu(x) + op.Min(x, 0) * slope


@node("LeakyRelu")
def leaky_relu(op: Op, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return op.Max(x, x * alpha) if 0 < alpha <= 1 else op.Where(x < 0, x * alpha, x)


@node("Elu", widen=True)
def elu(op: Op, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return op.Relu(x) + alpha * expm1(op.Min(x, 0))


@node("Selu", widen=True)
def selu(op: Op, x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * op.Elu(x, alpha=alpha)


@node("Celu", widen=True)
def celu(op: Op, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return op.Relu(x) + alpha * expm1(op.Min(x, 0) / alpha)


@node("HardSigmoid", widen=True)
def hard_sigmoid(op: Op, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return op.Clip(x * alpha + beta, 0, 1)


# ONNX defines this and Gelu with float32 constants, so its evaluator is no reference in float64.
@node("HardSwish", reference=lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
def hard_swish(op: Op, x: Tensor) -> Tensor:
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@node("Softplus", widen=True)
def softplus(op: Op, x: Tensor) -> Tensor:
    return op.Relu(x) + log1p(op.Exp(-abs(x)))


@node("Softsign", widen=True)
def softsign(op: Op, x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@node("Mish", widen=True)
def mish(op: Op, x: Tensor) -> Tensor:
    return x * op.Tanh(softplus(op, x) if x.dtype == np.float64 else op.Softplus(x))


@node("Shrink")
def shrink(op: Op, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    if not x.is_float and x.dtype.itemsize > 4:
        raise Unsupported("its bounds are floats, which cannot hold 64-bit integers")
    real = x if x.is_float else x.cast(np.float64)
    return op.Where(real < -lambd, real + bias, op.Where(real > lambd, real - bias, 0)).cast(x.dtype)


def _gelu_reference(x: Array, *, approximate: str) -> Array:
    if approximate == "tanh":
        return np.asarray(x * (np.tanh((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5, x.dtype)
    return np.asarray(x * (np.vectorize(math.erf, [float])(x / math.sqrt(2)) + 1) * 0.5, x.dtype)


@node("Gelu", widen=True, reference=_gelu_reference)
def gelu(op: Op, x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * (op.Tanh((x + op.Pow(x, 3.0) * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


@node("Swish", widen=True)
def swish(op: Op, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * op.Sigmoid(x * alpha)


@node("GeGLU", widen=True)
def gelu_gate(op: Op, gate: Tensor, value: Tensor, *, approximate: str = "none") -> Tensor:
    return op.Gelu(gate, approximate=approximate) * value


@node("SwiGLU", widen=True)
def swish_gate(op: Op, gate: Tensor, value: Tensor, *, alpha: float = 1.0) -> Tensor:
    return swish(op, gate, alpha=alpha) * value


# Along one axis


def _along_last_axis(op_type: str, op: Op, x: Tensor, *, axis: int = -1) -> Tensor:
    if x.axis(axis) == x.rank - 1:
        raise Unsupported
    return op.several(1, op_type, x.transpose(axis, -1), axis=-1)[0].transpose(axis, -1)


def _on_a_matrix(op_type: str, op: Op, x: Tensor, *, axis: int = -1) -> Tensor:
    if x.rank == 2 or x.axis(axis) != x.rank - 1:
        raise Unsupported
    rows = x.unsqueeze(0) if x.rank == 1 else x.flatten(0, -2)
    return op.several(1, op_type, rows, axis=1)[0].reshape(x.sizes)


for _op_type in ("Softmax", "LogSoftmax", "Hardmax"):
    node(_op_type, name=f"{_op_type}.last_axis", plainer=True)(partial(_along_last_axis, _op_type))
    node(_op_type, name=f"{_op_type}.matrix", plainer=True)(partial(_on_a_matrix, _op_type))


@node("Softmax", widen=True)
def softmax(op: Op, x: Tensor, *, axis: int = -1) -> Tensor:
    powers = op.Exp(x - x.max(axis, True))
    return powers / powers.sum(axis, True)


@node("LogSoftmax", widen=True)
def log_softmax(op: Op, x: Tensor, *, axis: int = -1) -> Tensor:
    shifted = x - x.max(axis, True)
    return shifted - op.Log(op.Exp(shifted).sum(axis, True))


@node("Hardmax")
def hardmax(op: Op, x: Tensor, *, axis: int = -1) -> Tensor:
    # ArgMax fails on an empty axis. The element after the last never wins, since the first of equals does.
    padded = x if isinstance(x.shape[axis], int) else x.pad({axis: (0, 1)}, -math.inf)
    return op.Equal(op.ArgMax(padded, axis=axis), positions_along(op, x.size(axis), axis, x.rank)).cast(x.dtype)


# The activations that a recurrent layer may name: each with the defaults of the parameters that it takes.

RECURRENT: dict[str, tuple[Callable[..., Tensor], tuple[float | None, ...]]] = {
    "relu": (lambda x: x.op.Relu(x), ()),
    "tanh": (lambda x: x.op.Tanh(x), ()),
    "sigmoid": (lambda x: x.op.Sigmoid(x), ()),
    "softsign": (lambda x: x.op.Softsign(x), ()),
    "softplus": (lambda x: x.op.Softplus(x), ()),
    "leakyrelu": (lambda x, alpha: x.op.LeakyRelu(x, alpha=alpha), (0.01,)),
    "elu": (lambda x, alpha: x.op.Elu(x, alpha=alpha), (1.0,)),
    "thresholdedrelu": (lambda x, alpha: x.op.ThresholdedRelu(x, alpha=alpha), (None,)),
    "hardsigmoid": (lambda x, alpha, beta: x.op.HardSigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (None, None)),
    "scaledtanh": (lambda x, alpha, beta: alpha * x.op.Tanh(beta * x), (None, None)),
}
