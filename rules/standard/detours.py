"""Small ways round one form of an operator that a target refuses. Each declines every other form."""

from functools import partial, reduce
from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

_LONGEST_EXACT_SUM = 64  # a longer one is left to ReduceSum, which ONNX Runtime rounds above 2**53


@node("AveragePool", name="AveragePool.explicit", limits="states `count_include_pad`")
def explicit_average(op: Op, x: Tensor, **attributes: Any) -> Tensor:
    if "count_include_pad" in attributes or not op.allows("AveragePool"):
        raise Unsupported
    return op.AveragePool(x, **attributes, count_include_pad=0)


@node("Equal", name="Equal.bool", limits="bool")
def equal_truths(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != bool:
        raise Unsupported
    return ~(a ^ b)


@node("Clip", name="Clip.bounds", limits="integers")
def clip_integers(op: Op, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if x.is_float:
        raise Unsupported
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)


@node("NonZero", name="NonZero.float", limits="integers and bool")
def nonzero_as_float(op: Op, x: Tensor) -> Tensor:
    if x.is_float:
        raise Unsupported
    return op.NonZero(x.cast(np.float32))


@node("MatMul", name="MatMul.integers", limits="integers")
def multiply_integers(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if a.is_float:
        raise Unsupported
    terms = a * b if b.rank == 1 else a.unsqueeze(-1) * (b if a.rank == 1 else b.unsqueeze(-3))
    axis = -1 if b.rank == 1 else -2
    count = terms.shape[axis]
    if isinstance(count, int) and 0 < count <= _LONGEST_EXACT_SUM:
        return reduce(Tensor.__add__, (terms.take(axis, i) for i in range(count)))
    return terms.sum(axis)


@node("IsNaN")
def is_nan(op: Op, x: Tensor) -> Tensor:
    return ~op.Equal(x, x) if x.rank else op.IsNaN(x.unsqueeze(0)).squeeze(0)


def _broadcast_first(op_type: str, op: Op, a: Tensor, b: Tensor) -> Tensor:
    if not a.dtype == b.dtype == np.float64 or a.shape == b.shape:
        raise Unsupported
    return op.several(1, op_type, *op.broadcast(a, b))[0]


for _op_type in ("Add", "Div", "Max", "Min", "Mul", "Sub"):
    node(_op_type, name=f"{_op_type}.expanded", limits="float64 that broadcasts")(partial(_broadcast_first, _op_type))
