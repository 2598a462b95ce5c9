"""`--no-zipmap`: a classifier's final list of dicts becomes the tensor that it was made from, under the same name."""

import onnx_ir as ir

from ..errors import InputError
from ..graph.traversal import is_read

_SHOWN_LABELS = 8


def drop_zipmaps(model: ir.Model) -> list[str]:
    """Changes our private copy in place. Returns a note for each output."""
    graph, notes = model.graph, []
    for position, old in enumerate(list(graph.outputs)):
        node = old.producer()
        while node is not None and node.op_type == "Identity" and node.inputs and node.inputs[0] is not None:
            node = node.inputs[0].producer()
        if node is None or (node.domain, node.op_type) != ("ai.onnx.ml", "ZipMap"):
            continue
        listed = [label for attribute in node.attributes.values() for label in attribute.value]
        order = sorted(range(len(listed)), key=listed.__getitem__)  # as ONNX Runtime's dicts have them
        labels = [listed[column] for column in order]
        new = ir.Value(name=old.name, type=ir.TensorType(ir.DataType.FLOAT), shape=ir.Shape([None, len(labels)]))
        old.name = f"{old.name}/dicts"  # in case another node reads it
        if labels == listed:
            graph.append(ir.node("Identity", node.inputs, outputs=[new]))
        else:
            columns = ir.val(f"{new.name}/columns", const_value=ir.tensor(order, ir.DataType.INT64))
            graph.register_initializer(columns)
            graph.append(ir.node("Gather", [*node.inputs, columns], {"axis": 1}, outputs=[new]))
        graph.outputs[position] = new
        while (unread := old.producer()) and not any(map(is_read, unread.outputs)) and unread.inputs[0] is not None:
            old = unread.inputs[0]
            graph.remove(unread, safe=True)
        shown = ", ".join(map(str, labels[:_SHOWN_LABELS])) + " and so on" * (len(labels) > _SHOWN_LABELS)
        notes.append(f"the output {new.name} is now a tensor, whose columns are the classes {shown}")
    if not notes:
        raise InputError("--no-zipmap: no output of the model comes from a ZipMap node")
    return notes
