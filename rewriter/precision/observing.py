"""Runs the float32 draft, and notes each tensor's largest finite magnitude and its size, inside If and Loop too."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..check.whole_model import Outputs
from ..graph.retyping import inner_graphs
from .index import FLOAT, Index
from .simulation import Feeds, Simulator

_AXES_AS_INPUT = 18  # the opset, for ReduceMax
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Observed:
    outputs: list[Outputs | None]  # for each set of inputs; None if the model rejects it
    peaks: dict[str, float]  # of the tensors that some input reached
    sizes: dict[str, float]


def observe(index: Index, simulator: Simulator, inputs: Sequence[Feeds]) -> Observed:
    meter, outputs = _Meter(index), []
    readings = np.zeros(0)
    for found in simulator.run(index.draft, inputs, meter.attach):
        outputs.append(found)
        if found is not None:
            reading = found.pop(meter.result)
            readings = np.fmax(readings, reading) if readings.size else reading
    peaks, sizes = {}, {}
    for name, (peak, size_plus_one) in zip(meter.names, readings[1:].reshape(-1, 2).tolist()):
        if size_plus_one:  # a branch that did not run gives zeros
            peaks[name], sizes[name] = peak, size_plus_one - 1
    return Observed(outputs, peaks, sizes)


class _Meter:
    """Each graph gets one more output: for each of its tensors the peak, and one more than the size."""

    def __init__(self, index: Index) -> None:
        self._types, self._opset, self._numbers = index.types, index.draft.opset, itertools.count()
        self.names: list[str] = []
        self.result = ""

    def attach(self, graph: onnx.GraphProto) -> None:
        self._main = graph
        self._zero, self._flat = self._constant([0.0]), self._constant([-1], np.int64)
        self._largest = self._constant([_LARGEST])
        self.result = self._output(graph, [self._zero, *self._readings(graph)])

    def _constant(self, content: Any, dtype: Any = np.float32) -> str:
        name = f"§meter{next(self._numbers)}"
        self._main.initializer.append(onnx.numpy_helper.from_array(np.array(content, dtype), name))
        return name

    def _add(self, graph: onnx.GraphProto, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"§meter{next(self._numbers)}"
        graph.node.append(onnx.helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def _output(self, graph: onnx.GraphProto, parts: list[str]) -> str:
        name = self._add(graph, "Concat", *parts, axis=0)
        graph.output.append(onnx.helper.make_tensor_value_info(name, FLOAT, None))
        return name

    def _readings(self, graph: onnx.GraphProto) -> list[str]:
        parts, nodes = [], list(graph.node)
        for name in (*(info.name for info in graph.input), *(name for node in nodes for name in node.output)):
            if self._types.get(name) == FLOAT:
                self.names.append(name)
                parts += self._reading(graph, name)
        for node in nodes:
            if node.op_type in ("If", "Loop") and not node.domain:
                parts += self._of_subgraphs(graph, node)
        return parts

    def _reading(self, graph: onnx.GraphProto, name: str) -> list[str]:
        """An infinity stays what it is in 16 bits, so it does not count. The added zero is for an empty tensor."""
        flat = self._add(graph, "Concat", self._zero, self._add(graph, "Reshape", name, self._flat), axis=0)
        magnitudes = self._add(graph, "Abs", flat)
        if self._opset >= 9:
            is_infinite = self._add(graph, "Greater", magnitudes, self._largest)
            magnitudes = self._add(graph, "Where", is_infinite, self._zero, magnitudes)
        size = self._add(graph, "Cast", self._add(graph, "Shape", flat), to=FLOAT)
        return [self._add(graph, "ReduceMax", magnitudes), size]

    def _of_subgraphs(self, graph: onnx.GraphProto, node: onnx.NodeProto) -> list[str]:
        start, found = len(self.names), []
        for inner in inner_graphs(node):
            before = len(self.names)
            found.append((inner, before, self._readings(inner), len(self.names)))
        if (end := len(self.names)) == start:
            return []
        for inner, first, parts, last in found:  # a branch gives zeros for the other one
            zeros = (self._constant(np.zeros(2 * count)) for count in (first - start, end - last))
            self._output(inner, [next(zeros), *parts, next(zeros)])
        node.output.append(result := f"§meter{next(self._numbers)}")
        if node.op_type == "If":
            return [result]
        turns = self._add(graph, "Reshape", result, self._constant([-1, 2 * (end - start)], np.int64))
        turns = self._add(graph, "Concat", turns, self._constant(np.zeros((1, 2 * (end - start)))), axis=0)
        if self._opset >= _AXES_AS_INPUT:
            return [self._add(graph, "ReduceMax", turns, self._constant([0], np.int64), keepdims=0)]
        return [self._add(graph, "ReduceMax", turns, axes=[0], keepdims=0)]
