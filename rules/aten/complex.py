"""The ways into and out of complex tensors."""

import numpy as np

from rewriter import Complex, Op, Tensor, aten


@aten(
    "view_as_complex",
    "view_as_complex_copy",
    reference=lambda x: np.ascontiguousarray(x).view(f"c{2 * x.itemsize}")[..., 0],
)
def view_as_complex(op: Op, x: Tensor) -> Complex:
    return Complex(x[..., 0], x[..., 1])


@aten("view_as_real", "view_as_real_copy", reference=lambda z: np.stack([z.real, z.imag], -1))
def view_as_real(op: Op, z: Complex) -> Tensor:
    return op.stack([z.re, z.im], -1)
