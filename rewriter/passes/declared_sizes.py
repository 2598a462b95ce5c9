"""Restores an output's declared size that inference could not confirm, if it holds at other input sizes too.

An exporter declares its example's sizes, so such a size may be right, or stale. Sweeps of our own result with several
static input sizes tell which. A size that depends on data stays open.
"""

from dataclasses import replace

import onnx
import onnx_ir as ir

from ..errors import InputError, Unsupported
from ..graph.draft import Draft
from ..graph.nodes import Shape, declared_dim
from .legalize.sweep import sweep
from .plan import Plan
from .prepare import prepare
from .records import Assembled

# A size for the first axis, and one for the others. They reach past what a model might clamp to.
_PROBES = ((2, 64), (67, 2080), (1, 3), (3, 96))


def with_confirmed_sizes(assembled: Assembled, plan: Plan) -> Assembled:
    graph = assembled.draft.skeleton.graph
    open_sizes = {
        (position, axis): size
        for position, (value, info) in enumerate(zip(assembled.legalized.model.graph.outputs, graph.output))
        if value.shape is not None and len(value.shape) == len(info.type.tensor_type.shape.dim)
        for axis, (size, dim) in enumerate(zip(map(declared_dim, value.shape), info.type.tensor_type.shape.dim))
        if isinstance(size, int) and not dim.WhichOneof("value")
    }
    if (
        not open_sizes
        or assembled.legalized.blocked
        or all(it.count is not None for it in assembled.legalized.graph.inputs)
    ):
        return assembled
    confirmations = 0
    for probe in _PROBES:
        if open_sizes and (shapes := _shapes_at(assembled.draft, plan, *probe)) is not None:
            confirmations += 1
            open_sizes = {
                (i, axis): n for (i, axis), n in open_sizes.items() if (shapes[i] or ())[axis : axis + 1] == (n,)
            }
    if not open_sizes or confirmations < 2:
        return assembled
    skeleton = onnx.ModelProto()
    skeleton.CopyFrom(assembled.draft.skeleton)
    for (position, axis), size in open_sizes.items():
        skeleton.graph.output[position].type.tensor_type.shape.dim[axis].dim_value = size
    return replace(assembled, draft=Draft(skeleton, assembled.draft.weights))


def _shapes_at(draft: Draft, plan: Plan, first: int, others: int) -> list[Shape | None] | None:
    """The outputs' shapes, or None if the model does not take these sizes."""
    model = draft.to_ir()
    for value in model.graph.inputs:
        if value.shape is not None and isinstance(value.type, ir.TensorType):
            dims = enumerate(map(declared_dim, value.shape))
            value.shape = ir.Shape([dim if isinstance(dim, int) else others if axis else first for axis, dim in dims])
    try:
        prepare(model)
        return [value.shape for value in sweep(model, replace(plan, keep_opset=True), {}, first=False).graph.outputs]
    except (InputError, Unsupported):
        return None
