"""A small ENet, and the export that made enet.onnx: `python examples/enet.py`.

ENet (Paszke et al., 2016) remembers where each pooled maximum was and puts it back there on the way up. ONNX's
exporter has no translation for that, so the file holds ATen nodes, which no runtime loads.
"""

from pathlib import Path
from unittest import mock

import torch
from torch import nn


def convolution(inputs, outputs, kernel=1, **options):
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, bias=False, **options), nn.BatchNorm2d(outputs), nn.PReLU())


class Bottleneck(nn.Module):
    def __init__(self, channels, dilation):
        super().__init__()
        inner = channels // 4
        middle = convolution(inner, inner, 3, padding=dilation, dilation=dilation)
        self.branch = nn.Sequential(convolution(channels, inner), middle, convolution(inner, channels))

    def forward(self, x):
        return (x + self.branch(x)).relu()


class Down(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.pool, self.widen = nn.MaxPool2d(2, return_indices=True), convolution(inputs, outputs)
        self.branch = nn.Sequential(convolution(inputs, outputs // 4, 2, stride=2), convolution(outputs // 4, outputs))

    def forward(self, x):
        pooled, indices = self.pool(x)
        return (self.widen(pooled) + self.branch(x)).relu(), indices


class Up(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.narrow, self.unpool, self.refine = convolution(inputs, outputs), nn.MaxUnpool2d(2), Bottleneck(outputs, 1)

    def forward(self, x, indices, like):
        return self.refine(self.unpool(self.narrow(x), indices, like.shape[-2:]))


class ENet(nn.Module):
    def __init__(self, classes=5, width=8):
        super().__init__()
        self.stem = convolution(3, width, 3, stride=2, padding=1)
        self.down1, self.down2 = Down(width, 2 * width), Down(2 * width, 4 * width)
        self.middle = nn.Sequential(*(Bottleneck(4 * width, dilation) for dilation in (1, 2, 4)))
        self.up2, self.up1 = Up(4 * width, 2 * width), Up(2 * width, width)
        self.head = nn.ConvTranspose2d(width, classes, 2, stride=2)

    def forward(self, image):
        x0 = self.stem(image)
        x1, indices1 = self.down1(x0)
        x2, indices2 = self.down2(x1)
        return self.head(self.up1(self.up2(self.middle(x2), indices2, x1), indices1, x0))


def export_with_fallback(model, path):
    axes = {0: "batch", 2: "height", 3: "width"}
    # A size check in max_unpool2d cannot be traced.
    with mock.patch("torch._check_value", lambda *args, **kwargs: None):
        torch.onnx.export(
            model.eval(),
            (torch.randn(1, 3, 64, 64),),
            path,
            dynamo=False,
            opset_version=13,
            operator_export_type=torch.onnx.OperatorExportTypes.ONNX_ATEN_FALLBACK,
            input_names=["image"],
            output_names=["scores"],
            dynamic_axes={"image": axes, "scores": {0: "batch", 2: "rows", 3: "columns"}},
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    export_with_fallback(ENet(), Path(__file__).with_name("enet.onnx"))
