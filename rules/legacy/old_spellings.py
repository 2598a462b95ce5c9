"""What ONNX's version converter gets wrong about standard operators, or leaves alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from . import references as reference
from . import removed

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


@node("Dropout", name="Dropout.is_test", until=6, reference=lambda x, **_: x)
def dropout(op: Op, x: Tensor, *, is_test: bool = True, ratio: float = 0.5, consumed_inputs: object = None) -> Tensor:
    if not is_test:
        raise Unsupported
    return x


def batch_norm(
    always: bool,
    op: Op,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    is_test: bool = True,
    consumed_inputs: object = None,
) -> Tensor:
    """Without `spatial` the parameters should have every axis but the batch, though exporters often gave vectors."""
    if not is_test or not (always or (not spatial and (op.opset > 8 or scale.rank < x.rank - 1))):
        raise Unsupported
    if scale.rank == 1:
        return op.BatchNormalization(x, scale, bias, mean, variance, epsilon=epsilon)
    return (x - mean) * (scale / op.Sqrt(variance + epsilon)) + bias


for _until in (6, 8):
    node("BatchNormalization", name=f"BatchNormalization.{_until}", until=_until, reference=reference.batch_norm)(
        partial(batch_norm, _until == 6)
    )


@node("AveragePool", name="AveragePool.1", until=6, reference=reference.first_average_pool)
def average_pool(op: Op, x: Tensor, **attributes: Any) -> Tensor:
    """The node stays as it is. It never counted the padding, but ONNX's evaluator does, so it needs this reference."""
    if len(attributes.get("pads", ())) == x.rank - 2:
        raise Unsupported
    return op.AveragePool(x, **attributes)


def recurrent(
    op_type: str, op: Op, *inputs: Tensor | None, output_sequence: int = 0, **attributes: Any
) -> tuple[Tensor, ...]:
    """The converter does not know these at all."""
    if len(inputs) > 7 or attributes.keys() & {"clip", "activation_alpha"} or attributes.get("input_forget"):
        raise Unsupported
    if not set(attributes.get("activations", ())) <= {"Relu", "Sigmoid", "Tanh"}:
        raise Unsupported
    return tuple(op.several(3 if op_type == "LSTM" else 2, op_type, *inputs, **attributes))


for _op_type in ("GRU", "LSTM", "RNN"):
    node(
        _op_type,
        name=f"{_op_type}.1",
        until=6,
        reference=partial(reference.recurrent, _op_type),
        limits="no peepholes, clipping or unusual activations",
    )(partial(recurrent, _op_type))


@node("Upsample", name="Upsample.1", until=6, reference=reference.first_upsample)
def upsample(op: Op, x: Tensor, *, height_scale: float, width_scale: float, mode: str = "nearest") -> Tensor:
    return removed.upsample(op, x, op.tensor([1.0, 1.0, height_scale, width_scale]), mode=mode)


def half_pads(op_type: str, op: Op, x: Tensor, **attributes: Any) -> Tensor:
    """Early exporters wrote one value for both ends of an axis."""
    pads = attributes.get("pads", ())
    if not pads or len(pads) != x.rank - 2:
        raise Unsupported
    return op.several(1, op_type, x, **{**attributes, "pads": [*pads, *pads]})[0]


for _op_type, _meaning in (("AveragePool", reference.average_pool), ("MaxPool", reference.max_pool)):
    node(_op_type, name=f"{_op_type}.pads", reference=_meaning, limits="`pads` of half length")(
        partial(half_pads, _op_type)
    )
