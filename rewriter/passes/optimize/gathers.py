"""Gives each Gather a table of its own, for a converter that takes two on one table for the same node.

    Gather(x, i), Gather(x, j)    become    Gather(x, i), Gather(Pad(x), j)

No rule can do that, since it does not see the other readers of its input.
"""

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from ...authoring.restrictions import VIEWS
from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.matching import made_by, operand, operator_of
from ...graph.nodes import Node, Value
from ..legalize.static_shapes import Evaluator
from .editor import Editor
from .walk import Round


class GatherRound(Round):
    def __init__(self, editor: Editor, evaluator: Evaluator) -> None:
        super().__init__(editor, evaluator)
        self._indices: dict[Value, dict[Value | None, int]] = defaultdict(dict)  # each table's, numbered in order
        self.still_merged: dict[ir.Node, Unsupported] = {}

    def _simplified(self, old: Node, node: Node) -> Sequence[Value] | None:
        if operator_of(node) not in ("Gather", "GatherND") or node.outputs[0].sizes is not None:
            return None
        seen, index = self._indices[_behind_views(operand(node))], operand(node, 1)
        rows = seen.setdefault(None if index.is_constant else index, len(seen))  # it tells constants apart
        if not rows:
            return None
        results = self._by_first_of([lambda *_: self._on_a_longer_table(node, rows)], old, node)
        if results is None:
            why = "the target takes it for another Gather on the same table, and cannot pad a copy of that table"
            self.still_merged[node.source] = Unsupported(why, way_out="allow Pad and Concat")
        return results

    def _on_a_longer_table(self, node: Node, rows: int) -> Value:
        op, attributes = self._editor.op, node.attributes
        table, index = Tensor(op, operand(node)), Tensor(op, operand(node, 1))
        axis = table.axis(attributes.get("axis", attributes.get("batch_dims", 0)))
        with self._editor.replacing(node):
            longer = table.pad({axis: (0, rows)})
            if index.range.low < 0:  # then the end has to stay as it is too
                longer = op.concat([longer, table], axis)
            return op.several(1, node.op_type, longer, index, **attributes)[0]._value


def _behind_views(value: Value) -> Value:
    while view := made_by(value, *VIEWS):
        value = operand(view)
    return value
