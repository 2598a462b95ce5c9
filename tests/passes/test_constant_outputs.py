"""Constant outputs that are tied to an input, against ONNX Runtime on the original."""

import numpy as np
import pytest
from graphs import op_types, parse, run

from rewriter import Target, rewrite

DROPPING = Target("dropping", drops_constant_outputs=True, static=True)


def depends_on(model, name):
    reached = {name}
    for node in model.graph.node:
        if reached.intersection(node.input):
            reached.update(node.output)
    return reached


@pytest.mark.parametrize(
    ("kind", "x"),
    [
        ("float", np.float32([[np.nan, 1], [2, 3]])),
        ("int64", np.int64([[1, 2], [3, 4]])),
        ("bool", np.ones((2, 2), bool)),
    ],
)
@pytest.mark.parametrize(
    ("output", "constant", "body"),
    [
        ("float[3] y", "float[3] c = {1.5, 0, -2}", "y = Neg(c)"),
        ("float y", "float c = {3}", "y = Identity(c)"),
        ("bool[2] y", "bool[2] c = {1, 0}", "y = Not(c)"),
        ("int64[2] y", "float c = {3}", "y = Shape(x)"),
    ],
)
def test_a_constant_output_follows_from_an_input_and_keeps_its_bits(kind, x, output, constant, body):
    model = parse(f"g ({kind}[2, 2] x) => ({kind}[2, 2] z, {output}) <{constant}> {{ z = Transpose(x)  {body} }}")
    result = rewrite(model, target=DROPPING).model
    assert "y" in depends_on(result, "x")
    assert run(result, {"x": x})[1].tobytes() == run(model, {"x": x})[1].tobytes()


def test_other_outputs_are_left_alone():
    model = parse("g (float[2] x) => (float[2] y) <float c = {3}> { y = Add(x, c) }")
    assert op_types(rewrite(model, target=DROPPING).model) == ["Add"]
