"""Matrix products over ragged groups, which a mixture of experts uses to give each expert its own tokens."""

import itertools

import numpy as np

from rewriter import Array, DType, Op, Size, Tensor, Unsupported, aten

from .references import products as reference


def _stays_within(a: Array, b: Array, offs: Array | None, *_: object) -> bool:
    """PyTorch does not check its offsets."""
    return offs is None or reference.offsets_fit(a, b, offs)


@aten(
    "_grouped_mm",
    "transformers::grouped_mm_fallback",
    widen=True,
    reference=reference.grouped_mm,
    requires=_stays_within,
)
def grouped_mm(
    op: Op, a: Tensor, b: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: DType | None = None
) -> Tensor:
    """`offs` holds where each group ends. A 3-D operand has one matrix a group, and a 2-D one is cut into groups."""
    if bias is not None or out_dtype is not None:
        raise Unsupported("it has a bias or an output type, and PyTorch has no kernel with those to compare with")
    if offs is None:
        return a @ b
    ends = offs.cast(np.int64)
    bounds: list[Size] = [0, *(ends.take(0, group) for group in range(offs.static(0)))]
    groups = list(enumerate(itertools.pairwise(bounds)))
    if a.rank == b.rank == 2:
        return op.stack([a.slice(1, *span) @ b.slice(0, *span) for _, span in groups], 0)
    # What lies past the last group is zero in transformers' fallback, and undefined in PyTorch.
    if a.rank == 2:
        rest = op.full([a.size(0) - bounds[-1], b.size(2)], 0, a.dtype)
        return op.concat([*(a.slice(0, *span) @ b.take(0, group) for group, span in groups), rest], 0)
    rest = op.full([a.size(1), b.size(1) - bounds[-1]], 0, a.dtype)
    return op.concat([*(a.take(0, group) @ b.slice(1, *span) for group, span in groups), rest], 1)
