"""The forms in plain float arithmetic, against ONNX Runtime on the original."""

import numpy as np
import pytest
from graphs import parse, run

from rewriter import Limit, Target, rewrite

VALUES = np.array([[-np.inf, -100, -87, -2.5, -1e-44, 0], [1e-44, 1e-3, 1, 20, 88.5, np.inf]], np.float32)
CONSTANTS = """float c = {1.5}, float n = {-9}, int64[2] s = {0, 1}, int64[2] e = {9, 9}, int64[2] a = {0, -1},
    int64[2] t = {3, 2}"""
NO_CHOICE = Limit("Where Less Greater Gather", "lacks it")


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("body", "result", "rule", "limit"),
    [
        ("y = Max(c, x)", "float[2, 6]", "Max.clip", Limit("Max", "lacks it")),
        ("y = Min(x, c)", "float[2, 6]", "Min.clip", Limit("Min", "lacks it")),
        ("z = Neg(x)  y = Min(x, z)", "float[2, 6]", "Min.mirrored", Limit("Min", "lacks it")),
        (
            "z = Neg(x)  y = Max(x, z)",
            "float[2, 6]",
            "Max.image",
            Limit("Max", "not so", lambda it: len(it.shape()) != 4),
        ),
        ("y = Sign(x)", "float[2, 6]", "Sign.saturated", Limit("Sign", "lacks it")),
        ("y = Exp(x)", "float[2, 6]", "Exp.softmax", Limit("Exp", "lacks it")),
        ("y = Div(c, x)", "float[2, 6]", "Div.computed", Limit("Div", "not so", lambda it: it.constant(0) is not None)),
        (
            "z = Clip(x, n, c)  y = Div(z, x)",
            "float[2, 6]",
            "Div.image",
            Limit("Div", "not so", lambda it: len(it.shape()) != 4),
        ),
        (
            "z = Clip(x, n, c)  r = Floor(z)  y = LpNormalization<axis = 0>(r)",
            "float[2, 6]",
            "LpNormalization.unguarded",
            Limit("LpNormalization", "lacks it"),
        ),
        (
            "y = Slice(x, s, e, a, t)",
            "float[1, 3]",
            "Slice.rows",
            Limit("Slice", "not so", lambda it: it.has(4) and it.constant(4).max() > 1),
        ),
        (
            "z = Clip(x, n, c)  y = Cast<to = 7>(z)",
            "int64[2, 6]",
            "Cast.int32",
            Limit("Cast", "not so", lambda it: it.attributes["to"] == 7 and it.dtype().kind == "f"),
        ),
    ],
)
def test_agrees_on_edge_values(body, result, rule, limit, opset):
    model = parse(f"g (float[2, 6] x) => ({result} y) <{CONSTANTS}> {{ {body} }}", opset)
    target = Target("poor", [limit, NO_CHOICE])
    found = rewrite(model, target=target, keep_opset=True)
    assert rule in [it.rule for it in found.report.rewrites]
    np.testing.assert_allclose(run(found.model, {"x": VALUES})[0], run(model, {"x": VALUES})[0], rtol=2e-6, atol=1e-37)
