import numpy as np
import pytest
from cases import rand, randn, table

from rewriter.testing import check_rule


@table(
    ("DFT", {"axis": 1, "onesided": 1}, randn(2, 12, 1)),
    ("DFT", {"axis": 2, "inverse": 1}, randn(2, 3, 7, 2), 9),
    ("DFT", {"inverse": 1, "onesided": 1}, randn(2, 5, 3, 2)),
    ("DFT", {}, randn(2, 1024, 2)),
    ("STFT", {}, randn(2, 66, 1), 8, rand(16)),
    ("STFT", {"onesided": 0}, randn(2, 40, 1), 3, None, 10),
)
def test_transforms_without_their_operators(row):
    operator, attributes, *arguments = row
    check_rule(operator, *arguments, attributes=attributes, forbid=["DFT", "STFT"], opsets=[17], dynamic=[False])


def test_axis_and_length_as_inputs():
    options = {"forbid": ["DFT"], "opsets": [20], "dynamic": [False]}
    check_rule("DFT", randn(2, 6, 3, 2), None, -3, **options)
    check_rule("DFT", randn(2, 6, 3, 2), np.array(8), 1, **options)


@pytest.mark.parametrize("operator", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize(("size", "periodic"), [(12, 1), (np.array(9), 0)])
def test_windows(operator, size, periodic):
    check_rule(operator, size, attributes={"periodic": periodic}, forbid=[operator], opsets=[17], dynamic=[False])
