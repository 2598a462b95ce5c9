"""Small operators that opsets 7 to 12 lack. Without these, a rule that uses one would raise the model's opset."""

import math

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from ..kernels.elementary import FORMULAS
from ..kernels.scanning import running


@node("Equal", limits="floats")
def equal(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if not a.is_float:
        raise Unsupported("only floats have another form")
    return ~((a < b) | (a > b) | op.IsNaN(a) | op.IsNaN(b))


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


@node("Mod", limits="no float64; float32 is exact for quotients up to 2**29")
def modulo(op: Op, a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    if a.is_float:
        if a.dtype == np.float64 or not fmod:
            raise Unsupported("float64 has no other exact form" if fmod else "floats need fmod=1")
        size, unit = abs(a).cast(np.float64), abs(b).cast(np.float64)
        return op.Sign(a) * op.Where(size < unit, size, size - size // unit * unit).cast(a.dtype)
    rest = a - op.Div(a, b) * b
    return rest if fmod else op.Where(rest.cast(bool) & ((rest < 0) ^ (b < 0)), rest + b, rest)


@node("Range", limits="integers")
def counting(op: Op, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if start.is_float:
        raise Unsupported("only integers have another form")
    count = op.maximum(-((start - limit).cast(np.int64) // delta.cast(np.int64)), 0)
    return op.NonZero(op.full([count], 1, np.float32)).reshape([-1]).cast(start.dtype) * delta + start


@node("IsInf")
def is_infinite(op: Op, x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    if detect_negative and detect_positive:
        return op.Equal(abs(x), math.inf)
    return op.Equal(x, -math.inf if detect_negative else math.inf if detect_positive else math.nan)


@node("Round")
def round_to_even(op: Op, x: Tensor) -> Tensor:
    below = op.Floor(x)
    odd = below > op.Floor(below * 0.5) * 2
    return below + ((x - below > 0.5) | odd & ~(x - below < 0.5)).cast(x.dtype)


@node("CumSum", limits="a constant axis")
def running_sum(op: Op, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    if reverse:
        backwards = x.size(axis) - 1 - op.arange(x.size(axis))
        return running_sum(op, x.take(axis, backwards), axis, exclusive=exclusive).take(axis, backwards)
    return running(op, Tensor.__add__, x.pad({axis: (1, 0)}).slice(axis, 0, -1) if exclusive else x, axis)


def _along_one_axis(op_type: str) -> None:
    """Until opset 12 these worked on all the axes from `axis` on, as if they were one."""

    @node(op_type, until=12)
    def flattened(op: Op, x: Tensor, *, axis: int = 1) -> Tensor:
        if op.allows(op_type) or x.axis(axis) == x.rank - 1:
            raise Unsupported
        return op.several(1, op_type, x.flatten(axis), axis=-1)[0].reshape(x.sizes)

    @node(op_type)
    def rule(op: Op, x: Tensor, *, axis: int = -1) -> Tensor:
        if op.allows(op_type) and x.axis(axis) < x.rank - 1:
            return op.several(1, op_type, x.transpose(axis, -1), axis=-1)[0].transpose(axis, -1)
        if op_type == "Hardmax":
            places = op.arange(x.size(axis)).unsqueeze(*range(1, x.rank - x.axis(axis)))
            return op.Equal(op.ArgMax(x, axis=axis), places).cast(x.dtype)
        shifted = x - x.max(axis, True)
        total = op.Exp(shifted).sum(axis, True)
        return op.Exp(shifted) / total if op_type == "Softmax" else shifted - op.Log(total)


def _by_formula(op_type: str) -> None:
    @node(op_type, widen=True)
    def rule(op: Op, x: Tensor) -> Tensor:
        return FORMULAS[op_type](x)


for _op_type in ("Softmax", "LogSoftmax", "Hardmax"):
    _along_one_axis(_op_type)
for _op_type in FORMULAS:
    _by_formula(_op_type)
