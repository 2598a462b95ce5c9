"""Appends standard nodes to the graph under construction: respelled, typed, folded and shared."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .. import limits
from ..errors import InputError, Unsupported, first_line
from ..graph.attributes import attribute_types, frozen
from ..graph.draft import mapped
from ..graph.nodes import RANDOM, Array, Dim, DType, Graph, Node, Shape, Value, constant_value, onnx_type, stored_value
from ..graph.target import Target, Use
from ..opsets.respell import Misfit, spell
from ..opsets.versions import NEWEST_OPSET, OLDEST_WITH_INTEGER_MATH, rule_schema, schema_at
from ..reasons import Illegal, NeedsOpset
from ..runtimes import kernels
from ..shapes.inference import Inference

_FOLD_UP_TO = 2**16


class Emitter:
    """`source` is the node being replaced. `begin` and `undo` bracket one attempt at it."""

    source: ir.Node

    def __init__(self, opset: int, target: Target) -> None:
        self.opset, self.target = opset, target
        self.may_raise_opset = False  # for a better form, where this opset has a worse one
        self.inference = Inference()
        self.graph = Graph()
        self.notes: list[str] = []
        self.narrowed = False  # float64 was computed in float32
        self._constants: dict[object, Value] = {}
        self._shared: dict[object, list[Value]] = {}  # what follows from sizes and constants, across rewrites
        self.from_sizes: set[Value] = set()
        self._local: dict[object, list[Value]] = {}  # everything else, within one rewrite
        self._marks = (0, 0)
        self._emitted = 0

    def begin(self, source: ir.Node) -> None:
        self.source, self.notes, self.narrowed, self._local, self._emitted = source, [], False, {}, 0
        self._marks = len(self.graph.nodes), len(self._shared)

    def undo(self) -> None:
        self._rewind(self._marks[0], self._marks[1], 0)

    @property
    def new_nodes(self) -> list[Node]:
        return self.graph.nodes[self._marks[0] :]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Leaves no trace if the code inside raises."""
        marks = len(self.graph.nodes), len(self._shared), len(self._local)
        try:
            yield
        except Exception:
            self._rewind(*marks)
            raise

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[None]:
        """Emits into a subgraph. What is made there is not visible outside, so it is not shared afterwards."""
        outer, shared, local = self.graph, len(self._shared), len(self._local)
        self.graph = graph
        try:
            yield
        finally:
            self.graph = outer
            self._rewind(len(outer.nodes), shared, local)

    def _rewind(self, nodes: int, shared: int, local: int) -> None:
        del self.graph.nodes[nodes:]
        for cache, length in ((self._shared, shared), (self._local, local)):
            while len(cache) > length:
                cache.popitem()

    def constant(self, array: Array) -> Value:
        if array.size > limits.CONSTANT_ELEMENTS:
            raise Unsupported(f"it needs a constant of {array.size} elements; the limit is {limits.CONSTANT_ELEMENTS}")
        if array.dtype == object:
            return stored_value(ir.StringTensor([it.encode() for it in array.flat], shape=ir.Shape(array.shape)))
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = constant_value(np.frombuffer(key[2], array.dtype).reshape(array.shape))
        return self._constants[key]

    def repacked(self, source: Value, shape: Shape, dtype: DType, function: Callable[..., Array], *how: Any) -> Value:
        """A weight that is computed from another each time that it is read, so that only one is ever in memory."""

        def computed() -> Array:
            array = mapped(source.weight) if source.weight is not None else source.array
            return np.ascontiguousarray(function(array, *how), dtype).reshape(sizes)

        key, sizes = (source, function, *how), [int(dim) for dim in shape]
        if key not in self._constants:
            lazy = ir.LazyTensor(lambda: ir.Tensor(computed()), onnx_type(dtype), ir.Shape(sizes))
            self._constants[key] = stored_value(lazy)
        return self._constants[key]

    def size_named(self, name: Dim, measure: Callable[[], Value]) -> Value:
        """One scalar for each dynamic size, whichever tensor it is read from."""
        if name not in self._shared:
            self._shared[name] = [measure()]
        return self._shared[name][0]

    def sizes_in(self, value: Value) -> None:
        """Remembers a vector of sizes, so that a rule that takes it apart and joins it again gets it back."""
        if (
            value.sizes is not None
            and value.dtype == np.int64
            and value.sizes.ndim == 1
            and None not in value.sizes.tolist()
        ):
            self._shared.setdefault(("sizes", *value.sizes.tolist()), [value])

    def vector_of(self, dims: Sequence[Dim]) -> Value | None:
        return self._shared.get(("sizes", *dims), [None])[0]

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype == dtype else self.emit("Cast", [value], {"to": int(onnx_type(dtype))})[0]

    def refusal(
        self, op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], count: int
    ) -> Illegal | None:
        """Why the target does not allow this node, if so."""
        if not self.target.limits_on(op_type):
            return None
        try:
            why = self.target.refusal(Use(op_type, attributes, count, self.opset, inputs))
        except Exception as error:  # a target's own code, on a node that may be malformed
            fault = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"the target {self.target.name} cannot judge a {op_type} node ({fault})") from error
        return Illegal(op_type, why) if why else None

    def emit(
        self, op_type: str, given: Sequence[Value | None], attributes: dict[str, Any], count: int = 1
    ) -> list[Value]:
        """Raises Unsupported if the opset or the target does not allow the node."""
        inputs = [value and self._plain(value) for value in given]
        if op_type == "Add" and (minuend := _undone(*inputs)):
            return [minuend]
        if op_type == "Div" and _is_integer_one(inputs[0]) and not all(value and value.is_constant for value in inputs):
            # ONNX Runtime's optimiser takes `1 / n * m` for `m / n`, even on integers.
            return self.emit("Neg", self.emit("Div", [*self.emit("Neg", inputs[:1], {}), *inputs[1:]], {}), {})
        key = op_type, count, frozen(attributes), *inputs
        if op_type not in RANDOM and (known := self._local.get(key) or self._shared.get(key)):
            return known
        outputs = self._folded(op_type, inputs, attributes, count) or self._append(op_type, inputs, attributes, count)
        outputs = [self._plain(output) for output in outputs]
        from_sizes = op_type not in RANDOM and all(
            it is None or it.is_constant or it in self.from_sizes for it in inputs
        )
        self.sizes_in(outputs[0])
        if from_sizes or outputs[0].sizes is not None:
            self.from_sizes.update(outputs)
        (self._shared if outputs[0] in self.from_sizes else self._local)[key] = outputs
        return outputs

    def add(self, op_type: str, inputs: list[Value | None], attributes: dict[str, Any], outputs: list[Value]) -> None:
        """Appends a node that is already spelled and whose outputs are known."""
        if why := self.refusal(op_type, inputs, attributes, len(outputs)):
            raise why
        schema = schema_at(op_type, self.opset)
        if schema and self.opset <= NEWEST_OPSET and not kernels.is_runnable(schema):
            raise Unsupported(f"ONNX Runtime has no {op_type} at opset {self.opset}")
        self._emitted += 1
        if self._emitted > limits.NODES_PER_REWRITE:
            raise Unsupported(f"its replacement passes the limit of {limits.NODES_PER_REWRITE} nodes")
        self.graph.nodes.append(Node(op_type, inputs, attributes, outputs, self.source, schema=schema))

    def _plain(self, value: Value) -> Value:
        """A computed value whose content is known is replaced by a constant. Its nodes are then dead, and dropped."""
        if value.array is None or value.dtype == object or (value.origin is not None and value.producer is None):
            return value
        return self.constant(value.array)

    def _folded(self, op_type: str, inputs: list[Value | None], attributes: dict[str, Any], count: int) -> list[Value]:
        """Constants need neither a kernel nor an opset."""
        schema = rule_schema(op_type)
        if schema is None or op_type in RANDOM or count > 1 or attributes.keys() - attribute_types(schema).keys():
            return []
        if not all(value is None or value.is_constant for value in inputs) and op_type not in ("Shape", "Size"):
            return []
        if kernels.stand_ins(schema, inputs, attributes) and op_type != "Cast":
            return []
        outputs = self.inference.outputs(schema, inputs, attributes, count, _FOLD_UP_TO)
        return outputs if outputs[0].array is not None else []

    def _append(self, op_type: str, inputs: list[Value | None], attributes: dict[str, Any], count: int) -> list[Value]:
        """Respells the node, and puts casts around it if there is no kernel for its types."""
        try:
            schema, spelled, spelled_attributes = spell(op_type, inputs, attributes, self.opset)
        except Misfit as misfit:
            raise self._newer_opset(op_type, inputs, attributes, str(misfit)) from None
        detours = kernels.stand_ins(schema, spelled, spelled_attributes)
        for position, variable in enumerate(kernels.type_variables(schema, len(spelled))):
            if variable in detours and (value := spelled[position]):
                spelled[position] = self.cast(value, self._stand_in(schema, *detours[variable]))
        outputs = self.inference.outputs(schema, spelled, spelled_attributes, count, _FOLD_UP_TO)
        if any(output.array is None for output in outputs):
            self.add(schema.name, spelled, spelled_attributes, outputs)
        if not detours:
            return outputs
        variables = kernels.type_variables(schema, count, True)
        return [
            self.cast(output, detours[variable][0]) if variable in detours else output
            for output, variable in zip(outputs, variables)
        ]

    def _stand_in(self, schema: onnx.defs.OpSchema, dtype: DType, stand_in: DType | None) -> DType:
        """The type to compute in. Integers are never squeezed into float32 while a newer opset would avoid it."""
        lossy = stand_in == np.float32 and dtype.itemsize >= 4
        if (stand_in is None or (lossy and dtype.kind in "iu")) and self.opset < OLDEST_WITH_INTEGER_MATH:
            for opset in range(self.opset + 1, OLDEST_WITH_INTEGER_MATH + 1):
                newer = onnx.defs.get_schema(schema.name, opset)
                if kernels.type_string(dtype) in kernels.allowed_types(newer, newer.inputs[0].type_str):
                    raise NeedsOpset(f"{schema.name} on {dtype.name}", opset)
        if stand_in is None or schema.name == "Cast":
            raise Unsupported(f"ONNX Runtime has no {schema.name} on {dtype.name}")
        if lossy:
            self.narrowed = True
            self.notes.append(f"{schema.name} on {dtype.name} is computed in float32: ONNX Runtime has no such kernel")
        return stand_in

    def _newer_opset(
        self, op_type: str, inputs: list[Value | None], attributes: dict[str, Any], what: str
    ) -> Exception:
        for opset in range(self.opset + 1, NEWEST_OPSET + 1):
            try:
                schema, spelled, spelled_attributes = spell(op_type, inputs, attributes, opset)
            except Misfit:
                continue
            why = self.target.refusal(Use(schema.name, spelled_attributes, 1, opset, spelled))
            return Illegal(op_type, why) if why else NeedsOpset(what, opset)
        return Unsupported(f"no opset from {self.opset} on has {what}")


def _undone(total: Value | None, term: Value | None) -> Value | None:
    """`a` in `(a - b) + b`, for integers: positions that one rule counts per plane and the next per tensor."""
    node = total and total.producer
    if not node or node.op_type != "Sub" or node.inputs[1] is not term or not (minuend := node.inputs[0]):
        return None
    return minuend if minuend.dtype == np.int64 and minuend.shape == node.outputs[0].shape else None


def _is_integer_one(value: Value | None) -> bool:
    array = value.constant(1) if value else None
    return array is not None and array.dtype.kind == "i" and array.size == 1 and array.item() == 1
