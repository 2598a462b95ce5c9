"""What a run leaves for the process that supervises it: the call into ONNX Runtime that is under way, and its folders.

The two share this memory, so it survives a crash. Without a supervisor, nothing is recorded.
"""

import mmap
import os
import struct
from contextlib import suppress

_CALL = struct.Struct("q")
_BYTES = 2**20


class Trail:
    def __init__(self, fatal_call: int = 0) -> None:
        self.fatal_call = fatal_call  # the number of the call in which an earlier run crashed
        self._calls = 0
        self._memory = mmap.mmap(-1, _BYTES)
        self._memory.seek(_CALL.size)

    def enter(self) -> bool:
        """Counts a call, and returns whether it is the fatal one."""
        self._calls += 1
        _CALL.pack_into(self._memory, 0, self._calls)
        return self._calls == self.fatal_call

    def leave(self) -> None:
        _CALL.pack_into(self._memory, 0, 0)

    @property
    def call(self) -> int:
        """0 between calls."""
        return int(_CALL.unpack_from(self._memory)[0])

    def add(self, folder: str) -> None:
        with suppress(ValueError):  # the memory is full
            self._memory.write(os.fsencode(os.path.abspath(folder)) + b"\0")

    @property
    def folders(self) -> list[bytes]:
        return self._memory[_CALL.size :].partition(b"\0\0")[0].split(b"\0")


current: Trail | None = None


def note_temporary(folder: str) -> None:
    """The supervisor removes this folder if the run does not get to."""
    if current:
        current.add(folder)
