"""Gelu between two layers, for a runtime that goes through its five nodes one by one.

    Gelu(x) = z * (1 + erf(z)) / sqrt(2),  where z = x / sqrt(2)

Both factors go into the layers' weights, which leaves three nodes.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from .factors import factors_of, is_number, scaled_layer, scaled_weight
from .layers import require


def _argument_of_the_gate(gate: Tensor) -> Tensor | None:
    """`z`, if this is `1 + erf(z)`."""
    total = gate.made_by("Add")
    for one, other in ((total[0], total[1]), (total[1], total[0])) if total else ():
        if is_number(one, other) == 1 and (erf := other.made_by("Erf")):
            return erf[0]
    return None


def _gelu(y: Tensor) -> tuple[Tensor, float, float]:
    """`x`, `inner` and `outer`, if this is `outer * x * (1 + erf(inner * x))`."""
    if (whole := y.made_by("Gelu")) and whole.attributes.get("approximate", "none") == "none":
        return whole[0], math.sqrt(0.5), 0.5
    outer, tensors = factors_of(y)
    for x, gate in (tensors, tensors[::-1]) if len(tensors) == 2 else ():
        if (z := _argument_of_the_gate(gate)) is not None:
            inner, arguments = factors_of(z)
            if arguments == [x] and 1e-3 < inner < 1e3 and 1e-3 < outer < 1e3:
                return x, inner, outer
    raise Unsupported


def _between_layers(op_type: str, op: Op, y: Tensor, weight: Tensor, *rest: Tensor | None, **attributes: Any) -> Tensor:
    require(y.dtype == np.float32 and weight.is_constant)
    x, inner, outer = _gelu(y)
    z = scaled_layer(x, inner)
    return op.several(1, op_type, z * (op.Erf(z) + 1), scaled_weight(weight, outer / inner), *rest, **attributes)[0]


for _op_type in ("Conv", "Gemm", "MatMul"):
    node(_op_type, scope="tune", name="Gelu.in_the_weights")(partial(_between_layers, _op_type))
