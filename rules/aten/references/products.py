"""NumPy references for products."""

from typing import Any

import numpy as np

from rewriter import Array


def plus(x: Array, product: Array, beta: float, alpha: float) -> Any:
    weights = np.array([beta, alpha]).astype(product.dtype)
    return weights[1] * product + (weights[0] * x if beta else np.zeros_like(x))


def einsum(equation: str, tensors: list[Array], path: object) -> Any:
    left, arrow, right = equation.partition("->")
    if arrow and "..." in left and "..." not in right:  # PyTorch sums over an ellipsis that the result lacks
        kept = einsum(f"{left}->...{right}", tensors, path)
        return kept.sum(tuple(range(kept.ndim - len(right.replace(" ", "")))))
    return np.einsum(equation, *tensors, optimize=all(x.size for x in tensors) and ("greedy", 2**28))


def bilinear(a: Array, b: Array, weight: Array, bias: Array | None) -> Any:
    return (np.tensordot(a, weight, (-1, 1)) * b[..., None, :]).sum(-1) + (0 if bias is None else bias)


def tensordot(a: Array, b: Array, dims_a: list[int], dims_b: list[int]) -> Any:
    """Unlike NumPy's, it broadcasts the axes that it sums over."""
    sizes_a, sizes_b = list(a.shape), list(b.shape)
    for i, j in zip(dims_a, dims_b):
        sizes_a[i] = sizes_b[j] = np.broadcast_shapes(a.shape[i], b.shape[j])[0]
    return np.tensordot(np.broadcast_to(a, sizes_a), np.broadcast_to(b, sizes_b), (dims_a, dims_b))


def vander(x: Array, n: int | None) -> Any:
    x = np.atleast_1d(x)
    x = x.astype(np.int64) if x.dtype.kind in "biu" else x
    return x[..., None] ** np.arange(x.shape[-1] if n is None else n)


def _ragged(a: Array, b: Array) -> int:
    return int(a.shape[0] if b.ndim == 3 else b.shape[1] if a.ndim == 3 else a.shape[1])


def offsets_fit(a: Array, b: Array, offs: Array) -> bool:
    return bool((np.diff(offs, prepend=0, append=_ragged(a, b)) >= 0).all())


def grouped_mm(a: Array, b: Array, offs: Array | None, bias: None, out_dtype: None) -> Any:
    if offs is None:
        return a @ b
    if not offsets_fit(a, b, offs):
        raise ValueError("the offsets must rise, and stay within the operand")
    member = np.searchsorted(offs, np.arange(_ragged(a, b)), "right") == np.arange(len(offs))[:, None]
    if a.ndim == b.ndim:
        return np.stack([a[:, it] @ b[it] for it in member])
    y = np.zeros((a.shape[-2], b.shape[-1]), a.dtype)
    for group, it in enumerate(member):
        if a.ndim == 2:
            y[it] = a[it] @ b[group]
        else:
            y[:, it] = a[group] @ b[:, it]
    return y


def cross(x: Array, y: Array, dim: int | None) -> Any:
    axis = x.shape.index(3) if dim is None else dim
    if x.shape[axis] != 3 or y.shape[axis] != 3:  # NumPy would take vectors of two too
        raise ValueError("a cross product takes vectors of three")
    return np.cross(x, y, axis=axis)
