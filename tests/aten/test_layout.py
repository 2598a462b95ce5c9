import numpy as np
import onnx
import pytest
from cases import FLOATS, INF, agrees, bools, complexes, ints, randn, table
from hypothesis import given
from hypothesis import strategies as st

from rewriter import UnsupportedError, rewrite
from rewriter.testing import one_node_model

X, Z, M, V = randn(2, 4, 5), complexes(2, 4, 5), randn(4, 6), randn(5)


@table(
    *((name, [V, ints(5)]) for name in ("hstack", "vstack", "dstack", "column_stack")),
    ("block_diag", [M, V, randn(), complexes(2, 2)]),
    ("pad_sequence", [M, M[:2], M[:3]], False, -1.0, "left"),
    ("meshgrid", [V, randn(3), randn()], "xy"),
    ("cartesian_prod", [V, randn(3)]),
    ("combinations", V, 3, False),
    ("combinations", V, 2, True),
    ("split_with_sizes", X, [1, 0, 4], -1),
    ("split", X, 2, 2),
    ("chunk", X, 3, 1),
    ("unbind", Z, 1),
    ("tensor_split", X, 3, -1),
    ("tensor_split", X, [3, 1, 9], 1),
    ("tensor_split", X, np.array([1, -2, 9]), 2),
    ("tensor_split", X, np.array(3), 2),
    ("hsplit", M, 3),
)
def test_joins_and_splits(row):
    agrees(*row, opsets=[9, 18])


@table(
    ("flip", Z, [0, -1]),
    ("fliplr", bools(3, 4)),
    *(("rot90", X, k, [2, 0]) for k in (-1, 1, 2)),
    ("roll", Z, [7, -1], [1, 2]),
    ("roll", X, [3], []),
    ("repeat", M, [2, 1, 3]),
    ("tile", X, [2]),
    ("repeat_interleave", X, 3, 1, None),
    ("repeat_interleave", X, np.array([2, 0, 1, 3]), -2, None),
    ("repeat_interleave", np.array([0, 2, 0, 3]), None),
    ("unfold", X, 2, 3, 2),
    ("unfold", X, -1, 2, 2),
    ("channel_shuffle", X, 2),
    ("diagonal", Z, -1, 2, 1),
    ("diag_embed", M, -2, 2, 0),
    ("diagonal_scatter", X, randn(2, 3), 2, 1, 2),
    ("diagonal_scatter", X, randn(2, 2), -3, 2, 1),
    ("diag", V, 1),
    ("diagflat", M[:2], -1),
    ("trace", ints(3, 4, dtype=np.int32)),
    ("tril", np.where(X > 1, np.float32(INF), X), -1),
    ("triu", bools(3, 5), 1),
)
def test_rearranging(row):
    agrees(*row, opsets=[9, 17])


def test_torchscript_lists():
    agrees("prim::ConstantChunk", X, attributes={"chunks": 2, "dim": 2}, expected=lambda x, **_: np.split(x, [3], 2))
    agrees("prim::ListUnpack", [V, M], expected=list)
    agrees("__getitem__", [V, M], -1, expected=lambda items, i: items[i])


@table(
    ("unbind", X, 1),
    ("split", X, 2, 2),
    ("chunk", X, 2, 1),
    ("tensor_split", X, np.array([1, -2]), 2),
    ("tensor_split", X, np.array(3), 2),
)
def test_a_list_of_dynamic_length_becomes_a_sequence(row):
    model, feeds = one_node_model(f"aten::{row[0]}", *row[1:], dynamic=True)
    model.graph.node.append(onnx.helper.make_node("ConcatFromSequence", [model.graph.output[0].name], ["y"], axis=-1))
    model.graph.output[0].name = "y"
    result = rewrite(model, inputs=feeds)
    assert not result.report.unchecked
    assert "SplitToSequence" in result.report.rewrites[0].replacement


@pytest.mark.parametrize("wrap", [False, True])
def test_fill_diagonal(wrap):
    agrees("fill_diagonal", randn(8, 3), 2.0, wrap, expected=None)


@table(
    ("pad", Z, [1, 2, -1, 3], "constant", 1.5),
    ("pad", ints(2, 3), [1, 2], "constant", 7.0),
    *(("pad", X, [2, -1, 1, 2], mode, None) for mode in ("reflect", "replicate", "circular")),
    *(("pad", ints(2, 3, 5), [2, 3], mode, None) for mode in ("reflect", "replicate")),
    ("constant_pad_nd", bools(2, 3), [0, 1], 1),
    ("reflection_pad1d", X, [-3, 4]),
    ("replication_pad2d", X, [0, 7, 1, 0]),
)
def test_padding(row):
    agrees(*row, opsets=[9, 13, 19])


@table(("pad", X, [1, 2], "constant", 0.1), ("pad", X, [1, 2], "reflect", None), ("diag_embed", M, 1, -2, -1))
def test_float_types(row):
    agrees(*row, dtypes=FLOATS, opsets=[13], dynamic=[False])


def test_an_unknown_padding_mode_is_refused():
    with pytest.raises(UnsupportedError, match="'mirror'"):
        agrees("pad", X, [1, 1], "mirror", None, expected=None)


@given(st.integers(1, 5), st.integers(1, 5), st.integers(-6, 6))
def test_any_diagonal(rows, columns, offset):
    x = randn(rows, columns)
    agrees("diagonal_scatter", x, -np.diagonal(x, offset), offset, 0, 1, opsets=[13])
