"""Modules that PyTorch's default exporter refuses, gets wrong or makes slow. As a script, it exports three."""

import torch
from torch import nn
from torch.nn import functional

import rewriter


class PyramidHead(nn.Module):
    """The head of PSPNet."""

    def __init__(self, channels=8, classes=5):
        super().__init__()
        stages = [
            (nn.AdaptiveAvgPool2d(bins), nn.Conv2d(channels, channels // 4, 1), nn.ReLU()) for bins in (1, 2, 3, 6)
        ]
        self.stages = nn.ModuleList(nn.Sequential(*stage) for stage in stages)
        self.classify = nn.Conv2d(2 * channels, classes, 1)

    def forward(self, x):
        context = [functional.interpolate(stage(x), x.shape[-2:], mode="bilinear") for stage in self.stages]
        return self.classify(torch.cat([x, *context], 1))


def video_net():
    layers = nn.Conv3d(3, 4, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool3d((2, 3, 3)), nn.Flatten(), nn.Linear(72, 5)
    return nn.Sequential(*layers)


class ResNetDBlock(nn.Module):
    """Its shortcut averages with `ceil_mode`, so that odd sizes match the strided convolution."""

    def __init__(self, inputs, outputs):
        super().__init__()
        first = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
        self.branch = nn.Sequential(*first, nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs))
        pool = nn.AvgPool2d(2, 2, ceil_mode=True, count_include_pad=False)
        self.shortcut = nn.Sequential(pool, nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        return (self.branch(x) + self.shortcut(x)).relu()


def resnet_d(width=8):
    blocks = [ResNetDBlock(width << i, width << i + 1) for i in range(3)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, 10)
    return nn.Sequential(nn.Conv2d(3, width, 3, 2, 1), nn.ReLU(), *blocks, *head)


class FourierConvolution(nn.Module):
    """The spectral unit of LaMa."""

    def __init__(self, channels=4):
        super().__init__()
        self.mix = nn.Sequential(nn.Conv2d(2 * channels, 2 * channels, 1), nn.ReLU())

    def forward(self, x):
        spectrum = torch.fft.rfft2(x, norm="ortho")
        real, imag = self.mix(torch.cat([spectrum.real, spectrum.imag], 1)).chunk(2, 1)
        return torch.fft.irfft2(torch.complex(real, imag), x.shape[-2:], norm="ortho")


class Warp(nn.Module):
    """Warps an image by the inverse of a homography."""

    def forward(self, image, homography):
        rows, columns = (torch.arange(size) * 2 / (size - 1) - 1 for size in image.shape[-2:])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        points = torch.stack([x, y, torch.ones_like(x)], -1) @ torch.linalg.inv(homography).mT[:, None]
        return functional.grid_sample(image, points[..., :2] / points[..., 2:], align_corners=True)


class RaySampler(nn.Module):
    """NeRF's second pass: more samples where the first found density."""

    def forward(self, density, depths):
        alpha = 1 - torch.exp(-functional.softplus(density))
        passed = torch.cumprod(torch.cat([torch.ones_like(alpha[:, :1]), 1 - alpha[:, :-1]], 1), 1)
        weights = alpha * passed + 1e-3
        cdf = (weights / weights.sum(1, keepdim=True)).cumsum(1)
        wanted = torch.linspace(0.05, 0.95, 8).expand(density.shape[0], 8).contiguous()
        chosen = torch.searchsorted(cdf, wanted, right=True).clamp(max=depths.shape[1] - 1)
        return depths.gather(1, chosen), weights


if __name__ == "__main__":
    image_axes = {0: "batch", 2: "height", 3: "width"}
    for name, module, channels in (
        ("pspnet", PyramidHead(), 8),
        ("resnet_d", resnet_d(), 3),
        ("lama", FourierConvolution(), 4),
    ):
        result = rewriter.export(
            module, (torch.randn(2, channels, 24, 30),), f"{name}.onnx", dynamic_shapes=[image_axes]
        )
        print(result.report.message)
