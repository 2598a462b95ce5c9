"""The saved file against the true original: what must be caught there, and what is no reason for an alarm."""

import contextlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import randn
from graphs import parse, pooled, run, save

import rewriter
from rewriter.check.whole_model import WholeModel

EXTERNAL = {"save_as_external_data": True, "location": "weights.bin"}


def test_a_rounding_that_a_later_node_magnifies_names_its_node():
    nearly = rewriter.node("Relu")(lambda op, x: op.Max(x, 0.0) - 1e-30)
    model = parse("g (float[n, 9] x) => (y) { t = Tanh(x)  [culprit] r = Relu(t)  y = Sign(r) }")
    with pytest.raises(rewriter.CheckError, match=r"the node culprit .* at the output y.* magnify .* Way out"):
        rewriter.rewrite(model, rules=[nearly])


def test_what_prepare_changes_is_compared_too(monkeypatch):
    def sabotage(model):
        next(iter(model.graph)).op_type = "Sigmoid"
        return ()

    monkeypatch.setattr("rewriter.pipeline.prepare", sabotage)
    with pytest.raises(rewriter.CheckError, match=r"output y differs from the original: .* comes from the node last"):
        rewriter.rewrite(parse("g (float[n, 9] x) => (y) { t = Tanh(x)  [last] y = Neg(t) }"))


@pytest.mark.parametrize("offset", [0, 1e-30])
def test_outputs_behind_a_random_node_are_compared(offset):
    rule = rewriter.node("Relu")(lambda op, x: op.Max(x, 0.0) - offset)
    model = parse("""g (float[n, 9] x) => (y) {
        noise = RandomNormalLike(x)  s = Add(x, noise)  r = Relu(s)  y = Sign(r) }""")
    if offset:
        with pytest.raises(rewriter.CheckError, match="at the output y"):
            rewriter.rewrite(model, rules=[rule])
    else:
        report = rewriter.rewrite(model, rules=[rule]).report
        assert (report.verdict, [it.against for it in report.outputs]) == ("equivalent", ["the original"])


def test_a_model_that_never_ran_is_not_shown_equivalent():
    model = parse("g (float[n, m] x) => (y) <int64[2] s = {-1, 1009}> { y = Reshape(x, s) }")
    with pytest.warns(rewriter.UncheckedWarning, match="ran on no generated input"):
        assert rewriter.rewrite(model).report.verdict == "partly checked"


def test_a_dynamic_model_that_ran_at_one_size_says_so():
    model = parse("g (float[n, m] x) => (y) <int64[2] s = {2, 13}> { r = Reshape(x, s)  y = aten.relu(r) }")
    assert "at one size only" in rewriter.rewrite(model).report.message


def test_a_quantised_output_may_be_one_step_off():
    nearly = rewriter.node("Tanh")(lambda op, x: op.Sigmoid(x * 2) * 2.00004 - 1.00002)
    model = parse(
        "g (float[64, 999] x) => (y) <float s = {0.01}, int8 z = {0}> { t = Tanh(x)  y = QuantizeLinear(t, s, z) }"
    )
    report = rewriter.rewrite(model, rules=[nearly]).report
    assert (report.verdict, report.outputs[0].error) == ("equivalent", 1)


@pytest.mark.parametrize(("shape", "declared", "kept"), [("n, 6, 4", 12, 12), ("n, m, 4", 12, None)])
def test_a_declared_size_stays_if_it_holds_at_other_sizes(shape, declared, kept):
    model = parse(
        f"""g (float[{shape}] x) => (float[n, {declared}] y) <int64[1] rest = {{-1}}, int64[1] two = {{2}}> {{
        r = aten.relu(x)  n = Shape<end = 1>(r)  twice = Mod(n, two)  none = Sub(twice, twice)  again = Abs(n)
        s = Concat<axis = 0>(again, rest)  f = Reshape(r, s)  y, z = Split<axis = 1>(f) }}""",
        opset=15,
    )
    result = rewriter.rewrite(model)
    assert (result.model.graph.output[0].type.tensor_type.shape.dim[1].dim_value or None) == kept
    assert result.report.notes == [note for note in result.report.notes if "was declared" not in note]


def test_only_the_optional_input_that_a_rule_needs_is_frozen():
    model = parse("""g (float[n, 3] x, float[3] gain, int64 dim) => (y) <float[3] gain = {1, 2, 3}, int64 dim = {1}> {
        y = acme.Scaled(x, gain, dim) }""")

    @rewriter.node("acme::Scaled", reference=lambda x, gain, dim: (x * gain).sum(dim))
    def scaled(op, x, gain, dim: int):
        return (x * gain).sum(dim)

    assert [it.name for it in rewriter.rewrite(model, rules=[scaled]).model.graph.input] == ["x", "gain"]


def test_an_empty_batch_passes_a_rewritten_reshape():
    model = parse("g (float[n, 6, t] x) => (y) <int64[2] s = {2, -1}, int64 d = {1}> { y = aten.unflatten(x, d, s) }")
    assert run(rewriter.rewrite(model).model, {"x": randn(0, 6, 5)})[0].shape == (0, 2, 3, 5)


def test_a_rerun_keeps_the_data_that_a_copy_needs(tmp_path):
    output, copy = tmp_path / "out.onnx", tmp_path / "v1.onnx"
    rewriter.rewrite(save(pooled((4, 3, 11, 11)), tmp_path / "a.onnx", **EXTERNAL), output)
    copy.write_bytes(output.read_bytes())
    rewriter.rewrite(save(pooled((4, 3, 13, 13)), tmp_path / "b.onnx", **EXTERNAL), output)
    assert run(copy, {"x": np.ones((1, 3, 20, 20), np.float32)})[0].shape == (1, 4, 3, 2)


def test_a_run_in_place_on_a_link_leaves_the_file_behind_it(tmp_path):
    blob, link = save(pooled(), tmp_path / "shared"), tmp_path / "model.onnx"
    link.symlink_to(blob)
    before = blob.read_bytes()
    rewriter.rewrite(link, link)
    assert blob.read_bytes() == before
    assert all(not node.domain for node in onnx.load(link).graph.node)


@pytest.mark.parametrize(("shift", "is_excused"), [(1, True), (100, False)])
def test_the_optimiser_may_move_an_output_only_as_far_as_a_rounding_does(monkeypatch, shift, is_excused):
    as_it_is = WholeModel.run

    def shifted(self, feeds, optimise=False):
        is_saved = len(onnx.load(self._model).graph.node) > 1 if isinstance(self._model, Path) else False
        return {name: it - shift * (optimise and is_saved) for name, it in as_it_is(self, feeds, optimise).items()}

    monkeypatch.setattr(WholeModel, "run", shifted)
    model = parse("g (float[n, 9] x) => (y) { y = Floor(x) }")
    rule = rewriter.node("Floor")(lambda op, x: -op.Ceil(-x))
    with contextlib.nullcontext() if is_excused else pytest.raises(rewriter.CheckError, match="optimises it"):
        report = rewriter.rewrite(model, rules=[rule], inputs={"x": np.ones((2, 9), np.float32)}).report
        assert "optimiser-off" in {it.name for it in report.allowances}
