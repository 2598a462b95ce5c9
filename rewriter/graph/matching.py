"""Reads nodes in the spelling of any opset, and matches small trees of them."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .nodes import RANDOM, Node, Value

# `(operator, *inputs)`, a name to bind, a number, or a list of alternatives.
Tree: TypeAlias = tuple[Any, ...] | str | float | list[Any]
Bound: TypeAlias = dict[str, Value]
_Operand = TypeVar("_Operand")

_COMMUTATIVE = frozenset({"Add", "And", "Max", "Min", "Mul", "Or"})
_SHORT = 64  # elements of a list of axes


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


def orders(op_type: str, operands: Sequence[_Operand]) -> list[tuple[_Operand, _Operand]]:
    """The two operands, and the other way round if that is the same."""
    if len(operands) != 2:
        return []
    first, second = operands
    return [(first, second), (second, first)] if op_type in _COMMUTATIVE else [(first, second)]


def made_by(value: Value, *operators: str) -> Node | None:
    node = value.producer
    return node if node and operator_of(node) in operators and node.outputs[0] is value else None


def axes_of(node: Node, rank: int) -> list[int] | None:
    """The axes of a Squeeze or an Unsqueeze, in order and from 0, if it states any."""
    axes = node.attributes.get("axes", operand(node, 1).constant(_SHORT))
    return sorted(int(axis) % rank for axis in np.ravel(axes)) if axes is not None and rank else None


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
            inputs = [operand(node, position) for position in range(len(node.inputs))]
            if operator in _COMMUTATIVE:
                for pair in orders(operator, inputs):
                    yield from _each(tree[1:], pair, bound)
            elif len(inputs) >= len(tree) - 1:
                yield from _each(tree[1:], inputs, bound)
    elif number(value) in (tree, float(np.float32(tree))):
        yield bound


def _each(trees: tuple[Tree, ...], values: Sequence[Value], bound: Bound) -> Iterator[Bound]:
    if not trees:
        yield bound
        return
    for found in matches(trees[0], values[0], bound):
        yield from _each(trees[1:], values[1:], found)
