"""Standard nodes that are not valid, because an exporter gave them PyTorch's operands: of two types, or complex.

They get PyTorch's meaning. A node whose types are in order is declined, so that it is never rewritten to itself.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import Array, Complex, Op, Tensor, Unsupported, node, result_type

from ..aten import arithmetic, comparison
from ..aten.references import arithmetic as reference
from ..kernels import elementary
from ..kernels.parts import Value, cast

_REPAIRS = "repairs operands that ONNX does not allow"


def _promoted(*operands: Value) -> list[Value]:
    if len({x.dtype for x in operands}) == 1 and isinstance(operands[0], Tensor):
        raise Unsupported
    dtype = result_type(*operands)
    real = np.empty(0, dtype).real.dtype
    return [cast(x, dtype if isinstance(x, Complex) else real) for x in operands]


def _in_common_type(numpy: Callable[..., Any]) -> Callable[..., Any]:
    """A reference in which an integer yields to a float, and a float scalar to a float tensor."""

    def promoted(*arrays: Array) -> Any:
        if floats := [x for x in arrays if x.dtype.kind not in "biu"]:
            dtype = max(floats, key=lambda x: (x.dtype.kind == "c", x.ndim > 0, x.itemsize)).dtype
            return numpy(*(x.astype(dtype) for x in arrays))
        return numpy(*arrays)

    return promoted


def _binary(op_type: str, rule: Callable[..., Value], numpy: Callable[..., Any], on_complex: bool = True) -> None:
    @node(op_type, reference=_in_common_type(numpy), limits=_REPAIRS)
    def repair(op: Op, a: Value, b: Value) -> Value:
        if not on_complex and Complex in (type(a), type(b)):
            raise Unsupported("complex numbers have no order")
        return rule(op, a, b) if a.dtype == b.dtype == bool and op_type != "Equal" else rule(op, *_promoted(a, b))


_binary("Add", arithmetic.add, np.add)
_binary("Sub", arithmetic.sub, np.subtract)
_binary("Mul", arithmetic.mul, np.multiply)
_binary(
    "Div",
    lambda op, a, b: op.Div(a, b) if a.dtype.kind in "iu" else a / b,
    lambda a, b: reference.divide(a, b, "trunc" if a.dtype.kind in "biu" else None),
)
_binary("MatMul", lambda op, a, b: a @ b, np.matmul)
_binary("Equal", comparison.eq, np.equal)
_binary("Less", lambda op, a, b: a < b, np.less, on_complex=False)
_binary("LessOrEqual", lambda op, a, b: a <= b, np.less_equal, on_complex=False)
_binary("Greater", lambda op, a, b: a > b, np.greater, on_complex=False)
_binary("GreaterOrEqual", lambda op, a, b: a >= b, np.greater_equal, on_complex=False)
_binary("Max", lambda op, a, b: op.Max(a, b), np.maximum, on_complex=False)
_binary("Min", lambda op, a, b: op.Min(a, b), np.minimum, on_complex=False)


@node("Pow", reference=_in_common_type(reference.power), limits=_REPAIRS)
def power(op: Op, x: Value, exponent: Value) -> Value:
    if op.opset >= 12 and isinstance(x, Tensor) and isinstance(exponent, Tensor):
        raise Unsupported  # two types are valid here, and the result has the first
    return arithmetic.power(op, *_promoted(x, exponent))


@node("Where", reference=np.where, limits=_REPAIRS)
def where(op: Op, condition: Tensor, a: Value, b: Value) -> Value:
    return comparison.where(op, condition, *((a, b) if condition.dtype != bool else _promoted(a, b)))


@node("Concat", reference=lambda *parts, axis: np.concatenate(parts, axis), limits=_REPAIRS)
def concat(op: Op, *parts: Value, axis: int) -> Value:
    promoted = _promoted(*parts)
    real = [x for x in promoted if isinstance(x, Tensor)]
    if len(real) == len(parts):
        return op.concat(real, axis)
    pairs = [Complex.of(x) for x in promoted]
    return Complex(op.concat([z.re for z in pairs], axis), op.concat([z.im for z in pairs], axis))


_COMPLEX_TYPES = {14: np.complex64, 15: np.complex128}  # by ONNX's numbers


@node("Cast", reference=lambda x, to: x.astype(_COMPLEX_TYPES[to]), limits=_REPAIRS)
def cast_to_complex(op: Op, x: Value, *, to: int) -> Value:
    if to not in _COMPLEX_TYPES:
        raise Unsupported
    return cast(x, _COMPLEX_TYPES[to])


def _unary(op_type: str, numpy: Callable[..., Any], on_complex: Callable[..., Value], on_integers: bool = True) -> None:
    @node(op_type, reference=lambda x: numpy(x.astype(np.float32) if x.dtype.kind in "biu" else x), limits=_REPAIRS)
    def repair(op: Op, x: Value) -> Value:
        if isinstance(x, Complex):
            return on_complex(x)
        if x.is_float or not on_integers:
            raise Unsupported
        return op.several(1, op_type, arithmetic.inexact(x))[0]


_unary("Neg", np.negative, Complex.__neg__, on_integers=False)
_unary("Abs", np.abs, lambda z: elementary.hypot(z.re, z.im), on_integers=False)
_unary("Reciprocal", np.reciprocal, lambda z: 1 / z)
_unary("Sqrt", np.sqrt, elementary.complex_sqrt)
_unary("Exp", np.exp, elementary.complex_exp)
_unary("Log", np.log, elementary.complex_log)
_unary("Sin", np.sin, elementary.complex_sin)
_unary("Cos", np.cos, elementary.complex_cos)
_unary("Tanh", np.tanh, elementary.complex_tanh)
