"""Comparisons, truth values and Where."""

import math

import numpy as np

from rewriter import Op, Tensor, Unsupported, node


def _require_one_type(a: Tensor, b: Tensor) -> None:
    if a.dtype != b.dtype or a.dtype == object:
        raise Unsupported


@node("Equal", name="Equal.bool", limits="bool")
def equal_truths(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if not a.dtype == b.dtype == bool:
        raise Unsupported
    return ~(a ^ b)


@node("Equal", limits="numbers")
def equal(op: Op, a: Tensor, b: Tensor) -> Tensor:
    _require_one_type(a, b)
    differ = (a < b) | (a > b)
    return ~(differ | op.IsNaN(a) | op.IsNaN(b) if a.is_float else differ)


@node("Less", name="Less.halves", limits="64-bit integers")
def less_in_halves(op: Op, a: Tensor, b: Tensor) -> Tensor:
    """Opset 8 compares only floats. float64 holds each half of an integer, and a rounded sum keeps its sign."""
    _require_one_type(a, b)
    if a.dtype == np.uint64:
        return (a.cast(np.int64) + -(2**63)) < (b.cast(np.int64) + -(2**63))
    if a.dtype != np.int64 or op.opset > 8:
        raise Unsupported
    high = op.Div(a, 2**32) - op.Div(b, 2**32)
    return high.cast(np.float64) * 2.0**32 + (a - b - high * 2**32).cast(np.float64) < 0


@node("Less", name="Less.swapped")
def less(op: Op, a: Tensor, b: Tensor) -> Tensor:
    _require_one_type(a, b)
    return b > a


@node("Greater", name="Greater.swapped")
def greater(op: Op, a: Tensor, b: Tensor) -> Tensor:
    _require_one_type(a, b)
    return b < a


@node("GreaterOrEqual")
def greater_or_equal(op: Op, a: Tensor, b: Tensor) -> Tensor:
    _require_one_type(a, b)
    return (a > b) | op.Equal(a, b) if a.is_float else ~(a < b)


@node("LessOrEqual")
def less_or_equal(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return greater_or_equal(op, b, a)


@node("IsNaN", name="IsNaN.vector", plainer=True)
def scalar_is_nan(op: Op, x: Tensor) -> Tensor:
    if x.rank:
        raise Unsupported
    return op.IsNaN(x.unsqueeze(0)).squeeze(0)


@node("IsNaN")
def is_nan(op: Op, x: Tensor) -> Tensor:
    if op.opset >= 11 and op.allows("Equal"):
        return ~op.Equal(x, x)
    return ~((x < math.inf) | (x > -math.inf))


@node("IsInf")
def is_infinite(op: Op, x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    if detect_negative and detect_positive:
        return op.Equal(abs(x), math.inf)
    return op.Equal(x, -math.inf if detect_negative else math.inf if detect_positive else math.nan)


@node("Not")
def negation(op: Op, x: Tensor) -> Tensor:
    return (1 - x.cast(np.float32)).cast(bool)


@node("And")
def conjunction(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return (a.cast(np.float32) * b.cast(np.float32)).cast(bool)


@node("Or")
def disjunction(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return (a.cast(np.float32) + b.cast(np.float32)).cast(bool)


@node("Xor")
def exclusive_or(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return (a | b) & ~(a & b)


@node("Where", name="Where.bool", limits="bool")
def where_on_truths(op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if not condition.dtype == a.dtype == b.dtype == bool:
        raise Unsupported
    return condition & a | ~condition & b


@node("Where", name="Where.expanded", plainer=True)
def where_without_broadcasting(op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    _require_one_type(a, b)
    if condition.shape == a.shape == b.shape:
        raise Unsupported
    return op.Where(*op.broadcast(condition, a, b))


@node("Where", name="Where.gather")
def where(op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Integers are blended. A float would leak its infinities and NaNs that way, so its positions are."""
    if a.dtype != b.dtype or condition.dtype != bool:
        raise Unsupported
    if a.dtype.kind in "iu":
        return b + condition.cast(a.dtype) * (a - b)
    first, second = (op.arange(x.numel).reshape(x.sizes) for x in (a, b))
    return op.concat([a.reshape([a.numel]), b.reshape([b.numel])]).take(
        0, where(op, condition, first, second + a.numel)
    )
