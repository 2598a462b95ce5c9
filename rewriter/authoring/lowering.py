"""The order in which an operator's rules are tried, and the search when a node that a rule emits may not stay.

A node first gets a chance to remain its operator: by one `plainer` rule, then by a chain of them. Only then do the
other rules spell it out. Each node that they emit is treated the same way, and no form is entered twice.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import onnx

from .. import limits
from ..errors import Unsupported
from ..graph.nodes import Value
from ..graph.signature import signature
from ..reasons import Mismatch, NeedsOpset, Several
from ..shapes.inference import Invalid
from .binding import apply, bind, leaves
from .emitter import Emitter
from .exactness import require_exact
from .function_bodies import expand
from .rule import Rule
from .tensor import Builder, Tensor

MANY_NODES = 30  # in place of one


@functools.cache
def _alone(rule: Rule) -> Rule:
    return replace(rule, chains=False)


def in_order(rules: Sequence[Rule], is_allowed: bool) -> list[Rule]:
    """`is_allowed` says whether any form of the operator may stay."""
    plainer = [rule for rule in rules if rule.plainer and is_allowed]
    return [*map(_alone, plainer), *plainer, *(rule for rule in rules if not rule.plainer and not rule.until)]


@dataclass
class _Step:
    op_type: str
    form: object
    rule: Rule | None
    tried: set[object]  # the forms that this chain of plainer rules has been through


class Lowering:
    """Keeps the rules that are running, outermost first. `wanted` says which outputs of the innermost are read."""

    def __init__(self, emitter: Emitter, rules_for: Callable[[str], Sequence[Rule]]) -> None:
        self._emitter, self._rules_for = emitter, rules_for
        self._steps: list[_Step] = []
        self._dead_ends = 0
        self.wanted: Sequence[bool] = ()

    @contextmanager
    def step(self, op_type: str, form: object, rule: Rule | None, wanted: Sequence[bool]) -> Iterator[None]:
        """While one rule runs. None stands for ONNX's definition."""
        chain, outer = self._chain(op_type), self.wanted
        if not self._steps:  # each node of the model gets the whole limit
            self._dead_ends = 0
        self._steps.append(_Step(op_type, form, rule, chain.tried if chain else set()))
        self.wanted = wanted
        try:
            yield
        except Unsupported as reason:
            self._dead_ends += bool(reason.args) and not (rule and rule.plainer)
            raise
        finally:
            self._steps.pop()
            self.wanted = outer

    def lower(
        self,
        op: Builder,
        schema: onnx.defs.OpSchema,
        inputs: list[Tensor | None],
        attributes: dict[str, Any],
        count: int,
        refusal: Unsupported,
    ) -> list[Tensor]:
        """The results of a node that a rule emitted and that may not stay. Raises the reasons if there are none."""
        values, reasons = [None if x is None else x._value for x in inputs], [refusal]
        form = signature(schema.name, values, attributes, count, exact=True)
        if self._steps and (last := self._steps[-1]).form == form and last.rule and not last.rule.plainer:
            raise Several([refusal, Unsupported("its rule rewrites it to itself")])
        before = len(self._emitter.graph.nodes)
        for rule in self._candidates(schema.name, form, bool(op.allows(schema.name))):
            try:
                with self.step(schema.name, form, rule, [True] * count), self._emitter.attempt():
                    if rule is None:
                        returned = expand(op, schema, inputs, attributes, count)
                    else:
                        returned = apply(op, rule, bind(op, rule, inputs, attributes))[0]
                    results = [op.tensor(result) for result in list(leaves(returned))[:count]]
                    require_exact(self._emitter, before, values, [x._value for x in results])
            except (Mismatch, Invalid):
                continue
            except Unsupported as reason:
                reasons += [] if rule and rule.plainer and not isinstance(reason, NeedsOpset) else [reason]
                continue
            if isinstance(refusal, NeedsOpset) and len(self._emitter.graph.nodes) - before >= MANY_NODES:
                self._emitter.suggest_opset(refusal.opset, refusal.what)
            with suppress(Invalid):
                self.adopt(results, self._emitter.inference.outputs(schema, values, attributes, count, 0), values)
            return results
        newer = [reason for reason in reasons if isinstance(reason, NeedsOpset)]
        raise min(newer, key=lambda need: need.opset) if newer else Several(reasons)

    def adopt(self, results: Sequence[Any], inferred: Sequence[Value], inputs: Sequence[Value | None]) -> None:
        """Gives a replacement the sizes that ONNX infers for the node itself, which a detour may have lost."""
        names = {dim for value in inputs if value for dim in value.shape or ()}
        for new, known in ((x._value, it) for x, it in zip(results, inferred) if isinstance(x, Tensor)):
            if new.is_constant or new.origin is not None or known.shape is None or new.dtype != known.dtype:
                continue
            shape = known.shape if new.shape is None else new.shape
            if len(shape) == len(known.shape):
                is_better = [isinstance(dim, int) or dim in names for dim in known.shape]
                pairs = zip(shape, known.shape, is_better)
                new.shape = tuple(b if isinstance(a, str) and better else a for a, b, better in pairs)
            if known.sizes is not None and new.shape == known.shape:
                new.sizes = known.sizes
                self._emitter.from_sizes.add(new)

    def _chain(self, op_type: str) -> _Step | None:
        """The step that is making this operator plainer, if it emitted the node itself."""
        last = self._steps[-1] if self._steps else None
        return last if last and last.op_type == op_type and last.rule and last.rule.plainer else None

    def _candidates(self, op_type: str, form: object, is_allowed: bool) -> list[Rule | None]:
        is_exhausted = len(self._steps) > limits.RULE_DEPTH or self._dead_ends > limits.DEAD_ENDS
        if is_exhausted or any(step.form == form for step in self._steps):
            return []
        rules = in_order([it for it in self._rules_for(op_type) if not it.random and not it.repairs], is_allowed)
        if (chain := self._chain(op_type)) is None:
            return [*rules, None]
        if not (chain.rule and chain.rule.chains) or form in chain.tried:
            return []
        chain.tried.add(form)
        return [rule for rule in rules if rule.plainer]
