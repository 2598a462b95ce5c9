"""ONNX Runtime's own kernels are the reference here."""

import numpy as np
import onnxruntime
import pytest
from cases import randn

from rewriter import Limit, Target, rewrite
from rewriter.testing import check_rule, one_node_model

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


@pytest.mark.parametrize(("old", "new"), [(21, 11), (19, 18), (13, 20)])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 0, 2, 1]])
def test_an_image_below_the_window_keeps_its_divisor_at_another_opset(old, new, pads):
    attributes = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": pads, "count_include_pad": 1}
    model, feeds = one_node_model("AveragePool", IMAGE, attributes=attributes, opset=old, dynamic=True)
    result = rewrite(model, opset=new).model
    sessions = [onnxruntime.InferenceSession(it.SerializeToString()) for it in (model, result)]
    for sizes in [(2, 2), (5, 2), (4, 1), (3, 3), (6, 7)]:
        want, got = (it.run(None, dict.fromkeys(feeds, randn(2, 3, *sizes)))[0] for it in sessions)
        np.testing.assert_allclose(got, want, atol=1e-6)
