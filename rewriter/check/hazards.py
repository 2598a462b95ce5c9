"""What can be seen, before a model is run, to make running it pointless."""

from collections.abc import Collection

import onnx_ir as ir

from .. import limits
from ..graph.nodes import RANDOM, Value, describe
from ..graph.traversal import all_nodes, label, reads
from ..passes.legalize.subgraphs import certain_turns
from ..passes.records import Legalized


def past_a_limit(legalized: Legalized) -> str | None:
    """Why the model is too large to be run."""
    for value, new in legalized.values.items():
        if isinstance(new, Value) and not new.is_constant and (new.count or 0) > limits.CHECKED_ELEMENTS:
            return f"{value.name} is {describe(new)}, more than {limits.CHECKED_ELEMENTS} elements, the limit"
    for node, new_node in legalized.nested.items():
        if node.op_type == "Loop" and certain_turns(new_node.inputs, new_node.subgraphs[0]) > limits.LOOP_ITERATIONS:
            return f"the Loop {label(node)} runs more than {limits.LOOP_ITERATIONS} times, the limit"
    return None


def draws(legalized: Legalized, node: ir.Node) -> bool:
    """Whether the node itself, or what it became, draws random numbers."""
    if node in legalized.rewrites:
        rewrite = legalized.rewrites[node]
        if rewrite.rule.random or any(new.op_type in RANDOM for new in rewrite.nodes):
            return True
    training = node.inputs[2] if node.op_type == "Dropout" and len(node.inputs) > 2 else None
    mode = legalized.values.get(training) if training else None
    return node.op_type in RANDOM or (mode is not None and (mode.array is None or bool(mode.array.any())))


def downstream_of_chance(legalized: Legalized, fed: Collection[str] = ()) -> set[str]:
    """The outputs that random numbers flow into, other than those that are `fed` by name."""
    tainted: set[ir.Value] = set()
    for node in legalized.model.graph:
        if any(draws(legalized, it) for it in all_nodes([node])) or (tainted and not tainted.isdisjoint(reads(node))):
            tainted.update(value for value in node.outputs if value.name not in fed)
    return {str(value.name) for value in legalized.model.graph.outputs if value in tainted}
