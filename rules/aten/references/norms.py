"""Vector norms."""

from typing import Any

import numpy as np

from rewriter import Array


def vector_norm(x: Array, p: float, dim: list[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Any:
    size = np.abs(x).astype(np.float64)
    over: dict[str, Any] = {"axis": tuple(dim) if dim and x.ndim else None, "keepdims": keepdim}
    if p == 0:
        return np.sum(size != 0, **over, dtype=np.float64)
    if np.isinf(p):
        return np.max(size, **over, initial=0) if p > 0 else np.min(size, **over)
    return np.sum(size**p, **over) ** (1 / p)
