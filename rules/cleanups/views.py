"""Copies, reshapes and transposes: those without effect go, and chains of them become one."""

from collections.abc import Sequence

from rewriter import Op, Producer, Tensor, node

_VIEWS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
_UNARY = "Abs Cast Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Log Neg Relu Sigmoid Softplus Sqrt Tanh"


@node("Identity", scope="optimize")
def no_copy(op: Op, it: Producer) -> Tensor:
    return it[0]


@node("Dropout", scope="optimize")
def not_training(op: Op, it: Producer) -> Tensor | None:
    return None if it.has(2) and it[2].number != 0 else it[0]


@node(*_VIEWS, "Expand", "Slice", "Split", "Tile", scope="optimize")
def same_shape(op: Op, it: Producer) -> Tensor | None:
    has_steps = it.op_type == "Slice" and it.has(4) and set(it.ints(4) or [0]) != {1}
    return it[0] if it[0].shape == it.output.shape and not has_steps and not _was_just_rounded(it[0]) else None


def _was_just_rounded(x: Tensor) -> bool:
    """ONNX Runtime's optimiser drops one of two roundings that follow each other directly."""
    return x.matches(("DequantizeLinear", ("QuantizeLinear",))) is not None


def _order(transpose: Producer) -> list[int]:
    return transpose.attributes.get("perm") or list(range(transpose[0].rank))[::-1]


def _is_view(it: Producer) -> bool:
    """Whether the elements stay in their order, as they also do where a Transpose moves only axes of size 1."""
    if it.op_type != "Transpose":
        return True
    longer = [axis for axis in _order(it) if it[0].shape[axis] != 1]
    return longer == sorted(longer)


def _added_axes(short: Sequence[object], long: Sequence[object]) -> list[int] | None:
    """Where `long` has an axis of size 1 that `short` lacks, if that is all that differs."""
    added: list[int] = []
    for axis, size in enumerate(long):
        if short[axis - len(added) : axis - len(added) + 1] != (size,):
            added.append(axis)
    return added if len(long) - len(added) == len(short) and all(long[axis] == 1 for axis in added) else None


@node(*_VIEWS, "Transpose", scope="optimize")
def one_view(op: Op, it: Producer) -> Tensor | None:
    inner = it[0].made_by(*_VIEWS, "Transpose")
    if not inner or not _is_view(it) or not _is_view(inner):
        return None
    x, shape = inner[0], it.output.shape
    if x.shape == shape:
        return x
    if it[0].is_shared:
        return None
    if axes := _added_axes(x.shape, shape):
        return op.Unsqueeze(x, axes)
    if axes := _added_axes(shape, x.shape):
        return op.Squeeze(x, axes)
    if (sizes := x.constant_sizes_for(shape)) is not None:
        return op.Reshape(x, sizes)
    return it.again(x) if it.attributes.get("allowzero") else None


@node("Reshape", "Squeeze", "Unsqueeze", scope="optimize")
def kept_axes(op: Op, it: Producer) -> Tensor | None:
    """A reduction drops or keeps its axes by itself."""
    inner = it[0].only_from(*_REDUCTIONS.split())
    if not inner or not inner[0].rank or not (listed := inner.ints(1)):
        return None
    x, axes = inner[0], set(map(inner[0].axis, listed))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    dropped = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if it.output.shape not in (kept, dropped):
        return None
    return x.reduce(inner.op_type, list(axes), keepdim=it.output.shape == kept)


@node("Unsqueeze", scope="optimize")
def gathered_with_its_axis(op: Op, it: Producer) -> Tensor | None:
    inner = it[0].only_from("Gather")
    if not inner or inner[1].shape != () or (index := inner.ints(1)) is None:
        return None
    axis = inner[0].axis(inner.attributes.get("axis", 0))
    return inner[0].take(axis, index) if list(map(it.output.axis, it.ints(1) or ())) == [axis] else None


@node("Transpose", scope="optimize")
def one_transpose(op: Op, it: Producer) -> Tensor | None:
    x, order = it[0], _order(it)
    if order == sorted(order):
        return x
    between = x.only_from(*_UNARY.split())
    inner = between[0].only_from("Transpose") if between else x.made_by("Transpose")
    if not inner:
        return None
    x, order = inner[0], [_order(inner)[axis] for axis in order]
    if order != sorted(order):
        x = op.Transpose(x, perm=order)
    return between.again(x) if between else x
