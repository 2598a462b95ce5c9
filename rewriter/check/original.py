"""Runs nodes of the original model, as they are in its file."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import first_line
from ..graph.traversal import all_nodes, captured, label
from ..runtimes.failures import CannotLoad, Rejected, TooSlow
from ..runtimes.kernels import newest_runnable
from ..runtimes.onnxruntime import Pieces
from ..runtimes.precision import depends_on_threads, without_rounding, without_saturation

_LAGS_FROM = 22  # the first opset that ONNX Runtime lacks kernels for

Fetch = Callable[[ir.Value], Any]


class Original:
    def __init__(self, model: ir.Model, pieces: Pieces) -> None:
        self._model, self._pieces = model, pieces
        self.left_the_runtime = False  # for a node that stays
        self.has_shortcuts = False  # which `as_meant` had to turn off

    def run(self, nodes: Sequence[ir.Node], fetch: Fetch, wanted: Sequence[ir.Value]) -> list[Any]:
        """In ONNX Runtime. Only a node that it has no kernel for goes to ONNX's own evaluator."""
        try:
            return self.in_runtime(nodes, fetch, wanted)
        except TooSlow:
            raise
        except CannotLoad as error:
            if len(nodes) == 1:
                self.left_the_runtime = True
                return self.in_evaluator(nodes[0], fetch, wanted, error)
        found: dict[ir.Value, Any] = {}
        for node in nodes:
            outputs = [value for value in node.outputs if value.name]
            found.update(zip(outputs, self.run([node], lambda it: found[it] if it in found else fetch(it), outputs)))
        return [found[value] for value in wanted]

    def in_runtime(self, nodes: Sequence[ir.Node], fetch: Fetch, wanted: Sequence[ir.Value]) -> list[Any]:
        return self._pieces.run(*self._piece(nodes, fetch, wanted), nodes)

    def as_meant(self, nodes: Sequence[ir.Node], fetch: Fetch, wanted: Sequence[ir.Value], saturate: bool) -> list[Any]:
        """In ONNX Runtime, without the shortcuts of its quantised kernels. A replacement may `saturate` as they do."""
        model, feeds, outputs = self._piece(nodes, fetch, wanted)
        as_written = model.SerializeToString(), list(map(id, feeds.values()))
        for node in model.graph.node:
            self.has_shortcuts |= depends_on_threads(node, feeds)
            without_rounding(node)
            if not saturate:
                without_saturation(node, feeds)
        self.has_shortcuts |= as_written != (model.SerializeToString(), list(map(id, feeds.values())))
        return self._pieces.run(model, feeds, outputs, nodes)

    def in_evaluator(self, node: ir.Node, fetch: Fetch, wanted: Sequence[ir.Value], why: CannotLoad) -> list[Any]:
        from onnx.reference import ReferenceEvaluator

        model, feeds, outputs = self._piece([node], fetch, wanted)
        model.graph.input.extend(onnx.ValueInfoProto(name=name) for name in feeds)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        try:
            evaluator = ReferenceEvaluator(model)
        except Exception:  # it raises many types for an operator that it lacks
            raise CannotLoad(f"ONNX Runtime cannot run the node {label(node)}: {why}") from None
        try:
            with warnings.catch_warnings(action="ignore"):
                return [it if isinstance(it, list) else np.asarray(it) for it in evaluator.run(None, feeds)]
        except Exception as error:
            raise Rejected(f"{label(node)}: {first_line(error)}") from None

    def _piece(
        self, nodes: Sequence[ir.Node], fetch: Fetch, wanted: Sequence[ir.Value]
    ) -> tuple[onnx.ModelProto, dict[str, Any], list[str]]:
        """Values are numbered, so that equal pieces share a session. A subgraph needs the real names."""
        model = onnx.ModelProto()
        names = {value: str(value.name) for node in nodes for value in captured(node)}
        produced = {value for node in nodes for value in node.outputs}

        def name(value: ir.Value | None) -> str:
            return names.setdefault(value, f"§{len(names)}") if value is not None and value.name else ""

        for node in nodes:
            proto = model.graph.node.add(op_type=node.op_type, domain=node.domain, overload=node.overload)
            proto.input.extend(map(name, node.inputs))
            proto.output.extend(map(name, node.outputs))
            for attribute in node.attributes.values():
                ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)
        opsets = {node.domain: 1 for node in nodes} | self._model.opset_imports
        if (
            len(nodes) == 1 and not nodes[0].domain and opsets[""] >= _LAGS_FROM
        ):  # the versions that have no kernel only added types
            opsets[""] = newest_runnable(nodes[0].op_type, opsets[""]) or opsets[""]
        for domain, version in opsets.items():
            model.opset_import.add(domain=domain, version=max(version, 1))
        if any(node.op_identifier() in self._model.functions for node in all_nodes(nodes)):
            model.functions.extend(map(ir.serde.serialize_function, self._model.functions.values()))
        feeds = {text: fetch(value) for value, text in names.items() if value not in produced}
        return model, feeds, [name(value) for value in wanted]
