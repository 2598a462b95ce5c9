"""PyTorch's type promotion."""

import enum
import functools

import numpy as np

from ..graph.nodes import is_float
from .complex import Complex
from .tensor import DType, Tensor


class Promotion(enum.Enum):
    SAME_TYPE = enum.auto()
    INT_TO_FLOAT = enum.auto()


SAME_TYPE, INT_TO_FLOAT = Promotion.SAME_TYPE, Promotion.INT_TO_FLOAT


class _Category(enum.IntEnum):
    BOOL = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()


class _Priority(enum.Enum):
    """An operand of a later kind changes the result only if it is of a higher category."""

    WITH_AXES = enum.auto()
    SCALAR_TENSOR = enum.auto()
    PYTHON_NUMBER = enum.auto()


_FLOAT32 = np.dtype(np.float32)
_DEFAULTS = dict(zip(_Category, map(np.dtype, ("bool", "int64", "float32", "complex64"))))


def _category(dtype: DType) -> _Category:
    if dtype.kind == "c":
        return _Category.COMPLEX
    if is_float(dtype):
        return _Category.FLOAT
    return _Category.BOOL if dtype.kind == "b" else _Category.INTEGER


def _gives_way(low: DType, high: DType) -> bool:
    """Whether `low` has no say in the width of the result. A float has one, even beside a complex number."""
    return _category(low) < min(_category(high), _Category.FLOAT)


def _join(a: DType, b: DType) -> DType:
    low, high = sorted((a, b), key=_category)
    if a == b or _gives_way(low, high):
        return high
    if a.itemsize == b.itemsize == 2 and is_float(a):  # float16 and bfloat16
        return _FLOAT32
    return np.promote_types(a, b)


def _priority_and_type(operand: Tensor | Complex | float) -> tuple[_Priority, DType]:
    part = operand.re if isinstance(operand, Complex) else operand
    dtype = operand.dtype if isinstance(operand, Tensor | Complex) else np.dtype(type(operand))
    if isinstance(part, Tensor):
        if part._value.shape != ():
            return _Priority.WITH_AXES, dtype
        # The exporter writes a Python number as a 64-bit scalar constant.
        if not (part._value.is_constant and part.dtype.itemsize == 8):
            return _Priority.SCALAR_TENSOR, dtype
    return _Priority.PYTHON_NUMBER, _DEFAULTS[_category(dtype)]


def result_type(*operands: Tensor | Complex | float | None) -> DType:
    """As `torch.result_type`, for any number of operands."""
    typed = [_priority_and_type(operand) for operand in operands if operand is not None]
    result = None
    for priority in _Priority:
        if dtypes := [dtype for its_priority, dtype in typed if its_priority is priority]:
            joined = functools.reduce(_join, dtypes)
            if result is None or _gives_way(result, joined):
                result = joined
            elif _category(result) is _Category.FLOAT and _category(joined) is _Category.COMPLEX:
                result = np.promote_types(result, np.complex64)
    return _FLOAT32 if result is None else result


def promoted_type(promotion: Promotion, operands: list[Tensor | Complex]) -> DType:
    """The real type that each operand, or each part of a complex one, is cast to."""
    dtype = result_type(*operands)
    if dtype.kind == "c":
        return np.finfo(dtype).dtype
    if promotion is INT_TO_FLOAT and not is_float(dtype):
        return _FLOAT32
    return dtype
