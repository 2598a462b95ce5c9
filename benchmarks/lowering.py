"""ONNX's operator tests at an older opset, beside ONNX's version converter: `python benchmarks/lowering.py`.

A result is right if it passes ONNX's full checker, and gives the test's outputs in ONNX Runtime.
"""

import argparse
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import onnx
from judging import Judge, print_heading, print_row
from operator_tests import operator_tests

import rewriter


def with_rewriter(test, opset):
    return rewriter.rewrite(test.model, opset=opset, inputs=test.example.inputs).model


def with_version_converter(test, opset):
    model = onnx.version_converter.convert_version(test.model, opset)
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    return model


def outcome(convert, test, opset, judge):
    try:
        model = convert(test, opset)
        onnx.checker.check_model(model, full_check=True)
    except Exception:  # each converter and the checker raise their own
        return "refused"
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, file := Path(folder, "out.onnx"))
        return "right" if judge.runs(file, [test.example]) else "wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opset", type=int, default=13)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth test")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", rewriter.UncheckedWarning)
    tests, judge = operator_tests(arguments.every), Judge("onnxruntime")
    print_heading("Tool", "Tests", "Right", "Refused or invalid", "Fails to run, or wrong")
    for name, convert in (("rewriter", with_rewriter), ("`onnx.version_converter`", with_version_converter)):
        counts = Counter(outcome(convert, test, arguments.opset, judge) for test in tests)
        print_row(name, len(tests), counts["right"], counts["refused"], counts["wrong"])


if __name__ == "__main__":
    main()
