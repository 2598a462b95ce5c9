"""Reads what a converter prints. Several say only there what failed, and all bury their errors under progress bars."""

import ctypes
import os
import re
import sys
import tempfile


class Printed:
    """Inside `with`, all that Python and native code write is kept back. Afterwards it is `text`, without colours."""

    text = ""

    def __enter__(self) -> "Printed":
        self._file = tempfile.TemporaryFile()
        self._saved = {stream: os.dup(stream) for stream in (1, 2)}
        _flush()
        for stream in self._saved:
            os.dup2(self._file.fileno(), stream)
        return self

    def last_words(self, text: str) -> None:
        """What a refusal is to quote if the process dies before the end of the `with`."""
        os.ftruncate(self._saved[2], 0)
        os.pwrite(self._saved[2], text.encode(), 0)

    def __exit__(self, *failure: object) -> None:
        _flush()
        for stream, original in self._saved.items():
            os.dup2(original, stream)
            os.close(original)
        with self._file as file:
            file.seek(0)
            self.text = re.sub(r"\x1b\[[0-9;]*m", "", file.read().decode(errors="replace"))


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
