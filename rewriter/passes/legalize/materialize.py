"""Converts between what rules compute with (tensors, lists, strings, complex pairs) and ONNX values."""

from typing import Any

import onnx_ir as ir

from ...authoring.builder import Op
from ...authoring.complex import Complex
from ...authoring.dialects import ATEN_DOMAIN, COMPLEX_FROM_REAL
from ...authoring.tensor import Tensor
from ...errors import InputError, Unsupported
from ...graph.attributes import attributes_of
from ...graph.nodes import Node, Value
from ...shapes.inference import Invalid

_COMPLEX = "ONNX has no arithmetic on complex tensors; pass them as real pairs, with torch.view_as_real"


def as_argument(op: Op, known: Any) -> Any:
    """An ONNX value as a rule's argument. Anything else already is one."""
    if not isinstance(known, Value):
        return known
    if known.dtype is None or known.dtype.kind != "c":
        return Tensor(op, known)
    if (array := known.constant()) is None:
        raise Unsupported(_COMPLEX)
    return Complex(op.tensor(array.real), op.tensor(array.imag))


def materialize(op: Op, known: Any, producer: ir.Node) -> tuple[Value, Unsupported | None]:
    """A rule's result (tensor, list or complex pair) as one ONNX value.

    If ONNX cannot hold it, the reason comes too, and the value is made by a foreign node, which `--partial` saves.
    """
    inputs: list[Value | None] = []
    source, output, reason = producer, Value(), Unsupported("ONNX has no such constant")
    if isinstance(known, Tensor):
        return known._value, None
    if isinstance(known, Complex):
        inputs, reason = [op.stack([known.re, known.im], -1)._value], Unsupported(_COMPLEX)
        source = ir.node("ATen", [], {"operator": COMPLEX_FROM_REAL}, domain=ATEN_DOMAIN)
    elif isinstance(known, list):
        inputs = [None if item is None else materialize(op, item, producer)[0] for item in known]
        source, reason = ir.node("SequenceConstruct", []), Unsupported("it needs a list that ONNX cannot hold")
        is_empty = producer.op_type == "SequenceEmpty"
        if is_empty or (known and all(isinstance(item, Tensor) for item in known)):
            op_type, attributes = (producer.op_type, attributes_of(producer)) if is_empty else (source.op_type, {})
            try:
                with op._emitter.legality.last_resort():
                    return op._emitter.emit(op_type, inputs, attributes)[0], None
            except Unsupported as refusal:
                reason = refusal
            except Invalid as invalid:
                reason = Unsupported(str(invalid))
    op._emitter.graph.nodes.append(Node(source.op_type, inputs, {}, [output], source, kept=True))
    return output, reason


def as_declared(op: Op, output: ir.Value, result: Value, after_rewrites: bool) -> Value:
    """The result for an output of the model, cast to the type that the file declares for it."""
    if result.dtype is None or not isinstance(output.type, ir.TensorType) or not output.dtype:
        return result
    declared = output.dtype.numpy()
    kinds = {"f" if dtype.name == "bfloat16" else dtype.kind for dtype in (declared, result.dtype)}
    contradiction = InputError(f"the output {output.name} is declared as {declared.name}, but is {result.dtype.name}")
    if len(kinds) > 1 and not kinds <= {"b", "u", "i"}:
        if after_rewrites:
            return result  # the exporter had to guess what follows from a foreign node
        raise contradiction
    try:
        return op._emitter.cast(result, declared)
    except (Invalid, Unsupported):
        raise contradiction from None


def needs_no_copy(output: ir.Value, result: Value, of_the_model: bool) -> bool:
    """Whether the result bears this output's name. A subgraph must also produce it itself."""
    return result.origin is output and (of_the_model or result.producer is not None)
