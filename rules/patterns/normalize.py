"""`x / norm(x)` and `F.normalize` over the last axis. On other axes the unfused form is the faster one."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rewriter import Op, Size, Tensor, Unsupported, pattern

_LARGEST_EPS = 1e-10  # above this, the floor under the norm is part of what the model means
_SAFE_ELEMENT = 1e-10  # a vector with one so large is longer than any `eps`, and its square does not vanish


def _forms(norm: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """`axes` and `min` are inputs or attributes, by opset. Each step after the norm may be missing."""

    def form(axes_input: bool, floor: str, expands: bool) -> Callable[..., Any]:
        def match(op: Any, x: Any, axes: Any, min: Any, shape: Any, power: Any, root: Any) -> Any:
            divisor = norm(op, x, [axes] * axes_input, power, root)
            if floor:
                divisor = op.Clip(divisor) if floor == "attribute" else getattr(op, floor)(divisor, min)
            return op.Div(x, op.Expand(divisor, shape) if expands else divisor)

        return match

    return itertools.starmap(form, itertools.product((False, True), ("", "attribute", "Clip", "Max"), (False, True)))


def normalize(
    p: int | None,
    op: Op,
    x: Tensor,
    axes: list[int],
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
    min: float = 0,
    max: float = math.inf,
    shape: list[Size] | None = None,
    power: float = 1,
    root: float = 1,
) -> Tensor:
    order = p or power
    if order not in (1, 2) or power * root != 1 or not keepdims or [x.axis(axis) for axis in axes] != [x.rank - 1]:
        raise Unsupported("it is not the L1 or L2 norm over the last axis")
    if (
        not 0 <= min <= _LARGEST_EPS
        or max < 3e38
        or op.broadcast_sizes(shape or [], x.sizes) != x.sizes
        or not x.is_float
    ):
        raise Unsupported("its divisor is more than the norm")
    if x.range.least < _SAFE_ELEMENT:
        if not op.fuses("normalize"):
            raise Unsupported("a vector near zero may arrive, on which LpNormalization differs")
        if min:
            op.note(f"as --fuse allows, a vector shorter than {min:.0e} gets unit length, where it was left shorter")
        else:
            op.note("as --fuse allows, a zero vector gives 0, where x / norm(x) gives NaN")
    return op.LpNormalization(x, axis=-1, p=int(order))


_LIMITS = (
    "dividing by an L1 or L2 norm over the last axis becomes LpNormalization, where no vector near zero can arrive. "
    "`--fuse normalize` asks for it anywhere: a zero vector then gives 0 where `x / norm` gives NaN, and a vector "
    "shorter than `eps` gets unit length where `F.normalize` leaves it shorter"
)
_NORMS: list[tuple[int | None, Callable[..., Any]]] = [
    (1, lambda op, x, axes, power, root: op.ReduceL1(x, *axes)),
    (2, lambda op, x, axes, power, root: op.ReduceL2(x, *axes)),
    (None, lambda op, x, axes, power, root: op.Pow(op.ReduceSum(op.Pow(op.Abs(x), power), *axes), root)),
]
for p, norm in _NORMS:
    options: Any = {"scope": "rewrites" if p else "optimize", "emits": "LpNormalization", "limits": _LIMITS}
    pattern(*_forms(norm), name="normalize", **options)(partial(normalize, p))
