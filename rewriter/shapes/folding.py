"""Computes ONNX operators on small constants, in NumPy.

A parameter such as `axes` takes the input or the attribute of that name, so one function serves every opset.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.nodes import Array, DType


def _axes(axes: Any) -> tuple[int, ...] | None:
    return None if axes is None else tuple(int(axis) for axis in np.ravel(axes))


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ValueError("division by zero")
    return (a - np.fmod(a, b)) // b


def _reshape(x: Array, shape: Any, allowzero: int = 0) -> Array:
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(shape)])


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(max(starts[i], -x.shape[axis]), ends[i], None if steps is None else steps[i])
    return x[tuple(index)]


def _filled(shape: Array, value: Any = None) -> Array:
    return np.full(shape, np.float32(0) if value is None else np.asarray(value).reshape(()))


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def fold(x: Array, axes: Any = None, keepdims: int = 1) -> Any:
        return reduce(x, axis=_axes(axes) or None, keepdims=bool(keepdims))

    return fold


_FOLDERS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to: x.astype(ir.DataType(to).numpy()),
    "Ceil": np.ceil,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConstantOfShape": _filled,
    "Cos": np.cos,
    "CumSum": lambda x, axis: np.cumsum(x, int(axis.item())),
    "Div": _divide,
    "Equal": np.equal,
    "Exp": np.exp,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))).copy(),
    "Floor": np.floor,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Identity": lambda x: x,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": lambda *parts: functools.reduce(np.maximum, parts),
    "Min": lambda *parts: functools.reduce(np.minimum, parts),
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Range": lambda start, limit, delta: np.arange(start, limit, delta),
    "Reciprocal": lambda x: 1 / x,
    "ReduceMax": _reduction(np.max),
    "ReduceMean": _reduction(lambda x, **how: np.sum(x, **how) / np.sum(np.ones_like(x), **how)),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Reshape": _reshape,
    "Round": np.round,
    "Sign": np.sign,
    "Sin": np.sin,
    "Slice": _slice,
    "Sqrt": np.sqrt,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes)),
    "Sub": np.subtract,
    "Tile": np.tile,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes) or ()),
    "Where": np.where,
    "Xor": np.logical_xor,
}

FOLDABLE = frozenset(_FOLDERS)


def is_quantized_weight(dtype: DType | None, count: int) -> bool:
    """Whether to leave a Cast of such a constant to the runtime, so that the file keeps its size."""
    return count > 64 and dtype is not None and dtype.kind != "b" and (dtype.itemsize == 1 or dtype in ("i2", "u2"))


def fold(op_type: str, inputs: Sequence[Array | None], attributes: dict[str, Any]) -> Array | None:
    """The operator's result, or None for a form that is left to the runtime."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(_FOLDERS[op_type](*inputs, **attributes))
    except (TypeError, ValueError, IndexError, KeyError):
        return None
