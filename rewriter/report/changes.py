"""Says in words what a repair made of a node. "Reshape became Reshape" would tell nothing."""

from collections.abc import Iterator

from ..graph.attributes import attributes_of
from ..graph.nodes import Node, Value
from ..opsets.respell import input_names
from ..passes.records import Legalized, Rewrite
from ..record import Rewritten
from .text import replacement_of


def change_made(rewrite: Rewrite | None, record: Rewritten | None, legalized: Legalized) -> str:
    if rewrite is None or record is None:
        return "another form inside the subgraph or the clean-up that it went into"
    others = replacement_of([record])
    same = [node for node in rewrite.nodes if node.op_type == rewrite.node.op_type]
    if len(same) != 1 or rewrite.node.domain:
        return others
    changes = ", ".join(_changes(rewrite, same[0], legalized)) or f"in the form {rewrite.rule.name}"
    beside = [name for name in record.replacement if name != rewrite.node.op_type]
    return f"{rewrite.node.op_type} {changes}" + (f", beside {', '.join(beside[:4])}" if beside else "")


def _changes(rewrite: Rewrite, new: Node, legalized: Legalized) -> Iterator[str]:
    names = input_names(new.schema) if new.schema else []
    for position, (value, after) in enumerate(zip(rewrite.node.inputs, new.inputs)):
        before = legalized.values.get(value) if value else None
        if isinstance(before, Value) and after is not None and after is not before:
            name = names[position] if position < len(names) else f"input {position}"
            yield _change_of_input(name, before, after)
    old = attributes_of(rewrite.node)
    for name in sorted(old.keys() | new.attributes.keys()):
        if name not in new.attributes:
            yield f"without `{name}`"
        elif isinstance(value := new.attributes[name], int | float | str | list) and value != old.get(name):
            yield f"with `{name}` = {value}"


def _change_of_input(name: str, before: Value, after: Value) -> str:
    if after.dtype != before.dtype:
        return f"with `{name}` in {after.dtype}"
    if after.is_stored and not before.is_stored:
        return f"with `{name}` as a constant"
    if before.shape is not None and after.shape is not None and len(after.shape) != len(before.shape):
        return f"with `{name}` on {len(after.shape)} axes"
    return f"with another `{name}`" if after.is_constant else f"with `{name}` computed in another way"
