"""Casts by other means, against ONNX Runtime's kernel."""

import numpy as np
from cases import table

from rewriter import Limit, Target
from rewriter.testing import check_rule

INTEGERS = np.array([[0, 1, -1, 127, 128], [255, 256, -129, 40000, -70000]], np.int32)


@table(
    (INTEGERS, 9),
    (np.float32([0, -0.0, 0.5, np.nan]), 9),
    (INTEGERS > 1, 1),
    (INTEGERS, 3),
    (INTEGERS, 2),
    (INTEGERS, 5),
)
def test_a_cast_has_another_form(row):
    x, to = row
    target = Target("t", [Limit("Cast", "wrong", lambda use: use.attributes["to"] == to and use.dtype() == x.dtype)])
    check_rule("Cast", x, attributes={"to": to}, target=target, opsets=(13,))
