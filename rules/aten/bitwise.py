"""Logical and bitwise operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter import SAME_TYPE, Op, Tensor, aten

from ..kernels.parts import Value, is_nonzero
from ..standard.bits import shifted_left, shifted_right


def _connective(word: str, logical: Callable[..., Any], bitwise: Callable[..., Any]) -> None:
    @aten(f"logical_{word}", reference=logical)
    def on_truths(op: Op, x: Value, other: Value) -> Tensor:
        return op.several(1, word.title(), is_nonzero(x), is_nonzero(other))[0]

    @aten(f"bitwise_{word}", f"__{word}__", promote=SAME_TYPE, reference=bitwise)
    def on_bits(op: Op, x: Tensor, other: Tensor) -> Tensor:
        return on_truths(op, x, other) if x.dtype == bool else op.several(1, f"Bitwise{word.title()}", x, other)[0]


_connective("and", np.logical_and, np.bitwise_and)
_connective("or", np.logical_or, np.bitwise_or)
_connective("xor", np.logical_xor, np.bitwise_xor)


@aten("logical_not", "__not__", reference=np.logical_not)
def logical_not(op: Op, x: Value) -> Tensor:
    return ~is_nonzero(x)


@aten("bitwise_not", "__invert__", reference=np.invert)
def bitwise_not(op: Op, x: Tensor) -> Tensor:
    return ~x if x.dtype == bool else op.BitwiseNot(x)


@aten("bitwise_left_shift", "__lshift__", promote=SAME_TYPE, reference=np.left_shift)
def left_shift(op: Op, x: Tensor, other: Tensor) -> Tensor:
    return shifted_left(op, x, other)


@aten("bitwise_right_shift", "__rshift__", promote=SAME_TYPE, reference=np.right_shift)
def right_shift(op: Op, x: Tensor, other: Tensor) -> Tensor:
    return shifted_right(op, x, other)
