"""Shows that long work goes on: one line that changes on a terminal, plain lines anywhere else."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from ..options import Progress

_QUIET_SECONDS = 2.0


@contextmanager
def progress_on(stream: TextIO) -> Iterator[Progress]:
    live = stream.isatty()
    interval = 0.1 if live else 10.0
    start = time.monotonic()
    shown_at: dict[str, float] = {}  # a search passes through the same stages many times

    def write(text: str) -> None:
        with suppress(OSError):  # a full log or a closed terminal is no reason to stop
            print(text, end="", file=stream, flush=True)

    def show(stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if (not live and now - start < _QUIET_SECONDS) or now - shown_at.get(stage, -math.inf) < interval:
            return
        shown_at[stage] = now
        line = f"{stage}: {done * 100 // total}% of {total} nodes" if total > 1 else f"{stage}..."
        write(f"\r\x1b[K{line}" if live else f"{line}\n")

    try:
        yield show
    finally:
        if live and shown_at:
            write("\r\x1b[K")
