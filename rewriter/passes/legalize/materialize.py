"""Hands a swept value on. A rule takes lists, strings and complex pairs; a node or an output needs a real wire."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from ...authoring.binding import each
from ...authoring.complex import Complex
from ...authoring.dialects import ATEN_DOMAIN, COMPLEX_FROM_REAL, read_call
from ...authoring.tensor import Tensor
from ...errors import InputError, NeedsOpset, Unsupported
from ...graph.nodes import Node, Value
from ...shapes.inference import Invalid
from .apply_rule import Blocked

if TYPE_CHECKING:
    from .sweep import Sweep

_COMPLEX = "ONNX has no arithmetic on complex tensors; pass them as real pairs, with torch.view_as_real"


def for_a_rule(sweep: Sweep, argument: Any) -> Any:
    def convert(value: ir.Value) -> Any:
        known = sweep.values[value]
        if not isinstance(known, Value):
            return known
        if known.dtype is None or known.dtype.kind != "c":
            return Tensor(sweep.op, known)
        if (array := known.constant()) is None:
            raise Unsupported(_COMPLEX)
        return Complex(sweep.op.tensor(array.real), sweep.op.tensor(array.imag))

    return each(argument, convert, ir.Value)


def for_a_node(sweep: Sweep, value: ir.Value, reader: ir.Node) -> Value:
    """A value for a node that stays. One that ONNX cannot hold blocks that node."""
    known, producer = sweep.values[value], value.producer() or reader
    if isinstance(known, Value):
        return known
    sweep.emitter.begin(producer)
    new, why = _materialised(sweep, known, producer)
    if why:
        sweep.blocked.setdefault(
            reader, Blocked(read_call(reader, sweep.registry, sweep.model).operator, Unsupported(why))
        )
    return new


def _materialised(sweep: Sweep, known: Any, producer: ir.Node) -> tuple[Value, str | None]:
    inputs: list[Value | None] = []
    source, output, why = producer, Value(), "ONNX has no such constant"
    if isinstance(known, Tensor):
        return known._value, None
    if isinstance(known, Complex):
        inputs, why = [sweep.op.stack([known.re, known.im], -1)._value], _COMPLEX
        source = ir.node("ATen", [], {"operator": COMPLEX_FROM_REAL}, domain=ATEN_DOMAIN)
    elif isinstance(known, list):
        inputs = [None if item is None else _materialised(sweep, item, producer)[0] for item in known]
        source, why = ir.node("SequenceConstruct", []), "it needs a list that ONNX cannot hold"
        if known and all(isinstance(item, Tensor) for item in known):
            try:
                return sweep.emitter.emit("SequenceConstruct", inputs, {})[0], None
            except (Unsupported, Invalid) as refusal:
                if isinstance(refusal, NeedsOpset) and not sweep.setting.keep_opset:
                    raise
                why = str(refusal)
    sweep.emitter.graph.nodes.append(Node(source.op_type, inputs, {}, [output], source, kept=True))
    return output, why


def for_an_output(sweep: Sweep, value: ir.Value) -> Value:
    """An output of the model keeps its declared type."""
    producer = value.producer() or ir.node("Identity", [], name=value.name)
    new = for_a_node(sweep, value, producer)
    if sweep.depth or new.dtype is None or not isinstance(value.type, ir.TensorType) or not value.dtype:
        return new
    declared = value.dtype.numpy()
    kinds = {"f" if dtype.name == "bfloat16" else dtype.kind for dtype in (declared, new.dtype)}
    contradiction = InputError(f"the output {value.name} is declared as {declared.name}, but is {new.dtype.name}")
    if len(kinds) > 1 and not kinds <= {"b", "u", "i"}:
        if sweep.rewrites:
            return new  # the exporter had to guess what follows from a foreign node
        raise contradiction
    sweep.emitter.begin(producer)
    try:
        return sweep.emitter.cast(new, declared)
    except (Invalid, Unsupported):
        raise contradiction from None
