"""`--channels-first` and `--channels-last`: an input or output gets another order of axes.

The new Transpose moves through elementwise nodes, such as a normalisation, if it then meets one that it merges with.
"""

from collections.abc import Sequence

import onnx_ir as ir

from ..errors import InputError
from ..graph.nodes import shown
from ..graph.traits import ELEMENTWISE
from .editing import Editor, input_or_output, is_standard


def relaid(editor: Editor, name: str, channels_first: bool) -> list[int]:
    """Returns the order: the new tensor is the old one, transposed by it."""
    flag = "--channels-first" if channels_first else "--channels-last"
    value = input_or_output(flag, name, editor.graph)
    known = editor.known(value).shape
    dims: list[object] = list(value.shape or ())
    if known is not None and len(known) != len(dims):
        dims = list(map(shown, known))
    if (rank := len(dims)) < 3:
        raise InputError(f"{flag}: {name} needs a known rank of 3 or more, for a batch, channels and a further axis")
    order = [0, rank - 1, *range(1, rank - 1)] if channels_first else [0, *range(2, rank), 1]
    if value.is_graph_input():
        _relay_input(editor, value, order)
    else:
        value = _relay_output(editor, value, order)
    value.shape = ir.Shape([dims[axis] for axis in order])  # type: ignore[misc]
    return order


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _relay_input(editor: Editor, value: ir.Value, order: list[int]) -> None:
    chain, last = [], value
    while len(last.uses()) == 1 and _data_of(editor, node := last.consumers()[0], len(order)) is last:
        if node.outputs[0].is_graph_output():
            break
        chain.append(node)
        last = node.outputs[0]
    if all(is_standard(node, "Transpose") for node in last.consumers()):
        _transpose_chain(editor, chain, order)
    else:
        last = value
    back, uses = inverse(order), list(last.uses())
    others = [use for use in uses if not is_standard(use.node, "Transpose")]
    restored = editor.first("Transpose", last, perm=back) if others else last
    for node, position in uses:
        if not is_standard(node, "Transpose"):
            node.replace_input_with(position, restored)
            continue
        merged = [back[axis] for axis in _order_of(node, len(order))]
        node.attributes.add(ir.AttrInt64s("perm", merged))
        if merged == sorted(merged) and not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(last)


def _relay_output(editor: Editor, value: ir.Value, order: list[int]) -> ir.Value:
    chain: list[ir.Node] = []
    first = value
    while (node := first.producer()) and _is_private(first, value) and (data := _data_of(editor, node, len(order))):
        chain.append(node)
        first = data
    transpose = first.producer()
    if transpose is None or not is_standard(transpose, "Transpose") or not (source := transpose.inputs[0]):
        return editor.replace_output(value, editor.add(None, "Transpose", value, perm=order))
    merged = [_order_of(transpose, len(order))[axis] for axis in order]
    if merged != sorted(merged):
        source = editor.add(transpose, "Transpose", source, perm=merged)
    if not chain:
        return editor.replace_output(value, source)
    _transpose_chain(editor, chain, order)
    chain[-1].replace_input_with(list(chain[-1].inputs).index(first), source)
    return value


def _is_private(value: ir.Value, output: ir.Value) -> bool:
    """Whether nothing but the way to this output reads it."""
    if value is output:
        return not value.uses()
    return len(value.uses()) == 1 and not value.is_graph_output()


def _order_of(transpose: ir.Node, rank: int) -> list[int]:
    return list(transpose.attributes.get_ints("perm") or reversed(range(rank)))


def _data_of(editor: Editor, node: ir.Node, rank: int) -> ir.Value | None:
    """The one operand of an elementwise node whose others are constants."""
    if not is_standard(node, *ELEMENTWISE) or node.graph is not editor.graph or len(node.outputs) > 1:
        return None
    data = [value for value in node.inputs if value and not editor.known(value).is_constant]
    if len(data) != 1 or len(editor.known(data[0]).shape or ()) != rank:
        return None
    return data[0] if len(editor.known(node.outputs[0]).shape or ()) == rank else None


def _transpose_chain(editor: Editor, chain: Sequence[ir.Node], order: list[int]) -> None:
    for node in chain:
        node.outputs[0].shape = None
        for position, value in enumerate(node.inputs):
            array = editor.known(value).constant()
            if value and array is not None and array.size > 1:
                array = array.reshape((1,) * (len(order) - array.ndim) + array.shape).transpose(order)
                node.replace_input_with(position, editor.constant(array.copy(), str(value.name)))
