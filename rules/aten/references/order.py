"""Sorting, searching and counting in NumPy, and how to compare results that ties leave open."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import Array

Results = tuple[Any, ...]


def sort(x: Array, dim: int, descending: bool) -> tuple[Array, Array]:
    lines = np.atleast_1d(x)
    if descending:
        order = lines.shape[dim] - 1 - np.flip(np.argsort(np.flip(lines, dim), dim, kind="stable"), dim)
    else:
        order = np.argsort(lines, dim, kind="stable")
    return np.take_along_axis(lines, order, dim).reshape(x.shape), order.reshape(x.shape)


def stable_sort(x: Array, stable: bool | None, dim: int, descending: bool) -> tuple[Array, Array]:
    return sort(x, dim, descending)


def topk(x: Array, k: int, dim: int, largest: bool, is_sorted: bool) -> Results:
    return tuple(it.take(np.arange(k), dim) if x.ndim else it for it in sort(x, dim, largest))


def _chosen(x: Array, dim: int, keepdim: bool, indices: Array) -> Results:
    """`indices` has one element on the axis."""
    both = np.take_along_axis(np.atleast_1d(x), indices, dim), indices
    return both if keepdim and x.ndim else tuple(it.squeeze(dim) for it in both)


def kthvalue(x: Array, k: int, dim: int, keepdim: bool) -> Results:
    if k < 1:
        raise IndexError("k counts from 1")
    return _chosen(x, dim, keepdim, np.argsort(np.atleast_1d(x), dim, kind="stable").take([k - 1], dim))


def median(skips_nan: bool) -> Callable[..., Any]:
    def of(x: Array, dim: int | None, keepdim: bool) -> Any:
        if dim is None:
            return of(x.ravel(), 0, False)[0] if x.size else np.array(np.nan, x.dtype)
        lines = np.atleast_1d(x)
        missing = lines != lines
        middle = np.maximum((~missing).sum(dim, keepdims=True) - 1, 0) // 2
        indices = np.take_along_axis(np.argsort(lines, dim, kind="stable"), middle, dim)
        if not skips_nan:
            indices = np.where(missing.any(dim, keepdims=True), missing.argmax(dim, keepdims=True), indices)
        return _chosen(x, dim, keepdim, indices)

    return of


def mode(x: Array, dim: int, keepdim: bool) -> Results:
    def position(line: Array) -> Array:
        _, from_end, counts = np.unique(line[::-1], return_index=True, return_counts=True, equal_nan=False)
        return np.array([len(line) - 1 - from_end[counts.argmax()]])

    return _chosen(x, dim, keepdim, np.apply_along_axis(position, dim, np.atleast_1d(x)))


def quantile(skips_nan: bool) -> Callable[..., Array]:
    def of(x: Array, q: Array, dim: int | None, keepdim: bool, interpolation: str) -> Array:
        if not x.size or not ((q >= 0) & (q <= 1)).all():
            raise ValueError("a quantile needs data, and a level from 0 to 1")
        lines, axis = (np.sort(x, None), 0) if dim is None or not x.ndim else (np.sort(x, dim), dim)
        numbers = (lines == lines).sum(axis, keepdims=True)
        results = []
        for level in q.astype(x.dtype).ravel():
            rank = level * np.maximum(numbers - 1, 0).astype(x.dtype)  # PyTorch rounds this product to the data's type
            low, high, near = (
                np.take_along_axis(lines, f(rank).astype(int), axis) for f in (np.floor, np.ceil, np.rint)
            )
            share = np.full_like(rank, 0.5) if interpolation == "midpoint" else rank % 1
            between = np.where(share < 0.5, low, high) + (share - (share >= 0.5)) * (high - low)
            value = {"lower": low, "higher": high, "nearest": near}.get(interpolation, between)
            results.append(value if skips_nan else np.where(numbers < lines.shape[axis], np.nan, value))
        shape = np.sum(x, dim if x.ndim else None, keepdims=keepdim).shape
        return np.array(results, x.dtype).reshape((*q.shape, *shape))

    return of


# Ties: an index is as good as another that points to an equal value.


def _pointed_at(results: Results, x: Array, dim: int) -> Results:
    """The indices give way to their values, and to whether any index occurs twice."""
    *values, indices = results
    lines = np.atleast_1d(x)
    spread = np.expand_dims(indices, dim) if indices.ndim < lines.ndim else indices
    repeats = (np.diff(np.sort(spread, dim), axis=dim) == 0).any(dim, keepdims=True)
    return *values, np.where(repeats, 0, np.take_along_axis(lines, spread, dim)).astype(x.dtype).reshape(indices.shape)


def same_order(got: Results, want: Results, x: Array, dim: int, *flags: bool) -> tuple[Results, Results]:
    return _pointed_at(got, x, dim), _pointed_at(want, x, dim)


def same_choice(got: Results, want: Results, x: Array, dim: int | None, keepdim: bool) -> tuple[Results, Results]:
    return (got, want) if dim is None else same_order(got, want, x, dim)


def same_kth(got: Results, want: Results, x: Array, k: int, dim: int, keepdim: bool) -> tuple[Results, Results]:
    return same_order(got, want, x, dim)


def same_top(got: Results, want: Results, x: Array, k: int, dim: int, largest: bool, is_sorted: bool) -> Results:
    both = same_order(got, want, x, dim)
    return both if is_sorted or not x.ndim else tuple(tuple(np.sort(it, dim) for it in side) for side in both)


# Searching and counting


def searchsorted(
    sequence: Array, values: Array, out_int32: bool, right: bool, side: str | None = None, sorter: Array | None = None
) -> Array:
    if sequence.ndim > 1 and sequence.shape[:-1] != values.shape[:-1]:
        raise ValueError(f"the leading sizes of {sequence.shape} and {values.shape} differ")
    sequence = sequence if sorter is None else np.take_along_axis(sequence, sorter, -1)
    if sequence.dtype.kind == "f" and not values.ndim:
        values = values.astype(sequence.dtype)
    right, result = right or side == "right", np.empty(values.shape, np.int32 if out_int32 else np.int64)
    for row in np.ndindex(sequence.shape[:-1]):
        line, wanted = sequence[row], np.asarray(values[row])
        if (line[:-1] <= line[1:]).all() and (line == line).all():
            result[row] = np.searchsorted(line, wanted, "right" if right else "left")
        else:  # the answer is then whatever a plain bisection finds
            stops = np.greater if right else np.greater_equal
            found = [bisect.bisect_left(line, True, key=lambda it, v=v: stops(it, v)) for v in wanted.flat]  # type: ignore[misc]
            result[row] = np.reshape(found, wanted.shape)
    return result


def bincount(x: Array, weights: Array | None, minlength: int) -> Array:
    return np.bincount(x, weights, minlength) if x.size else np.zeros(minlength, np.int64)


def histc(x: Array, bins: int, low: float, high: float) -> Array:
    data = x.ravel() if x.dtype.kind == "f" else x.ravel().astype(float)
    if low == high and x.size:
        low, high = data.min(), data.max()
    first, last = np.array((low - 1, high + 1) if low == high else (low, high), data.dtype)
    if not -np.inf < first < last < np.inf:
        raise ValueError(f"the range from {first} to {last} is not finite and rising")
    inside = data[(data >= first) & (data <= last)]
    # PyTorch scales in the data's type, which decides the bin of a value at an edge.
    return np.histogram(((inside - first) * bins / (last - first)).clip(0, bins), np.arange(bins + 1))[0].astype(
        x.dtype
    )


def histogram(x: Array, bins: Any, limits: Any, weight: Array | None, density: bool) -> tuple[Array, Array]:
    if isinstance(bins, int):
        limits = limits and np.array(limits, x.dtype).tolist()
        bins = np.histogram_bin_edges(x.astype(float), bins, limits).astype(x.dtype)
    weight = None if weight is None else weight.astype(float).reshape(x.shape)
    return np.histogram(x, bins, weights=weight, density=density)[0].astype(x.dtype), bins


def histogramdd(x: Array, bins: Any, limits: Any, weight: Array | None, density: bool) -> tuple[Array, list[Array]]:
    if len(bins) not in (1, x.shape[-1]) or (limits and len(limits) != 2 * x.shape[-1]):
        raise ValueError(f"the bins do not fit points of {x.shape[-1]} coordinates")
    points = x.reshape(-1, x.shape[-1])
    edges = [
        histogram(column, bins[dim % len(bins)], limits and limits[2 * dim : 2 * dim + 2], None, False)[1]
        for dim, column in enumerate(points.T)
    ]
    if min(map(len, edges)) < 2:
        raise ValueError("a bin needs two edges")
    totals = np.histogramdd(points, edges, density=density, weights=None if weight is None else weight.ravel())[0]
    return totals.astype(x.dtype), edges


def unique_consecutive(x: Array, return_inverse: bool, return_counts: bool, dim: int | None) -> Results:
    is_flat = dim is None or not x.ndim
    slices = x.ravel() if is_flat else np.moveaxis(x, dim or 0, 0)
    runs = np.zeros(len(slices), np.int64)
    runs[1:] = np.cumsum((slices[1:] != slices[:-1]).any(tuple(range(1, slices.ndim))))
    _, starts, counts = np.unique(runs, return_index=True, return_counts=True)
    return (slices[starts], runs.reshape(x.shape), counts) if is_flat else (x.take(starts, dim), runs, counts)


def unique(x: Array, *flags: bool) -> Results:
    order = np.argsort(x, None, kind="stable")
    values, counts = np.unique(x, return_counts=True, equal_nan=False)
    return values, np.repeat(np.arange(len(values)), counts)[np.argsort(order)].reshape(x.shape), counts


def unique_dim(x: Array, dim: int, *flags: bool) -> Results:
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True, axis=dim)
    return values, inverse.ravel(), counts
