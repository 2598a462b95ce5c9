"""Reads a shipped table of what may stay, which benchmarks/tables.py made by asking the runtime, as limits."""

import functools
import importlib.resources
import json
from collections.abc import Mapping
from typing import Any

import onnx

from rewriter import Limit, Use

# ONNX's tests say little of these on plain tensors: they hold constants or subgraphs, draw at random, or deal in
# sizes and truth values, which many runtimes take inside a model but not at its ends.
_UNTESTED = """Cast Constant ConstantOfShape If Loop Not RandomNormal RandomNormalLike RandomUniform RandomUniformLike
    Range Scan Shape Size"""
_STANDARD = {it.name for it in onnx.defs.get_all_schemas() if it.domain in ("", "ai.onnx.ml") and not it.deprecated}


def typed_input(op_type: str) -> int:
    """The input whose type a table lists."""
    return int(op_type == "Where")


def features(attributes: Mapping[str, Any], outputs: int) -> set[str]:
    """What a table can rule out: a mode, a flag that is set, or a second output."""
    texts = {name: it.decode() if isinstance(it, bytes) else it for name, it in attributes.items()}
    modes = {f"{name}={it}" for name, it in texts.items() if isinstance(it, str) and name != "equation"}
    flags = {name for name, it in texts.items() if isinstance(it, int | list) and it and name not in ("axis", "to")}
    return modes | flags | ({"outputs"} if outputs > 1 else set())


@functools.cache
def _read(target: str) -> tuple[str, dict[str, dict[str, str]]]:
    table = json.loads(importlib.resources.files(__package__).joinpath(f"{target}.json").read_text("utf-8"))
    return table["runtime"], {name: row for name, row in table["operators"].items() if name not in _UNTESTED.split()}


def left_to_cpu(target: str) -> list[Limit]:
    """The types in which an accelerator ran an operator, but never on the device."""
    name, rows = _read(target)

    def falls_back(use: Use) -> bool:
        dtype = use.dtype(typed_input(use.op_type))
        return dtype is not None and dtype.name in rows[use.op_type].get("cpu", "").split()

    return [Limit(" ".join(rows), f"{name} left it to the CPU in this type", falls_back)]


def shipped(target: str, but: str = "") -> list[Limit]:
    """`but` names operators whose usual form ONNX's tests do not have, so that a written limit judges them better."""
    name, rows = _read(target)
    listed = " ".join(it for it in rows if it not in but.split())

    def has_another_type(use: Use) -> bool:
        dtype = use.dtype(typed_input(use.op_type))
        return dtype is not None and dtype.isbuiltin == 1 and dtype.name not in rows[use.op_type]["types"].split()

    def has_a_failed_form(use: Use) -> bool:
        return not features(use.attributes, use.outputs).isdisjoint(rows[use.op_type]["without"].split())

    return [
        Limit(
            " ".join(sorted(_STANDARD - {*rows, *_UNTESTED.split(), *but.split()})),
            f"it is not among what {name} was seen to run",
        ),
        Limit(listed, f"{name} was not seen to run it in this type", has_another_type),
        Limit(listed, f"{name} failed on such attributes", has_a_failed_form),
    ]
