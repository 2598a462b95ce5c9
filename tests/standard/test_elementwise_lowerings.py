import numpy as np
import pytest
from cases import EDGES, bools, complexes, ints, randn

from rewriter import Limit, Target, UnsupportedError
from rewriter.testing import check_rule

X, N, Z = randn(2, 3, 4), ints(2, 3, 4, low=-99, high=99), complexes(2, 3, 4)
UNSIGNED = np.array([0, 1, 5, 2**63 + 5, 2**64 - 1], np.uint64)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "opset"),
    [
        ("Round", [np.concatenate([EDGES, np.float32([1.5, -1.5, 0.49999997, 8388609])])], {}, 11),
        ("Equal", [EDGES[:, None], EDGES], {}, 11),
        ("IsInf", [EDGES], {"detect_negative": 0}, 10),
        ("Mod", [X * 100, X[0]], {"fmod": 1}, 10),
        ("Mod", [N, np.array([-3, 2, 5, 7])], {}, 10),
        ("CumSum", [X, 1], {"exclusive": 1, "reverse": 1}, 11),
        ("CumSum", [N, -1], {}, 14),
        ("Einsum", [X, X], {"equation": "bik,bjk->bij"}, 12),
        ("BitwiseXor", [N, N[0]], {}, 18),
        ("BitwiseOr", [UNSIGNED[:, None], UNSIGNED], {}, 18),
        ("BitShift", [UNSIGNED[:, None], np.arange(64, dtype=np.uint64)], {"direction": "RIGHT"}, 11),
        ("BitShift", [N.astype(np.uint8), ints(4, dtype=np.uint8)], {"direction": "LEFT"}, 11),
        *((op_type, [X], {"axis": 1}, opset) for op_type in ("Softmax", "LogSoftmax", "Hardmax") for opset in (11, 13)),
        *((op_type, [X * 2], {}, 13) for op_type in ("Tan", "Asin", "Atan", "Cosh", "Asinh", "Acosh", "Atanh")),
    ],
)
def test_a_forbidden_operator_is_replaced(op_type, inputs, attributes, opset):
    check_rule(op_type, *inputs, attributes=attributes, opsets=[opset], forbid=[op_type], keep_opset=True)


@pytest.mark.parametrize("operands", [[X, X.mT], [X[0, 0], X.mT], [X, X[0, 0]], [N, N[0].T]])
def test_a_product_over_a_short_axis_needs_no_matmul(operands):
    check_rule("MatMul", *operands, opsets=[9, 13], forbid=["MatMul", "Gemm"], dynamic=[False])


@pytest.mark.parametrize(
    ("op_type", "inputs", "expected"),
    [
        ("Add", [X, N], X + N.astype(np.float32)),
        ("Sub", [N.astype(np.int32), N[0]], N - N[0]),
        ("Mul", [X, 0.5], X / 2),
        ("Mul", [Z, Z[0]], Z * Z[0]),
        ("Div", [N, X], N.astype(np.float32) / X),
        ("MatMul", [Z, X[0].T], Z @ X[0].T),
        ("Pow", [X, 2], X * X),
        ("Less", [N, 0.5], N < 0.5),
        ("Equal", [N, N.astype(np.float32)], np.ones(N.shape, bool)),
        ("Max", [X, 0], X.clip(0)),
        ("Where", [bools(4), X, 0], X * bools(4)),
        ("Abs", [Z], abs(Z)),
        ("Sqrt", [N * N], abs(N).astype(np.float32)),
        ("Add", [X > 0, N > 0], (X > 0) | (N > 0)),
    ],
)
def test_operands_that_onnx_does_not_allow(op_type, inputs, expected):
    check_rule(op_type, *inputs, expected=lambda *_: expected, opsets=[11])


@pytest.mark.parametrize("x", [X, N, Z])
@pytest.mark.parametrize(("number", "dtype"), [(14, np.complex64), (15, np.complex128)])
def test_cast_to_complex(x, number, dtype):
    check_rule("Cast", x, attributes={"to": number}, expected=lambda x, to: x.astype(dtype), opsets=[13])


@pytest.mark.parametrize("other", [N, Z])
def test_concat_of_two_types(other):
    check_rule("Concat", X, other, attributes={"axis": 1}, expected=lambda *parts, axis: np.concatenate(parts, axis))


@pytest.mark.parametrize(
    ("op_type", "inputs"), [("Add", [X, X]), ("MatMul", [randn(2, 65), randn(3, 65, 2)]), ("Exp", [np.float64(X)])]
)
def test_a_valid_node_is_not_rewritten_to_itself(op_type, inputs):
    with pytest.raises(UnsupportedError, match="forbidden"):
        check_rule(op_type, *inputs, forbid=[op_type])


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_integers_get_their_remainder_from_a_truncated_one(dtype):
    floored = Limit("Mod", "it crashes", lambda use: not use.attributes.get("fmod"))
    target = Target("t", [floored, Limit("Div", "it crashes")])
    check_rule("Mod", N.astype(dtype), np.array([-3, 2, 5, 127], dtype), target=target, opsets=(13,))
