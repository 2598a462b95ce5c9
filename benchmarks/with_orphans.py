"""Runs a command, and waits for all that it started: `python benchmarks/with_orphans.py COMMAND...`. Linux only.

A process's CPU time counts for its parent only once that has waited for it. rewriter leaves a runtime's process to end
by itself, so without this a caller would see next to none of the runtime's time.
"""

import contextlib
import ctypes
import os
import subprocess
import sys

PR_SET_CHILD_SUBREAPER = 36

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    code = subprocess.run(sys.argv[1:]).returncode
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    sys.exit(code)
