import numpy as np
import pytest
from cases import FLOATS, agrees, complexes, randn, table
from hypothesis import given, settings
from hypothesis import strategies as st
from matrix_cases import positive_definite, regular, with_eigenvalues, with_singular_values

from rewriter import CheckError, Op, Tensor, UnsupportedError, aten, rewrite
from rewriter.testing import check_rule, one_node_model
from rewriter_rules.aten import decompositions
from rewriter_rules.aten.references import decompositions as reference

A, TALL, WIDE = regular(3), randn(2, 6, 3), randn(2, 5)
PACKED, TAU = reference.geqrf(TALL)
DEFICIENT = with_singular_values([3, 1], 5, 4)


@table(
    ("linalg_qr", TALL, "complete"),
    ("linalg_qr", WIDE, "reduced"),
    ("linalg_qr", np.triu(A), "r"),
    ("linalg_qr", A * 1e30, "reduced"),
    ("geqrf", TALL),
    ("linalg_householder_product", PACKED, TAU),
    ("ormqr", PACKED, TAU, randn(2, 4, 6), False, True),
    ("linalg_eigvalsh", randn(2, 6, 6), "U"),
    ("linalg_eigvalsh", A * 1e-30, "L"),
    ("linalg_svdvals", TALL),
    ("linalg_svdvals", WIDE * 1e30),
    ("linalg_svdvals", randn(1, 1)),
    ("svd", WIDE, True, False),
    ("linalg_pinv", WIDE, None, None, False),
    ("linalg_pinv", DEFICIENT, None, np.array([0.5, 1e-4], np.float32), False),
    ("linalg_pinv", A, 1e-15, True),
    ("pinverse", TALL, 1e-15),
    ("pinverse", np.diag(np.float32([1, 1e-9]))),
    ("linalg_matrix_rank", DEFICIENT, None, None, False),
    ("linalg_matrix_rank", with_eigenvalues([-2, 0, 1]), 1.5, True),
    *(("linalg_lstsq", TALL, randn(2, 6, 2), None, driver) for driver in ("gels", "gelsy")),
    ("linalg_lstsq", TALL[0], randn(6), None, "gelsd"),
    ("linalg_lstsq", DEFICIENT[0], randn(5, 2), 1e-4, "gelss"),
    ("linalg_lstsq", WIDE, randn(2, 3), None, None),
    ("linalg_matrix_sqrth", np.tril(positive_definite(3))),
    ("linalg_polar", TALL),
    *(("linalg_matrix_power", A, n) for n in (0, 5, -2)),
    ("linalg_matrix_exp", randn(3, 4, 4) * np.array([0, 1e-3, 4], np.float32)[:, None, None]),
    *(("linalg_matrix_norm", TALL, ord, [2, 0], ord == 2) for ord in ("fro", "nuc", 1, 2, -2, -np.inf)),
    ("linalg_matrix_norm", complexes(3, 4), -1),
    ("linalg_norm", TALL, None, None, True),
    ("linalg_norm", WIDE, np.inf, None, False),
    ("linalg_norm", TALL, 3, [1], False, np.float64),
    ("nuclear_norm", WIDE, True),
    ("nuclear_norm", TALL, [0, 1], False),
    *(("linalg_cond", A, p) for p in (None, -2, 1, "fro")),
    ("linalg_cond", np.ones((2, 2), np.float32), np.inf),
)
def test_agrees_with_pytorch(row):
    agrees(*row, opsets=[11])


@table(
    ("linalg_svd", 3, TALL, True),
    ("linalg_svd", 3, WIDE, True),
    ("linalg_svd", 3, np.zeros((3, 2), np.float32), False),
    ("svd", 3, A, True, True),
    ("linalg_eigh", 2, A, "U"),
    ("symeig", 2, randn(2, 7, 7), True, False),
    ("qr", 2, TALL, False),
)
def test_vectors_are_right_up_to_what_is_undefined(row):
    operator, outputs, *arguments = row
    check_rule(operator, *arguments, outputs=outputs, opsets=[11], keep_opset=True)


def test_every_float_type():
    check_rule("linalg_svd", A, outputs=3, dtypes=FLOATS, opsets=[17], dynamic=[False])
    check_rule("linalg_matrix_exp", A, dtypes=FLOATS, opsets=[17], dynamic=[False])


@table(("linalg_pinv", A, None, None, False), ("linalg_eigvalsh", randn(6, 6)), ("linalg_matrix_exp", A * 9))
def test_static_sizes_need_no_loop(row):
    agrees(*row, forbid=["Loop"], opsets=[13], dynamic=[False])


def test_the_report_warns_of_signs():
    model, feeds = one_node_model("aten::linalg_eigh", positive_definite(4), outputs=[None, None])
    assert any("depends on a choice" in note for note in rewrite(model, inputs=feeds).report.notes)


@pytest.mark.parametrize("spoil", [lambda u: -u, lambda u: u * 1.01, lambda u: u[..., ::-1]])
def test_aligning_hides_no_wrong_vectors(spoil):
    @aten("linalg_svd", reference=reference.svd, align=reference.align_svd)
    def spoiled(op: Op, a: Tensor, full_matrices: bool = True):
        u, values, vh = decompositions.svd(op, a, full_matrices)
        return spoil(u), values, vh

    with pytest.raises(CheckError):
        check_rule("aten::linalg_svd", A, outputs=3, rules=[spoiled], opsets=[13], dynamic=[False])


@table(
    ("linalg_svdvals", "must not be complex", complexes(2, 2)),
    ("linalg_matrix_norm", "norm 3", A, 3),
    ("linalg_qr", "mode 'raw'", A, "raw"),
)
def test_refusals(row):
    operator, reason, *arguments = row
    with pytest.raises(UnsupportedError, match=reason):
        check_rule(operator, *arguments)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(2, 8), st.integers(2, 8), st.integers(1, 7), st.integers(0, 99), st.booleans())
def test_rank_deficient_matrices(m, n, rank, seed, dynamic):
    a = with_singular_values(np.linspace(1, 2, min(rank, m - 1, n - 1)), m, n, seed)
    options = {"opsets": [13], "dynamic": [dynamic]}
    check_rule("linalg_svd", a, outputs=3, **options)
    check_rule("linalg_qr", a, outputs=2, **options)
    agrees("linalg_pinv", a, None, 1e-5, False, **options)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([-1.0, 0.0, 1.0, 1.000001, 2.0]), min_size=2, max_size=9), st.integers(0, 99))
def test_repeated_eigenvalues(values, seed):
    check_rule("linalg_eigh", with_eigenvalues(values, seed), outputs=2, opsets=[13], dynamic=[False])
