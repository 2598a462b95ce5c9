"""`--precision float16` beside two other converters: `python benchmarks/float16.py [NAME ...]`.

The models are those of published.py. Only rewriter sees an input. Each result is judged on that input and on another
one, with every float16 value rounded after its node. It is right if it loads, and no output's L2 error is above 0.01
on the first input or 0.02 on the second. A cell has the larger error, the share of the weights in float16, and the CPU
time of the conversion.
"""

import importlib
import logging
import sys
import tempfile
import time
import warnings
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime
import published
from onnxconverter_common import float16

import rewriter
from rewriter.check.tolerance import relative_error
from rewriter.graph.draft import draft_of
from rewriter.graph.traversal import all_graphs, all_nodes
from rewriter.precision.simulation import Simulator

MODELS = "magika minilm t5_encoder dinov2 resnet18 yolo ocr_det ocr_rec silero_vad piper"
LIMITS = (0.01, 0.02)


def by_rewriter(source, feeds, file):
    rewriter.rewrite(source, file, precision="float16", inputs=feeds)


def by_onnxruntime(source, feeds, file):
    # The converter imports its own float16.py by that bare name, which would find this script.
    sys.modules["float16"] = importlib.import_module("onnxruntime.transformers.float16")
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(file))


def by_onnxconverter_common(source, feeds, file):
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), file)


def session_of(file):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    return onnxruntime.InferenceSession(file, options)


def share_in_float16(model):
    """Of the float weights, in subgraphs and in Constant nodes too."""
    tensors = [it.const_value for graph in all_graphs(model.graph) for it in graph.initializers.values()]
    constants = (node for node in all_nodes(model.graph) if node.op_type == "Constant" and "value" in node.attributes)
    tensors += [node.attributes["value"].value for node in constants]
    floats = [it for it in tensors if it.dtype.is_floating_point()]
    return sum(it.size for it in floats if it.dtype == ir.DataType.FLOAT16) / sum(it.size for it in floats)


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
    model = ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(onnx.load(file)))
    share, original = share_in_float16(model), session_of(source)
    results = Simulator(ir.DataType.FLOAT16).run(draft_of(model), feeds)
    errors = [relative_error(list(got.values()), original.run(None, it)) for got, it in zip(results, feeds)]
    verdict = "right" if all(error <= limit for error, limit in zip(errors, LIMITS)) else "**wrong**"
    return f"{verdict}, {max(errors):.2g}; {share:.0%}; {seconds:.1f} s"


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print("| Model | MB | rewriter | ONNX Runtime | onnxconverter-common |\n|---|---|---|---|---|")
    for model in map(published.get, sys.argv[1:] or MODELS.split()):
        with tempfile.TemporaryDirectory() as folder:
            converters = by_rewriter, by_onnxruntime, by_onnxconverter_common
            cells = [cell(convert, model.path, model.samples, Path(folder, "half.onnx")) for convert in converters]
        print(f"| {model.name} | {model.path.stat().st_size / 1e6:.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
