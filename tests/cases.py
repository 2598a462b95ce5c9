"""Seeded arrays and a compact way to hold a rule, and its reference, against PyTorch."""

import zlib

import numpy as np
import pytest

from rewriter.testing import check_rule

INF, NAN = float("inf"), float("nan")
EDGES = np.array(
    [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -2.5, 1e-20, -1e-20, 90, -90, 1e20, -1e20, INF, -INF, NAN], np.float32
)
FLOATS = (np.float16, np.float32, np.float64)


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def randn(*shape, seed=0, dtype=np.float32):
    return np.asarray(_generator(shape, seed).standard_normal(shape), dtype)


def rand(*shape, low=0.05, high=0.95, seed=0):
    return np.asarray(_generator(shape, seed, low).uniform(low, high, shape), np.float32)


def ints(*shape, low=0, high=5, seed=0, dtype=np.int64):
    return np.asarray(_generator(shape, seed, high).integers(low, high, shape), dtype)


def bools(*shape, seed=0):
    return rand(*shape, seed=seed) < 0.5


def complexes(*shape, seed=0):
    return np.asarray(randn(*shape, seed=seed) + 1j * randn(*shape, seed=seed + 99), np.complex64)


def agrees(operator, *arguments, **options):
    """The rule equals both its reference and PyTorch, in value and type, and keeps the opset."""
    return check_rule(operator, *arguments, **{"expected": "torch", "keep_opset": True, **options})


def table(*rows):
    """Parametrises a test's `row` with `(operator, *arguments)`."""
    return pytest.mark.parametrize("row", rows, ids=[f"{row[0]}-{i}" for i, row in enumerate(rows)])
