"""A rule for several nodes at once. What it matches is written in onnxscript's pattern language."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, Unpack

from .rule import DECLARED, Function, Rule, RuleOptions

Scope: TypeAlias = Literal["model", "rewrites", "optimize", "tune"]


@dataclass
class Traced:
    """A form as a tree for the matcher of the clean-ups. It stands in for `op` while the form is called.

    A variable is its name, and a node is `("Relu as #0", *inputs)`.
    """

    root: Any = None
    nodes: dict[str, tuple[int, dict[str, Any]]] = field(default_factory=dict)  # the count of inputs, and attributes

    @staticmethod
    def of(form: Callable[..., Any]) -> "Traced":
        traced = Traced()
        traced.root = form(traced, *map(Variable, list(inspect.signature(form).parameters)[1:]))
        if not isinstance(traced.root, tuple):
            raise ValueError("a form has to end in one node")
        return traced

    def __getattr__(self, op_type: str) -> Callable[..., tuple[Any, ...]]:
        def add(*inputs: Any, **attributes: Any) -> tuple[Any, ...]:
            are_plain = all(isinstance(it, tuple | Variable | int | float) for it in inputs)
            if not are_plain or any(name.startswith("_") for name in attributes):
                raise ValueError(f'with scope="tune", {op_type} takes only variables, numbers, nodes and attributes')
            self.nodes[name := f"#{len(self.nodes)}"] = len(inputs), attributes
            return f"{op_type} as {name}", *inputs

        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return add


class Variable(str):
    """A parameter of a form."""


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
    namespace = sys._getframe(1).f_globals

    def decorate(function: Function) -> Function:
        named: RuleOptions = {"name": getattr(function, "__name__", "pattern"), **options}
        rule = Rule(named["name"], function, namespace.get("__name__", ""), **named)
        declared: list[Rule | Pattern] = [Pattern(forms, rule, scope, emits)]
        if scope == "tune":  # then it is an equal form of the node that it ends in
            trees = map(Traced.of, forms)
            declared = [replace(rule, operator=it.root[0].partition(" ")[0], scope="tune", tree=it) for it in trees]
        for home in (namespace, vars(function)):
            home.setdefault(DECLARED, []).extend(declared)
        return function

    return decorate
