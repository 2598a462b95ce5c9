"""Operators that make one tensor of several, and grids."""

import itertools

import numpy as np

from rewriter import SAME_TYPE, Op, Size, Tensor, Unsupported, aten

from ..standard.layout import positions_along
from .references import layout as reference
from .views import at_least


@aten("cat", "concat", "concatenate", promote=SAME_TYPE, per_part=True, reference=reference.cat)
def cat(op: Op, tensors: list[Tensor], dim: int = 0) -> Tensor:
    kept = [x for x in tensors if x.shape != (0,)]  # an empty vector goes with any rank
    return op.concat(kept, kept[0].axis(dim)) if kept else tensors[0]


@aten("stack", promote=SAME_TYPE, per_part=True, reference=np.stack)
def stack(op: Op, tensors: list[Tensor], dim: int = 0) -> Tensor:
    return op.stack(tensors, dim)


@aten("hstack", promote=SAME_TYPE, per_part=True, reference=np.hstack)
def hstack(op: Op, tensors: list[Tensor]) -> Tensor:
    return cat(op, [at_least(x, 1) for x in tensors], int(tensors[0].rank > 1))


@aten("vstack", "row_stack", promote=SAME_TYPE, per_part=True, reference=np.vstack)
def vstack(op: Op, tensors: list[Tensor]) -> Tensor:
    return cat(op, [at_least(x, 2) for x in tensors], 0)


@aten("dstack", promote=SAME_TYPE, per_part=True, reference=np.dstack)
def dstack(op: Op, tensors: list[Tensor]) -> Tensor:
    return cat(op, [at_least(x, 3) for x in tensors], 2)


@aten("column_stack", promote=SAME_TYPE, per_part=True, reference=np.column_stack)
def column_stack(op: Op, tensors: list[Tensor]) -> Tensor:
    return cat(op, [x.unsqueeze(*range(x.rank, 2)) for x in tensors], 1)


@aten("block_diag", promote=SAME_TYPE, per_part=True, reference=reference.block_diag)
def block_diag(op: Op, tensors: list[Tensor]) -> Tensor:
    blocks = [at_least(x, 2) for x in tensors]
    widths = [x.size(1) for x in blocks]
    return op.concat([x.pad({1: (sum(widths[:i]), sum(widths[i + 1 :]))}) for i, x in enumerate(blocks)])


@aten("pad_sequence", per_part=True, reference=reference.pad_sequence)
def pad_sequence(
    op: Op,
    sequences: list[Tensor],
    batch_first: bool = False,
    padding_value: Tensor | None = None,
    padding_side: str = "right",
) -> Tensor:
    longest: Size = 0
    for x in sequences:
        longest = op.maximum(longest, x.size(0))
    value = 0 if padding_value is None else padding_value.cast(sequences[0].dtype)
    gaps = [longest - x.size(0) for x in sequences]
    padded = [x.pad({0: (0, gap) if padding_side == "right" else (gap, 0)}, value) for x, gap in zip(sequences, gaps)]
    return op.stack(padded, int(not batch_first))


@aten("meshgrid", per_part=True, reference=lambda tensors, indexing: list(np.meshgrid(*tensors, indexing=indexing)))
def meshgrid(op: Op, tensors: list[Tensor], indexing: str = "ij") -> list[Tensor]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    sizes = [tensors[axis].numel for axis in axes]
    lines = [at_least(x, 1).unsqueeze(*(dim for dim in axes if dim != axis)) for x, axis in zip(tensors, axes)]
    return [line.expand(sizes) for line in lines]


@aten("cartesian_prod", per_part=True, reference=reference.cartesian_prod)
def cartesian_prod(op: Op, tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else op.stack([grid.flatten() for grid in meshgrid(op, tensors)], 1)


@aten("combinations", per_part=True, reference=reference.combinations, requires=lambda x, r, _: len(x) ** r < 2**22)
def combinations(op: Op, x: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    size = x.size(0)
    if r < 2:
        return x[:, None] if r else x[:0]
    if isinstance(size, int) and size**r <= 2**20:
        choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
        return x.take(0, np.array(list(choose(range(size), r)), np.int64).reshape(-1, r))
    if isinstance(size, int) and size**r > 2**32:
        raise Unsupported(f"it would test {size}**{r} tuples")
    picks = [positions_along(op, size, dim, r) for dim in range(r)]
    rising, *others = (a <= b if with_replacement else a < b for a, b in itertools.pairwise(picks))
    for other in others:
        rising &= other
    return x.take(0, op.NonZero(rising).transpose())
