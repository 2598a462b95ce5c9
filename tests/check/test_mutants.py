"""Nearly right rules. Each is right on the sample that the user gives, and must be caught; its right twin must pass."""

from contextlib import nullcontext

import numpy as np
import pytest
from cases import ints, rand, randn
from graphs import parse

import rewriter
from rewriter.testing import one_node_model

X, INTEGERS, DOUBLES = randn(1, 11), ints(1, 11, low=1, high=50), randn(1, 11, dtype=np.float64)
INDICES = np.array([3, 0, 5, 1])


def softmax(x):
    return np.exp(x - x.max(-1, keepdims=True)) / np.exp(x - x.max(-1, keepdims=True)).sum(-1, keepdims=True)


def standardized(x, variance):
    return (x - x.mean(-1, True)) / x.op.Sqrt(variance)


def variance(x):
    return ((x - x.mean(-1, True)) ** 2).mean(-1, True)


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-7)


def index_add(x, i):
    y = x.copy()
    np.add.at(y[0], i, 1)
    return y


def scattered(op, x, i, reduction):
    ones = op.full([1, i.size(0)], 1, x.dtype)
    updates = ones if reduction == "add" else x[:1].take(1, i) + ones
    return op.ScatterElements(x, i[None], updates, axis=1, reduction=reduction)


def head(n):
    return lambda op, x: x[:, : n(op, x.size(1))]


