"""What one attempt at a model works with. When an attempt shows that it needs more, the pipeline makes a new plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from ..authoring.choices import Choices
from ..authoring.registry import Registry
from ..authoring.rule import Rule
from ..graph.target import Target
from ..graph.traversal import all_nodes, label
from ..opsets.versions import NEWEST_OPSET, starting_opset
from ..options import Options, Progress
from ..reasons import NeedsOpset
from ..runtimes.kernels import newest_runnable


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
    oldest_ir: bool = False  # the IR version is to be the oldest that the opset allows
    newest_opset: int = NEWEST_OPSET  # that the target's runtime takes
    axis_names: Mapping[tuple[str, int], str] | None = None  # for a runtime that is strict about declared shapes
    fuse: Sequence[str] = ()  # fusions that the user wants even where they change an edge case
    fixes_data_sizes: bool | None = None  # as behind a NonZero; by default only where a node is otherwise blocked
    floats_for_placement: bool | None = None  # truth values as floats, only to keep off the CPU; None if undecided
    choices: Choices = field(default_factory=Choices)
    forms: Mapping[str, Rule] = field(default_factory=dict)  # that --tune chose, by the name of a node's result
    raised_for: str = ""
    decisions: tuple[str, ...] = ()

    @staticmethod
    def first(model: ir.Model, registry: Registry, target: Target, options: Options) -> "Plan":
        own, is_given = model.opset_imports[""], options.opset is not None
        opset = starting_opset(own, options.opset, options.keep_opset)
        if opset < own and not is_given:  # while at it, to one where no operator lacks its kernel
            op_types = {node.op_type for node in all_nodes(model.graph) if not node.domain}
            opset = min([opset, *(newest_runnable(op_type, opset) or opset for op_type in op_types)])
        keep = options.keep_opset or is_given
        plan = Plan(
            registry, target, opset, keep, options.optimize, options.progress, min(own, opset), is_given or opset < own
        )
        plan = replace(plan, fuse=options.fuse)
        if is_given or opset == own:
            return plan
        change = "raised" if opset > own else f"lowered to {opset}"
        return plan.noting(f"ONNX Runtime does not run opset {own}, so the opset was {change}")

    @property
    def notes(self) -> tuple[str, ...]:
        """How and why this plan differs from what the user asked for."""
        raised = f"the opset was raised from {self.first_opset} to {self.opset}, which {self.raised_for} needs"
        return (*self.decisions, raised) if self.raised_for else self.decisions

    def may_take(self, opset: int) -> bool:
        return not self.keep_opset and opset <= self.newest_opset

    def noting(self, *decisions: str) -> "Plan":
        return replace(self, decisions=(*self.decisions, *decisions))

    def at_opset(self, need: NeedsOpset) -> "Plan":
        """An opset that was lowered for a kernel is kept, so that the attempts cannot go in a circle."""
        if need.opset > self.opset:
            return replace(self, opset=need.opset, raised_for=need.what)
        lowered = replace(self, opset=need.opset, keep_opset=True, oldest_ir=True, raised_for="")
        return lowered.noting(f"the opset became {need.opset}, which {need.what} needs")

    def lowered(self, opset: int) -> "Plan":
        """At this opset or its own, whichever is older, with the oldest IR version that allows it."""
        if opset >= self.opset:
            return replace(self, oldest_ir=True)
        return replace(self, opset=opset, oldest_ir=True, first_opset=opset, raised_for="")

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
