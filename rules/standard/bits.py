"""Bitwise operators as integer arithmetic, for opsets below 18 and for runtimes that lack them.

Everything is computed in int64, whose overflow wraps, and cast back.
"""

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

_SIGN = -(2**63)


def _wide(x: Tensor) -> Tensor:
    if x.dtype.kind not in "iu":
        raise Unsupported(f"it takes integers, not {x.dtype.name}")
    return x.cast(np.int64)


def _is_low_mask(x: Tensor) -> bool:
    known = x.constant
    return known is not None and not known.ndim and 0 <= (n := int(known)) < 2**62 and not n & (n + 1)


def _common_bits(op: Op, a: Tensor, b: Tensor) -> Tensor:
    width, (a, b) = 8 * a.dtype.itemsize, sorted(map(_wide, (a, b)), key=_is_low_mask)
    if _is_low_mask(b):
        return a % (b + 1)
    weights = 2 ** np.arange(min(width, 63))

    def bits(x: Tensor) -> Tensor:
        return op.Div(op.Where(x < 0, x - _SIGN, x).unsqueeze(-1), weights) % 2

    # ONNX Runtime's ReduceSum rounds above 2**53, and its MatMul does not.
    low = ((bits(a) * bits(b)) @ weights[:, None]).squeeze(-1)
    return op.Where((a < 0) & (b < 0), low + _SIGN, low) if width == 64 else low


@node("BitwiseAnd")
def bitwise_and(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return _common_bits(op, a, b).cast(a.dtype)


@node("BitwiseOr")
def bitwise_or(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return (_wide(a) + _wide(b) - _common_bits(op, a, b)).cast(a.dtype)


@node("BitwiseXor")
def bitwise_xor(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return (_wide(a) + _wide(b) - 2 * _common_bits(op, a, b)).cast(a.dtype)


@node("BitwiseNot")
def bitwise_not(op: Op, x: Tensor) -> Tensor:
    return (-1 - _wide(x)).cast(x.dtype)


def _looked_up(op: Op, table: list[int], places: Tensor) -> Tensor:
    """The last entry also stands for shifts that are negative or too long."""
    places, last = _wide(places), len(table) - 1
    wrapped = np.array([entry % 2**64 for entry in table], np.uint64).view(np.int64)
    return op.tensor(wrapped).take(0, op.Where((places < 0) | (places > last), last, places))


def shifted_left(op: Op, x: Tensor, places: Tensor) -> Tensor:
    return (_wide(x) * _looked_up(op, [2**n for n in range(65)], places)).cast(x.dtype)


def shifted_right(op: Op, x: Tensor, places: Tensor) -> Tensor:
    wide = _wide(x)
    # The lower 63 bits are never negative, so Div floors them. The top bit has a table of its own.
    lower = op.Div(op.Where(wide < 0, wide - _SIGN, wide), _looked_up(op, [2**n for n in range(64)], places))
    top = _SIGN if x.dtype.kind == "i" else -_SIGN
    return (lower + op.Where(wide < 0, _looked_up(op, [top >> n for n in range(65)], places), 0)).cast(x.dtype)


@node("BitShift")
def bit_shift(op: Op, x: Tensor, places: Tensor, *, direction: str) -> Tensor:
    return (shifted_left if direction == "LEFT" else shifted_right)(op, x, places)
