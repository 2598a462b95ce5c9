"""Which forms a plan steers clear of, beyond what its target rules out. It is plain data, which the search fills in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..graph.signature import Signature
from .rule import Rule


@dataclass(frozen=True)
class Avoidance:
    """A node that fails alone may still work among its neighbours, so by default it goes only for a clean form."""

    why: str
    is_firm: bool = False  # it fails in the model too, so even a form with other avoided nodes is better
    sources: frozenset[str] | None = None  # only for the original's nodes of these names, if given


@dataclass(frozen=True)
class Choices:
    avoided: Mapping[Signature, Avoidance] = field(default_factory=dict)
    passed_over: frozenset[object] = frozenset()  # forms whose nodes are right alone, but not together

    @cached_property
    def op_types(self) -> frozenset[str]:
        """The operators of which some signature is avoided."""
        return frozenset(it.op_type for it in self.avoided)

    def avoiding(self, more: Mapping[Signature, Avoidance]) -> "Choices":
        return replace(self, avoided={**self.avoided, **more})

    def passing_over(self, operator: str, rule: Rule) -> "Choices":
        return replace(self, passed_over=self.passed_over | {_form(operator, rule)})

    def passes_over(self, operator: str, rule: Rule) -> bool:
        return bool(self.passed_over) and _form(operator, rule) in self.passed_over


def _form(operator: str, rule: Rule) -> object:
    """The engine makes its own rules anew for each node, so a rule goes by its names."""
    return operator, rule.name, getattr(rule.function, "__qualname__", "")
