"""Functions of matrices by NumPy and SciPy."""

from typing import Any

import numpy as np
import scipy

from rewriter import Array


def matrix_sqrth(a: Array) -> Any:
    values, vectors = np.linalg.eigh(a)
    if (values < -a.shape[-1] * np.finfo(np.float32).eps * np.abs(values).max(-1, keepdims=True, initial=0)).any():
        raise ValueError("the matrix is not positive semidefinite")
    return vectors @ (np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT)


def polar(a: Array) -> tuple[Array, Array]:
    u, _, vh = np.linalg.svd(a.astype(np.float64), False)
    return u @ vh, (u @ vh).mT @ a


def matrix_exp(a: Array) -> Any:
    return scipy.linalg.expm(a.astype(np.float64)) if a.size else a


def matrix_norm(a: Array, ord: Any, dim: list[int] | None, keepdim: bool, dtype: Any = None) -> Any:
    first, second = dim or (-2, -1)
    return np.linalg.norm(a.astype(dtype or a.dtype), ord, (first, second), keepdim)


def norm(x: Array, ord: Any, dim: list[int] | None, keepdim: bool, dtype: Any) -> Any:
    axes: Any = tuple(dim) if dim and x.ndim else None
    y = np.linalg.norm(np.atleast_1d(x.astype(dtype or x.dtype)), ord, axes, keepdim)
    return y if x.ndim else y.reshape(())


def cond(a: Array, p: Any) -> Any:
    if not a.size:
        return np.zeros(a.shape[:-2])
    if p in (2, -2):
        return np.linalg.norm(a, p, (-2, -1)) / np.linalg.norm(a, -p, (-2, -1))
    return np.linalg.cond(a, p)
