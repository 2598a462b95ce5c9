"""Rules written with ONNX GraphSurgeon. The rule fills a scratch graph, so the model itself never passes through it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from ..opsets.versions import RULE_OPSET
from .binding import each, leaves
from .builder import Op
from .function_bodies import replay
from .tensor import Tensor

_WORTH_READING = 2**20


def graphsurgeon(function: Callable[..., Any]) -> Callable[..., Any]:
    """Goes under `@node` or `@aten`. The function gets a `gs.Graph` in place of `op`, and its tensors for tensors."""

    @functools.wraps(function)
    def rule(op: Op, *args: Any, **kwargs: Any) -> Any:
        import onnx_graphsurgeon as gs

        graph, given = gs.Graph(opset=RULE_OPSET), dict[str, Tensor]()

        def scratch(x: Tensor) -> Any:
            name = f"rule input {len(given)}"
            given[name] = x
            if (array := x._value.constant(_WORTH_READING)) is not None:
                return gs.Constant(name, array.copy())
            graph.inputs.append(gs.Variable(name, x.dtype, x._value.shape))
            return graph.inputs[-1]

        returned = function(
            graph, *each(args, scratch, Tensor), **{k: each(v, scratch, Tensor) for k, v in kwargs.items()}
        )
        graph.outputs = [it for it in leaves(returned) if isinstance(it, gs.Variable)]
        fragment = ir.serde.deserialize_graph(gs.export_onnx(graph.cleanup().toposort(), do_type_check=False).graph)
        values = {value: given[str(value.name)] for value in fragment.inputs}
        values |= {value: op.tensor(value.const_value) for value in fragment.initializers.values()}
        replay(op, fragment, values, graph.opset)
        by_name = {value.name: x for value, x in values.items()}
        return each(
            returned, lambda it: op.tensor(it.values) if isinstance(it, gs.Constant) else by_name[it.name], gs.Tensor
        )

    # A GraphSurgeon type in the signature stands for a tensor.
    signature = inspect.signature(function, eval_str=True)
    parameters = [
        it.replace(annotation=Tensor) if "graphsurgeon" in str(it.annotation) else it
        for it in signature.parameters.values()
    ]
    rule.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return rule
