import numpy as np
from cases import agrees, randn, table

from rewriter.testing import check_rule

ENDS = np.array([4, 4, 12, 16], np.int32)  # the second group is empty


@table(
    ("_grouped_mm", randn(16, 8), randn(4, 8, 12), ENDS, None, None),
    ("_grouped_mm", randn(4, 4, 8), randn(8, 16), ENDS, None, None),
    ("_grouped_mm", randn(4, 16), randn(16, 8), ENDS, None, None),
    ("_grouped_mm", randn(2, 4, 8), randn(2, 8, 4), None, None, None),
)
def test_every_layout(row):
    agrees(*row, opsets=[11, 17], dynamic=[False])


def test_rows_past_the_last_group_are_zero():
    x, weight = randn(7, 3), randn(2, 3, 5)
    want = np.concatenate([x[:2] @ weight[0], x[2:5] @ weight[1], np.zeros((2, 5), np.float32)])
    check_rule("_grouped_mm", x, weight, np.array([2, 5], np.int32), expected=lambda *_: want, dynamic=[False])
