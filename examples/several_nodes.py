"""Rules for several nodes: `python -m rewriter in.onnx out.onnx --rules examples/several_nodes.py`."""

import numpy as np
from onnxscript.rewriter import RewriteRule

from rewriter import Op, Tensor, pattern


# Neither vendor node means anything alone, so the pair gets one rule and one reference.
@pattern(
    lambda op, x: op.Unpack(op.Pack(x, _domain="acme"), _domain="acme"),
    reference=lambda x, step: np.round(x / np.float32(step)) * step,
)
def pack_and_unpack(op: Op, x: Tensor, step: float) -> Tensor:
    return op.Round(x / step) * step


# A rule that you already have for onnxscript works as it is. ONNX Runtime runs both sides, so it needs no reference.
softsign = RewriteRule(lambda op, x: op.Div(x, op.Add(op.Abs(x), 1.0)), lambda op, x: op.Softsign(x))
