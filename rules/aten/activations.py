"""Activation functions, softmax, and dropout at inference."""

import math

import numpy as np

from rewriter import DType, Op, Tensor, Unsupported, aten

from ..kernels import elementary
from .comparison import clamp
from .references import elementwise as reference

_SELU = 1.6732632423543772, 1.0507009873554805  # alpha and scale


def _at_inference(training: bool) -> None:
    if training:
        raise Unsupported("it is random in training mode; call model.eval() before the export", way_out="")


# Piecewise linear


@aten("relu", reference=lambda x: np.maximum(x, 0))
def relu(op: Op, x: Tensor) -> Tensor:
    return op.Relu(x) if x.is_float else op.Max(x, 0)


@aten("hardtanh", reference=lambda x, low, high: np.clip(x, low, high).astype(x.dtype))
def hardtanh(op: Op, x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    low, high = (op.tensor(it if x.is_float else int(it), x.dtype) for it in (min_val, max_val))
    return clamp(op, x, low, high)


@aten("relu6", reference=lambda x: np.clip(x, 0, 6))
def relu6(op: Op, x: Tensor) -> Tensor:
    return hardtanh(op, x, 0, 6)


@aten("leaky_relu", reference=reference.leaky_relu)
def leaky_relu(op: Op, x: Tensor, negative_slope: float = 0.01) -> Tensor:
    if x.dtype == np.float64:
        return op.Where(x > 0, x, x * negative_slope)
    return op.LeakyRelu(x, alpha=float(negative_slope))


@aten("_prelu_kernel", reference=reference.leaky_relu)
def broadcast_prelu(op: Op, x: Tensor, weight: Tensor) -> Tensor:
    return op.Where(x > 0, x, x * weight) if x.dtype == np.float64 else op.PRelu(x, weight)


@aten("prelu", reference=reference.prelu)
def prelu(op: Op, x: Tensor, weight: Tensor) -> Tensor:
    return broadcast_prelu(op, x, weight.reshape([-1, *[1] * (x.rank - 2)] if x.rank > 1 else []))


@aten("rrelu", limits="inference", reference=lambda x, lower, upper, *_: reference.leaky_relu(x, (lower + upper) / 2))
def rrelu(
    op: Op, x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: object = None
) -> Tensor:
    _at_inference(training)
    return leaky_relu(op, x, (lower + upper) / 2)


@aten("threshold", reference=lambda x, threshold, value: np.where(x <= threshold, x.dtype.type(value), x))
def threshold(op: Op, x: Tensor, threshold: float, value: float) -> Tensor:
    if not x.is_float:
        threshold, value = int(threshold), int(value)
    return op.Where(x <= threshold, value, x)


@aten("hardshrink", reference=lambda x, lambd: np.where((x >= -lambd) & (x <= lambd), 0, x))
def hardshrink(op: Op, x: Tensor, lambd: float = 0.5) -> Tensor:
    return op.Where(abs(x) <= lambd, 0, x)


@aten("softshrink", reference=lambda x, lambd: np.sign(x) * np.maximum(abs(x) - lambd, 0))
def softshrink(op: Op, x: Tensor, lambd: float = 0.5) -> Tensor:
    return x - hardtanh(op, x, -lambd, lambd)


@aten("hardsigmoid", noise=3e-7, reference=lambda x: np.clip(x + 3, 0, 6) / 6)
def hardsigmoid(op: Op, x: Tensor) -> Tensor:
    return relu6(op, x + 3) / 6 if x.dtype == np.float64 else op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


# Smooth


@aten("hardswish", noise=3e-7, reference=lambda x: x * (np.clip(x + 3, 0, 6) / 6))
def hardswish(op: Op, x: Tensor) -> Tensor:
    return x * hardsigmoid(op, x)


@aten("elu", noise=3e-7, reference=reference.elu)
def elu(op: Op, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if x.dtype == np.float64 or input_scale != 1:
        return op.Where(x > 0, x, elementary.expm1(x * input_scale) * alpha) * scale
    return op.Elu(x, alpha=float(alpha)) * scale


@aten("selu", noise=3e-7, reference=lambda x: reference.elu(x, *_SELU))
def selu(op: Op, x: Tensor) -> Tensor:
    return elu(op, x, *_SELU)


@aten("celu", noise=3e-7, reference=lambda x, alpha: reference.elu(x, alpha, 1, 1 / alpha))
def celu(op: Op, x: Tensor, alpha: float = 1) -> Tensor:
    return elu(op, x, alpha, 1, 1 / alpha)


@aten("gelu", widen=True, noise=2e-6, reference=reference.gelu)
def gelu(op: Op, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise Unsupported(f"it has no approximation {approximate!r}")
    if op.allows("Gelu") and x.dtype == np.float32:
        return op.Gelu(x, approximate=approximate)
    # In the order of PyTorch's exporter, which runtimes know and fuse.
    if approximate == "tanh":
        return x * (op.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


@aten("silu", noise=4e-6, reference=lambda x: x * reference.sigmoid(x))
def silu(op: Op, x: Tensor) -> Tensor:
    return x * op.Sigmoid(x)


@aten("glu", noise=4e-6, reference=reference.glu)
def glu(op: Op, x: Tensor, dim: int = -1) -> Tensor:
    half = x.size(dim) // 2
    return x.slice(dim, 0, half) * op.Sigmoid(x.slice(dim, half))


@aten("softplus", widen=True, reference=reference.softplus)
def softplus(op: Op, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    smooth = elementary.softplus(x * beta) / beta
    # From 17 on, the two branches are the same float32.
    return smooth if threshold >= 17 and x.dtype == np.float32 else op.Where(x * beta > threshold, x, smooth)


@aten("mish", widen=True, reference=lambda x: x * np.tanh(np.logaddexp(0, x)))
def mish(op: Op, x: Tensor) -> Tensor:
    return x * op.Tanh(elementary.softplus(x))


@aten("log_sigmoid", "log_sigmoid_forward", reference=lambda x: -np.logaddexp(0, -x))
def log_sigmoid(op: Op, x: Tensor) -> Tensor:
    return -elementary.softplus(-x)


# Softmax


def _normalised(op: Op, op_type: str, x: Tensor, dim: int, dtype: DType | None) -> Tensor:
    x = x if dtype is None else x.cast(dtype)
    if not x.rank:
        return _normalised(op, op_type, x.unsqueeze(0), 0, None).squeeze(0)
    return op.several(1, op_type, x, axis=x.axis(dim))[0]


@aten("softmax", "special_softmax", reference=reference.softmax)
def softmax(op: Op, x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _normalised(op, "Softmax", x, dim, dtype)


@aten("log_softmax", "special_log_softmax", reference=reference.log_softmax)
def log_softmax(op: Op, x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _normalised(op, "LogSoftmax", x, dim, dtype)


@aten("_softmax", reference=lambda x, dim, _: reference.softmax(x, dim))
def inner_softmax(op: Op, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return softmax(op, x.cast(np.float32) if half_to_float else x, dim)


@aten("_log_softmax", reference=lambda x, dim, _: reference.log_softmax(x, dim))
def inner_log_softmax(op: Op, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return log_softmax(op, x.cast(np.float32) if half_to_float else x, dim)


@aten("_safe_softmax", reference=reference.safe_softmax)
def safe_softmax(op: Op, x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return op.Where(op.Equal(x, -math.inf).all(dim, True), 0, softmax(op, x, dim, dtype))


# Dropout


@aten(
    *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"),
    limits="inference",
    reference=lambda x, p, train: x,
)
def dropout(op: Op, x: Tensor, p: float, train: bool) -> Tensor:
    _at_inference(train and p > 0)
    return x


@aten("native_dropout", limits="inference", reference=lambda x, p, train: (x, np.ones(x.shape, bool)))
def native_dropout(op: Op, x: Tensor, p: float, train: bool = True) -> tuple[Tensor, Tensor]:
    return dropout(op, x, p, train), op.full(x.sizes, True, bool)
