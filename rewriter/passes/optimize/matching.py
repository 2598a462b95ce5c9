"""Reads nodes in the spelling of any opset, and matches small trees of them."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ...authoring.pattern import Traced, Variable
from ...graph.nodes import RANDOM, Node, Value

# `(operator, *inputs)`, a name to bind, a number, or a list of alternatives.
Tree: TypeAlias = tuple[Any, ...] | str | float | list[Any]
Bound: TypeAlias = dict[str, Value]

_COMMUTATIVE = frozenset({"Add", "And", "Max", "Min", "Mul", "Or"})
_SHORT = 64  # elements of a list of axes, sizes or pads


def operator_of(node: Node) -> str:
    return f"{node.source.domain}::{node.op_type}" if node.kept and node.source.domain else node.op_type


def may_draw(node: Node) -> bool:
    is_training = node.op_type == "Dropout" and has(node, 2) and number(operand(node, 2)) != 0
    return node.op_type in RANDOM or is_training or any(may_draw(it) for graph in node.subgraphs for it in graph.nodes)


def is_pure(node: Node) -> bool:
    """Whether it is a standard node without subgraphs whose results follow from its inputs."""
    return operator_of(node) == node.op_type and not node.subgraphs and not may_draw(node)


def operand(node: Node, position: int = 0) -> Value:
    """An input. Of one that is left out, nothing is known."""
    return (node.inputs[position] if position < len(node.inputs) else None) or Value()


def has(node: Node, position: int) -> bool:
    return position < len(node.inputs) and node.inputs[position] is not None


def orders(node: Node) -> list[tuple[Value, Value]]:
    """The two operands, and the other way round if that is the same."""
    if len(node.inputs) != 2:
        return []
    pair = operand(node, 0), operand(node, 1)
    return [pair, pair[::-1]] if node.op_type in _COMMUTATIVE else [pair]


def made_by(value: Value, *operators: str) -> Node | None:
    node = value.producer
    return node if node and operator_of(node) in operators and node.outputs[0] is value else None


def plain_producer(value: Value) -> Node | None:
    """The node that computes this value and no other, if it is pure."""
    node = value.producer
    return node if node and len(node.outputs) == 1 and not value.is_stored and is_pure(node) else None


def ints(node: Node, position: int, attribute: str = "") -> list[int] | None:
    """A constant input, or the attribute that stood for it in older opsets."""
    if attribute in node.attributes:
        return list(node.attributes[attribute])
    array = operand(node, position).constant(_SHORT)
    return None if array is None else array.ravel().tolist()


def axes_of(node: Node, rank: int) -> list[int] | None:
    """The axes of a reduction, a Squeeze or an Unsqueeze, in order and from 0, if it states any."""
    axes = ints(node, 1, "axes")
    return sorted(axis % rank for axis in axes) if axes and rank else None


def number(value: Value) -> float | None:
    array = value.constant(1)
    return array.item() if array is not None and array.size == 1 and array.dtype.kind in "biuf" else None


def matches(tree: Tree, value: Value, bound: Bound) -> Iterator[Bound]:
    """`("Add as sum", "x", 1.0)` binds `x` and `sum`. A number matches only itself, rounded to float32."""
    if isinstance(tree, list):
        for alternative in tree:
            yield from matches(alternative, value, bound)
    elif isinstance(tree, str):
        if bound.get(tree, value) is value:
            yield {**bound, tree: value}
    elif isinstance(tree, tuple):
        operator, _, name = tree[0].partition(" as ")
        node = made_by(value, operator)
        if node and value.shape is not None and not (name and bound.get(name, value) is not value):
            bound = {**bound, name: value} if name else bound
            for inputs in (
                orders(node) if operator in _COMMUTATIVE else [[operand(node, i) for i in range(len(tree) - 1)]]
            ):
                yield from _each(tree[1:], list(inputs), bound)
    elif number(value) in (tree, float(np.float32(tree))):
        yield bound


def _each(trees: tuple[Tree, ...], values: list[Value], bound: Bound) -> Iterator[Bound]:
    if not trees:
        yield bound
        return
    for found in matches(trees[0], values[0], bound):
        yield from _each(trees[1:], values[1:], found)


def match(tree: Tree, node: Node) -> Bound | None:
    return next(matches(tree, node.outputs[0], {}), None)


def arguments_of(form: Traced, node: Node) -> dict[str, Any] | None:
    """If a pattern's form ends in this node: its variables, and the attributes that it does not fix, by name."""
    for bound in matches(form.root, node.outputs[0], {}):
        found: dict[str, Any] = {name: value for name, value in bound.items() if name not in form.nodes}
        members = [(bound[name].producer, *written) for name, written in form.nodes.items() if name in bound]
        if all(member and _binds(member, count, fixed, found) for member, count, fixed in members):
            return found
    return None


def _binds(member: Node, count: int, fixed: dict[str, Any], found: dict[str, Any]) -> bool:
    """Adds the member's attributes to `found`. Nothing of it may go unseen, and a name has one value."""
    given = [has(member, position) for position in range(max(count, len(member.inputs)))]
    if given != [position < count for position in range(len(given))] or not fixed.keys() <= member.attributes.keys():
        return False
    for name, value in member.attributes.items():
        wanted = fixed.get(name, Variable(name))
        if isinstance(wanted, Variable):
            wanted = found.setdefault(wanted, value)
        if not np.array_equal(wanted, value):
            return False
    return True
