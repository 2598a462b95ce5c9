"""Runs a saved model in OpenVINO or OpenCV, in a process of its own, so that a crash there stays there."""

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import limits
from .adapters import RUNTIMES
from .failures import CannotLoad


def is_installed(runtime: str) -> bool:
    return importlib.util.find_spec(RUNTIMES[runtime][1]) is not None


def run_elsewhere(
    runtime: str, model: Path, feeds: Sequence[Mapping[str, Any]], outputs: Sequence[str]
) -> list[list[Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        for turn, feed in enumerate(feeds):
            np.savez(Path(scratch, f"in{turn}"), np.array(list(feed), str), np.array(outputs), *feed.values())
        script = Path(__file__).with_name("adapters.py")
        command = [sys.executable, "-P", str(script), runtime, str(model), scratch, str(len(feeds))]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=limits.SECONDS_PER_RUN
            )
        except subprocess.TimeoutExpired:
            raise CannotLoad(f"it took more than {limits.SECONDS_PER_RUN:.0f} seconds, the limit") from None
        if done.returncode:
            said = Path(scratch, "error")
            raise CannotLoad(
                " ".join(said.read_text("utf-8").split())[-400:] if said.exists() else f"it crashed ({done.returncode})"
            )
        results = []
        for turn in range(len(feeds)):
            with np.load(Path(scratch, f"out{turn}.npz")) as archive:
                results.append([archive[name] for name in archive.files])
        return results
