"""Matrix products."""

from functools import reduce
from typing import Any

from rewriter import Op, Tensor, Unsupported, node

_LONGEST_UNROLLED_SUM = 64
_SPLIT = 2**30


def _scaled(x: Tensor, factor: float) -> Tensor:
    if not x.is_float and not float(factor).is_integer():
        raise Unsupported(f"it scales integers by {factor}")
    return x * factor


@node("Gemm", name="Gemm.matrix", plainer=True)
def gemm_of_rows(op: Op, a: Tensor, b: Tensor, c: Tensor | None = None, *, transA: bool = False, **rest: Any) -> Tensor:
    """`a` may have any rank from opset 29 on."""
    if a.rank == 2 or (c is not None and c.rank > 1):
        raise Unsupported
    a = a.transpose() if transA and a.rank > 1 else a
    rows = op.Gemm(a.flatten(0, -2) if a.rank > 1 else a.unsqueeze(0), b, c, **rest)
    return rows.reshape([*a.sizes[:-1], rows.size(1)])


@node("Gemm", widen=True)
def gemm(
    op: Op,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    y = _scaled((a.transpose() if transA and a.rank > 1 else a) @ (b.transpose() if transB else b), alpha)
    return y if c is None or not beta else y + _scaled(c, beta)


@node("MatMul", name="MatMul.matrices", plainer=True)
def without_vectors(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if min(a.rank, b.rank) > 1 or a.dtype != b.dtype:
        raise Unsupported
    y = (a if a.rank > 1 else a.unsqueeze(0)) @ (b if b.rank > 1 else b.unsqueeze(1))
    return y.squeeze(*(axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1))


@node("MatMul", name="MatMul.one_batch", plainer=True)
def with_one_batch_axis(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if min(a.rank, b.rank) < 2 or a.dtype != b.dtype or (a.rank <= 3 and a.shape[:-2] == b.shape[:-2]):
        raise Unsupported
    if b.rank == 2:
        return (a.flatten(0, -2) @ b).unflatten(0, a.sizes[:-1])
    batch = op.broadcast_sizes(a.sizes[:-2], b.sizes[:-2])
    a, b = (x.expand([*batch, *x.sizes[-2:]]).flatten(0, -3) for x in (a, b))
    return (a @ b).unflatten(0, batch)


@node("MatMul", name="MatMul.gemm", limits="floats, and a matrix on the right")
def as_gemm(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if not a.is_float or a.dtype != b.dtype or a.rank < 2 or b.rank != 2 or not op.allows("Gemm"):
        raise Unsupported
    return op.Gemm(a.flatten(0, -2), b, op.full([1], 0, a.dtype)).unflatten(0, a.sizes[:-1])


@node("MatMul", name="MatMul.integers", limits="integers, or a short static inner axis")
def sum_of_products(op: Op, a: Tensor, b: Tensor) -> Tensor:
    count = a.shape[-1]
    is_short = isinstance(count, int) and 0 < count <= _LONGEST_UNROLLED_SUM
    if a.dtype != b.dtype or (a.is_float and not is_short):
        raise Unsupported
    terms = a * b if b.rank == 1 else a.unsqueeze(-1) * (b if a.rank == 1 else b.unsqueeze(-3))
    axis = -1 if b.rank == 1 else -2
    if isinstance(count, int) and is_short:
        return reduce(Tensor.__add__, (terms.take(axis, i) for i in range(count)))
    if terms.dtype not in ("int64", "uint64"):
        return terms.sum(axis)
    # ONNX Runtime rounds a ReduceSum above 2**53, so the high and the low bits are summed apart.
    high = op.Div(terms, op.full([], _SPLIT, terms.dtype))
    return high.sum(axis) * _SPLIT + (terms - high * _SPLIT).sum(axis)


@node("GroupedMatMul", widen=True)
def grouped_product(
    op: Op, x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: bool = False
) -> Tensor:
    """Every row meets every group, and the wanted results are picked. Picking weights would copy one for each row."""
    everything = x @ (weights.transpose() if transB else weights)  # [groups, rows, columns]
    places = groups.cast("int64") * x.size(0) + op.arange(x.size(0))[:, None]
    y = everything.flatten(0, 1).take(0, places)
    return y if bias is None else y + bias.take(0, groups)
