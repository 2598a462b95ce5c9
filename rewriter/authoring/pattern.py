"""A rule for several nodes at once. What it matches is written in onnxscript's pattern language."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, Unpack, get_args

from .rule import DECLARED, Function, Rule, RuleOptions

Scope: TypeAlias = Literal["model", "rewrites", "optimize"]


@dataclass(frozen=True, eq=False)
class Pattern:
    """Each form is an onnxscript pattern function, or a whole `RewriteRule`, which brings its own replacement."""

    forms: Sequence[Any]
    rule: Rule
    scope: Scope = "model"
    emits: str = ""

    @property
    def name(self) -> str:
        return self.rule.name

    @staticmethod
    def of(rewrite_rule: Any, name: str) -> "Pattern":
        name = rewrite_rule.name or name
        return Pattern([rewrite_rule], Rule(name, rewrite_rule.try_rewrite, "", name))


def pattern(
    *forms: Callable[..., Any], scope: Scope = "model", emits: str = "", **options: Unpack[RuleOptions]
) -> Callable[[Function], Function]:
    """Declares a rule for the nodes that any of `forms` matches. Its parameters bind to a form's variables by name."""
    if scope not in get_args(Scope):
        raise ValueError(f'scope takes "model", "rewrites" or "optimize", not {scope!r}')
    namespace = sys._getframe(1).f_globals

    def decorate(function: Function) -> Function:
        named: RuleOptions = {"name": getattr(function, "__name__", "pattern"), **options}
        rule = Rule(named["name"], function, namespace.get("__name__", ""), **named)
        declared = Pattern(forms, rule, scope, emits)
        for home in (namespace, vars(function)):
            home.setdefault(DECLARED, []).append(declared)
        return function

    return decorate
