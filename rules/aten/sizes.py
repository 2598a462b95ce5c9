"""Sizes, numbers and types. A static size folds to a constant."""

import numpy as np

from rewriter import DType, Op, Size, Tensor, Unsupported, aten

from ..kernels.parts import Value, cast, part_of
from .references import views as reference


@aten("size", "sym_size", "_shape_as_tensor", reference=reference.size)
def size(op: Op, x: Value, dim: int | None = None) -> Size:
    x = part_of(x)
    return op.Shape(x) if dim is None else x.size(x.axis(dim))


@aten("len", reference=lambda x: np.int64(len(x)))
def length(op: Op, x: Value) -> Size:
    return size(op, x, 0)


@aten("numel", "sym_numel", reference=lambda x: np.int64(x.size))
def numel(op: Op, x: Value) -> Size:
    return part_of(x).numel


@aten("dim", reference=lambda x: np.int64(x.ndim))
def rank(op: Op, x: Value) -> int:
    return part_of(x).rank


@aten(
    *("item", "_local_scalar_dense", "ScalarImplicit", "prim::NumToTensor"),
    per_part=True,
    reference=lambda x: x.reshape(()),
)
def item(op: Op, x: Tensor) -> Tensor:
    return x.reshape([])


def _number(dtype: type, *names: str) -> None:
    aten(*names, reference=lambda x: x.reshape(()).astype(dtype))(lambda op, x: x.reshape([]).cast(dtype))


_number(np.int64, "Int", "IntImplicit")
_number(np.float64, "Float", "FloatImplicit")
_number(np.bool_, "Bool", "is_nonzero")


@aten("to", "_to_copy", reference=reference.to)
def to(op: Op, x: Value, dtype: DType | Value | None = None, *placement: object) -> Value:
    """To a type, or to that of another tensor. Layout, device and copying do not change a value."""
    if (dtype is None and len(placement) == 3) or (isinstance(dtype, Tensor) and len(placement) < 2):
        raise Unsupported("")  # overloads whose second argument is a device or a flag
    if dtype is None:
        return x
    if isinstance(dtype, Tensor) and dtype.constant is not None and dtype.dtype == np.int64 and not dtype.rank:
        raise Unsupported(f"PyTorch's type number {dtype.constant} has no ONNX counterpart")
    return cast(x, dtype.dtype if isinstance(dtype, Value) else dtype)


@aten("to", reference=lambda x, device, dtype, *placement: reference.to(x, dtype))
def to_device(op: Op, x: Value, device: str | None, dtype: DType | None = None, *placement: object) -> Value:
    return to(op, x, dtype)


@aten("type_as", reference=reference.to)
def type_as(op: Op, x: Value, other: Value) -> Value:
    return cast(x, other.dtype)


def _cast(name: str, dtype: str) -> None:
    @aten(f"_cast_{name}", reference=lambda x, non_blocking: x.astype(dtype))
    def rule(op: Op, x: Tensor, non_blocking: bool = False) -> Tensor:
        return x.cast(dtype)


for _name, _dtype in {
    **{"Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"},
    **{"Half": "float16", "Float": "float32", "Double": "float64"},
}.items():
    _cast(_name, _dtype)
