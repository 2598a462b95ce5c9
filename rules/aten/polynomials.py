"""The classical orthogonal polynomials, by their three-term recurrences."""

from collections.abc import Callable

import numpy as np

from rewriter import INT_TO_FLOAT, Op, Size, Tensor, aten

from ..kernels.matrices import repeat
from .references import polynomials as reference

Step = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # from x, k and the degrees k and k - 1, to degree k + 1


def _family(name: str, linear: Callable[[Tensor], Tensor], step: Step, shifted: bool = False) -> None:
    """`linear` is the polynomial of degree 1. A shifted family lives on [0, 1] instead of [-1, 1]."""
    operator = f"special_{'shifted_' * shifted}{name}"

    @aten(operator, promote=INT_TO_FLOAT, widen=True, reference=reference.polynomial(name, shifted))
    def rule(op: Op, x: Tensor, n: Tensor) -> Tensor:
        degree = n.cast(np.int64)
        highest = op.concat([degree.flatten(), op.tensor([1])]).max() - 1
        x = (2 * x - 1 if shifted else x).expand(op.broadcast_sizes(x.sizes, n.sizes))

        def advance(i: Size, last: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
            return op.Where(degree > i + 1, step(x, op.tensor(i + 1, x.dtype), last, before), last), last

        steps = highest if highest.constant is None else int(highest.constant)
        y, _ = repeat(op, steps, advance, linear(x), op.full(x.sizes, 1, x.dtype))
        return op.Where(degree > 0, y, op.Equal(degree, 0).cast(x.dtype))


for _kind, _linear in {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}.items():
    for _shifted in (False, True):
        _family(f"chebyshev_polynomial_{_kind}", _linear, lambda x, k, p, q: 2 * x * p - q, _shifted)

_family("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * (x * p - k * q))
_family("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * p - k * q)
_family("laguerre_polynomial_l", lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1))
_family("legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))
