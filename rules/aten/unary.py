"""Elementary functions of one argument."""

import numpy as np

from rewriter import Op, Tensor, aten

from .arithmetic import Value


@aten("abs", "absolute", reference=np.abs)
def absolute(op: Op, x: Value) -> Tensor:
    return abs(x) if isinstance(x, Tensor) else op.Sqrt(x.re**2 + x.im**2)