# The arguments, the reference, the right rule and the wrong one.
MUTANTS = {
    "batch 1": ([X], lambda x: x.sum(1), lambda op, x: x.sum(1), lambda op, x: x.sum().expand([x.size(0)])),
    "even lengths": (
        [X],
        lambda x: x[:, : (x.shape[1] + 1) // 2],
        head(lambda op, n: (n + 1) // 2),
        head(lambda op, n: n // 2 + 1),
    ),
    "multiples of 8": (
        [X],
        lambda x: np.pad(x, ((0, 0), (0, -x.shape[1] % 8))),
        lambda op, x: x.pad({1: (0, (8 - x.size(1) % 8) % 8)}),
        lambda op, x: x.pad({1: (0, 8 - x.size(1) % 8)}),
    ),
    "below the window": (
        [X],
        lambda x: x[:, -4:].mean(1),
        lambda op, x: x[:, -4:].mean(1),
        lambda op, x: x[:, -4:].sum(1) / 4,
    ),
    "above 512": ([X], lambda x: x.max(1), lambda op, x: x.max(1), lambda op, x: x[:, :512].max(1) + x[:, 512:].sum(1)),
    "ties": (
        [X],
        lambda x: x.argmax(1),
        lambda op, x: op.ArgMax(x, axis=1, keepdims=0),
        lambda op, x: op.ArgMax(x, axis=1, keepdims=0, select_last_index=1),
    ),
    "halves": ([X], np.round, lambda op, x: op.Round(x), lambda op, x: op.Floor(x + 0.5)),
    "exact zero": ([X], np.sign, lambda op, x: op.Sign(x), lambda op, x: (x > 0).cast(x.dtype) * 2 - 1),
    "Relu6 without its 6": ([X], lambda x: x.clip(0, 6), lambda op, x: op.Clip(x, 0.0, 6.0), lambda op, x: op.Relu(x)),
    "an overflowing softmax": (
        [X],
        softmax,
        lambda op, x: op.Softmax(x),
        lambda op, x: op.Exp(x) / op.Exp(x).sum(1, True),
    ),
    "a dropped epsilon": (
        [X],
        normalized,
        lambda op, x: standardized(x, variance(x) + 1e-7),
        lambda op, x: standardized(x, variance(x)),
    ),
    "cancelling variance": (
        [X],
        normalized,
        lambda op, x: standardized(x, variance(x) + 1e-7),
        lambda op, x: standardized(x, op.Relu((x * x).mean(-1, True) - x.mean(-1, True) ** 2) + 1e-7),
    ),
    "int64 through float32": (
        [INTEGERS],
        np.abs,
        lambda op, x: abs(x),
        lambda op, x: abs(x.cast("float32")).cast(x.dtype),
    ),
    "int64 through float64": (
        [INTEGERS],
        np.abs,
        lambda op, x: abs(x),
        lambda op, x: abs(x.cast("float64")).cast(x.dtype),
    ),
    "float64 through float32": (
        [DOUBLES],
        np.negative,
        lambda op, x: -x,
        lambda op, x: (-x.cast("float32")).cast(x.dtype),
    ),
    "a narrowed float": ([X], np.negative, lambda op, x: -x, lambda op, x: (-x).cast("float16")),
    "a narrowed integer": ([INTEGERS], np.sign, lambda op, x: op.Sign(x), lambda op, x: op.Sign(x).cast("int32")),
    "negative integers": ([INTEGERS], lambda x: x // 3, lambda op, x: x // 3, lambda op, x: op.Div(x, 3)),
    "negative indices": (
        [X, INDICES],
        lambda x, i: x[:, i],
        lambda op, x, i: x.take(1, i),
        lambda op, x, i: x.take(1, op.Max(i, 0)),
    ),
    "repeated indices": (
        [X, INDICES],
        index_add,
        lambda op, x, i: scattered(op, x, i, "add"),
        lambda op, x, i: scattered(op, x, i, "none"),
    ),
}


def rewritten(name, right):
    arguments, reference, *rules = MUTANTS[name]
    function = rules[not right]
    rule = rewriter.node("acme::Op", reference=reference)(lambda op, *inputs: function(op, *inputs))
    model, feeds = one_node_model("acme::Op", *arguments, opset=18, dynamic=True)
    return rewriter.rewrite(model, inputs=feeds, rules=[rule]).report


@pytest.mark.parametrize("name", MUTANTS)
def test_the_mutant_is_caught(name):
    with pytest.raises(rewriter.CheckError, match=r"the node v0 .* Way out: mend that rule"):
        rewritten(name, right=False)


@pytest.mark.parametrize("name", MUTANTS)
def test_its_twin_passes(name):
    assert rewritten(name, right=True).verdict == "equivalent"


@pytest.mark.parametrize("right", [True, False])
def test_a_failure_in_the_branch_that_is_not_taken(right):
    rule = rewriter.node("acme::Last", reference=lambda x: x[:, -1])(lambda op, x: x.take(1, x.size(1) - right))
    model = parse("""g (float[n, m] x, bool flag) => (y) {
        y = If(flag) <then_branch = a () => (p) { p = acme.Last(x) },
                      else_branch = b () => (q) { q = ReduceMax<axes = [1], keepdims = 0>(x) }> }""")
    options = {"rules": [rule], "inputs": {"x": X, "flag": np.array(False)}}
    if right:
        assert rewriter.rewrite(model, **options).report.verdict == "equivalent"
    else:
        with pytest.raises(rewriter.CheckError, match="its replacement fails"):
            rewriter.rewrite(model, **options)


def test_a_rule_may_not_turn_nan_into_a_number():
    rule = rewriter.node("acme::Op", reference=lambda x: np.maximum(x, 0))(lambda op, x: op.Where(x > 0, x, 0.0))
    with pytest.raises(rewriter.CheckError, match="turns NaN into 0"):
        rewriter.rewrite(one_node_model("acme::Op", rand(3, 9))[0], rules=[rule])


def test_a_rule_may_not_mask_by_multiplying():
    rule = rewriter.node("acme::Op", reference=lambda x, keep: np.where(keep, x, 0))(
        lambda op, x, keep: x * keep.cast(x.dtype)
    )
    with pytest.raises(rewriter.CheckError, match="an element that should not count"):
        rewriter.rewrite(one_node_model("acme::Op", rand(3, 9), rand(3, 9) > 0.5)[0], rules=[rule])


@pytest.mark.parametrize("asks", [True, False])
def test_a_rule_that_reads_a_range_answers_only_for_that_range(asks):
    def rule(op, x):
        return op.Abs(x) if asks and x.range.low < 0 else x * 1.0

    model = parse("g (float[3, 9] x) => (y) { a = Sigmoid(x)  y = acme.Op(a) }")
    with nullcontext() if asks else pytest.raises(rewriter.CheckError):
        assert (
            rewriter.rewrite(model, rules=[rewriter.node("acme::Op", reference=np.abs)(rule)]).report.verdict
            == "equivalent"
        )


def test_hard_sizes_do_not_blow_up_a_result():
    sizes = []

    def spread(x, like):
        sizes.append(x.size * like.size**2)
        return np.broadcast_to(x[:, None, None], (x.size, like.size, like.size))

    @rewriter.node("acme::Spread", reference=spread)
    def rule(op, x, like):
        return x[:, None, None].expand([x.size(0), like.size(0), like.size(0)])

    rewriter.rewrite(parse("g (float[64] x, float[n] like) => (y) { y = acme.Spread(x, like) }"), rules=[rule])
    assert 64 * 16**2 <= max(sizes) < 64 * 1000**2


@pytest.mark.parametrize(("heads", "seed"), [(12, 0), (12, 1), (1, 2)])
def test_near_ties_in_attention_are_not_held_against_its_rule(heads, seed):
    model, _ = one_node_model("aten::scaled_dot_product_attention", *[randn(1, heads, 197, 64)] * 3)
    assert rewriter.rewrite(model, seed=seed).report.verdict == "equivalent"
