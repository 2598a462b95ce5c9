"""Models right in a runtime, alone and after us: `python benchmarks/runtimes.py FOLDER TARGET[=PYTHON]...`.

FOLDER is as for lowering.py. We get the inputs of `data_0.npz`, and never any outputs. Each file is then run in the
runtime on every `data_N.npz`. A runtime that only builds an engine has to build one, and ONNX Runtime gives the values.
"""

import argparse
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from lowering import agrees, read

import rewriter
from rewriter.runtimes.adapters import RUNTIMES, narrows
from rewriter.runtimes.failures import CannotLoad
from rewriter.runtimes.worker import worker_for

SECONDS = 120


def is_right(file, case, runtime, python):
    worker = worker_for(runtime, python)
    worker.renew()
    for data in sorted(case.glob("data_*.npz")):
        model, feeds, wanted = read(case, data.name)
        try:
            results = worker.run(file, feeds, [it.name for it in model.graph.output], SECONDS)
        except CannotLoad:
            return False
        if not runtime.computes:
            return file.parent == case or is_right(file, case, RUNTIMES["onnxruntime"], None)
        for got, want in zip(map(np.asarray, results), wanted, strict=True):
            got = got.reshape(want.shape) if want.ndim < 2 and got.size == want.size else got
            if not agrees(got.astype(want.dtype) if narrows(runtime, worker.version) else got, want, case):
                return False
    return True


def outcome(case, target, python, output):
    try:
        with warnings.catch_warnings(action="ignore"):
            rewriter.rewrite(case / "model.onnx", output, target=target, runtime_python=python, inputs=read(case)[1])
    except rewriter.RewriterError:
        return "refused"
    return "right" if is_right(output, case, RUNTIMES[target], python) else "WRONG"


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
        alone = sum(is_right(case / "model.onnx", case, runtime, python) for case in cases)
        with tempfile.TemporaryDirectory() as folder:
            outcomes = {case.name: outcome(case, target, python, Path(folder, "out.onnx")) for case in cases}
        counts, name = Counter(outcomes.values()), f"{runtime.name} {worker_for(runtime, python).version}"
        print(
            f"| {name} | {len(cases)} | {alone} | {counts['right']} | {counts['refused']} | {counts['WRONG']} |",
            flush=True,
        )
        print(*(f"  {it}: {case}" for case, it in outcomes.items() if it != "right"), sep="\n", flush=True)


if __name__ == "__main__":
    main()
