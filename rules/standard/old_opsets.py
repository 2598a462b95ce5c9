"""Small operators that opsets 7 to 12 lack. Without these, a rule that uses one would raise the model's opset."""

import numpy as np

from rewriter import Op, Tensor, Unsupported, node


@node("GreaterOrEqual")
def greater_or_equal(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return (a > b) | op.Equal(a, b) if a.is_float else ~(a < b)


@node("LessOrEqual")
def less_or_equal(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return greater_or_equal(op, b, a)


@node("Max", limits="two integer inputs")
def maximum(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if a.is_float:
        raise Unsupported("only integers have another form")
    return op.Where(a > b, a, b)


@node("Min", limits="two integer inputs")
def minimum(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if a.is_float:
        raise Unsupported("only integers have another form")
    return op.Where(a < b, a, b)


@node("Mod", limits="integers")
def modulo(op: Op, a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    if a.is_float:
        raise Unsupported("only integers have another form")
    rest = a - op.Div(a, b) * b
    return rest if fmod else op.Where(rest.cast(bool) & ((rest < 0) ^ (b < 0)), rest + b, rest)


@node("Range", limits="integers")
def counting(op: Op, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if start.is_float:
        raise Unsupported("only integers have another form")
    count = op.maximum(-((start - limit).cast(np.int64) // delta.cast(np.int64)), 0)
    return op.NonZero(op.full([count], 1, np.float32)).reshape([-1]).cast(start.dtype) * delta + start
