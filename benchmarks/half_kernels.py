"""The float16 simulation beside PyTorch's half kernels: `python benchmarks/half_kernels.py FOLDER [NAME ...]`.

The named models of published.py are converted into FOLDER, along with the original's outputs and the simulated ones.
`NAME:onnxruntime` takes ONNX Runtime's converter in place of rewriter. Then each file in FOLDER runs on `--device`,
node by node, in the types that it states. That needs only onnx and PyTorch, so FOLDER may come from another machine.

A cell is the largest L2 error of an output, against the original, over both samples. On a GPU, a last column lets
cuBLAS accumulate matrix products in float16 too.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch.nn import functional

# They compute nothing, so ONNX's reference runs them. A Cast rounds to the nearest on every device.
EXACT = """Cast Concat Constant ConstantOfShape Expand Flatten Gather Identity If Max Min Pad ReduceMax Reshape Slice
    Split Squeeze Tile Transpose Unsqueeze Where""".split()  # noqa: SIM905


def padded(x, pads, value=0):
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return functional.pad(x, [it for pair in reversed(list(zip(before, after))) for it in pair], value=value)


def pads_of(x, kernel, strides, pads, auto_pad):
    if auto_pad != "SAME_UPPER":
        assert auto_pad in ("NOTSET", "VALID")
        return pads or [0] * 2 * len(kernel)
    totals = [max((-(-size // s) - 1) * s + k - size, 0) for size, k, s in zip(x.shape[2:], kernel, strides)]
    return [it // 2 for it in totals] + [it - it // 2 for it in totals]


def conv(x, weight, bias=None, strides=None, pads=None, dilations=None, group=1, auto_pad="NOTSET", **_):
    strides = strides or [1] * (x.ndim - 2)
    x = padded(x, pads_of(x, weight.shape[2:], strides, pads, auto_pad))
    return getattr(functional, f"conv{x.ndim - 2}d")(x, weight, bias, strides, 0, dilations or 1, group)


def conv_transpose(x, weight, bias=None, strides=None, pads=None, group=1, **_):
    return functional.conv_transpose2d(x, weight, bias, strides, (pads or [0, 0])[:2], 0, group)


def max_pool(x, kernel_shape, strides, pads=None, auto_pad="NOTSET", ceil_mode=0, **_):
    x = padded(x, pads_of(x, kernel_shape, strides, pads, auto_pad), -np.inf)
    return functional.max_pool2d(x, kernel_shape, strides, ceil_mode=bool(ceil_mode))


def average_pool(x, kernel_shape, strides, pads=None, ceil_mode=0, count_include_pad=0, **_):
    pads = (pads or [0, 0])[:2]
    return functional.avg_pool2d(x, kernel_shape, strides, pads, bool(ceil_mode), bool(count_include_pad))


def gemm(a, b, c, transA=0, transB=0, alpha=1, beta=1, **_):
    return torch.addmm(c, a.T if transA else a, b.T if transB else b, beta=float(beta), alpha=float(alpha))


def resize(x, roi=None, scales=None, sizes=None, mode="nearest", **_):
    is_sized = sizes is not None and sizes.numel()
    sizes = sizes.tolist() if is_sized else [int(size * scale) for size, scale in zip(x.shape, scales.tolist())]
    return functional.interpolate(x, sizes[2:], mode={"cubic": "bicubic", "linear": "bilinear"}.get(mode, mode))


def reduction(function):
    def kernel(x, given=None, axes=None, keepdims=1, **_):
        return function(x, axes if given is None else given.tolist(), bool(keepdims))

    return kernel


def lstm(x, w, r, bias, lengths=None, h=None, c=None, **_):
    """One direction, with every gate and state rounded to the node's type."""
    h, c, steps = h[0], c[0], []
    for step in x:
        i, o, f, new = (functional.linear(step, w[0], sum(bias[0].chunk(2))) + h @ r[0].T).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * new.tanh()
        h = o.sigmoid() * c.tanh()
        steps.append(h)
    return torch.stack(steps)[:, None], h[None], c[None]


