"""A rule for several nodes at once, in onnxscript's pattern language."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, eq=False)
class Pattern:
    """`match`, `replace` and `when` are the three functions of an onnxscript `RewriteRule`.

    docs/rules.md explains the other fields.
    """

    name: str
    match: Callable[..., Any]
    replace: Callable[..., Any]
    when: Callable[..., Any] | None = None
    reference: Callable[..., Any] | None = None
    emits: str = ""
    scope: Literal["model", "rewrites", "optimize"] = "model"
    limits: str = ""

    @staticmethod
    def of(rule: Any, name: str) -> "Pattern":
        """A finished `RewriteRule` stands in for all three functions."""
        return Pattern(rule.name or name, rule, rule)
