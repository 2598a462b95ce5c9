"""NumPy references for elementwise functions and activations."""

from typing import Any

import numpy as np
import scipy

from rewriter import Array, DType


def sigmoid(x: Array) -> Any:
    return scipy.special.expit(x) if np.isrealobj(x) else (1 + np.tanh(x / 2)) / 2


def erf(x: Array) -> Any:
    return scipy.special.erf(x)


def entropy(x: Array) -> Any:
    return scipy.special.entr(x)


def xlogy(x: Array, y: Array) -> Any:
    return scipy.special.xlogy(x, y)


def xlog1py(x: Array, y: Array) -> Any:
    return scipy.special.xlog1py(x, y)


def logit(x: Array, eps: float | None) -> Any:
    if eps is not None and eps >= 0:
        low = x.dtype.type(eps)
        x = np.select([x < low, x > 1 - low], [low, 1 - low], x)
    return scipy.special.logit(x)


def sign(x: Array) -> Any:
    if x.dtype.kind == "b":
        return x
    return np.sign(x) if np.iscomplexobj(x) else np.nan_to_num(np.sign(x))


def ldexp(x: Array, exponent: Array) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float32)
    return x * np.exp2(exponent) if exponent.dtype.kind == "f" else np.ldexp(x, exponent.astype(np.int64))


def nan_to_num(x: Array, nan: float, posinf: float | None, neginf: float | None) -> Any:
    return np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)


def within_own_type(
    got: tuple[Array], want: tuple[Array], x: Array, nan: float, posinf: float | None, neginf: float | None
) -> tuple[tuple[Array], tuple[Array]]:
    """A reference computes float16 in float32, whose largest number is another."""
    if x.dtype.kind in "biuc" or x.dtype.itemsize > 2:
        return got, want
    top = np.float32(65504 if x.dtype == np.float16 else (2 - 2**-7) * 2.0**127)
    replaced = [(x == np.inf) & (posinf is None), (x == -np.inf) & (neginf is None)]
    return got, (np.select(replaced, [top, -top], want[0]),)


def leaky_relu(x: Array, slope: Any) -> Any:
    return np.where(x > 0, x, x * slope)


def prelu(x: Array, weight: Array) -> Any:
    return leaky_relu(x, weight.reshape([-1, *[1] * (x.ndim - 2)] if x.ndim > 1 else []))


def elu(x: Array, alpha: float, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * np.where(x > 0, x, alpha * np.expm1(x * input_scale))


def gelu(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        return x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))
    return x * scipy.special.ndtr(x)


def softplus(x: Array, beta: float, threshold: float) -> Any:
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def glu(x: Array, dim: int) -> Any:
    value, gate = np.split(x, 2, dim)
    return value * sigmoid(gate)


def log_softmax(x: Array, dim: int, dtype: DType | None = None) -> Any:
    x = x if dtype is None else x.astype(dtype).astype(np.promote_types(dtype, np.float32))
    axis = dim if x.ndim else None
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x: Array, dim: int, dtype: DType | None = None) -> Any:
    return np.exp(log_softmax(x, dim, dtype))


def safe_softmax(x: Array, dim: int, dtype: DType | None) -> Any:
    return np.where(np.isneginf(x).all(dim if x.ndim else None, keepdims=True), 0, softmax(x, dim, dtype))
