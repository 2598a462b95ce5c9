"""The rule for a stretch of nodes whose sizes depend on data. The engine gathers those into one node."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

from rewriter import Op, Tensor, Unsupported, node

from . import arranging, selecting
from .padded import Lengths, Operand, Padded, numbers, optional, plain

_FORMS = arranging.FORMS | selecting.FORMS
_SELECTORS = ("Compress", "NonMaxSuppression", "NonZero")
_SIZED_BY_AN_ARGUMENT = ("ConstantOfShape", "Expand", "Range")
Step = tuple[str, list[str], list[str], dict[str, Any]]  # an operator, its inputs, its outputs and its attributes


@node("rewriter::SizedByData", limits="made by the engine from NonZero, Compress or NonMaxSuppression and what follows")
def with_fixed_sizes(op: Op, *inputs: Tensor, body: object) -> tuple[Tensor, ...]:
    assert isinstance(body, dict)
    values: dict[str, Operand] = {"": None, **dict(zip(body["inputs"], inputs))}
    selections: dict[str | None, Any] = {}  # equal masks share a count, so that their results can meet again
    for step in body["steps"]:
        op_type, names, outputs, attributes = step
        operands = [values[name] for name in names]
        if op_type == "NonMaxSuppression":
            attributes = {**attributes, "rows_read": _rows_read(outputs[0], body, values)}
        key = names[0] if op_type == "NonZero" else None
        try:
            results = selections.get(key) or _results(op, op_type, operands, len(outputs), attributes)
        except Unsupported as reason:
            if type(reason) is not Unsupported or not reason.args:
                raise
            raise Unsupported(f"a {op_type} in it has no form with fixed sizes: {reason}") from None
        if key:
            selections[key] = results
        values.update((name, result) for name, result in zip(outputs, results) if name)
    ends = (values[name] for name in body["outputs"])
    return tuple(x.cut() if isinstance(x, Padded) else plain(op, x) for x in ends)


def _results(op: Op, op_type: str, operands: Sequence[Operand], count: int, attributes: dict[str, Any]) -> list[Any]:
    is_padded = op_type in _SELECTORS or any(isinstance(x, Padded) for x in operands)
    has_lengths = any(isinstance(x, Lengths) for x in operands)
    if not is_padded and not (has_lengths and op_type in _SIZED_BY_AN_ARGUMENT):
        if has_lengths and (result := arranging.on_lengths(op_type, op, operands, attributes)) is not None:
            return [result]
        return op.several(count, op_type, *(optional(op, x) for x in operands), **attributes)
    if op_type not in _FORMS:
        raise Unsupported("its input has a size that depends on data")
    if op_type == "Split":
        attributes = {**attributes, "outputs": count}
    try:
        inspect.signature(_FORMS[op_type]).bind(op, *operands, **attributes)
    except TypeError:
        raise Unsupported(f"it has one of {', '.join(attributes)}") from None
    results = _FORMS[op_type](op, *operands, **attributes)
    return results if isinstance(results, list) else [results]


def _rows_read(name: str, body: dict[str, Any], values: dict[str, Operand]) -> float:
    """How many of the first rows of a value matter, where all that is read of it goes through a Slice."""
    readers: list[Step] = [step for step in body["steps"] if name in step[1]]
    if name in body["outputs"] or not readers:
        return math.inf
    return max(_rows_read_by(step, name, body, values) for step in readers)


def _rows_read_by(step: Step, name: str, body: dict[str, Any], values: dict[str, Operand]) -> float:
    op_type, (first, *others), outputs, attributes = step
    constants = [values.get(other) for other in others]
    if first != name or not all(isinstance(it, Tensor) and it.is_constant for it in constants):
        return math.inf
    arguments = [numbers(it) for it in constants]
    axes = {"Gather": [attributes.get("axis", 0)], "Cast": [], "Identity": []}.get(op_type)
    if op_type in ("Squeeze", "Unsqueeze"):
        axes = arguments[0] if arguments else attributes.get("axes", [0])
    if op_type == "Slice" and len(arguments) > 1:
        axes = arguments[2] if len(arguments) > 2 else list(range(len(arguments[0])))
        if axes == [0] and arguments[0] == [0] and arguments[1][0] >= 0 and arguments[3:] in ([], [[1]]):
            return int(arguments[1][0])
    keeps_its_rows = axes is not None and all(axis > 0 for axis in axes)
    return _rows_read(outputs[0], body, values) if keeps_its_rows else math.inf
