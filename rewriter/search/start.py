"""Starts the target's runtime if it is there, and says which limits apply: its own answers, or its shipped table."""

import importlib.metadata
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
    runtime = _with_settings(_runtime_of(target), target, options)
    _require_features(runtime, target, options, will_run)
    if runtime is None and python:
        raise InputError(f"--runtime-python needs a target with a runtime, and {target.name} has none")
    if runtime and runtime.precision == "float16":
        target = replace(target, precision=runtime.precision)
    by_table = replace(target, limits=[*target.limits, *target.table])
    if options.no_fallback:
        by_table = replace(target, limits=[*by_table.limits, *target.on_the_cpu])
    if runtime is None or (runtime is RUNTIMES["onnxruntime"] and not python):  # the check itself runs that one
        return Started(by_table)
    if not will_run:
        return Started(by_table, runtime.name)
    if not python and not _is_installed(runtime):
        return _not_run(by_table, runtime.name, f"it is not installed{_how_to_install(target, runtime)}", options)
    try:
        worker = worker_for(runtime, python)
    except NotInstalled as error:
        where = f"--runtime-python: {python}" if python else "this interpreter"
        raise InputError(f"{where} cannot import {runtime.name}: {error}") from None
    name = _with_versions(runtime, worker)
    try:
        patience = _patience_with(worker)
    except NoDevice as error:
        return _not_run(by_table, name, f"it finds no device ({error})", options)
    except CannotLoad as error:
        how = " with these settings" if options.target_option else ""
        raise InputError(
            f"{name} cannot be used{how}, because it fails even on a model of two plain nodes: {error}"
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


def _with_settings(runtime: Runtime | None, target: Target, options: Options) -> Runtime | None:
    known = runtime.settings if runtime else {}
    for key in options.target_option:
        if key not in known:
            choices = ", ".join(f"{name} (by default {value})" for name, value in known.items()) or "none"
            raise InputError(f"--target-option: {target.name} has no setting {key}; it has {choices}")
    if runtime is None or not options.target_option:
        return runtime
    return replace(runtime, settings={**known, **{key: str(it) for key, it in options.target_option.items()}})


def _require_features(runtime: Runtime | None, target: Target, options: Options, will_run: bool) -> None:
    if options.converted and not (runtime and runtime.converted):
        raise InputError(f"--converted: the target {target.name} has no file of its own to keep; deploy the ONNX file")
    if options.no_fallback and not (runtime and runtime.fell_back):
        raise InputError(f"--no-fallback: the target {target.name} does not say which nodes it leaves to the CPU")
    if options.converted and not will_run:
        raise InputError("--converted keeps the file that was judged, so it needs an output file, and no --no-check")


def _not_run(by_table: Target, name: str, why: str, options: Options) -> Started:
    if options.converted:
        raise InputError(f"--converted needs {name}, but {why}")
    return Started(by_table, name, not_run_because=why)


def _is_installed(runtime: Runtime) -> bool:
    has_modules = all(importlib.util.find_spec(it.partition(".")[0]) for it in runtime.module.split())
    return has_modules and all(any(importlib.metadata.distributions(name=it)) for it in runtime.packages.split())


def _how_to_install(target: Target, runtime: Runtime) -> str:
    if runtime.packages:  # their pins clash with ours
        return f"; give {' and '.join(runtime.packages.split())} an environment, and pass --runtime-python"
    if isinstance(target.runtime, str):
        return f"; install the `{target.runtime}` extra, or pass --runtime-python"
    return ""


def _with_versions(runtime: Runtime, worker: Worker) -> str:
    (first, version), *others = zip((runtime.packages or runtime.module).split(), worker.versions)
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
