"""`--start-at` and `--end-at`: inner tensors become the inputs and the outputs. No node that remains is changed."""

import difflib
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from ..errors import InputError
from ..graph.nodes import Value, declared_dim, describe, onnx_type, shown
from ..graph.traversal import all_graphs, defined_in, is_read, label
from .editing import Editor, by_name

_NEAREST = 4


def tensors_named(flag: str, names: Sequence[str], graph: ir.Graph) -> list[ir.Value]:
    values = by_name(defined_in(graph))
    for name in names:
        if name not in values:
            raise InputError(f"{flag}: {_why_not(name, graph)}")
    return [values[name] for name in dict.fromkeys(names)]


def _why_not(name: str, graph: ir.Graph) -> str:
    for node in graph:
        if node.name == name:
            return f"{name} is a node; name a tensor, such as its result {', '.join(by_name(node.outputs))}"
    if any(name in by_name(defined_in(inner)) for inner in all_graphs(graph)):
        return f"{name} lies inside an If, a Loop or a Scan; name a tensor of the main graph"
    names = by_name([*graph.inputs, *(value for node in graph for value in node.outputs)])
    nearest = difflib.get_close_matches(name[:200], names, _NEAREST, cutoff=0.5)
    nearest = nearest or [it for it in names if name.lower() in it.lower()][:_NEAREST]
    hint = f"; the nearest names are {', '.join(nearest)}" if nearest else ""
    return f"the model has no tensor {name}{hint}. --list-tensors prints them all"


def set_outputs(graph: ir.Graph, outputs: Sequence[ir.Value]) -> None:
    """What the file declares of an inner value is often stale, so a new output is left to inference."""
    for value in outputs:
        if value.producer() and not value.is_graph_output() and value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))
    graph.outputs.clear()
    graph.outputs.extend(outputs)


def cut(editor: Editor, starts: Sequence[str], ends: Sequence[str]) -> list[str]:
    """Returns what was done."""
    graph, added = editor.graph, []
    if ends:
        set_outputs(graph, tensors_named("--end-at", ends, graph))
        for value in graph.outputs:
            _declare(value, editor.known(value))
    for old in tensors_named("--start-at", starts, graph):
        if old.is_graph_output():
            raise InputError(f"--start-at: {old.name} is an output, so nothing would be left to compute it")
        if not old.is_graph_input():
            added.append(_as_an_input(editor, old))
    editor.drop_unread()
    for value in added:
        if not is_read(value):
            raise InputError(f"--start-at: no output depends on {value.name}, or only through another of these tensors")
    inputs = [*added, *filter(is_read, graph.inputs)]
    graph.inputs.clear()
    graph.inputs.extend(inputs)
    for name, value in list(graph.initializers.items()):
        if not is_read(value) and not value.is_graph_input():
            del graph.initializers[name]
    required = [value for value in inputs if not value.is_initializer()]
    return [
        f"the {kind} are now {_listed(values)}" for kind, values in (("inputs", required), ("outputs", graph.outputs))
    ]


def _as_an_input(editor: Editor, old: ir.Value) -> ir.Value:
    new = ir.Value(name=old.name, type=old.type, shape=old.shape)
    _declare(new, editor.known(old))
    if new.type is None or new.shape is None:
        raise InputError(
            f"--start-at: the type or the rank of {old.name} is neither declared nor follows from the nodes before it; "
            "start at a later tensor, or declare it in the model's value_info"
        )
    old.replace_all_uses_with(new)
    old.name = editor.fresh(f"{old.name}/before")
    return new


def _declare(value: ir.Value, known: Value) -> None:
    if known.dtype is None:
        return
    value.dtype = onnx_type(known.dtype)
    if known.shape is not None:
        value.shape = ir.Shape(list(map(shown, known.shape)))


def _listed(values: Sequence[ir.Value]) -> str:
    return ", ".join(f"{value.name} {_described(value, Value())}" for value in values) or "none"


def _described(value: ir.Value, known: Value) -> str:
    if known.dtype is not None or not isinstance(value.type, ir.TensorType):
        return describe(known)
    dims = None if value.shape is None else [declared_dim(dim) for dim in value.shape]
    shape = None if dims is None else tuple(dim if isinstance(dim, int) else f"{dim or ''}#" for dim in dims)
    return describe(Value(value.type.dtype.numpy(), shape))


def tensor_rows(editor: Editor) -> Iterator[tuple[str, str, str]]:
    """Each tensor that data flows through, in order: its name, its type, and where it comes from."""
    for value in editor.graph.inputs:
        if not value.is_initializer():
            yield str(value.name), _described(value, editor.known(value)), "input"
    for node in editor.graph:
        for name, value in by_name(node.outputs).items():
            if not editor.known(value).is_constant:
                origin = f"{node.op_type} {label(node)}" if node.name else node.op_type
                if value.is_graph_output():
                    origin += ", output"
                yield name, _described(value, editor.known(value)), origin
