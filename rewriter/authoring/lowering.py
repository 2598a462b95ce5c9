"""The order in which an operator's rules are tried, and the search when a node that a rule emits may not stay.

A node first gets a chance to remain its operator: by one `plainer` rule, then by a chain of them. Only then do the
other rules spell it out. Each node that they emit is treated the same way, and no form is entered twice.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from .. import limits
from ..errors import Unsupported
from ..graph.attributes import frozen
from ..graph.nodes import Value
from .rule import Rule

_SMALL = 16  # constants up to this size tell one form from another


@functools.cache
def _alone(rule: Rule) -> Rule:
    return replace(rule, chains=False)


def in_order(rules: Sequence[Rule], is_allowed: bool) -> list[Rule]:
    """`is_allowed` says whether any form of the operator may stay."""
    plainer = [rule for rule in rules if rule.plainer and is_allowed]
    return [*map(_alone, plainer), *plainer, *(rule for rule in rules if not rule.plainer and not rule.until)]


def form_of(op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], count: int) -> object:
    """What rules can tell about a node, but for the names of its dynamic sizes."""

    def kind(value: Value) -> object:
        shape = value.shape and tuple(dim if isinstance(dim, int) else "" for dim in value.shape)
        array = value.array if value.array is not None and value.array.size <= _SMALL else None
        return value.dtype, shape, value.is_constant if array is None else array.tobytes()

    return op_type, count, frozen(dict(sorted(attributes.items()))), *(value and kind(value) for value in inputs)


@dataclass
class _Step:
    op_type: str
    form: object
    rule: Rule | None
    tried: set[object]  # the forms that this chain of plainer rules has been through


@dataclass
class Search:
    """The rules that are running, outermost first."""

    _steps: list[_Step] = field(default_factory=list)
    _dead_ends: int = 0

    def restart(self) -> None:
        self._dead_ends = 0

    def _chain(self, op_type: str) -> _Step | None:
        """The step that is making this operator plainer, if it emitted the node itself."""
        last = self._steps[-1] if self._steps else None
        return last if last and last.op_type == op_type and last.rule and last.rule.plainer else None

    def is_circular(self, form: object) -> bool:
        """Whether a rule that should spell a node out has emitted that very node."""
        last = self._steps[-1] if self._steps else None
        return last is not None and last.form == form and last.rule is not None and not last.rule.plainer

    def candidates(self, op_type: str, form: object, rules: Sequence[Rule]) -> list[Rule | None]:
        """What is left to try for a refused node. None stands for ONNX's definition."""
        is_exhausted = len(self._steps) > limits.RULE_DEPTH or self._dead_ends > limits.DEAD_ENDS
        if is_exhausted or any(step.form == form for step in self._steps):
            return []
        if (chain := self._chain(op_type)) is None:
            return [*rules, None]
        if not (chain.rule and chain.rule.chains) or form in chain.tried:
            return []
        chain.tried.add(form)
        return [rule for rule in rules if rule.plainer]

    @contextmanager
    def step(self, op_type: str, form: object, rule: Rule | None) -> Iterator[None]:
        chain = self._chain(op_type)
        self._steps.append(_Step(op_type, form, rule, chain.tried if chain else set()))
        try:
            yield
        except Unsupported as reason:
            self._dead_ends += bool(reason.args) and not (rule and rule.plainer)
            raise
        finally:
            self._steps.pop()


def adopt(result: Value, inferred: Value, inputs: Sequence[Value | None]) -> None:
    """Gives a replacement the sizes that ONNX infers for the node itself, which a detour may have lost."""
    if result.is_constant or result.origin is not None or inferred.shape is None or result.dtype != inferred.dtype:
        return
    known = {dim for value in inputs if value for dim in value.shape or ()}
    shape = inferred.shape if result.shape is None else result.shape
    if len(shape) == len(inferred.shape):
        pairs = zip(shape, inferred.shape)
        result.shape = tuple(b if isinstance(a, str) and (isinstance(b, int) or b in known) else a for a, b in pairs)
    if inferred.sizes is not None and result.shape == inferred.shape:
        result.sizes = inferred.sizes
