"""Checks `--optimize`. Wherever a named value is made in a new way, both ways run on the same values."""

from collections import Counter, defaultdict
from typing import Any

import onnx_ir as ir

from ..graph.draft import array_of
from ..graph.traversal import reads
from ..options import Options
from ..passes.records import Optimized
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.onnxruntime import Pieces
from .findings import Different, Findings
from .original import Original
from .tolerance import Tolerance, compare

_NODES_PER_PIECE = 200


class Regions:
    def __init__(self, optimized: Optimized, options: Options, pieces: Pieces, random: set[str]) -> None:
        self.findings = Findings()
        self._before, self._after = optimized.before.to_ir(), optimized.draft.to_ir()
        self._run_before, self._run_after = Original(self._before, pieces), Original(self._after, pieces)
        self._tolerance, self._random = Tolerance(options.rtol, options.atol, "float32", 10), random
        self._place = {value.name: i for i, node in enumerate(self._before.graph) for value in node.outputs}
        self._old = {value.name: value for node in self._before.graph for value in node.outputs}
        self._order = {node: i for i, node in enumerate(self._after.graph)}
        self._due: dict[int, list[tuple[ir.Value, list[ir.Node], list[Any]]]] = defaultdict(list)
        self._readers = Counter(value.name for node in self._before.graph for value in reads(node))
        made = (value for node in self._after.graph for value in node.outputs)
        for value in (*self._after.graph.initializers.values(), *made):
            if value.name and value.name in self._old and _recipe(value) != _recipe(self._old[value.name]):
                nodes, names = self._region(value)
                self._due[max(self._place.get(name, 0) for name in names)].append((value, nodes, names))
                self._readers.update(names)

    def _region(self, value: ir.Value) -> tuple[list[ir.Node], list[Any]]:
        """The new nodes behind a value, and the names of the old values that comparing it takes."""
        nodes, names, pending = set[ir.Node](), [value.name], [value]
        while pending:
            if (node := pending.pop().producer()) and node not in nodes:
                nodes.add(node)
                for read in (read for read in reads(node) if not read.is_initializer()):
                    (
                        names.append(read.name)
                        if read.name in self._old or read.is_graph_input()
                        else pending.append(read)
                    )
        return sorted(nodes, key=self._order.__getitem__), names

    def run(self, feeds: dict[str, Any], given: bool) -> list[Any]:
        values, readers, pending = dict(feeds), self._readers.copy(), []

        def fetch(value: ir.Value) -> Any:
            if value.const_value is not None and value.name not in feeds:
                return array_of(value.const_value)
            return values[str(value.name)]

        for position, node in enumerate(self._before.graph):
            pending.append(node)
            if position not in self._due and len(pending) < _NODES_PER_PIECE:
                continue
            done = [value.name for node in pending for value in reads(node)]
            readers.subtract(done)
            wanted = [value for node in pending for value in node.outputs if value.name and readers[value.name]]
            values.update(zip((str(it.name) for it in wanted), self._run_before.run(pending, fetch, wanted)))
            for value, nodes, names in self._due.get(position, ()):
                self._compare(value, nodes, fetch, values[str(value.name)])
                readers.subtract(names)
                done += names
            for name in done:
                if not readers[name]:
                    values.pop(str(name), None)
            pending = []
        return []

    def _compare(self, value: ir.Value, nodes: list[ir.Node], fetch: Any, want: Any) -> None:
        comparison = Comparison(f"the value {value.name}", "the graph before --optimize")
        try:
            (got,) = self._run_after.run(nodes, fetch, [value]) if nodes else [fetch(value)]
        except (CannotLoad, Rejected) as error:
            comparison.problem = f"it fails: {error}"
            raise Different(comparison) from None
        if not self._random and compare(comparison, [got], [want], self._tolerance).problem:
            raise Different(comparison)


def _recipe(value: ir.Value) -> object:
    node = value.producer()
    if node is None:
        return None
    inputs = [it and (id(it.const_value) if it.is_initializer() else it.name) for it in node.inputs]
    return node.op_type, inputs, [ir.serde.serialize_attribute(it) for it in node.attributes.values()]
