"""Runs ONNX's full checker on a draft. Large weights are passed as inputs, so they are never read."""

import onnx

from ..errors import InputError, first_line
from ..graph.draft import Draft, inline_proto

_READ_BY_INFERENCE = 1024
_APART = "rewriter.kept"


def _set_apart_foreign(graph: onnx.GraphProto, opset: int) -> bool:
    """A target may keep a runtime's own node in the default domain, where the checker takes only ONNX's."""
    found = False
    for node in graph.node:
        if not node.domain and not onnx.defs.has(node.op_type, opset):
            node.domain, found = _APART, True
        for attribute in node.attribute:
            found |= attribute.HasField("g") and _set_apart_foreign(attribute.g, opset)
    return found


def validate(draft: Draft) -> None:
    proto = onnx.ModelProto()
    proto.CopyFrom(draft.skeleton)
    graph = proto.graph
    del graph.sparse_initializer[:]
    if _set_apart_foreign(graph, draft.opset):
        proto.opset_import.add(domain=_APART, version=1)
    listed = {info.name for info in graph.input}
    for name, tensor in draft.weights.items():
        if tensor.size <= _READ_BY_INFERENCE:
            graph.initializer.append(inline_proto(name, tensor))
        elif name not in listed:
            graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.dtype, tensor.shape.numpy()))
    # The checker wants a rank for each input and output. Runtimes do not, and the user's declaration stays.
    rankless = [
        info.type.tensor_type
        for info in (*graph.input, *graph.output)
        if info.type.HasField("tensor_type") and not info.type.tensor_type.HasField("shape")
    ]
    try:
        if rankless:
            onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
        for tensor_type in rankless:
            tensor_type.shape.SetInParent()
        onnx.checker.check_model(proto, full_check=not rankless)
    except Exception as error:  # the binding raises whatever the C++ code threw
        raise InputError(f"the model is not valid ONNX, even after rewriting: {first_line(error)}") from None
