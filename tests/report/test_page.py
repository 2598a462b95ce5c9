"""The page shows each part of a report, stays small, and keeps a model's names as text."""

import pytest

from rewriter.record import Allowed, Chosen, Converted, Kept, Latency, Precision, Repair, Report, Tuning
from rewriter.report.html import render

NAME, ESCAPED = "<img src=x>", "&lt;img src=x&gt;"
PORT = {"onnx_name": NAME, "name": "in0", "type": "float32", "shape": [1, 8, 8, 3], "layout": "NHWC"}
HALF = Precision("float16", 0.01, 0.9, 0.8, 2, [Kept("it overflows", [NAME], {"Pow": 1})], 1, 2, True, {NAME: 0.005})


@pytest.mark.parametrize(
    ("field", "value", "shown"),
    [
        ("retry", ["--shape", f"{NAME}=1,3"], "--shape"),
        ("repairs", [Repair("Mod", "no kernel", "Div, Mul, Sub", [NAME])], "Div, Mul, Sub"),
        ("allowances", [Allowed("near-ties", "ties may tip", [NAME])], "ties may tip"),
        ("fell_back", [NAME], "to the CPU"),
        ("converted", Converted(["out.rknn"], [PORT], []), "NHWC"),
        ("precision", HALF, "0.005 of 0.01"),
        ("latency", Latency("tract", NAME, 12.0, "the original", 48.0, ["--static"], 6.0), "width:25%"),
        ("tuning", Tuning("MNN", 1.5, [Chosen("conv_as_matmul", [NAME], 1.5)], 9), "conv_as_matmul"),
    ],
)
def test_each_part_is_shown_with_its_names_as_text(field, value, shown):
    page = render(Report(**{field: value}))
    assert shown in page and shown not in render(Report())
    assert ESCAPED in page and NAME not in page


def test_long_lists_are_cut_and_counted():
    nodes = [f"node_{number}" for number in range(10_000)]
    page = render(Report(fell_back=nodes, repairs=[Repair(name, "no kernel", "Add", nodes) for name in nodes]))
    assert len(page) < 20_000
    assert page.count("and 9,980 more") == 2
