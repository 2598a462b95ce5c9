"""The command: exit codes, messages, and files as users really have them."""

import io
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import command, parse, pooled, run, save

from rewriter.report import progress

EXAMPLE = Path(__file__).parents[1] / "examples" / "enet.onnx"
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(pooled(), "in.onnx")


def test_the_example_without_pytorch():
    code = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('rewriter', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, EXAMPLE, "résumé (1).onnx"], capture_output=True, text=True)
    assert (done.returncode, "shown equivalent" in done.stdout) == (0, True), done.stderr
    assert run("résumé (1).onnx", {"image": np.ones((3, 3, 40, 56), np.float32)})[0].shape == (3, 5, 40, 56)


def test_help_imports_nothing_heavy():
    code = "import sys, rewriter.cli; sys.exit(not {'numpy', 'onnx'}.isdisjoint(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_without_an_output_nothing_is_written(capsys):
    code, said = command(capsys, "in.onnx")
    assert (code, "1 node would be rewritten" in said, os.listdir()) == (0, True, ["in.onnx"])


def test_all_blockers_are_listed_at_once(capsys):
    model = parse("g (float[2] x) => (y) { [a] p = acme.One(x)  [b] q = acme.One(p)  r = aten.two(q)  y = Neg(r) }")
    model.graph.node[2].name, model.graph.node[2].doc_string = (
        "/head/up/ATen",
        "/lib/torch/nn.py(9): f\nnet.py(31): forward",
    )
    code, said = command(capsys, save(model, "in.onnx"), "out.onnx")
    assert (code, os.listdir()) == (3, ["in.onnx"])
    for part in (
        "acme::One, 2 nodes",
        "aten::two, 1 node",
        "module head/up, net.py:31",
        "--rules",
        "3 nodes are blocked",
    ):
        assert part in said
    assert (command(capsys, "in.onnx", "out.onnx", "--partial")[0], Path("out.onnx").exists()) == (3, True)


def test_exits_1_and_4(capsys):
    Path("out.onnx").write_text("earlier")
    rule = "from rewriter import *\n@aten('adaptive_avg_pool2d'{})\ndef f(op, x, size): return x[..., :3, :2]"
    Path("wrong.py").write_text(rule.format(", reference=lambda x, size: -x[..., :3, :2]"))
    Path("bare.py").write_text(rule.format(""))
    assert (command(capsys, "in.onnx", "out.onnx", "--rules", "wrong.py")[0], Path("out.onnx").read_text()) == (
        1,
        "earlier",
    )
    code, said = command(capsys, "in.onnx", "out.onnx", "--rules", "bare")
    assert (code, "not checked: pool" in said, onnx.load("out.onnx").graph.name) == (4, True, "net")


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", "")
    return buffer.getvalue()


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (pooled().SerializeToString()[:200], "truncated"),
        (b"hello, world", "truncated"),
        (zipped(), "rewriter.export"),
        (pickle.dumps(Bomb()), "PyTorch checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "git lfs pull"),
    ],
    ids=["missing", "empty", "truncated", "text", "checkpoint", "pickle", "lfs"],
)
def test_no_usable_model(capsys, content, message):
    if content is not None:
        Path("bad.onnx").write_bytes(content)
    code, said = command(capsys, "bad.onnx", "out.onnx")
    assert (code, message in said, said.count("\n")) == (2, True, 1)
    assert set(os.listdir()) <= {"in.onnx", "bad.onnx"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("missing/out.onnx", "does not exist"),
        (".", "not a regular file"),
        ("out.onnx --report missing/r.json", "does not exist"),
        ("out.onnx --report r.txt", ".json or .html"),
        ("out.onnx --opset 6", "takes 7 to"),
        ("out.onnx --opset 99", "takes 7 to"),
        ("out.onnx --opset 17 --keep-opset", "contradict"),
        ("out.onnx --skip adaptive_avg_pool2", "did you mean"),
        ("out.onnx --forbid Rleu", "did you mean Relu"),
        ("out.onnx --target npu", "choose from"),
        ("out.onnx --rules nowhere.py", "does not exist"),
        ("out.onnx --rules no_such_module", "No module named"),
        ("out.onnx --shape z=1", "no input z"),
        ("out.onnx --shape x=1,4,8,8", "does not fit"),
        ("out.onnx --rtol nan", "finite"),
        ("out.onnx --inputs names.npz", "holds image, but the model takes x"),
        ("out.onnx --inputs shape.npz", "has the shape [2, 4, 8, 8]"),
        ("out.onnx --inputs objects.npz", "plain arrays"),
        ("out.onnx --inputs in.onnx", "numpy.savez"),
        ("out.onnx --inputs .", "input_0.pb"),
        ("out.onnx --expected good.npz", "needs the --inputs"),
        ("out.onnx --inputs good.npz --expected two.npz", "but the model has y"),
    ],
)
def test_bad_usage(capsys, flags, message):
    x = np.ones((2, 3, 8, 8))
    for name, arrays in {
        "good": {"x": x},
        "names": {"image": x},
        "shape": {"x": np.ones((2, 4, 8, 8))},
        "objects": {"x": np.array([Bomb()])},
        "two": {"a": x, "b": x},
    }.items():
        np.savez(name, **arrays)
    code, said = command(capsys, "in.onnx", *flags.split())
    assert (code, message in said, Path("out.onnx").exists(), Path("unpickled").exists()) == (2, True, False, False), (
        said
    )


