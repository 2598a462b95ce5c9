"""What stays in float32 whatever error the inputs at hand show, because other inputs may overflow it or lose it.

A tensor that needs float32 keeps the node that makes it, and all that read it.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from ..graph.draft import mapped
from ..graph.nodes import Value
from ..graph.ranges import Range, Ranges
from ..graph.traits import MEASURES
from .index import FLOAT, LARGE, Index
from .observing import Observed

MARGIN = 4  # between the largest value that was seen and the largest that the type holds
_LONG_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.UINT32, ir.DataType.UINT64)
_SUMS = ("ReduceMean", "ReduceSum")
_SIZE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "Loop": 0, "Range": 1, "Reshape": 1, "Tile": 1}

OVERFLOW = "its values may overflow"
VANISH = "its values may vanish"
SQUARES = "it sums squares"
COUNTS = "it computes with sizes or positions"
LENGTH = "its values are rounded to a length"


class Hazards:
    def __init__(self, index: Index, observed: Observed, values: Mapping[str, Value]) -> None:
        """`values` are the sweep's, by their names in the draft."""
        self._index, self._peaks, self._values, self._ranges = index, observed.peaks, values, Ranges()
        limits: Any = ml_dtypes.finfo(index.half.numpy())
        self._largest, self._least, self._exact = float(limits.max), float(limits.tiny), 2 / float(limits.eps)
        counts, sizes = self._counts()
        self.wide = dict(self._wide(counts & sizes)) | dict.fromkeys(self._behind_lengths(), LENGTH)
        self.kept: dict[str, str] = {}
        for key, step in index.steps.items():
            reasons = [self.wide[name] for name in (*step.outputs, *step.inputs.values()) if name in self.wide]
            if step.why_not:
                self.kept[key] = step.why_not
            elif reasons:
                self.kept[key] = reasons[0]
            elif not counts.isdisjoint(step.outputs):
                self.kept[key] = COUNTS

    def _range(self, name: str) -> Range:
        return self._ranges[self._values[name]] if name in self._values else Range()

    def _wide(self, sizes: set[str]) -> Iterator[tuple[str, str]]:
        index = self._index
        for name, tensor in index.weights.items():
            magnitudes = np.abs(mapped(tensor))
            peak = float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
            if peak > self._largest:
                yield name, OVERFLOW
            elif 0 < peak < self._least:
                yield name, VANISH
        if self._largest > 1e38:  # bfloat16 has the range of float32
            return
        for name in (name for name, dtype in index.types.items() if dtype == FLOAT and name not in index.weights):
            peak, known = self._peaks.get(name, 0), self._range(name)
            is_near_the_end = peak * MARGIN > self._largest
            grows_with_sizes = name in sizes and known.peak < np.inf
            if known.peak > self._largest and (is_near_the_end or grows_with_sizes):
                yield name, OVERFLOW
            elif 0 < peak < self._least * MARGIN or 0 < known.least < self._least:  # such as a variance and its epsilon
                yield name, VANISH
        for node in index.nodes:
            result = node.output[0]
            is_unbounded_exp = node.op_type == "Exp" and self._range(result).peak > self._largest
            if is_unbounded_exp and self._peaks.get(result, 0) ** 2 > self._largest:
                yield result, OVERFLOW  # it would, for an operand twice as large
            for total in self._sums_of_squares(node):
                yield from ((result, SQUARES), (total, SQUARES))

    def _sums_of_squares(self, node: onnx.NodeProto) -> list[str]:
        """The square of 256 overflows, and that of 0.0001 vanishes."""
        if node.op_type == "ReduceSumSquare":
            return [node.output[0]]
        is_square = node.op_type == "Mul" and node.input[0] == node.input[1]
        if is_square or (node.op_type == "Pow" and self._range(node.input[1]) == (2, 2)):
            return [it.output[0] for it in self._index.readers[node.output[0]] if it.op_type in _SUMS]
        return []

    def _behind_lengths(self) -> set[str]:
        """All that flows into a rounding whose result becomes a size, as in the durations of a speech synthesiser.

        However small an error is there, it gives some input a result of another length.
        """
        nodes = self._index.nodes

        def with_ancestors(names: Iterable[str]) -> set[str]:
            found = set(names)
            for node in reversed(nodes):
                if node.op_type not in MEASURES and not found.isdisjoint(node.output):
                    found.update(filter(None, node.input))
            return found

        sizes = with_ancestors(node.input[_SIZE_INPUTS[node.op_type]] for node in nodes if _takes_a_size(node))
        roundings = [node for node in nodes if node.op_type in ("Ceil", "Floor", "Round") and node.output[0] in sizes]
        behind = with_ancestors(node.input[0] for node in roundings)
        return {name for name in behind if self._index.types.get(name) == FLOAT}

    def _counts(self) -> tuple[set[str], set[str]]:
        """The floats that are computed from integers and small constants alone, and all tensors that sizes lead to.

        A position is exact in float16 only up to 2,048, and a short sample would not show that.
        """
        index, counts = self._index, set[str]()
        sizes = {name for node in index.nodes if node.op_type in MEASURES for name in node.output}
        without_data = {name for name, tensor in index.weights.items() if tensor.size <= LARGE}
        for node in index.nodes:
            floats = [name for name in node.input if index.types.get(name) == FLOAT]
            if node.op_type in MEASURES or not without_data.issuperset(floats) or not node.input:
                continue
            without_data.update(node.output)
            if not sizes.isdisjoint(node.input):
                sizes.update(node.output)
            is_integer = node.op_type == "Cast" and index.types.get(node.input[0]) in _LONG_INTEGERS
            is_large = (is_integer or node.op_type == "Range") and self._range(node.output[0]).peak > self._exact
            if is_large or not counts.isdisjoint(floats):
                counts.update(name for name in node.output if index.types.get(name) == FLOAT)
        return counts, sizes


def _takes_a_size(node: onnx.NodeProto) -> bool:
    return not node.domain and node.op_type in _SIZE_INPUTS
