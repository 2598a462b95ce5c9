"""NumPy references for reductions and scans."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import Array, DType

Dims = list[int] | int | None


def axes(x: Array, dim: Dims) -> Any:
    """PyTorch reads an empty list as every axis, and lets a scalar have an axis 0."""
    if not x.ndim or dim == []:
        return None
    return tuple(dim) if isinstance(dim, list) else dim


def reduced(reduce: Callable[..., Any], x: Array, dim: Dims, keepdim: bool) -> Any:
    return reduce(x, axis=axes(x, dim), keepdims=keepdim)


def _in_type(x: Array, dtype: DType | None) -> Array:
    """Rounds to the type, but leaves half precision to be summed in float32."""
    if dtype is None:
        return x
    return x.astype(dtype) if dtype.itemsize > 2 or dtype.kind in "biu" else x.astype(dtype).astype(np.float32)


def accumulated(reduce: Callable[..., Any], x: Array, dim: Dims, keepdim: bool, dtype: DType | None) -> Any:
    result = reduced(reduce, _in_type(x, dtype), dim, keepdim)
    return result if dtype is None else result.astype(dtype)


def quantified(reduce: Callable[..., Any], x: Array, dim: Dims, keepdim: bool) -> Any:
    result = x != 0 if dim == [] else reduced(reduce, x, dim, keepdim)
    return result.astype(np.uint8) if x.dtype == np.uint8 else result


def logsumexp(x: Array, dim: Dims, keepdim: bool) -> Any:
    return reduced(np.logaddexp.reduce, x.astype(np.float64), dim, keepdim)


def scanned(function: np.ufunc, x: Array, dim: int, dtype: DType | None = None) -> Any:
    """PyTorch accumulates in the widest type."""
    x = _in_type(x, dtype)
    wide = x.astype(np.promote_types(x.dtype, np.float64) if x.dtype.kind in "fc" else np.int64)
    result = function.accumulate(np.atleast_1d(wide), dim).reshape(x.shape)
    return result if dtype is None else result.astype(dtype)


def records(function: np.ufunc, x: Array, dim: int) -> tuple[Any, Any]:
    """The running extreme, and the last place that reached it."""
    line = np.moveaxis(np.atleast_1d(x), dim, -1)
    values = function.accumulate(line, -1)
    places = np.maximum.accumulate(np.where((line == values) | np.isnan(line), np.arange(line.shape[-1]), 0), -1)
    return np.moveaxis(values, -1, dim).reshape(x.shape), np.moveaxis(places, -1, dim).reshape(x.shape)
