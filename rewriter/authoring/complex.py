"""A complex tensor is a pair of real ones. It exists between rewrites and never reaches the file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .tensor import DType, Operand, Tensor


@dataclass(frozen=True)
class Complex:
    """`re` and `im` have the same type and shape."""

    re: Tensor
    im: Tensor

    __array_ufunc__ = None

    @staticmethod
    def of(x: Tensor | Complex) -> Complex:
        return x if isinstance(x, Complex) else Complex(x, x.op.full(x.sizes, 0, x.dtype))

    @property
    def dtype(self) -> DType:
        return np.result_type(self.re.dtype, np.complex64)

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(function(self.re), function(self.im))

    def conj(self) -> Complex:
        return Complex(self.re, -self.im)

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __add__(self, other: Complex | Operand) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.re + other.re, self.im + other.im)
        re = self.re + other
        return Complex(re, self.im.expand(re.sizes))

    def __sub__(self, other: Complex | Operand) -> Complex:
        return self + -other

    def __rsub__(self, other: Operand) -> Complex:
        return -self + other

    def __mul__(self, other: Complex | Operand) -> Complex:
        return self.bilinear(Tensor.__mul__, other)

    def __matmul__(self, other: Complex | Operand) -> Complex:
        return self.bilinear(Tensor.__matmul__, other)

    def __rmatmul__(self, other: Operand) -> Complex:
        return self.map(lambda part: part.__rmatmul__(other))

    def __truediv__(self, other: Complex | Operand) -> Complex:
        if not isinstance(other, Complex):
            return self.map(lambda part: part / other)
        scale = abs(other.re) + abs(other.im)  # keeps the squares in range
        unit = other / scale
        return self * unit.conj() / (unit.re**2 + unit.im**2) / scale

    def __rtruediv__(self, other: Operand) -> Complex:
        return Complex.of(self.re.op.tensor(other, self.re.dtype)) / self

    __radd__, __rmul__ = __add__, __mul__

    def bilinear(self, product: Callable[..., Tensor], other: Complex | Operand) -> Complex:
        """Extends a real product, such as a matrix product or an einsum, to complex factors."""
        if not isinstance(other, Complex):
            return self.map(lambda part: product(part, other))
        return Complex(
            product(self.re, other.re) - product(self.im, other.im),
            product(self.re, other.im) + product(self.im, other.re),
        )
