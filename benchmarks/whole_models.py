"""Published models in a runtime, beside onnxsim and onnxslim: `python benchmarks/whole_models.py TARGET[=PYTHON]...`.

rewriter gets the target and the first of a model's two samples, and no other flag. A file is right if the runtime gives
ONNX Runtime's outputs for the original on both samples, within 0.2% of an output's largest value (2% in float16, 8%
for a quantised model). A file with fixed sizes gets only the first sample. For a target that needs fixed sizes, the
peers are given them too.

    right       the first command gave a right file
    as advised  it refused, and the command that it printed gave one
    unchecked   the file is right, but rewriter could not show all of that (exit 4)
    refused     it wrote nothing
    WRONG       it wrote a file that is not right

The seconds are the CPU time of the first command with the runtime's processes, whatever its outcome.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import onnxruntime
import published
from judging import Example, Judge, print_heading, print_row

SHARE, SHARE_IF_QUANTIZED = 0.002, 0.08
# Each takes the model, the output, and then shapes such as x:1,3,224,224.
PEERS = {"onnxsim": "--overwrite-input-shape", "onnxslim": "--input-shapes"}
OUTCOMES = ("right", "as advised", "unchecked", "refused", "WRONG")


@dataclass(frozen=True)
class Job:
    runs: dict  # whether the original and each peer's file is right
    outcome: str
    seconds: float


@functools.cache
def examples_of(model):
    session = onnxruntime.InferenceSession(model.path)
    share = SHARE_IF_QUANTIZED if model.is_quantized else SHARE
    return [Example(sample, session.run(None, sample), share) for sample in model.samples]


@functools.cache
def simplified(peer, model, is_static, folder):
    """The peer's file, or None if it fails."""
    output = folder / f"{model.name}-{peer}-{is_static}.onnx"
    command = [sys.executable, "-m", peer, model.path, output]
    if is_static:
        shapes = [f"{name}:{','.join(map(str, it.shape))}" for name, it in model.samples[0].items() if it.ndim]
        command += [PEERS[peer], *shapes]
    subprocess.run(command, capture_output=True)
    return output if output.exists() else None


def rewritten(model, judge, output, flags=()):
    """The command's exit code, its report and its CPU seconds."""
    report = output.with_suffix(".json")
    command = [sys.executable, Path(__file__).with_name("with_orphans.py"), sys.executable, "-m", "rewriter"]
    command += [model.path, output, "--target", judge.target, *flags]
    command += ["--inputs", model.sample_files[0], "--report", report]
    if judge.python:
        command += ["--runtime-python", judge.python]
    before = os.times()
    code = subprocess.run(command, capture_output=True).returncode
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return code, json.loads(report.read_bytes()), seconds


def as_advised(examples, flags):
    """The examples for a file whose inputs these flags changed."""
    types = dict(setting.split("=") for flag, setting in itertools.pairwise(flags) if flag == "--io-type")
    return [
        replace(it, inputs={name: x.astype(types.get(name, x.dtype)) for name, x in it.inputs.items()})
        for it in (examples[:1] if "--static" in flags else examples)
    ]


def job(model, judge, folder):
    examples = examples_of(model)
    if judge.is_static:
        examples = examples[:1]
    runs = {"alone": judge.runs(model.path, examples)}
    for peer in PEERS:
        file = simplified(peer, model, judge.is_static, folder)
        runs[peer] = file is not None and judge.is_right(file, examples)

    output = folder / "out.onnx"
    code, report, seconds = rewritten(model, judge, output)
    advice = report["retry"]
    if advice:
        code, report, _ = rewritten(model, judge, output, advice)
        examples = as_advised(examples, advice)
    if code not in (0, 4):
        outcome = "refused"
    elif not judge.is_right(output, examples):
        outcome = "WRONG"
    elif code == 4:
        outcome = "unchecked"
    else:
        outcome = "as advised" if advice else "right"
    return Job(runs, outcome, seconds)


def print_totals(title, jobs):
    runs = [sum(it.runs[name] for it in jobs) for name in ("alone", *PEERS)]
    counts, seconds = Counter(it.outcome for it in jobs), [it.seconds for it in jobs]
    times = f"{statistics.median(seconds):.0f}", f"{max(seconds):.0f}"
    print_row(title, len(jobs), *runs, *(counts[it] for it in OUTCOMES), *times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="+", metavar="TARGET[=PYTHON]")
    parser.add_argument("--models", type=lambda it: it.split(","), default=list(published.KINDS), metavar="A,B")
    arguments = parser.parse_args()
    models, jobs = [published.get(name) for name in arguments.models], {}
    print_heading("Runtime", "Model", "Alone", *PEERS, "rewriter", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        for judge in map(Judge, arguments.targets):
            for model in models:
                done = job(model, judge, Path(folder))
                jobs.setdefault(judge.name, []).append(done)
                others = ["right" if it else "fails" for it in done.runs.values()]
                print_row(judge.name, model.name, *others, done.outcome, f"{done.seconds:.0f}")
    print()
    outcomes = [it.capitalize() for it in OUTCOMES]
    print_heading("Runtime", "Models", "Alone", *PEERS, *outcomes, "Median, s", "Worst, s")
    for name, found in jobs.items():
        print_totals(name, found)
    everything = [it for found in jobs.values() for it in found]
    print_totals("All", everything)
    return int(any(it.outcome == "WRONG" for it in everything))


if __name__ == "__main__":
    sys.exit(main())
