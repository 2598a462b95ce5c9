import numpy as np
import pytest
from cases import FLOATS, NAN, agrees, complexes, ints, randn, table
from hypothesis import given
from hypothesis import strategies as st

from rewriter import UnsupportedError
from rewriter.testing import check_rule

A, B, C, U, V = randn(3, 4), randn(4, 5), randn(3, 5), randn(3), randn(4)
AS, BS, Z = randn(2, 3, 4), randn(2, 4, 5), complexes(2, 3, 4)


@table(
    ("matmul", AS, B),
    ("matmul", V, BS),
    ("matmul", Z, complexes(4, 2)),
    ("mm", ints(3, 4), ints(4, 2)),
    ("mm", randn(3, 0), randn(0, 2)),
    ("dot", V, V),
    ("vdot", Z[0, 0], Z[1, 1]),
    ("linalg_vecdot", Z, Z[0], 1),
    ("outer", U, ints(4)),
    ("inner", AS, A),
    ("inner", randn(), A),
    ("addmm", C[0], A, B, 1, 1),
    ("addmm", C * NAN, A, B, 0, 2),
    ("addmv", U, A, V, 0.5, -1),
    ("baddbmm", C, AS, BS, 2, 0.5),
    ("addbmm", C, AS, BS, 2, 0.5),
    ("addr", A, U, V, 0.5, 2),
    ("linear", A, B.T, C[0]),
    ("linear", AS, B.T, None),
    ("linear", AS, V, None),
    ("bilinear", AS, randn(2, 3, 2), randn(5, 4, 2), C[0]),
    ("tensordot", AS, BS, [0, -1], [0, 1]),
    ("tensordot", A, randn(1, 2), [1], [0]),
    ("tensordot", U, V, [], []),
    ("kron", AS, B),
    ("kron", Z[0], Z[1]),
    ("linalg_cross", AS, AS[:1, ::-1], 1),
    ("cross", A, A[::-1], 0),
    ("cross", randn(2, 3, 3), randn(2, 3, 3, seed=1), None),
    ("linalg_multi_dot", [U, A, B, C.T, U]),
    ("linalg_multi_dot", [A, B, C.T]),
    ("linalg_vander", A, None),
    ("linalg_vander", ints(4), 3),
    ("vander", V, 3, False),
    ("einsum", "bij,bjk->bki", [AS, BS], None),
    ("einsum", "...j,jK", [AS, B], None),
    ("einsum", "...j,...j->", [AS, A], None),
    ("einsum", "iji->j", [randn(3, 2, 3)], None),
    ("einsum", "i, j -> ji", [U, V], None),
    ("einsum", "bix,iox->box", [Z, complexes(3, 5, 4)], None),
    ("einsum", "bij,bij,bkj->ik", [Z, Z, Z], None),
)
def test_products(row):
    agrees(*row, opsets=[9, 17])


@table(("linear", A, B.T, C[0]), ("einsum", "bij,bjk->ik", [AS, BS], None))
def test_float_types(row):
    agrees(*row, dtypes=FLOATS, opsets=[13])


def test_a_linear_layer_is_one_gemm():
    (report,) = agrees("linear", A, B.T, C[0], opsets=[13], dynamic=[True])
    assert set(report.rewrites[0].replacement) == {"Gemm"}


def test_einsum_avoids_a_huge_intermediate():
    factors = [randn(300, 300, seed=seed) for seed in range(3)]
    check_rule(
        "einsum", "ab,cd,bc->ad", factors, None, expected=lambda *_: factors[0] @ factors[2] @ factors[1], opsets=[13]
    )


def test_einsum_refuses_narrow_integers():
    with pytest.raises(UnsupportedError, match="use int64"):
        check_rule("einsum", "ij->i", [ints(2, 3, dtype=np.uint8)], None)


@pytest.mark.parametrize(("equation", "why"), [("ij,jk", "operands"), ("i->i", "rank 2"), ("ij->ik", "no operand")])
def test_bad_equations(equation, why):
    with pytest.raises(UnsupportedError, match=why):
        check_rule("einsum", equation, [A], None)


@given(
    st.lists(st.text("abcd", max_size=3), min_size=1, max_size=3),
    st.permutations("abcd"),
    st.integers(0, 4),
    st.booleans(),
)
def test_any_equation(terms, order, kept, dynamic):
    sizes = dict(zip("abcd", (2, 3, 1, 4)))
    result = "".join(letter for letter in order[:kept] if letter in "".join(terms))
    operands = [randn(*map(sizes.get, term), seed=i) for i, term in enumerate(terms)]
    agrees("einsum", f"{','.join(terms)}->{result}", operands, None, opsets=[11], dynamic=[dynamic])
