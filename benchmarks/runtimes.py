"""Models right in a runtime, alone and after us: `python benchmarks/runtimes.py FOLDER TARGET[=PYTHON]...`.

FOLDER is as for lowering.py. We get the inputs of `data_0.npz`, and never any outputs. Each file is then run in the
runtime on every `data_N.npz`. A runtime that only builds an engine has to build one, and ONNX Runtime gives the values.
A static target gets only `data_0.npz`, and one that computes in float16 may be off by 2% of an output's largest value.
"""

import argparse
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from lowering import agrees, read

import rewriter
from rewriter.authoring.registry import Registry
from rewriter.runtimes.adapters import RUNTIMES, narrows
from rewriter.runtimes.failures import CannotLoad
from rewriter.runtimes.worker import worker_for

SECONDS, HALF = 120, 0.02


def is_right(file, case, target, python, first_only=False):
    runtime, worker = RUNTIMES[target], worker_for(RUNTIMES[target], python)
    sets, first_only = sorted(case.glob("data_*.npz")), first_only or Registry().target(target).static
    try:
        worker.begin_session()
        worker.load(file, SECONDS)
        for data in sets[:1] if first_only else sets:
            model, feeds, wanted = read(case, data.name)
            results = worker.run(feeds, [it.name for it in model.graph.output], SECONDS)
            if not runtime.computes:
                return file.parent == case or is_right(file, case, "onnxruntime", None, first_only)
            if len(results) != len(wanted):
                return False
            is_narrow = narrows(runtime, worker.versions[0])
            if not all(is_close(got, want, case, runtime, is_narrow) for got, want in zip(results, wanted)):
                return False
    except CannotLoad:
        return False
    return True


def is_close(got, want, case, runtime, is_narrow):
    got = np.asarray(got)
    got = got.reshape(want.shape) if want.ndim < 2 and got.size == want.size else got
    if runtime.precision == "float16" and want.dtype.kind == "f" and got.shape == want.shape:
        peak = np.abs(want[np.isfinite(want)]).max(initial=0)
        return np.allclose(got, want, HALF, HALF * peak, equal_nan=True)
    return agrees(got.astype(want.dtype) if is_narrow else got, want, case)


def outcome(case, target, python, output):
    try:
        with warnings.catch_warnings(action="ignore"):
            rewriter.rewrite(case / "model.onnx", output, target=target, runtime_python=python, inputs=read(case)[1])
    except rewriter.RewriterError:
        return "refused"
    return "right" if is_right(output, case, target, python) else "WRONG"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="only every Nth case")
    options = parser.parse_args()
    cases = sorted(it.parent for it in options.folder.absolute().glob("*/case.json"))[:: options.every]
    print("| Runtime | Cases | Right alone | Right after rewriter | Refused | WRONG |\n|---|---|---|---|---|---|")
    for target, _, python in (it.partition("=") for it in options.targets):
        runtime, python = RUNTIMES[target], python or None
        alone = sum(is_right(case / "model.onnx", case, target, python) for case in cases)
        with tempfile.TemporaryDirectory() as folder:
            outcomes = {case.name: outcome(case, target, python, Path(folder, "out.onnx")) for case in cases}
        counts, name = Counter(outcomes.values()), f"{runtime.name} {worker_for(runtime, python).versions[0]}"
        print(
            f"| {name} | {len(cases)} | {alone} | {counts['right']} | {counts['refused']} | {counts['WRONG']} |",
            flush=True,
        )
        print(*(f"  {it}: {case}" for case, it in outcomes.items() if it != "right"), sep="\n", flush=True)


if __name__ == "__main__":
    main()
