"""Variances and covariances."""

from typing import Any

import numpy as np

from rewriter import INT_TO_FLOAT, Complex, Op, Tensor, aten

from ..kernels.parts import Value, each_part
from .activations import hardtanh
from .reductions import Dims, average, count_of, total
from .references import statistics as reference
from .views import at_least, squeeze


def variance(op: Op, x: Value, dims: Dims, correction: float, keepdim: bool) -> Tensor:
    if isinstance(x, Complex):
        return variance(op, x.re, dims, correction, keepdim) + variance(op, x.im, dims, correction, keepdim)
    freedom = op.Max(op.tensor(count_of(x, dims), x.dtype) - correction, 0)
    return total((x - average(x, dims, True)) ** 2, dims, keepdim) / freedom


def _spread(name: str, root: bool, with_mean: bool) -> None:
    """`unbiased` and `correction` share a position, and True is a correction of 1."""

    def numpy(x: Any, dim: Dims, correction: float, keepdim: bool, unbiased: bool | None = None) -> Any:
        spread, mean = reference.var_mean(x, dim, correction if unbiased is None else unbiased, keepdim)
        spread = np.sqrt(spread) if root else spread
        return (spread, mean) if with_mean else spread

    @aten(name, widen=True, reference=lambda x, unbiased: numpy(x, None, unbiased, False))
    def whole(op: Op, x: Value, unbiased: bool = True) -> Any:
        return along(op, x, None, unbiased)

    @aten(name, widen=True, reference=numpy)
    def along(
        op: Op, x: Value, dim: Dims, correction: float = 1, keepdim: bool = False, *, unbiased: bool | None = None
    ) -> Any:
        spread = variance(op, x, dim, correction if unbiased is None else unbiased, keepdim)
        spread = op.Sqrt(spread) if root else spread
        return (spread, each_part(x, lambda part: average(part, dim, keepdim))) if with_mean else spread


_spread("var", root=False, with_mean=False)
_spread("std", root=True, with_mean=False)
_spread("var_mean", root=False, with_mean=True)
_spread("std_mean", root=True, with_mean=True)


def _covariances(op: Op, x: Tensor, correction: int, fweights: Tensor | None, aweights: Tensor | None) -> Tensor:
    x = at_least(x, 2)
    given = [it for it in (fweights, aweights) if it is not None]
    weights = op.tensor(1, x.dtype)
    for factor in given:
        weights = factor * weights
    mass = weights.sum() if given else op.tensor(x.size(1), x.dtype)
    centred = x - (x * weights).sum(1, True) / mass
    lost = correction if aweights is None else correction * (weights * aweights).sum() / mass
    return (centred * weights) @ centred.transpose() / op.Max(mass - lost, 0)


_SEVERAL = "rules after it need a static number of variables, since a single one gives a scalar"


@aten("cov", promote=INT_TO_FLOAT, widen=True, reference=reference.cov, limits=_SEVERAL)
def cov(
    op: Op, x: Tensor, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    return squeeze(op, _covariances(op, x, correction, fweights, aweights))


@aten("corrcoef", promote=INT_TO_FLOAT, widen=True, reference=reference.corrcoef, limits=_SEVERAL)
def corrcoef(op: Op, x: Tensor) -> Tensor:
    x = at_least(x, 2)
    spread = op.Sqrt(variance(op, x, [1], 1, False))
    return squeeze(op, hardtanh(op, _covariances(op, x, 1, None, None) / spread / spread.unsqueeze(1)))
