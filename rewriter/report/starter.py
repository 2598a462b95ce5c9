"""Writes the start of a rule for a node that has none, with that node's own inputs and attributes."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from ..authoring.complex import Complex
from ..authoring.dialects import Call
from ..authoring.tensor import Tensor
from ..graph.nodes import Value, describe

_SETTINGS, _WORD = 6, 40  # the longest list and string that are shown


def described(known: Any) -> str:
    """A rule's argument or result in a few characters: a short constant in full, anything else by its type."""
    if isinstance(known, list):
        return f"list of {len(known)}"
    if isinstance(known, Complex):
        return f"complex {describe(known.re._value)}"
    if not isinstance(known, Tensor | Value):
        return repr(known)
    value = known._value if isinstance(known, Tensor) else known
    if value.array is None or value.array.size > _SETTINGS or value.array.ndim > 1:
        return describe(value)
    return str(value.array.tolist())


def starter_rule(node: ir.Node, call: Call, values: Mapping[ir.Value, Any]) -> str:
    """Text from the model enters only as a quoted literal or a plain identifier."""
    is_aten = call.operator.startswith("aten::")
    parameters, notes = {}, []
    for position, argument in enumerate(call.arguments):
        known = values[argument] if isinstance(argument, ir.Value) else argument
        name = "x" if not position else f"input_{position}"
        parameters[name] = _hint(known, constants=is_aten)
        notes.append(f"{name} is {_without_weights(known)}")
    for name, value in call.attributes.items():
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name not in (*parameters, "op"):
            parameters[name] = _hint(value, constants=True)
            notes.append(f"{name} is {_without_weights(value)}")
        else:
            parameters["**others"] = "object"
    names = sorted(parameters, key=lambda name: name.startswith("*"))
    function = _function_name(call.operator)
    decorator = "aten" if is_aten else "node"
    results = "the result" if len(node.outputs) == 1 else f"{len(node.outputs)} results"
    return "\n".join(
        [
            f"from rewriter import Op, Tensor, {decorator}",
            "",
            f"def reference({', '.join(names)}):",
            "    ...  # what the operator means, in NumPy",
            "",
            f"@{decorator}({call.operator.removeprefix('aten::')!a}, reference=reference)",
            f"def {function}({', '.join(['op: Op', *(f'{name}: {parameters[name]}' for name in names)])}):",
            *([f"    # Here, {', '.join(notes)}."] if notes else []),
            f"    ...  # return {results}, built with op.Add(x, 1) and the like",
        ]
    )


def _function_name(operator: str) -> str:
    name = re.sub(r"\W+", "_", operator.rpartition("::")[2], flags=re.ASCII).strip("_").lower()
    if not name.isidentifier() or keyword.iskeyword(name):
        return f"rule_{name}"
    if name in ("aten", "node", "reference"):  # the starter's other names
        return f"{name}_rule"
    return name


def _without_weights(known: Any) -> str:
    """Only what reads like a setting is shown in full: a number, a word, a few integers."""
    if isinstance(known, Value):
        is_weight = known.dtype is not None and known.shape != () and known.dtype.name not in ("bool", "int64")
        return ascii(describe(known) if is_weight else described(known))[1:-1]
    if isinstance(known, list):
        is_setting = len(known) <= _SETTINGS and all(isinstance(it, int | float) for it in known)
        return str(known) if is_setting else f"a list of {len(known)}"
    if isinstance(known, str | bytes):
        return ascii(known) if len(known) <= _WORD else f"a string of {len(known)}"
    return str(known) if known is None or isinstance(known, int | float) else "a tensor"


def _hint(known: Any, constants: bool) -> str:
    if isinstance(known, Value) and constants and known.array is not None and known.array.ndim < 2:
        is_a_double = known.array.dtype.name == "float64" and not known.array.ndim
        if is_a_double or known.array.dtype.name in ("bool", "int64"):  # how the exporter writes Python's numbers
            known = known.array.tolist()
    if isinstance(known, list):
        return f"list[{_hint(known[0], constants) if known else 'int'}]"
    if known is None:
        return "Tensor | None"
    return type(known).__name__ if isinstance(known, bool | int | float | str) else "Tensor"
