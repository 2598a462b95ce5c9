"""The decorators that make a function a rule."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack

from .promotion import Promotion

Function = TypeVar("Function", bound=Callable[..., Any])

# "optimize" makes a rule a clean-up, which is always taken, and "tune" a form, which is taken where it is faster.
Purpose: TypeAlias = Literal["optimize", "tune"]

DECLARED = "__rewriter_rules__"  # the list, in a module and on a function, of the rules declared there


class RuleOptions(TypedDict, total=False):
    """docs/rules.md explains each."""

    reference: Callable[..., Any] | None
    promote: Promotion | None
    widen: bool
    per_part: bool
    align: Callable[..., Any] | None
    detects: Callable[..., object] | None
    requires: Callable[..., object] | None
    noise: float
    requantizes: bool
    random: bool
    until: int | None
    plainer: bool
    repairs: bool
    name: str
    limits: str


@dataclass(frozen=True, eq=False)
class Rule:
    operator: str
    function: Callable[..., Any]
    module: str
    name: str
    reference: Callable[..., Any] | None = None
    promote: Promotion | None = None
    widen: bool = False
    per_part: bool = False
    align: Callable[..., Any] | None = None
    detects: Callable[..., object] | None = None
    requires: Callable[..., object] | None = None
    noise: float = 0.0
    requantizes: bool = False
    random: bool = False
    until: int | None = None
    limits: str = ""
    plainer: bool = False
    repairs: bool = False
    scope: Purpose | None = None  # None for a rule that replaces nodes which may not stay
    chains: bool = True  # whether other plainer rules may go on from what this one emits


def declare(
    operators: list[str], options: RuleOptions, depth: int = 2, scope: Purpose | None = None
) -> Callable[[Function], Function]:
    """The rule belongs to the module that calls the decorator, so a table of rules needs no names of its own."""
    namespace = sys._getframe(depth).f_globals

    def decorate(function: Function) -> Function:
        named: RuleOptions = {"name": operators[0].rpartition("::")[2], **options}
        if scope and "name" not in options:  # an operator has many forms, and each is chosen by its name
            named["name"] = getattr(function, "__name__", named["name"])
        rules = [Rule(it, function, namespace.get("__name__", ""), scope=scope, **named) for it in operators]
        namespace.setdefault(DECLARED, []).extend(rules)
        vars(function).setdefault(DECLARED, []).extend(rules)
        return function

    return decorate


def aten(name: str, /, *aliases: str, **options: Unpack[RuleOptions]) -> Callable[[Function], Function]:
    """Declares a rule for a PyTorch operator: `"cummax"`, or `"mylib::scale"` outside the `aten` namespace."""
    return declare([each if "::" in each else f"aten::{each}" for each in (name, *aliases)], options)


def node(
    name: str, /, *aliases: str, scope: Purpose | None = None, **options: Unpack[RuleOptions]
) -> Callable[[Function], Function]:
    """Declares a rule for `"domain::op_type"`, or for `"op_type"` in the default domain.

    With a `scope` it is for nodes that may stay: a clean-up for `--optimize`, or an equal form that `--tune` times.
    """
    if scope not in (None, "optimize", "tune"):
        raise ValueError(f'scope takes "optimize" or "tune", not {scope!r}')
    operators = [each.removeprefix("ai.onnx::").removeprefix("::") for each in (name, *aliases)]
    return declare(operators, options, scope=scope)
