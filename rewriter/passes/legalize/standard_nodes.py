"""Whether one of the model's standard nodes may stay at this opset and for this target, and what is tried if not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ...authoring.builder import Op
from ...authoring.empty_axes import hidden_from_fusion
from ...authoring.function_bodies import expand, replay
from ...authoring.lowering import in_order
from ...authoring.rule import Rule
from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.attributes import attributes_of
from ...graph.nodes import RANDOM, Value, is_stored_tensor
from ...graph.signature import named_outputs
from ...graph.target import Use
from ...opsets.changes import lost_in_respelling
from ...opsets.respell import in_rule_spelling, is_spelled_alike
from ...opsets.upgrade import upgraded
from ...opsets.versions import NEWEST_OPSET, OLDEST_OPSET, rule_schema, schema_at
from ...reasons import Avoided, NeedsOpset
from ...runtimes import kernels
from ...runtimes.failures import Crashed
from ...shapes.inference import Invalid
from .apply_rule import engine_rule

_FOLD_UP_TO = 1024


class Standard:
    """One node that has a schema. `own` is the opset that the model has it in."""

    def __init__(self, op: Op, node: ir.Node, schema: onnx.defs.OpSchema, inputs: list[Value | None], own: int) -> None:
        self._op, self._emitter, self._node, self._inputs, self._own = op, op._emitter, node, inputs, own
        self._schema = schema
        self._new_schema = schema if node.domain else schema_at(node.op_type, op.opset)
        self.attributes = {name: _small_array(value) for name, value in attributes_of(node).items()}
        self._count = named_outputs(node)

    @property
    def is_of_another_version(self) -> bool:
        return self._new_schema is None or self._new_schema.since_version != self._schema.since_version

    @property
    def is_ancient(self) -> bool:
        """Whether it is older than the spellings that `opsets/respell.py` knows."""
        oldest = schema_at(self._node.op_type, OLDEST_OPSET)
        return not self._node.domain and oldest is not None and self._schema.since_version < oldest.since_version

    @property
    def misleads_the_runtime(self) -> bool:
        """Whether ONNX Runtime's result for the original node is no reference."""
        use = Use(self._node.op_type, self.attributes, self._count, self._own, self._inputs)
        is_too_new = not self._node.domain and self._schema.since_version > NEWEST_OPSET
        return is_too_new or self._emitter.target.is_faulty(use)

    def outputs(self, schema: onnx.defs.OpSchema | None = None) -> list[Value]:
        """Raises Invalid. An ancient node is taken to be what it is at the oldest opset that we write."""
        schema = schema or (schema_at(self._node.op_type, OLDEST_OPSET) if self.is_ancient else None) or self._schema
        try:
            return self._emitter.inference.outputs(
                schema, self._inputs, self.attributes, len(self._node.outputs), _FOLD_UP_TO
            )
        except Invalid:
            if self.is_ancient and self._upgraded() is not None:
                return [Value() for _ in self._node.outputs]
            raise

    def refusal(self) -> Unsupported | None:
        """Why the target, or the lack of a kernel, rules out the node in its own spelling."""
        op_type, schema = self._node.op_type, self._new_schema or self._schema
        if why := self._emitter.refusal(op_type, self._inputs, self.attributes, self._count):
            return why
        if self._node.domain or self._new_schema is None:
            return None
        is_cast = op_type not in RANDOM and self._emitter.stand_ins(schema, self._inputs, self.attributes)
        return self._emitter.without_kernel(schema) or (Unsupported() if is_cast else None)

    def objection(self) -> Unsupported | None:
        """Why the node cannot be copied, if so. A bare one leaves the reason to the attempts to rewrite it."""
        if not self.is_of_another_version:
            return self.refusal()
        if self._lost() or (self.is_ancient and self._upgraded() is not None):
            return Unsupported()
        call = self._node.op_type, self._inputs, self.attributes, self._count
        if self._new_schema is None or not is_spelled_alike(*call, self._own, self._op.opset):
            return Unsupported()
        try:
            self.outputs(self._new_schema)
        except Invalid:
            return Unsupported()
        return self.refusal()

    def alternatives(self, rules: Sequence[Rule], why: Unsupported | None = None) -> list[Rule]:
        """The node itself respelled or between casts, then its rules, then ONNX's definition.

        After a crash the node itself comes last: in another type the same stray write may just go unnoticed.
        """
        op_type, is_random = self._node.op_type, self._node.op_type in RANDOM
        if self.is_ancient and self._upgraded() is not None:
            return [engine_rule("upgrade", self._replay_upgraded, is_random)]
        ordered = in_order(
            [rule for rule in rules if not rule.repairs], self._node.domain != "" or self._op.allows(op_type)
        )
        if self._node.domain or rule_schema(op_type) is None:
            return ordered
        name = "cast" if not self.is_of_another_version else "respell" if self._op.opset < self._own else "upgrade"
        itself = engine_rule(name, self._anew, is_random)
        others = [*ordered, engine_rule("definition", self._defined, is_random)]
        return [*others, itself] if isinstance(why, Avoided) and Crashed.WORDS in why.why else [itself, *others]

    def repairs(self) -> list[Rule]:
        """For a node that only has a type which a newer opset, or a cast of its indices, allows."""
        newest = None if self._node.domain else rule_schema(self._node.op_type)
        if newest is None or not kernels.disallowed(self._schema, self._inputs):
            return []
        if any(it != ("tensor(int64)", np.dtype("int32")) for it in kernels.disallowed(newest, self._inputs).items()):
            return []
        tensors, attributes = self._call()
        return [engine_rule("cast", lambda op: tuple(op.several(self._count, newest.name, *tensors, **attributes)))]

    def _lost(self) -> str:
        return lost_in_respelling(self._node.op_type, self._inputs, self.attributes, self._own, self._op.opset)

    def _call(self) -> tuple[list[Tensor | None], dict[str, Any]]:
        tensors = [None if value is None else Tensor(self._op, value) for value in self._inputs]
        return tensors, in_rule_spelling(self._node.op_type, attributes_of(self._node), self._own)

    def _anew(self, op: Op) -> tuple[Tensor, ...]:
        if lost := self._lost():
            raise NeedsOpset(f"{self._node.op_type} with {lost}", self._own)
        inputs, attributes = op._arguments(self._node.op_type, *self._call())
        if self._node.op_type == "Reshape" and not attributes.get("allowzero") and inputs[0] is not None:
            inputs[1] = Tensor(op, hidden_from_fusion(self._emitter, op.tensor(inputs[1])._value, inputs[0]._value))
        return tuple(op._emit(self._count, self._node.op_type, inputs, attributes))

    def _defined(self, op: Op) -> tuple[Tensor, ...]:
        schema = rule_schema(self._node.op_type) or self._schema
        return tuple(expand(op, schema, *op._arguments(schema.name, *self._call()), self._count))

    def _upgraded(self) -> ir.Graph | Unsupported | None:
        try:
            return upgraded(self._node, self._inputs, self._own, OLDEST_OPSET)
        except Unsupported as refusal:
            return refusal

    def _replay_upgraded(self, op: Op) -> tuple[Tensor, ...]:
        graph = self._upgraded()
        if not isinstance(graph, ir.Graph):
            raise graph or Unsupported()
        values: dict[ir.Value, Any] = {it: op.tensor(it.const_value) for it in graph.initializers.values()}
        values |= {it: self._call()[0][int(name[1:])] for it in graph.inputs if (name := it.name or "")[0] == "x"}
        replay(op, graph, values, OLDEST_OPSET)
        return tuple(values[value] for value in graph.outputs)


def _small_array(attribute: Any) -> Any:
    is_numeric = is_stored_tensor(attribute) and attribute.dtype != ir.DataType.STRING
    return np.asarray(attribute.numpy()) if is_numeric else attribute
