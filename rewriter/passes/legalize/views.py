"""For `--max-rank`: takes a finished graph, and gives one that goes around the reshapes to too many axes.

The rules in `rules/standard/ranks.py` compute on merged axes and reshape the result back, so each can be checked
against its node. That leaves the many axes only between two reshapes:

    x[2,6,6,4] -> Reshape[2,2,3,2,3,4] -> Reshape[4,3,2,12]    becomes    x -> Reshape[4,3,2,12]
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...authoring.builder import Op
from ...authoring.restrictions import VIEWS
from ...authoring.tensor import Size, Tensor
from ...errors import InputError, Unsupported
from ...graph.nodes import Graph, Node, Shape, Value, describe
from ...graph.serialize import needed
from ...shapes.inference import Invalid
from ...shapes.propagation import elements


def require_few_axes(source: ir.Graph, graph: Graph, max_rank: int) -> None:
    """The interface stays as it is, so it must obey the limit already."""
    for value, new in zip((*source.inputs, *source.outputs), (*graph.inputs, *graph.outputs)):
        if len(new.shape or ()) > max_rank:
            raise InputError(f"--max-rank {max_rank}: the model's own input or output {value.name} is {describe(new)}")


class Views:
    """`op` must be new: sizes that it has measured before might come later in the graph."""

    def __init__(self, op: Op, max_rank: int) -> None:
        self._op, self._emitter, self._max_rank = op, op._emitter, max_rank
        self._instead: dict[Value, Value] = {}

    def bypassed(self, graph: Graph) -> Graph:
        result = Graph(graph.inputs, source=graph.source)
        with self._emitter.inside(result), self._emitter.legality.last_resort():
            for node in needed(graph.nodes, set(graph.outputs)):
                if not self._went_around(node):
                    result.nodes.append(self._rewired(node))
        result.outputs = [self._instead.get(value, value) for value in graph.outputs]
        return result

    def _rewired(self, node: Node) -> Node:
        inputs = [value and self._instead.get(value, value) for value in node.inputs]
        inner = {name: self.bypassed(it) for name, it in node.attributes.items() if isinstance(it, Graph)}
        is_changed = inner or inputs != node.inputs
        return replace(node, inputs=inputs, attributes=node.attributes | inner) if is_changed else node

    def _is_tall(self, value: Value) -> bool:
        return len(value.shape or ()) > self._max_rank

    def _tensor(self, value: Value) -> Tensor:
        return Tensor(self._op, self._instead.get(value, value))

    def _went_around(self, node: Node) -> bool:
        if node.op_type not in (*VIEWS, "Shape", "Size") or (node.kept and node.source.domain):
            return False
        (x, *_), (y,) = node.inputs, node.outputs
        if x is None or not self._is_tall(x) or self._is_tall(y):
            return False
        self._emitter.begin(node.source)
        try:
            new = self._replacement(node, x, y)._value
        except (Unsupported, Invalid):  # the node stays, and is reported
            self._emitter.undo()
            return False
        if new.origin is None and new.producer is not None:
            new.origin, new.shape = y.origin, y.shape
        self._instead[y] = new
        return True

    def _replacement(self, node: Node, x: Value, y: Value) -> Tensor:
        if node.op_type == "Shape":
            part = slice(node.attributes.get("start", 0), node.attributes.get("end"))
            return self._op.tensor(self._sizes(x)[part], np.int64)
        if node.op_type == "Size":
            return self._op.tensor(math.prod(self._sizes(x)))
        while self._is_tall(x) and x.producer and x.producer.op_type in VIEWS and x.producer.inputs[0]:
            x = x.producer.inputs[0]
        if x.is_constant and y.count is not None:
            return self._tensor(x).repacked(y.shape or (), np.dtype(x.dtype), np.reshape, y.shape)
        return self._tensor(x).reshape(self._viewed_sizes(node))

    def _sizes(self, value: Value) -> list[Size]:
        """Those of a tall view are worked out from its node, so that nothing measures the view itself."""
        if self._is_tall(value) and value.producer and value.producer.op_type in VIEWS:
            return self._viewed_sizes(value.producer)
        return self._tensor(value).sizes

    def _viewed_sizes(self, node: Node) -> list[Size]:
        (x, *rest), (y,) = [value for value in node.inputs if value], node.outputs
        shape = Tensor(self._op, y).shape
        if y.count is not None:
            return [int(dim) for dim in shape]
        before = self._sizes(x)
        if node.op_type == "Flatten":
            axis = node.attributes.get("axis", 1)
            return [math.prod(before[:axis]), math.prod(before[axis:])]
        if node.op_type != "Reshape":
            axes = self._tensor(rest[0]).constant if rest else node.attributes.get("axes", [])
            if axes is None or (node.op_type == "Squeeze" and not len(axes)):
                raise Unsupported
            places = sorted(int(axis) % max(len(before), len(shape)) for axis in axes)
            for place in places if node.op_type == "Unsqueeze" else ():
                before.insert(place, 1)
            return [size for i, size in enumerate(before) if node.op_type != "Squeeze" or i not in places]
        return self._reshaped_sizes(before, self._tensor(rest[0]), shape, not node.attributes.get("allowzero"))

    def _reshaped_sizes(self, before: list[Size], wish: Tensor, shape: Shape, copies: bool) -> list[Size]:
        """In Reshape's second input, -1 stands for what is left and 0 may copy a size. Either may be computed."""
        op, names = self._op, elements(wish._value)
        sizes: list[Size] = [dim if isinstance(dim, int) else it for dim, it in zip(shape, op._elements(wish))]
        is_natural = self._emitter.inference.symbols.is_natural
        unsure = [
            i for i, it in enumerate(sizes) if isinstance(it, Tensor) and (names is None or not is_natural(names[i]))
        ]
        for i, size in enumerate(sizes[: len(before)] if copies else ()):
            sizes[i] = op.Where(op.Equal(size, 0), before[i], size) if i in unsure else before[i] if size == 0 else size
        given: Any = math.prod(sizes)
        left = math.prod(before) // op.maximum(abs(given), 1)
        return [
            op.Where(size < 0, left, size) if i in unsure else left if size == -1 else size
            for i, size in enumerate(sizes)
        ]
