"""An attention mask hides a score by adding -3.4e38, which float16 lacks. Before a Softmax, -10,000 hides it too."""

import numpy as np
import onnx
import onnx_ir as ir

from ..graph.draft import Draft, array_of
from ..graph.nodes import Array
from ..graph.retyping import copied, graphs_in
from ..graph.traits import MEASURES, MOVERS
from .index import FLOAT, Index

HIDDEN = -1e4
_CARRYING = MOVERS | {"Add", "Cast", "Min", "Mul", "Trilu", "Where"}


def with_finite_masks(index: Index) -> tuple[Draft, set[str]] | None:
    """The draft, and the operands of the Softmax nodes that the masks reach. None if there is no such mask."""
    draft, scores = copied(index.draft), set()
    for name, tensor in index.weights.items():
        if (reached := _softmaxes_after(index, name)) and _hides(array := array_of(tensor)):
            draft.weights[name] = ir.Tensor(np.asarray(np.maximum(array, np.float32(HIDDEN))))
            scores |= reached
    for node in (node for graph in graphs_in(draft.skeleton.graph) for node in graph.node):
        is_filled = node.op_type == "ConstantOfShape" and node.attribute and node.attribute[0].t.data_type == FLOAT
        is_mask = is_filled and _hides(onnx.numpy_helper.to_array(node.attribute[0].t))
        if is_mask and (reached := _softmaxes_after(index, node.output[0])):
            node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.array([HIDDEN], np.float32)))
            scores |= reached
    return (draft, scores) if scores else None


def _hides(array: Array) -> bool:
    is_hidden = (array < HIDDEN) & np.isfinite(array)
    return bool(is_hidden.any() and (is_hidden | (array == 0)).all())


def _softmaxes_after(index: Index, constant: str) -> set[str]:
    """Nothing, unless every way from the constant ends in one."""
    pending, seen, scores = [constant], {constant}, set()
    while pending:
        name = pending.pop()
        if name in index.results:
            return set()
        for node in index.readers[name]:
            if node.op_type == "Softmax":
                scores.add(name)
            elif node.op_type in _CARRYING and all(index.types.get(it) == FLOAT for it in node.output):
                pending += set(node.output) - seen
                seen.update(node.output)
            elif node.op_type not in MEASURES:
                return set()
    return scores
