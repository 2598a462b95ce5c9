"""The first forms of operators, where ONNX's converter has no adapter or its evaluator cannot run them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from rewriter import DType, Op, Tensor, node

from ..aten.references.layout import split as split_by_sizes
from . import references as reference


def _first(op_type: str, until: int, meaning: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    return node(op_type, name=f"{op_type}.1", until=until, reference=meaning)


def unchanged(op_type: str, op: Op, *inputs: Tensor, consumed_inputs: object = None, **attributes: Any) -> Tensor:
    """`consumed_inputs` was a hint about memory."""
    return op.several(1, op_type, *inputs, **attributes)[0]


_first("Sum", 5, lambda *parts, **_: sum(parts))(functools.partial(unchanged, "Sum"))
_first("Mean", 5, lambda *parts, **_: sum(parts) / len(parts))(functools.partial(unchanged, "Mean"))
_first("Clip", 5, lambda x, **given: np.clip(x, given.get("min"), given.get("max")))(
    functools.partial(unchanged, "Clip")
)
_first("InstanceNormalization", 5, reference.instance_norm)(functools.partial(unchanged, "InstanceNormalization"))


@_first("Selu", 5, lambda x, alpha, gamma, **_: gamma * np.where(x > 0, x, alpha * np.expm1(x)))
def selu(op: Op, x: Tensor, *, alpha: float = 1.6732, gamma: float = 1.0507, consumed_inputs: object = None) -> Tensor:
    return op.Selu(x, alpha=alpha, gamma=gamma)


def _named_type(name: str) -> DType:
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name))


@_first("Cast", 5, lambda x, to: x.astype(_named_type(to)))
def cast(op: Op, x: Tensor, *, to: str) -> Tensor:
    return x.cast(_named_type(to))


@_first("Concat", 3, lambda *parts, axis: np.concatenate(parts, axis))
def concat(op: Op, *parts: Tensor, axis: int = 1) -> Tensor:
    return op.concat(parts, axis)


@_first("Split", 1, lambda x, split, axis: tuple(split_by_sizes(x, list(split), axis)))
def split(op: Op, x: Tensor, split: list[int], *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(op.several(len(split), "Split", x, split, axis=axis))


@_first("Tile", 5, lambda x, tiles, axis: np.concatenate([x] * tiles, axis))
def tile(op: Op, x: Tensor, tiles: int, axis: int) -> Tensor:
    return op.Tile(x, [tiles if dim == x.axis(axis) else 1 for dim in range(x.rank)])


@_first("GlobalLpPool", 1, lambda x, p: (abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p))
def global_lp_pool(op: Op, x: Tensor, *, p: float = 2) -> Tensor:
    return (abs(x) ** p).sum(range(2, x.rank), keepdim=True) ** (1 / p)