def test_external_data_stays_external_in_another_folder_and_in_place(capsys):
    save(pooled((4, 3, 11, 11)), "in.onnx", **EXTERNAL)
    weights = Path("weights.bin").read_bytes()
    os.mkdir("out")
    assert command(capsys, "in.onnx", "out/model.onnx")[0] == 0
    assert Path("out/model.onnx").stat().st_size < len(weights) + 9000 and len(os.listdir("out")) == 2
    feeds = {"x": np.ones((1, 3, 16, 16), np.float32)}
    want = run("out/model.onnx", feeds)[0]
    for path in ("in.onnx", "out/model.onnx"):
        assert command(capsys, path, path)[0] == 0
        np.testing.assert_array_equal(run(path, feeds)[0], want)
    assert (Path("weights.bin").read_bytes(), len(os.listdir("out"))) == (weights, 2)


def test_a_replaced_output_takes_its_weights_along(capsys):
    for size in (11, 13):
        save(pooled((4, 3, size, size)), f"in{size}.onnx", **{**EXTERNAL, "location": f"in{size}.bin"})
        assert command(capsys, f"in{size}.onnx", "out.onnx")[0] == 0
    assert len(list(Path().glob("out.onnx*"))) == 2


@pytest.mark.parametrize(
    ("location", "message"),
    [("gone.bin", "is missing"), ("../weights.bin", "outside"), ("link.bin", "outside"), ("short.bin", "truncated")],
)
def test_faulty_external_data(capsys, monkeypatch, location, message):
    model = onnx.load(save(pooled(), "in.onnx", **EXTERNAL), load_external_data=False)
    for tensor in (it for it in model.graph.initializer if it.external_data):
        tensor.external_data[0].value = location
    os.mkdir("inner")
    monkeypatch.chdir("inner")
    Path("in.onnx").write_bytes(model.SerializeToString())
    Path("link.bin").symlink_to("../weights.bin")
    Path("short.bin").write_bytes(b"1234")
    code, said = command(capsys, "in.onnx", "out.onnx")
    assert (code, message in said) == (2, True), said


def test_the_weights_file_is_no_output(capsys):
    save(pooled(), "in.onnx", **EXTERNAL)
    assert command(capsys, "in.onnx", "weights.bin")[0] == 2


def test_names_from_a_model_stay_text(capsys):
    model = parse("g (float[2] x) => (y) { r = aten.relu(x)  y = acme.Odd<a = 1>(r) }")
    nasty = '\x1b[2J<script>alert("x")</script>\n‮'
    model.graph.node[0].name = model.graph.node[1].name = model.graph.node[1].op_type = nasty
    model.graph.node[1].attribute[0].name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = nasty
    _, said = command(capsys, save(model, "in.onnx"), "out.onnx", "--report", "r.html", "--verbose")
    page = Path("r.html").read_text("utf-8")
    assert not {"\x1b", "‮"} & {*said, *page}
    assert ("<script" in page, "&lt;script" in page, "http" in page.replace("http-equiv", "")) == (False, True, False)


def test_the_page_stays_small_with_many_rewrites(capsys):
    chain = " ".join(f"v{i + 1} = aten.relu(v{i})" for i in range(10_000))
    save(parse(f"g (float[2] v0) => (v10000) {{ {chain} }}"), "in.onnx")
    command(capsys, "in.onnx", "--report", "r.html")
    page = Path("r.html").read_text("utf-8")
    assert (len(page) < 20_000, "9,980 more" in page, page.index("<h1>") < page.index("<svg")) == (True, True, True)


def test_list_rules(capsys):
    code, said = command(capsys, "--list-rules")
    assert (code, "aten::max_unpool2d" in said, "normalize" in said) == (0, True, True)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress(monkeypatch, terminal):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    with progress.progress_on(stream) as show:
        show("checking", 1, 4)
    assert stream.getvalue() == (
        "\r\x1b[Kchecking: 25% of 4 nodes\r\x1b[K" if terminal else "checking: 25% of 4 nodes\n"
    )
