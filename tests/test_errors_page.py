"""docs/errors.md quotes what ONNX Runtime really says, and the plain command mends it."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from graphs import parse, run

import rewriter

PAGE = (Path(__file__).parents[1] / "docs" / "errors.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("error", "element", "node", "versions"),
    [
        ("is not a registered function/op", "float", "aten.relu(x)", (13, 8)),
        ("No Op registered for", "float", "Gelu(x)", (13, 8)),
        ("No Op registered for", "float", "Erfc(x)", (13, 8)),
        ("Could not find an implementation for", "int16", "Relu(x)", (14, 8)),
        ("bound to different types", "float", "Add(x, k)", (13, 8)),
        ("of input parameter", "int64", "Floor(x)", (13, 8)),
        ("does not match expected type", "double", "Cast<to = 1>(x)", (13, 8)),
        ("Unsupported model IR version", "float", "Neg(x)", (13, 99)),
    ],
)
def test_the_error_is_quoted_and_mended(error, element, node, versions, recwarn):
    model = parse(f"g ({element}[2] x) => ({element}[2] y) <int64 k = {{1}}> {{ y = {node} }}", *versions)
    with pytest.raises(Exception, match=error):
        onnxruntime.InferenceSession(model.SerializeToString())
    assert f"`{error}`" in PAGE
    onnxruntime.InferenceSession(rewriter.rewrite(model).model.SerializeToString())


@pytest.mark.parametrize(
    ("error", "x", "keywords"),
    [
        ("Got invalid dimensions for input", np.ones((3, 2), np.int64), {"dynamic_batch": True}),
        ("Unexpected input data type", np.ones((1, 2), np.int32), {"io_type": {"x": "int32"}}),
    ],
)
def test_an_error_on_feeding_is_quoted_and_its_flag_mends_it(error, x, keywords):
    model = parse("g (int64[1, 2] x) => (int64[1, 2] y) { y = Neg(x) }")
    with pytest.raises(Exception, match=error):
        run(model, {"x": x})
    assert f"`{error}`" in PAGE
    assert np.array_equal(run(rewriter.rewrite(model, **keywords).model, {"x": x})[0], -x)
