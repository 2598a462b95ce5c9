"""`--optimize`: the steps of onnxscript's optimiser on the whole graph, each held to what the model allows."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common as passes

from ..errors import InputError, first_line
from ..files.loading import quiet
from ..graph.draft import Draft, draft_of
from ..graph.nodes import declared_dim, shown
from ..graph.traversal import all_graphs, defined_in
from ..opsets.versions import schema_at
from ..shapes.folding import is_quantized_weight
from .prepare import prepare
from .records import Optimized
from .validate import validate

_LARGEST_FOLDED = 2**16  # elements, of an input or a result


def optimize(before: Draft) -> Optimized:
    """A step that fails, or that leaves an invalid model, is left out."""
    draft, notes = before, []
    for step in (_fold, _simplify, _fold, _simplify, _tidy):
        try:
            with quiet("onnxscript", "onnx_ir"), warnings.catch_warnings(action="ignore"):
                draft = _after(step, draft)
        except Exception as error:  # the optimiser raises many types
            name = step.__name__.lstrip("_")
            notes.append(f"--optimize left out onnxscript's step `{name}`: {first_line(error.__cause__ or error)}")
    return Optimized(before, draft, notes)


def _after(step: Callable[[ir.Model], object], draft: Draft) -> Draft:
    model, numbers = draft.to_ir(), itertools.count()
    # The optimiser takes sizes of one name to be equal, and they need not be.
    _rename_sizes(model, lambda name: f"{name or ''}#{next(numbers)}")
    names = [value.name for value in (*model.graph.inputs, *model.graph.outputs)]
    # Its folder takes an input's default for a constant.
    defaults = {value: value.const_value for value in model.graph.inputs if value.is_initializer()}
    for value in defaults:
        model.graph.initializers.pop(str(value.name)).const_value = None
    step(model)
    for value, tensor in defaults.items():
        value.const_value = tensor
        model.graph.register_initializer(value)
    # Its Constant nodes are spelled for opset 12.
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.OutputFixPass()(model)
    passes.NameFixPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    if names != [value.name for value in (*model.graph.inputs, *model.graph.outputs)]:
        raise InputError("it renames an input or an output")
    _rename_sizes(model, lambda name: name and shown(name))
    prepare(model)
    result = draft_of(model)
    for kept in ("input", "output"):
        result.skeleton.graph.ClearField(kept)
        getattr(result.skeleton.graph, kept).extend(getattr(draft.skeleton.graph, kept))
    validate(result)
    return result


def _rename_sizes(model: ir.Model, rename: Callable[[Any], Any]) -> None:
    for value in (value for graph in all_graphs(model.graph) for value in defined_in(graph)):
        if value.shape is not None:
            value.shape = ir.Shape([it if isinstance(it, int) else rename(it) for it in map(declared_dim, value.shape)])


def _fold(model: ir.Model) -> None:
    from onnxscript import optimizer

    def should_fold(node: ir.Node) -> bool | None:
        """A quantised weight must stay quantised. The folder's evaluator is wrong for some pools."""
        first = node.inputs[0].const_value if node.op_type == "Cast" and node.inputs[0] else None
        if first is not None and is_quantized_weight(first.dtype.numpy(), first.size):
            return False
        return False if node.op_type.endswith(("QuantizeLinear", "quantizeLinear", "Pool")) else None

    limits = {"input_size_limit": _LARGEST_FOLDED, "output_size_limit": _LARGEST_FOLDED}
    passes.InlinePass()(model)
    optimizer.fold_constants(model, onnx_shape_inference=True, should_fold=should_fold, **limits)


def _simplify(model: ir.Model) -> None:
    from onnxscript import rewriter
    from onnxscript.rewriter.rules import common

    # Its other rules match constants within a tolerance, and so take `+ 1e-8` for `+ 0`.
    guarded: list[Any] = [_Guarded(common.matmul_add_to_gemm_rule)]
    rewriter.RewriteRuleSet(guarded).apply_to_model(model)


def _tidy(model: ir.Model) -> None:
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)


class _Guarded:
    """An onnxscript rule that keeps to the model's opset, and whose constants take no name that is in use."""

    def __init__(self, rule: Any) -> None:
        self._rule = rule

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rule, name)

    def try_rewrite(self, model: ir.Model, graph: ir.Graph, node: ir.Node, **options: Any) -> Any:
        delta = self._rule.try_rewrite(model, graph, node, **options)
        if delta is None:
            return None
        if not all(_fits(new, model.opset_imports[""]) for new in delta.new_nodes):
            for new in delta.new_nodes:
                new.resize_inputs(0)
            return None
        for value in delta.new_initializers:
            while value.name in graph.initializers:
                value.name += "_"
        return delta


def _fits(node: ir.Node, opset: int) -> bool:
    schema = schema_at(node.op_type, opset)
    if schema is None or not schema.min_input <= len(node.inputs) <= schema.max_input:
        return False
    if node.op_type == "Gemm" and len(node.inputs) == 3 and not _is_bias(node):
        return False
    return set(node.attributes) <= set(schema.attributes)


def _is_bias(gemm: ir.Node) -> bool:
    """Add broadcasts both ways, but Gemm only its third input, and it has no integer kernel."""
    _, weight, bias = gemm.inputs
    if (
        not weight
        or not bias
        or weight.shape is None
        or bias.shape is None
        or not (bias.dtype and bias.dtype.is_floating_point())
    ):
        return False
    width = weight.shape[0 if gemm.attributes.get_int("transB") else 1]
    return list(bias.shape) in ([], [1], [width], [1, 1], [1, width])
