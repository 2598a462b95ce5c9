"""Looks for operators that PyTorch's default exporter gets wrong at some sizes: `python benchmarks/translations.py`.

Each call is exported once with a dynamic width, and run at every width from 8 to 130 and at a few large ones. One that
errs belongs in rewriter/exporting/mistranslated.py. With `--ours`, the same goes through `rewriter.export`.
"""

import math
import sys
from functools import partial

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F

import rewriter

WIDTHS = [*range(8, 131), 224, 333, 416, 1000]
RESIZES = {
    "to 224": {"size": (5, 224)},
    "to 1": {"size": (1, 1)},
    "by 0.7": {"scale_factor": 0.7},
    "by 2": {"scale_factor": 2},
}
CALLS = {
    **{
        f"{mode} {how}": partial(F.interpolate, mode=mode, **settings)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        for how, settings in RESIZES.items()
    },
    "linear by 0.7": lambda x: F.interpolate(x[0], scale_factor=0.7, mode="linear"),
    "trilinear by 0.7": lambda x: F.interpolate(x[None], scale_factor=0.7, mode="trilinear"),
    "max_pool, ceil": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "max_pool, ceil, wide stride": lambda x: F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
    "max_pool, indices": lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True)[1],
    "avg_pool, ceil": lambda x: F.avg_pool2d(x, 2, 3, 1, ceil_mode=True),
    "lp_pool": lambda x: F.lp_pool2d(x, 2, 3, 2),
    "conv, same": lambda x: F.conv2d(x, torch.ones(1, 2, 2, 4), padding="same", dilation=(1, 2)),
    "conv_transpose": lambda x: F.conv_transpose2d(x, torch.ones(2, 1, 3, 3), None, 2, 1, 1),
    "unfold": lambda x: F.unfold(x, 3, padding=1, stride=2),
    "windows": lambda x: x.unfold(3, 4, 3),
    "pad, circular": lambda x: F.pad(x, (3, 2, 1, 0), "circular"),
    "pad, reflect and crop": lambda x: F.pad(x, (3, -2, 1, 0), "reflect"),
    "roll": lambda x: x.roll((-3, 11), (2, 3)),
    "chunk": lambda x: x.chunk(3, 3)[-1],
    "tensor_split": lambda x: x.tensor_split(3, 3)[1],
    "slice": lambda x: x[..., -7:-1:3],
    "diagonal": lambda x: x.diagonal(3, 2, 3),
    "linspace": lambda x: x * torch.linspace(-1, 1, x.shape[3]),
    "arange": lambda x: torch.arange(0, x.shape[3], 0.7),
    "sizes, floored": lambda x: x.new_ones((5 - x.shape[3]) // 4 % 7 + 1),
    "sizes, scaled": lambda x: x.new_ones(torch.sym_int(x.shape[3] * 0.7)),
    "sizes, divided": lambda x: x.new_ones(math.ceil(x.shape[3] / 0.7)),
    "variance": lambda x: x.var(3),
    "median": lambda x: x.median(3)[0],
    "group_norm": lambda x: F.group_norm(x, 2),
    "grid_sample": lambda x: F.grid_sample(x, x.permute(0, 2, 3, 1), "bicubic", "reflection", False),
    "affine_grid": lambda x: F.affine_grid(x[:, 0, :2, :3], x.shape, False),
    "repeat_interleave": lambda x: x.repeat_interleave(3, 3),
}


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def wrong_widths(function, ours):
    module, example, axes = Call(function).eval(), (torch.randn(1, 2, 6, 20),), [{3: "width"}]
    if ours:
        model = rewriter.export(module, example, dynamic_shapes=axes).model
    else:
        model = torch.onnx.export(module, example, dynamic_shapes=axes, verbose=False).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def agrees(x):
        (got,), want = session.run(None, {"x": x.numpy()}), function(x).numpy()
        return got.shape == want.shape and np.allclose(got, want, 1e-3, 1e-3)

    return [width for width in WIDTHS if not agrees(torch.randn(1, 2, 6, width))]


def main(arguments):
    torch.manual_seed(0)
    for name in [it for it in arguments if it != "--ours"] or CALLS:
        try:
            widths = wrong_widths(CALLS[name], "--ours" in arguments)
            print(f"{name}: " + (f"WRONG at {len(widths)} widths, such as {widths[0]}" if widths else "right"))
        except Exception as error:
            print(f"{name}: fails: {' '.join(str(error).split())[:900]}")


if __name__ == "__main__":
    main(sys.argv[1:])
