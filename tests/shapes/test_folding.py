"""Folded constants equal what ONNX Runtime computes."""

import numpy as np
import pytest
from cases import randn, table
from graphs import run

from rewriter.shapes.folding import fold
from rewriter.testing import one_node_model

X, SIGNED, DIVISORS = randn(2, 3, 4), np.array([7, -7, 7, -7, 0]), np.array([2, 2, -2, -2, 3])


def ints(*items):
    return np.array(items, np.int64)


@table(
    ("Div", [SIGNED, DIVISORS], {}),
    ("Mod", [SIGNED, DIVISORS], {}),
    ("Mod", [SIGNED, DIVISORS], {"fmod": 1}),
    ("Round", [np.float32([0.5, 1.5, -2.5])], {}),
    ("Cast", [np.float32([1.9, -1.9])], {"to": 7}),
    ("Reshape", [X, ints(0, -1)], {}),
    ("Slice", [X, ints(-1), ints(-(2**63)), ints(2), ints(-2)], {}),
    ("Slice", [X, ints(-9), ints(-99), ints(1), ints(-1)], {}),
    ("Slice", [X, ints(1, 1), ints(99, 2)], {}),
    ("Gather", [X, ints(-1, 0)], {"axis": 1}),
    ("Expand", [X[:, :1], ints(3, 1)], {}),
    ("Unsqueeze", [X, ints(-1, 0)], {}),
    ("ReduceSum", [X, ints()], {"keepdims": 0}),
    ("ReduceMean", [X, ints(0, 2)], {}),
    ("Range", [np.array(7), np.array(-3), np.array(-4)], {}),
)
def test_a_folded_node_equals_the_kernel(row):
    op_type, inputs, attributes = row
    (want,) = run(*one_node_model(op_type, *inputs, attributes=attributes, opset=18))
    np.testing.assert_allclose(fold(op_type, inputs, attributes), want, 1e-6, strict=True)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [("Div", [SIGNED, SIGNED], {}), ("Gather", [X, ints(5)], {}), ("CumSum", [X, ints(0)], {"reverse": 1})],
)
def test_what_fails_or_is_not_known_is_left_to_the_runtime(op_type, inputs, attributes):
    assert fold(op_type, inputs, attributes) is None
