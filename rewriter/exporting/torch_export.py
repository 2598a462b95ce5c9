"""The road through `torch.export`: captures the module, and has the default exporter translate what we do not."""

import contextlib
import functools
import itertools
import math
import re
import traceback
from collections.abc import Iterator
from operator import floordiv
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..authoring.registry import Registry
from ..errors import InputError, first_line
from .axes import Sizes
from .eager import copies, stateless
from .mistranslated import MISTRANSLATED, WITH_FLOATS
from .opaque_ops import OpaqueOps, operator_of, tensors_of
from .request import Request
from .size_arithmetic import round_in_float64
from .torch_private import as_in_onnx_export, schema_of, silently, users_line

_EXPORTERS_OPSET = 18  # the oldest that it writes


class ExporterFailed(InputError):
    """`torch.onnx.export` raised."""


class Capture:
    """`with_rule` holds the operators that we have a rule for, `ours` those that the exporter must not see."""

    def __init__(self, request: Request, registry: Registry, strict: bool) -> None:
        self._request, self._registry = request, registry
        try:
            with silently(), as_in_onnx_export(), stateless(request.flat):
                self._program = torch.export.export(
                    request.flat, copies(request.inputs), dynamic_shapes=self._wishes(), strict=strict
                )
        except Exception as error:  # the model's own code
            line = users_line(reversed([*traceback.walk_tb(error.__traceback__)]))
            raise InputError(f"torch.export cannot capture the model{line and ' at '}{line}: {_gist(error)}") from error
        places = {node.name: node.meta["val"] for node in self._program.graph.find_nodes(op="placeholder")}
        specs = self._program.graph_signature.input_specs
        fakes = [places[spec.arg.name] for spec in specs if spec.kind.name == "USER_INPUT"]
        self._sizes = {
            it: fakes[it.input] if it.dim is None else fakes[it.input].shape[it.dim] for it in request.axes.places
        }
        self._shape_env: Any = next((it.fake_mode.shape_env for it in fakes if isinstance(it, torch.Tensor)), None)
        self._is_functional = False
        calls = [node for node in _nodes(self._program) if operator_of(node)]
        self.with_rule = {operator_of(node) for node in calls if registry.rules_for(operator_of(node))}
        self.foreign = {
            name for node in calls if not (name := operator_of(node)).startswith("aten::") and not _translated(node)
        }
        self.ours = self.foreign | {operator_of(node) for node in calls if self._needs_us(node)} & self.with_rule

    def _wishes(self) -> Any:
        """With `Dim.AUTO` a capture goes through whatever it has to assume, and the survey judges the assumptions."""
        axes, inputs = self._request.axes, self._request.inputs
        wishes: list[Any] = [{} if isinstance(x, torch.Tensor) else None for x in inputs]
        for place in axes.places:
            axis = axes.by_name[place.axis]
            most = None if axis.most == math.inf else place.size_at({axis.name: int(axis.most)})
            wish = Dim.AUTO(min=max(place.size_at({axis.name: axis.least}), 0) or None, max=most)
            wishes[place.input] = wish if place.dim is None else {**wishes[place.input], place.dim: wish}
        return (tuple(wishes),) if axes.places else None

    def _needs_us(self, node: Any) -> bool:
        operator = operator_of(node)
        is_complex = any(tensor.is_complex() for it in (node, *node.all_input_nodes) for tensor in tensors_of(it))
        users_own = any(map(self._registry.was_given, self._registry.rules_for(operator)))
        has_fraction = any(isinstance(it, float) and not it.is_integer() for it in node.args)
        is_mistranslated = operator in MISTRANSLATED or (operator in WITH_FLOATS and has_fraction)
        return is_complex or users_own or is_mistranslated or not _translated(node)

    # What the capture assumed

    def static_axes(self) -> list[str]:
        """Those that were meant to be dynamic."""
        axes = self._request.axes.by_name
        fixed = (place.axis for place, size in self._sizes.items() if str(size).isdecimal())
        return [name for name in dict.fromkeys(fixed) if not axes[name].may_be_static]

    def past_bounds(self) -> Iterator[tuple[str, int]]:
        """For each bound on an axis, the first size beyond it."""
        for place, size in self._sizes.items():
            if isinstance(size, torch.SymInt) and (allowed := self._program.range_constraints.get(size.node.expr)):
                past = [it for it in (allowed.lower - 1, allowed.upper + 1) if it.is_Integer]
                yield from ((place.axis, (int(it) - place.offset) // place.factor) for it in past)

    def source_of(self, sizes: Sizes) -> str:
        """The line that made the first assumption which `sizes` break."""
        with contextlib.suppress(AttributeError):  # none of this is documented, and the message can do without
            symbols = {}
            for name, symbol in self._shape_env.source_to_var.items():
                if found := re.search(r"\[(\d+)\](?:\.size\(\)\[(\d+)\])?$", name):
                    symbols[int(found[1]), found[2] and int(found[2])] = symbol
            values = {symbols[key]: it.size_at(sizes) for it in self._sizes if (key := (it.input, it.dim)) in symbols}
            for guard in self._shape_env.guards:
                if guard.expr.subs(values) == False:  # noqa: E712  (a SymPy expression may be neither)
                    return f"the capture assumed {self._in_users_names(guard.expr, symbols)} at {_line(guard.sloc)}"
        return ""

    def _in_users_names(self, expression: Any, symbols: dict[Any, Any]) -> str:
        labels = {str(symbols.get((it.input, it.dim))): it.label for it in self._sizes}
        return _renamed(str(expression), labels)

    # Translation

    def translated(self, passed: set[str], opset: int | None) -> ir.Model:
        """The exporter's model, with each operator in `passed` as an ATen node."""
        request, opaque = self._request, OpaqueOps()
        try:
            with silently(), as_in_onnx_export():
                if not self._is_functional and self._hides_operators(passed):
                    self._program, self._is_functional = self._program.run_decompositions({}), True
                with opaque.in_place_of(self._program, passed):
                    model: ir.Model = torch.onnx.export(
                        self._program,
                        input_names=request.input_names,
                        output_names=request.output_names or None,
                        opset_version=opset and max(opset, _EXPORTERS_OPSET),
                        custom_translation_table=self._size_translations(),
                        verbose=False,
                    ).model
        except Exception as error:
            raise ExporterFailed(f"PyTorch's exporter fails: {first_line(error.__cause__ or error)}") from error
        opaque.restore(model)
        round_in_float64(model.graph, lambda it: "target=math." in it.metadata_props.get("pkg.torch.onnx.fx_node", ""))
        self._name_axes(model.graph)
        request.name_weights(model.graph)
        return model

    def _size_translations(self) -> dict[Any, Any]:
        """The exporter's `//` on sizes truncates, which is wrong in `-(-width // 8)`, the usual way to round up."""
        operands = (it for node in _nodes(self._program) if node.target is floordiv for it in node.all_input_nodes)
        may_be_negative = any(not statically_known_true(it.meta["val"] >= 0) for it in operands)
        return {floordiv: lambda a, b: op.Div(op.Sub(a, op.Mod(a, b)), b)} if may_be_negative else {}

    def _hides_operators(self, passed: set[str]) -> bool:
        """Whether an operator to pass writes in place, gives a view or sits in a `no_grad` or `autocast` block.

        Removing those takes as long as the capture, so it is done only then.
        """
        nodes = list(_nodes(self._program))
        writes = any(schema_of(node.target) and schema_of(node.target).is_mutable for node in nodes)
        return any(
            node.graph is not self._program.graph or (writes and schema_of(node.target).returns[0].alias_info)
            for node in nodes
            if operator_of(node) in passed or operator_of(node).removesuffix("_") in passed | MISTRANSLATED
        )

    def _name_axes(self, graph: ir.Graph) -> None:
        labels: dict[str, str] = {}
        for place in self._sizes:
            shape = graph.inputs[place.input].shape
            if shape is not None and place.dim is not None and not shape.is_static(place.dim):
                labels.setdefault(str(shape[place.dim]), place.label)
                graph.inputs[place.input].shape = shape = shape.copy()
                shape[place.dim] = place.label
        for value in (it for it in graph.outputs if it.shape is not None and not it.is_graph_input()):
            dims = [
                dim if isinstance(dim, int) else dim.value and _renamed(dim.value, labels) for dim in value.shape or ()
            ]
            value.shape = ir.Shape(dims)


def _nodes(program: Any) -> Iterator[Any]:
    modules = (it for it in program.graph_module.modules() if isinstance(it, torch.fx.GraphModule))
    return (node for module in modules for node in module.graph.nodes)


@functools.cache
def _translations() -> Any:
    from onnxscript.function_libs.torch_lib import ops, registration  # noqa: F401  (importing `ops` registers them)

    return registration.default_registry


def _translated(node: Any) -> bool:
    return node.target.name() in _translations()


def _renamed(expression: str, labels: dict[str, str]) -> str:
    return labels.get(expression) or re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), expression)


def _line(place: Any) -> str:
    frame = place.framework_loc
    return str(place.maybe_user_loc or (f"{frame.filename}:{frame.lineno}" if hasattr(frame, "filename") else frame))


def _gist(error: Exception) -> str:
    """Without PyTorch's advice on its own logging."""
    lines = [re.sub(r"(For more information|If you're using).*", "", line) for line in str(error).splitlines()]
    return first_line(ValueError(" ".join(itertools.takewhile(str.strip, lines)) or error))
