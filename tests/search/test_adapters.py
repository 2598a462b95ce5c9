"""An adapter is ordinary Python, in a process of its own."""

import functools
import os
import signal
import time
from pathlib import Path

import pytest
from graphs import parse

import rewriter
from rewriter import Runtime, Target
from rewriter.runtimes.failures import CannotLoad, Crashed, Stalled
from rewriter.runtimes.worker import worker_for

NEG = "g (float[n, 6] x) => (float[n, 6] y) { y = Neg(x) }"


def session_of(path, level=0):
    import onnxruntime

    return onnxruntime.InferenceSession(path)


class Runner:
    def __call__(self, path, feed, outputs):
        return session_of(path).run(outputs, feed)


def listed(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return list(function(*arguments))

    return wrapper


@listed
def generating(path, feed, outputs):
    yield from session_of(path).run(outputs, feed)


def with_a_level(path, feed, outputs, level):
    return session_of(path, level).run(outputs, feed)


@pytest.mark.parametrize("run", [Runner(), Runner().__call__, generating, functools.partial(with_a_level, level=1)])
def test_classes_decorators_and_partials(run):
    result = rewriter.rewrite(parse(NEG), target=Target("own", runtime=Runtime("Own", run, "onnxruntime")))
    assert "right in Own" in result.report.message


def test_load_is_called_once_for_all_inputs(tmp_path):
    def load(path):
        with (tmp_path / "log").open("a") as log:
            log.write("load ")
        return session_of(path)

    def run(session, feed, outputs):
        with (tmp_path / "log").open("a") as log:
            log.write("run ")
        return session.run(outputs, feed)

    rewriter.rewrite(parse(NEG), target=Target("own", runtime=Runtime("Own", run, "onnxruntime", load=load)))
    assert "load run run" in (tmp_path / "log").read_text()


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it reads the state of a process from /proc")
def test_its_child_processes_end_with_it(tmp_path):
    def run(path, feed, outputs):
        import subprocess

        (tmp_path / str(subprocess.Popen(["sleep", "600"]).pid)).touch()
        return session_of(path).run(outputs, feed)

    def is_alive(pid):
        try:
            return "zombie" not in Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return False

    rewriter.rewrite(parse(NEG), target=Target("own", runtime=Runtime("Own", run, "onnxruntime")))
    children, deadline = [file.name for file in tmp_path.iterdir()], time.monotonic() + 10
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert children and not any(map(is_alive, children))


def test_a_crash_between_two_requests_does_not_shift_the_later_replies():
    class Spoiled(RuntimeError):
        def __del__(self):  # as with a converter's objects, once the reply is out
            os._exit(9)

    def run(path, feed, outputs):
        if path == "bad":
            raise Spoiled("refused")
        return [feed["x"]]

    worker = worker_for(Runtime("mock", run), None)
    worker.begin_session()
    worker.load("bad", 30)
    with pytest.raises(CannotLoad, match="refused"):
        worker.run({}, [], 30)
    with pytest.raises(Crashed):
        worker.load("good", 30)
    worker.begin_session()
    worker.load("good", 30)
    assert [worker.run({"x": it}, ["y"], 30) for it in (1, 2)] == [[1], [2]]


def test_an_adapter_may_end_a_hang_itself():
    def run(path, feed, outputs):
        print("it hangs after a fusion", flush=True)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        while True:
            pass

    worker = worker_for(Runtime("mock", run), None)
    worker.begin_session()
    worker.load("any", 30)
    with pytest.raises(Stalled, match=r"^it hangs after a fusion$"):
        worker.run({}, [], 30)
