"""Vector norms."""

from typing import Any

import numpy as np

from rewriter import Array


def vector_norm(x: Array, p: float, dim: list[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Any:
    size, over = np.abs(x).astype(np.float64), {"axis": tuple(dim) if dim and x.ndim else None, "keepdims": keepdim}
    if p == 0:
        return np.sum(size != 0, **over, dtype=np.float64)  # type: ignore[call-overload]
    if np.isinf(p):
        return (np.max if p > 0 else np.min)(size, **over)  # type: ignore[call-overload]
    return np.sum(size**p, **over) ** (1 / p)  # type: ignore[call-overload]
