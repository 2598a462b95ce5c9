"""The tool's own time and memory, as whole processes, beside its peers: `python benchmarks/tool.py [CASE...]`."""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).parents[1]
PEERS = {
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(source))[0], output)",
    "imports alone": "import onnx, onnx_ir, onnxruntime",
}


def measure(arguments):
    """The CPU time in seconds, and the peak memory in MB."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {arguments}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def compare(title, source, peers, runs=("--no-check", ""), rounds=5):
    """The contenders take turns, so that a busy moment hits them all."""
    output = source.with_name("out.onnx")
    prelude = f"source, output = {str(source)!r}, {str(output)!r}\n"
    commands = {name: ["-c", prelude + PEERS[name]] for name in peers}
    commands |= {f"rewriter {flags}".strip(): ["-m", "rewriter", source, output, *flags.split()] for flags in runs}
    turns = [{name: measure(command) for name, command in commands.items()} for _ in range(rounds)]
    found = {name: statistics.median_low(turn[name] for turn in turns) for name in commands}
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


def compile_project():
    """pip has compiled the peers, but does not compile an editable install."""
    for package in ("rewriter", "rules"):
        compileall.compile_dir(PROJECT / package, quiet=1)


def main(cases):
    compile_project()
    print("| Input | Run | Seconds | MB | Ratio of time, of memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "example" in cases:
            example = Path(shutil.copy(PROJECT / "examples" / "enet.onnx", folder))
            compare("the README's example", example, ["imports alone"], ["", "--help"], rounds=9)
        if "vit" in cases:
            compare("ViT-B/16, 346 MB", made(folder, "vit"), ["onnxsim"], rounds=3)
        if "chain" in cases:
            compare("a chain of 100,000 nodes", made(folder, "chain", "100000"), ["onnxsim"], rounds=1)
        if "activations" in cases:
            compare("values of 100 MB", made(folder, "activations"), [], ["", "--optimize"], rounds=1)
        if "external" in cases:
            compare("2.7 GB of external weights", made(folder, "external"), [], rounds=1)


if __name__ == "__main__":
    main(sys.argv[1:] or ["example", "vit", "chain", "activations", "external"])
