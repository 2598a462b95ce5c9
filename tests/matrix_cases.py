"""Seeded matrices with a chosen spectrum."""

import numpy as np
from cases import randn


def orthonormal(*shape, seed=0):
    return np.linalg.qr(randn(*shape, seed=seed, dtype=np.float64))[0]


def with_singular_values(values, m, n, seed=0):
    k = len(values)
    return ((orthonormal(2, m, k, seed=seed) * values) @ orthonormal(2, n, k, seed=seed + 1).mT).astype(np.float32)


def with_eigenvalues(values, seed=0):
    q = orthonormal(2, len(values), len(values), seed=seed)
    return ((q * values) @ q.mT).astype(np.float32)


def regular(n, seed=0):
    return with_singular_values(np.linspace(1, 3, n), n, n, seed)


def positive_definite(n):
    return with_eigenvalues(np.linspace(1, 3, n))
