"""Runs files in a runtime, in a process of its own. A crash or a hang there is an answer like any other."""

import atexit
import errno
import functools
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from .. import trail
from ..errors import InputError
from ..graph.target import Runtime
from ..record import Converted
from .failures import CannotLoad, Crashed, NoDevice, NotInstalled, Stalled, TooSlow
from .serve import FORKS, packed, unpacked
from .shipping import folders_of, pickled

_SECONDS_TO_START = 120.0
_QUOTED = 4000  # characters of what a runtime says
# NumPy's threads would make a fork unsafe.
_SETTINGS = {"ORT_DISABLE_TELEMETRY": "1", "RUST_BACKTRACE": "0", "OPENBLAS_NUM_THREADS": "1"}
# The script's folder holds a file named onnxruntime.py, so the script is run without it on the path.
_LAUNCH = "import runpy, sys; sys.path[:] = filter(None, sys.path); runpy.run_path(sys.argv[1], run_name='__main__')"

_workers: dict[tuple[Any, ...], "Worker"] = {}  # each thread has its own


def worker_for(runtime: Runtime, python: str | None) -> "Worker":
    """Raises NotInstalled. The interpreter that has imported a runtime is kept from one model to the next."""
    program = os.path.abspath(shutil.which(python) or python) if python else sys.executable
    load = functools.partial(runtime.load, **runtime.settings) if runtime.load else None
    functions = runtime.run, load, runtime.fell_back, runtime.converted
    folders = folders_of(functions)
    for ended in [key for key in _workers if not key[0].is_alive()]:
        _workers.pop(ended).stop()
    key = threading.current_thread(), program, runtime.module, runtime.packages, *folders
    if key not in _workers:
        _workers[key] = Worker(program, runtime.module.split(), runtime.packages.split(), folders)
    _workers[key].use(functions)
    return _workers[key]


@atexit.register
def stop_workers() -> None:
    for worker in _workers.values():
        worker.stop()


class Worker:
    """A session is one process of the runtime. Each method raises CannotLoad with the runtime's own words."""

    def __init__(self, python: str, modules: Sequence[str], packages: Sequence[str], folders: Sequence[str]) -> None:
        self._python, self._modules, self._folders = python, list(modules), list(folders)
        self._packages = list(packages)
        self._process: subprocess.Popen[bytes] | None = None
        self._in_session, self.adapter = False, b""
        self.sessions = 0  # how many have begun
        self.versions, self._python_version, may_fork = self._start()
        if not may_fork:  # the import has started threads, so each session imports for itself
            self.stop()
            self._modules = []

    def use(self, functions: Sequence[Any]) -> None:
        self.end_session()
        self.adapter = pickled(functions, self._python_version)

    @property
    def in_session(self) -> bool:
        return self._in_session

    def begin_session(self, scramble: bool = False, one_core: bool = False) -> None:
        """A fresh process. With `scramble`, memory that the runtime never wrote holds other bytes than usual."""
        self.end_session()
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._start()
        self._in_session = True
        self.sessions += 1
        self._ask(("begin", self.adapter, scramble, one_core), _SECONDS_TO_START)

    def end_session(self) -> None:
        if self._in_session and FORKS:
            with suppress(CannotLoad):
                self._ask(("end",), _SECONDS_TO_START)
        elif self._in_session:
            self.stop()

    def load(self, file: Path, seconds: float) -> None:
        self._ask(("load", str(file)), seconds)

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str], seconds: float) -> list[Any]:
        request = "run", {name: packed(value) for name, value in feed.items()}, list(outputs)
        return list(unpacked(self._ask(request, seconds)))

    def hold(self, key: int, feed: Mapping[str, Any], outputs: Sequence[str], seconds: float) -> None:
        """Keeps the model that was loaded last, with these inputs, for `time`."""
        self._ask(("hold", key, {name: packed(value) for name, value in feed.items()}, list(outputs)), seconds)

    def release(self, key: int) -> None:
        self._ask(("release", key), _SECONDS_TO_START)

    def time(self, key: int, count: int, seconds: float) -> tuple[float, float]:
        """The seconds that one of `count` runs takes: of the processor, and on the wall."""
        processor, wall = self._ask(("time", key, count), seconds)
        return processor, wall

    def fell_back(self, seconds: float) -> list[str]:
        return list(self._ask(("fell_back",), seconds))

    def converted(self, folder: Path, seconds: float) -> Converted:
        """Copies the files that the loaded model was converted to into `folder`."""
        found = self._ask(("converted",), seconds)
        folder.mkdir(exist_ok=True)
        files = [shutil.copy(Path(self._folder, file), folder) for file in found["files"]]
        return Converted(list(map(str, files)), found["inputs"], found["outputs"])

    def stop(self) -> None:
        self._in_session = False
        if (process := self._process) is not None:
            self._process = None
            _kill_with_children(process)
            for pipe in filter(None, (process.stdin, process.stdout, self._log)):
                with suppress(OSError):
                    pipe.close()
            process.wait()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self) -> Any:
        # Another interpreter must not find our packages.
        hidden = () if self._python == sys.executable else ("PYTHONPATH", "PYTHONHOME")
        environment = {name: value for name, value in os.environ.items() if name not in hidden} | _SETTINGS
        self._folder = tempfile.mkdtemp(prefix="rewriter-")
        trail.note_temporary(self._folder)
        environment["TMPDIR"] = self._folder  # so that a converter that crashes leaves nothing behind
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (it lives as long as the process)
        try:
            self._process = subprocess.Popen(
                [self._python, "-c", _LAUNCH, str(Path(__file__).with_name("serve.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                cwd=self._folder,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            os.rmdir(self._folder)
            raise InputError(f"--runtime-python: {self._python} cannot be run: {error.strerror}") from None
        try:
            return self._ask((self._modules, self._packages, cloudpickle.__file__, self._folders), _SECONDS_TO_START)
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
            _kill_with_children(process)

        watch = threading.Timer(seconds, give_up)
        watch.start()
        try:
            pickle.dump(request, process.stdin, 4)
            process.stdin.flush()
            status, content = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            said = self._said()
            self.stop()
            if late.is_set():
                raise TooSlow("it gave no answer in the time that it was allowed") from None
            raise Crashed(f"{Crashed.WORDS} {process.returncode}. {said}".strip()) from None
        except BaseException:  # Ctrl-C: the reply would come to the next request
            self.stop()
            raise
        finally:
            watch.cancel()
        if status == "ended":
            self._in_session = False
            if content == -signal.SIGVTALRM:
                raise Stalled(self._said() or "it hangs")
            raise Crashed(f"{Crashed.WORDS} {content}. {self._said()}".strip())
        if status == "failed":
            words, number = content
            failure = NoDevice if number == errno.ENODEV else CannotLoad
            raise failure(" ".join(f"{words} {self._said()}".split())[:_QUOTED])
        return content

    def _said(self) -> str:
        self._log.seek(0)
        text = re.sub(r"\x1b\[[0-9;]*m", "", self._log.read().decode(errors="replace"))
        return " ".join(text.split())[-_QUOTED // 2 :]


def _kill_with_children(process: subprocess.Popen[bytes]) -> None:
    if os.name != "posix":
        process.kill()
        return
    with suppress(ProcessLookupError, PermissionError):  # they have all ended
        os.killpg(process.pid, signal.SIGKILL)
