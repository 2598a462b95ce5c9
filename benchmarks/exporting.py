"""`rewriter.export` beside PyTorch's two exporters on tiny models: `python benchmarks/exporting.py [MODEL...]`.

Each export runs in a process of its own, at opset 17 and with dynamic axes. Its file is run in ONNX Runtime at the
example's sizes and at two others, on fresh inputs, and compared with the module.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from tiny_models import MODELS

OPSET = 17
PRELOADED = [
    "onnxruntime",
    "onnxscript",
    "torch._dynamo",
    "torchvision",
    "transformers.modeling_utils",
    "onnxscript.function_libs.torch_lib.ops",
]


def ours(module, inputs, axes, path):
    import rewriter

    names = [f"x{i}" for i in range(len(inputs))]
    return rewriter.export(module, inputs, path, dynamic_shapes=axes, input_names=names, opset=OPSET).report.notes


def default(module, inputs, axes, path):
    names = [f"x{i}" for i in range(len(inputs))]
    shapes = (tuple(axes),) if hasattr(module, "call") else axes  # `Picked.forward` has one starred parameter
    torch.onnx.export(module, inputs, path, dynamic_shapes=shapes, input_names=names, opset_version=OPSET)


def torchscript(module, inputs, axes, path):
    named = {f"x{i}": it for i, it in enumerate(axes)}
    torch.onnx.export(module, inputs, path, dynamo=False, dynamic_axes=named, input_names=[*named], opset_version=OPSET)


EXPORTERS = {it.__name__: it for it in (ours, default, torchscript)}


def judged(path, module, inputs):
    """`right`, `wrong` for other results, or `broken` for a file that does not load or stops with an error."""
    with torch.no_grad():
        want = module(*inputs)
    want = [it.numpy() for it in (want if isinstance(want, tuple) else [want])]
    try:
        session = onnxruntime.InferenceSession(path)
        got = session.run(None, {it.name: inputs[int(it.name[1:])].numpy() for it in session.get_inputs()})
    except Exception:  # the binding's own types share no base
        return "broken"
    agree = (a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-3 * np.abs(b).max(initial=0)) for a, b in zip(got, want))
    return "right" if len(got) == len(want) and all(agree) else "wrong"


def measure(name, exporter):
    """The time is the CPU time of the call alone, with what it imports beyond `PRELOADED`."""
    torch.manual_seed(0)
    module, inputs, axes, sizes = MODELS[name]()
    example = inputs(*sizes[0])
    with tempfile.TemporaryDirectory() as folder:
        path, start = str(Path(folder, "model.onnx")), time.process_time()
        try:
            notes = EXPORTERS[exporter](module.eval(), example, axes, path)
        except Exception as error:
            return {"outcome": "refused", "seconds": time.process_time() - start, "notes": [str(error)[:3000]]}
        seconds, outcomes = time.process_time() - start, {judged(path, module, inputs(*it)) for it in sizes}
    outcome = next(it for it in ("wrong", "broken", "right") if it in outcomes)
    return {"outcome": outcome, "seconds": seconds, "notes": notes or []}


def send_measure(pipe, name, exporter):
    with open(os.devnull, "w") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())
    pipe.send(measure(name, exporter))


def in_a_process(name, exporter, limit):
    """Forked from one that has imported the libraries, which would otherwise take longer than most exports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=send_measure, args=(sender, name, exporter))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(limit) else {"outcome": "too slow", "seconds": limit, "notes": []}
    except EOFError:
        return {"outcome": "crashed", "seconds": 0, "notes": []}
    finally:
        process.kill()
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=list(EXPORTERS))
    parser.add_argument("--limit", type=float, default=600, help="seconds for one export")
    parser.add_argument("--notes", action="store_true", help="print our notes and refusals")
    given = parser.parse_args()
    if unknown := set(given.models) - MODELS.keys():
        parser.error(f"no such model: {', '.join(unknown)}")
    print(f"| Model | {' | '.join(given.exporters)} |\n|---|{'---|' * len(given.exporters)}")
    rows = []
    for name in given.models or MODELS:
        rows.append(row := {exporter: in_a_process(name, exporter, given.limit) for exporter in given.exporters})
        cells = (f"{it['outcome']}, {it['seconds']:.1f} s" for it in row.values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if given.notes and "ours" in row:
            print(*(f"    {it}" for it in row["ours"]["notes"]), sep="\n", flush=True)
    for exporter in given.exporters:
        print(f"{exporter}: {dict(Counter(row[exporter]['outcome'] for row in rows))}")
    both = [row for row in rows if all(row.get(it, {}).get("outcome") == "right" for it in ("ours", "default"))]
    if ratios := [row["ours"]["seconds"] / row["default"]["seconds"] for row in both]:
        total = sum(row["ours"]["seconds"] for row in both) / sum(row["default"]["seconds"] for row in both)
        print(f"ours / default: {total:.2f} in all, median {statistics.median(ratios):.2f}, most {max(ratios):.2f}")
    return int(any(row["ours"]["outcome"] != "right" for row in rows if "ours" in row))


if __name__ == "__main__":
    sys.exit(main())
