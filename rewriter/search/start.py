"""Starts the target's runtime if it is there, and says which limits apply: its own answers, or its shipped table."""

import importlib.util
import os
from dataclasses import dataclass, replace

from ..errors import InputError
from ..graph.target import Runtime, Target
from ..options import Options
from ..runtimes.adapters import RUNTIMES
from ..runtimes.failures import NotInstalled
from ..runtimes.kernels import OWN_OPERATORS
from ..runtimes.worker import Worker, worker_for
from .answer import Answer


@dataclass(frozen=True)
class Started:
    target: Target
    runtime: Runtime | None = None
    worker: Worker | None = None
    answer: Answer | None = None  # if the runtime will not be asked


def start(target: Target, options: Options, will_run: bool) -> Started:
    """`will_run` is false where nothing is to be run at all."""
    python = options.runtime_python and os.fspath(options.runtime_python)
    if isinstance(target.runtime, str) and target.runtime not in RUNTIMES:
        raise InputError(f"the target {target.name} names no known runtime; choose from {', '.join(RUNTIMES)}")
    runtime = RUNTIMES[target.runtime] if isinstance(target.runtime, str) else target.runtime
    if runtime is None and python:
        raise InputError(f"--runtime-python needs a target with a runtime, and {target.name} has none")
    by_table = replace(target, limits=[*target.limits, *target.table])
    if runtime is None or (runtime is RUNTIMES["onnxruntime"] and not python):  # the check itself runs that one
        return Started(by_table)
    if not will_run:
        return Started(by_table, answer=Answer(runtime.name))
    try:
        if not python and importlib.util.find_spec(runtime.module.partition(".")[0]) is None:
            raise NotInstalled
        worker = worker_for(runtime, python or None)
    except NotInstalled as error:
        if python:
            raise InputError(f"--runtime-python: {python} cannot import {runtime.name}: {error}") from None
        extra = f"; install the `{target.runtime}` extra, or pass --runtime-python" * isinstance(target.runtime, str)
        why = f"it fails to start ({error})" if error.args else f"it is not installed{extra}"
        return Started(by_table, answer=Answer(runtime.name, why))
    # Many runtimes read some of ONNX Runtime's own operators. They stay until this one fails on them.
    keeps = [*target.keeps, *OWN_OPERATORS] if target.name != "onnx" else target.keeps
    return Started(replace(target, keeps=keeps, caveat="" if target.table else target.caveat), runtime, worker)
