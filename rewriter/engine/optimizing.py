"""`--optimize`: onnxscript's optimiser on the whole graph."""

import warnings

import onnx_ir as ir

from ..errors import InputError, first_line
from ..files.loading import draft_of, quiet
from .draft import Draft

_LARGEST_FOLDED = 2**16  # elements, of an input or a result


def optimized(draft: Draft) -> Draft:
    from onnxscript import optimizer, rewriter
    from onnxscript.rewriter.rules import common

    model = draft.to_ir()
    names = [value.name for value in (*model.graph.inputs, *model.graph.outputs)]
    try:
        with quiet("onnxscript", "onnx_ir"), warnings.catch_warnings(action="ignore"):
            optimizer.optimize_ir(
                model, input_size_limit=_LARGEST_FOLDED, output_size_limit=_LARGEST_FOLDED, should_fold=_should_fold
            )
            rewriter.rewrite(model, [common.matmul_add_to_gemm_rule])
    except Exception as error:
        raise InputError(
            f"onnxscript's optimiser fails on this model ({first_line(error.__cause__ or error)}); drop --optimize"
        ) from None
    if names != [value.name for value in (*model.graph.inputs, *model.graph.outputs)]:
        raise InputError("onnxscript's optimiser renames an input or an output of this model; drop --optimize")
    result = draft_of(model)
    for kept in ("input", "output"):  # the optimiser sharpens their shapes, and with that drops the user's names
        result.skeleton.graph.ClearField(kept)
        getattr(result.skeleton.graph, kept).extend(getattr(draft.skeleton.graph, kept))
    return result


def _should_fold(node: ir.Node) -> bool | None:
    """A quantised weight must stay quantised. The folder's evaluator is wrong for some pools."""
    return False if node.op_type.endswith(("QuantizeLinear", "quantizeLinear", "Pool")) else None
