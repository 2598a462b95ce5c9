"""QuantizeLinear and DequantizeLinear where they may not stay. ONNX Runtime's kernels are the truth."""

import ml_dtypes
import numpy as np
import pytest
from cases import ints, rand, randn
from graphs import op_types
from quantizing import one_node, proven, weight_bytes

from rewriter import Limit, Target

TIES = np.float32([[-1e9, -300, -2.5, -1.5, -0.5, 0], [0.5, 1.5, 2.5, 126.5, 300, 1e5]])
FORMS = [((), {}), ((1,), {}), ((6,), {"axis": -1}), ((2, 2), {"block_size": 4})]


@pytest.mark.parametrize(("shape", "form"), FORMS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_quantize(dtype, shape, form):
    scales = np.array(2.0 ** ints(*shape, high=2), np.float32)
    model, feeds = one_node("QuantizeLinear", TIES, scales, ints(*shape, high=9, dtype=dtype), opset=21, **form)
    proven(model, feeds, forbid="QuantizeLinear")


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_quantize_to_float8(dtype):
    x = np.concatenate([TIES.ravel(), randn(99) * 9, randn(99) / 99, np.arange(16, 64, dtype=np.float32)])
    proven(
        *one_node("QuantizeLinear", x, np.array(0.5, np.float32), np.zeros((), dtype), opset=21),
        forbid="QuantizeLinear",
    )


@pytest.mark.parametrize(
    "dtype", [np.uint8, np.int16, np.int32, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float8_e4m3fn]
)
@pytest.mark.parametrize(("shape", "form"), [((), {}), ((40,), {"axis": 0}), ((40, 3), {"block_size": 32})])
def test_a_weight_keeps_its_size(dtype, shape, form):
    weight = ints(40, 75, low=-99, high=99).astype(dtype)
    zero = None if dtype in (np.int32, ml_dtypes.float8_e4m3fn) else ints(*shape, high=3).astype(dtype)
    model, _ = one_node("DequantizeLinear", weight, rand(*shape), zero, fed=0, opset=25, **form)
    assert weight_bytes(proven(model, forbid="DequantizeLinear").model) < weight_bytes(model) + 1500


def test_the_plainer_form_comes_first():
    target = Target("symmetric", [Limit("DequantizeLinear", "it takes no zero point", lambda use: use.has(2))])
    weight = ints(4, 30, high=256, dtype=np.uint8)
    for zero, expected in ((128, ["DequantizeLinear"]), (127, ["Cast", "Sub", "Mul"])):
        model, _ = one_node("DequantizeLinear", weight, rand(4), np.full(4, zero, np.uint8), fed=0, axis=0)
        assert op_types(proven(model, target=target).model) == expected


@pytest.mark.parametrize("x", [TIES[:, 2:4], -rand(3, 2), rand(3, 2), randn(1, 1), np.zeros((2, 2), np.float32)])
def test_dynamic_quantize(x):
    proven(*one_node("DynamicQuantizeLinear", x, outputs=3), forbid="DynamicQuantizeLinear")
