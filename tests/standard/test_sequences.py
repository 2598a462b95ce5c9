import onnx
import pytest

from rewriter import UnsupportedError, rewrite

SEQUENCE_OPERATORS = [schema.name for schema in onnx.defs.get_all_schemas() if schema.name.endswith("Sequence")]
SEQUENCE_OPERATORS += [f"Sequence{name}" for name in ("At", "Construct", "Empty", "Erase", "Insert", "Length")]


def model(body, output, size=6):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[N, {size}] x, int64 i) => ({output} y) <int64 one = {{1}}, int64 four = {{4}}, int64[2] two = {{2, 4}}>
        {{ {body} }}""")


@pytest.mark.parametrize(
    ("body", "output"),
    [
        ("s = SplitToSequence<axis=1>(x, four)  y = SequenceAt(s, one)", "float[N, 2]"),
        ("s = SplitToSequence<axis=-1, keepdims=0>(x)  y = SequenceAt(s, i)", "float[N]"),
        ("s = SplitToSequence<axis=1>(x, two)  t = SequenceErase(s)  y = ConcatFromSequence<axis=1>(t)", "float[N, 2]"),
        (
            "e = SequenceEmpty()  s = SequenceInsert(e, x)  r = Relu(x)  t = SequenceInsert(s, r, one)"
            "y = ConcatFromSequence<axis=-1, new_axis=1>(t)",
            "float[N, 6, 2]",
        ),
        ("s = SequenceConstruct(x, x)  n = SequenceLength(s)  y = Add(n, i)", "int64"),
    ],
)
def test_static_sequences_go(body, output):
    result = rewrite(model(body, output), forbid=SEQUENCE_OPERATORS)
    assert not result.report.unchecked
    assert not any("Sequence" in node.op_type for node in result.model.graph.node)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("s = SplitToSequence<axis=1>(x, two)  y = SequenceAt(s, i)", "different shapes"),
        ("s = SequenceConstruct(x, x)  y = SequenceAt(s, four)", "out of range"),
    ],
)
def test_refusals(body, why):
    with pytest.raises(UnsupportedError, match=why):
        rewrite(model(body, "float[A, B]"), forbid=SEQUENCE_OPERATORS)
