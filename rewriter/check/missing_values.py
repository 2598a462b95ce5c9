"""NaN is an ordinary input where the graph tests for it, as an imputer or a tree does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from ..authoring.dialects import NAN_TESTS_OF_PYTORCH, Call
from ..graph.traits import MOVERS, NAN_TESTS
from ..passes.records import Legalized
from .tolerance import is_inexact

_SHARE = 0.3
# A missing value passes through these and stays in its place.
_PASS_IT_ON = MOVERS | {"Add", "ArrayFeatureExtractor", "Cast", "Div", "FeatureVectorizer", "Mul", "Scaler", "Sub"}


def with_missing_values(legalized: Legalized, inputs: Mapping[str, Any], seed: int) -> dict[str, Any] | None:
    """`inputs` with NaN in each that reaches such a test, or None if there is none."""
    random, found = np.random.default_rng(seed), {}
    for value in legalized.model.graph.inputs:
        array = inputs.get(str(value.name))
        if array is not None and is_inexact(array) and array.size and _is_tested(value, legalized):
            is_missing = random.random(array.shape) < _SHARE
            is_missing.flat[0] = True
            found[str(value.name)] = np.where(is_missing, np.nan, array).astype(array.dtype)
    return {**inputs, **found} if found else None


def _is_tested(start: ir.Value, legalized: Legalized) -> bool:
    pending, met = [start], {start}
    while pending:
        for user, _ in pending.pop().uses():
            rewrite = legalized.rewrites.get(user)
            if _tests_for_nan(user, rewrite.call if rewrite else None):
                return True
            if user.op_type in _PASS_IT_ON:
                pending += [it for it in user.outputs if it not in met]
                met.update(user.outputs)
    return False


def _tests_for_nan(node: ir.Node, call: Call | None) -> bool:
    if node.op_type == "Equal":
        return node.inputs[0] is node.inputs[1]
    return node.op_type in NAN_TESTS or (call is not None and call.operator.startswith(NAN_TESTS_OF_PYTORCH))
