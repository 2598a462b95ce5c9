"""For rules that take real and complex tensors alike."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from rewriter import Complex, Tensor

Value = Tensor | Complex


def part_of(x: Value) -> Tensor:
    """A real tensor with the sizes of `x`."""
    return x.re if isinstance(x, Complex) else x


def each_part(x: Value, function: Callable[[Tensor], Tensor]) -> Value:
    return x.map(function) if isinstance(x, Complex) else function(x)


def is_nonzero(x: Value) -> Tensor:
    return x.re.cast(bool) | x.im.cast(bool) if isinstance(x, Complex) else x.cast(bool)


def cast(x: Value, dtype: DTypeLike | None) -> Value:
    """As `x.to(dtype)`, which also leads into and out of complex types. None keeps the type."""
    if dtype is None:
        return x
    if np.dtype(dtype).kind == "c":
        return Complex.of(x).map(lambda part: part.cast(np.empty(0, dtype).real.dtype))
    return is_nonzero(x) if np.dtype(dtype).kind == "b" else part_of(x).cast(dtype)
