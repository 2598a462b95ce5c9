"""Whether a node may be written: the target's limits first, then what the plan avoids."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir

from ..errors import InputError, first_line
from ..graph.nodes import Value, is_float
from ..graph.signature import signature
from ..graph.target import Target, Use
from ..graph.traits import COMPARISONS, KEEP_INTEGERS, LOGIC, MOVERS
from ..graph.traversal import label
from ..reasons import Avoided, Illegal
from .choices import Choices

_IN_ANY_TYPE = COMPARISONS | LOGIC | {"Gather", "GatherElements", "IsNaN", "MaxUnpool", "Where"}
_ON_INTEGERS = KEEP_INTEGERS | {"Div", "Mod"} | MOVERS - {"GatherND", "Split"}


class Legality:
    def __init__(self, opset: int, target: Target, choices: Choices) -> None:
        self._opset, self._target, self.choices = opset, target, choices
        self.is_last_resort = False  # no clean form was found, so only a firm avoidance counts

    def may_refuse(self, op_type: str) -> bool:
        return op_type in self.choices.op_types or bool(self._target.limits_on(op_type))

    def refusal(
        self, op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], count: int, source: ir.Node
    ) -> Illegal | None:
        """`source` is the node of the original that this one is, or helps to replace."""
        if not self.may_refuse(op_type):
            return None
        use = Use(op_type, attributes, count, self._opset, inputs)
        if self._waits_for_floats(use):
            return None
        if self._target.limits_on(op_type):
            try:
                why = self._target.refusal(use)
            except Exception as error:  # a target's own code, on a node that may be malformed
                fault = f"{type(error).__name__}: {first_line(error)}"
                raise InputError(f"the target {self._target.name} cannot judge a {op_type} node ({fault})") from error
            if why:
                return Illegal(op_type, why)
        return self.avoidance(op_type, inputs, attributes, count, source)

    def _waits_for_floats(self, use: Use) -> bool:
        """`passes/optimize/floats.py` may replace these nodes, so they are judged after it. It merges no axes."""
        if not self._target.floats_up_to or use.rank > (self._target.max_rank or use.rank):
            return False
        is_on_floats = (dtype := use.dtype()) is not None and is_float(dtype)
        if use.op_type == "Cast":
            return not (is_on_floats and ir.DataType(use.attributes["to"]).is_floating_point())
        if use.op_type == "MaxPool":
            return use.outputs > 1
        return use.op_type in _IN_ANY_TYPE or (use.op_type in _ON_INTEGERS and not is_on_floats)

    def avoidance(
        self, op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], count: int, source: ir.Node
    ) -> Avoided | None:
        if op_type not in self.choices.op_types:
            return None
        found = self.choices.avoided.get(signature(op_type, inputs, attributes, count))
        if found is None or (self.is_last_resort and not found.is_firm):
            return None
        if found.sources is not None and label(source) not in found.sources:
            return None
        return Avoided(op_type, found.why, found.is_firm)

    @contextmanager
    def last_resort(self, is_on: bool = True) -> Iterator[None]:
        before, self.is_last_resort = self.is_last_resort, is_on
        try:
            yield
        finally:
            self.is_last_resort = before
