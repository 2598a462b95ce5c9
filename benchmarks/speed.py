"""`--optimize` and `--tune` beside onnxslim and onnxsim: `python benchmarks/speed.py [TARGET[=PYTHON]...]`.

For each published model and runtime, all five files are held in one process on one core, and take turns. A time is the
median CPU time of a run on the model's first sample. A gain is the time of the fastest right peer over ours, so above
1 ours is faster. The original counts as a peer. Where no peer is right with dynamic sizes, all five get the first
sample's; where none is right even then, the row shows our times alone and counts in no mean.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import onnx
import published
from judging import SECONDS, Judge, print_heading, print_row
from whole_models import PEERS, examples_of, rewritten, simplified

from rewriter.runtimes.adapters import RUNTIMES
from rewriter.runtimes.worker import worker_for

TARGETS = ["onnxruntime", "openvino", "opencv", "tract", "mnn"]
MODELS = ["minilm", "minilm_int8", "magika", "resnet18", "yolo", "ocr_cls", "ocr_det", "ocr_rec", "piper", "plcmos"]
FEWEST_ROUNDS, ROUNDS_SECONDS = 11, 2.0


def milliseconds(files, judge, feed):
    """By name. Each round starts with another file."""
    worker, names = worker_for(RUNTIMES[judge.target], judge.python), list(files)
    worker.begin_session(one_core=True)
    for key, file in enumerate(files.values()):
        worker.load(file, SECONDS)
        worker.hold(key, feed, [it.name for it in onnx.load(file, load_external_data=False).graph.output], SECONDS)
    times, end = {name: [] for name in names}, time.monotonic() + ROUNDS_SECONDS
    while (rounds := len(times[names[0]])) < FEWEST_ROUNDS or time.monotonic() < end:
        for step in range(len(names)):
            key = (rounds + step) % len(names)
            times[names[key]].append(worker.time(key, 1, SECONDS)[0])
    worker.end_session()
    return {name: 1000 * statistics.median(found) for name, found in times.items()}


def right_peers(model, judge, is_static, folder):
    examples = examples_of(model)[: 1 if is_static else None]
    files = {"original": model.path} | {peer: simplified(peer, model, is_static, folder) for peer in PEERS}
    return {name: file for name, file in files.items() if file and judge.runs(file, examples)}


def compare(model, judge, runs, folder):
    """Prints a row, and returns the gain of each of our runs. One that gave no right file has the gain 0."""
    is_static = False
    if not (peers := right_peers(model, judge, False, folder)):
        peers = right_peers(model, judge, True, folder)
        is_static = bool(peers)
    ours, forms, examples = {}, [], examples_of(model)[: 1 if is_static else None]
    for name, flags in runs.items():
        output = folder / f"{name.lstrip('-')}.onnx"
        code, report, _ = rewritten(model, judge, output, [*flags, *["--static"] * is_static])
        if code == 0 and judge.runs(output, examples):
            ours[name] = output
            forms += [it["form"] for it in (report["tuning"] or {}).get("chosen", [])]
        elif code == 0:
            raise SystemExit(f"{name} gave a wrong file for {model.name} in {judge.name}")
    times = milliseconds(peers | ours, judge, model.samples[0]) if peers or ours else {}
    fastest = min(peers, key=times.get, default=None)
    gains = {name: times[fastest] / times[name] if name in ours else 0 for name in runs} if fastest else {}
    cells = []
    for name in runs:
        if name not in ours:
            cells.append("refused")
        else:
            cells.append(f"{gains[name]:.2f}" if gains else f"{times[name]:.3g} ms")
    peer = f"{fastest}, {times[fastest]:.3g} ms" if fastest else "none is right"
    print_row(judge.name, model.name + ", static" * is_static, peer, *cells, ", ".join(forms))
    return gains


def print_means(name, gains):
    """`gains` go by the runtime and the model."""
    timed = {pair: gain for pair, gain in gains.items() if gain}
    by_model = {model: [gain for (_, it), gain in timed.items() if it == model] for _, model in timed}
    best = max(by_model, key=lambda it: statistics.geometric_mean(by_model[it]))
    others = [gain for (_, model), gain in timed.items() if model != best] or by_model[best]
    mean, without = (statistics.geometric_mean(it) for it in (timed.values(), others))
    print(
        f"{name}: geometric mean {mean:.2f} over {len(timed)} pairs, {without:.2f} without {best}; "
        f"worst {min(timed.values()):.2f}; refused in {len(gains) - len(timed)} where a peer is right"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", default=TARGETS, metavar="TARGET[=PYTHON]")
    parser.add_argument("--models", type=lambda it: it.split(","), default=MODELS, metavar="A,B")
    parser.add_argument("--only", choices=["optimize", "tune"], help="leave out our other flag")
    parser.add_argument("--tune-seconds", help="the budget of each --tune")
    arguments = parser.parse_args()
    budget = ["--tune-seconds", arguments.tune_seconds] if arguments.tune_seconds else []
    runs = {"--optimize": ["--optimize"], "--tune": ["--tune", *budget]}
    runs = {name: flags for name, flags in runs.items() if arguments.only in (None, name.lstrip("-"))}
    print_heading("Runtime", "Model", "Fastest right peer", *runs, "Forms")
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for model in map(published.get, arguments.models):
            for judge in map(Judge, arguments.targets):
                found[judge.name, model.name] = compare(model, judge, runs, Path(folder))
    print()
    for name in runs:
        if any(gains.get(name) for gains in found.values()):
            print_means(name, {pair: gains[name] for pair, gains in found.items() if gains})


if __name__ == "__main__":
    main()
