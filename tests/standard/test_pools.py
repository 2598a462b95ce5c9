"""ONNX Runtime's own kernels are the reference here."""

import numpy as np
import pytest
from cases import randn

from rewriter import Limit, Target
from rewriter.testing import check_rule

PLAIN = Target(
    "plain",
    [
        Limit(
            "AveragePool MaxPool",
            "a ceiling or a signal",
            lambda use: use.attributes.get("ceil_mode") or len(use.shape()) == 3,
        ),
        Limit(
            "MaxPool",
            "indices or dilation",
            lambda use: use.outputs > 1 or max(use.attributes.get("dilations", [1])) > 1,
        ),
        Limit("LpPool LpNormalization MaxUnpool", "missing"),
    ],
)
SIGNAL, IMAGE = randn(2, 3, 11), randn(2, 3, 5, 8)
CEILING = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
POSITIONS = np.arange(IMAGE.size).reshape(IMAGE.shape) * 3


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "outputs"),
    [
        ("AveragePool", [IMAGE], CEILING, 1),
        ("AveragePool", [IMAGE], {**CEILING, "count_include_pad": 1}, 1),
        ("AveragePool", [SIGNAL], {"kernel_shape": [3], "pads": [1, 1]}, 1),
        ("MaxPool", [IMAGE], CEILING, 1),
        ("MaxPool", [IMAGE], CEILING, 2),
        ("MaxPool", [np.round(IMAGE)], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}, 2),
        ("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "dilations": [2, 2], "pads": [1, 1, 1, 1]}, 1),
        ("MaxPool", [SIGNAL], {"kernel_shape": [3], "strides": [2]}, 2),
        ("LpPool", [IMAGE], {"kernel_shape": [2, 2], "p": 3, "pads": [1, 0, 1, 0]}, 1),
        ("MaxUnpool", [IMAGE, POSITIONS], {"kernel_shape": [2, 2], "strides": [2, 2]}, 1),
        ("MaxUnpool", [IMAGE, POSITIONS, [2, 3, 11, 17]], {"kernel_shape": [2, 2], "strides": [2, 2]}, 1),
        ("LpNormalization", [IMAGE * (IMAGE[:, :1] > 0)], {"axis": 1, "p": 1}, 1),
        ("LpNormalization", [IMAGE * np.float32(1e-6)], {}, 1),
    ],
)
def test_lowering(op_type, inputs, attributes, outputs):
    check_rule(
        op_type, *inputs, attributes=attributes, outputs=outputs, target=PLAIN, opsets=[11, 13, 22], keep_opset=True
    )


def test_a_dropped_window_is_rewritten_where_inference_would_count_it():
    check_rule("MaxPool", IMAGE, attributes=CEILING, opsets=[11, 19], dynamic=[False])
    with pytest.raises(AssertionError, match="not rewritten"):
        check_rule("MaxPool", IMAGE, attributes=CEILING, opsets=[22])
