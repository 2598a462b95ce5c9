"""Sweeps a subgraph into the graph around it, any number of times, for the rewrites that remove control flow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from ... import limits
from ...authoring.builder import Op
from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.nodes import Array, Node, Value
from ...graph.traversal import all_nodes
from ..records import Rewrite
from .materialize import as_argument
from .static_shapes import Evaluator

# Given some values, gives what the subgraph's outputs became and its rewrites. Raises Unsupported if a node blocks.
Walk = Callable[[ir.Graph, dict[ir.Value, Any]], tuple[list[Any], list[Rewrite]]]


@dataclass
class Budget:
    """Shared by a whole sweep, because loops nest."""

    nodes: int = 0


@dataclass
class Bodies:
    """For one node. `rewrites` collects those made inside it, whose notes become its own."""

    op: Op
    walk: Walk
    evaluator: Evaluator
    budget: Budget
    captured: Mapping[ir.Value, Any]
    is_inlined: bool  # whether the node is itself in such a copy, so that only what follows from it is compared
    rewrites: list[Rewrite] = field(default_factory=list)

    def inlined(
        self, graph: ir.Graph, inputs: Sequence[Any], instead: Mapping[ir.Value, Any] | None = None
    ) -> list[Any]:
        """The outputs. `instead` stands in for values that the subgraph reads from outside."""
        self.require_room(graph, 1)
        self.budget.nodes += _size_of(graph)
        emitter, given = self.op._emitter, {**dict(zip(graph.inputs, inputs)), **(instead or {})}
        source = emitter.source
        with emitter.legality.last_resort(False):
            outputs, rewrites = self.walk(
                graph, {it: x._value if isinstance(x, Tensor) else x for it, x in given.items()}
            )
        emitter.begin(source)
        self.rewrites += rewrites
        return [as_argument(self.op, value) for value in outputs]

    def require_room(self, graph: ir.Graph, copies: int) -> None:
        if self.budget.nodes + copies * _size_of(graph) > limits.UNROLLED_NODES:
            raise Unsupported(f"unrolling copies more than {limits.UNROLLED_NODES} nodes of this model, the limit")

    @contextmanager
    def recording(self) -> Iterator[list[Node]]:
        """The list holds the nodes that were emitted inside, once the block has ended."""
        graph, nodes = self.op._emitter.graph, list[Node]()
        start = len(graph.nodes)
        yield nodes
        nodes += graph.nodes[start:]

    def content(self, x: Tensor) -> Array | None:
        value: Value = x._value
        self.evaluator.compute(value)
        return value.constant()


def _size_of(graph: ir.Graph) -> int:
    return 1 + sum(1 for _ in all_nodes(graph))
