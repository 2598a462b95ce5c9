"""`--precision float16` beside two other converters: `python benchmarks/float16.py [NAME ...]`.

Downloads the models from Hugging Face (about 800 MB), and takes Magika from its package. Only rewriter sees an input.
Each result is judged on that input and on another one, with every float16 value rounded after its node. It is right if
it loads, and no output's L2 error is above 0.01 on the first input or 0.02 on the second.
"""

import importlib.util
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxconverter_common import float16
from onnxruntime.transformers.onnx_model import OnnxModel

import rewriter
from rewriter.check.tolerance import relative_error
from rewriter.graph.draft import draft_of
from rewriter.precision.simulation import Simulator

TEXTS = ("The ferry leaves at noon, unless the fog has not lifted by then.", "Where is the nearest bakery, please?")
LIMITS = (0.01, 0.02)


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model.eval(), names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)))[0]


def exported(model, feeds, folder):
    names, file = list(feeds[0]), folder / "exported.onnx"
    axes = {name: {1: "length"} for name in names if feeds[0][name].ndim == 2}
    example = tuple(map(torch.from_numpy, feeds[0].values()))
    torch.onnx.export(FirstOutput(model, names), example, file, input_names=names, dynamic_axes=axes, dynamo=False)
    return file, feeds


def tokens(repository):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    return [dict(tokenizer(text, return_tensors="np")) for text in TEXTS]


def pictures(name):
    """Smooth blobs of colour."""
    torch.manual_seed(0)
    images = torch.nn.functional.interpolate(torch.randn(2, 3, 9, 9), (224, 224), mode="bicubic")
    return [{name: image[None].numpy()} for image in images]


def magika(folder):
    package = Path(importlib.util.find_spec("magika").origin).parent
    texts = (Path(module.__file__).read_bytes() for module in (tempfile, transformers))
    feeds = [{"bytes": np.int32([list(text[:1024] + text[-1024:])])} for text in texts]
    return max(package.glob("models/standard_*/model.onnx")), feeds


def minilm(folder):
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), tokens("Xenova/all-MiniLM-L6-v2")


def flan_t5_encoder(folder):
    name = "google/flan-t5-small"
    return exported(transformers.T5EncoderModel.from_pretrained(name), tokens(name), folder)


def dinov2(folder):
    return exported(transformers.AutoModel.from_pretrained("facebook/dinov2-small"), pictures("pixel_values"), folder)


def resnet50(folder):
    return exported(transformers.AutoModel.from_pretrained("microsoft/resnet-50"), pictures("pixel_values"), folder)


def by_rewriter(source, feeds, file):
    rewriter.rewrite(source, file, precision="float16", inputs=feeds)


def by_onnxruntime(source, feeds, file):
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(file))


def by_onnxconverter_common(source, feeds, file):
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), file)


def session_of(file):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    return onnxruntime.InferenceSession(file, options)


def cell(convert, source, feeds, file):
    start = time.process_time()
    try:
        convert(source, feeds[0], file)
    except Exception:  # each converter has its own
        return "fails to convert"
    seconds = time.process_time() - start
    try:
        session_of(file)
    except Exception:  # the binding's types share no base
        return "does not load"
    draft = draft_of(ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(onnx.load(file))))
    results, original = Simulator(ir.DataType.FLOAT16).run(draft, feeds), session_of(source)
    errors = [relative_error(list(got.values()), original.run(None, it)) for got, it in zip(results, feeds)]
    floats = [it for it in draft.weights.values() if it.dtype.is_floating_point()]
    share = sum(it.size for it in floats if it.dtype == ir.DataType.FLOAT16) / sum(it.size for it in floats)
    verdict = "right" if all(error <= limit for error, limit in zip(errors, LIMITS)) else "**wrong**"
    return f"{verdict}, {max(errors):.2g}; {share:.0%}; {seconds:.1f} s"


def main():
    warnings.simplefilter("ignore")
    print("| Model | MB | rewriter | ONNX Runtime | onnxconverter-common |\n|---|---|---|---|---|")
    for build in (magika, minilm, flan_t5_encoder, dinov2, resnet50):
        if build.__name__ in (sys.argv[1:] or [build.__name__]):
            with tempfile.TemporaryDirectory() as folder:
                source, feeds = build(Path(folder))
                converters = by_rewriter, by_onnxruntime, by_onnxconverter_common
                cells = [cell(convert, source, feeds, Path(folder, "half.onnx")) for convert in converters]
                print(f"| {build.__name__} | {source.stat().st_size / 1e6:.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
