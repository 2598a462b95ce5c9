"""Joins, splits, padding and diagonals in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rewriter import Array

from .views import along


def cat(tensors: list[Array], dim: int) -> Array:
    kept = [x for x in tensors if x.shape != (0,)]
    return np.concatenate(kept, dim) if kept else tensors[0]


def block_diag(tensors: list[Array]) -> Array:
    blocks = [np.atleast_2d(x) for x in tensors]
    result, row, column = np.zeros(np.sum([x.shape for x in blocks], 0), np.result_type(*blocks)), 0, 0
    for x in blocks:
        result[row : row + x.shape[0], column : column + x.shape[1]] = x
        row, column = row + x.shape[0], column + x.shape[1]
    return result


def pad_sequence(sequences: list[Array], batch_first: bool, value: Array | None, side: str) -> Array:
    shape = (len(sequences), max(map(len, sequences)), *sequences[0].shape[1:])
    result = np.full(shape, 0 if value is None else value, sequences[0].dtype)
    for row, x in zip(result, sequences):
        row[slice(len(x)) if side == "right" else slice(len(row) - len(x), None)] = x
    return result if batch_first else result.swapaxes(0, 1)


def cartesian_prod(tensors: list[Array]) -> Array:
    picks = np.indices([len(x) for x in tensors])
    return tensors[0] if len(tensors) == 1 else np.column_stack([x[i.ravel()] for x, i in zip(tensors, picks)])


def combinations(x: Array, r: int, with_replacement: bool) -> Array:
    picks = np.arange(len(x))[:, None]
    for _ in range(r - 1):
        rows, following = np.nonzero(np.arange(len(x)) + with_replacement > picks[:, -1:])
        picks = np.column_stack([picks[rows], following])
    return x[picks] if r else x[:0]


def split(x: Array, sizes: list[int] | int, dim: int) -> list[Array]:
    if isinstance(sizes, int):
        return np.split(x, range(sizes, x.shape[dim], sizes), dim) if x.shape[dim] else [x]
    if sum(sizes) != x.shape[dim]:
        raise ValueError(f"the sizes {sizes} do not add up to {x.shape[dim]}")
    return np.split(x, np.cumsum(sizes[:-1], dtype=int), dim)


def chunk(x: Array, chunks: int, dim: int) -> list[Array]:
    return split(x, -(-x.shape[dim] // chunks), dim) if x.shape[dim] else [x] * chunks


def unfold(x: Array, dim: int, size: int, step: int) -> Array:
    if not x.ndim:
        return x.reshape(1)[:size]
    return np.asarray(sliding_window_view(x, size, dim)[along(dim, x, slice(None, None, step))])


def channel_shuffle(x: Array, groups: int) -> Array:
    return np.stack(np.split(x, groups, 1), 2).reshape(x.shape)


def pad(x: Array, amounts: list[int], mode: str, value: Array | None) -> Array:
    for dim, before, after in zip(reversed(range(x.ndim)), amounts[::2], amounts[1::2]):
        size = x.shape[dim]
        if mode == "circular":
            x = x[along(dim, x, slice(max(-before, 0), size + min(after, 0)))]
            before, after = max(before, 0), max(after, 0)
        most = {"reflect": size - 1, "circular": size}.get(mode, np.inf)
        if max(before, after) > most or x.shape[dim] + before + after < 0:
            raise ValueError(f"a size of {size} cannot be padded by {before} and {after} in mode {mode}")
        widths = np.zeros((x.ndim, 2), int)
        widths[dim] = max(before, 0), max(after, 0)
        if mode == "constant":
            x = np.pad(x, widths, constant_values=np.asarray(0 if value is None else value).astype(x.dtype))
        else:
            x = np.pad(x, widths, "reflect" if mode == "reflect" else "wrap" if mode == "circular" else "edge")
        x = x[along(dim, x, slice(max(-before, 0), x.shape[dim] + min(after, 0)))]
    return x


def diagonal_scatter(x: Array, src: Array, offset: int, dim1: int, dim2: int) -> Array:
    result = x.copy()
    line = np.diagonal(result, offset, dim1, dim2)
    if line.shape != src.shape:
        raise ValueError(f"the shape {src.shape} is not that of the diagonal, {line.shape}")
    line.flags.writeable = True
    line[...] = src
    return result


def diag_embed(x: Array, offset: int, dim1: int, dim2: int) -> Array:
    zeros = np.zeros((*x.shape[:-1], *[x.shape[-1] + abs(offset)] * 2), x.dtype)
    return np.moveaxis(diagonal_scatter(zeros, x, offset, -2, -1), (-2, -1), (dim1, dim2))


def fill_diagonal(x: Array, value: Array, wrap: bool) -> Array:
    result = x.copy()
    np.fill_diagonal(result, value, wrap)
    return result
