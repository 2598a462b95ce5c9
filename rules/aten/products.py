"""Products of vectors and matrices."""

import numpy as np

from rewriter import Op, aten

from .arithmetic import Value


@aten("matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", reference=np.matmul)
def matmul(op: Op, x: Value, other: Value) -> Value:
    return x @ other
