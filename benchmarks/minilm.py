"""A round trip of a real transformer through ONNX Runtime's fused nodes: `python benchmarks/minilm.py`.

Downloads Xenova/all-MiniLM-L6-v2 (90 MB) from Hugging Face. Fails unless every run exits with 0, leaves only standard
operators, and gives the original's embeddings for a padded batch. Then it times `--optimize --target onnxruntime`
beside the file of ONNX Runtime's own transformer optimiser.
"""

import collections
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from optimize import latencies
from transformers import AutoTokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Hello.",
    "The ferry leaves at noon, unless the fog has not lifted by then.",
    "A padded batch holds rows of several lengths, and the mask must hide the padding from every layer of attention.",
    "Where is the nearest bakery?",
]
TOLERANCE = 1e-5  # on embeddings of length 1


def padded_batch():
    return dict(AutoTokenizer.from_pretrained(REPOSITORY)(SENTENCES, padding=True, return_tensors="np"))


def embeddings(path, batch):
    session = onnxruntime.InferenceSession(path)
    types = {it.name: np.int32 if "int32" in it.type else np.int64 for it in session.get_inputs()}
    tokens = session.run(None, {name: batch[name].astype(dtype) for name, dtype in types.items()})[0]
    pooled = (tokens * batch["attention_mask"][..., None]).sum(1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def fuse(source, path, **settings):
    options = FusionOptions("bert")
    vars(options).update(settings)
    optimize_model(str(source), "bert", 12, 384, options, opt_level=0).save_model_to_file(str(path))
    return path


def foreign_nodes(model):
    (opset,) = (it.version for it in model.opset_import if not it.domain)
    return collections.Counter(
        it.op_type for it in model.graph.node if it.domain or not onnx.defs.has(it.op_type, opset)
    )


def round_trip(name, source, output, batch, want):
    run = subprocess.run([sys.executable, "-m", "rewriter", source, output], capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(f"{name}: exit {run.returncode}\n{run.stdout}{run.stderr}")
    before, after = onnx.load(source), onnx.load(output)
    error = np.abs(embeddings(output, batch) - want).max()
    fused = ", ".join(f"{count} {op_type}" for op_type, count in sorted(foreign_nodes(before).items())) or "none"
    print(f"| {name} | {fused} | {len(before.graph.node)} | {len(after.graph.node)} | {error:.1e} |")
    if foreign_nodes(after) or not error <= TOLERANCE:
        raise SystemExit(f"{name}: the result is not standard ONNX, or its embeddings differ")


def beside_the_optimiser(original, fused, output, batch):
    command = [sys.executable, "-m", "rewriter", original, output, "--optimize", "--target", "onnxruntime"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    narrow = {name: array.astype(np.int32) for name, array in batch.items()}
    takes_int32 = "int32" in onnxruntime.InferenceSession(fused).get_inputs()[0].type
    before, peer, ours = latencies([(original, batch), (fused, narrow if takes_int32 else batch), (output, batch)])
    print(f"\n{ours:.1f} ms: {ours / before:.2f} of the original's, {ours / peer:.2f} of the optimiser's")


def main():
    batch = padded_batch()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        original = folder / "original.onnx"
        original.write_bytes(Path(hf_hub_download(REPOSITORY, "onnx/model.onnx")).read_bytes())
        sources = {
            "untouched": original,
            "optimised": fuse(original, folder / "fused.onnx"),
            "optimised, `use_multi_head_attention`": fuse(
                original, folder / "heads.onnx", use_multi_head_attention=True
            ),
        }
        want = embeddings(original, batch)
        print("| File | Fused nodes | Nodes before | Nodes after | Largest difference |\n|---|---|---|---|---|")
        for title, source in sources.items():
            round_trip(title, source, folder / "result.onnx", batch, want)
        beside_the_optimiser(original, sources["optimised"], folder / "result.onnx", batch)


if __name__ == "__main__":
    main()
