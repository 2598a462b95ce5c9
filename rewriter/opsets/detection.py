"""Finds the opset of a file that declares none, from the forms of its nodes."""

import onnx
import onnx_ir as ir

from ..errors import InputError
from ..graph.traversal import all_nodes
from .versions import NEWEST_OPSET, OLDEST_OPSET, schema_at

_CHANGED_MEANING = {"Hardmax": 13, "LogSoftmax": 13, "Softmax": 13, "RoiAlign": 16, "DFT": 20}


def detected_opset(model: ir.Model) -> int:
    """The oldest opset that all nodes fit. It is refused if another would fit too and give other results."""
    nodes = [node for node in all_nodes(model.graph) if not node.domain and onnx.defs.has(node.op_type)]
    forms = {(node.op_type, len(node.inputs), frozenset(node.attributes)) for node in nodes}

    def fits(opset: int, op_type: str, inputs: int, attributes: frozenset[str]) -> bool:
        schema = schema_at(op_type, opset)
        return bool(schema and schema.min_input <= inputs <= schema.max_input and attributes <= {*schema.attributes})

    # Before IR version 3 there were no imports, and opset 1 was implied.
    first = 1 if model.ir_version < 3 else OLDEST_OPSET
    order: list[int] = [*range(first, NEWEST_OPSET + 1), *range(first - 1, 0, -1)]
    fitting = [opset for opset in order if all(fits(opset, *form) for form in forms)]
    unclear = [op for op, _, _ in forms if len({opset < _CHANGED_MEANING.get(op, 0) for opset in fitting}) > 1]
    if not fitting or (unclear and first > 1):
        cause = f"the meaning of its {min(unclear)} depends on it" if unclear else "its nodes fit none"
        raise InputError(f"the model declares no opset, and {cause}; add an opset_import to the file")
    return fitting[0]
