import numpy as np
import pytest
from cases import INF, ints, randn

from rewriter.testing import check_rule

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize("reduction", UFUNCS)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_elements(reduction, dtype):
    x, updates = (3 * randn(3, 4, 5)).astype(dtype), (3 * randn(2, 9, 5)).astype(dtype)
    attributes = {"axis": 1, "reduction": reduction}
    arguments = x, ints(2, 9, 5, low=-4, high=4), updates
    check_rule("ScatterElements", *arguments, attributes=attributes, opsets=[18], forbid=["ScatterElements"])


@pytest.mark.parametrize("reduction", ["none", *UFUNCS])
def test_nd(reduction):
    index = np.array([[[0, 1], [-1, 2]], [[1, -1], [0, 2 if reduction == "none" else 1]]])
    arguments = randn(3, 4, 5), index, randn(2, 2, 5)
    check_rule(
        "ScatterND", *arguments, attributes={"reduction": reduction}, opsets=[18], forbid=["ScatterND"], dynamic=[False]
    )


def test_an_infinite_update_stays_in_its_place():
    updates = randn(700)
    updates[3] = INF
    arguments = randn(200), ints(700, high=200), updates
    check_rule("ScatterElements", *arguments, attributes={"reduction": "add"}, opsets=[16], forbid=["ScatterElements"])
