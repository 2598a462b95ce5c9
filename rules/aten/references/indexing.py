"""Indexing, scatters and embeddings in NumPy."""

from typing import Any

import numpy as np

from rewriter import Array

from .views import along

_UFUNCS: dict[str, np.ufunc] = {
    **dict.fromkeys(("sum", "add", "mean"), np.add),
    **dict.fromkeys(("prod", "multiply"), np.multiply),
    **dict.fromkeys(("amax", "max"), np.maximum),
    **dict.fromkeys(("amin", "min"), np.minimum),
}


def _natural(index: Array) -> Array:
    if (index < 0).any():
        raise IndexError("this operator takes no negative index")
    return index


def _subscript(indices: list[Array | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if it is None else it.astype(bool) if it.dtype == np.uint8 else it for it in indices)


def _elements(index: Array, dim: int) -> tuple[Array, ...]:
    grid: list[Array] = list(np.indices(index.shape, sparse=True))
    grid[dim] = _natural(index)
    return tuple(grid)


def index(x: Array, indices: list[Array | None]) -> Array:
    return np.asarray(x[_subscript(indices)])


def index_select(x: Array, dim: int, index: Array) -> Array:
    selected = np.take(np.atleast_1d(x), _natural(index).ravel(), dim)
    return selected if x.ndim else selected.reshape(())


def gather(x: Array, dim: int, index: Array, sparse_grad: bool) -> Array:
    if not index.size:
        return np.empty(index.shape, x.dtype)
    return np.atleast_1d(x)[_elements(np.atleast_1d(index), dim)].reshape(index.shape)


def take_along_dim(x: Array, index: Array, dim: int | None) -> Array:
    return np.take_along_axis(x, index.ravel() if dim is None else index, dim) if x.ndim or dim is None else x


def masked_select(x: Array, mask: Array) -> Array:
    return np.extract(*np.broadcast_arrays(mask, x))


def nonzero_static(x: Array, size: int, fill_value: int) -> Array:
    result, found = np.full((size, x.ndim), fill_value), np.argwhere(x)[:size]
    result[: len(found)] = found
    return result


def _written(x: Array, where: Any, src: Array, reduce: str | None, include_self: bool) -> Array:
    result, src = np.atleast_1d(x).copy(), src.astype(x.dtype)
    if reduce is None:
        result[where] = src
        return result.reshape(x.shape)
    if not include_self:  # any one of the updates is a fair start for a maximum or minimum
        result[where] = src if _UFUNCS[reduce].identity is None else _UFUNCS[reduce].identity
    _UFUNCS[reduce].at(result, where, src)
    if reduce == "mean":
        counts = np.full(result.shape, int(include_self))
        np.add.at(counts, where, 1)
        result = (np.floor_divide if x.dtype.kind in "iub" else np.divide)(result, counts.clip(1)).astype(x.dtype)
    return result.reshape(x.shape)


def scatter(
    x: Array, dim: int, index: Array, src: Array, reduce: str | None = None, include_self: bool = True
) -> Array:
    if not index.size:
        return x
    index = np.atleast_1d(index)
    src = src[tuple(map(slice, index.shape))].reshape(index.shape) if src.ndim else src
    return _written(x, _elements(index, dim), src, reduce, include_self)


def index_reduce(
    x: Array, dim: int, index: Array, src: Array, reduce: str | None = None, include_self: bool = True
) -> Array:
    if src.ndim and src.shape[dim] != index.size:
        raise ValueError(f"{index.size} indices do not go with {src.shape[dim]} slices")
    return _written(x, along(dim, np.atleast_1d(x), index.ravel()), src, reduce, include_self)


def index_add(x: Array, dim: int, index: Array, src: Array, alpha: float) -> Array:
    return index_reduce(
        x, dim, _natural(index), src * (alpha if src.dtype.kind in "fc" else np.int64(alpha)), "sum", True
    )


def put(x: Array, index: Array, src: Array, accumulate: bool) -> Array:
    return index_reduce(x.ravel(), 0, index, src.ravel(), "sum" if accumulate else None, True).reshape(x.shape)


def index_put(x: Array, indices: list[Array | None], values: Array, accumulate: bool, unsafe: bool = False) -> Array:
    places = np.arange(x.size).reshape(x.shape)[_subscript(indices)]
    spread = np.empty(places.shape, x.dtype)
    spread[...] = values
    return put(x, np.asarray(places), spread, accumulate)


def _clipped(x: Array, indices: list[Array | None]) -> list[Array | None]:
    return [None if it is None else np.clip(it, -size, size - 1) for it, size in zip(indices, x.shape)]


def masked_index(x: Array, mask: Array, indices: list[Array | None], fill: Array) -> Array:
    if not x.size:
        sizes = [size if it is None else 1 for it, size in zip(indices, x.shape)]
        x = np.full([*sizes, *x.shape[len(indices) :]], fill, x.dtype)
    return np.where(mask, index(x, _clipped(x, indices)), fill.astype(x.dtype))


def masked_accumulate(x: Array, mask: Array, indices: list[Array | None], values: Array) -> Array:
    return index_put(x, _clipped(x, indices), np.where(mask, values, 0), True) if x.size else x


def masked_scatter(x: Array, mask: Array, src: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask.astype(bool))
    result = x.copy()
    result[mask] = src.ravel()[np.arange(mask.sum())]
    return result


def assigned(x: Array, src: Array, dim: int, part: int | slice) -> Array:
    result = x.copy()
    if result[along(dim, x, part)].shape != src.shape:
        raise ValueError(f"the shape {src.shape} is not that of the part that it replaces")
    result[along(dim, x, part)] = src
    return result


def embedding(weight: Array, ids: Array, *options: object) -> Array:
    return np.take(weight, _natural(ids), 0)


def internal_embedding_bag(*arguments: Any) -> Array:
    given: list[Any] = [*arguments[:-1], None if arguments[-1] < 0 else arguments[-1]]
    return embedding_bag(*given)


def embedding_bag(
    weight: Array,
    ids: Array,
    offsets: Array,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    scales: Array | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Array:
    ids = ids.ravel()
    if offsets[:1].any() or (np.diff(offsets, append=len(ids)) < 0).any():
        raise ValueError("the offsets must rise from 0 to at most the number of indices")
    rows = embedding(weight, ids) * (1 if scales is None else scales.reshape(-1, 1))
    counts = np.full(len(ids), True) if padding_idx is None else ids != range(len(weight))[padding_idx]
    result = np.zeros((len(offsets) - include_last_offset, weight.shape[1]), weight.dtype)
    for bag, start, end in zip(result, offsets, [*offsets[1:], len(ids)]):
        if len(members := rows[start:end][counts[start:end]]):
            bag[:] = getattr(members, ("sum", "mean", "max")[mode])(0)
    return result


def segment_reduce(
    data: Array,
    reduce: str,
    lengths: Any,
    indices: None,
    offsets: Any,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Array:
    axis %= data.ndim
    bounds = np.cumulative_sum(lengths, axis=-1, include_initial=True) if offsets is None else offsets
    if bounds.shape[:-1] != data.shape[:axis] or (np.diff(bounds, prepend=0, append=data.shape[axis]) < 0).any():
        raise ValueError("the segments do not fit the data")
    start = {"max": -np.inf, "min": np.inf, "prod": 1}.get(reduce, 0) if initial is None else initial
    result = np.empty((*data.shape[:axis], bounds.shape[-1] - 1, *data.shape[axis + 1 :]), data.dtype)
    for *row, i in np.ndindex(result.shape[: axis + 1]):
        members = data[*row][bounds[*row, i] : bounds[*row, i + 1]]
        value = getattr(members, "sum" if reduce == "mean" else reduce)(0, initial=start)
        result[*row, i] = value / max(len(members), initial is not None) if reduce == "mean" else value
    return result
