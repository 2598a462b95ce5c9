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

_DEFAULTS = [np.dtype(name) for name in ("bool", "int64", "float32", "complex64")]


def _category(dtype: DType) -> int:
    return 3 if dtype.kind == "c" else 2 if is_float(dtype) else int(dtype.kind != "b")


def _join(a: DType, b: DType) -> DType:
    low, high = sorted((a, b), key=_category)
    if a == b or _category(low) < min(_category(high), 2):
        return high
    return np.dtype(np.float32) if a.itemsize == b.itemsize == 2 and is_float(a) else np.promote_types(a, b)


def _rank_and_type(operand: Tensor | Complex | float) -> tuple[int, DType]:
    """Tensors with axes outrank scalar tensors, which outrank Python numbers."""
    part = operand.re if isinstance(operand, Complex) else operand
    dtype = operand.dtype if isinstance(operand, Tensor | Complex) else np.dtype(type(operand))
    if isinstance(part, Tensor):
        if part._value.shape != ():
            return 2, dtype
        # The exporter writes a Python number as a 64-bit scalar constant.
        if not (part._value.is_constant and part.dtype.itemsize == 8):
            return 1, dtype
    return 0, _DEFAULTS[_category(dtype)]


def result_type(*operands: Tensor | Complex | float | None) -> DType:
    """As `torch.result_type`, for any number of operands."""
    ranked = [_rank_and_type(operand) for operand in operands if operand is not None]
    result = None
    for rank in (2, 1, 0):
        if dtypes := [dtype for its_rank, dtype in ranked if its_rank == rank]:
            joined = functools.reduce(_join, dtypes)
            if result is None or _category(result) < min(_category(joined), 2):
                result = joined
            elif _category(result) == 2 and _category(joined) == 3:
                result = np.promote_types(result, np.complex64)
    return _DEFAULTS[2] if result is None else result


def promoted_type(promotion: Promotion, operands: list[Tensor | Complex]) -> DType:
    """The real type that each operand, or each part of a complex one, is cast to."""
    dtype = result_type(*operands)
    if dtype.kind == "c":
        return np.finfo(dtype).dtype
    return _DEFAULTS[2] if promotion is INT_TO_FLOAT and not is_float(dtype) else dtype
