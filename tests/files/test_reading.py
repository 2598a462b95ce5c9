"""Models as they arrive: from a download cache, as text, packed, or with blemishes that ONNX Runtime overlooks."""

import gzip
import io
import os
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import command, parse, pooled, run, save

import rewriter

FEEDS = {"x": np.ones((1, 3, 16, 16), np.float32)}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cached(data_folder="blobs"):
    """The layout of the Hugging Face cache. Even the sizes that the rule reads are external."""
    model = pooled((4, 3, 11, 11))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([3, 2]), "size"))
    for folder in {"blobs", "snapshot", data_folder}:
        os.mkdir(folder)
    save(model, "snapshot/model.onnx", save_as_external_data=True, location="model.onnx_data", size_threshold=0)
    for name, blob in (("model.onnx", "blobs/1a"), ("model.onnx_data", f"{data_folder}/2b")):
        Path("snapshot", name).rename(blob)
        Path("snapshot", name).symlink_to(f"../{blob}")
    return run(rewriter.rewrite(model).model, FEEDS)[0]


@pytest.mark.parametrize("output", ["out.onnx", "snapshot/model.onnx"])
@pytest.mark.parametrize("flags", [[], ["--data-file", "model.onnx_data"]])
def test_a_model_in_a_download_cache(capsys, output, flags):
    want = cached()
    blobs = {path: path.read_bytes() for path in Path("blobs").iterdir()}
    code, said = command(capsys, "snapshot/model.onnx", output, *flags)
    assert code == 0, said
    np.testing.assert_array_equal(run(output, FEEDS)[0], want)
    assert {path: path.read_bytes() for path in Path("blobs").iterdir()} == blobs


def test_a_link_to_a_third_folder_is_still_refused(capsys):
    cached("private")
    code, said = command(capsys, "snapshot/model.onnx", "out.onnx")
    assert (code, "outside the model's folder" in said) == (2, True)


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("name", ["in.onnxtxt", "in.textproto", "in.json"])
def test_text_formats(capsys, name):
    model = parse("g (float[2] x) => (float[2] y) <float[2] w = {1, -4}> { s = Add(x, w)  y = aten.relu(s) }")
    text = Path(save(model, name)).read_text("utf-8")
    Path(name).write_text(text, "utf-8-sig", newline="\r\n")
    assert command(capsys, name, "out.onnx")[0] == 0
    assert run("out.onnx", {"x": np.ones(2, np.float32)})[0].tolist() == [2, 0]
    Path(name).write_text(text[: len(text) // 2])
    code, said = command(capsys, name, "out.onnx")
    assert (code, "format" in said, "fault in rewriter" in said) == (2, True, False)


def test_other_formats_are_named(capsys):
    content = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "in.ort"
    onnxruntime.InferenceSession(content, options)
    Path("in.gz").write_bytes(gzip.compress(content))
    Path("page.onnx").write_text("\n<!DOCTYPE html>")
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr("net/model.onnx", content)
    Path("cut.zip").write_bytes(Path("in.zip").read_bytes()[:60])
    with tarfile.open("in.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("model.onnx"), io.BytesIO())
    for name, message in {
        "in.ort": "own .ort format",
        "in.gz": "gunzip",
        "page.onnx": "web page",
        "in.zip": "unzip it and pass net/model.onnx",
        "cut.zip": "truncated zip",
        "in.tar": "tar xf",
    }.items():
        code, said = command(capsys, name, "out.onnx")
        assert (code, message in said) == (2, True), said


def test_an_initializer_that_is_stored_twice():
    text = "g (float[1] x) => (y) <float[1] w = {{1}}, float[1] w = {{{}}}> {{ y = Add(x, w) }}"
    result = rewriter.rewrite(model := parse(text.format(1)))
    assert (len(result.model.graph.initializer), len(model.graph.initializer)) == (1, 2)
    assert (result.report.verdict, "more than once" in result.report.notes[0]) == ("equivalent", True)
    with pytest.raises(rewriter.InputError, match="two different initializers named w"):
        rewriter.rewrite(parse(text.format(2)))


@pytest.mark.parametrize("last", ["Relu", "aten.relu"])
def test_names_that_are_not_utf8(capsys, last):
    model = parse(f"g (float[nQQ] xQQ) => (y) <float wQQ = {{2}}> {{ [aQQ] sQQ = Mul(xQQ, wQQ)  y = {last}(sQQ) }}")
    Path("in.onnx").write_bytes(model.SerializeToString().replace(b"QQ", "éè".encode("latin-1")))
    code, said = command(capsys, "in.onnx", "out.onnx", "--report", "r.html")
    assert (code, "not UTF-8" in said) == (0, True), said
    assert run("out.onnx", {r"x\xe9\xe8": np.float32([1, -1])})[0].tolist() == [2, 0]
