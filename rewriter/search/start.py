"""Starts the target's runtime if it is there, and says which limits apply: its own answers, or its shipped table."""

import importlib.util
import os
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from ..graph.target import Runtime, Target
from ..options import Options
from ..runtimes.adapters import RUNTIMES
from ..runtimes.failures import CannotLoad, NoDevice, NotInstalled
from ..runtimes.kernels import OWN_OPERATORS
from ..runtimes.worker import Worker, worker_for
from .probes import tiny

_TRIVIAL = (("Relu", 13), ("Add", 11), ("Mul", 9), ("Sigmoid", 17))  # a runtime that works runs one of them
_SECONDS_FOR_A_TRIVIAL_MODEL, _USUAL_SECONDS = 120, 0.5

_patience: dict[tuple[Worker, bytes], float] = {}  # of each adapter that was seen to work


@dataclass(frozen=True)
class Started:
    target: Target
    name: str = ""  # of the runtime, with its version if it was started
    runtime: Runtime | None = None  # None if it will not be asked
    worker: Worker | None = None
    patience: float = 1.0  # how many times slower than usual it is here
    not_run_because: str = ""


def start(target: Target, options: Options, will_run: bool) -> Started:
    """`will_run` is false where nothing is to be run at all. Raises InputError for a runtime that cannot be used."""
    python = os.fspath(options.runtime_python) if options.runtime_python else None
    runtime = _runtime_of(target)
    if runtime is None and python:
        raise InputError(f"--runtime-python needs a target with a runtime, and {target.name} has none")
    by_table = replace(target, limits=[*target.limits, *target.table])
    if runtime is None or (runtime is RUNTIMES["onnxruntime"] and not python):  # the check itself runs that one
        return Started(by_table)
    if not will_run:
        return Started(by_table, runtime.name)
    if not python and not all(importlib.util.find_spec(it.partition(".")[0]) for it in runtime.module.split()):
        extra = f"; install the `{target.runtime}` extra, or pass --runtime-python" * isinstance(target.runtime, str)
        return Started(by_table, runtime.name, not_run_because=f"it is not installed{extra}")
    try:
        worker = worker_for(runtime, python)
    except NotInstalled as error:
        where = f"--runtime-python: {python}" if python else "this interpreter"
        raise InputError(f"{where} cannot import {runtime.name}: {error}") from None
    name = _with_versions(runtime, worker)
    try:
        patience = _patience_with(worker)
    except NoDevice as error:
        return Started(by_table, name, not_run_because=f"it finds no device ({error})")
    except CannotLoad as error:
        raise InputError(
            f"{name} cannot be used, because it fails even on a model of two plain nodes: {error}"
        ) from None
    # Many runtimes read some of ONNX Runtime's own operators, which stay until this one fails on them. A compiler that
    # computes nothing might read one as another operator, unseen.
    keeps = [*target.keeps, *OWN_OPERATORS] if runtime.computes and target.name != "onnx" else target.keeps
    asked = replace(target, keeps=keeps, caveat="" if target.table else target.caveat)
    return Started(asked, name, runtime, worker, patience)


def _runtime_of(target: Target) -> Runtime | None:
    if not isinstance(target.runtime, str):
        return target.runtime
    if target.runtime not in RUNTIMES:
        raise InputError(f"the target {target.name} names no known runtime; choose from {', '.join(RUNTIMES)}")
    return RUNTIMES[target.runtime]


def _with_versions(runtime: Runtime, worker: Worker) -> str:
    (first, version), *others = zip(runtime.module.split(), worker.versions)
    name = runtime.name if first == "numpy" else f"{runtime.name} {version}".strip()
    return name + "".join(f" with {module} {version}" for module, version in others if version)


def _patience_with(worker: Worker) -> float:
    """Runs a trivial model, and so tells a broken installation from a model's fault. Raises CannotLoad."""
    key, errors = (worker, worker.adapter), []
    for op_type, opset in _TRIVIAL if key not in _patience else ():
        probe = tiny(op_type, opset)
        with tempfile.TemporaryDirectory(prefix="rewriter-") as folder:
            (file := Path(folder, "trivial.onnx")).write_bytes(probe.content)
            try:
                worker.begin_session()
                started = time.monotonic()
                worker.load(file, _SECONDS_FOR_A_TRIVIAL_MODEL)
                worker.run(probe.feeds[0], probe.outputs, _SECONDS_FOR_A_TRIVIAL_MODEL)
            except CannotLoad as error:
                errors.append(error)
                continue
        _patience[key] = max(1, (time.monotonic() - started) / _USUAL_SECONDS)
        break
    if key not in _patience:
        raise errors[0]
    return _patience[key]
