"""`op`, the builder that a rule emits nodes with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import DTypeLike

from ..errors import Unsupported
from ..graph.matching import is_pure, operator_of
from ..graph.nodes import Dim, DType, Node, Shape, Value, is_float, is_stored_tensor, onnx_type
from ..graph.ranges import Range
from ..graph.traversal import label
from ..opsets.changes import changed_attribute
from ..opsets.respell import attributes_as_inputs, in_rule_spelling
from ..opsets.versions import name_at, rule_schema, schema_at, type_variables
from ..reasons import Avoided, NeedsOpset, NeedsStaticSize
from ..runtimes import kernels
from ..shapes.propagation import elements
from .emitter import Emitter
from .exactness import require_exact
from .loops import Repetition
from .lowering import Lowering
from .reshaping import Reshaping
from .rule import Rule
from .surroundings import Surroundings
from .tensor import Operand, Producer, Size, Tensor

_NATURAL = {"b": np.bool_, "i": np.int64, "f": np.float32}


class Op:
    """`op.Relu(x)` emits any standard operator, spelled as in opset 20; the builder respells it for the model.

    Inputs are tensors, numbers, arrays or lists of sizes. Attributes are keywords.
    """

    def __init__(
        self, emitter: Emitter, rules_for: Callable[[str], Sequence[Rule]], surroundings: Surroundings | None = None
    ) -> None:
        """Only clean-ups and forms have `surroundings`, since only their check takes in the nodes before their own."""
        self._emitter, self._lowering = emitter, Lowering(emitter, rules_for)
        self._list_length: int | None = None
        self._fuse: Sequence[str] = ()
        self._source_opset, self._may_stay = emitter.opset, False
        self._surroundings = surroundings

    # The node being replaced

    @property
    def opset(self) -> int:
        return self._emitter.opset

    @property
    def source_opset(self) -> int:
        """The opset that the model came with."""
        return self._source_opset

    @property
    def may_stay(self) -> bool:
        """For a rule with `until`, which is also offered nodes that need no change: whether this is one."""
        return self._may_stay

    @property
    def outputs(self) -> int:
        """How many outputs the node has, whether they are read or not."""
        return len(self._lowering.wanted)

    def wants(self, output: int) -> bool:
        """Whether anything reads this result. Return None for one that nothing reads."""
        return output < len(self._lowering.wanted) and self._lowering.wanted[output]

    @property
    def list_length(self) -> int | None:
        """How many items of a list result the node unpacks, for a rule whose own sizes cannot tell."""
        return self._list_length

    def allows(self, op_type: str) -> bool:
        """Whether the opset has this operator and the target does not refuse it outright, or fail on a Loop."""
        name = name_at(op_type, self.opset)
        refused = self._emitter.target.lacks(name)
        legality = self._emitter.legality
        refused |= name == "Loop" and name in legality.choices.op_types and not legality.is_last_resort
        return schema_at(name, self.opset) is not None and not refused

    @property
    def max_rank(self) -> int | None:
        """The most axes that a value may have, if the target limits that."""
        return self._emitter.target.max_rank

    @property
    def max_inputs(self) -> int | None:
        """The most inputs that a Concat, a Sum or their kin may have, if the target limits that."""
        return self._emitter.target.max_inputs

    def fuses(self, name: str) -> bool:
        """Whether the user asked for this pattern with `--fuse`, even where it changes an edge case."""
        return name in self._fuse

    def prefer_opset(self, opset: int, what: str) -> None:
        """Raises the opset for a better form, such as smaller weights, unless the user fixed it."""
        if self.opset < opset <= self._emitter.newest_opset:
            raise NeedsOpset(what, opset)

    def suggest_opset(self, opset: int, what: str) -> None:
        """Tells the user that `what`, which this opset needs many nodes for, is one node at a newer opset."""
        self._emitter.suggest_opset(opset, what)

    def note(self, text: str, single_precision: bool = False) -> None:
        """Tells the user something about this rewrite: for instance, that its float64 is only as exact as float32."""
        self._emitter.notes.append(text)
        self._emitter.narrowed |= single_precision

    # Nodes

    def __getattr__(self, op_type: str) -> Callable[..., Tensor]:
        if not op_type[0].isupper() or rule_schema(op_type) is None:
            raise AttributeError(f"ONNX has no operator {op_type}")
        return lambda *inputs, **attributes: self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, count: int, op_type: str, /, *inputs: Any, **attributes: Any) -> list[Tensor]:
        """A node with `count` outputs: `values, indices = op.several(2, "TopK", x, [k])`."""
        if self._emitter.legality.is_last_resort:  # only the nodes that nothing can replace are to stay
            with suppress(Unsupported), self._emitter.legality.last_resort(False):
                return self.several(count, op_type, *inputs, **attributes)
        tensors, attributes = self._arguments(op_type, inputs, attributes)
        try:
            return self._emit(count, op_type, tensors, attributes)
        except Unsupported as refusal:
            return self._lowering.lower(self, _schema(op_type), tensors, attributes, count, refusal)

    def vendor(self, operator: str, /, *inputs: Tensor | None, like: Tensor, **attributes: Any) -> Tensor:
        """For a rule with a `scope`: a runtime's own `domain::op_type`. Its result has `like`'s type and shape."""
        emitter, (domain, _, op_type) = self._emitter, operator.partition("::")
        if self._surroundings is None or {domain, operator}.isdisjoint(emitter.target.keeps):
            raise Unsupported(f"{operator} may not stay")
        values = _values(inputs)
        if why := emitter.refusal(op_type, values, attributes, 1):
            raise why
        source = ir.node(op_type, [], attributes, domain=domain, name=f"{label(emitter.source)}/{op_type}")
        result = Value(like.dtype, like.shape)
        emitter.graph.nodes.append(Node(op_type, values, attributes, [result], source, kept=True))
        return Tensor(self, result)

    def _around(self) -> Surroundings:
        if self._surroundings is None:
            raise Unsupported("only a rule with a scope may look beyond its own node")
        return self._surroundings

    def _producer_of(self, x: Tensor, op_types: Sequence[str]) -> Producer | None:
        self._around()
        node = x._value.producer
        if node is None or node.outputs[0] is not x._value or x._value.is_stored:
            return None
        if op_types:
            is_wanted = operator_of(node) in op_types and not node.subgraphs
        else:
            is_wanted = len(node.outputs) == 1 and is_pure(node) and rule_schema(node.op_type) is not None
        return self._as_producer(node) if is_wanted else None

    def _as_producer(self, node: Node) -> Producer:
        inputs, attributes = [None if value is None else Tensor(self, value) for value in node.inputs], node.attributes
        if rule_schema(operator := operator_of(node)):
            inputs, attributes = self._arguments(operator, inputs, in_rule_spelling(operator, attributes, self.opset))
        return Producer(operator, inputs, attributes, [Tensor(self, value) for value in node.outputs])

    def _arguments(
        self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]
    ) -> tuple[list[Tensor | None], dict[str, Any]]:
        """A call with a tensor for each input, and plain values for its attributes."""
        schema, attributes = _schema(op_type), dict(attributes)
        tensors = self._typed(schema, attributes_as_inputs(schema, inputs, attributes))
        attributes = {name: _plain(value) for name, value in attributes.items() if value is not None}
        if attributes.get("axis", 0) < 0 and tensors and tensors[0] is not None and op_type != "OneHot":
            attributes["axis"] += len(tensors[0]._value.shape or ())  # some runtimes count only from 0
        return tensors, attributes

    def _emit(self, count: int, op_type: str, inputs: list[Tensor | None], attributes: dict[str, Any]) -> list[Tensor]:
        if op_type == self._emitter.source.op_type:
            opsets = self.source_opset, self.opset
            if lost := changed_attribute(op_type, _values(inputs), attributes, *opsets):
                raise Unsupported(f"opset {self.opset} has no {op_type} with {lost}")
        values, start = _values(inputs), len(self._emitter.graph.nodes)
        with self._emitter.attempt():
            outputs = self._emitter.emit(op_type, values, attributes, count)
            require_exact(self._emitter, start, values, outputs)
        return [Tensor(self, it) for it in outputs]

    def _typed(self, schema: onnx.defs.OpSchema, inputs: list[Any]) -> list[Tensor | None]:
        """A literal takes the type of the tensors that share its type variable."""
        if all(x is None or isinstance(x, Tensor) for x in inputs):
            return inputs
        variables = ["T"] * 2 if schema.name == "Pow" else type_variables(schema, len(inputs))
        dtypes: dict[str, DType] = {}
        for variable, x in zip(variables, inputs):
            if isinstance(x, Tensor):
                dtypes.setdefault(variable, x.dtype)
        for variable, x in zip(variables, inputs):
            allowed = kernels.allowed_types(schema, variable)
            if len(allowed) == 1:
                dtypes.setdefault(variable, ir.DataType[allowed[0][7:-1].upper()].numpy())
            elif isinstance(x, np.ndarray | np.generic):
                dtypes.setdefault(variable, x.dtype)
        for variable, x in zip(variables, inputs):
            if isinstance(x, float):
                dtypes.setdefault(variable, np.dtype(np.float32))
        return [
            x if x is None or isinstance(x, Tensor) else self.tensor(x, dtypes.get(variable))
            for variable, x in zip(variables, inputs)
        ]

    # Values

    def tensor(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        """A tensor from a number, an array, a size or a list of sizes. Python floats are float32 by default."""
        if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
            kind = next(item.dtype for item in value if isinstance(item, Tensor)) if dtype is None else dtype
            is_sizes = kind == np.int64 and all(isinstance(it, int) or it._value.shape == () for it in value)
            if is_sizes and (known := self._emitter.vector_of(self._shape_of(value))):
                return Tensor(self, known)
            return self.concat([self.tensor(item, kind).reshape([1]) for item in value])
        if isinstance(value, Tensor):
            return value if dtype is None else value.cast(dtype)
        array = np.asarray(value.numpy() if is_stored_tensor(value) else value)
        if dtype is None:
            literal = isinstance(value, int | float | list | tuple | range) and not isinstance(value, np.generic)
            dtype = (_NATURAL[array.dtype.kind] if array.size else np.int64) if literal else array.dtype
        with np.errstate(all="ignore"):
            cast = array.astype(dtype, copy=False)
        if array.dtype.kind == "f" and cast.dtype.kind in "iu" and not np.array_equal(cast, array):
            raise TypeError(f"{value!r} does not fit into {cast.dtype.name}: cast the tensor to a float first")
        return Tensor(self, self._emitter.constant(cast))

    def _cast(self, x: Tensor, dtype: DType) -> Tensor:
        try:
            with self._emitter.attempt(), self._emitter.legality.last_resort(False):
                return Tensor(self, self._emitter.cast(x._value, dtype))
        except Avoided:
            return self.Cast(x, to=dtype)

    def _range_of(self, x: Tensor) -> Range:
        self._emitter.reads_ranges = True
        return self._emitter.ranges[x._value]

    def _repacked(self, weight: Tensor, *recipe: Any) -> Tensor:
        return Tensor(self, self._emitter.repacked(weight._value, *recipe))

    def full(self, sizes: Sequence[Size], value: Operand, dtype: DTypeLike) -> Tensor:
        return self.tensor(value, dtype).expand(sizes)

    def arange(self, end: Size, dtype: DTypeLike = np.int64) -> Tensor:
        """0 to `end`, exclusive."""
        if isinstance(end, int) and (end <= 2**16 or not self.allows("Range")):
            return self.tensor(np.arange(end), dtype)
        return self._shaped(self.Range(0, end, 1), self._shape_of([end])).cast(dtype)

    def concat(self, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
        kept = [part for part in parts if part.shape[dim] != 0] or parts[:1]
        return kept[0] if len(kept) == 1 else self.Concat(*kept, axis=dim)

    def stack(self, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
        return self.concat([part.unsqueeze(dim) for part in parts], dim)

    def minimum(self, a: Size, b: Size) -> Size:
        """The smaller of two sizes."""
        are_names = all(isinstance(it, Tensor) and it.dtype == np.int64 and it.shape == () for it in (a, b))
        if are_names and self._emitter.inference.symbols.is_at_most(*self._shape_of([a, b])):
            return a
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self._as_size(self.Min(a, b))

    def maximum(self, a: Size, b: Size) -> Size:
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else self._as_size(self.Max(a, b))

    def broadcast_sizes(self, *shapes: Sequence[Size]) -> list[Size]:
        rank = max(map(len, shapes))
        result: list[Size] = []
        for sizes in zip(*([*[1] * (rank - len(shape)), *shape] for shape in shapes)):
            others = list({self._shape_of([size]): size for size in sizes if size != 1}.values())
            static = [size for size in others if isinstance(size, int)]
            if len(static) > 1:
                raise Unsupported(f"the sizes {static} do not broadcast")
            size, *rest = static or others or [1]
            result.append(functools.reduce(lambda a, b: self.Where(self.Equal(a, 1), b, a), rest, size))
        return result

    def broadcast(self, *tensors: Tensor) -> list[Tensor]:
        sizes = self.broadcast_sizes(*(x.sizes for x in tensors))
        return [x.expand(sizes) for x in tensors]

    def loop(
        self,
        count: Size,
        body: Callable[..., Sequence[Tensor]],
        *state: Tensor,
        unroll: int = 0,
        until: Callable[..., Tensor] | None = None,
    ) -> list[Tensor]:
        """`state = body(i, *state)`, `count` times. The state keeps its types and shapes.

        What `body` returns after the state is stacked along a new first axis, and follows the state in the result.
        A static count needs no Loop node up to `unroll`, or where none may stand. A Loop stops once `until(*state)`.
        """
        return Repetition(self, self._emitter, count, body, state, until).emitted(unroll)

    def _unknown_like(self, x: Tensor) -> Tensor:
        """A tensor of that type and shape which nothing makes, to see what a body would give for it."""
        return Tensor(self, Value(x.dtype, x.shape))

    # Sizes

    def _size_of(self, x: Tensor, axis: int) -> Size:
        return Tensor(self, self._emitter.size_named(x.shape[axis], lambda: self._measured(x, axis)._value))

    def _measured(self, x: Tensor, axis: int) -> Tensor:
        """Without Shape, a size is counted, which a view of too many axes rules out. So it is read at its source."""
        name, value = x.shape[axis], x._value
        while self.max_rank and len(value.shape or ()) > self.max_rank and not self.allows("Shape") and value.producer:
            inputs = [it for it in value.producer.inputs if it]
            for vector in (it for it in inputs if it.sizes is not None and it.sizes.ndim == 1):
                if name in (names := np.asarray(vector.sizes).tolist()) and vector.dtype == np.int64:
                    return self.Gather(Tensor(self, vector), names.index(name))
            if not (holders := [it for it in inputs if name in (it.shape or ())]):
                break
            value, axis = holders[0], (holders[0].shape or ()).index(name)
        return self.Gather(self.Shape(Tensor(self, value)), axis)

    def _as_size(self, x: Tensor) -> Size:
        return x if x.constant is None else int(x.constant)

    def _elements(self, x: Tensor) -> list[Any]:
        """A scalar or a vector as sizes."""
        whole = x.cast(np.int64)
        self._emitter.sizes_in(whole._value)
        return [self._one_of_its_name(item) for item in (whole.reshape([-1]) if whole.rank else [whole])]

    def _one_of_its_name(self, x: Tensor) -> Size:
        """Equal sizes become the same tensor, so that a rule can compare them with `==`."""
        name = None if x.constant is not None or x._value.sizes is None else x._value.sizes.item()
        return self._as_size(x) if name is None else Tensor(self, self._emitter.size_named(name, lambda: x._value))

    def _shape_of(self, sizes: Sequence[Size]) -> Shape:
        """A number or a name for each size. One without a name gets one."""
        dims: list[Dim] = []
        for size in sizes:
            if isinstance(size, Tensor):
                known = elements(size._value)
                if known is None or known.item() is None:
                    known = size._value.sizes = np.full(
                        [1] * size.rank, self._emitter.inference.symbols.fresh(), object
                    )
                dims.append(known.item())
            else:
                dims.append(int(size))
        return tuple(dims)

    def _shaped(self, x: Tensor, shape: Shape) -> Tensor:
        """Records sizes that the caller knows and inference could not see."""
        value = x._value
        if not value.is_constant and value.origin is None:
            known = value.shape or shape
            value.shape = tuple(old if isinstance(old, int) or new == -1 else new for old, new in zip(known, shape))
        return x

    def _reshape(self, x: Tensor, sizes: Sequence[Size]) -> Tensor:
        return Reshaping(self, self._emitter, x, sizes).emitted()

    def _floor_divide(self, a: Tensor, other: Operand) -> Tensor:
        b = self.tensor(other, a.dtype)
        if is_float(a.dtype):
            return self.Floor(a / b)
        known = [elements(x._value) for x in (a, b)]
        natural = self._emitter.inference.symbols.is_natural
        if a.dtype.kind == "u" or all(items is not None and all(map(natural, items.flat)) for items in known):
            return self.Div(a, b)
        return self.Div(a - a % b, b)  # Div truncates


def _schema(op_type: str) -> onnx.defs.OpSchema:
    if (schema := rule_schema(op_type)) is None:
        raise Unsupported(f"ONNX has no operator {op_type}")
    return schema


def _values(tensors: Sequence[Tensor | None]) -> list[Value | None]:
    return [None if x is None else x._value for x in tensors]


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, np.dtype):
        return int(onnx_type(attribute))
    if isinstance(attribute, bool | np.integer):
        return int(attribute)
    if isinstance(attribute, tuple | range | list):
        return [_plain(item) for item in attribute]
    if isinstance(attribute, Tensor):
        raise NeedsStaticSize("it needs a static value where the model has a dynamic one")
    return attribute.numpy() if is_stored_tensor(attribute) else attribute
