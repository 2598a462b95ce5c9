"""How fast rewritten models run, beside the default exporter's and eager PyTorch: `python benchmarks/latency.py`.

Arguments choose cases by a part of their name.
"""

import io
import logging
import statistics
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import onnx
import onnxruntime
import torch
import torchvision
from torch import nn
from torch.nn import functional

import rewriter

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from enet import ENet
from networks import FourierConvolution, PyramidHead, resnet_d

THREADS, ROUNDS, OLD_OPSET, NEW_OPSET = 1, 25, 13, 20
MODES = torch.onnx.OperatorExportTypes


class Lookup(nn.Module):
    """RAFT reads a 9x9 window from each pixel's correlation map."""

    def forward(self, maps, centres):
        steps = torch.linspace(-0.1, 0.1, 9)
        window = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1)
        return functional.grid_sample(maps, centres + window, align_corners=True)


class Spectrogram(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))

    def forward(self, x):
        return torch.view_as_real(torch.stft(x, 400, 160, window=self.window, return_complex=True)).square().sum(-1)


class Attention(nn.Module):
    def forward(self, q, k, v):
        return functional.scaled_dot_product_attention(q, k, v)


class Deformable(nn.Module):
    def __init__(self):
        super().__init__()
        self.offsets, self.deform = nn.Conv2d(64, 18, 3, padding=1), torchvision.ops.DeformConv2d(64, 64, 3, padding=1)

    def forward(self, x):
        return self.deform(x, self.offsets(x))


def encoder():
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True, activation="gelu")
    return nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)


# The module, the shapes of its inputs, and the mode in which its export holds ATen nodes.
CASES = {
    "ENet, 512x512": (lambda: ENet(19, 16), [(1, 3, 512, 512)], MODES.ONNX_ATEN_FALLBACK),
    "PSPNet head, 512x60x60": (lambda: PyramidHead(512, 21), [(1, 512, 60, 60)], MODES.ONNX_ATEN),
    "ResNet-D, 225x225": (lambda: resnet_d(32), [(1, 3, 225, 225)], MODES.ONNX_ATEN),
    "LaMa block, 96x45x60": (lambda: FourierConvolution(96), [(1, 96, 45, 60)], MODES.ONNX_ATEN_FALLBACK),
    "LaMa block, 96x64x64": (lambda: FourierConvolution(96), [(1, 96, 64, 64)], MODES.ONNX_ATEN_FALLBACK),
    "RAFT lookup, 46x62": (Lookup, [(2852, 1, 46, 62), (2852, 1, 1, 2)], MODES.ONNX_ATEN_FALLBACK),
    "STFT, 10 s at 16 kHz": (Spectrogram, [(1, 160_000)], MODES.ONNX_ATEN_FALLBACK),
    "ViT attention, 12x197x64": (Attention, [(1, 12, 197, 64)] * 3, MODES.ONNX_ATEN_FALLBACK),
    "deformable convolution, 64x56x56": (Deformable, [(1, 64, 56, 56)], MODES.ONNX_ATEN_FALLBACK),
}
WHOLE = {
    "ResNet-18": (torchvision.models.resnet18, [(1, 3, 224, 224)]),
    "transformer encoder": (encoder, [(2, 128, 256)]),
}


def traced(module, inputs, mode, opset):
    with mock.patch("torch._check_value", lambda *args, **kwargs: None):
        torch.onnx.export(
            module, inputs, file := io.BytesIO(), dynamo=False, opset_version=opset, operator_export_type=mode
        )
    return onnx.load_from_string(file.getvalue())


def in_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    feeds = {info.name: x.numpy() for info, x in zip(session.get_inputs(), inputs)}
    return lambda: session.run(None, feeds)


def medians(runs):
    """CPU time in milliseconds. The contenders take turns, so that a busy moment hits them all."""
    times = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            run()
            start = time.process_time()
            run()
            times[name].append(time.process_time() - start)
    return {name: 1000 * statistics.median(found) for name, found in times.items()}


def prepared(make, shapes):
    torch.manual_seed(0)
    return make().eval(), tuple(torch.randn(shape) / 2 for shape in shapes)


def beside_the_default_exporter(names):
    print(f"| Module | Ours, ms | Default exporter, ms | Eager, ms | Ours / exporter | The same at opset {OLD_OPSET} |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for name in names:
        module, inputs = prepared(*CASES[name][:2])
        file = traced(module, inputs, CASES[name][2], OLD_OPSET)
        runs = {
            opset: in_runtime(rewriter.rewrite(file, opset=opset).model, inputs) for opset in (NEW_OPSET, OLD_OPSET)
        }
        runs["eager"] = torch.no_grad()(lambda module=module, inputs=inputs: module(*inputs))
        try:
            runs["peer"] = in_runtime(
                torch.onnx.export(module, inputs, opset_version=NEW_OPSET, verbose=False).model_proto, inputs
            )
            runs["peer"]()
        except Exception:
            runs.pop("peer", None)
        found = medians(runs)
        if peer := found.get("peer"):
            ratios.append(found[NEW_OPSET] / peer)
        theirs = [f"{peer:.2f}", f"{ratios[-1]:.2f}", f"{found[OLD_OPSET] / peer:.2f}"] if peer else ["fails", "", ""]
        print(
            f"| {name} | {found[NEW_OPSET]:.2f} | {theirs[0]} | {found['eager']:.2f} | {theirs[1]} | {theirs[2]} |",
            flush=True,
        )
    if ratios:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}\n")


def beside_the_ordinary_export(names):
    print("| Exported with ONNX_ATEN | Ours, ms | Ordinary export, ms | Ratio |\n|---|---|---|---|")
    torch.backends.mha.set_fastpath_enabled(False)
    for name in names:
        module, inputs = prepared(*WHOLE[name])
        ours = rewriter.rewrite(traced(module, inputs, MODES.ONNX_ATEN, 17)).model
        found = medians(
            {"ours": in_runtime(ours, inputs), "peer": in_runtime(traced(module, inputs, MODES.ONNX, 17), inputs)}
        )
        print(
            f"| {name} | {found['ours']:.2f} | {found['peer']:.2f} | {found['ours'] / found['peer']:.2f} |", flush=True
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", rewriter.UncheckedWarning)
    logging.disable(logging.WARNING)
    torch.set_num_threads(THREADS)
    parts = sys.argv[1:] or [""]
    beside_the_default_exporter([name for name in CASES if any(part in name for part in parts)])
    beside_the_ordinary_export([name for name in WHOLE if any(part in name for part in parts)])
