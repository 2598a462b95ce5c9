"""Arithmetic without effect. Constants are compared exactly: `x + 1e-12` stays, and so does `x + 0.0` for its -0."""

import math

import numpy as np

from rewriter import Op, Producer, Tensor, node

_NEUTRAL = {"Add": 0, "And": 1, "Div": 1, "Max": -math.inf, "Min": math.inf, "Mul": 1, "Or": 0, "Pow": 1, "Sub": 0}
_BROADCASTING = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Sub Where"


def _is_all(x: Tensor, wanted: float) -> bool:
    array = x.small_constant
    return array is not None and array.dtype.kind in "biuf" and bool((array == wanted).all())


@node(*_NEUTRAL, scope="optimize")
def neutral_operand(op: Op, it: Producer) -> Tensor | None:
    for x, other in it.orders:
        if _is_all(other, _NEUTRAL[it.op_type]) and (other.shape == () or x.shape == it.output.shape):
            is_float_zero = it.op_type in ("Add", "Sub") and other.dtype.kind == "f"
            if not is_float_zero or (np.signbit(np.asarray(other.constant)) == (it.op_type == "Add")).all():
                return x
    return None


@node("Not", scope="optimize")
def not_not(op: Op, it: Producer) -> Tensor | None:
    return inner[0] if (inner := it[0].made_by("Not")) else None


@node("Relu", scope="optimize")
def relu_twice(op: Op, it: Producer) -> Tensor | None:
    return it[0] if it[0].made_by("Relu") else None


@node("Where", scope="optimize")
def plainer_condition(op: Op, it: Producer) -> Tensor | None:
    condition, yes, no = it[0], it[1], it[2]
    for truth, chosen in ((True, yes), (False, no)):
        if _is_all(condition, truth) and chosen.shape == it.output.shape:
            return chosen
    return op.Where(inner[0], no, yes) if (inner := condition.only_from("Not")) else None


def _is_widening(cast: Producer) -> bool:
    before, after = cast[0].dtype, cast.output.dtype
    if before.isbuiltin != 1 or after.isbuiltin != 1 or after.kind not in "iuf":
        return False
    return before.kind in ("b", after.kind) and np.can_cast(before, after)


@node("Cast", "CastLike", scope="optimize")
def one_cast(op: Op, it: Producer) -> Tensor | None:
    x, dtype = it[0], it.output.dtype
    if x.dtype == dtype:
        return x
    if dtype.isbuiltin != 1 or dtype.kind not in "biuf":
        return None
    if (inner := x.made_by("Cast")) and _is_widening(inner):
        if inner[0].dtype == dtype:
            return inner[0]
        if not x.is_shared:
            return op.Cast(inner[0], to=dtype)
    return op.Cast(x, to=dtype) if it.op_type == "CastLike" else None


@node(*_BROADCASTING.split(), scope="optimize")
def broadcast_by_itself(op: Op, it: Producer) -> Tensor | None:
    """An Expand is needless where another operand has each size that it adds."""
    inputs = [it[position] for position in range(len(it.inputs))]
    for position, x in enumerate(inputs):
        if inner := x.made_by("Expand"):
            fewer = [*inputs[:position], inner[0], *inputs[position + 1 :]]
            shapes = [operand.shape[::-1] for operand in fewer]
            sizes = enumerate(x.shape[::-1])
            if all(any(shape[axis : axis + 1] == (size,) for shape in shapes) for axis, size in sizes):
                return it.again(*fewer)
    return None
