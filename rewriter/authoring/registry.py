"""Finds the rules, patterns and targets of a run: the user's first, then installed plugins, the built-in ones last."""

import copy
import functools
import importlib
import importlib.metadata
import itertools
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import InputError, first_line
from ..graph.target import Target
from .pattern import Pattern
from .restrictions import suggestion
from .rule import DECLARED, Rule

ENTRY_POINT, BUILT_IN = "rewriter.rules", "rewriter_rules"
_loaded_files = itertools.count()


class Registry:
    def __init__(self, sources: Sequence[Any] = (), skip: Sequence[str] = ()) -> None:
        given = [item for source in sources for item in _from_source(source)]
        items = list({id(item): item for item in (*given, *_installed())}.values())
        self._given = {id(item) for item in given}
        self.targets = {item.name: item for item in reversed(items) if isinstance(item, Target)}
        self.patterns = [item for item in items if isinstance(item, Pattern) and item.name not in skip]
        self.rules: dict[str, list[Rule]] = {}
        self.clean_ups: dict[str, list[Rule]] = {}
        self.forms: dict[str, list[Rule]] = {}
        self.skipped: set[str] = set()
        names = {item.name for item in items if isinstance(item, Pattern)}
        for rule in (item for item in items if isinstance(item, Rule)):
            if rule.scope:
                names.add(rule.name)
                if rule.name not in skip:
                    (self.forms if rule.scope == "tune" else self.clean_ups).setdefault(rule.operator, []).append(rule)
                continue
            spellings = {rule.name, rule.operator, rule.operator.rpartition("::")[2]}
            names |= spellings
            if spellings.isdisjoint(skip):
                self.rules.setdefault(rule.operator, []).append(rule)
            else:
                self.skipped.add(rule.operator)
        if unknown := [name for name in skip if name not in names]:
            raise InputError(f"--skip: no rule is named {unknown[0]}{suggestion(unknown[0], names)}; see --list-rules")

    def __contains__(self, operator: object) -> bool:
        return operator in self.rules or operator in self.skipped

    def rules_for(self, operator: str) -> list[Rule]:
        return self.rules.get(operator, [])

    def without_patterns(self, name: str) -> "Registry":
        smaller = copy.copy(self)
        smaller.patterns = [pattern for pattern in self.patterns if pattern.name != name]
        return smaller

    def was_given(self, item: Rule | Pattern) -> bool:
        """Whether the user passed it for this run. Such a rule also applies to nodes that could stay."""
        return id(item) in self._given

    def target(self, wanted: str | Target) -> Target:
        """The target with the limits of its bases merged in."""
        chain = [wanted if isinstance(wanted, Target) else self._named(wanted)]
        while (base := chain[-1].base) is not None:
            if len(chain) > len(self.targets):
                raise InputError(f"the target {chain[0].name} is based on itself")
            chain.append(self._named(base))
        return replace(
            chain[0],
            limits=[it for target in chain for it in target.limits],
            table=[it for target in chain for it in target.table],
            without_types=[name for target in chain for name in target.without_types],
            keeps=[kept for target in chain for kept in target.keeps],
            functions=all(target.functions for target in chain),
            on_the_cpu=[it for target in chain for it in target.on_the_cpu],
            floats_up_to=max(target.floats_up_to for target in chain),
            precision="float16" if any(target.precision == "float16" for target in chain) else "float32",
            merges_gathers=any(target.merges_gathers for target in chain),
            empty_axes=any(target.empty_axes for target in chain),
            drops_constant_outputs=any(target.drops_constant_outputs for target in chain),
            refuses_scalar_inputs=any(target.refuses_scalar_inputs for target in chain),
            hangs_around=[name for target in chain for name in target.hangs_around],
            slow_at=[name for target in chain for name in target.slow_at],
            static=any(target.static for target in chain),
            max_rank=min((target.max_rank for target in chain if target.max_rank), default=None),
            max_inputs=min((target.max_inputs for target in chain if target.max_inputs), default=None),
            caveat=next((target.caveat for target in chain if target.caveat), ""),
            runtime=next((target.runtime for target in chain if target.runtime), None),
        )

    def _named(self, name: str) -> Target:
        if name not in self.targets:
            raise InputError(f"there is no target {name}; choose from {', '.join(sorted(self.targets))}")
        return self.targets[name]


def failure_in(error: BaseException, filename: str) -> str:
    """An exception from a rule's code, with the line of `filename` that it came through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename]
    place = f" at {Path(filename).name}, line {lines[-1]}" if lines else ""
    return f"{type(error).__name__}{place}: {first_line(error)}"


def _declared_in(module: ModuleType) -> Iterator[Any]:
    yield from vars(module).get(DECLARED, ())
    for name, value in list(vars(module).items()):
        if isinstance(value, Target):
            yield value
        elif _is_onnxscript_rule(value):
            yield Pattern.of(value, name)
    for inner in pkgutil.iter_modules(vars(module).get("__path__", [])):
        if not inner.name.startswith("_"):
            yield from _declared_in(importlib.import_module(f"{module.__name__}.{inner.name}"))


def _is_onnxscript_rule(value: object) -> bool:
    library = sys.modules.get("onnxscript.rewriter")
    return library is not None and isinstance(value, library.RewriteRule)


@functools.cache
def _installed() -> list[Any]:
    points = sorted(importlib.metadata.entry_points(group=ENTRY_POINT), key=lambda it: (it.value == BUILT_IN, it.name))
    if not any(point.value == BUILT_IN for point in points):
        raise InputError("the built-in rules were not found; install the project with `pip install .`")
    found = []
    for point in points:
        try:
            found += _from_source(point.load())
        except Exception as error:  # a plugin's own code
            raise InputError(f"the installed plugin {point.value} failed to load: {first_line(error)}") from error
    return found


def _from_source(source: Any) -> list[Any]:
    if isinstance(source, Target):
        return [source]
    if _is_onnxscript_rule(source):
        return [Pattern.of(source, "pattern")]
    if isinstance(source, str | os.PathLike):
        found = _from_name(os.fspath(source))
    else:
        found = list(_declared_in(source) if isinstance(source, ModuleType) else getattr(source, DECLARED, ()))
    if not found:
        raise InputError(
            f"{source} holds no rule, pattern or target; mark a function with @rewriter.aten or @rewriter.node"
        )
    return found


def _from_name(name: str) -> list[Any]:
    path = Path(name).absolute()
    is_file = name.endswith(".py") or path.is_file()
    if is_file and not path.is_file():
        raise InputError(f"the rules file {name} does not exist")
    # As for a script, a file may import its neighbours, and a module may lie in the working folder.
    folder = str(path.parent if is_file else Path.cwd())
    sys.path.append(folder)
    try:
        if not is_file:
            return list(_declared_in(importlib.import_module(name)))
        module = ModuleType(f"{path.stem}_{next(_loaded_files)}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        return list(_declared_in(module))
    except Exception as error:  # the user's own code
        raise InputError(f"the rules in {name} failed to load: {failure_in(error, str(path))}") from error
    finally:
        sys.path.remove(folder)
