"""The nodes of a draft that touch float32, in order and at any depth, and which of their tensors could have 16 bits."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnxruntime.capi import onnxruntime_pybind11_state

from ..graph.draft import Draft
from ..graph.nodes import RANDOM
from ..graph.retyping import element_types, graphs_in, inner_graphs
from ..graph.traits import MEASURES
from ..opsets.versions import schema_at, type_variables
from ..runtimes.kernels import allowed_types, kernels_for, type_string
from .plain import plain

FLOAT = ir.DataType.FLOAT
LARGE = 1024  # elements, from which a constant counts as a weight that is worth a Cast to store in 16 bits
PRODUCTS = frozenset(
    {"Attention", "Conv", "ConvTranspose", "DeformConv", "Einsum", "FusedConv", "FusedGemm", "FusedMatMul", "Gemm"}
    | {"GroupQueryAttention", "GRU", "LSTM", "MatMul", "MatMulNBits", "MultiHeadAttention", "RNN"}
)
# Their floats are scales, positions or draws, or share their type with a sequence or a subgraph.
_KEEPING = RANDOM | {"BitCast", "CastLike", "DequantizeLinear", "Dropout", "OneHot", "QuantizeLinear", "Range"}
_FIRST_ONLY = ("Resize", "Upsample")  # the other floats are scales


@dataclass(frozen=True, eq=False)
class Step:
    """A node. `key` is its first result. `inputs` and `outputs` are the float32 tensors that would be narrowed."""

    key: str
    node: onnx.NodeProto
    inputs: dict[int, str]
    outputs: list[str]
    why_not: str  # it cannot be narrowed

    @property
    def label(self) -> str:
        return self.node.name or self.key


class Index:
    def __init__(self, draft: Draft, half: ir.DataType, needs_cpu_kernel: bool) -> None:
        self.draft, self.half, self._needs_cpu_kernel = plain(draft), half, needs_cpu_kernel
        graph = self.draft.skeleton.graph
        self.types = element_types(self.draft)
        self._opsets = {entry.domain: entry.version for entry in draft.skeleton.opset_import}
        fixed = {info.name for info in (*graph.input, *graph.output)}
        fixed |= {tensor.values.name for tensor in graph.sparse_initializer}
        self.weights = {name: it for name, it in self.draft.weights.items() if it.dtype == FLOAT and name not in fixed}
        self.steps: dict[str, Step] = {}
        self.nodes: list[onnx.NodeProto] = []  # all of them, those of a subgraph before their owner
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self.results = {info.name for inner in graphs_in(graph) for info in inner.output}
        self._visit(graph, "")

    def weights_of(self, step: Step) -> list[str]:
        """The large ones."""
        return [name for name in step.inputs.values() if name in self.weights and self.weights[name].size >= LARGE]

    def _visit(self, graph: onnx.GraphProto, why_not: str) -> None:
        for node in graph.node:
            for inner in inner_graphs(node):
                if node.op_type in ("If", "Loop"):  # only there can ranges be observed
                    self._visit(inner, why_not)
                else:
                    self._visit(inner, why_not or f"it lies in a {node.op_type}")
            self.nodes.append(node)
            for name in filter(None, node.input):
                self.readers[name].append(node)
            inputs = {i: name for i, name in enumerate(node.input) if self.types.get(name) == FLOAT}
            outputs = [name for name in node.output if self.types.get(name) == FLOAT]
            if node.op_type in _FIRST_ONLY:
                inputs = {0: inputs[0]} if 0 in inputs else {}
            if takes_any_float(node):
                inputs = {}
            if (inputs or outputs) and not inner_graphs(node):
                key = key_of(node)
                self.steps[key] = Step(key, node, inputs, outputs, why_not or self._why_not(node, inputs))

    def _why_not(self, node: onnx.NodeProto, inputs: dict[int, str]) -> str:
        name, no_form = self.half.numpy().name, f"its operator has no form in {self.half.numpy().name}"
        schema = schema_at(node.op_type, self._opsets.get(node.domain, 1), node.domain)
        schema = schema or _runtimes_schemas().get((node.domain, node.op_type))
        if schema is None or node.domain == "ai.onnx.ml":
            return no_form
        if node.op_type in _KEEPING or any(it not in self.types for it in (*node.input, *node.output) if it):
            return "it draws, counts, quantises or fills a sequence"
        variables = _variables(schema, len(node.input), False)
        bound = {variables[position] for position in inputs}
        results = zip(node.output, _variables(schema, len(node.output), True))
        made = {variable for result, variable in results if self.types.get(result) == FLOAT}
        if not made <= bound and node.op_type not in ("Cast", "ConstantOfShape"):
            return no_form
        wanted = type_string(self.half.numpy())
        if not all(wanted in allowed_types(schema, variable) for variable in bound | made):
            return no_form
        kernels = kernels_for(node.domain, node.op_type, schema.since_version)
        has_kernel = any(all(wanted in kernel.get(it, [wanted]) for it in bound | made) for kernel in kernels)
        if self._needs_cpu_kernel and not has_kernel:
            return f"ONNX Runtime has no CPU kernel for it in {name}"
        return ""


def key_of(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")


def takes_any_float(node: onnx.NodeProto) -> bool:
    return not node.domain and (node.op_type in MEASURES or node.op_type == "Cast")


def _variables(schema: onnx.defs.OpSchema, count: int, outputs: bool) -> Sequence[str]:
    if isinstance(schema, onnx.defs.OpSchema):
        return type_variables(schema, count, outputs)
    formals = schema.outputs if outputs else schema.inputs  # ONNX Runtime's own class has another name for it
    return [formals[min(position, len(formals) - 1)].typeStr for position in range(count)]


@functools.cache
def _runtimes_schemas() -> dict[tuple[str, str], onnx.defs.OpSchema]:
    schemas = onnxruntime_pybind11_state.get_all_operator_schema()
    return {(it.domain, it.name): it for it in schemas if it.domain or not onnx.defs.has(it.name)} | {
        (it.domain, it.name): it for it in schemas if (it.name, it.since_version) == ("LayerNormalization", 1)
    }
