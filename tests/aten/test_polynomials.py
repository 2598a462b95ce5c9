import numpy as np
import pytest
from cases import agrees, randn

X, DEGREES = randn(2, 5, 1), np.float32([-2, -0.5, 0, 1, 2.7, 5, 8])
FAMILIES = [
    *(f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"),
    *("hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"),
]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_degree_for_each_element(name):
    agrees(f"special_{name}", X, DEGREES, opsets=[11])


@pytest.mark.parametrize("degree", [-1, 0, 1, 4])
def test_a_constant_degree_needs_no_loop(degree):
    agrees("special_legendre_polynomial_p", X, degree, opsets=[13], forbid=["Loop"])
