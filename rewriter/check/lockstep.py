"""Walks the original model on real values, and returns its outputs.

Nodes that stayed run in ONNX Runtime, a piece at a time. At each rewritten node the replacement runs and is judged, and
the walk goes on with its results, so errors neither pile up nor hide. A value is dropped after its last use.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from .. import limits
from ..authoring.binding import values_of
from ..authoring.builder import Op
from ..authoring.complex import Complex
from ..authoring.dialects import is_list, literal_of
from ..authoring.emitter import Emitter
from ..graph.attributes import attributes_of, constant_of
from ..graph.draft import array_of
from ..graph.nodes import Graph, Node, Value
from ..graph.traversal import all_nodes, label, reads, subgraphs
from ..opsets.versions import has_batched_scan
from ..options import Options
from ..passes.records import Legalized, Rewrite
from ..record import Comparison
from ..runtimes.failures import Rejected
from ..runtimes.onnxruntime import Pieces
from . import allowances
from .findings import Different, Doubt, Findings
from .hard_inputs import HardInputs, arrays_of, signature_of_rewrite
from .hazards import draws
from .node_check import NodeCheck
from .original import Original
from .replacements import Piece
from .tolerance import compare

_NODES_PER_PIECE, _WEIGHTS_PER_PIECE = 500, 2**27


class Lockstep:
    def __init__(self, legalized: Legalized, options: Options, pieces: Pieces) -> None:
        self.legalized, self._options, self._pieces = legalized, options, pieces
        self.findings = Findings()
        emitter = Emitter(legalized.opset, legalized.target, legalized.choices)
        self._op = Op(emitter, lambda _: [])  # binds a reference's arguments
        self.original = Original(legalized.model, pieces)
        self._values: dict[ir.Value, Any] = {}  # of the original
        self._held: dict[Value, Any] = {}  # the same arrays, as the replacements know them
        self._sizes: dict[str, int] = {}  # the number behind each named size, in this run
        self._given = False
        self._as_referenced: Collection[ir.Node] = ()
        self._tried_hard: set[object] = set()  # the signatures of rewrite that have met hard inputs
        self._random = {value for node in legalized.model.graph if draws(legalized, node) for value in node.outputs}
        self.draws: dict[str, Any] = {}  # what each random node of the main graph gave in the last run
        self._crossing: set[Value] = set()  # made for one node and read by another
        self._arguments: set[ir.Value] = set()  # of any rewrite
        self._left_behind: dict[ir.Node, list[Node]] = {}  # by the members of a pattern, in reverse order
        self._borrowed: dict[ir.Node, list[Value]] = {}  # the results of those that other nodes read, such as a size
        self._expiring = self._lifetimes()

    def run(
        self,
        feeds: Mapping[str, Any],
        given: bool,
        as_referenced: Collection[ir.Node] = (),
        draws: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """The outputs. `given` says that the inputs are the user's own.

        After the nodes in `as_referenced`, the walk goes on with the reference's results instead of the replacement's.
        `draws` repeats those of an earlier run.
        """
        graph, self._given, self._as_referenced = self.legalized.model.graph, given, as_referenced
        self._sizes, self.draws = {}, dict(draws or {})
        try:
            self._walk(graph, [feeds.get(str(value.name)) for value in graph.inputs], top=True)
            return [self._fetch(value) for value in graph.outputs]
        finally:
            self._values, self._held = {}, {}

    def _lifetimes(self) -> dict[ir.Node, list[Any]]:
        """The values, old and new, that each node of the main graph is the last to need."""
        nodes, absorbed = list(self.legalized.model.graph), self.legalized.absorbed
        place = {inner: i for i, node in enumerate(nodes) for inner in all_nodes([node])}
        last: dict[Any, int] = {}
        # The copies of an unrolled body belong to the loop's rewrite.
        owners = {new: node for node, it in self.legalized.rewrites.items() if subgraphs(node) for new in it.nodes}

        def use(items: Iterable[Any], until: int) -> None:
            for item in items:
                last[item] = max(last.get(item, 0), until)

        def owner(new_node: Node) -> ir.Node:
            return owners.get(new_node, new_node.source)

        def visit(graph: Graph) -> None:
            for new_node in reversed(graph.nodes):
                inputs = list(filter(None, new_node.inputs))
                for inner in new_node.subgraphs:
                    visit(inner)
                    inputs += inner.outputs
                # A list is put together where it is read, not where its items were made.
                use(
                    inputs,
                    len(nodes) if new_node.op_type == "SequenceConstruct" else place.get(new_node.source, len(nodes)),
                )
                if new_node.source in absorbed:
                    self._left_behind.setdefault(new_node.source, []).append(new_node)
                for new in inputs:
                    if new.origin is not None and not new_node.kept:  # it may read past its arguments
                        self._arguments.add(new.origin)
                    if new.producer and owner(new.producer) is not owner(new_node):
                        self._crossing.add(new)
                        if new.producer.source in absorbed and new_node.source not in absorbed:
                            self._borrowed.setdefault(new.producer.source, []).append(new)

        visit(self.legalized.swept)
        for node, position in place.items():
            use((*filter(None, node.inputs), *node.outputs), position)
            use((value for graph in subgraphs(node) for value in graph.outputs), position)
            if rewrite := self.legalized.rewrites.get(node):
                arguments = [*rewrite.call.values(), *(it for member in rewrite.members for it in reads(member))]
                self._arguments.update(arguments)
                results = values_of(rewrite.results)
                use((*arguments, *results), position)
                self._crossing.update(it for it in results if it.producer and owner(it.producer) is not node)
        for value, position in list(last.items()):
            if isinstance(value, ir.Value) and isinstance(new := self.legalized.values.get(value), Value):
                use([new], position)
        use(self.legalized.model.graph.outputs, len(nodes))
        expiring: dict[ir.Node, list[Any]] = {}
        for item, position in last.items():
            if position < len(nodes):
                expiring.setdefault(nodes[position], []).append(item)
        return expiring

    # The original

    def _fetch(self, value: ir.Value) -> Any:
        if value not in self._values and value.const_value is not None:
            small = getattr(self.legalized.values.get(value), "array", None)
            return array_of(value.const_value) if small is None else small
        return self._values[value]

    def _store(self, values: Iterable[ir.Value], results: Iterable[Any]) -> None:
        for value, result in zip(values, results):
            if result is None and value.const_value is not None:
                result = array_of(value.const_value)
            if value in self._random and result is not None:
                result = self.draws.setdefault(str(value.name), result)
            self._values[value] = result
            new = self.legalized.values.get(value)
            if isinstance(new, Value) and new.origin is value:
                self._held[new] = result
            if isinstance(new, Complex):
                new = new.re._value
            if isinstance(new, Value) and isinstance(result, np.ndarray):
                named = [
                    *zip(new.shape or (), result.shape),
                    *(() if new.sizes is None else zip(new.sizes.flat, result.flat)),
                ]
                self._sizes.update((name, int(size)) for name, size in named if isinstance(name, str))

    def _walk(self, graph: ir.Graph, inputs: Sequence[Any], top: bool = False) -> list[Any]:
        self._store(graph.inputs, inputs)
        pending: list[ir.Node] = []
        passed: list[ir.Node] = []
        weights = 0
        for position, node in enumerate(graph):
            passed.append(node)
            if node in self.legalized.absorbed:
                if node in self._borrowed:
                    self._run_kept(pending)
                    self._run_left_behind(node)
                    pending = []
                continue
            if literal := literal_of(node):
                self._store(node.outputs, literal)
                continue
            if (
                node.op_type == "Constant"
                and not node.domain
                and (tensor := constant_of(attributes_of(node))) is not None
            ):
                self._store(node.outputs, [array_of(tensor)])
                continue
            if (special := self._handler(node)) is None:
                pending.append(node)
                weights += sum(
                    value.const_value.nbytes for value in node.inputs if value and value.const_value is not None
                )
                if len(pending) < _NODES_PER_PIECE and weights < _WEIGHTS_PER_PIECE:
                    continue
            self._run_kept(pending)
            if special:
                self._expire(passed[:-1] if top else [])
                self._store(node.outputs, special(node))
            if top:
                self._expire(passed)
                self._options.progress("checking", position, len(graph))
            pending, passed, weights = [], [], 0
        self._run_kept(pending)
        return [self._fetch(value) for value in graph.outputs]

    def _expire(self, nodes: list[ir.Node]) -> None:
        for item in (item for node in nodes for item in self._expiring.get(node, ())):
            (self._held if isinstance(item, Value) else self._values).pop(item, None)

    def _handler(self, node: ir.Node) -> Callable[[ir.Node], list[Any]] | None:
        if node in self.legalized.rewrites:
            return self._flattened if node in self.legalized.nested else self._rewritten
        if node.outputs and node.outputs[0] in self._random:
            return lambda node: self.original.run([node], self._fetch, [it for it in node.outputs if it.name])
        if is_list(node):
            return lambda node: [[value and self._fetch(value) for value in node.inputs]]
        if node in self.legalized.decided:
            return self._decided
        changed = (inner in self.legalized.rewrites or inner in self.legalized.decided for inner in all_nodes([node]))
        return self._nested if node in self.legalized.nested and any(changed) else None

    def _run_kept(self, nodes: list[ir.Node]) -> None:
        inside = set(nodes)
        wanted = [
            value
            for node in nodes
            for value in node.outputs
            if value.is_graph_output()
            or value in self._arguments
            or any(user not in inside for user, _ in value.uses())
        ]
        if wanted:
            self._store(wanted, self.original.run(nodes, self._fetch, wanted))

    # The replacements

    def _replacement(self, rewrite: Rewrite) -> Piece:
        shared = (value for new in rewrite.nodes for value in new.outputs if value in self._crossing)
        return Piece(self.legalized, rewrite.nodes, (*values_of(rewrite.results), *shared))

    def _run_left_behind(self, member: ir.Node) -> None:
        piece = Piece(self.legalized, self._left_behind[member][::-1], self._borrowed[member])
        self._held.update(piece.run(self._pieces, self._held))

    def _rewritten(self, node: ir.Node) -> list[Any]:
        rewrite = self.legalized.rewrites[node]
        piece = self._replacement(rewrite)
        found: dict[Value, Any] = {}

        def replacement(instead: Mapping[ir.Value, Any]) -> list[Any]:
            known = {new: it for value, array in instead.items() for new, it in self._parts(value, array)}
            computed = piece.run(self._pieces, {**self._held, **known} if known else self._held)
            if not instead:
                found.update(computed)
            return [arrays_of(result, computed.__getitem__) for result in rewrite.results]

        def is_variable(value: ir.Value) -> bool:
            values = values_of(self.legalized.values[value])
            return len(set(values)) == len(values) and not any(it.is_constant or it in from_sizes for it in values)

        from_sizes = self.legalized.from_sizes
        variable = list(filter(is_variable, rewrite.call.values()))
        node_check = NodeCheck(rewrite, self._op, self.original, self._options, self.findings, self._given)
        got, want = node_check.run(self._fetch, replacement, variable)
        signature = signature_of_rewrite(rewrite, self.legalized)
        if want is not None and self._options.hard_inputs and signature not in self._tried_hard:
            parts = dict(part for value in rewrite.call.values() for part in self._parts(value, self._fetch(value)))
            HardInputs(node_check, self.legalized, self._pieces, self._fetch, parts | self._held, self._sizes).run()
            self._tried_hard.add(signature)
        self._held.update(found)
        if node in self._as_referenced and want is not None:
            with np.errstate(over="ignore"):  # too large for the type is infinite
                got = [np.asarray(b, a.dtype) if isinstance(a, np.ndarray) else a for a, b in zip(got, want)]
            self._held.update(part for value, array in zip(node.outputs, got) for part in self._parts(value, array))
        return got

    def _parts(self, value: ir.Value, array: Any) -> list[tuple[Value, Any]]:
        known = self.legalized.values[value]
        if isinstance(known, Complex):
            return [(known.re._value, array.real.copy()), (known.im._value, array.imag.copy())]
        return [(known, array)] if isinstance(known, Value) else []

    # Control flow

    def _decided(self, node: ir.Node) -> list[Any]:
        taken = node.attributes["then_branch" if self._fetch(reads(node)[0]).all() else "else_branch"].value
        if taken is not self.legalized.decided[node]:
            raise Different(Comparison(label(node), "ONNX Runtime", problem="this If took the branch that was removed"))
        return self._walk(taken, [])

    def _flattened(self, node: ir.Node) -> list[Any]:
        """The form that kept its subgraphs is checked first. Around foreign nodes, it is also the reference."""
        rewrite, want = self.legalized.rewrites[node], self._nested(node)
        if not rewrite.misleads_runtime:
            return self._rewritten(node)
        comparison = Comparison(label(node), "its own body")
        try:
            found = self._replacement(rewrite).run(self._pieces, self._held)
        except Rejected as error:
            comparison.problem = f"its replacement fails: {error}"
            raise Different(comparison, rewrite) from None
        self._held.update(found)
        got = [arrays_of(result, found.__getitem__) for result in rewrite.results]
        if rewrite.rule.random:
            self.findings.doubts[node] = Doubt("it draws random numbers, so its results cannot be equal")
        elif compare(comparison, got, want, allowances.at_an_output(self._options)).problem:
            raise Different(comparison, rewrite)
        else:
            self.findings.record(node, comparison)
        return got

    def _nested(self, node: ir.Node) -> list[Any]:
        """The bodies are walked to check the nodes inside them. The results come from the rewritten node as a whole."""
        new_node, inputs = self.legalized.nested[node], [value and self._fetch(value) for value in node.inputs]
        walk = {"If": self._if, "Loop": self._loop, "Scan": self._scan}.get(node.op_type)
        want = walk(attributes_of(node), inputs) if walk else None
        try:
            found = Piece(self.legalized, [new_node], new_node.outputs).run(self._pieces, self._held)
        except Rejected as error:
            if want is None:
                raise
            raise Different(Comparison(label(node), "its own body", problem=f"it fails: {error}")) from None
        got = [found[new] for new in new_node.outputs]
        is_random = any(it in self.findings.doubts or draws(self.legalized, it) for it in all_nodes([node]))
        if want is not None and not is_random:
            tolerance = allowances.at_an_output(self._options)
            comparison = compare(Comparison(label(node), "its own body"), got[: len(want)], want, tolerance)
            if comparison.problem:
                raise Different(comparison)
        return got

    def _if(self, attributes: dict[str, Any], inputs: list[Any]) -> list[Any]:
        taken, other = (attributes[name] for name in ("then_branch", "else_branch")[:: 1 if inputs[0].all() else -1])
        with contextlib.suppress(Rejected):  # the condition may be there to keep these values out
            self._walk(other, [])
        return self._walk(taken, [])

    def _loop(self, attributes: dict[str, Any], inputs: list[Any]) -> list[Any] | None:
        count, going, *state = inputs
        going = np.array(True) if going is None else going
        for turn in range(limits.CHECKED_ITERATIONS + 1):
            if not going.all() or (count is not None and (turn >= count).any()):
                return state
            if turn < limits.CHECKED_ITERATIONS:
                counter = np.full([1] * len(self.legalized.values[attributes["body"].inputs[0]].shape), turn, np.int64)
                still, *results = self._walk(attributes["body"], [counter, going, *state])
                going, state = going if inputs[1] is None else still, results[: len(state)]
        return None

    def _scan(self, attributes: dict[str, Any], inputs: list[Any]) -> list[Any] | None:
        if has_batched_scan(self.legalized.model.opset_imports[""]):  # its first sample checks the nodes inside
            self._scan_of_one(attributes, [array[0] for array in inputs[1:]])
            return None
        return self._scan_of_one(attributes, inputs)

    def _scan_of_one(self, attributes: dict[str, Any], inputs: list[Any]) -> list[Any] | None:
        state, scanned = inputs[: -attributes["num_scan_inputs"]], inputs[-attributes["num_scan_inputs"] :]
        axes, backwards = (
            attributes.get(f"scan_input_{name}") or [0] * len(scanned) for name in ("axes", "directions")
        )
        rows = [
            np.moveaxis(array, axis, 0)[:: -1 if back else 1] for array, axis, back in zip(scanned, axes, backwards)
        ]
        for turn in range(min(len(rows[0]), limits.CHECKED_ITERATIONS)):
            state = self._walk(attributes["body"], [*state, *(np.asarray(row[turn]) for row in rows)])[: len(state)]
        return state if len(rows[0]) <= limits.CHECKED_ITERATIONS else None
