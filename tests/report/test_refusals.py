"""What a user reads when many nodes are blocked."""

from graphs import command, parse, save


def test_a_refusal_is_short_and_holds_no_weights(capsys, tmp_path):
    table = ", ".join(["0.123"] * 50)
    nodes = " ".join(f"[n{i}] x{i + 1} = acme.Mystery<table = [{table}], bits = 4>(x{i}, scales)" for i in range(100))
    model = parse(f"g (float[2] x0) => (float[2] x100) <float[2] scales = {{0.125, 0.375}}> {{ {nodes} }}")
    source = save(model, tmp_path / "in.onnx")
    code, said = command(capsys, source)
    assert code == 3 and len(said.splitlines()) < 25
    assert "100 nodes" in said and "and 97 more" in said and "bits is 4" in said
    assert "0.12" not in said
    assert "n99" in command(capsys, source, "--verbose")[1]
