"""Turns `--only`, `--forbid` and the like into limits of the target, so that nothing further in knows the flags."""

import difflib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import onnx

from ..errors import InputError
from ..graph.target import Limit, Target, Use
from ..opsets.respell import input_names, is_default
from ..opsets.versions import schema_at
from ..options import Location
from .operator_lists import read_operator_list

_TYPES = ["bfloat16", "float16", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
_SYNONYMS = {"double": "float64", "float": "float32", "half": "float16"}
_CLASSICAL = "ai.onnx.ml"
VIEWS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
SEQUENCES = (
    "ConcatFromSequence",
    "SplitToSequence",
    *(f"Sequence{it}" for it in ("At", "Construct", "Empty", "Erase", "Insert", "Length", "Map")),
)
_VARIADIC = "Concat Einsum Max Mean Min Sum"
_SHOWN = 8  # unknown names in a note


@functools.cache
def _parts() -> dict[str, set[str]]:
    """Each standard operator, with the attributes and inputs that it has at any opset."""
    found: dict[str, set[str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        found.setdefault(schema.name, set()).update(schema.attributes, input_names(schema))
    return found


def suggestion(name: str, known: Iterable[str]) -> str:
    by_lower_case = {it.lower(): it for it in known}
    closest = difflib.get_close_matches(name.lower()[:100], by_lower_case, 1)
    return "".join(f" (did you mean {by_lower_case[close]}?)" for close in closest)


def restricted(target: Target, only: Location | Sequence[str] | None, forbid: Sequence[str]) -> tuple[Target, str]:
    """The target with these limits in front of its own, and a note on the list."""
    names = [_SYNONYMS.get(name, name) for name in map(str, forbid)]
    types, added = [name for name in names if name in _TYPES], [_forbidden(it) for it in names if it not in _TYPES]
    target = replace(target, limits=[*added, *target.limits], without_types=[*types, *target.without_types])
    if only is None:
        return target, ""
    found = read_operator_list(only, _parts())
    listed, unknown = found.names, found.unknown
    allowed = {name.rpartition("::")[2] for name in listed}
    shown = ", ".join(f"{name[:40]}{suggestion(name, _parts())}" for name in unknown[:_SHOWN])
    if len(unknown) > _SHOWN:
        shown += f" and {len(unknown) - _SHOWN} more"
    if allowed.isdisjoint(_parts()):
        raise InputError(f"--only: the list names no ONNX operator{f'; it has {shown}' if shown else ''}")
    others = Limit(" ".join(_parts().keys() - allowed), "it is not on the list of --only")
    keeps = [name for name in listed if "::" in name and name.rpartition("::")[2] not in _parts()]
    keeps += [f"{kept}::{name}" for kept in target.keeps for name in allowed if "::" not in kept]
    keeps += [kept for kept in target.keeps if kept.rpartition("::")[2] in allowed]
    note = shown and f"--only: these words of the list are no ONNX operators: {shown}"
    most = min(filter(None, (found.max_inputs, target.max_inputs)), default=None)
    return replace(target, limits=[others, *target.limits], keeps=keeps, functions=False, max_inputs=most), note


def with_shapes(target: Target, static: bool, max_rank: int | None) -> Target:
    """A view may have too many axes for now: `passes/legalize/views.py` goes around it in the end."""
    if most_inputs := target.max_inputs:
        too_many = Limit(_VARIADIC, f"it has more than {most_inputs} inputs", lambda use: use.has(most_inputs))
        target = replace(target, limits=[too_many, *target.limits], functions=False)
    static, most = static or target.static, min(filter(None, (max_rank, target.max_rank)), default=None)
    if not static and most is None:
        return target
    computing = " ".join(_parts().keys() - {*VIEWS, "Constant", "Shape", "Size"})
    added = []
    if most:
        added.append(Limit(computing, f"it has more than {most} axes", lambda use: use.rank > most))
    if static:
        added.append(Limit(" ".join(SEQUENCES), "a sequence has no static shape"))
    return replace(target, limits=[*added, *target.limits], static=static, max_rank=most, functions=False)


def _forbidden(name: str) -> Limit:
    if name == _CLASSICAL:
        return Limit(" ".join(it.name for it in onnx.defs.get_all_schemas() if it.domain == name), "it is forbidden")
    op_type, dot, part = name.partition(".")
    if op_type not in _parts():
        raise InputError(f"--forbid: {op_type} is no ONNX operator or type{suggestion(op_type, [*_parts(), *_TYPES])}")
    if not dot:
        return Limit(op_type, "it is forbidden")
    if part not in _parts()[op_type]:
        raise InputError(f"--forbid: {op_type} has no attribute {part}; it has {', '.join(sorted(_parts()[op_type]))}")
    return Limit(op_type, f"its `{part}` is forbidden", _uses(part))


def _uses(part: str) -> Callable[[Use], bool]:
    """Zeros that have no effect may stay. Any other default is refused too, and the builder then leaves it out."""

    def uses(use: Use) -> bool:
        schema = schema_at(use.op_type, use.opset)
        if part not in use.attributes:
            return schema is not None and part in input_names(schema) and use.has(input_names(schema).index(part))
        value = use.attributes[part]
        is_zero = not any(value) if isinstance(value, list) else isinstance(value, int | str) and value in (0, "NOTSET")
        return not (is_zero and schema and is_default(schema, part, value))

    return uses
