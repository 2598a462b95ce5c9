"""What ONNX's version converter gets wrong about standard operators, or leaves alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from . import references as reference

_BROADCASTING: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": reference.divide,
    "Pow": np.power,
    "Equal": np.equal,
    "Greater": np.greater,
    "Less": np.less,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
}


def _from_axis(b: Tensor, a: Tensor, axis: int) -> Tensor:
    """`b`, with its first axis under that axis of `a`."""
    if all(size == 1 for size in b.shape) and b.rank <= a.rank:
        return b
    trailing = a.rank - a.axis(axis) - b.rank
    if trailing < 0:
        raise Unsupported(f"an input of rank {b.rank} does not fit into one of rank {a.rank} from axis {axis} on")
    return b.unsqueeze(*range(-trailing, 0))


def broadcasting(
    op_type: str,
    op: Op,
    a: Tensor,
    b: Tensor,
    *,
    broadcast: bool = False,
    axis: int | None = None,
    consumed_inputs: object = None,
) -> Tensor:
    return op.several(1, op_type, a, _from_axis(b, a, axis) if broadcast and axis is not None else b)[0]


for _op_type, _meaning in _BROADCASTING.items():
    node(_op_type, name=f"{_op_type}.axis", until=6, reference=partial(reference.broadcasting, _meaning))(
        partial(broadcasting, _op_type)
    )


@node("PRelu", name="PRelu.channels", until=6, reference=reference.prelu)
def prelu(op: Op, x: Tensor, slope: Tensor, *, consumed_inputs: object = None) -> Tensor:
    """A vector held one slope for each channel. From opset 7 on it would run along the last axis."""
    return op.PRelu(x, _from_axis(slope, x, 1) if slope.rank == 1 and x.rank > 1 else slope)


@node("Gemm", name="Gemm.broadcast", until=6, reference=reference.gemm)
def gemm(op: Op, a: Tensor, b: Tensor, c: Tensor, *, broadcast: bool = False, **attributes: Any) -> Tensor:
    return op.Gemm(a, b, c, **attributes)


def half_pads(op_type: str, op: Op, x: Tensor, *weights: Tensor | None, **attributes: Any) -> Tensor:
    """Early exporters wrote one value for both ends of an axis."""
    pads = attributes.get("pads", ())
    if not pads or len(pads) != x.rank - 2:
        raise Unsupported
    return op.several(1, op_type, x, *weights, **{**attributes, "pads": [*pads, *pads]})[0]


for _op_type, _meaning in reference.HALF_PADDED.items():
    node(_op_type, name=f"{_op_type}.pads", reference=_meaning, limits="`pads` of half length")(
        partial(half_pads, _op_type)
    )
