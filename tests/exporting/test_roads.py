"""Which exporter's result is kept, for which sizes, and what a refusal says."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from graphs import run

import rewriter

WIDTH = [{3: "width"}]


def module_of(function):
    return type("Call", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()


def assert_right(model, function, x):
    np.testing.assert_allclose(run(model, {"x": x.numpy()})[0], function(x), rtol=1e-4, atol=1e-5, strict=True)


def test_len_takes_the_strict_road():
    def by_len(x):
        return x + torch.arange(len(x))[:, None]

    result = rewriter.export(module_of(by_len), torch.randn(2, 3), dynamic_shapes=[{0: "batch"}])
    first, second, *_ = result.report.notes
    assert first.startswith("torch.export was tried: batch is baked in") and "test_roads.py:" in first
    assert second == "exported by strict torch.export"
    assert_right(result.model, by_len, torch.randn(5, 3))


def test_a_check_of_the_inputs_takes_the_torchscript_road_with_sizes_rounded_as_in_python():
    def resized(x):
        if x.isnan().any():
            raise ValueError("NaN")
        return F.interpolate(x, scale_factor=64 / x.shape[3], recompute_scale_factor=True)

    result = rewriter.export(module_of(resized), torch.randn(1, 1, 40, 32), dynamic_shapes=WIDTH)
    assert "exported by the TorchScript exporter" in result.report.notes
    for width in range(30, 100):
        assert_right(result.model, resized, torch.randn(1, 1, 40, width))


def test_a_branch_on_values_that_no_probe_reaches_is_refused(tmp_path):
    module, page = module_of(lambda x: x if x.max() < 1e6 else -x), tmp_path / "report.json"
    with pytest.raises(
        rewriter.InputError, match=r"(?s)cannot capture.*branches on its inputs' values at .*test_roads"
    ):
        rewriter.export(module, torch.randn(3), tmp_path / "out.onnx", report=page)
    assert len(json.loads(page.read_text())["notes"]) == 3
    assert list(tmp_path.iterdir()) == [page]


def test_a_value_that_the_trace_bakes_in_is_refused():
    with pytest.raises(rewriter.RewriterError, match="wrong on other values"):
        rewriter.export(module_of(lambda x: x / sorted(x.tolist())[0]), torch.randn(8))


def test_a_branch_on_a_size_is_refused_unless_the_range_is_stated():
    module = module_of(lambda x: x.cummax(1)[0] if x.shape[1] > 4 else -x)
    with pytest.raises(rewriter.CheckError, match=r"^at time=4 .*assumed time > 4 at .*test_roads.py:\d+"):
        rewriter.export(module, torch.randn(2, 8), dynamic_shapes=[{1: "time"}])
    rewriter.export(module, torch.randn(2, 8), dynamic_shapes=[{1: torch.export.Dim("time", min=5)}])


def test_sizes_at_which_the_file_stops_become_a_range():
    def padded_to_even(x):
        return (F.pad(x, (0, 1)) if x.shape[3] % 2 else x).unflatten(3, (-1, 2)).sum(4)

    result = rewriter.export(module_of(padded_to_even), torch.randn(1, 1, 2, 8), dynamic_shapes=WIDTH)
    assert any(note.startswith("width must be a multiple of 2") for note in result.report.notes)
    assert_right(result.model, padded_to_even, torch.randn(1, 1, 2, 30))


def test_a_file_that_would_be_wrong_at_size_one_stops_there():
    def centred(x):
        return x - x.mean(0) if x.shape[0] > 1 else x

    result = rewriter.export(module_of(centred), torch.randn(3, 2), dynamic_shapes=[{0: "batch"}])
    assert any(note.startswith("batch must be at least 2") for note in result.report.notes)
    assert_right(result.model, centred, torch.randn(2, 2))
    with pytest.raises(Exception, match="size_below_its_range"):
        run(result.model, {"x": np.ones((1, 2), np.float32)})


def test_a_library_sees_that_it_is_being_exported():
    module = module_of(lambda x: x * 2 if torch.onnx.is_in_onnx_export() else torch.from_numpy(x.numpy() * 2))
    assert rewriter.export(module, torch.randn(3)).report.notes[0] == "exported by torch.export"
    assert not torch.onnx.is_in_onnx_export()


def test_what_the_exporter_gets_wrong_at_some_widths():
    def several(x):
        width = x.shape[3]
        parts = [
            F.interpolate(x, size=(2, 224)),
            F.interpolate(x, scale_factor=(1, 0.7), mode="bilinear"),
            x.tensor_split(3, 3)[1],
            torch.arange(0, width, 0.7),
            x.new_ones(-(-width // 8)),
            x.new_ones(torch.sym_int(width * 0.7)),
        ]
        return torch.cat([part.flatten() for part in parts])

    model = rewriter.export(module_of(several), torch.randn(1, 1, 2, 20), dynamic_shapes=WIDTH).model
    for width in (9, 14, 26, 90, 416):
        x = torch.randn(1, 1, 2, width)
        np.testing.assert_allclose(run(model, {"x": x.numpy()})[0], several(x), rtol=1e-4, atol=1e-3)
