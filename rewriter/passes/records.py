"""What the passes return. The check and the report read only these, never a pass's working state."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from ..authoring.choices import Choices
from ..authoring.dialects import Call
from ..authoring.rule import Rule
from ..errors import Unsupported
from ..graph.draft import Draft
from ..graph.nodes import DType, Graph, Node, Value
from ..graph.ranges import Ranges
from ..graph.target import Target
from ..shapes.symbols import Symbols


@dataclass(frozen=True, eq=False, slots=True)
class Rewrite:
    """A node and its replacement. A result is a Tensor, a Complex, a list of those, or None if nothing reads it."""

    node: ir.Node
    call: Call
    rule: Rule
    results: Sequence[Any]
    nodes: Sequence[Node]
    promoted: DType | None = None  # the type that the operands were cast to
    narrowed: bool = False  # float64 was computed in float32
    notes: Sequence[str] = ()
    declined: Sequence[str] = ()  # why earlier candidates did not take it
    members: Sequence[ir.Node] = ()  # of a pattern, `node` last
    misleads_runtime: bool = False  # ONNX Runtime cannot be asked what the original node gives
    ranges: Ranges | None = None  # if the rule read any: it answers only for the values that can reach it


@dataclass(frozen=True)
class Blocked:
    """A node that may not stay, and that no rule takes."""

    call: Call
    reason: Unsupported
    declined: Sequence[str] = ()


@dataclass(frozen=True)
class Legalized:
    """What one sweep made of `model`."""

    model: ir.Model
    opset: int
    target: Target
    choices: Choices
    graph: Graph
    swept: Graph  # the same, with the views of too many axes that the rewrites still read
    values: Mapping[ir.Value, Any]  # what each value became: a Value, a Complex, a list or a string
    rewrites: Mapping[ir.Node, Rewrite]
    blocked: Mapping[ir.Node, Blocked]
    decided: Mapping[ir.Node, ir.Graph]  # each If that became one of its branches
    nested: Mapping[ir.Node, Node]  # each node that stays and has subgraphs
    absorbed: Set[ir.Node]  # by a pattern that ends in a later node
    from_sizes: Set[Value]  # new values that follow from sizes and constants alone
    symbols: Symbols  # how the named sizes relate


@dataclass(frozen=True)
class Assembled:
    """The model that was made of a sweep."""

    legalized: Legalized
    draft: Draft
    nodes: Sequence[Node]  # all that were written, at any depth
    names: Mapping[Value, str]
    notes: Sequence[str]


@dataclass(frozen=True)
class Optimized:
    """What `--optimize` or the forms of `--tune` made of a sweep. `after` has no rewrites of its own."""

    before: Legalized
    after: Assembled
    became: Mapping[Value, Value]  # the new value for each old one that is still needed
    forms: Mapping[str, Rule] = field(default_factory=dict)  # those of the plan that were taken


@dataclass(frozen=True)
class Transformed:
    """The passes of one attempt, in order. Each later one starts from the draft of the one before."""

    first: Assembled
    optimized: Optimized | None = None
    fused: Assembled | None = None
    tuned: Optimized | None = None
    redeclared: Draft | None = None  # the same nodes

    @property
    def draft(self) -> Draft:
        return self.redeclared or self.sweeps[-1].draft

    @property
    def sweeps(self) -> list[Assembled]:
        optimized, tuned = (it.after if it else None for it in (self.optimized, self.tuned))
        return list(filter(None, (self.first, optimized, self.fused, tuned)))

    @property
    def is_blocked(self) -> bool:
        return any(it.legalized.blocked for it in self.sweeps)
