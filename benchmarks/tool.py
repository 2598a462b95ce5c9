"""The tool's own time and memory, as whole processes, beside its peers: `python benchmarks/tool.py [CASE...]`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "enet.onnx"
PEERS = {
    "load and save": "import onnx; onnx.save(onnx.load(source), output)",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(source))[0], output)",
    "imports alone": "import onnx, onnx_ir, onnxruntime",
}


def measure(arguments, repeats):
    """The best wall time in seconds, and the peak memory in MB."""
    results = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"failed: {arguments}")
        results.append((time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6))
    return min(results)


def compare(title, source, peers, runs=("--no-check", ""), repeats=3):
    output = (
        source.with_name("out.onnx") if source != EXAMPLE else Path(tempfile.gettempdir(), f"out{os.getpid()}.onnx")
    )
    prelude = f"source, output = {str(source)!r}, {str(output)!r}\n"
    found = {name: measure(["-c", prelude + PEERS[name]], repeats) for name in peers}
    for flags in runs:
        found[f"rewriter {flags}".strip()] = measure(["-m", "rewriter", source, output, *flags.split()], repeats)
    output.unlink()
    for name, (seconds, memory) in found.items():
        ratios = "; ".join(
            f"{seconds / found[it][0]:.2f}, {memory / found[it][1]:.2f} of {it}" for it in peers if name not in peers
        )
        print(f"| {title} | {name} | {seconds:.2f} | {memory:.0f} | {ratios} |", flush=True)


def made(folder, name, *arguments):
    """Made in another process, because a child's peak memory starts at its parent's."""
    path = folder / f"{name}.onnx"
    subprocess.run([sys.executable, Path(__file__).with_name("large_models.py"), name, path, *arguments], check=True)
    return path


def main(cases):
    print("| Input | Run | Seconds | MB | Ratio of time, of memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "example" in cases:
            compare("the README's example", EXAMPLE, ["imports alone"], [""], 7)
            print("| | rewriter --help | {:.2f} | {:.0f} | |".format(*measure(["-m", "rewriter", "--help"], 7)))
        if "vit" in cases:
            compare("ViT-B/16, 346 MB", made(folder, "vit"), ["load and save", "onnxsim"])
        for nodes in (10_000, 100_000) if "chain" in cases else ():
            compare(f"a chain of {nodes:,} nodes", made(folder, "chain", str(nodes)), ["onnxsim"], repeats=2)
        if "external" in cases:
            compare("2.7 GB of external weights", made(folder, "external"), [], repeats=1)


if __name__ == "__main__":
    main(sys.argv[1:] or ["example", "vit", "chain", "external"])
