"""Diagonals and triangles."""

import numpy as np

from rewriter import Op, Size, Tensor, aten

from ..standard.layout import positions_along
from .references import layout as reference
from .views import movedim


@aten("diagonal", "diagonal_copy", per_part=True, reference=np.diagonal)
def diagonal(op: Op, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = movedim(op, x, [dim1, dim2], [-2, -1])
    row, column, width = max(-offset, 0), max(offset, 0), x.size(-1)
    length = op.maximum(op.minimum(x.size(-2) - row, width - column), 0)
    return x.flatten(-2).take(-1, op.arange(length) * (width + 1) + (row * width + column))


@aten("linalg_diagonal", per_part=True, reference=np.diagonal)
def linalg_diagonal(op: Op, x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return diagonal(op, x, offset, dim1, dim2)


@aten("trace", per_part=True, widen=True, reference=np.trace)
def trace(op: Op, x: Tensor) -> Tensor:
    return diagonal(op, x if x.is_float else x.cast(np.int64)).sum()


def _placed(op: Op, line: Tensor, offset: int, rows: Size, columns: Size, others: Tensor) -> Tensor:
    """Matrices with `line` on one diagonal and `others` elsewhere."""
    above = op.minimum(max(-offset, 0), rows)
    by_row = line.pad({-1: (above, rows - above - line.size(-1))})[..., None]
    return op.Where(op.Equal(op.arange(rows)[:, None] + offset, op.arange(columns)), by_row, others)


@aten("diag_embed", per_part=True, reference=reference.diag_embed)
def diag_embed(op: Op, x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    size = x.size(-1) + abs(offset)
    return movedim(op, _placed(op, x, offset, size, size, op.tensor(0, x.dtype)), [-2, -1], [dim1, dim2])


@aten("diagonal_scatter", per_part=True, reference=reference.diagonal_scatter)
def diagonal_scatter(op: Op, x: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = movedim(op, x, [dim1, dim2], [-2, -1])
    return movedim(op, _placed(op, src.cast(x.dtype), offset, x.size(-2), x.size(-1), x), [-2, -1], [dim1, dim2])


@aten("fill_diagonal", per_part=True, reference=reference.fill_diagonal)
def fill_diagonal(op: Op, x: Tensor, fill_value: Tensor, wrap: bool = False) -> Tensor:
    first, *others = (positions_along(op, size, dim, x.rank) for dim, size in enumerate(x.sizes))
    first = first % (x.size(1) + 1) if wrap and x.rank == 2 else first
    return op.Where(sum(abs(first - other) for other in others) > 0, x, fill_value.cast(x.dtype))


@aten("diag", per_part=True, reference=np.diag)
def diag(op: Op, x: Tensor, offset: int = 0) -> Tensor:
    return diag_embed(op, x, offset) if x.rank == 1 else diagonal(op, x, offset)


@aten("diagflat", per_part=True, reference=np.diagflat)
def diagflat(op: Op, x: Tensor, offset: int = 0) -> Tensor:
    return diag_embed(op, x.flatten(), offset)


@aten("tril", per_part=True, reference=np.tril)
def tril(op: Op, x: Tensor, diagonal: Size = 0) -> Tensor:
    return op.Trilu(x, diagonal, upper=0)


@aten("triu", per_part=True, reference=np.triu)
def triu(op: Op, x: Tensor, diagonal: Size = 0) -> Tensor:
    return op.Trilu(x, diagonal, upper=1)
