"""Last resorts for accelerators that have no comparisons, and few functions: forms in plain float arithmetic."""

import math
from functools import partial

import numpy as np
import onnx

from rewriter import Op, Tensor, Unsupported, node

_HALF_LARGEST = 2.0**15  # the largest power of two in float16


def _require_floats(*tensors: Tensor) -> None:
    if not all(x.is_float and x.dtype == tensors[0].dtype for x in tensors):
        raise Unsupported


def _bounded(op_type: str, op: Op, a: Tensor, b: Tensor) -> Tensor:
    _require_floats(a, b)
    for x, bound in ((a, b), (b, a)):
        known = bound.constant if bound.rank <= x.rank and set(bound.shape) <= {1} else None
        if known is not None and np.isfinite(known).all():
            ends = (known.item(), math.inf) if op_type == "Max" else (-math.inf, known.item())
            return op.Clip(x, *ends)
    raise Unsupported


for _op_type in ("Max", "Min"):
    node(_op_type, name=f"{_op_type}.clip", limits="one bound")(partial(_bounded, _op_type))


def _of_images(op_type: str, op: Op, a: Tensor, b: Tensor) -> Tensor:
    """An NPU may have an elementwise operator only for two images of one shape."""
    _require_floats(a, b)
    if a.shape == b.shape and a.rank == 4 and a.shape[0] == 1:
        raise Unsupported
    a, b = op.broadcast(a, b)
    sizes = [a.static(dim) for dim in range(a.rank)]
    padded = [1, 1, *sizes]
    image = [1, math.prod(padded[:-2]), *padded[-2:]]
    if image[2:] == [1, 1]:
        image = [1, 1, 1, image[1]]
    return op.several(1, op_type, a.reshape(image), b.reshape(image))[0].reshape(sizes)


for _op_type in ("Div", "Max"):
    node(_op_type, name=f"{_op_type}.image", plainer=True, limits="static sizes")(partial(_of_images, _op_type))


@node("Min", name="Min.mirrored", limits="floats")
def mirrored_maximum(op: Op, a: Tensor, b: Tensor) -> Tensor:
    _require_floats(a, b)
    return -op.Max(-a, -b)


@node("Sign", name="Sign.saturated", limits="float16 and float32")
def saturated_sign(op: Op, x: Tensor) -> Tensor:
    """Grows the smallest number to 1, by factors that float16 holds too."""
    if x.dtype not in (np.float16, np.float32):
        raise Unsupported
    for _ in range(math.ceil(-math.log(np.finfo(x.dtype).smallest_subnormal, _HALF_LARGEST))):
        x = op.Clip(x * _HALF_LARGEST, -1, 1)
    return x


@node("Exp", name="Exp.softmax", widen=True, limits="float16 and float32")
def exponential(op: Op, x: Tensor) -> Tensor:
    """The two shares of softmax([x / 2, 0]) are in the ratio exp(x / 2), and neither is too small to be exact."""
    if x.dtype != np.float32:
        raise Unsupported
    column = op.Clip(x * 0.5, -60, 60).reshape([x.numel, 1])
    shares = op.Softmax(column * op.tensor([1.0, 0.0]), axis=1)
    root = shares[:, :1] / shares[:, 1:]
    return (root * root).reshape(x.sizes)


@node("Div", name="Div.computed", limits="floats, and a constant dividend")
def of_computed_tensors(op: Op, a: Tensor, b: Tensor) -> Tensor:
    """For a runtime that cannot divide a constant by a tensor. It would fold a plainer way to ones."""
    _require_floats(a, b)
    if not a.is_constant or b.is_constant:
        raise Unsupported
    return op.Clip(b, 1, 1) * a / b


@node("LpNormalization", name="LpNormalization.unguarded", widen=True)
def normalized(op: Op, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """Zeros stay zero when they are divided by the smallest number."""
    norm = abs(x).sum(axis, True) if p == 1 else op.Sqrt((x * x).sum(axis, True))
    return x / op.Max(norm, float(np.finfo(x.dtype).tiny))


@node("Slice", name="Slice.rows", plainer=True, limits="constant bounds on static sizes")
def strided_by_rows(
    op: Op, x: Tensor, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Tensor:
    """Every n-th element is the first of each row, once the axis is folded into rows of n."""
    if op.opset < 10 or not steps or min(steps) < 1 or max(steps) == 1:
        raise Unsupported
    for dim, *given in zip(map(x.axis, axes or range(len(starts))), starts, ends, steps):
        picked = range(*slice(*given).indices(x.static(dim)))
        if len(picked) < 2 or picked.step == 1:
            x = x.slice(dim, picked.start, picked.start + len(picked))
            continue
        before, after = x.sizes[:dim], x.sizes[dim + 1 :]
        x = x.slice(dim, picked.start, picked[-1] + 1).pad({dim: (0, picked.step - 1)})
        rows = x.reshape([math.prod(before), len(picked), picked.step, math.prod(after)])
        x = rows.slice(2, 0, 1).reshape([*before, len(picked), *after])
    return x


@node("Cast", name="Cast.int32", limits="floats to int64, where their range fits into int32")
def through_int32(op: Op, x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor:
    if not x.is_float or to != onnx.TensorProto.INT64 or x.range.peak >= 2**31:
        raise Unsupported
    return x.cast(np.int32).cast(np.int64)
