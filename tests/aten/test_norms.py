import numpy as np
from cases import FLOATS, INF, NAN, agrees, complexes, randn, table

X = randn(2, 3, 5)
HOLES = np.where(X > 1, 0, X).astype(np.float32)


@table(
    *(("linalg_vector_norm", HOLES, p, [-1], True) for p in (0, 1, 2, 3, 0.5, -1, INF, -INF)),
    ("linalg_vector_norm", X, 2, None, False, np.float64),
    ("linalg_vector_norm", np.array([[1, NAN, 2], [1, -INF, 2]], np.float32), INF, [1]),
    ("linalg_vector_norm", randn(), 1),
    ("linalg_vector_norm", complexes(2, 3), 3, [0]),
    ("linalg_norm", randn(0, 0), INF, None, True, None),
    ("norm", X, 2),
    ("norm", X, 1.5, [0, 2], False),
    ("norm", X, None, [], True),
    ("frobenius_norm", X, [1, 2], True),
)
def test_norms(row):
    agrees(*row)


def test_half_precision_does_not_overflow():
    agrees("norm", np.array([[300, 400], [1, 2]], np.float32), 2, [1], False, dtypes=FLOATS)
