"""A rule as a GraphSurgeon snippet: `python -m rewriter in.onnx out.onnx --rules examples/with_graphsurgeon.py`."""

import numpy as np
import onnx_graphsurgeon as gs

from rewriter import graphsurgeon, node


@node("acme::Swish", reference=lambda x, beta: x / (1 + np.exp(-beta * x)))
@graphsurgeon
def swish(graph: gs.Graph, x: gs.Tensor, *, beta: float = 1.0) -> gs.Tensor:
    (scaled,) = graph.layer(op="Mul", inputs=[x, np.array(beta, x.dtype)], outputs=["scaled"])
    (gate,) = graph.layer(op="Sigmoid", inputs=[scaled], outputs=["gate"])
    return graph.layer(op="Mul", inputs=[x, gate], outputs=["y"])[0]
