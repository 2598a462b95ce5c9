"""The check rejects wrong rules, and says so when it could not look."""

import weakref
from unittest import mock

import numpy as np
import onnx
import pytest
from cases import randn
from graphs import parse, pooled, run

import rewriter
from rewriter import Op, Tensor, aten, node
from rewriter.runtimes.onnxruntime import Pieces
from rewriter.testing import one_node_model
from rewriter_rules.aten.references import pooling

UNARY = "g (float[n, 5] x) => (y) {{ {} }}"


def rejected(model, rule, **options):
    with pytest.raises(rewriter.CheckError) as caught:
        rewriter.rewrite(model, rules=[rule], **options)
    assert caught.value.report.verdict == "different"
    return str(caught.value)


def test_an_unpool_that_ignores_the_batch():
    @aten("max_unpool2d", name="no_batch", reference=lambda x, i, size: pooling.max_unpool(2, x, i, size, None, None))
    def wrong(op: Op, x: Tensor, indices: Tensor, size: list[int]):
        planes = np.arange(3).reshape(3, 1, 1) * 24
        return op.MaxUnpool(x, indices + planes, [x.size(0), 3, *size], kernel_shape=[1, 1], strides=[1, 1])

    model = parse("""g (float[n, 3, 4, 6] x) => (y) <int64[2] k = {2, 2}, int64[2] size = {4, 6}> {
        v, i = aten.max_pool2d_with_indices(x, k)
        [up] y = aten.max_unpool2d(v, i, size) }""")
    assert "the node up (aten::max_unpool2d), rewritten by the rule no_batch" in rejected(model, wrong)
    assert "on inputs of shape" in rejected(model, wrong, shape={"x": [1, 3, 4, 6]})


def test_a_wrong_divisor_behind_argmax():
    @aten("avg_pool2d", reference=lambda x, k: pooling.avg_pool(2, x, k, k, None, True, False, None))
    def wrong(op: Op, x: Tensor, k: list[int]):
        return op.AveragePool(x.pad({2: (0, 1), 3: (0, 1)}), kernel_shape=k, strides=k)

    model = parse("""g (float[1, 8, 7, 7] x) => (y) <int64[2] k = {2, 2}> {
        p = aten.avg_pool2d(x, k)  y = ArgMax<axis = 1>(p) }""")
    assert "values differ" in rejected(model, wrong)


def test_height_and_width_swapped():
    @aten("adaptive_avg_pool2d", reference=lambda x, size: pooling.adaptive_avg_pool(2, x, size))
    def wrong(op: Op, x: Tensor, size: list[int]):
        return x.sum([2, 3], keepdim=True) / op.tensor(x.size(2) * x.size(2), x.dtype)

    model = parse("g (float[n, 2, h, w] x) => (y) <int64[2] s = {1, 1}> { y = aten.adaptive_avg_pool2d(x, s) }")
    rejected(model, wrong)


