"""Latency of whole models beside another exporter's: `python benchmarks/architectures.py FOLDER PEERS [NAME...]`.

FOLDER is as for lowering.py. PEERS has a `<case>.onnx` for the same module from torch's default exporter. Both run on
the case's first inputs.
"""

import statistics
import sys
from pathlib import Path

from lowering import read
from optimize import latencies

import rewriter

SETTINGS = {"No flags": {}, "`--optimize --opset 20`": {"optimize": True, "opset": 20}}


def compare(case, peer):
    model, feeds, _ = read(case)
    ours = [rewriter.rewrite(model, no_check=True, **it).model.SerializeToString() for it in SETTINGS.values()]
    theirs, *times = latencies([(it, feeds) for it in (peer, *ours)])
    ratios = [it / theirs for it in times]
    print(f"| {case.name} | {theirs:.3f} | {' | '.join(f'{it:.2f}' for it in ratios)} |", flush=True)
    return ratios


def main(folder, peers, *names):
    print(f"| Model | Default exporter, ms | {' | '.join(SETTINGS)} |\n|---|---|---|---|")
    files = [it for it in sorted(Path(peers).glob("*.onnx")) if not names or it.stem in names]
    rows = [compare(Path(folder, it.stem), it) for it in files]
    for title, ratios in zip(SETTINGS, zip(*rows)):
        print(f"{title}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
