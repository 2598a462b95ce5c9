"""Reading elements by index or by mask."""

from dataclasses import dataclass

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, aten

from ..kernels.parts import Value, is_nonzero, part_of
from ..kernels.windows import product
from ..standard.layout import from_front
from .references import indexing as reference
from .views import at_least


def is_mask(index: Tensor) -> bool:
    return index.dtype.name in ("bool", "uint8")


def true_positions(op: Op, mask: Tensor) -> Tensor:
    """Where the flattened mask holds."""
    if (known := mask.constant) is not None:
        return op.tensor(np.flatnonzero(known), np.int64)
    return op.NonZero(mask.cast(bool).flatten()).squeeze(0)


def picked(op: Op, x: Tensor, dim: int, index: Tensor) -> Tensor:
    """A Gather whose index may be negative, which ONNX allows only from opset 11 on."""
    return x.take(dim, index if op.opset >= 11 else from_front(op, index, x.size(dim)))


@dataclass
class Subscript:
    """Advanced indexing as one index: `x[indices]` is `table.take(axis, index)`."""

    table: Tensor
    axis: int
    index: Tensor
    sizes: list[Size]  # of the table, before its indexed axes were merged
    order: list[int]  # of the axes of `x` in the table

    @staticmethod
    def of(op: Op, x: Tensor, indices: list[Tensor | None]) -> "Subscript":
        spans: list[tuple[range, Tensor]] = []
        dim = 0
        for index in indices:
            if index is not None and is_mask(index) and not index.rank:
                x, index = x.unsqueeze(dim), index[None]
            span = range(dim, dim + (index.rank if index is not None and is_mask(index) else 1))
            if index is not None:
                spans.append((span, true_positions(op, index) if is_mask(index) else index.cast(np.int64)))
            dim = span.stop
        if dim > x.rank or not spans:
            raise Unsupported(f"it has indices for {dim if spans else 0} axes, and the rank is {x.rank}")
        merged = spans[0][1]
        if len(spans) > 1:
            merged = op.tensor(0)
            for span, index in spans:
                size = product([x.size(dim) for dim in span])
                merged = from_front(op, index, size) + (0 if span is spans[0][0] else merged * size)
        dims = [dim for span, _ in spans for dim in span]
        # Indexed axes that are not neighbours go to the front.
        axis = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        others = [dim for dim in range(x.rank) if dim not in dims]
        order = [*others[:axis], *dims, *others[axis:]]
        x = x.permute(order)
        return Subscript(x.flatten(axis, axis + len(dims) - 1), axis, merged, x.sizes, order)


@aten("index", "_unsafe_index", per_part=True, reference=reference.index)
def index(op: Op, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    subscript = Subscript.of(op, x, indices)
    return picked(op, subscript.table, subscript.axis, subscript.index)


@aten("index", per_part=True, reference=lambda x, *indices: reference.index(x, list(indices)))
def index_spread(op: Op, x: Tensor, *indices: Tensor | None) -> Tensor:
    """Up to PyTorch 1.10, each index is an input of its own."""
    return index(op, x, list(indices))


def within_bounds(op: Op, x: Tensor, indices: list[Tensor | None]) -> list[Tensor | None]:
    return [None if it is None else op.Max(op.Min(it, size - 1), -size) for it, size in zip(indices, x.sizes)]


@aten("_unsafe_masked_index", reference=reference.masked_index)
def masked_index(op: Op, x: Tensor, mask: Tensor, indices: list[Tensor | None], fill: Tensor) -> Tensor:
    """An index may be out of range where the mask is off."""
    if 0 in x.shape:
        x = x.pad({dim: (0, 1) for dim, it in enumerate(indices) if it is not None and x.shape[dim] == 0})
    return op.Where(mask.cast(bool), index(op, x, within_bounds(op, x, indices)), fill.cast(x.dtype))


@aten("index_select", per_part=True, reference=reference.index_select)
def index_select(op: Op, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return x.take(dim, at_least(index, 1)) if x.rank else x


@aten("take", per_part=True, reference=np.take)
def take(op: Op, x: Tensor, index: Tensor) -> Tensor:
    return picked(op, x.flatten(), 0, index)


@aten("gather", per_part=True, reference=reference.gather)
def gather(op: Op, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if 0 in index.shape:
        return op.full(index.sizes, 0, x.dtype)
    return x.flatten().take(0, index) if x.rank < 2 else op.GatherElements(x, index, axis=dim)


@aten("take_along_dim", per_part=True, reference=reference.take_along_dim)
def take_along_dim(op: Op, x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return take(op, x, indices.flatten())
    if x.rank < 2:
        return take(op, x, indices)
    dim = x.axis(dim)
    sizes = op.broadcast_sizes(*([*it.sizes[:dim], 1, *it.sizes[dim + 1 :]] for it in (x, indices)))
    x, indices = (it.expand([*sizes[:dim], it.size(dim), *sizes[dim + 1 :]]) for it in (x, indices))
    return gather(op, x, dim, indices)


@aten("masked_select", per_part=True, reference=reference.masked_select)
def masked_select(op: Op, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = op.broadcast(x, mask)
    return x.flatten().take(0, true_positions(op, mask))


def _coordinates(op: Op, x: Value) -> Tensor:
    """One row for each axis, and one for a scalar."""
    return op.NonZero(at_least(is_nonzero(x), 1))


@aten("nonzero", "argwhere", reference=np.argwhere)
def nonzero(op: Op, x: Value) -> Tensor:
    return _coordinates(op, x)[: part_of(x).rank].transpose()


@aten("nonzero_numpy", "where", reference=lambda x: list(np.nonzero(np.atleast_1d(x))))
def nonzero_by_axis(op: Op, x: Value) -> list[Tensor]:
    return list(_coordinates(op, x))


@aten("nonzero_static", reference=reference.nonzero_static)
def nonzero_static(op: Op, x: Value, size: Size, fill_value: int = -1) -> Tensor:
    filler = op.full([size, part_of(x).rank], fill_value, np.int64)
    return filler if 0 in filler.shape else op.concat([nonzero(op, x), filler]).take(0, op.arange(size))
