"""Random numbers. They have PyTorch's distributions, but come from the runtime's own generator."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from rewriter import INT_TO_FLOAT, DType, Op, Size, Tensor, Unsupported, aten

Generator = str | None  # a file cannot hold one, so it is always None; this tells it from a number


def _drawn(op: Op, kind: str, sizes: Sequence[Size], dtype: DTypeLike) -> Tensor:
    """Standard "Uniform" or "Normal" numbers, in float64 if that is the type and else in float32."""
    if np.dtype(dtype).kind == "c":
        raise Unsupported("it does not draw complex numbers")
    wide = np.dtype(np.float64 if dtype == np.float64 else np.float32)
    if sizes and all(isinstance(size, int) for size in sizes):
        return op.several(1, f"Random{kind}", shape=list(sizes), dtype=wide)[0]
    return op.several(1, f"Random{kind}Like", op.full(sizes, 0, wide))[0]


def _unit(op: Op, sizes: Sequence[Size], dtype: DTypeLike) -> Tensor:
    """From 0 to 1, which rounding must not reach."""
    below_one = np.nextafter(*np.array([1, 0], dtype))
    return op.Min(_drawn(op, "Uniform", sizes, dtype).cast(dtype), op.tensor(np.asarray(below_one)))


def _normal(op: Op, sizes: Sequence[Size], dtype: DTypeLike) -> Tensor:
    return _drawn(op, "Normal", sizes, dtype).cast(dtype)


def _exponential(op: Op, sizes: Sequence[Size], dtype: DTypeLike) -> Tensor:
    """Neither 0 nor infinite, since Gumbel noise takes its logarithm."""
    return -op.Log(op.Clip(_drawn(op, "Uniform", sizes, dtype), 1e-30, 1 - 2**-24))


def _integers(op: Op, sizes: Sequence[Size], low: Size, high: Size, dtype: DTypeLike) -> Tensor:
    span = high - low
    wide = np.float32 if isinstance(span, int) and span <= 2**12 else np.float64
    return (op.Floor(_unit(op, sizes, wide) * op.tensor(span, wide)).cast(np.int64) + low).cast(dtype)


# New tensors


def _factories(name: str, draw: Callable[[Op, Sequence[Size], DTypeLike], Tensor]) -> None:
    @aten(name, random=True)
    def of_size(
        op: Op, size: list[Size], *_: Generator, dtype: DType | None, layout: object, device: object, pin_memory: object
    ) -> Tensor:
        return draw(op, size, np.float32 if dtype is None else dtype)

    @aten(f"{name}_like", random=True)
    def like(
        op: Op,
        x: Tensor,
        *_: Generator,
        dtype: DType | None,
        layout: object,
        device: object,
        pin_memory: object,
        memory_format: object,
    ) -> Tensor:
        return draw(op, x.sizes, x.dtype if dtype is None else dtype)


_factories("rand", _unit)
_factories("randn", _normal)


def _bounds(given: Sequence[Size | None]) -> tuple[Size, Size]:
    bounds: list[Size] = [0, *(it for it in given if it is not None)]
    if len(bounds) not in (2, 3):
        raise Unsupported("it takes an upper bound, and perhaps a lower one")
    return bounds[-2], bounds[-1]


@aten("randint", random=True)
def randint(
    op: Op, *given: list[Size] | None, dtype: DType | None, layout: object, device: object, pin_memory: object
) -> Tensor:
    *bounds, size = (it for it in given if it is not None)
    return _integers(op, size, *_bounds([bound for (bound,) in bounds]), np.int64 if dtype is None else dtype)


@aten("randint_like", random=True)
def randint_like(
    op: Op,
    x: Tensor,
    *bounds: Size | None,
    dtype: DType | None,
    layout: object,
    device: object,
    pin_memory: object,
    memory_format: object,
) -> Tensor:
    return _integers(op, x.sizes, *_bounds(bounds), x.dtype if dtype is None else dtype)


@aten("randperm", random=True)
def randperm(
    op: Op, n: Size, *_: Generator, dtype: DType | None, layout: object, device: object, pin_memory: object
) -> Tensor:
    return op.several(2, "TopK", _drawn(op, "Uniform", [n], np.float32), [n])[1].cast(
        np.int64 if dtype is None else dtype
    )


@aten("normal", promote=INT_TO_FLOAT, random=True)
def normal(op: Op, mean: Tensor, std: Tensor, generator: Generator = None) -> Tensor:
    return mean + std * _normal(op, op.broadcast_sizes(mean.sizes, std.sizes), mean.dtype)


@aten("normal", random=True)
def normal_of_size(
    op: Op, mean: float, std: float, size: list[Size], generator: Generator, dtype: DType | None, *options: object
) -> Tensor:
    return mean + std * _normal(op, size, np.float32 if dtype is None else dtype)


@aten("bernoulli", random=True)
def bernoulli(op: Op, x: Tensor, p: Tensor | None = None, generator: Generator = None) -> Tensor:
    chance = x if p is None else p
    return (_unit(op, x.sizes, np.float32) < chance.cast(np.float32)).cast(x.dtype)


@aten("multinomial", random=True, limits="with replacement, a static number of samples")
def multinomial(op: Op, x: Tensor, num_samples: Size, replacement: bool = False, generator: Generator = None) -> Tensor:
    weights = x.cast(np.float32)
    if replacement:
        logits = op.Log(weights).unsqueeze(*range(2 - x.rank))
        return op.Multinomial(logits, sample_size=num_samples, dtype=np.dtype(np.int64)).squeeze(*range(2 - x.rank))
    # Each class rings after an exponential wait, at the rate of its weight. The first to ring are the sample.
    return op.several(2, "TopK", weights / _exponential(op, x.sizes, np.float32), [num_samples], axis=-1)[1]


# Fillings, which take only the shape and type of `x`


@aten("uniform", random=True)
def uniform(op: Op, x: Tensor, low: float = 0, high: float = 1, generator: Generator = None) -> Tensor:
    return low + (high - low) * _unit(op, x.sizes, x.dtype)


@aten("normal_", "normal", "normal_functional", random=True)
def fill_normal(op: Op, x: Tensor, mean: float = 0, std: float = 1, generator: Generator = None) -> Tensor:
    return mean + std * _normal(op, x.sizes, x.dtype)


@aten("log_normal", random=True)
def log_normal(op: Op, x: Tensor, mean: float = 1, std: float = 2, generator: Generator = None) -> Tensor:
    return op.Exp(fill_normal(op, x, mean, std))


@aten("exponential", random=True)
def exponential(op: Op, x: Tensor, lambd: float = 1, generator: Generator = None) -> Tensor:
    return (_exponential(op, x.sizes, x.dtype) / lambd).cast(x.dtype)


@aten("geometric", random=True)
def geometric(op: Op, x: Tensor, p: float, generator: Generator = None) -> Tensor:
    return op.Ceil(_exponential(op, x.sizes, x.dtype) / -math.log1p(-p)).cast(x.dtype)


@aten("cauchy", random=True)
def cauchy(op: Op, x: Tensor, median: float = 0, sigma: float = 1, generator: Generator = None) -> Tensor:
    angle = (_drawn(op, "Uniform", x.sizes, x.dtype) - 0.5) * math.pi
    return (median + sigma * op.Sin(angle) / op.Cos(angle)).cast(x.dtype)


@aten("random", random=True, limits="an upper bound must be given")
def fill_integers(op: Op, x: Tensor, *bounds: Size | None) -> Tensor:
    if len(bounds) == 3 and bounds[1] is None:
        raise Unsupported("it needs an upper bound")
    return _integers(op, x.sizes, *_bounds(bounds), x.dtype)
