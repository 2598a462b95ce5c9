"""Mends the type errors that converters leave, where a node has one sensible reading, and refuses the others.

It runs only on a model that the sweep has found invalid, and changes our private copy in place.

    a Cast, a constant or a random node left at float32 among float16    it makes float16
    weights of another float type than the data                         they get the data's type
    data of two float types, or indices of two integer types             the wider one is used
    ArgMax, ReduceSum and the like of truth values                       they count as 0 and 1
    Floor, Ceil or Round of integers                                     nothing, or the division before it rounds so
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import InputError
from ..graph.attributes import attributes_of, constant_of
from ..graph.nodes import RANDOM, DType, Value, is_float, onnx_type
from ..graph.traits import COMPARISONS
from ..graph.traversal import all_graphs, defined_in, label, subgraphs
from ..opsets.versions import schema_at, type_variables
from ..runtimes.kernels import allowed_types, disallowed, type_string
from ..shapes.inference import Inference, Invalid

# Mixed types have one reading in these: PyTorch's promotion.
_PROMOTING = COMPARISONS | {"Add", "Concat", "Div", "MatMul", "Max", "Min", "Mul", "Pow", "Sub", "Where"}
_COUNTING = {"ArgMax": "int32", "ArgMin": "int32", "CumSum": "int64", "ReduceSum": "int64"}
_ROUNDING = ("Ceil", "Floor", "Round")
_HAS_MOD = 10  # the opset


def mend_types(model: ir.Model) -> list[str]:
    """Returns a note for each kind of change. Raises InputError for a node that has no sensible reading."""
    mender = _Mender(model)
    mender.graph(model.graph)
    notes = []
    for what, (first, *others) in mender.done.items():
        more = f" and {len(others)} more" if others else ""
        notes.append(f"{what}, at the node {first}{more}")
    return notes


class _Mender:
    def __init__(self, model: ir.Model) -> None:
        self._opsets, self._inference = model.opset_imports, Inference()
        self._taken = {value.name for graph in all_graphs(model.graph) for value in defined_in(graph)}
        self._types: dict[ir.Value | None, DType | None] = defaultdict(lambda: None)
        self._constants: set[ir.Value] = set()
        self.done: dict[str, list[str]] = defaultdict(list)

    def graph(self, graph: ir.Graph) -> None:
        for value in graph.inputs:
            self._types[value] = _declared(value)
        for value in graph.initializers.values():
            self._types[value] = None if value.const_value is None else value.const_value.dtype.numpy()
            self._constants.add(value)
        for node in list(graph):
            for inner in subgraphs(node):
                self.graph(inner)
            schema = schema_at(node.op_type, self._opsets.get(node.domain, 1), node.domain)
            if schema is None or subgraphs(node):
                self._types.update((value, _declared(value)) for value in node.outputs)
                continue
            self._unify(node, schema)
            self._allow(node, schema)
            self._infer(node)

    def _operands(self, node: ir.Node) -> list[Value | None]:
        return [Value(self._types[value]) if value else None for value in node.inputs]

    def _infer(self, node: ir.Node) -> None:
        if node.op_type == "Constant":
            tensor = constant_of(attributes_of(node))
            self._types[node.outputs[0]] = None if tensor is None else tensor.dtype.numpy()
            self._constants.update(node.outputs)
            return
        schema = schema_at(node.op_type, self._opsets.get(node.domain, 1), node.domain)
        assert schema
        attributes = {name: it.numpy() if hasattr(it, "numpy") else it for name, it in attributes_of(node).items()}
        inputs = self._operands(node)
        try:
            types = [it.dtype for it in self._inference.outputs(schema, inputs, attributes, len(node.outputs), 0)]
        except Invalid:
            types = [None] * len(node.outputs)
        self._types.update(zip(node.outputs, types))
        for value, dtype in zip(node.outputs, types):  # the converter's declarations are as wrong as its nodes
            if value.dtype and dtype != value.dtype.numpy() and not value.is_graph_output():
                value.type = value.shape = None

    # Operands that must share a type

    def _unify(self, node: ir.Node, schema: onnx.defs.OpSchema) -> None:
        bound: dict[str, dict[int, DType]] = defaultdict(dict)
        for position, variable in enumerate(type_variables(schema, len(node.inputs))):
            if (dtype := self._types[node.inputs[position]]) is not None and not variable.startswith("tensor("):
                bound[variable][position] = dtype
        for types in (it for it in bound.values() if len(set(it.values())) > 1):
            common = self._common(node, types)
            if common is None:
                first, second, *_ = dict.fromkeys(it.name for it in types.values())
                raise InputError(
                    f"the node {label(node)} ({node.op_type}) is not valid ONNX: it gets {first} and {second} where it "
                    "takes one type, and either may be meant. Cast one of them where the model is exported"
                )
            for position, dtype in types.items():
                if dtype != common:
                    self._make(node, position, common)

    def _common(self, node: ir.Node, types: dict[int, DType]) -> DType | None:
        dtypes = list(types.values())
        if all(map(is_float, dtypes)):
            of_data = [it for i, it in types.items() if not self._may_be_retyped(node.inputs[i])] or dtypes
            widest = max(of_data, key=lambda it: it.itemsize)
            if widest.itemsize <= 2 and len(set(of_data)) > 1:  # neither float16 nor bfloat16 holds the other
                return np.dtype(np.float32)
            return widest
        if all(it.kind == "i" for it in dtypes):
            return max(dtypes, key=lambda it: it.itemsize)
        floats = [it for it in dtypes if is_float(it)]
        if node.op_type in _PROMOTING:
            return max(floats, key=lambda it: it.itemsize) if floats else np.result_type(*dtypes)
        others = [node.inputs[position] for position, it in types.items() if not is_float(it)]
        is_a_number = all(it in self._constants and _size_of(it) == 1 for it in others)  # such as the 0 of a Clip
        return floats[0] if len(set(floats)) == 1 and is_a_number else None

    def _may_be_retyped(self, value: ir.Value | None) -> bool:
        """Whether its type was written down by the converter, rather than following from the data."""
        if value in self._constants:
            return _fits_any_float(value)
        producer = value and value.producer()
        if not producer or producer.domain:
            return False
        if producer.op_type == "Cast":  # a float that is cast was widened on purpose
            source = self._types[producer.inputs[0]]
            return source is not None and source.itemsize == 1
        return producer.op_type in RANDOM

    def _make(self, node: ir.Node, position: int, dtype: DType) -> None:
        value = node.inputs[position]
        assert value is not None
        producer, old = value.producer(), self._types[value]
        assert old is not None
        is_private = len(value.uses()) == 1 and not value.is_graph_output()
        if producer and is_private and value not in self._constants and self._may_be_retyped(value):
            producer.attributes.add(ir.AttrInt64("to" if producer.op_type == "Cast" else "dtype", onnx_type(dtype)))
            self._types[value], value.type = dtype, None
            what = f"{producer.op_type} made {old.name} for {dtype.name} operands, and now makes that"
            self.done[what].append(label(producer))
            return
        node.replace_input_with(position, self._before(node, "Cast", [value], dtype, to=onnx_type(dtype)))
        self.done[f"{node.op_type} got {old.name} beside {dtype.name}, which it is now cast to"].append(label(node))

    # Types that the operator does not take

    def _allow(self, node: ir.Node, schema: onnx.defs.OpSchema) -> None:
        refused = disallowed(schema, self._operands(node))
        for position, variable in enumerate(type_variables(schema, len(node.inputs))):
            value, dtype = node.inputs[position], refused.get(variable)
            if value is None or dtype is None or self._types[value] != dtype:
                continue
            if node.op_type in _ROUNDING and dtype.kind in "iu":
                self._round_integers(node, value, dtype)
            elif wider := _stand_in(node.op_type, dtype, allowed_types(schema, variable)):
                node.replace_input_with(position, self._before(node, "Cast", [value], wider, to=onnx_type(wider)))
                self.done[f"{node.op_type} does not take {dtype.name}, so it gets {wider}"].append(label(node))

    def _round_integers(self, node: ir.Node, value: ir.Value, dtype: DType) -> None:
        """ONNX's Div of integers rounds toward zero. Whoever wrote Floor after it meant Python's `//`."""
        rounding, division = node.op_type, value.producer()
        what = f"{rounding} does not take {dtype.name}, and was left out"
        if division and (division.domain, division.op_type) == ("", "Div"):
            if rounding == "Round" or self._opsets[""] < _HAS_MOD or (rounding == "Ceil" and dtype.kind == "u"):
                return
            a, b = filter(None, division.inputs)
            if rounding == "Floor":
                multiple = self._before(node, "Sub", [a, self._before(node, "Mod", [a, b], dtype)], dtype)
            else:
                missing = self._before(node, "Mod", [self._before(node, "Neg", [a], dtype), b], dtype)
                multiple = self._before(node, "Add", [a, missing], dtype)
            node.replace_input_with(0, self._before(node, "Div", [multiple, b], dtype))
            what = f"{rounding} does not take {dtype.name}; the division before it now rounds that way"
        node.op_type = "Identity"
        self.done[what].append(label(node))

    def _before(self, node: ir.Node, op_type: str, inputs: list[ir.Value], dtype: DType, **attributes: Any) -> ir.Value:
        name = f"{inputs[0].name}/{op_type}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self._types[result := ir.Value(name=name)] = dtype
        node.prepend(ir.node(op_type, inputs, attributes, outputs=[result]))
        return result


def _stand_in(op_type: str, dtype: DType, allowed: Sequence[str]) -> DType | None:
    """A type that the operator takes, and in which it means the same."""
    if dtype.kind == "b" and op_type in _COUNTING:
        return np.dtype(_COUNTING[op_type])
    is_for_indices = set(allowed) <= {"tensor(int32)", "tensor(int64)"}
    if dtype.kind in "iu" and is_for_indices and type_string(np.dtype("int64")) in allowed and dtype != np.uint64:
        return np.dtype("int64")
    return None


def _declared(value: ir.Value) -> DType | None:
    return value.type.dtype.numpy() if isinstance(value.type, ir.TensorType) and value.type.dtype else None


def _tensor_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    if value is None:
        return None
    producer = value.producer()
    return constant_of(attributes_of(producer)) if producer else value.const_value


def _size_of(value: ir.Value | None) -> int:
    tensor = _tensor_of(value)
    return 0 if tensor is None else tensor.size


def _fits_any_float(value: ir.Value | None) -> bool:
    """Whether float16 would neither overflow on this constant, nor lose it altogether."""
    if (tensor := _tensor_of(value)) is None or not tensor.size:
        return True
    magnitudes = np.abs(tensor.numpy().astype(np.float32))
    peak, limits = magnitudes[np.isfinite(magnitudes)].max(initial=0), np.finfo(np.float16)
    return bool(peak == 0 or limits.smallest_normal <= peak <= limits.max)
