import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from enet import ENet
from graphs import op_types, run
from networks import FourierConvolution, PyramidHead, RaySampler, Warp, resnet_d, video_net

import rewriter
from rewriter import Op, Tensor

IMAGE = {0: "batch", 2: "height", 3: "width"}


def images(channels):
    return lambda n, h, w: (torch.randn(n, channels, h, w),)


CASES = {
    "enet": (ENet, images(3), [IMAGE]),
    "pspnet": (PyramidHead, images(8), [IMAGE]),
    "video": (video_net, lambda n, h, w: (torch.randn(n, 3, n + 3, h, w),), [{0: "batch", 2: "d", 3: "h", 4: "w"}]),
    "resnet_d": (resnet_d, images(3), [IMAGE]),
    "fourier": (FourierConvolution, images(4), [IMAGE]),
    "homography": (
        Warp,
        lambda n, h, w: (torch.rand(n, 3, h, w), torch.eye(3) + torch.randn(n, 3, 3) / 20),
        [IMAGE, {0: "batch"}],
    ),
    "nerf": (
        RaySampler,
        lambda n, h, w: (torch.randn(n, h), torch.rand(n, h).sort().values),
        [{0: "rays", 1: "samples"}] * 2,
    ),
}


def assert_matches(path, module, inputs):
    feeds = {info.name: x.numpy() for info, x in zip(onnx.load(path).graph.input, inputs)}
    with torch.no_grad():
        want = module.eval()(*inputs)
    for got, expected in zip(run(path, feeds), want if isinstance(want, tuple) else [want], strict=True):
        np.testing.assert_allclose(got, expected.numpy(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_matches_eager_at_three_sizes(name, tmp_path, capsys):
    torch.manual_seed(0)
    make, inputs, axes = CASES[name]
    module, path = make(), tmp_path / "out.onnx"
    report = rewriter.export(module, inputs(2, 48, 48), path, dynamic_shapes=axes).report
    assert (report.verdict, len(report.input_sets) > 1, module.training) == ("equivalent", True, True)
    assert capsys.readouterr() == ("", "")
    assert onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0].dim_param == axes[0][0]
    for sizes in ((2, 48, 48), (1, 45, 60), (3, 67, 39)):
        assert_matches(path, module, inputs(*sizes))


@pytest.mark.parametrize("opset", [11, 17, 21])
def test_any_opset(opset, tmp_path):
    module, path = PyramidHead(), tmp_path / "out.onnx"
    rewriter.export(module, torch.randn(1, 8, 12, 12), path, dynamic_shapes=[IMAGE], opset=opset, input_names=["image"])
    model = onnx.load(path)
    assert ([it.version for it in model.opset_import], model.graph.input[0].name) == ([opset], "image")
    assert_matches(path, module, (torch.randn(2, 8, 13, 17),))


def test_a_target_applies():
    model = rewriter.export(ENet(), torch.randn(1, 3, 32, 32), forbid=["MaxUnpool"]).model
    assert "ScatterElements" in op_types(model)


@torch.library.custom_op("example::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    return x * factor


scale.register_fake(lambda x, factor: torch.empty_like(x))


class Scaled(torch.nn.Module):
    def forward(self, x):
        return scale(x.sin(), 3.0)


def test_an_operator_of_ones_own_reaches_ones_rule():
    @rewriter.aten("example::scale")
    def right(op: Op, x: Tensor, factor: float):
        return x * factor

    @rewriter.aten("example::scale")
    def wrong(op: Op, x: Tensor, factor: float):
        return x + factor

    assert rewriter.export(Scaled(), torch.randn(2, 3), rules=[right]).report.rewrites[0].check.against == "PyTorch"
    with pytest.raises(rewriter.CheckError, match="example::scale"):
        rewriter.export(Scaled(), torch.randn(2, 3), rules=[wrong])
    with pytest.raises(rewriter.UnsupportedError, match="example::scale"):
        rewriter.export(Scaled(), torch.randn(2, 3))


def test_a_transformer_with_padding():
    module = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    padding = {"src_key_padding_mask": torch.arange(6) >= torch.tensor([[6], [4]])}
    assert rewriter.export(module, torch.randn(2, 6, 8), kwargs=padding).report.verdict == "equivalent"
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_recurrent_layer_with_a_dynamic_length(tmp_path):
    class Tagger(torch.nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0].cummax(1)[0]

    module = Tagger(4, 3, batch_first=True)
    rewriter.export(module, torch.randn(2, 6, 4), tmp_path / "out.onnx", dynamic_shapes=[{0: "batch", 1: "time"}])
    assert_matches(tmp_path / "out.onnx", module, (torch.randn(3, 9, 4),))


def test_random_outputs_are_not_called_equivalent():
    class Noisy(torch.nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x)

    with pytest.warns(rewriter.UncheckedWarning, match="random"):
        rewriter.export(Noisy(), torch.randn(2, 3))


def test_buffers_are_left_as_they_were():
    class Streaming(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total.add_(x.sum(0))
            return x + self.total

    rewriter.export(module := Streaming(), torch.randn(2, 3), dynamic_shapes=[{0: "batch"}])
    assert module.total.tolist() == [0, 0, 0]


def test_importing_does_not_import_torch():
    code = "import sys, rewriter; rewriter.export, rewriter.rewrite; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
