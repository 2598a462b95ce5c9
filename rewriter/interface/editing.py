"""A private copy of a model, with what a sweep has found out about its values, and small edits to it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..authoring.restrictions import suggestion
from ..errors import InputError
from ..graph.nodes import Value, declared_dim, onnx_type
from ..graph.traversal import all_graphs, defined_in, is_read
from ..passes.records import Legalized


class Editor:
    def __init__(self, model: ir.Model, legalized: Legalized) -> None:
        """`legalized` is a sweep of a model whose values have the same names."""
        self.model, self.graph = model, model.graph
        known = {old.name: new for old, new in legalized.values.items() if isinstance(new, Value)}
        values = [value for graph in all_graphs(model.graph) for value in defined_in(graph)]
        self._known = {value: known[value.name] for value in values if value.name in known}
        self._taken = {value.name for value in values}

    def known(self, value: ir.Value | None) -> Value:
        """The type, shape and content that it had before any edit."""
        return self._known.get(value, Value()) if value else Value()

    def alias(self, new: ir.Value, old: ir.Value) -> None:
        self._known[new] = self.known(old)

    def fresh(self, wish: str) -> str:
        while wish in self._taken:
            wish += "_"
        self._taken.add(wish)
        return wish

    def constant(self, content: Any, wish: str = "sizes") -> ir.Value:
        array = content if isinstance(content, np.ndarray) else np.array(content, np.int64)
        name = self.fresh(f"{wish}/{len(self._taken)}")
        value = ir.val(name, const_value=ir.tensor(array, name=name))
        self.graph.register_initializer(value)
        return value

    def add(self, before: ir.Node | None, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        """A new node's result. The node goes `before` another, or last."""
        result = ir.Value(name=self.fresh(f"{inputs[0].name}/{op_type}"))
        node = ir.node(op_type, inputs, attributes, outputs=[result])
        if before is None:
            self.graph.append(node)
        else:
            before.prepend(node)
        return result

    def first(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self.add(next(iter(self.graph), None), op_type, *inputs, **attributes)

    def through(self, value: ir.Value, op_type: str, **attributes: Any) -> ir.Value:
        """Puts a node between an input of the model and all that read it."""
        uses = list(value.uses())
        result = self.first(op_type, value, **attributes)
        for node, position in uses:
            node.replace_input_with(position, result)
        return result

    def replace_output(self, old: ir.Value, new: ir.Value) -> ir.Value:
        """Returns the value that is now the output, under the old name."""
        if new.producer() is None or (new is not old and new.is_graph_output()):
            new = self.add(None, "Identity", new)
        name = str(old.name)
        for position, output in enumerate(list(self.graph.outputs)):
            if output is old:
                self.graph.outputs[position] = new
        old.name = self.fresh(f"{name}/before")
        new.name, new.type, new.shape = name, old.type, old.shape
        return new

    def declare_types(self) -> None:
        for value, known in self._known.items():
            if known.dtype is not None and value.producer() and not value.is_graph_output():
                value.type = ir.TensorType(onnx_type(known.dtype))

    def drop_unread(self) -> None:
        for node in reversed(list(self.graph)):
            if not any(map(is_read, node.outputs)):
                self.graph.remove(node, safe=True)


def is_standard(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and not node.domain and node.op_type in op_types


def named(flag: str, name: str, values: Mapping[str, ir.Value], what: str) -> ir.Value:
    if name not in values:
        listed = f"; it has {', '.join(values)}" if len(values) <= 8 else ""
        raise InputError(f"{flag}: the model has no {what} {name}{suggestion(name, values)}{listed}")
    return values[name]


def by_name(values: Sequence[ir.Value]) -> dict[str, ir.Value]:
    return {str(value.name): value for value in values if value.name}


def fits(shape: Sequence[int], value: ir.Value) -> bool:
    dims = list(map(declared_dim, value.shape or ()))
    return len(dims) == len(shape) and all(dim == size for dim, size in zip(dims, shape) if isinstance(dim, int))


def input_or_output(flag: str, name: str, graph: ir.Graph) -> ir.Value:
    value = named(flag, name, by_name([*graph.inputs, *graph.outputs]), "input or output")
    if value.is_initializer():
        raise InputError(f"{flag}: {name} has a stored value; --pin makes it a constant")
    if value.is_graph_input() and value.is_graph_output():
        raise InputError(f"{flag}: {name} is both an input and an output")
    if value.type is not None and not isinstance(value.type, ir.TensorType):
        raise InputError(f"{flag}: {name} is no tensor")
    return value
