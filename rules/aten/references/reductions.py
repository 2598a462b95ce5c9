"""NumPy references for reductions."""

from collections.abc import Callable
from typing import Any

from rewriter import Array, DType


def axes(x: Array, dim: list[int] | None) -> tuple[int, ...] | None:
    """PyTorch reads an empty list as every axis, and lets a scalar have an axis 0."""
    return tuple(dim) if dim and x.ndim else None


def accumulated(reduce: Callable[..., Any], x: Array, dim: list[int] | None, keepdim: bool, dtype: DType | None) -> Any:
    result = reduce(x if dtype is None else x.astype(dtype), axis=axes(x, dim), keepdims=keepdim)
    return result if dtype is None else result.astype(dtype)
