"""Makes a script of an adapter, for an interpreter that can import neither rewriter nor the adapter's own file."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Callable
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..errors import InputError


def script_of(adapter: Callable[..., Any]) -> str:
    """The function's source, after the modules, constants and functions that it names."""
    parts: dict[str, str] = {}
    _add(getattr(adapter, "__name__", "adapter"), adapter, parts, getattr(adapter, "__module__", None))
    return "\n".join(("from __future__ import annotations", *parts.values()))


def _add(name: str, value: Any, parts: dict[str, str], home: str | None) -> None:
    if name in parts:
        return
    parts[name] = ""
    if isinstance(value, ModuleType):
        parts[name] = f"import {value.__name__} as {name}"
    elif isinstance(value, FunctionType) and value.__module__ == home and value.__name__ == name:
        outer = {**value.__globals__, **inspect.getclosurevars(value).nonlocals}
        for used in filter(outer.__contains__, _names(value.__code__)):
            _add(used, outer[used], parts, home)
        try:
            parts[name] = textwrap.dedent(inspect.getsource(value))
        except OSError:
            raise InputError(f"the source of the runtime's function {name} is not in a file") from None
    elif inspect.isclass(value) or (inspect.isroutine(value) and value.__module__ != home):
        parts[name] = f"from {value.__module__} import {value.__name__} as {name}"
    elif isinstance(value, PurePath):
        parts[name] = f"import pathlib; {name} = pathlib.Path({str(value)!r})"
    elif _is_literal(value):
        parts[name] = f"{name} = {value!r}"
    else:
        raise InputError(
            f"a runtime's `run` gets a process of its own, where {name} cannot follow it. Make it a plain function "
            "that names only modules, constants and other plain functions"
        )


def _names(code: CodeType) -> list[str]:
    """The outer variables that this code reads, in its inner functions too."""
    own = [it.argval for it in dis.get_instructions(code) if it.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return [
        *own,
        *code.co_freevars,
        *(name for it in code.co_consts if isinstance(it, CodeType) for name in _names(it)),
    ]


def _is_literal(value: Any) -> bool:
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return False
    return True
