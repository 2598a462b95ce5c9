"""Inputs that are no tensors of numbers, given and generated."""

import numpy as np
import onnx
import pytest
from graphs import command, parse, save

import rewriter

JOINED = "g (seq(float[n, 2]) xs) => (y) { c = ConcatFromSequence<axis = 0>(xs)  y = aten.relu(c) }"
ITEMS = [np.full((1, 2), -1.0), np.ones((3, 2))]
WANT = np.maximum(np.concatenate(ITEMS), 0).astype(np.float32)


@pytest.mark.parametrize("arrays", [{"xs.0": ITEMS[0], "xs.1": ITEMS[1]}, {"xs": np.concatenate(ITEMS)[:, None]}])
def test_a_sequence_in_an_npz(tmp_path, capsys, arrays):
    np.savez(inputs := tmp_path / "inputs.npz", **arrays)
    source = save(parse(JOINED), tmp_path / "in.onnx")
    for factor, code in ((1, 0), (2, 1)):
        np.savez(expected := tmp_path / "expected.npz", y=WANT * factor)
        assert command(capsys, source, tmp_path / "out.onnx", "--inputs", inputs, "--expected", expected)[0] == code


def test_a_sequence_as_a_list_and_in_a_folder(tmp_path):
    sequence = onnx.numpy_helper.from_list([item.astype(np.float32) for item in ITEMS], "xs")
    (tmp_path / "input_0.pb").write_bytes(sequence.SerializeToString())
    (tmp_path / "output_0.pb").write_bytes(onnx.numpy_helper.from_array(WANT, "y").SerializeToString())
    for inputs in (tmp_path, {"xs": ITEMS}):
        assert rewriter.rewrite(parse(JOINED), inputs=inputs).report.verdict == "equivalent"


def test_an_expected_sequence(tmp_path):
    model = parse("g (float[2] x) => (seq(float[2]) ys) { r = aten.relu(x)  ys = SequenceConstruct(x, r) }")
    x = np.float32([-1, 1])
    for expected in ({"ys.0": x, "ys.1": x.clip(0)}, {"ys": np.stack([x, x.clip(0)])}):
        assert rewriter.rewrite(model, inputs={"x": x}, expected=expected).report.verdict == "equivalent"


@pytest.mark.parametrize(
    "text",
    [
        JOINED,
        "g (optional(float[2]) x) => (y) { c = OptionalGetElement(x)  y = aten.relu(c) }",
        "g (string[n] s) => (y) { c = Cast<to = 1>(s)  y = aten.relu(c) }",
        """g (string[n] s) => (y) {
            c = ai.onnx.ml.LabelEncoder<keys_strings = ["up", "down"], values_floats = [1.0, -1.0]>(s)
            y = aten.relu(c) }""",
    ],
    ids=["sequence", "optional", "numerals", "vocabulary"],
)
def test_generated_inputs_tell_a_wrong_rule_from_a_right_one(text):
    model = parse(text, 18)
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    assert rewriter.rewrite(model).report.verdict == "equivalent"
    wrong = rewriter.aten("relu", reference=lambda x: np.maximum(x, 0))(lambda op, x: -x)
    with pytest.raises(rewriter.CheckError):
        rewriter.rewrite(model, rules=[wrong])
