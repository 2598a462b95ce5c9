"""What one attempt at a model works with. When an attempt shows that it needs more, the pipeline makes a new plan."""

from dataclasses import dataclass, replace

import onnx_ir as ir

from ..authoring.registry import Registry
from ..authoring.rule import Rule
from ..graph.target import Target
from ..graph.traversal import label
from ..opsets.versions import OLDEST_OPSET, starting_opset
from ..options import Options, Progress
from ..reasons import NeedsOpset


class NeedsDefaults(Exception):
    """A rule needs these optional inputs as constants. Callers could override them, so they are none by default."""

    def __init__(self, inputs: list[ir.Value]) -> None:
        self.inputs = inputs


@dataclass(frozen=True)
class Plan:
    registry: Registry
    target: Target
    opset: int
    keep_opset: bool
    optimize: bool
    progress: Progress
    first_opset: int
    is_opset_free: bool  # the user named none, so a rule may ask for a newer one just to write a better form
    raised_for: str = ""
    decisions: tuple[str, ...] = ()

    @staticmethod
    def first(own_opset: int, registry: Registry, target: Target, options: Options) -> "Plan":
        opset = starting_opset(own_opset, options.opset, options.keep_opset, options.may_lower)
        first = options.opset or own_opset
        free = options.opset is None
        plan = Plan(registry, target, opset, options.keep_opset, options.optimize, options.progress, first, free)
        if own_opset < OLDEST_OPSET and options.opset is None:
            return plan.noting(f"ONNX Runtime does not run opset {own_opset}, so the opset was raised")
        return plan

    @property
    def notes(self) -> tuple[str, ...]:
        """How and why this plan differs from what the user asked for."""
        raised = f"the opset was raised from {self.first_opset} to {self.opset}, which {self.raised_for} needs"
        return (*self.decisions, raised) if self.raised_for else self.decisions

    def noting(self, *decisions: str) -> "Plan":
        return replace(self, decisions=(*self.decisions, *decisions))

    def raised(self, need: NeedsOpset) -> "Plan":
        return replace(self, opset=need.opset, raised_for=need.what)

    def with_defaults(self, need: NeedsDefaults) -> "Plan":
        why = "became a constant, because a rule needs its value"
        return self.noting(*(f"the optional input {value.name} {why}" for value in need.inputs))

    def is_optional(self, rule: Rule) -> bool:
        """Whether this is a fusion that nobody asked for, and so not worth a refusal."""
        return not self.optimize and any(
            it.name == rule.name and it.scope == "rewrites" for it in self.registry.patterns
        )

    def without(self, fusion: Rule, node: ir.Node) -> "Plan":
        smaller = replace(self, registry=self.registry.without_patterns(fusion.name))
        return smaller.noting(f"{fusion.name} was left out, because it changes the results at {label(node)}")
