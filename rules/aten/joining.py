"""Operators that make one tensor of several."""

import numpy as np

from rewriter import SAME_TYPE, Op, Tensor, aten

from .references import views as reference


@aten("cat", "concat", "concatenate", promote=SAME_TYPE, per_part=True, reference=reference.cat)
def cat(op: Op, tensors: list[Tensor], dim: int = 0) -> Tensor:
    kept = [x for x in tensors if x.shape != (0,)]  # an empty vector goes with any rank
    return op.concat(kept, kept[0].axis(dim)) if kept else tensors[0]


@aten("stack", promote=SAME_TYPE, per_part=True, reference=np.stack)
def stack(op: Op, tensors: list[Tensor], dim: int = 0) -> Tensor:
    return op.stack(tensors, dim)
