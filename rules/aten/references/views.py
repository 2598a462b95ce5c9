"""Sizes, types and views in NumPy."""

from typing import Any

import numpy as np

from rewriter import Array, DType


def along(dim: int, x: Array, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis."""
    return (*[slice(None)] * range(x.ndim)[dim], index)


def size(x: Array, dim: int | None) -> Array:
    return np.array(x.shape if dim is None else x.shape[dim], np.int64)


def to(x: Array, like: DType | Array | None, *placement: object) -> Array:
    return x if like is None else x.astype(like.dtype if isinstance(like, np.ndarray) else like)


def flatten(x: Array, first: int, last: int) -> Array:
    shape = x.shape or (1,)
    first, last = range(len(shape))[first], range(len(shape))[last]
    return x.reshape(*shape[:first], np.prod(shape[first : last + 1], dtype=int), *shape[last + 1 :])


def unflatten(x: Array, dim: int, sizes: list[int], names: None) -> Array:
    inner = np.empty(x.shape[dim], bool).reshape(sizes).shape
    return x.reshape(*x.shape[:dim], *inner, *x.shape[dim:][1:])


def squeeze(x: Array, dims: list[int] | None) -> Array:
    return x.squeeze(None if dims is None or not x.ndim else tuple(dim for dim in dims if x.shape[dim] == 1))


def adjoint(x: Array) -> Array:
    x = x.conj() if x.dtype.kind == "c" else x
    return np.swapaxes(x, -1, -2) if x.ndim else x


def expand(x: Array, sizes: list[int], implicit: bool) -> Array:
    old = [-1] * (len(sizes) - x.ndim) + list(x.shape)
    return np.broadcast_to(x, [kept if size == -1 else size for size, kept in zip(sizes, old, strict=True)])


def sum_to_size(x: Array, sizes: list[int]) -> Array:
    total = np.zeros(sizes, x.dtype if x.dtype.kind in "fc" else np.int64)
    targets = np.broadcast_to(np.arange(total.size).reshape(sizes), x.shape)
    np.add.at(total.reshape(-1), targets.ravel(), x.ravel())
    return total


def sliced(x: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
    return np.asarray(x[along(dim, x, slice(start, end, step))])


def narrow(x: Array, dim: int, start: int, length: int) -> Array:
    rest = x[along(dim, x, slice(start, None))]
    if abs(start) > x.shape[dim] or not 0 <= length <= rest.shape[dim]:
        raise IndexError(f"{length} elements from {start} on do not fit into {x.shape[dim]}")
    return sliced(rest, dim, 0, length, 1)
