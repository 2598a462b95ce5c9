"""Products of vectors, matrices and tensors."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from rewriter import SAME_TYPE, Complex, Op, Size, Tensor, Unsupported, aten

from ..kernels.parts import Value, each_part, part_of
from ..standard import einsum as contraction
from ..standard.einsum import Term, contracted
from .arithmetic import accumulator
from .cumulative import cumprod
from .references import products as reference


def _multilinear(product: Callable[..., Tensor], factors: Sequence[Value]) -> Value:
    """Extends a product of any number of real factors to complex ones."""
    for position, factor in enumerate(factors):
        if isinstance(factor, Complex):
            re, im = (
                _multilinear(product, [*factors[:position], part, *factors[position + 1 :]])
                for part in (factor.re, factor.im)
            )
            if isinstance(re, Complex) and isinstance(im, Complex):
                return Complex(re.re - im.im, re.im + im.re)
            return Complex(Complex.of(re).re, Complex.of(im).re)
    return product(*factors)


def _conjugate(x: Value) -> Value:
    return x.conj() if isinstance(x, Complex) else x


@aten("matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", reference=np.matmul)
def matmul(op: Op, x: Value, other: Value) -> Value:
    return x @ other


@aten("vdot", reference=np.vdot)
def vdot(op: Op, x: Value, other: Value) -> Value:
    return _conjugate(x) @ other


@aten("linalg_vecdot", widen=True, reference=lambda x, y, dim: np.sum(np.atleast_1d(x.conj() * y), dim))
def vecdot(op: Op, x: Value, y: Value, dim: int = -1) -> Value:
    return each_part(_conjugate(x) * y, lambda part: part.sum(dim))


@aten("outer", "ger", promote=SAME_TYPE, reference=np.outer)
def outer(op: Op, x: Value, vec2: Value) -> Value:
    return each_part(x, lambda part: part.unsqueeze(1)) * vec2


@aten("linalg_multi_dot", "chain_matmul", reference=lambda tensors: functools.reduce(np.matmul, tensors))
def multi_dot(op: Op, tensors: list[Value]) -> Value:
    # With a vector at the end, every product from that side is a cheap one.
    if part_of(tensors[-1]).rank == 1:
        return functools.reduce(lambda later, earlier: earlier @ later, reversed(tensors))
    return functools.reduce(lambda earlier, later: earlier @ later, tensors)


# A product, and something added to it


def _plus(x: Value, product: Value, beta: float, alpha: float) -> Value:
    """A `beta` of 0 drops `x` altogether, with its NaNs."""
    if product.dtype.kind in "biu":
        beta, alpha = int(beta), int(alpha)
    return product * alpha + x * beta if beta else product * alpha


def _suits_gemm(*operands: Value | None) -> bool:
    return all(isinstance(it, Tensor) and it.is_float for it in operands)


@aten("addmm", "addmv", "baddbmm", reference=lambda x, a, b, beta, alpha: reference.plus(x, a @ b, beta, alpha))
def addmm(op: Op, x: Value, mat1: Value, mat2: Value, beta: float = 1, alpha: float = 1) -> Value:
    if _suits_gemm(x, mat1, mat2) and part_of(mat2).rank == 2 and beta == alpha == 1:
        return op.Gemm(mat1, mat2, x)
    return _plus(x, mat1 @ mat2, beta, alpha)


@aten("addbmm", reference=lambda x, a, b, beta, alpha: reference.plus(x, (a @ b).sum(0), beta, alpha))
def addbmm(op: Op, x: Value, batch1: Value, batch2: Value, beta: float = 1, alpha: float = 1) -> Value:
    return _plus(x, each_part(batch1 @ batch2, lambda part: part.sum(0)), beta, alpha)


@aten("addr", promote=SAME_TYPE, reference=lambda x, a, b, beta, alpha: reference.plus(x, np.outer(a, b), beta, alpha))
def addr(op: Op, x: Value, vec1: Value, vec2: Value, beta: float = 1, alpha: float = 1) -> Value:
    return _plus(x, outer(op, vec1, vec2), beta, alpha)


@aten("linear", reference=lambda x, weight, bias: x @ weight.T + (0 if bias is None else bias))
def linear(op: Op, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if _suits_gemm(x, weight, bias) and part_of(x).rank == part_of(weight).rank == 2:
        return op.Gemm(x, weight, bias, transB=1)
    product = x @ each_part(weight, lambda part: part.transpose(0, -1))
    return product if bias is None else product + bias


# Contractions


@aten("einsum", promote=SAME_TYPE, reference=reference.einsum)
def einsum(op: Op, equation: str, tensors: list[Value], path: object = None) -> Value:
    if tensors[0].dtype.kind in "biu" and tensors[0].dtype != np.int64:
        raise Unsupported(f"for {tensors[0].dtype.name}, PyTorch's result type depends on its order of work; use int64")
    return _multilinear(functools.partial(contraction.einsum, op, equation=equation), tensors)


@aten("bilinear", reference=reference.bilinear)
def bilinear(op: Op, input1: Value, input2: Value, weight: Value, bias: Value | None = None) -> Value:
    product = einsum(op, "...i,oij,...j->...o", [input1, weight, input2])
    return product if bias is None else product + bias


@aten("tensordot", reference=reference.tensordot)
def tensordot(op: Op, x: Value, other: Value, dims_self: list[int], dims_other: list[int]) -> Value:
    def product(a: Tensor, b: Tensor) -> Tensor:
        partner = {b.axis(j): a.axis(i) for i, j in zip(dims_self, dims_other, strict=True)}
        left, right = list(range(a.rank)), [partner.get(axis, a.rank + axis) for axis in range(b.rank)]
        free = [label for label in left + right if label not in partner.values()]
        return contracted(op, [Term(a, [*left]), Term(b, [*right])], free)

    return _multilinear(product, [x, other])


@aten("inner", reference=np.inner)
def inner(op: Op, x: Value, other: Value) -> Value:
    return tensordot(op, x, other, [-1], [-1]) if part_of(x).rank and part_of(other).rank else x * other


@aten("kron", promote=SAME_TYPE, reference=np.kron)
def kron(op: Op, x: Value, other: Value) -> Value:
    def product(a: Tensor, b: Tensor) -> Tensor:
        rank = max(a.rank, b.rank)
        a, b = (it.unsqueeze(*range(rank - it.rank)) for it in (a, b))
        blocks = a.unsqueeze(*range(1, 2 * rank, 2)) * b.unsqueeze(*range(0, 2 * rank, 2))
        return blocks.reshape([m * n for m, n in zip(a.sizes, b.sizes)])

    return _multilinear(product, [x, other])


def _cross(a: Tensor, b: Tensor, dim: int, size: Size = 3) -> Tensor:
    ahead, behind = ((a.op.arange(size) + step) % size for step in (1, 2))
    return a.take(dim, ahead) * b.take(dim, behind) - a.take(dim, behind) * b.take(dim, ahead)


@aten("linalg_cross", reference=reference.cross)
def linalg_cross(op: Op, x: Value, other: Value, dim: int = -1) -> Value:
    return _multilinear(functools.partial(_cross, dim=dim), [x, other])


@aten("cross", reference=reference.cross)
def cross(op: Op, x: Value, other: Value, dim: int | None = None) -> Value:
    def along_the_first_3(a: Tensor, b: Tensor) -> Tensor:
        candidates = [axis for axis, size in enumerate(a.shape) if size == 3 or isinstance(size, str)]
        if not candidates:
            raise Unsupported("no axis has size 3")
        b = b.expand(op.broadcast_sizes(a.sizes, b.sizes))
        result = _cross(a, b, candidates[-1], a.size(candidates[-1]))
        for axis in reversed(candidates[:-1]):
            here = _cross(a, b, axis, a.size(axis))
            result = here if a.shape[axis] == 3 else op.Where(op.Equal(a.size(axis), 3), here, result)
        return result

    return _multilinear(along_the_first_3, [x, other]) if dim is None else linalg_cross(op, x, other, dim)


# Vandermonde matrices


@aten("linalg_vander", reference=reference.vander)
def linalg_vander(op: Op, x: Value, N: Size | None = None) -> Value:
    x = each_part(accumulator(x, None), lambda part: part if part.rank else part.unsqueeze(0))
    first = op.arange(part_of(x).size(-1) if N is None else N) < 1
    factors = each_part(x, lambda part: op.Where(first, 0, part.unsqueeze(-1)))
    return cumprod(op, factors + first.cast(part_of(x).dtype), -1)


@aten("vander", reference=lambda x, n, increasing: reference.vander(x, n)[:, :: 1 if increasing else -1])
def vander(op: Op, x: Value, N: Size | None = None, increasing: bool = False) -> Value:
    powers = linalg_vander(op, x, N)
    return powers if increasing else each_part(powers, lambda it: it.take(1, it.size(1) - 1 - op.arange(it.size(1))))
