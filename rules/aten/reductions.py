"""Sums, products, extremes and counts along axes. An empty list of axes means all of them, unless noted."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rewriter import Complex, DType, Op, Size, Tensor, aten

from .arithmetic import Value, cast
from .references import reductions as reference

Dims = list[int] | None


def accumulator(x: Value, dtype: DType | None) -> Value:
    """`x` in the type that PyTorch sums it in."""
    return cast(x, np.int64 if dtype is None and x.dtype.kind in "biu" else dtype)


def count_of(x: Tensor, dims: Sequence[int] | None) -> Size:
    """How many elements each result of a reduction covers."""
    count: Size = 1
    for dim in (dims or range(x.rank)) if x.rank else ():
        count = count * x.size(dim)
    return count


def average(x: Tensor, dims: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """ONNX Runtime's mean of nothing is 0, where PyTorch's is NaN."""
    count = count_of(x, dims)
    if isinstance(count, int) and count:
        return x.mean(dims or None, keepdim)
    wide = x.cast(np.float32) if x.dtype.itemsize < 4 else x
    return (wide.sum(dims or None, keepdim) / x.op.tensor(count, wide.dtype)).cast(x.dtype)


def _accumulating(name: str, reduce: Callable[[Tensor, Dims, bool], Tensor], numpy: Callable[..., Any]) -> None:
    """Declares both overloads. The one without axes has its type as the second argument."""

    @aten(name, reference=lambda x, dtype: reference.accumulated(numpy, x, None, False, dtype))
    def whole(op: Op, x: Value, dtype: DType | None = None) -> Value:
        return along(op, x, None, False, dtype)

    @aten(name, reference=lambda *arguments: reference.accumulated(numpy, *arguments))
    def along(op: Op, x: Value, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
        x = accumulator(x, dtype)
        if isinstance(x, Complex):
            return x.map(lambda part: reduce(part, dim or None, keepdim))
        return reduce(x, dim or None, keepdim)


_accumulating("sum", Tensor.sum, np.sum)
_accumulating("mean", average, np.mean)
