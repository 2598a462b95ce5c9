"""Appends standard nodes to the graph under construction: respelled, typed, folded and shared."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .. import limits
from ..errors import Unsupported
from ..graph.attributes import attribute_types, frozen
from ..graph.draft import mapped
from ..graph.matching import made_by, operand
from ..graph.nodes import (
    RANDOM,
    Array,
    Dim,
    DType,
    Graph,
    Node,
    Shape,
    Value,
    constant_value,
    describe,
    onnx_type,
    stored_value,
)
from ..graph.ranges import Ranges
from ..graph.target import Target, Use
from ..graph.traits import MOVERS
from ..opsets.changes import Misfit
from ..opsets.respell import is_default, spell, without_defaults
from ..opsets.versions import NEWEST_OPSET, rule_schema, schema_at, type_variables
from ..reasons import Illegal, NeedsOpset
from ..runtimes import kernels
from ..shapes.inference import Inference, Invalid
from .choices import Choices
from .detours import Casts, Detours
from .legality import Legality

_FOLD_UP_TO = 2**16
# Where int64's largest number, which stands for no bound as at the end of a slice, may become int32's.
_SATURATING = "Clip Concat Equal Gather Greater GreaterOrEqual Less LessOrEqual Max Min Reshape Slice Squeeze Where"
_NO_BOUND = 2**62
_ARITHMETIC = "Add Clip Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Sub Where"
_DOUBLE = np.dtype(np.float64)
_NO_NODE = ir.node("Identity", [])


class Emitter:
    """`source` is the node being replaced. `begin` and `undo` bracket one attempt at it."""

    def __init__(self, opset: int, target: Target, choices: Choices) -> None:
        self.opset, self.target, self.legality = opset, target, Legality(opset, target, choices)
        self.source = _NO_NODE
        self.newest_opset = opset  # that a rule may ask for, to get a better form than this opset has
        self.inference, self.ranges = Inference(), Ranges()
        self.graph = Graph()
        self.notes: list[str] = []
        self.narrowed = False  # float64 was computed in float32
        self.reads_ranges = False  # the rule asked which values can reach it
        self._constants: dict[object, Value] = {}
        self._shared: dict[object, list[Value]] = {}  # what follows from sizes and constants, across rewrites
        self.from_sizes: set[Value] = set()
        self._local: dict[object, list[Value]] = {}  # everything else, within one rewrite
        self._wider: dict[Value, Value] = {}  # the same integers, in the type that they were just moved in
        self._detours = Detours(target, self.refusal, self.from_sizes)
        self._marks = (0, 0)  # how many nodes and shared values there were when the attempt began
        self._emitted = 0

    def begin(self, source: ir.Node) -> None:
        self.source, self.notes, self.narrowed, self._local, self._emitted = source, [], False, {}, 0
        self.reads_ranges = False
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

    def suggest_opset(self, opset: int, what: str) -> None:
        if self.opset < opset:
            self.notes.append(f"{what} is spelled out in many nodes; with --opset {opset} it is one")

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
        if value.sizes is None or value.sizes.ndim != 1 or value.dtype != np.int64:
            return
        if None not in (names := value.sizes.tolist()):
            self._shared.setdefault(("sizes", *names), [value])

    def vector_of(self, dims: Sequence[Dim]) -> Value | None:
        return self._shared.get(("sizes", *dims), [None])[0]

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype == dtype:
            return value
        if value in self._wider:
            return self.cast(self._wider[value], dtype)
        if self.legality.choices.avoided and (levels := self._before_truncation(value)):
            return self.cast(self.emit("Floor", [levels], {})[0], dtype)
        if source := self._before_a_needless_cast(value, dtype):
            return self.cast(source, dtype)
        return self.emit("Cast", [value], {"to": int(onnx_type(dtype))})[0]

    def _before_a_needless_cast(self, value: Value, dtype: DType) -> Value | None:
        """What a Cast made `value` from, where a target without some type would only pass through it to `dtype`."""
        cast = made_by(value, "Cast") if self.target.without_types else None
        if cast is None or (source := operand(cast)).dtype is None or value.dtype is None:
            return None
        if "int64" in self.target.without_types and value.dtype == np.int64 and dtype == np.int32:
            return source
        is_undone = source.dtype == dtype and dtype.kind == value.dtype.kind and np.can_cast(dtype, value.dtype)
        return source if is_undone else None

    def copy(self, value: Value) -> Value:
        """The same elements under a new name, for a target without Identity."""
        forms: list[tuple[str, dict[str, Any]]] = []
        if value.dtype:
            forms.append(("Cast", {"to": int(onnx_type(value.dtype))}))
        if value.shape:
            forms += [("Concat", {"axis": 0}), ("Transpose", {"perm": list(range(len(value.shape)))})]
        for op_type, attributes in forms:
            if not self.refusal(op_type, [value], attributes, 1):
                self.add(op_type, [value], attributes, [output := Value(value.dtype, value.shape)])
                return output
        raise Illegal("Identity", "an output needs it, or a Cast, a Concat or a Transpose, to get its name")

    def without_kernel(self, schema: onnx.defs.OpSchema) -> Unsupported | None:
        if self.opset > NEWEST_OPSET or kernels.is_runnable(schema, self.opset):
            return None
        if older := kernels.newest_runnable(schema.name, self.opset):
            return NeedsOpset(f"ONNX Runtime's {schema.name}", older)
        return Unsupported(f"ONNX Runtime has no {schema.name}")

    def stand_ins(
        self, schema: onnx.defs.OpSchema, inputs: Sequence[Value | None], attributes: dict[str, Any]
    ) -> Casts:
        """The types that there is no kernel for, or that the target avoids, with those to compute in."""
        return self._detours.needed(schema, inputs, attributes)

    def refusal(
        self, op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], count: int
    ) -> Illegal | None:
        """Why the target or the plan does not allow this node, if so."""
        return self.legality.refusal(op_type, inputs, attributes, count, self.source)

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
        self.sizes_in(outputs[0])
        reads_no_data = all(it is None or it.is_constant or it in self.from_sizes for it in inputs)
        if (reads_no_data and op_type not in RANDOM) or outputs[0].sizes is not None:
            self.from_sizes.update(outputs)
        if outputs[0] in self.from_sizes:
            self._shared[key] = outputs
        else:
            self._local[key] = outputs
        return outputs

    def add(self, op_type: str, inputs: list[Value | None], attributes: dict[str, Any], outputs: list[Value]) -> None:
        """Appends a node that is already spelled and whose outputs are known."""
        if why := self.refusal(op_type, inputs, attributes, len(outputs)):
            raise why
        schema = schema_at(op_type, self.opset)
        if schema and (missing := self.without_kernel(schema)):
            raise missing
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
        if kernels.disallowed(schema, inputs) or (op_type != "Cast" and _has_a_narrow_float(inputs)):
            return []
        outputs = self.inference.outputs(schema, inputs, attributes, count, _FOLD_UP_TO)
        return outputs if outputs[0].array is not None else []

    def _append(self, op_type: str, inputs: list[Value | None], attributes: dict[str, Any], count: int) -> list[Value]:
        """Respells the node, and puts casts around it if there is no kernel for its types."""
        try:
            schema, spelled, spelled_attributes = spell(op_type, inputs, attributes, count, self.opset)
        except Misfit as misfit:
            raise self._newer_opset(op_type, inputs, attributes, count, str(misfit)) from None
        detours = self.stand_ins(schema, spelled, spelled_attributes)
        if not detours and self._detours.may_help(schema.name, spelled, spelled_attributes, count):
            if op_type == "Cast" and (result := self._cast_another_way(spelled[0], ir.DataType(attributes["to"]))):
                return [result]
            spelled = self._with_hidden_sizes(schema.name, spelled, spelled_attributes, count)
            if self.refusal(schema.name, spelled, spelled_attributes, count):
                detours = self._detours.around_a_refusal(schema, spelled, spelled_attributes, count)
        if missing := next((dtype for dtype, stand_in in detours.values() if stand_in is None), None):
            raise self._without_type(op_type, inputs, attributes, count, missing)
        for position, variable in enumerate(type_variables(schema, len(spelled))):
            if variable in detours and (value := spelled[position]):
                spelled[position] = self._standing_in(schema.name, value, np.dtype(detours[variable][1]))
        if self.refusal(schema.name, spelled, spelled_attributes, count):
            spelled_attributes = self._leaner(schema, spelled, spelled_attributes, count)
        try:
            outputs = self.inference.outputs(schema, spelled, spelled_attributes, count, _FOLD_UP_TO)
        except Invalid:  # as for a result of a type that this opset lacks
            results = self.inference.outputs(rule_schema(op_type) or schema, inputs, attributes, count, 0)
            what = f"{op_type} to {describe(results[0])}"
            raise self._newer_opset(op_type, inputs, attributes, count, what) from None
        if any(output.array is None for output in outputs):
            self.add(schema.name, spelled, spelled_attributes, outputs)
        return self._cast_back(op_type, schema, outputs, detours) if detours else outputs

    def _cast_back(self, op_type: str, schema: onnx.defs.OpSchema, outputs: list[Value], detours: Casts) -> list[Value]:
        results = []
        for output, variable in zip(outputs, type_variables(schema, len(outputs), True)):
            result = self.cast(output, detours[variable][0]) if variable in detours else output
            results.append(result)
            # A runtime that cannot move bytes may not cast them either, so the next node takes the wide value.
            is_moved = self.legality.choices.avoided and op_type in MOVERS and result is not output
            if is_moved and not result.is_constant and np.dtype(result.dtype).itemsize < 2:
                self._wider[result] = output
        return results

    def _cast_another_way(self, value: Value | None, to: ir.DataType) -> Value | None:
        """For a Cast that is refused: from the same numbers in a wider type, now for a weight, or by a third type."""
        if value is None:
            return None
        if value in self._wider:
            return self.cast(value, to.numpy())
        if value.is_stored and value.dtype in (np.int8, np.uint8) and self.legality.choices.avoided:
            return self.repacked(value, value.shape or (), to.numpy(), np.asarray, to.numpy())
        if middle := self._detours.between(value, to):
            return self.cast(self.cast(value, middle), to.numpy())
        return None

    def _before_truncation(self, value: Value) -> Value | None:
        """The floats that these bytes were cast from, if they all fit. TensorRT holds no uint8 inside a model."""
        node = value.producer
        if value.dtype != np.uint8 or node is None or node.op_type != "Cast" or (source := node.inputs[0]) is None:
            return None
        reach = self.ranges[source]
        fits = source.dtype == np.float32 and reach.low >= 0 and reach.high <= 255
        return source if fits and not self.refusal("Floor", [source], {}, 1) else None

    def _with_hidden_sizes(
        self, op_type: str, inputs: list[Value | None], attributes: dict[str, Any], count: int
    ) -> list[Value | None]:
        """A runtime that follows sizes by name may fail where one meets data. Through a float it is a mere number."""
        named = [it for it in inputs if it and it.sizes is not None]
        has_data = any(it and it.sizes is None and not it.is_constant for it in inputs)
        if op_type not in _ARITHMETIC.split() or not named or not has_data:
            return inputs
        as_data = [Value(it.dtype, it.shape) if it and it in named else it for it in inputs]
        if not self._detours.can_cast(named[0], _DOUBLE) or self.refusal(op_type, as_data, attributes, count):
            return inputs
        return [self.cast(self.cast(it, _DOUBLE), np.dtype(it.dtype)) if it and it in named else it for it in inputs]

    def _leaner(
        self, schema: onnx.defs.OpSchema, inputs: list[Value | None], attributes: dict[str, Any], count: int
    ) -> dict[str, Any]:
        """The attributes without those that have no effect, if the target takes the node then."""
        leaner = without_defaults(schema, attributes)
        first = inputs[0] if inputs else None
        last = len(first.shape or ()) - 1 if first else -1
        if leaner.get("axis") == last and is_default(schema, "axis", -1) and schema.name != "OneHot":
            del leaner["axis"]
        return attributes if self.refusal(schema.name, inputs, leaner, count) else leaner

    def _standing_in(self, op_type: str, value: Value, dtype: DType) -> Value:
        """`value` in the type that the node computes in. Only a type that the target is without loses anything."""
        own = np.dtype(value.dtype)
        if own.itemsize > dtype.itemsize and own.name in self.target.without_types:
            self.narrowed = True
            self.notes.append(f"{own.name} is computed in {dtype.name}, which its values must fit")
        if dtype == np.int32 and own.kind in "iu" and own.itemsize >= 4:
            value = self._within_int32(op_type, value)
        return self.cast(value, dtype)

    def _within_int32(self, op_type: str, value: Value) -> Value:
        """A constant that stands for no bound becomes int32's end. Any other that does not fit is refused."""
        array = value.constant()
        if array is None or not (too_large := array[array != array.astype(np.int32)]).size:
            return value
        if op_type not in _SATURATING.split() or (abs(too_large.astype(float)) < _NO_BOUND).any():
            raise Unsupported(f"{op_type} has a constant that needs {array.dtype.name}")
        return self.constant(array.clip(0 if array.dtype.kind == "u" else -(2**31), 2**31 - 1))

    def _without_type(
        self, op_type: str, inputs: list[Value | None], attributes: dict[str, Any], count: int, dtype: DType
    ) -> Unsupported:
        if dtype.name in self.target.without_types:
            return Illegal(op_type, f"it would compute in {dtype.name}, which is forbidden")
        reason = self._newer_opset(op_type, inputs, attributes, count, f"{op_type} on {dtype.name}")
        if dtype == _DOUBLE and not isinstance(reason, NeedsOpset):
            reason.way_out = "pass --forbid float64 to compute in float32, if its accuracy will do"
        return reason

    def _newer_opset(
        self, op_type: str, inputs: list[Value | None], attributes: dict[str, Any], count: int, what: str
    ) -> Unsupported:
        for opset in range(self.opset + 1, NEWEST_OPSET + 1):
            try:
                schema, spelled, spelled_attributes = spell(op_type, inputs, attributes, count, opset)
                detours = self.stand_ins(schema, spelled, spelled_attributes)
                if not detours:
                    self.inference.outputs(schema, spelled, spelled_attributes, count, 0)
            except (Misfit, Invalid):
                continue
            if all(stand_in for _, stand_in in detours.values()) and kernels.is_runnable(schema, opset):
                why = self.target.refusal(Use(schema.name, spelled_attributes, count, opset, spelled))
                return Illegal(op_type, why) if why else NeedsOpset(what, opset)
        return Unsupported(f"ONNX Runtime has no {what} at any opset from {self.opset} on")


def _has_a_narrow_float(inputs: Sequence[Value | None]) -> bool:
    """NumPy does not round the types that it borrows, such as bfloat16, as a runtime would."""
    return any(value and value.dtype is not None and value.dtype.isbuiltin == 2 for value in inputs)


def _undone(total: Value | None, term: Value | None) -> Value | None:
    """`a` in `(a - b) + b`, for integers: positions that one rule counts per plane and the next per tensor."""
    node = total and total.producer
    if not node or node.op_type != "Sub" or node.inputs[1] is not term or not (minuend := node.inputs[0]):
        return None
    return minuend if minuend.dtype == np.int64 and minuend.shape == node.outputs[0].shape else None


def _is_integer_one(value: Value | None) -> bool:
    array = value.constant(1) if value else None
    return array is not None and array.dtype.kind == "i" and array.size == 1 and array.item() == 1
