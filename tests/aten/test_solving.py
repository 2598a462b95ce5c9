import numpy as np
import pytest
import scipy.linalg
from cases import FLOATS, agrees, complexes, randn, table
from hypothesis import given, settings
from hypothesis import strategies as st
from matrix_cases import positive_definite, regular

from rewriter import UnsupportedError, rewrite
from rewriter.testing import check_rule, one_node_model

A, SPD = regular(4), positive_definite(4)
LU, PIVOTS = (np.stack(it) for it in zip(*map(scipy.linalg.lu_factor, A)))
PIVOTS = PIVOTS.astype(np.int32) + 1
SINGULAR = np.array([[[1, 2, 3], [2, 4, 6], [0, 0, 1]], [[0, 1, 0], [0, 0, 2], [4, 0, 0]]], np.float32)


@table(
    ("linalg_inv", A),
    ("inverse", regular(20)),
    ("inverse", complexes(2, 3, 3)),
    ("linalg_inv_ex", A, False),
    ("linalg_solve", A, randn(2, 4), True),
    ("linalg_solve", A, randn(4), True),
    ("linalg_solve", A, randn(3, 1, 5, 4), False),
    ("linalg_solve", complexes(3, 3), complexes(2, 3, 2), True),
    ("linalg_solve_ex", A, randn(2, 4, 3), True, False),
    ("linalg_tensorinv", regular(6)[0].reshape(2, 3, 6), 2),
    ("linalg_tensorsolve", regular(6)[0].reshape(6, 2, 3), randn(2, 3), [0]),
    ("linalg_det", SINGULAR),
    ("linalg_det", A.astype(np.float64)),
    ("linalg_slogdet", SINGULAR),
    ("linalg_slogdet", A.astype(np.float64)),
    ("logdet", np.concatenate([A, A[:, [1, 0, 2, 3]]])),
    ("linalg_lu", randn(2, 5, 3), True),
    ("linalg_lu_factor", randn(3, 5), True),
    ("linalg_lu_factor_ex", SINGULAR, True, False),
    ("lu_unpack", LU, PIVOTS, True, True),
    ("lu_unpack", LU, PIVOTS, False, True),
    ("lu_solve", randn(4, 2), LU, PIVOTS),
    *(
        ("linalg_lu_solve", LU, PIVOTS, randn(2, 4, 4), left, adjoint)
        for left in (True, False)
        for adjoint in (True, False)
    ),
    ("linalg_solve_triangular", A, randn(3, 4), True, False, False),
    ("linalg_solve_triangular", A, randn(2, 4, 1), False, True, True),
    ("linalg_solve_triangular", randn(64, 64), randn(64, 2), False, True, False),
    ("triangular_solve", randn(3, 1, 4, 2), A, True, True, False),
    ("linalg_cholesky", np.tril(SPD), False),
    ("linalg_cholesky", np.triu(SPD), True),
    ("linalg_cholesky_ex", positive_definite(18), False, False),
    ("cholesky_solve", randn(4, 2), SPD, True),
    ("cholesky_inverse", SPD, False),
    ("cholesky_inverse", SPD, True),
)
def test_agrees_with_pytorch(row):
    agrees(*row, opsets=[11])


def test_every_float_type_and_an_old_opset():
    check_rule("inverse", A, dtypes=FLOATS, opsets=(9, 20), keep_opset=True)


def test_the_removed_solve_takes_its_arguments_the_other_way_round():
    check_rule("solve", randn(4, 2), A, expected=lambda b, a: (np.linalg.solve(a, b), LU), opsets=[11])


@table(
    ("linalg_inv_ex", [2, 0], SINGULAR),
    ("linalg_solve_ex", [2, 0], SINGULAR, randn(2, 3)),
    ("linalg_cholesky_ex", [3, 0], np.stack([np.diag([1, 2, -1, 3]).astype(np.float32), SPD[0]])),
)
def test_info_names_the_failing_step(row):
    operator, info, *arguments = row
    model, feeds = one_node_model(f"aten::{operator}", *arguments, outputs=[None, None])
    del model.graph.output[0]
    rewrite(model, inputs=feeds, expected=[np.array(info, np.int32)])
    check_rule(operator, *arguments, outputs=2, opsets=[13], dynamic=[False])


def nodes(n):
    model, _ = one_node_model("aten::inverse", regular(n), opset=9)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return [node.op_type for node in rewrite(model).model.graph.node]


def test_small_sizes_unroll_and_large_ones_do_not_grow():
    assert "Loop" not in nodes(8)
    assert nodes(20) == nodes(60)


def test_any_static_size_unrolls_without_loop():
    agrees("inverse", regular(20), forbid=["Loop"], opsets=[13], dynamic=[False])


@table(
    ("inverse", "not square", randn(2, 3)),
    ("inverse", "matrix of floats", np.eye(2, dtype=np.int64)),
    ("linalg_lu", "without pivoting", A, False),
)
def test_refusals(row):
    operator, reason, *arguments = row
    with pytest.raises(UnsupportedError, match=reason):
        check_rule(operator, *arguments)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(2, 7), st.integers(0, 99), st.booleans())
def test_zero_leading_pivots(n, seed, dynamic):
    """A triangle with its rows in reverse order has zeros wherever elimination without exchanges would divide."""
    a = (np.triu(randn(2, n, n, seed=seed), 1) + 3 * np.eye(n, dtype=np.float32))[:, ::-1].copy()
    for operator in ("linalg_inv", "linalg_lu", "linalg_slogdet"):
        agrees(operator, a, opsets=[13], dynamic=[dynamic])
