"""The modified Bessel functions of the first kind, of orders 0 and 1."""

import math
from functools import partial

import numpy as np

from rewriter import INT_TO_FLOAT, Op, Tensor, aten

from ..kernels.polynomials import fitted, horner, precision
from .references import special as reference

_FAR = 8.0


def _far_field(order: int, u: float) -> float:
    """sqrt(x) exp(-x) I(x) at x = far / u, by the midpoint rule on Bessel's integral."""
    x, angles = _FAR / u, (np.arange(4096) + 0.5) * np.pi / 4096
    return math.sqrt(x) * float(np.mean(np.exp(-2 * x * np.sin(angles / 2) ** 2) * np.cos(order * angles)))


_FAR_FIELDS = partial(_far_field, 0), partial(_far_field, 1)


def bessel_i(order: int, scaled: bool, op: Op, x: Tensor) -> Tensor:
    """Near zero, the power series, whose terms are all positive. `scaled` divides by exp(|x|)."""
    terms = [(_FAR / 2) ** (2 * k + order) / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
    near = horner((x / _FAR) ** 2, [term for term in terms if term > precision(x) * max(terms)])
    far = fitted(_FAR_FIELDS[order], _FAR / abs(x), 0, 1) / op.Sqrt(abs(x))
    if order:
        near, far = near * (x / _FAR), far * op.Sign(x)
    if scaled:
        return op.Where(abs(x) < _FAR, near * op.Exp(-abs(x)), far)
    half = op.Exp(abs(x) * 0.5)  # exp(|x|) overflows before the result does
    return op.Where(abs(x) < _FAR, near, op.Where(abs(x) < math.inf, far * half * half, x if order else abs(x)))


for _names, _order, _scaled in (
    ("i0 special_i0 special_modified_bessel_i0", 0, False),
    ("special_i1 special_modified_bessel_i1", 1, False),
    ("special_i0e", 0, True),
    ("special_i1e", 1, True),
):
    aten(*_names.split(), promote=INT_TO_FLOAT, widen=True, reference=partial(reference.bessel_i, _order, _scaled))(
        partial(bessel_i, _order, _scaled)
    )
