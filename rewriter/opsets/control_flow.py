"""What differs between opsets for the nodes that have subgraphs."""

from typing import Any

from ..graph.attributes import attributes_of
from ..graph.nodes import Graph, Node, Value
from ..reasons import NeedsOpset
from .changes import Misfit
from .respell import spell
from .versions import schema_at


def too_new(swept: Node, own: int, opset: int) -> NeedsOpset | None:
    """What a node of opset `own` needs that the lower `opset` lacks."""
    node, inputs, outputs = swept.source, swept.inputs, swept.outputs
    if node.domain or opset >= own:
        return None
    try:
        schema = spell(node.op_type, inputs, attributes_of(node), len(outputs), opset)[0]
    except Misfit as misfit:
        return NeedsOpset(str(misfit), own)
    branches = [it for it in swept.subgraphs if node.op_type == "If" and opset < 11 <= own]
    if len({tuple(value.shape for value in graph.outputs) for graph in branches}) > 1:
        return NeedsOpset("If with branches of two shapes", 11)
    types = [name for constraint in schema.type_constraints for name in constraint.allowed_type_strs]
    if any(it.other_type is not None for it in outputs) and all(name.startswith("tensor") for name in types):
        return NeedsOpset(f"{node.op_type} with sequences", own)
    return None


def without_batch(value: Value) -> Value:
    return Value(value.dtype, value.shape and value.shape[1:])


def unbatched_scan(scan: Node, opset: int) -> Node:
    """Opset 8's Scan, whose values have a batch axis, as a Scan over that axis around a Scan over time."""
    inputs, schema = [it for it in scan.inputs[1:] if it], schema_at("Scan", opset)
    attributes: dict[str, Any] = dict(scan.attributes)
    if directions := attributes.pop("directions", None):
        attributes["scan_input_directions"] = directions
    sample = Graph([*map(without_batch, inputs)], outputs=[*map(without_batch, scan.outputs)])
    sample.nodes.append(Node("Scan", [*sample.inputs], attributes, sample.outputs, scan.source, schema=schema))
    over_batch = {"body": sample, "num_scan_inputs": len(inputs)}
    return Node("Scan", [*inputs], over_batch, scan.outputs, scan.source, schema=schema)
