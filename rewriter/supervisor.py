"""Runs the command in a child process, so that a crash or a deaf kernel still ends with a message and an exit code.

Python can neither catch a crash in native code nor interrupt it. This process imports nothing heavy, and only waits.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from . import trail
from .errors import InputError

INTERRUPTED = 130
_SECONDS_TO_END = 0.7  # that an interrupted run gets before it is killed
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def interruptible() -> Iterator[None]:
    """The first signal to end raises KeyboardInterrupt. Later ones would only cut the cleaning up short."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _SIGNALS if in_main_thread}
    previous = {number: it for number, it in handlers.items() if it not in (None, signal.SIG_IGN)}  # as under nohup

    def interrupt(*_: object) -> None:
        for number in previous:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    try:
        for number in previous:
            signal.signal(number, interrupt)
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def supervised(work: Callable[[], int]) -> int:
    """The exit code of `work`. Raises KeyboardInterrupt, or InputError if it died.

    After a crash in ONNX Runtime the work is done once more. It then stops short of that call, and names the node.
    """
    if not hasattr(os, "fork"):
        return work()
    code = _in_a_child(work, first := trail.Trail())
    if code < 0 and code != -signal.SIGKILL and first.call:
        code = _in_a_child(work, trail.Trail(first.call))
    if code == -signal.SIGKILL:
        raise InputError(
            "the run was killed, most likely because the machine ran out of memory; "
            "pass smaller inputs with --shape, or --no-check"
        )
    if code < 0:
        where = "ONNX Runtime" if first.call else "a library"
        raise InputError(f"{where} crashed ({signal.strsignal(-code)}); pass other --inputs, or --no-check")
    return code


def _in_a_child(work: Callable[[], int], left: trail.Trail) -> int:
    child = multiprocessing.get_context("fork").Process(target=_as_the_child, args=(work, left))
    try:
        child.start()
        child.join()
    finally:
        if child.is_alive():
            child.terminate()
            child.join(_SECONDS_TO_END)
            child.kill()
            child.join()
        for folder in filter(None, left.folders):
            shutil.rmtree(folder, ignore_errors=True)
    assert child.exitcode is not None
    return child.exitcode


def _as_the_child(work: Callable[[], int], left: trail.Trail) -> NoReturn:
    trail.current = left
    threading.Thread(target=_follow_the_parent, daemon=True).start()
    try:
        sys.exit(work())
    except KeyboardInterrupt:
        os._exit(INTERRUPTED)  # without waiting for a kernel that still runs


def _follow_the_parent() -> None:
    """A command that was killed must not go on to write its output."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
