"""What each value of the original was computed through. An output is judged by its own ancestors alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ..graph.attributes import attributes_of
from ..graph.traits import MEASURES, MOVERS
from ..graph.traversal import all_nodes, reads
from ..passes.records import Legalized
from .tolerance import ROUNDING

_EXACT = MOVERS | {"Constant"}


@dataclass(frozen=True)
class Ancestry:
    precision: str = "float64"  # the coarsest float type that a node rounded to
    is_quantised: bool = False  # then rounded activations flip, and the flips spread
    has_data: bool = False  # False if it follows from constants and sizes

    def __or__(self, other: "Ancestry") -> "Ancestry":
        if other is self or other is _CONSTANT:
            return self
        precision = max(self.precision, other.precision, key=ROUNDING.__getitem__)
        return Ancestry(precision, self.is_quantised or other.is_quantised, self.has_data or other.has_data)


_CONSTANT = Ancestry()


def ancestries(legalized: Legalized) -> dict[str, Ancestry]:
    """By name, for the values of the main graph."""
    graph, found = legalized.model.graph, dict[str, Ancestry]()
    for value in graph.inputs:
        is_empty = getattr(legalized.values.get(value), "count", None) == 0
        found[str(value.name)] = Ancestry(has_data=not value.is_initializer() and not is_empty)
    for node in graph:
        ancestry = _CONSTANT
        for value in () if node.op_type in MEASURES else reads(node):
            ancestry = found.get(str(value.name), _CONSTANT) | ancestry
        for inner in all_nodes([node]):
            for precision in _roundings(inner, legalized):
                if ROUNDING[precision] > ROUNDING[ancestry.precision]:
                    ancestry |= Ancestry(precision)
            if may_tip_codes(inner):
                ancestry |= Ancestry(is_quantised=True)
        for value in node.outputs:
            found[str(value.name)] = ancestry
    return found


def _roundings(node: ir.Node, legalized: Legalized) -> Iterator[str]:
    """The float types that the node rounds to. A stored float16, or one that is only moved, is exact."""
    if (rewrite := legalized.rewrites.get(node)) and rewrite.narrowed:
        yield "float32"
    for value in () if node.op_type in _EXACT else node.outputs:
        dtype = getattr(legalized.values.get(value), "dtype", None)
        if dtype is not None and (name := dtype.type.__name__) in ROUNDING:
            yield name


def may_tip_codes(node: ir.Node) -> bool:
    """Whether it rounds values that two right computations may give a little differently."""
    return rounds_activations(node) and not _quantises_an_input(node)


def rounds_activations(node: ir.Node) -> bool:
    op_type = node.op_type
    if op_type.startswith(("QLinear", "QGemm", "QAttention", "QEmbed", "QMoE")):
        return True
    attributes: Mapping[str, Any] = attributes_of(node) if node.domain else {}
    return ("Quantize" in op_type and op_type != "DequantizeLinear") or attributes.get("accuracy_level") == 4


def _quantises_an_input(node: ir.Node) -> bool:
    """Straight into an output. Every runtime sees the same bits there, so no earlier rounding has tipped a code."""
    is_quantiser = node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear")
    return is_quantiser and node.outputs[0].is_graph_output() and not any(it and it.producer() for it in node.inputs)
