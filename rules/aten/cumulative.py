"""Running sums, products and extremes."""

import functools
from collections.abc import Sequence

import numpy as np

from rewriter import Complex, DType, Op, Tensor, aten

from ..kernels.elementary import logaddexp
from ..kernels.parts import Value, each_part
from ..kernels.scanning import running, scan
from .arithmetic import accumulator
from .references import reductions as reference


@aten("cumsum", "_cumsum", reference=functools.partial(reference.scanned, np.add))
def cumsum(op: Op, x: Value, dim: int, dtype: DType | None = None) -> Value:
    return each_part(accumulator(x, dtype), lambda part: op.CumSum(part, part.axis(dim)) if part.rank else part)


def _complex_product(earlier: Sequence[Tensor], later: Sequence[Tensor]) -> list[Tensor]:
    product = Complex(*earlier) * Complex(*later)
    return [product.re, product.im]


@aten("cumprod", "_cumprod", reference=functools.partial(reference.scanned, np.multiply))
def cumprod(op: Op, x: Value, dim: int, dtype: DType | None = None) -> Value:
    x = accumulator(x, dtype)
    if isinstance(x, Complex):
        return Complex(*scan(op, _complex_product, [x.re, x.im], dim))
    # In float64, as in PyTorch: a stretch of factors can overflow float32 although a zero comes before it.
    return running(op, Tensor.__mul__, x.cast(np.float64) if x.is_float else x, dim).cast(x.dtype)


@aten("logcumsumexp", "_logcumsumexp", widen=True, reference=functools.partial(reference.scanned, np.logaddexp))
def logcumsumexp(op: Op, x: Tensor, dim: int) -> Tensor:
    return running(op, logaddexp, x, dim)


def _records(op: Op, x: Tensor, dim: int, largest: bool) -> tuple[Tensor, Tensor | None]:
    """The later of equal values wins, and so does a NaN."""
    if not op.wants(1):
        return running(op, op.Max if largest else op.Min, x, dim), None
    if not x.rank:
        return x, op.tensor(0)

    def combine(earlier: Sequence[Tensor], later: Sequence[Tensor]) -> list[Tensor]:
        wins = later[0] >= earlier[0] if largest else later[0] <= earlier[0]
        wins = wins | op.IsNaN(later[0]) if x.is_float else wins
        return [op.Where(wins, new, old) for old, new in zip(earlier, later)]

    places = op.arange(x.size(dim)).unsqueeze(*range(1, x.rank - x.axis(dim))).expand(x.sizes)
    values, indices = scan(op, combine, [x, places], dim)
    return values, indices


@aten("cummax", reference=functools.partial(reference.records, np.maximum))
def cummax(op: Op, x: Tensor, dim: int) -> tuple[Tensor, Tensor | None]:
    return _records(op, x, dim, largest=True)


@aten("cummin", reference=functools.partial(reference.records, np.minimum))
def cummin(op: Op, x: Tensor, dim: int) -> tuple[Tensor, Tensor | None]:
    return _records(op, x, dim, largest=False)
