"""Runs files in a runtime, in a long-lived process of its own. A crash or a hang there is an answer like any other."""

import atexit
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import trail
from ..errors import InputError
from ..graph.target import Runtime
from .failures import CannotLoad, NotInstalled, TooSlow
from .serve import packed, unpacked
from .shipping import script_of

_SECONDS_TO_START = 120.0
_QUOTED = 4000  # characters of what a runtime says
_QUIET = {"ORT_DISABLE_TELEMETRY": "1", "RUST_BACKTRACE": "0", "PYTHONDONTWRITEBYTECODE": "1"}
# The script's folder holds a file named onnxruntime.py, so the script is run without it on the path.
_LAUNCH = "import runpy, sys; sys.path[:] = filter(None, sys.path); runpy.run_path(sys.argv[1], run_name='__main__')"

_workers: dict[tuple[str, str, str], "Worker"] = {}


def worker_for(runtime: Runtime, python: str | None) -> "Worker":
    """Raises NotInstalled. A runtime keeps its worker from one model to the next."""
    program = os.path.abspath(shutil.which(python) or python) if python else sys.executable
    key = program, runtime.module, script_of(runtime.run)
    if key not in _workers:
        _workers[key] = Worker(program, runtime.module, key[2], runtime.run.__name__)
    return _workers[key]


@atexit.register
def stop_workers() -> None:
    for worker in _workers.values():
        worker.stop()


class Worker:
    def __init__(self, python: str, module: str, script: str, function: str) -> None:
        self._python, self._greeting = python, (module, script, function)
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._is_used = threading.Lock(), False
        self.version = self._start()

    def run(self, file: Path, feed: Mapping[str, Any], outputs: Sequence[str], seconds: float) -> list[Any]:
        """Raises CannotLoad with the runtime's own words."""
        request = str(file), {name: packed(value) for name, value in feed.items()}, list(outputs)
        with self._lock:
            if self._process is not None and self._is_used:
                with suppress(_Died):  # an earlier model may have spoiled its memory, so only a new process counts
                    return list(unpacked(self._ask(request, seconds)))
            if self._process is None:
                self._start()
            self._is_used = True
            return list(unpacked(self._ask(request, seconds)))

    def renew(self) -> None:
        """The next file is the first of its process. MNN survives some models only after it has run others."""
        with self._lock:
            if self._is_used:
                self.stop()

    def stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            process.kill()
            process.communicate()
            self._log.close()
            self._folder.cleanup()

    def _start(self) -> str:
        # Another interpreter must not find our packages.
        hidden = () if self._python == sys.executable else ("PYTHONPATH", "PYTHONHOME")
        environment = {name: value for name, value in os.environ.items() if name not in hidden} | _QUIET
        self._folder = tempfile.TemporaryDirectory(prefix="rewriter-")
        trail.note_temporary(self._folder.name)
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (it lives as long as the process)
        command = [self._python, "-c", _LAUNCH, str(Path(__file__).with_name("serve.py"))]
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self._log, cwd=self._folder.name, env=environment
            )
        except OSError as error:
            self._log.close()
            self._folder.cleanup()
            raise InputError(f"--runtime-python: {self._python} cannot be run: {error.strerror}") from None
        try:
            return str(self._ask(self._greeting, _SECONDS_TO_START))
        except CannotLoad as error:
            self.stop()
            raise NotInstalled(str(error)) from None

    def _ask(self, request: object, seconds: float) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        self._log.seek(0)  # the process shares this position
        self._log.truncate()
        late = threading.Event()

        def give_up() -> None:
            late.set()
            process.kill()

        watch = threading.Timer(seconds, give_up)
        watch.start()
        try:
            pickle.dump(request, process.stdin, 4)
            process.stdin.flush()
            succeeded, answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            process.kill()
            said, code = self._said(), process.wait()
            self.stop()
            if late.is_set():
                raise TooSlow(f"it gave no answer in {seconds:.0f} seconds") from None
            raise _Died(f"it crashed with exit code {code}. {said}".strip()) from None
        except BaseException:  # Ctrl-C: the answer would come to the next request
            self.stop()
            raise
        finally:
            watch.cancel()
        if not succeeded:
            raise CannotLoad(" ".join(f"{answer} {self._said()}".split())[:_QUOTED])
        return answer

    def _said(self) -> str:
        self._log.seek(0)
        text = re.sub(r"\x1b\[[0-9;]*m", "", self._log.read().decode(errors="replace"))
        return " ".join(text.split())[-_QUOTED // 2 :]


class _Died(CannotLoad):
    """The process ended without an answer."""
