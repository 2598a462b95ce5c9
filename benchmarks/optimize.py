"""`--optimize` beside onnxslim and onnxsim, on published models: `python benchmarks/optimize.py [MODEL...]`.

It prints the nodes that each leaves and the CPU time of each process, of which only ours includes a check, and our
result's latency in ONNX Runtime beside the original's. Constant nodes are not counted.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import onnx
import onnxruntime
import published
from tool import compile_project, measure

PEERS = {
    "onnxslim": "import onnxslim; result = onnxslim.slim(model)",
    "onnxsim": "import onnxsim; result = onnxsim.simplify(model)[0]",
}
MODELS = ["ocr_cls", "ocr_det", "magika", "yolo", "minilm", "minilm_int8", "piper"]
LEAST_ROUNDS, SECONDS = 5, 1


def count_nodes(graph):
    inner = (it.g for node in graph.node for it in node.attribute if it.HasField("g"))
    return sum(node.op_type != "Constant" for node in graph.node) + sum(map(count_nodes, inner))


def nodes_in(path):
    return count_nodes(onnx.load(path, load_external_data=False).graph)


def latencies(runs):
    """The median CPU time of each `(model, feeds)` on one thread, in milliseconds. They take turns."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    sessions = [onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]) for model, _ in runs]
    times, end = [[] for _ in runs], time.process_time() + SECONDS
    while len(times[0]) <= LEAST_ROUNDS or time.process_time() < end:
        for session, (_, feeds), found in zip(sessions, runs, times):
            start = time.thread_time()
            session.run(None, feeds)
            found.append(time.thread_time() - start)
    return [1000 * statistics.median(found[1:]) for found in times]


def compare(model, folder):
    """Prints a row, and returns our ratios of nodes, of CPU time and of latency."""
    source = str(model.path)
    output, nodes, seconds = folder / "out.onnx", {}, {}
    for name, code in PEERS.items():
        script = f"import onnx; model = onnx.load({source!r}); {code}; onnx.save(result, {str(output)!r})"
        seconds[name], nodes[name] = measure(["-c", script])[0], nodes_in(output)
    ours = measure(["-m", "rewriter", source, output, "--optimize", "--inputs", model.sample_files[0]])[0]
    before, after = latencies([(it, model.samples[0]) for it in (source, output)])
    cells = [model.name, nodes_in(source), *nodes.values(), nodes_in(output)]
    cells += [*(f"{it:.1f}" for it in (*seconds.values(), ours)), f"{after / before:.2f}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return nodes_in(output) / min(nodes.values()), ours / seconds["onnxslim"], after / before


def main(names):
    compile_project()
    print("| Model | Nodes | onnxslim | onnxsim | Ours | onnxslim, s | onnxsim, s | Ours, s | Latency / original |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(published.get(name), Path(folder)) for name in names]
    for title, ratios in zip(("nodes / the better peer's", "CPU time / onnxslim's", "latency / original"), zip(*rows)):
        print(f"{title}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
