"""Size and latency of quantised models, before and after: `python benchmarks/quantized.py [NAME ...]`.

Needs `pip install torch torchvision onnxruntime-genai transformers`.
Downloads SmolLM2-135M, MiniLM and Kokoro (0.5 GB) from Hugging Face, and quantises with ONNX Runtime's own tools.
Fails unless every run exits with 0 and SmolLM2 generates the original's tokens. Times are CPU time on one thread, the
best of several turns in which the original and the result alternate.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from transformers import AutoTokenizer

SMOLLM, KOKORO = "HuggingFaceTB/SmolLM2-135M-Instruct", "onnx-community/Kokoro-82M-v1.0-ONNX"
MINILM = "Xenova/all-MiniLM-L6-v2"
PROMPT, TOKENS = "The capital of France is", 20
SECONDS_PER_ROW = 4
RANDOM = np.random.default_rng(0)


def session(path, accuracy_level=1, saved_as=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", str(accuracy_level))
    if saved_as:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(saved_as)
    return onnxruntime.InferenceSession(path, options)


def size_of(path):
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


def rewritten(path, *flags):
    result = path.with_name("standard.onnx")
    done = subprocess.run([sys.executable, "-m", "rewriter", path, result, *flags], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return result


def print_row(name, paths, sessions, feeds):
    best, end = [float("inf")] * 2, time.process_time() + SECONDS_PER_ROW
    for turn in range(1000):
        for i, runner in enumerate(sessions):
            start = time.process_time()
            runner.run(None, feeds)
            best[i] = min(best[i], time.process_time() - start)
        if turn >= 3 and time.process_time() > end:
            break
    before, after = map(size_of, paths)
    cells = f"{before / 1e6:.1f} MB", f"{after / before:.2f}", f"{best[0] * 1e3:.1f} ms", f"{best[1] / best[0]:.2f}"
    print("|", " | ".join((name, *cells)), "|", flush=True)


def compare(name, path, feeds):
    paths = path, rewritten(path)
    print_row(name, paths, list(map(session, paths)), feeds)


def generate(runner, ids):
    """The greedy tokens, and the inputs of the last step."""
    names = [it.name for it in runner.get_inputs() if it.name.startswith("past")]
    cache, tokens, new = [np.zeros((1, 3, 0, 64), np.float32)] * len(names), [], ids
    for _ in range(TOKENS):
        feeds = {"input_ids": np.array([new]), "attention_mask": np.ones((1, len(ids) + len(tokens)), np.int64)}
        feeds |= dict(zip(names, cache))
        logits, *cache = runner.run(["logits", *(name.replace("past_key_values", "present") for name in names)], feeds)
        new = [int(logits[0, -1].argmax())]
        tokens += new
    return tokens, feeds


def smollm(folder):
    checkpoint = folder / "checkpoint"
    checkpoint.mkdir()
    for name in (
        "model.safetensors",
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ):
        (checkpoint / name).symlink_to(hf_hub_download(SMOLLM, name))
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu", "-i", checkpoint]
    places = ["-o", folder, "-c", checkpoint / "cache", "--extra_options", "hf_token=false"]
    subprocess.run([*builder, *places], check=True, capture_output=True)
    paths = folder / "model.onnx", rewritten(folder / "model.onnx")

    model = onnx.load(paths[0], load_external_data=False)
    for node in model.graph.node:
        for attribute in [it for it in node.attribute if it.name == "accuracy_level"]:
            node.attribute.remove(attribute)
    onnx.save(model, folder / "unset.onnx")
    exact = session(folder / "unset.onnx"), session(paths[1])
    ids = AutoTokenizer.from_pretrained(checkpoint).encode(PROMPT)
    (theirs, step), (ours, _) = (generate(runner, ids) for runner in exact)
    if ours != theirs:
        sys.exit(f"SmolLM2 generates {ours}, and the original {theirs}")
    print_row("SmolLM2-135M in 4 bits, a step in float32", paths, exact, step)
    print_row("the same with `accuracy_level=4`", paths, [session(path, 4) for path in paths], step)


def minilm(folder):
    session(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), saved_as=folder / "model.onnx")
    ids = RANDOM.integers(1000, 20000, (4, 24))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    compare("MiniLM in dynamic int8, saved by a session", folder / "model.onnx", feeds)


def kokoro(folder):
    (folder / "model.onnx").symlink_to(hf_hub_download(KOKORO, "onnx/model_quantized.onnx"))
    style = RANDOM.normal(0, 0.1, (1, 256)).astype(np.float32)
    feeds = {"input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]), "style": style, "speed": np.ones(1, np.float32)}
    np.savez(folder / "inputs.npz", **feeds)
    paths = folder / "model.onnx", rewritten(folder / "model.onnx", "--inputs", folder / "inputs.npz")
    print_row("Kokoro in dynamic int8", paths, list(map(session, paths)), feeds)


def resnet(folder):
    import torch
    import torchvision

    class Images(quantization.CalibrationDataReader):
        def get_next(self):
            return next(waiting, None)

    feeds = {"x": RANDOM.standard_normal((1, 3, 224, 224), np.float32)}
    waiting, network = iter([feeds]), torchvision.models.resnet18().eval()
    for bias in (it for it in network.parameters() if it.ndim == 1):  # equal ones would be shared, and not quantised
        torch.nn.init.uniform_(bias, 0.1, 0.5)
    torch.onnx.export(network, torch.from_numpy(feeds["x"]), folder / "float.onnx", input_names=["x"], dynamo=False)
    form = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(folder / "float.onnx", folder / "model.onnx", Images(), per_channel=True, **form)
    compare("ResNet-18 in static int8, QOperator", folder / "model.onnx", feeds)


if __name__ == "__main__":
    print("| Model | Size | After | Latency | After |\n|---|---|---|---|---|")
    for measure in (smollm, minilm, kokoro, resnet):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                measure(Path(scratch))
