"""The road through the TorchScript exporter, which leaves what it cannot translate as ATen nodes.

It records one run, so it gets past code that `torch.export` refuses. It also records that run's branches as if there
were no others, which is why its result is taken only under the check.
"""

import contextlib
import functools
import inspect
import io
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from ..authoring.binding import leaves
from ..authoring.dialects import ATEN_DOMAIN
from ..errors import InputError, first_line
from .eager import Eager, copies, stateless
from .mistranslated import IN_BOTH
from .request import Request
from .size_arithmetic import round_in_float64
from .torch_private import silently, tracing_unpools, users_line

_OLDEST_OPSET, _USUAL_OPSET, _NEWEST_OPSET = 11, 18, 20
_READS_NO_VALUES = ("new_", "_like")


class Trace:
    """`lines` holds each line where a tensor became a Python value, which the trace keeps as a constant."""

    def __init__(self, request: Request, opset: int | None, output_count: int) -> None:
        opset = min(max(opset or _USUAL_OPSET, _OLDEST_OPSET), _NEWEST_OPSET)
        dynamic: dict[str, dict[int, str]] = {}
        for place in request.axes.places:
            if place.dim is not None:
                dynamic.setdefault(request.input_names[place.input], {})[place.dim] = place.label
        named = request.output_names
        file = io.BytesIO()
        try:
            with (
                silently(),
                warnings.catch_warnings(record=True, action="always") as caught,
                tracing_unpools(),
                _as_aten_nodes(opset),
                stateless(request.flat),
            ):
                module, inputs = request.flat, tuple(map(torch.as_tensor, copies(request.inputs)))
                if any(isinstance(it, torch.jit.ScriptModule) for it in module.modules()):
                    module = torch.jit.trace(module, inputs, check_trace=False)  # the exporter's own cannot enter those
                torch.onnx.export(
                    module,
                    inputs,
                    file,
                    dynamo=False,
                    opset_version=opset,
                    operator_export_type=torch.onnx.OperatorExportTypes.ONNX_ATEN_FALLBACK,
                    input_names=request.input_names,
                    output_names=[*named, *(f"output_{i}" for i in range(len(named), output_count))],
                    dynamic_axes=dynamic,
                )
        except Exception as error:  # the model's own code, or a PyTorch that no longer has this exporter
            raise InputError(f"the TorchScript exporter fails: {first_line(error)}") from error
        fixed = (it for it in caught or () if issubclass(it.category, torch.jit.TracerWarning))
        self.lines = list(dict.fromkeys(f"{it.filename}:{it.lineno}" for it in fixed))
        self._model = ir.from_proto(onnx.ModelProto.FromString(file.getvalue()))
        for output in (it for it in self._model.graph.outputs if it.shape is not None):
            # It declares the example's sizes, even where they depend on the inputs.
            output.shape = ir.Shape([None] * len(output.shape or ()))
        request.name_weights(self._model.graph)

    def models(self) -> list[ir.Model]:
        """With sizes rounded as in Python, if that is a change, and as traced: the module may use tensors for them."""
        widened = self._model.clone()
        return [widened, self._model] if round_in_float64(widened.graph) else [self._model]

    def lost_branch(self, eager: Eager) -> str | None:
        """The line of a branch on the inputs' values whose other side gives other results.

        No probe is sure to reach that side, so it is forced. A side that raises is only a check of the inputs.
        """
        example = eager.samples[0]
        with _Branches(example.inputs) as branches:
            eager.call(example.inputs)
        for line in (it for it in branches.lines if it in self.lines):
            with contextlib.suppress(Exception), _Branches(example.inputs, flipped=line):
                outputs = [it for _, it in eager.call(example.inputs)]
                if len(outputs) != len(example.outputs) or not all(map(_close, outputs, example.outputs)):
                    return str(line)
        return None


def _close(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and np.allclose(a.astype(float), b.astype(float), 1e-4, 1e-6, equal_nan=True))


class _Branches(TorchFunctionMode):  # type: ignore[misc]
    """Follows the inputs' values through a run, and lists the lines that branch on them. One line can be `flipped`."""

    def __init__(self, inputs: list[Any], flipped: str = "") -> None:
        super().__init__()
        self.lines: dict[str, None] = {}
        self._flipped = flipped
        self._from_inputs = WeakTensorKeyDictionary({x: None for x in inputs if isinstance(x, torch.Tensor)})

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        tensors = [it for it in leaves([*args, *(kwargs or {}).values()]) if isinstance(it, torch.Tensor)]
        if not any(it in self._from_inputs for it in tensors) or any(part in name for part in _READS_NO_VALUES):
            return result
        if name in ("__bool__", "item", "equal", "allclose") and isinstance(result, bool):
            line = users_line(traceback.walk_stack(inspect.currentframe()))
            self.lines[line] = None
            return not result if line == self._flipped else result
        written = tensors[:1] if name == "__setitem__" else leaves([result])
        self._from_inputs.update({it: None for it in written if isinstance(it, torch.Tensor)})
        return result


@contextlib.contextmanager
def _as_aten_nodes(opset: int) -> Iterator[None]:
    """Keeps the exporter from translating what it gets wrong."""
    try:
        for operator in IN_BOTH:
            torch.onnx.register_custom_op_symbolic(operator, functools.partial(_aten_node, operator), opset)
        yield
    finally:
        for operator in IN_BOTH:
            torch.onnx.unregister_custom_op_symbolic(operator, opset)


def _aten_node(operator: str, graph: Any, x: Any, *arguments: Any) -> Any:
    count = graph.original_node.outputsSize()
    results = graph.op(f"{ATEN_DOMAIN}::ATen", x, *arguments, operator_s=operator.removeprefix("aten::"), outputs=count)
    if isinstance(x.type(), torch.TensorType) and (sizes := x.type().varyingSizes()) is not None:
        spatial_axes = int(next(it for it in operator if it.isdigit()))  # as in avg_pool2d
        kept = sizes[: len(sizes) - spatial_axes]  # the batch and the channels
        first = results if count == 1 else results[0]
        first.setType(x.type().with_sizes([*kept, *[None] * (len(sizes) - len(kept))]))
    return results
