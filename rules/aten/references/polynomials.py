"""Orthogonal polynomials by SciPy."""

from collections.abc import Callable

import numpy as np
import scipy

from rewriter import Array

_FAMILIES: dict[str, Callable[[Array, Array], Array]] = {
    "chebyshev_polynomial_t": lambda n, x: scipy.special.eval_chebyt(n, x),
    "chebyshev_polynomial_u": lambda n, x: scipy.special.eval_chebyu(n, x),
    "chebyshev_polynomial_v": lambda n, x: scipy.special.eval_chebyu(n, x) - scipy.special.eval_chebyu(n - 1, x),
    "chebyshev_polynomial_w": lambda n, x: scipy.special.eval_chebyu(n, x) + scipy.special.eval_chebyu(n - 1, x),
    "hermite_polynomial_h": lambda n, x: scipy.special.eval_hermite(n, x),
    "hermite_polynomial_he": lambda n, x: scipy.special.eval_hermitenorm(n, x),
    "laguerre_polynomial_l": lambda n, x: scipy.special.eval_laguerre(n, x),
    "legendre_polynomial_p": lambda n, x: scipy.special.eval_legendre(n, x),
}


def polynomial(name: str, shifted: bool) -> Callable[[Array, Array], Array]:
    def of(x: Array, n: Array) -> Array:
        """PyTorch truncates the degree, and gives 0 for a negative one."""
        points, degree = x.astype(np.float64), n.astype(np.int64)
        values = _FAMILIES[name](np.maximum(degree, 0), 2 * points - 1 if shifted else points)
        return np.where(degree < 0, 0.0, np.where(degree == 0, 1.0, values))

    return of
