"""A rule for one node: `python -m rewriter in.onnx out.onnx --rules examples/one_node.py`."""

import numpy as np

from rewriter import Op, Tensor, node


@node("acme::SoftClip", reference=lambda x, limit: limit * np.tanh(x / limit))
def soft_clip(op: Op, x: Tensor, *, limit: float = 1.0) -> Tensor:
    return limit * op.Tanh(x / limit)
