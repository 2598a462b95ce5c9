"""What a lower opset costs, and how often it is right: `python benchmarks/lowering.py speed|score FOLDER`.

FOLDER has a folder for each case, with `model.onnx`, `case.json` (`rtol`, `atol`) and `data_0.npz`, whose keys are
`in:<name>` and `out:<position>`. `speed` times the lowered model beside the original in ONNX Runtime. `score` counts
the cases that we and `onnx.version_converter` bring to the opset as a valid model with the right outputs.
"""

import argparse
import json
import statistics
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import rewriter

ROUNDS, SECONDS_PER_ROUND = 15, 0.02


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def read(case, name="data_0.npz"):
    data = dict(np.load(case / name))
    feeds = {key.removeprefix("in:"): array for key, array in data.items() if key.startswith("in:")}
    return onnx.load(case / "model.onnx"), feeds, [data[f"out:{i}"] for i in range(len(data) - len(feeds))]


def cpu_seconds(runner, feeds, repeats):
    start = time.process_time()
    for _ in range(repeats):
        runner.run(None, feeds)
    return (time.process_time() - start) / repeats


def speed(cases, opset):
    ratios = []
    for case in cases:
        model, feeds, _ = read(case)
        runners = [session(model), session(rewriter.rewrite(model, opset=opset, no_check=True).model)]
        try:
            repeats = int(SECONDS_PER_ROUND / max(cpu_seconds(it, feeds, 2) for it in runners)) + 1
        except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument:
            print(f"{case.name:28} ONNX Runtime does not run the original")
            continue
        rounds = [[cpu_seconds(it, feeds, repeats) for it in runners] for _ in range(ROUNDS)]  # they take turns
        ratios.append(statistics.median(after / before for before, after in rounds))
        print(f"{case.name:28} {min(before for before, _ in rounds) * 1e3:8.3f} ms  {ratios[-1]:.2f}x")
    print(f"geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}x")


def agrees(got, want, case):
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    tolerance, is_float = json.loads((case / "case.json").read_text()), want.dtype.kind == "f"
    return np.allclose(got, want, tolerance["rtol"], tolerance["atol"], True) if is_float else (got == want).all()


def outcome(convert, case, opset):
    model, feeds, wanted = read(case)
    try:
        lowered = convert(model, feeds, opset)
        onnx.checker.check_model(lowered, full_check=True)
        results = session(lowered).run(None, feeds)
    except Exception:  # the converter, the checker and the runtime each raise their own
        return "refused or invalid"

    return "right" if all(agrees(*pair, case) for pair in zip(results, wanted)) else "wrong"


CONVERTERS = {
    "rewriter": lambda model, feeds, opset: rewriter.rewrite(model, opset=opset, inputs=feeds).model,
    "onnx.version_converter": lambda model, feeds, opset: onnx.version_converter.convert_version(model, opset),
}


def score(cases, opset):
    for name, convert in CONVERTERS.items():
        counts = Counter(outcome(convert, case, opset) for case in cases)
        print(f"{name:24} {counts['right'] / len(cases):.1%} of {len(cases)} right; {dict(counts)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--opset", type=int, default=13)
    flags = parser.parse_args()
    warnings.simplefilter("ignore", rewriter.UncheckedWarning)
    found = sorted(file.parent for file in flags.folder.glob("*/model.onnx"))
    (speed if flags.measure == "speed" else score)(found, flags.opset)
