"""Activation functions."""

import numpy as np

from rewriter import Op, Tensor, aten


@aten("relu", reference=lambda x: np.maximum(x, 0))
def relu(op: Op, x: Tensor) -> Tensor:
    return op.Relu(x) if x.is_float else op.Max(x, 0)
