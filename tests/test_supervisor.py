"""The command as a process: signals, crashes in ONNX Runtime, and streams that cannot be written."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from graphs import command, parse, pooled, save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and writes to /dev/full")

ENDLESS = """g (float[2] x) => (y) <bool t = {1}> {
    y = Loop("", t, x) <body = b (int64 i, bool go, float[2] v) => (on, w) { on = Equal(i, i)  w = Neg(v) }> }"""
# Stands for one long kernel: it says that it has begun, and returns to Python for no signal.
DEAF = """
import os, pathlib, signal, time, rewriter
from rewriter.runtimes.worker import worker_for
from rewriter.runtimes.adapters import RUNTIMES
@rewriter.aten("adaptive_avg_pool2d")
def deaf(op, x, size):
    worker = worker_for(RUNTIMES["onnxruntime"], None)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    pathlib.Path("pids.part").write_text(f"{os.getpid()} {worker._process.pid}")
    os.rename("pids.part", "pids")
    time.sleep(100)
"""


@pytest.fixture(autouse=True)
def with_an_earlier_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("out", "temporary"):
        os.mkdir(folder)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    Path("out/out.onnx").write_text("earlier")


def started(*flags, **streams):
    arguments = [sys.executable, "-m", "rewriter", "in.onnx", "out/out.onnx", *flags]
    return subprocess.Popen(arguments, text=True, **{"stderr": subprocess.PIPE, **streams})


def is_as_before():
    left = [*os.listdir("out"), *(name for name in os.listdir("temporary") if "rewriter" in name)]
    return (left, Path("out/out.onnx").read_text()) == (["out.onnx"], "earlier")


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_run_that_does_not_hear_it(number):
    save(pooled(), "in.onnx")
    Path("deaf.py").write_text(DEAF)
    process = started("--rules", "deaf.py", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    wait_for(lambda: Path("pids").exists() or process.poll() is not None)
    process.send_signal(number)
    said = process.communicate(timeout=30)[1]
    assert (process.returncode, said.endswith("interrupted\n"), is_as_before()) == (130, True, True), said
    wait_for(lambda: all(map(has_ended, Path("pids").read_text().split())))


def test_a_killed_command_takes_its_work_along():
    save(parse(ENDLESS), "in.onnx")
    process = started()
    wait_for(lambda: list(Path("out").glob(".rewriter-*/**/*.onnx")))
    process.kill()
    process.communicate(timeout=60)  # the child holds the pipe too
    assert is_as_before()


def test_a_long_run_in_this_process_is_interrupted(capsys, monkeypatch):
    from rewriter.runtimes import onnxruntime

    def announced(*arguments, run=onnxruntime._run):
        threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGTERM)).start()
        return run(*arguments)

    monkeypatch.setattr(onnxruntime, "_run", announced)
    assert (command(capsys, save(parse(ENDLESS), "in.onnx"), "out/out.onnx")[0], is_as_before()) == (130, True)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other processors do not trap on this division")
@pytest.mark.parametrize("last", ["Abs", "aten.relu"], ids=["whole", "piece"])
def test_a_crash_names_its_node(last):
    body = f"[first] c = Identity(a)  [ratio] d = Div(c, b)  e = Neg(d)  y = {last}(e)"
    save(parse(f"g (int32[1] a, int32[1] b) => (y) {{ {body} }}", 14), "in.onnx")
    np.savez("extreme", a=[-(2**31)], b=[-1])
    process = started("--inputs", "extreme.npz", "--report", "r.json")
    said = process.communicate()[1]
    assert (process.returncode, "in the node ratio (Div)" in said, is_as_before()) == (2, True, True), said
    assert "ONNX Runtime crashed" in Path("r.json").read_text()


@pytest.mark.parametrize(("fault", "message"), [("SIGKILL", "ran out of memory"), ("SIGSEGV", "a library crashed")])
def test_other_deaths(fault, message):
    save(pooled(), "in.onnx")
    Path("fatal.py").write_text(f"import signal\nsignal.raise_signal(signal.{fault})")
    process = started("--rules", "fatal.py")
    said = process.communicate()[1]
    assert (process.returncode, message in said, is_as_before()) == (2, True, True), said


def test_a_full_standard_output_leaves_the_exit_code_true():
    save(pooled(), "in.onnx")
    with open("/dev/full", "w") as full:
        process = started(stdout=full)
        said = process.communicate()[1]
    assert (process.returncode, "No space left" in said, "Traceback" in said) == (0, True, False), said
    assert Path("out/out.onnx").stat().st_size > 1000


def test_the_version_and_that_telemetry_is_off_before_the_import():
    code = """import os, sys, rewriter.cli
sys.addaudithook(lambda event, it: event == "import" and it[0] == "onnxruntime" and print(os.environ[NAME]))
NAME = "ORT_DISABLE_TELEMETRY"
os.environ.pop(NAME, None)
rewriter.cli.main(["--version"])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).startswith("1\nrewriter 0.")