@pytest.mark.parametrize(
    "body",
    [
        """n3 = Constant<value_int = 3>()
           y = Loop(n3, "", x) <body = b (int64 i, bool go, s) => (bool on, t) {
               on = Identity(go)  [inner] u = acme.Double(s)  t = Sign(u) }>""",
        """s = ReduceSumSquare<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  never = Less(s, zero)
           y = If(never) <then_branch = a () => (p) { [inner] p = acme.Double(x) },
                          else_branch = b () => (q) { q = Neg(x) }>""",
        "[inner] d = acme.Double(x)  tiny = Constant<value_float = 1e-30>()  y = Mul(d, tiny)",
        "tiny = Constant<value_float = 1e-9>()  t = Mul(x, tiny)  [inner] y = acme.Double(t)",
        "a = Abs(x)  n1 = Neg(a)  dead = Relu(n1)  [inner] y = acme.Double(dead)",
        "a = Abs(x)  n1 = Neg(a)  nan = Log(n1)  [inner] y = acme.Double(nan)",
    ],
    ids=["in a loop", "in the other branch", "scaled away", "on tiny values", "on zeros", "on NaN"],
)
def test_a_wrong_node_has_nowhere_to_hide(body):
    @node("acme::Double", reference=lambda x: 2 * x)
    def wrong(op: Op, x: Tensor):
        return x * 2.01

    assert "the node inner" in rejected(parse(UNARY.format(body)), wrong)


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        (lambda op, x: x[:, :1], r"is float32\[2, 1\]"),
        (lambda op, x: x.cast(np.int32), "is int32"),
        (lambda op, x: op.Sqrt(x * x), "values differ"),
        (lambda op, x: op.Sqrt(x) ** 2, "gives nan"),
        (lambda op, x: x.take(0, op.tensor([0, 1]) + x.size(0)), "its replacement fails"),
    ],
)
def test_shape_type_sign_and_nan_count(result, complaint):
    with pytest.raises(rewriter.CheckError, match=complaint):
        rewriter.rewrite(
            parse(UNARY.format("y = acme.Same(x)")), rules=[node("acme::Same", reference=lambda x: x)(result)]
        )


def test_onnx_runtime_outranks_a_reference_that_is_wrong_too():
    rejected(parse(UNARY.format("y = Relu(x)")), node("Relu", reference=np.abs)(lambda op, x: abs(x)))


def test_pytorch_as_the_reference():
    wrong = aten("relu", reference=np.abs)(lambda op, x: abs(x))
    assert "differs from PyTorch" in rejected(parse(UNARY.format("y = aten.relu(x)")), wrong, reference="torch")
    assert rewriter.rewrite(pooled(), reference="torch").report.rewrites[0].check.against == "PyTorch"


def test_tolerances_can_be_set():
    rough = node("acme::Same", reference=lambda x: x)(lambda op, x: x * 1.001)
    model = parse(UNARY.format("y = acme.Same(x)"))
    rejected(model, rough)
    assert rewriter.rewrite(model, rules=[rough], rtol=2e-3).report.verdict == "equivalent"
    assert rewriter.rewrite(model, rules=[rough], no_check=True).report.verdict == "not checked"


def test_without_a_reference_it_is_unchecked_until_outputs_are_given():
    model, rule, x = parse(UNARY.format("y = acme.Twice(x)")), node("acme::Twice")(lambda op, x: x + x), randn(2, 5)
    with pytest.warns(rewriter.UncheckedWarning, match="no reference.*--expected"):
        assert rewriter.rewrite(model, rules=[rule]).report.verdict == "partly checked"
    assert rewriter.rewrite(model, rules=[rule], inputs={"x": x}, expected=[2 * x]).report.verdict == "equivalent"
    assert "the expected outputs" in rejected(model, rule, inputs={"x": x}, expected={"y": 3 * x})


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (node("acme::Odd", reference=lambda x: x * np.nan)(lambda op, x: x * np.nan), "all NaN"),
        (
            node("acme::Odd", reference=lambda x: x[x[:, 0] > 99])(lambda op, x: op.Compress(x, x[:, 0] > 99, axis=0)),
            "all empty",
        ),
        (node("acme::Odd", random=True)(lambda op, x: op.RandomNormalLike(x)), "random"),
        (node("acme::Odd", reference=lambda x: x.missing)(lambda op, x: -x), "AttributeError at test_check.py"),
    ],
)
def test_what_proves_nothing_is_reported(rule, reason):
    with pytest.warns(rewriter.UncheckedWarning, match=reason):
        rewriter.rewrite(parse(UNARY.format("y = acme.Odd(x)")), rules=[rule])


