"""What the forms of a Conv share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported

from ..standard.convolution import Convolution


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def of_a_layer(form: Callable[..., Tensor], *how: Any) -> Callable[..., Tensor]:
    """A rule for `form(op, convolution, *how)`. It takes a Conv of float32 whose weights and pads are constants."""

    def rule(op: Op, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        it = Convolution.of(*inputs, **attributes)  # type: ignore[arg-type]
        require(it.x.dtype == np.float32 and it.weight.is_constant)
        require(all(isinstance(pad, int) for pad in (*it.before, *it.after)))
        return form(op, it, *how)

    return rule


def channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1)


def channels_first(y: Tensor, bias: Tensor | None) -> Tensor:
    """The bias is added while the channels are still last."""
    return (y if bias is None else y + bias).movedim(-1, 1)


def outer_sum(vectors: list[Tensor]) -> Tensor:
    """With an axis for each vector."""
    rank = len(vectors)
    spread = (vector.unsqueeze(*(it for it in range(rank) if it != axis)) for axis, vector in enumerate(vectors))
    return functools.reduce(Tensor.__add__, spread)
