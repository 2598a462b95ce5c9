"""A table of its own for each Gather, against ONNX Runtime on the original."""

import numpy as np
import pytest
from graphs import op_types, parse, run

from rewriter import Target, Unsupported, UnsupportedError, rewrite

MERGING = Target("merging", merges_gathers=True)
CONSTANTS = "int64[3] c = {3, 0, 1}, int64[3] d = {1, 1, 2}, int64[1] last = {-1}, int64[3] copy = {0, 0, 1}"


def tables(model):
    """What each Gather reads, behind any view."""
    views = {it.output[0]: it.input[0] for it in model.graph.node if it.op_type in ("Reshape", "Unsqueeze", "Identity")}
    return [views.get(it.input[0], it.input[0]) for it in model.graph.node if it.op_type in ("Gather", "GatherND")]


def model_of(body, rows, opset):
    inputs = f"float[{rows}, 4] x, int64[3] i, int64[3] j"
    return parse(f"g ({inputs}) => (float[3, 4] y) <{CONSTANTS}> {{ {body} }}", opset)


@pytest.mark.parametrize("opset", [13, 19])
@pytest.mark.parametrize("rows", ["5", "n"])
@pytest.mark.parametrize(
    "body",
    [
        "a = Gather(x, i)  b = Gather(x, j)  y = Sub(a, b)",
        "a = Gather(x, i)  b = Gather(x, c)  e = Gather(x, j)  s = Sub(a, b)  y = Mul(s, e)",
        "k = Unsqueeze(i, last)  l = Unsqueeze(j, last)  a = GatherND(x, k)  b = GatherND(x, l)  y = Sub(a, b)",
        "a = Gather(x, i)  v = Reshape(x, copy)  b = Gather(v, j)  s = Squeeze(b, last)  y = Sub(a, s)",
    ],
)
def test_no_two_read_one_table(body, rows, opset):
    model = model_of(body, rows, opset)
    result = rewrite(model, target=MERGING).model
    found = [it for it in tables(result) if it == "x"]
    assert len(found) == 1
    feeds = {
        "x": np.arange(20, dtype=np.float32).reshape(5, 4) ** 2,
        "i": np.int64([0, -1, 4]),
        "j": np.int64([-5, 4, -1]),
    }
    np.testing.assert_array_equal(run(result, feeds)[0], run(model, feeds)[0])


def test_constant_indices_share_their_table():
    model = model_of("a = Gather(x, c)  b = Gather(x, d)  y = Sub(a, b)", 5, 13)
    assert sorted(op_types(rewrite(model, target=MERGING).model)) == sorted(op_types(model))


def test_a_table_that_cannot_be_padded_blocks():
    model = model_of("a = Gather(x, i)  b = Gather(x, j)  y = Sub(a, b)", 5, 13)
    with pytest.raises(UnsupportedError) as refusal:
        rewrite(model, target=MERGING, only=["Gather Sub"])
    assert "another Gather on the same table" in refusal.value.report.blockers[0].reason


def test_the_tables_stay_apart_where_optimize_is_left_out(monkeypatch):
    def refuse(*_):
        raise Unsupported("no")

    monkeypatch.setattr("rewriter.passes.optimize.run._require_legal", refuse)
    model = model_of("a = Gather(x, i)  b = Gather(x, j)  y = Sub(a, b)", 5, 13)
    result = rewrite(model, target=MERGING, optimize=True)
    assert any("--optimize was left out" in note for note in result.report.notes)
    assert tables(result.model).count("x") == 1
