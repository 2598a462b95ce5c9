"""Outputs with odd names or behind links, a data file of a fixed name, and a report that cannot be written."""

import errno
import json
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import command, pooled, run, save

import rewriter
from rewriter.files import publishing

FEEDS = {"x": np.ones((1, 3, 20, 20), np.float32)}
FIXED = ("--data-file", "model.onnx_data")


@pytest.fixture(autouse=True)
def with_two_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("out")
    save(pooled((4, 3, 11, 11)), "a.onnx", save_as_external_data=True, location="a.bin")
    save(pooled((4, 3, 13, 13)), "b.onnx")


def result_of(source):
    return run(rewriter.rewrite(source, no_check=True).model, FEEDS)[0].tolist()


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_link_as_the_output(capsys):
    Path("far.onnx").symlink_to("out/real.onnx")
    Path("near.onnx").symlink_to("real.onnx")
    code, said = command(capsys, "a.onnx", "far.onnx")
    assert (code, "link into another folder" in said, os.listdir("out")) == (2, True, [])
    for source, link in (("a.onnx", "near.onnx"), ("b.onnx", "far.onnx")):
        assert (command(capsys, source, link)[0], Path(link).is_symlink()) == (0, True)
        assert run(link, FEEDS)[0].tolist() == result_of(source)


@pytest.mark.parametrize(("name", "code", "message"), [("o.ort", 2, "to_ort"), ("o.json", 0, "is binary ONNX")])
def test_endings_that_promise_another_format(capsys, name, code, message):
    found, said = command(capsys, "b.onnx", name)
    assert (found, message in said, Path(name).exists()) == (code, True, code == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such paths")
def test_paths_that_are_not_utf8(capsys):
    odd = os.fsdecode(b"caf\xe9")
    os.mkdir(odd)
    assert command(capsys, "a.onnx", f"{odd}/{odd}.onnx", "--report", f"{odd}.html")[0] == 0
    code, said = command(capsys, f"{odd}/{odd}.onnx", "out.onnx")
    assert (code, len(os.listdir(odd))) == (0, 2), said
    assert run("out.onnx", FEEDS)[0].tolist() == result_of("a.onnx")


def test_a_fixed_name_for_the_data_file(capsys):
    for source in ("a.onnx", "a.onnx", "b.onnx", "out/model.onnx"):
        want = result_of(source)
        code, said = command(capsys, source, "out/model.onnx", *FIXED)
        assert (code, sorted(os.listdir("out")), "2 GB" in said) == (0, ["model.onnx", "model.onnx_data"], False)
        assert run("out/model.onnx", FEEDS)[0].tolist() == want


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("b.onnx out/other.onnx --data-file model.onnx_data", "does not belong to the output"),
        ("b.onnx out/model.onnx --data-file model.onnx_data", "copy.onnx needs too"),
        ("a.onnx c.onnx --data-file a.bin", "the input's weights"),
        ("b.onnx c.bin --data-file c.bin", "the output's own name"),
        ("b.onnx c.onnx --data-file out", "does not belong to the output"),
        ("b.onnx c.onnx --data-file ../c.bin", "without a folder"),
    ],
)
def test_a_fixed_name_takes_no_other_models_weights(capsys, arguments, message):
    rewriter.rewrite("a.onnx", "out/model.onnx", data_file="model.onnx_data", no_check=True)
    shutil.copy("out/model.onnx", "out/copy.onnx")
    with open("a.bin", "ab") as weights:
        weights.write(b"more")
    before = files()
    code, said = command(capsys, *arguments.split())
    assert (code, message in said, files() == before) == (2, True, True), said


def test_the_output_is_whole_at_each_step_of_replacing_a_fixed_name(capsys, monkeypatch):
    rewriter.rewrite("b.onnx", "out/model.onnx", data_file="model.onnx_data")
    seen, replace = [], os.replace

    def watched(*paths):
        replace(*paths)
        seen.append(run("out/model.onnx", FEEDS)[0].tolist())

    monkeypatch.setattr(os, "replace", watched)
    assert command(capsys, "a.onnx", "out/model.onnx", *FIXED)[0] == 0
    assert seen == [result_of("b.onnx"), *[result_of("a.onnx")] * 3]


@pytest.mark.parametrize("failing", ["r.json", "c.onnx"])
def test_the_report_and_the_output_agree_when_one_cannot_be_written(capsys, monkeypatch, failing):
    def on_a_full_disk(source, destination, replace=os.replace):
        if destination.name == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, destination)

    Path("c.onnx").write_text("earlier")
    monkeypatch.setattr(os, "replace", on_a_full_disk)
    code, said = command(capsys, "b.onnx", "c.onnx", "--report", "r.json")
    assert (code, f"{failing} cannot be written" in said, Path("c.onnx").read_text()) == (2, True, "earlier")
    assert failing == "r.json" or "No space" in json.loads(Path("r.json").read_text())["message"]


def test_whichever_of_two_runs_wins_loads(monkeypatch):
    """One run is about to remove the old data file when another publishes a model that needs it."""
    save(pooled((4, 3, 13, 13)), "c.onnx", save_as_external_data=True, location="c.bin")
    rewriter.rewrite("a.onnx", "out/m.onnx", no_check=True)
    other = threading.Thread(target=rewriter.rewrite, args=("a.onnx", "out/m.onnx"), kwargs={"no_check": True})

    def unneeded_so_far(file):
        if other.ident is None:
            other.start()
            other.join(1)
        return False

    monkeypatch.setattr(publishing, "_may_be_needed", unneeded_so_far)
    rewriter.rewrite("c.onnx", "out/m.onnx", no_check=True)
    other.join()
    assert run("out/m.onnx", FEEDS)[0].tolist() == result_of("a.onnx")


def test_the_fields_are_in_the_order_that_openvino_expects():
    rewriter.rewrite("b.onnx", "out.onnx", no_check=True)
    written = Path("out.onnx").read_bytes()
    model = onnx.ModelProto.FromString(written)
    assert written.endswith(onnx.ModelProto(opset_import=model.opset_import).SerializeToString())