KERNELS = {
    **{it: getattr(torch, it.lower()) for it in ("Abs", "Add", "Erf", "Exp", "Log", "MatMul", "Mul", "Neg", "Pow")},
    **{it: getattr(torch, it.lower()) for it in ("Reciprocal", "Relu", "Sigmoid", "Sqrt", "Sub", "Tanh")},
    "AveragePool": average_pool,
    "BatchNormalization": lambda x, scale, bias, mean, variance, epsilon, **_: functional.batch_norm(
        x, mean, variance, scale, bias, eps=float(epsilon)
    ),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), True),
    "HardSigmoid": lambda x, alpha, beta: (x.float() * float(alpha) + float(beta)).clamp(0, 1).to(x.dtype),
    "LayerNormalization": lambda x, scale, bias, epsilon, **_: functional.layer_norm(
        x, scale.shape, scale, bias, float(epsilon)
    ),
    "LSTM": lstm,
    "MaxPool": max_pool,
    "ReduceMean": reduction(torch.mean),
    "ReduceSum": reduction(torch.sum),
    "Resize": resize,
    "Softmax": lambda x, axis: x.softmax(int(axis)),
}


class OnDevice(OpRun):
    op_domain = ""

    def _run(self, *inputs, **attributes):
        tensors = [None if it is None else torch.tensor(it) for it in inputs]
        results = KERNELS[self.op_type](*tensors, **attributes)
        return tuple(it.cpu().numpy() for it in (results if isinstance(results, tuple) else [results]))


def require_kernels(graph):
    halves = {it.name for it in graph.value_info if it.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    for node in graph.node:
        if node.op_type not in (*KERNELS, *EXACT) and halves.intersection(node.output):
            raise SystemExit(f"There is no kernel for {node.op_type} here")
        for attribute in node.attribute:
            require_kernels(attribute.g)


def error(got, want):
    """The largest over the outputs. One that is not finite is infinitely far off."""
    errors = [np.linalg.norm(np.float64(a) - b) / np.linalg.norm(b) for a, b in zip(got, want, strict=True)]
    return max(it if np.isfinite(it) else np.inf for it in errors)


def prepare(names, folder):
    import float16
    import onnx_ir as ir
    import published

    from rewriter.graph.draft import draft_of
    from rewriter.precision.simulation import Simulator

    for name, _, converter in (it.partition(":") for it in names):
        model, converter = published.get(name), converter or "rewriter"
        file = folder / f"{name}-{converter}.onnx"
        getattr(float16, f"by_{converter}")(model.path, model.samples[0], file)
        draft = draft_of(ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(onnx.load(file))))
        simulated = Simulator(ir.DataType.FLOAT16).run(draft, model.samples)
        for number, (inputs, outputs) in enumerate(zip(model.samples, simulated)):
            wanted = float16.session_of(model.path).run(None, inputs)
            arrays = {f"in:{key}": it for key, it in inputs.items()} | {f"out:{i}": it for i, it in enumerate(wanted)}
            np.savez_compressed(file.with_suffix(f".{number}.npz"), simulated=error(outputs.values(), wanted), **arrays)


def row(file, accumulations):
    model = onnx.shape_inference.infer_shapes(onnx.load(file))
    require_kernels(model.graph)
    evaluator = ReferenceEvaluator(model, new_ops=[type(name, (OnDevice,), {}) for name in KERNELS])
    samples = [dict(np.load(it)) for it in sorted(file.parent.glob(f"{file.stem}.*.npz"))]

    def part(prefix, sample):
        return {key.removeprefix(prefix): it for key, it in sample.items() if key.startswith(prefix)}

    errors = [max(it["simulated"] for it in samples)]
    for accumulates_in_half in accumulations:
        torch.backends.cuda.matmul.allow_fp16_accumulation = accumulates_in_half
        errors.append(max(error(evaluator.run(None, part("in:", it)), part("out:", it).values()) for it in samples))
    return f"| {file.stem} | {' | '.join(f'{it:.2g}' for it in errors)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME[:onnxruntime]")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    if arguments.names:
        prepare(arguments.names, arguments.folder)
    columns = {False: "On the CPU"}
    if arguments.device == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit(f"PyTorch finds no GPU. Take {arguments.folder} to one, or pass --device cpu")
        torch.backends.cudnn.allow_tf32 = False  # float32 nodes are to be float32
        columns = {False: f"On {torch.cuda.get_device_name()}", True: "With float16 sums"}
    torch.set_default_device(arguments.device)
    print(f"| File | Simulated | {' | '.join(columns.values())} |\n|---|---|{'---|' * len(columns)}")
    for file in sorted(arguments.folder.glob("*.onnx")):
        print(row(file, columns), flush=True)


if __name__ == "__main__":
    main()
