"""Runs a draft as a device would that stores 16 bits between nodes and computes in float32 inside each.

ONNX Runtime on a CPU drops those roundings, and so hides overflow. Here the draft is widened to float32, and each value
that it types with 16 bits is rounded by a pair of casts, which the runtime keeps.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..check.whole_model import Outputs
from ..graph.draft import Draft, array_of, inline_proto
from ..graph.nodes import RANDOM
from ..graph.retyping import element_types, graphs_in, widened
from ..graph.traits import MOVERS
from ..runtimes.failures import Rejected
from ..runtimes.onnxruntime import open_session, run_session
from .index import FLOAT, LARGE

_EXACT = (MOVERS | {"If", "Loop", "Max", "MaxPool", "Min", "Relu", "Where"}) - {"Pad"}  # they only choose among values

Feeds = Mapping[str, Any]


class Simulator:
    """For drafts whose weights, where they have one name and type, are the same."""

    def __init__(self, half: ir.DataType) -> None:
        self._half = half
        self._arrays: dict[tuple[str, ir.DataType], Any] = {}

    def run(
        self, draft: Draft, inputs: Sequence[Feeds], extended: Callable[[onnx.GraphProto], object] | None = None
    ) -> Iterator[Outputs | None]:
        """None where the model rejects the inputs. Raises CannotLoad. An `extended` draft is not rounded."""
        wide = widened(draft, self._half)
        graph = wide.skeleton.graph
        if extended:
            extended(graph)
        else:
            self._round(graph, {name for name, dtype in element_types(draft).items() if dtype == self._half})
        is_random = _seed(graph)
        weights = self._as_inputs(wide, draft)
        content, session = wide.skeleton.SerializeToString(), None
        for feeds in inputs:
            if session is None or is_random:  # a new session starts the draws again
                session = open_session(content)
            try:
                results = run_session(session, {**weights, **{name: self._wide(it) for name, it in feeds.items()}})
            except Rejected:
                yield None
                continue
            yield dict(zip((info.name for info in graph.output), results))

    def _wide(self, array: Any) -> Any:
        return array.astype(np.float32) if getattr(array, "dtype", None) == self._half.numpy() else array

    def _round(self, graph: onnx.GraphProto, narrow: set[str]) -> None:
        numbers = itertools.count()
        for inner in reversed(list(graphs_in(graph))):
            rounded = onnx.GraphProto()
            for node in inner.node:
                rounded.node.append(node)
                outputs = rounded.node[-1].output
                for position, name in enumerate(node.output):
                    if name in narrow and node.op_type not in _EXACT:
                        outputs[position], stored = f"§{next(numbers)}", f"§{next(numbers)}"
                        rounded.node.append(onnx.helper.make_node("Cast", [outputs[position]], [stored], to=self._half))
                        rounded.node.append(onnx.helper.make_node("Cast", [stored], [name], to=FLOAT))
            del inner.node[:]
            inner.node.extend(rounded.node)

    def _as_inputs(self, wide: Draft, draft: Draft) -> dict[str, Any]:
        """Large weights are fed, so that no session copies them. Returns those."""
        graph, fed = wide.skeleton.graph, {}
        listed = {info.name for info in graph.input}
        del graph.sparse_initializer[:]
        for name, tensor in wide.weights.items():
            if tensor.size < LARGE or tensor.dtype.numpy().isbuiltin != 1 or tensor.dtype == ir.DataType.STRING:
                graph.initializer.append(inline_proto(name, tensor))
                continue
            if (key := (name, draft.weights[name].dtype)) not in self._arrays:
                self._arrays[key] = array_of(tensor)
            fed[name] = self._arrays[key]
            if name not in listed:
                graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.dtype, tensor.shape.numpy()))
        return fed


def _seed(graph: onnx.GraphProto) -> bool:
    """Gives each random node a seed, so that two drafts draw alike. Says whether there is one."""
    nodes = (node for inner in graphs_in(graph) for node in inner.node)
    drawing = [node for node in nodes if node.op_type in RANDOM or (node.op_type == "Dropout" and len(node.input) > 2)]
    for number, node in enumerate(drawing, 1):
        if not any(attribute.name == "seed" for attribute in node.attribute):
            node.attribute.append(
                onnx.helper.make_attribute("seed", number if node.op_type == "Dropout" else float(number))
            )
    return bool(drawing)
