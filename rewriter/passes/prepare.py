"""Brings a model as users have it into the one form that the sweep reads, or says why it is no usable model.

It changes our private copy in place: sorted nodes, unique names, no dead nodes, large constants as initializers.
"""

import graphlib
import itertools
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from .. import limits
from ..authoring.dialects import writes_in_place
from ..errors import InputError
from ..graph.attributes import attributes_of, constant_of
from ..graph.traversal import all_graphs, all_nodes, defined_in, is_read, label, reads, subgraphs
from ..opsets.detection import detected_opset
from ..opsets.mending import mend
from ..opsets.versions import OLDEST_IR_VERSION, schema_at
from .functions import check_functions

_UNREADABLE = (ir.AttributeType.UNDEFINED, ir.AttributeType.GRAPHS)
_LARGE = 2**20


def prepare(model: ir.Model) -> tuple[str, ...]:
    """Returns notes on what was changed."""
    if not model.graph.outputs:
        raise InputError("the model has no outputs")
    notes = _settle_opset(model)
    check_functions(model)
    _order(model.graph, set(), 0)
    notes += mend(model)
    if dropped := _drop_unread(model.graph):
        notes.append(f"{dropped} nodes that no output depends on were left out")
    if model.ir_version < OLDEST_IR_VERSION:
        freeze(model, [value for value in model.graph.inputs if value.is_initializer()])
    _settle_values(model)
    _state_default_axes(model)
    return tuple(notes)


def freeze(model: ir.Model, values: list[ir.Value]) -> None:
    """Inputs with a default become the constants that they default to."""
    frozen = set(values)
    remaining = [value for value in model.graph.inputs if value not in frozen]
    model.graph.inputs.clear()
    model.graph.inputs.extend(remaining)


def _settle_opset(model: ir.Model) -> list[str]:
    imports = model.opset_imports
    if "ai.onnx" in imports:
        imports.setdefault("", imports.pop("ai.onnx"))
    if imports.get("", 0) > onnx.defs.onnx_opset_version():
        raise InputError(f"the model has opset {imports['']}, newer than the installed onnx knows; upgrade onnx")
    if imports.get("", 0) > 0:
        return []
    imports[""] = detected_opset(model)
    return [f"the model declares no opset; its nodes were read as opset {imports['']}"]


def _state_default_axes(model: ir.Model) -> None:
    """ONNX infers this operator through its definition and forgets the default, so its checker rejects a valid node."""
    operator = "MeanVarianceNormalization"
    schema = schema_at(operator, model.opset_imports[""])
    if schema is None or "axes" not in schema.attributes:
        return
    for scope in (model.graph, *model.functions.values()):
        for node in all_nodes(scope):
            if node.op_type == operator and not node.domain and not node.attributes:
                node.attributes.add(ir.AttrInt64s("axes", schema.attributes["axes"].default_value.ints))


def _order(graph: ir.Graph, visible: set[ir.Value], depth: int) -> None:
    """Sorts the nodes if need be, and finds values that come from nowhere."""
    if depth > limits.SUBGRAPH_DEPTH:
        raise InputError(f"the model's subgraphs nest more than {limits.SUBGRAPH_DEPTH} deep, the limit")
    if len({value.name for value in graph.inputs}) < len(graph.inputs):
        raise InputError(f"the graph {graph.name} has two inputs of the same name")
    own = defined_in(graph)
    visible.update(own)
    position = {node: i for i, node in enumerate(graph)}
    in_order = True
    for node, place in position.items():
        for name, attribute in node.attributes.items():
            if attribute.type in _UNREADABLE or attribute.ref_attr_name:
                raise InputError(f"the attribute {name} of the node {label(node)} has no value of a type that is read")
        for inner in subgraphs(node):
            _order(inner, visible, depth + 1)
        for value in reads(node):
            if value not in visible:
                raise InputError(f"the node {label(node)} reads {value.name}, which nothing in the model produces")
            in_order &= position.get(value.producer(), -1) < place  # type: ignore[arg-type]
    for value in graph.outputs:
        if value not in visible:
            raise InputError(f"nothing in the model produces the output {value.name}")
    visible.difference_update(own)
    if not in_order:
        producers = {node: [it for value in reads(node) if (it := value.producer()) in position] for node in position}
        try:
            ordered = list(graphlib.TopologicalSorter(producers).static_order())
        except graphlib.CycleError as cycle:
            raise InputError(f"the graph has a cycle through the node {label(cycle.args[1][0])}") from None
        graph.extend(filter(None, ordered))


def _drop_unread(graph: ir.Graph) -> int:
    """Removes the nodes that no output depends on, and counts those worth a mention."""
    dropped = 0
    for node in reversed(list(graph)):
        if any(map(is_read, node.outputs)) or writes_in_place(node):
            dropped += sum(map(_drop_unread, subgraphs(node)))
        else:
            graph.remove(node, safe=True)
            dropped += node.op_type != "Constant"
    return dropped


def _make_unique(items: Sequence[ir.Value | ir.Node]) -> None:
    taken = {item.name for item in items}
    if len(taken) == len(items):
        return
    seen, suffixes = set(), itertools.count(1)
    for item in items:
        if item.name and item.name in seen:
            item.name = next(name for n in suffixes if (name := f"{item.name}_{n}") not in taken)
        seen.add(item.name)


def _settle_values(model: ir.Model) -> None:
    """Names become unique across subgraphs, and every large or external tensor an initializer of the main graph."""
    graphs = list(all_graphs(model.graph))
    _make_unique([value for graph in graphs for value in defined_in(graph)])
    _make_unique([node for graph in graphs for node in graph])

    def is_bulky(tensor: ir.TensorProtocol | None) -> bool:
        return tensor is not None and (isinstance(tensor, ir.ExternalTensor) or tensor.size > _LARGE)

    for graph in graphs:
        if graph is not model.graph:
            for name, value in list(graph.initializers.items()):
                if is_bulky(value.const_value) and not value.is_graph_input() and not value.is_graph_output():
                    model.graph.register_initializer(graph.initializers.pop(name))
        for node in [node for node in graph if node.op_type == "Constant" and len(node.outputs) == 1]:
            (old,) = node.outputs
            if is_bulky(tensor := constant_of(attributes_of(node))) and not old.is_graph_output():
                new = ir.Value(name=old.name, const_value=tensor)
                old.replace_all_uses_with(new)
                graph.remove(node, safe=True)
                model.graph.register_initializer(new)
