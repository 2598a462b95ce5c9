import numpy as np
import pytest
from cases import ints, randn

from rewriter.testing import check_rule

X = randn(3, 4, 5)


@pytest.mark.parametrize(
    ("operator", "arguments", "attributes"),
    [
        ("GatherElements", (X, ints(2, 6, 5, low=-4, high=4)), {"axis": -2}),
        ("GatherND", (X, ints(2, 6, 2, low=-3, high=3)), {}),
        ("GatherND", (X, ints(3, 2, 1, high=4)), {"batch_dims": 1}),
        ("Trilu", (X, np.array(-1)), {"upper": 0}),
        ("Trilu", (X,), {}),
        ("OneHot", (ints(2, 3, low=-6, high=6), 5, np.array([2, 7], np.float32)), {"axis": 1}),
        ("Slice", (X, [-1, 1], [-9, 99], [2, 0], [-2, 1]), {}),
        *(("Pad", (X, [0, 2, -1, 0, 1, 2]), {"mode": mode}) for mode in ("constant", "edge", "reflect")),
        ("Pad", (X, [3, 1], None, [-1]), {"mode": "wrap"}),
        ("Pad", (X, [-4, 3], None, [0]), {}),
        ("ScatterElements", (X, np.array([[[1, -1]]]), randn(1, 1, 2)), {"axis": 2}),
    ],
)
def test_a_forbidden_operator(operator, arguments, attributes):
    dynamic = [False] if operator == "GatherND" else [False, True]
    check_rule(operator, *arguments, attributes=attributes, opsets=[19], forbid=[operator], dynamic=dynamic)
