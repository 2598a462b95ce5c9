"""Takes an operator past PyTorch's exporter as an opaque node, and writes it out as an ATen node afterwards.

The exporter carries only real tensors. So a complex one travels as pairs, and the other arguments stay behind here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from ..authoring.binding import each, leaves
from ..authoring.dialects import ATEN_DOMAIN, COMPLEX_FROM_REAL, REAL_FROM_COMPLEX, TORCH_TYPES
from .torch_private import evaluated, schema_of

_DOMAIN = "rewriter.opaque"
_SIZE_TYPES = ((torch.SymBool, torch.bool), (torch.SymInt, torch.int64), (torch.SymFloat, torch.float64))


@dataclass(frozen=True)
class _Input:
    """Stands for one input of the opaque node."""

    position: int
    is_complex: bool
    is_number: bool


@dataclass(frozen=True)
class _Call:
    operator: str
    arguments: list[Any]
    complex_results: list[bool]
    is_list: bool


def operator_of(node: Any) -> str:
    """`aten::add` for a call that gives tensors of known sizes, and nothing for any other node."""
    results = list(leaves(node.meta.get("val")))
    if not schema_of(node.target) or not results or len(tensors_of(node)) < len(results):
        return ""
    name: str = schema_of(node.target).name
    depends_on_data = torch.fx.experimental.symbolic_shapes.free_unbacked_symbols(results)
    return "" if depends_on_data or name in (f"aten::{COMPLEX_FROM_REAL}", f"aten::{REAL_FROM_COMPLEX}") else name


def tensors_of(node: Any) -> list[Any]:
    return [it for it in leaves(node.meta.get("val")) if isinstance(it, torch.Tensor)]


class OpaqueOps:
    def __init__(self) -> None:
        self._calls: list[_Call] = []

    @contextmanager
    def in_place_of(self, program: Any, operators: set[str]) -> Iterator[None]:
        """Afterwards the program is as it was, so that one capture serves several attempts."""
        nodes = [node for node in program.graph.nodes if operator_of(node) in operators]
        calls = [(node.target, node.args, node.kwargs) for node in nodes]
        try:
            for node in nodes:
                self._divert(program.graph, node)
            program.graph_module.recompile()
            yield
        finally:
            for node, call in zip(nodes, calls):
                node.target, node.args, node.kwargs = call
            program.graph_module.recompile()

    def _divert(self, graph: Any, node: Any) -> None:
        inputs, results, number = list[Any](), tensors_of(node), len(self._calls)

        def stand_in(argument: Any) -> _Input:
            inputs.append(argument)
            value = argument.meta["val"]
            is_tensor = isinstance(value, torch.Tensor)
            return _Input(len(inputs) - 1, is_tensor and value.is_complex(), not is_tensor)

        schema = schema_of(node.target)
        named = [node.kwargs.get(it.name, it.default_value) for it in schema.arguments[len(node.args) :]]
        arguments = each([*node.args, *named], stand_in, torch.fx.Node)
        is_list = str(schema.returns[0].type).startswith("List")
        self._calls.append(_Call(schema.name, arguments, [it.is_complex() for it in results], is_list))
        is_single = isinstance(node.meta["val"], torch.Tensor)

        # The results' sizes are formulas in the model's free sizes. They are evaluated anew in each trace.
        free = {
            symbol: size.node.shape_env.create_symintnode(symbol, hint=None)
            for result in results
            for size in result.shape
            if isinstance(size, torch.SymInt)
            for symbol in size.node.expr.free_symbols
        }
        formulas = [[size.node.expr if isinstance(size, torch.SymInt) else size for size in it.shape] for it in results]

        def opaque(inputs: list[Any], sizes: list[Any]) -> Any:
            shapes = [[evaluated(size, dict(zip(free, sizes))) for size in shape] for shape in formulas]
            outputs = torch.onnx.ops.symbolic_multi_out(
                f"{_DOMAIN}::Call",
                [_carried(it) for it in inputs],
                {"number": number},
                dtypes=[it.dtype.to_real() for it in results],
                shapes=[[*shape, *[2] * it.is_complex()] for shape, it in zip(shapes, results)],
                version=1,
            )
            outputs = [torch.view_as_complex(y) if it.is_complex() else y for y, it in zip(outputs, results)]
            return outputs[0] if is_single else outputs

        with graph.inserting_before(node):
            sizes = graph.materialize_symints(list(free.values()))
        node.target, node.args, node.kwargs = opaque, (inputs, sizes), {}

    def restore(self, model: ir.Model) -> None:
        model.opset_imports.pop(_DOMAIN, None)
        as_complex: dict[ir.Value, ir.Value] = {}
        for node in [node for node in model.graph if node.domain == _DOMAIN]:
            self._restore(model, node, as_complex)
        for pairs in as_complex:
            if not pairs.uses() and not pairs.is_graph_output():
                model.graph.remove(pairs.producer(), safe=True)  # type: ignore[arg-type]

    def _restore(self, model: ir.Model, node: ir.Node, as_complex: dict[ir.Value, ir.Value]) -> None:
        call, made = self._calls[node.attributes["number"].as_int()], list[ir.Node]()

        def add(operator: str, inputs: list[Any], count: int = 1, /, **attributes: Any) -> Any:
            domain, _, op_type = operator.rpartition("::")
            if domain == "aten":
                domain, op_type, attributes = ATEN_DOMAIN, "ATen", {"operator": op_type, **attributes}
            model.opset_imports.setdefault(domain, 1)
            made.append(
                ir.node(op_type, inputs, attributes, domain=domain, num_outputs=count, name=f"{node.name}/{len(made)}")
            )
            for position, value in enumerate(made[-1].outputs):
                value.name = f"{made[-1].name}_{position}"
            return made[-1].outputs

        def value(argument: Any) -> Any:
            if isinstance(argument, _Input):
                given: Any = node.inputs[argument.position]
                if argument.is_complex and given not in as_complex:
                    return add(f"aten::{COMPLEX_FROM_REAL}", [given])[0]
                return as_complex[given] if argument.is_complex else given
            if isinstance(argument, list | tuple) and not all(isinstance(it, int | float) for it in argument):
                items = [value(it) for it in argument]
                if all(isinstance(it, int) or getattr(it, "is_number", False) for it in argument):
                    return add("Concat", [add("Reshape", [it, value([1])])[0] for it in items], axis=0)[0]
                return add("SequenceConstruct", items)[0]
            constant = _constant(argument)
            return None if constant is None else add("Constant", [], value=constant)[0]

        spreads = {"_outputs": len(node.outputs)} if call.is_list and call.operator.startswith("aten::") else {}
        results = add(call.operator, [value(it) for it in call.arguments], len(node.outputs), **spreads)
        made[-1].name = node.name
        made[-1].metadata_props.update(node.metadata_props)
        outputs = [
            add(f"aten::{REAL_FROM_COMPLEX}", [y])[0] if pairs else y for y, pairs in zip(results, call.complex_results)
        ]
        as_complex.update((pairs, y) for pairs, y in zip(outputs, results) if pairs is not y)
        ir.convenience.replace_nodes_and_values(model.graph, node, [node], made, node.outputs, outputs)


def _carried(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return torch.view_as_real(argument.resolve_conj().contiguous()) if argument.is_complex() else argument
    dtype = next((dtype for kind, dtype in _SIZE_TYPES if isinstance(argument, kind)), None)
    return torch.tensor(argument) if dtype is None else torch.scalar_tensor(argument, dtype=dtype)


def _constant(argument: Any) -> Any:
    """As the older exporter writes an argument."""
    if isinstance(argument, torch.dtype):
        argument = TORCH_TYPES.index(str(argument).removeprefix("torch."))
    if argument is None or isinstance(argument, torch.layout | torch.memory_format | torch.Generator):
        return None
    if isinstance(argument, str | torch.device):
        return str(argument)
    return ir.tensor(np.array(argument, None if np.size(argument) else np.int64))
