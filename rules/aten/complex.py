"""The ways into and out of complex tensors."""

import numpy as np

from rewriter import Array, Complex, Op, Tensor, aten


def _joined(re: Array, im: Array) -> Array:
    """`re + 1j * im` would turn an infinite part into NaN."""
    z = np.empty(np.broadcast_shapes(re.shape, im.shape), np.result_type(re, np.complex64))
    z.real, z.imag = re, im
    return z


@aten("view_as_complex", "view_as_complex_copy", reference=lambda x: _joined(*np.moveaxis(x, -1, 0)))
def view_as_complex(op: Op, x: Tensor) -> Complex:
    return Complex(x[..., 0], x[..., 1])


@aten("view_as_real", "view_as_real_copy", reference=lambda z: np.stack([z.real, z.imag], -1))
def view_as_real(op: Op, z: Complex) -> Tensor:
    return op.stack([z.re, z.im], -1)


@aten("complex", reference=_joined)
def complex_(op: Op, real: Tensor, imag: Tensor) -> Complex:
    return Complex(*op.broadcast(real, imag))


@aten("polar", reference=lambda abs, angle: _joined(abs * np.cos(angle), abs * np.sin(angle)))
def polar(op: Op, abs: Tensor, angle: Tensor) -> Complex:
    return Complex(abs * op.Cos(angle), abs * op.Sin(angle))


@aten("real", reference=np.real)
def real(op: Op, z: Tensor | Complex) -> Tensor:
    return z.re if isinstance(z, Complex) else z


@aten("imag", reference=np.imag)
def imag(op: Op, z: Complex) -> Tensor:
    return z.im


@aten(
    "conj",
    "_conj",
    "_conj_copy",
    "conj_physical",
    "_conj_physical",
    reference=lambda z: z.conj() if np.iscomplexobj(z) else z,
)
def conj(op: Op, z: Tensor | Complex) -> Tensor | Complex:
    return z.conj() if isinstance(z, Complex) else z


@aten("resolve_conj", "resolve_neg", reference=lambda z: z)
def resolve(op: Op, z: Tensor | Complex) -> Tensor | Complex:
    """PyTorch conjugates and negates lazily. Here both have already happened."""
    return z


@aten("_neg_view", "_neg_view_copy", reference=np.negative)
def negative_view(op: Op, z: Tensor | Complex) -> Tensor | Complex:
    return -z


@aten("isreal", reference=np.isreal)
def isreal(op: Op, z: Tensor | Complex) -> Tensor:
    return ~z.im.cast(bool) if isinstance(z, Complex) else op.full(z.sizes, True, bool)
