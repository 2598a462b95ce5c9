import numpy as np
from cases import EDGES, agrees, complexes, ints, randn, table


@table(
    ("complex", randn(3, 1), randn(2, 1, 4)),
    ("complex", EDGES, EDGES[::-1].copy()),
    ("polar", randn(3, 4), 5 * randn(4)),
    ("view_as_complex", randn(3, 4, 2)),
    ("view_as_complex", randn(2)),
    ("imag", complexes(2, 3)),
    ("isreal", np.array([1, 1j, 0, complex(1, np.nan)], np.complex64)),
    ("isreal", ints(2, 3)),
    *((name, x) for name in ("real", "conj", "conj_physical", "resolve_conj") for x in (complexes(2, 3), ints(3))),
)
def test_agrees_with_pytorch(row):
    agrees(*row, opsets=(9, 17))
