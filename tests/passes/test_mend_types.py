"""Type errors that converters leave."""

import numpy as np
import onnx
import pytest
from graphs import parse, run

import rewriter

X = np.array([[[-7, -1, 0, 5]]])
CONV = "w = Constant<value = %s[1, 1, 1] {%s}>()"
HALF_TWO = CONV % ("float16", 16384)  # the bits of 2


@pytest.mark.parametrize(
    ("types", "nodes", "want", "note"),
    [
        (
            ("float16", "float16"),
            f"{HALF_TWO} b = Less(x, w) m = Cast<to = 1>(b) p = Mul(x, m) y = Conv(p, w)",
            2 * X * (X < 2),
            "Cast made float32 for float16 operands",
        ),
        (
            ("float16", "float16"),
            f"{HALF_TWO} r = RandomNormalLike<dtype = 1, scale = 1e-9>(x) p = Add(x, r) y = Conv(p, w)",
            2 * X,
            "RandomNormalLike made float32",
        ),
        (("float16", "float16"), f"{CONV % ('float', 3)} y = Conv(x, w)", 3 * X, "Conv got float32 beside float16"),
        (("float", "float"), "z = Constant<value_int = 0>() y = Clip(x, z)", X.clip(0), "Clip got int64"),
        (("bool", "int64"), "y = ArgMin<axis = 2>(x)", [[[2]]], "ArgMin does not take bool"),
        (("bool", "int64"), "y = ReduceSum(x)", [[[3]]], "ReduceSum does not take bool"),
        (("int64", "int64"), "y = Floor(x)", X, "was left out"),
        (("int64", "int64"), "k = Constant<value_int = 2>() d = Div(x, k) y = Floor(d)", X // 2, "rounds that way"),
        (("int64", "int64"), "k = Constant<value_int = -2>() d = Div(x, k) y = Ceil(d)", -(X // 2), "rounds that way"),
    ],
)
def test_the_one_sensible_reading_is_taken_and_told(types, nodes, want, note, recwarn):
    result = rewriter.rewrite(parse(f"g ({types[0]}[1, 1, 4] x) => ({types[1]}[1, 1, n] y) {{ {nodes} }}"))
    onnx.checker.check_model(result.model, full_check=True)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(result.model.graph.input[0].type.tensor_type.elem_type)
    assert np.array_equal(run(result.model, {"x": X.astype(dtype)})[0], want)
    assert any(note in it for it in result.report.notes)


def test_a_node_with_two_readings_is_refused_with_both_types():
    model = parse(f"g (int32[1, 1, 4] x) => (y) {{ {CONV % ('float', 3)} [conv] y = Conv(x, w) }}")
    with pytest.raises(rewriter.InputError, match=r"conv \(Conv\).* int32 and float32"):
        rewriter.rewrite(model)
