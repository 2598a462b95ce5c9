"""New tensors. Layout, device and memory format do not change a value, so they are accepted and dropped."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import DType, Op, Size, Tensor, Unsupported, aten, result_type

from ..kernels.parts import Value, cast, each_part, part_of
from .references import creation as reference

_FLOAT = np.dtype(np.float32)


# One value everywhere


@aten("full", reference=reference.full)
def full(op: Op, size: list[Size], value: Value, dtype: DType | None = None, *placement: object) -> Value:
    return each_part(cast(value, dtype or result_type(value)), lambda part: part.expand(size))


@aten("new_full", reference=lambda x, size, value, dtype, *_: reference.full(size, value, dtype or x.dtype))
def new_full(
    op: Op,
    x: Value,
    size: list[Size],
    value: Value,
    dtype: DType | None = None,
    *placement: object,
) -> Value:
    return full(op, size, value, dtype or x.dtype)


@aten("full_like", "fill", reference=lambda x, value, dtype, *_: reference.full(x.shape, value, dtype or x.dtype))
def full_like(op: Op, x: Value, value: Value, dtype: DType | None = None, *placement: object) -> Value:
    return new_full(op, x, part_of(x).sizes, value, dtype)


@aten("copy", reference=lambda x, src, non_blocking: reference.full(x.shape, src, x.dtype))
def copy(op: Op, x: Value, src: Value, non_blocking: bool = False) -> Value:
    return full_like(op, x, src)


@aten("scalar_tensor", reference=lambda value, dtype, *_: reference.full((), value, dtype or _FLOAT))
def scalar_tensor(op: Op, value: Value, dtype: DType | None = None, *placement: object) -> Value:
    return cast(value, dtype or _FLOAT)


def _filled_with(name: str, value: int, align: Callable[..., Any] | None = None) -> None:
    @aten(name, align=align, reference=lambda size, dtype, *_: np.full(size, value, dtype or _FLOAT))
    def plain(op: Op, size: list[Size], dtype: DType | None = None, *placement: object) -> Value:
        return full(op, size, op.tensor(value), dtype or _FLOAT)

    @aten(f"new_{name}", align=align, reference=lambda x, size, dtype, *_: np.full(size, value, dtype or x.dtype))
    def new(op: Op, x: Value, size: list[Size], dtype: DType | None = None, *placement: object) -> Value:
        return new_full(op, x, size, op.tensor(value), dtype)

    @aten(f"{name}_like", align=align, reference=lambda x, dtype, *_: np.full_like(x, value, dtype))
    def like(op: Op, x: Value, dtype: DType | None = None, *placement: object) -> Value:
        return full_like(op, x, op.tensor(value), dtype)


_filled_with("zeros", 0)
_filled_with("ones", 1)
_filled_with("empty", 0, reference.any_values)


@aten("zero", reference=np.zeros_like)
def zero(op: Op, x: Value) -> Value:
    return full_like(op, x, op.tensor(0))


# Ranges


@aten("arange", reference=reference.arange)
def arange(op: Op, *bounds: Tensor, dtype: DType | None, layout: object, device: object, pin_memory: object) -> Tensor:
    if not 1 <= len(bounds) <= 3:
        raise Unsupported("it takes an end, with or without a start and a step, and then four options")
    is_whole = not any(bound.is_float for bound in bounds)
    dtype = dtype or (np.dtype(np.int64) if is_whole else _FLOAT)
    given = [*[0] * (len(bounds) == 1), *bounds, 1][:3]
    start, end, step = (op.tensor(it, np.int64 if is_whole else np.float64).reshape([]) for it in given)
    if is_whole:
        count = end - start if step.constant == 1 else -((start - end) // step)
    else:
        count = op.Ceil((end - start) / step).cast(np.int64)
    if dtype.kind in "iu":
        start, step = start.cast(np.int64), step.cast(np.int64)
    return (op.arange(op.maximum(count, 0), start.dtype) * step + start).cast(dtype)


def evenly_spaced(op: Op, start: Tensor, end: Tensor, steps: Size) -> Tensor:
    """In float64. Each half counts from its own end, so that both ends are exact."""
    start, end, i = start.cast(np.float64), end.cast(np.float64), op.arange(steps, np.float64)
    last = op.tensor(op.maximum(steps - 1, 1), np.float64)
    step = (end - start) / last
    return op.Where(i < last / 2, start + step * i, end - step * (last - i))


@aten("linspace", reference=reference.linspace)
def linspace(
    op: Op, start: Tensor, end: Tensor, steps: Size = 100, dtype: DType | None = None, *placement: object
) -> Value:
    if dtype is not None and dtype.kind in "iu":
        start, end = start.cast(dtype), end.cast(dtype)
    return cast(evenly_spaced(op, start, end, steps), dtype or _FLOAT)


@aten("logspace", reference=reference.logspace)
def logspace(
    op: Op,
    start: Tensor,
    end: Tensor,
    steps: Size = 100,
    base: float = 10.0,
    dtype: DType | None = None,
    *placement: object,
) -> Value:
    if dtype is not None and dtype.kind in "iu":
        start, end = start.cast(dtype), end.cast(dtype)
    return cast(base ** evenly_spaced(op, start, end, steps), dtype or _FLOAT)


# Ones at chosen places


@aten("eye", reference=lambda *sizes, dtype, **_: np.eye(*sizes, dtype=dtype or _FLOAT))
def eye(op: Op, n: Size, *m: Size, dtype: DType | None, layout: object, device: object, pin_memory: object) -> Value:
    return cast(op.Equal(op.arange(n)[:, None], op.arange(m[0] if m else n)), dtype or _FLOAT)


@aten("one_hot", reference=reference.one_hot)
def one_hot(op: Op, x: Tensor, num_classes: Size = -1) -> Tensor:
    x = x.cast(np.int64)
    return op.Equal(x[..., None], op.arange(x.max() + 1 if num_classes == -1 else num_classes)).cast(np.int64)


def _triangle_indices(name: str, upper: bool) -> None:
    @aten(name, reference=lambda rows, columns, offset, *_: np.stack(getattr(np, name)(rows, offset, columns)))
    def rule(op: Op, row: Size, col: Size, offset: Size = 0, dtype: DType | None = None, *placement: object) -> Tensor:
        first, columns = op.arange(row)[:, None] + offset, op.arange(col)
        inside = columns >= first if upper else columns <= first
        known = inside.constant
        return op.tensor(op.NonZero(inside) if known is None else np.argwhere(known).T, dtype or np.int64)


_triangle_indices("tril_indices", upper=False)
_triangle_indices("triu_indices", upper=True)


# Windows, as functions of a position that runs from -1 to 1


def _cosines(t: Tensor, *weights: float) -> Tensor:
    return sum((weight * t.op.Cos(t * (k * math.pi)) for k, weight in enumerate(weights[1:], 1)), t * 0 + weights[0])


def _kaiser(t: Tensor, beta: float = 12.0) -> Tensor:
    """The power series of the Bessel function I0, whose terms soon fall once k passes beta / 2."""

    def bessel(square: Any) -> Any:
        total = 1.0
        for k in range(int(abs(beta)) + 16, 0, -1):
            total = total * square / (4 * k * k) + 1
        return total

    return t.op.tensor(bessel((1 - t * t) * beta**2) / bessel(beta**2))


def _window(name: str, shape: Callable[..., Tensor]) -> None:
    @aten(f"{name}_window", reference=reference.window(name))
    def rule(
        op: Op, length: Size, *settings: float, dtype: DType | None, layout: object, device: object, pin_memory: object
    ) -> Tensor:
        periodic, *parameters = settings or [True]
        span = op.tensor(op.maximum(length - (not periodic), 1), np.float64)
        values = shape(op.arange(length, np.float64) * 2 / span - 1, *parameters)
        return op.Where(op.tensor(length) > 1, values, 1.0).cast(dtype or _FLOAT)


_window("hann", lambda t: _cosines(t, 0.5, 0.5))
_window("hamming", lambda t, alpha=0.54, beta=0.46: _cosines(t, alpha, beta))
_window("blackman", lambda t: _cosines(t, 0.42, 0.5, 0.08))
_window("bartlett", lambda t: 1 - abs(t))
_window("kaiser", _kaiser)
