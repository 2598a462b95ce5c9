"""ONNX's own operator tests, from the onnx package: those whose inputs and outputs are plain tensors of numbers."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from judging import Example
from onnx.backend.test.case.node import collect_testcases

from rewriter.graph.nodes import RANDOM

SHARE = 1e-3


@dataclass(frozen=True)
class OperatorTest:
    name: str
    model: onnx.ModelProto
    example: Example

    def save(self, folder):
        file = Path(folder, f"{self.name}.onnx")
        onnx.save(self.model, file)
        return file


def operator_tests(every=1):
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(collect_testcases(None), key=lambda case: case.name)
    return [_with_weights(case) for case in cases if _is_plain(case)][::every]


def _is_plain(case):
    inputs, outputs = case.data_sets[0]
    if not inputs or "expanded" in case.name or "training" in case.name:
        return False
    if any(node.op_type in RANDOM or "training" in node.domain for node in case.model.graph.node):
        return False
    if not all(it.type.HasField("tensor_type") for it in (*case.model.graph.input, *case.model.graph.output)):
        return False
    return all(_is_numbers(it) for it in (*inputs, *outputs))


def _is_numbers(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype.isbuiltin == 1 and value.dtype.kind in "biuf"


def _with_weights(case):
    """The tests feed even axes and filters. A real model stores those, so only what is like the first input is fed."""
    model, inputs = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    del model.graph.input[:]
    arrays, outputs = ([np.asarray(it) for it in group] for group in case.data_sets[0])
    for declared, array in zip(case.model.graph.input, arrays):
        if (array.dtype, array.shape) == (arrays[0].dtype, arrays[0].shape):
            model.graph.input.append(declared)
            inputs[declared.name] = array
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, declared.name))
    model.ir_version = max(model.ir_version, 4)  # before that, a weight had to be an input too
    return OperatorTest(case.name.removeprefix("test_"), model, Example(inputs, outputs, SHARE))
