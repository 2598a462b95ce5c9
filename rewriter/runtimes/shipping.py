"""Pickles an adapter for an interpreter that can import neither rewriter nor the adapter's own file.

cloudpickle sends functions and classes by value, with only the names that they use. It sends bytecode, which another
version of Python cannot run, so for one of those each function travels as its source.
"""

import ast
import dis
import functools
import inspect
import io
import os
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ..errors import InputError, first_line

_PROTOCOL = 4  # which Python 3.8 reads
# What the other interpreter evaluates. A function's free variables are the parameters of one around it.
_CODE_IN = "[it for it in compile({source!r}, {file!r}, 'exec').co_consts[0].co_consts if hasattr(it, 'co_code')][-1]"


def pickled(functions: Sequence[Callable[..., Any] | None], python: Sequence[int]) -> bytes:
    """`python` is the major and the minor version of the interpreter that will load them."""
    homes = {home for function in functions if (home := _home_of(function))}
    stream = io.BytesIO()
    pickler = _ByValue if tuple(python) == sys.version_info[:2] else _BySource
    for home in homes:
        cloudpickle.register_pickle_by_value(home)
    try:
        pickler(stream, _PROTOCOL).dump(tuple(functions))
    except Exception as error:  # whatever the adapter's own objects raise
        raise InputError(
            f"a runtime's `run` gets a process of its own, and something that it uses cannot be sent there: "
            f"{first_line(error)}. Create that inside the function"
        ) from None
    finally:
        for home in homes:
            cloudpickle.unregister_pickle_by_value(home)
    return stream.getvalue()


def folders_of(functions: Sequence[Callable[..., Any] | None]) -> list[str]:
    """Where the neighbours of a lone file lie, which it may import."""
    homes = (home for function in functions if (home := _home_of(function)) and not home.__package__)
    files = (getattr(home, "__file__", None) for home in homes)
    return sorted({os.path.dirname(file) for file in files if file and "-packages" not in file})


def _home_of(function: Callable[..., Any] | None) -> ModuleType | None:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__module__", None) or ""
    if name.partition(".")[0] in sys.stdlib_module_names:
        return None
    if name.startswith(f"{__package__}.adapters"):  # they share helpers
        name = f"{__package__}.adapters"
    return sys.modules.get(name)


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if not isinstance(value, FunctionType) or reduced is NotImplemented:
            return reduced
        attributes, slots = reduced[2]
        missed = {
            name: value.__globals__[name]
            for name in sorted(_read_in_classes(value.__code__) & value.__globals__.keys())
        }
        # Annotations may be of types that the other interpreter lacks.
        slots = {**slots, "__globals__": {**slots["__globals__"], **missed}, "__annotations__": {}}
        return *reduced[:2], (attributes, slots), *reduced[3:]


class _BySource(_ByValue):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return eval, (_CODE_IN.format(source=_source_of(value), file=value.co_filename), {})
        return super().reducer_override(value)


def _read_in_classes(code: CodeType) -> set[str]:
    """cloudpickle misses the names that the body of a class reads, where a function defines that class."""
    names = {it.argval for it in dis.get_instructions(code) if it.opname == "LOAD_NAME"}
    return names.union(*(_read_in_classes(it) for it in code.co_consts if isinstance(it, CodeType)))


def _source_of(code: CodeType) -> str:
    for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0]))):
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _is_the_one(node, code):
            outer = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass").body[0]
            assert isinstance(outer, ast.FunctionDef)
            outer.body = [_undecorated(node)]
            return ast.unparse(ast.fix_missing_locations(outer))
    raise OSError(f"the source of {code.co_name} is not in a file")


def _is_the_one(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(it.lineno for it in node.decorator_list)])
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    start = node.body.lineno, node.body.col_offset  # several may share a line
    starts = {(line, column) for line, _, column, _ in code.co_positions()}
    return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno and start in starts


def _undecorated(node: ast.FunctionDef | ast.Lambda) -> ast.stmt:
    if isinstance(node, ast.Lambda):
        return ast.Expr(node)
    node.decorator_list = []
    for inner in ast.walk(node):
        if isinstance(inner, ast.arg):
            inner.annotation = None
        elif isinstance(inner, ast.FunctionDef):
            inner.returns = None
    return node
