"""NumPy references for variances, differences and integrals."""

from typing import Any

import numpy as np

from rewriter import Array

from .reductions import axes


def var_mean(x: Array, dim: list[int] | None, correction: float, keepdim: bool) -> tuple[Any, Any]:
    return np.var(x, axes(x, dim), ddof=correction, keepdims=keepdim), np.mean(x, axes(x, dim), keepdims=keepdim)


def cov(x: Array, correction: int, fweights: Array | None, aweights: Array | None) -> Any:
    counts = None if fweights is None else np.rint(fweights).astype(np.int64).ravel()
    aweights = None if aweights is None else aweights.ravel()
    if x.ndim == 2 and not len(x):
        return np.empty((0, 0))
    return np.cov(x, ddof=correction, fweights=counts, aweights=aweights)


def corrcoef(x: Array) -> Any:
    return np.empty((0, 0)) if x.ndim == 2 and not len(x) else np.corrcoef(x)


def diff(x: Array, n: int, dim: int, prepend: Array | None, append: Array | None) -> Any:
    ends: dict[str, Any] = {name: it for name, it in (("prepend", prepend), ("append", append)) if it is not None}
    return np.diff(x, n, dim, **ends)


def _areas(y: Array, x: Array, dim: int) -> Any:
    """With their axis last."""
    if x.ndim > 1:
        x = np.moveaxis(x.reshape((1,) * (y.ndim - x.ndim) + x.shape), dim, -1)
    y = np.moveaxis(y, dim, -1)
    if x.ndim == 1 and len(x) != y.shape[-1]:
        raise ValueError("there must be one position for each value")
    return (np.diff(x) if x.ndim else x) * (y[..., :-1] + y[..., 1:]) / 2


def trapezoid(y: Array, x: Array, dim: int) -> Any:
    return _areas(y, x, dim).sum(-1)


def cumulative_trapezoid(y: Array, x: Array, dim: int) -> Any:
    return np.moveaxis(_areas(y, x, dim).cumsum(-1), -1, dim)


def gradient(x: Array, spacing: Any, dim: list[int] | None, edge_order: Any) -> list[Any]:
    dims = range(x.ndim) if dim is None else dim
    steps = spacing if isinstance(spacing, list) else [1 if spacing is None else spacing] * len(dims)
    return [np.gradient(x, step, axis=axis, edge_order=edge_order) for step, axis in zip(steps, dims)]