def test_sizes_are_searched_and_then_asked_for():
    text = """g (float[n, length] x) => (y) <int64[3] s = {{0, -1, {}}}> {{ r = Reshape(x, s)  y = aten.relu(r) }}"""
    assert rewriter.rewrite(parse(text.format(32))).report.input_sets == ["generated x[2, 64]", "generated x[3, 96]"]
    with pytest.warns(rewriter.UncheckedWarning, match="pass --shape"):
        rewriter.rewrite(parse(text.format(1009)))
    assert rewriter.rewrite(parse(text.format(1009)), shape={"x": [2, 1009]}).report.verdict == "equivalent"


def test_token_ids_are_generated_in_range_and_not_all_alike():
    seen = []

    @node("acme::Look", reference=lambda x: seen.append(x) or x)
    def look(op: Op, x: Tensor):
        return x

    model = parse(
        "g (int64[n, 50] ids) => (y) <float[3] table = {1, 2, 3}> { e = Gather(table, ids)  y = acme.Look(e) }"
    )
    rewriter.rewrite(model, rules=[look])
    assert set(seen[0].ravel()) == {1, 2, 3}


def test_ill_conditioned_results_are_judged_against_float64():
    @node("acme::Gap", reference=lambda x: (x + np.float32(300)) - np.float32(300))
    def gap(op: Op, x: Tensor):
        return x

    small = randn(2, 5) / 100
    assert (
        rewriter.rewrite(parse(UNARY.format("y = acme.Gap(x)")), rules=[gap], inputs={"x": small}).report.verdict
        == "equivalent"
    )


def test_a_test_data_folder_is_run_and_its_outputs_compared(tmp_path):
    new = rewriter.rewrite(pooled()).model
    for number, error in enumerate((0, 0.1)):
        folder, x = tmp_path / f"test_data_set_{number}", randn(2, 3, 7 + number, 9)
        folder.mkdir()
        onnx.save_tensor(onnx.numpy_helper.from_array(x), folder / "input_0.pb")
        onnx.save_tensor(
            onnx.numpy_helper.from_array(run(new, {"x": x})[0] + np.float32(error)), folder / "output_0.pb"
        )
        if not error:
            assert rewriter.rewrite(pooled(), inputs=tmp_path).report.input_sets == ["test_data_set_0"]
    with pytest.raises(rewriter.CheckError, match="output y differs from the expected outputs"):
        rewriter.rewrite(pooled(), inputs=tmp_path)


def test_a_wrong_optimisation_is_caught_behind_argmax():
    wrong = node("Tanh", scope="optimize")(lambda op, x: op.Sigmoid(x))
    with pytest.raises(rewriter.CheckError, match="the value t differs from the graph before --optimize"):
        rewriter.rewrite(parse(UNARY.format("t = Tanh(x)  y = ArgMax<axis = 1>(t)")), optimize=True, rules=[wrong])


def test_a_size_that_was_first_measured_for_a_member_of_a_pattern():
    @node("acme::Share", reference=lambda x: x / len(x))
    def share(op: Op, x: Tensor):
        return x / op.tensor(x.size(0), x.dtype)

    @rewriter.pattern(lambda op, x: op.Whole(op.Share(x, _domain="acme"), _domain="acme"), reference=lambda x: -x)
    def both(op: Op, x: Tensor):
        return -x

    model = parse(UNARY.format("r = Relu(x)  a = acme.Share(r)  b = acme.Whole(a)  y = acme.Share(b)"))
    assert rewriter.rewrite(model, rules=[share, both]).report.verdict == "equivalent"


def test_the_check_lets_go_of_the_results_on_hard_values():
    alive, most = weakref.WeakValueDictionary(), []

    def spy(pieces, *args):
        results = run(pieces, *args)
        alive.update((id(it), it) for it in results)
        most.append(len(alive))
        return results

    run = Pieces.run
    with mock.patch.object(Pieces, "run", spy):
        rewriter.rewrite(one_node_model("aten::asinh", np.ones((4, 50), np.float32))[0])
    assert len(most) > 10
    assert max(most) <= 5
