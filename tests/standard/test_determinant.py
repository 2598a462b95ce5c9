import numpy as np
import pytest
from cases import randn

from rewriter.testing import check_rule


@pytest.mark.parametrize("a", [randn(3, 4, 4), randn(1, 1), np.eye(3, dtype=np.float32)[[2, 1, 0]]])
def test_det_without_its_operator(a):
    check_rule("Det", a, forbid=["Det"], opsets=(11, 20))


def test_det_at_an_opset_that_lacks_it():
    check_rule("det", randn(2, 3, 3), expected="torch", opsets=[9], keep_opset=True)
