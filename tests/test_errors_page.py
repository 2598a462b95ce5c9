"""docs/errors.md quotes what ONNX Runtime really says, and the plain command mends it."""

from pathlib import Path

import onnxruntime
import pytest
from graphs import parse

import rewriter

PAGE = (Path(__file__).parents[1] / "docs" / "errors.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("error", "element", "node", "versions"),
    [
        ("is not a registered function/op", "float", "aten.relu(x)", (13, 8)),
        ("No Op registered for", "float", "Gelu(x)", (13, 8)),
        ("Could not find an implementation for", "int16", "Relu(x)", (14, 8)),
        ("bound to different types", "float", "Add(x, k)", (13, 8)),
        ("Unsupported model IR version", "float", "Neg(x)", (13, 99)),
    ],
)
def test_the_error_is_quoted_and_mended(error, element, node, versions, recwarn):
    model = parse(f"g ({element}[2] x) => ({element}[2] y) <int64 k = {{1}}> {{ y = {node} }}", *versions)
    with pytest.raises(Exception, match=error):
        onnxruntime.InferenceSession(model.SerializeToString())
    assert f"`{error}`" in PAGE
    onnxruntime.InferenceSession(rewriter.rewrite(model).model.SerializeToString())
