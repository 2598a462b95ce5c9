"""Nodes that only move elements: those without effect go, and chains of them become one."""

from ...authoring.empty_axes import as_constant, hidden_from_fusion
from ...graph.nodes import Node, Shape, Value
from ...shapes.propagation import elements
from .editor import Editor, simplifies
from .matching import axes_of, has, ints, made_by, may_draw, number, operand, operator_of

_MOST_PARTS = 64  # of a Concat that is merged into the next, or a long chain would take quadratic time
_VIEWS = "Flatten Reshape Squeeze Unsqueeze"
_REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
_UNARY = "Abs Cast Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Log Neg Relu Sigmoid Softplus Sqrt Tanh"


@simplifies("Identity")
def copy(editor: Editor, node: Node) -> Value:
    return operand(node)


@simplifies("Dropout")
def not_training(editor: Editor, node: Node) -> Value | None:
    return None if may_draw(node) else operand(node)


@simplifies(f"{_VIEWS} Expand Slice Split Tile")
def same_shape(editor: Editor, node: Node) -> Value | None:
    x = operand(node)
    if node.op_type == "Slice" and has(node, 4) and set(ints(node, 4) or [0]) != {1}:
        return None
    if _was_just_rounded(x):
        return None
    return x if x.shape is not None and x.shape == node.outputs[0].shape else None


def _was_just_rounded(x: Value) -> bool:
    """ONNX Runtime's optimiser drops one of two roundings that follow each other directly."""
    dequantize = made_by(x, "DequantizeLinear")
    return dequantize is not None and made_by(operand(dequantize), "QuantizeLinear") is not None


@simplifies("Pad")
def no_padding(editor: Editor, node: Node) -> Value | None:
    return operand(node) if set(ints(node, 1, "pads") or [1]) == {0} else None


# Views


def _order(node: Node) -> list[int] | None:
    shape = operand(node).shape
    return node.attributes.get("perm") or (None if shape is None else list(range(len(shape)))[::-1])


def _is_view(node: Node) -> bool:
    """Whether the elements stay in their order, as they also do where a Transpose moves only axes of size 1."""
    if operator_of(node) != "Transpose":
        return operator_of(node) in _VIEWS.split()
    shape, order = operand(node).shape, _order(node)
    longer = [axis for axis in order if shape[axis] != 1] if shape and order else [1, 0]
    return longer == sorted(longer)


def _added_axes(short: Shape, long: Shape) -> list[int] | None:
    """Where `long` has an axis of size 1 that `short` lacks, if that is all that differs."""
    added: list[int] = []
    for axis, size in enumerate(long):
        if short[axis - len(added) : axis - len(added) + 1] != (size,):
            added.append(axis)
    return added if len(long) - len(added) == len(short) and all(long[axis] == 1 for axis in added) else None


@simplifies(f"{_VIEWS} Transpose")
def one_view(editor: Editor, node: Node) -> Value | None:
    inner, shape = operand(node).producer, node.outputs[0].shape
    if not inner or not _is_view(node) or not _is_view(inner) or shape is None:
        return None
    x = operand(inner)
    if x.shape == shape:
        return x
    if editor.readers[operand(node)] > 1:
        return None
    if x.shape is not None and (axes := _added_axes(x.shape, shape)):
        return editor.emit("Unsqueeze", x, axes)
    if x.shape is not None and (axes := _added_axes(shape, x.shape)):
        return editor.emit("Squeeze", x, axes)
    if (sizes := as_constant(shape, x.shape or ())) is not None:
        return editor.emit("Reshape", x, sizes)
    return editor.emit("Reshape", x, operand(node, 1), allowzero=1) if node.attributes.get("allowzero") else None


@simplifies("Reshape")
def constant_sizes(editor: Editor, node: Node) -> Value | None:
    x, given, shape = operand(node), operand(node, 1), node.outputs[0].shape
    if given.is_constant or (found := elements(given)) is None or shape is None:
        return None
    # The result's shape may know what a -1 stands for, and the sizes what is left of a 0.
    sizes = as_constant(shape, x.shape or ()) or as_constant(found.tolist(), x.shape or ())
    return None if sizes is None else editor.emit("Reshape", x, sizes)


@simplifies("Reshape")
def sizes_as_they_are(editor: Editor, node: Node) -> Value | None:
    x, given = operand(node), operand(node, 1)
    hidden = given if node.attributes.get("allowzero") else hidden_from_fusion(editor.emitter, given, x)
    return None if hidden is given else editor.emit("Reshape", x, hidden)


@simplifies("Reshape Squeeze Unsqueeze")
def kept_axes(editor: Editor, node: Node) -> Value | None:
    """A reduction drops or keeps its axes by itself."""
    inner = editor.only_for(operand(node), *_REDUCTIONS.split())
    shape = inner and operand(inner).shape
    if not inner or not shape or not (axes := axes_of(inner, len(shape))):
        return None
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    dropped = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    if node.outputs[0].shape not in (kept, dropped):
        return None
    return editor.emit(inner.op_type, operand(inner), axes, keepdims=int(node.outputs[0].shape == kept))


@simplifies("Unsqueeze")
def gathered_with_its_axis(editor: Editor, node: Node) -> Value | None:
    inner, rank = editor.only_for(operand(node), "Gather"), len(node.outputs[0].shape or ())
    if not inner or not rank or operand(inner, 1).shape != () or (index := ints(inner, 1)) is None:
        return None
    axis = inner.attributes.get("axis", 0) % rank
    return editor.emit("Gather", operand(inner), index, axis=axis) if axes_of(node, rank) == [axis] else None


# Transposes


@simplifies("Transpose")
def one_transpose(editor: Editor, node: Node) -> Value | None:
    x, order = operand(node), _order(node)
    if not order or order == sorted(order):
        return x if order else None
    between = editor.only_for(x, *_UNARY.split())
    inner = editor.only_for(operand(between), "Transpose") if between else made_by(x, "Transpose")
    if not inner or not (first := _order(inner)):
        return None
    x, order = operand(inner), [first[axis] for axis in order]
    x = x if order == sorted(order) else editor.emit("Transpose", x, perm=order)
    return editor.emit(between.op_type, x, **between.attributes) if between else x


# Slices, splits and joins


def _ranges(node: Node) -> dict[int, tuple[int, int, int]] | None:
    """A Slice's start, end and step by axis, if they are constants."""
    rank, starts, ends = len(operand(node).shape or ()), ints(node, 1, "starts"), ints(node, 2, "ends")
    if not rank or starts is None or ends is None:
        return None
    axes = ints(node, 3, "axes") if has(node, 3) or "axes" in node.attributes else list(range(len(starts)))
    steps = ints(node, 4) if has(node, 4) else [1] * len(starts)
    return None if axes is None or steps is None else {a % rank: it for a, it in zip(axes, zip(starts, ends, steps))}


@simplifies("Slice")
def one_slice(editor: Editor, node: Node) -> Value | None:
    inner = editor.only_for(operand(node), "Slice")
    if not inner or not (first := _ranges(inner)) or not (second := _ranges(node)) or first.keys() & second.keys():
        return None
    ranges = dict(sorted({**first, **second}.items()))
    starts, ends, steps = map(list, zip(*ranges.values()))
    return editor.emit("Slice", operand(inner), starts, ends, list(ranges), None if set(steps) == {1} else steps)


def _axis(node: Node) -> int | None:
    rank = len(operand(node).shape or ())
    return node.attributes.get("axis", 0) % rank if rank else None


@simplifies("Concat")
def fewer_parts(editor: Editor, node: Node) -> Value | None:
    given, axis = list(filter(None, node.inputs)), _axis(node)
    if axis is None:
        return given[0] if len(given) == 1 else None
    split = given[0].producer
    if split and operator_of(split) == "Split" and split.outputs == given and _axis(split) == axis:
        return operand(split)
    parts: list[Value] = []
    for part in given:
        inner = editor.only_for(part, "Concat")
        if inner and _axis(inner) == axis and len(inner.inputs) < _MOST_PARTS:
            parts += filter(None, inner.inputs)
        elif not part.shape or part.shape[axis] != 0:
            parts.append(part)
    if len(parts) == 1:
        return parts[0]
    return editor.emit("Concat", *parts, axis=axis) if parts and parts != given else None


@simplifies("Split")
def parts_again(editor: Editor, node: Node) -> list[Value] | None:
    inner, axis = made_by(operand(node), "Concat"), _axis(node)
    if not inner or axis is None or _axis(inner) != axis:
        return None
    parts = list(filter(None, inner.inputs))
    before, after = ([it.shape and it.shape[axis] for it in values] for values in (parts, node.outputs))
    return parts if before == after and None not in before else None


@simplifies("SequenceAt")
def item(editor: Editor, node: Node) -> Value | None:
    inner, index = made_by(operand(node), "SequenceConstruct"), number(operand(node, 1))
    return inner.inputs[int(index)] if inner and index is not None and abs(index + 0.5) < len(inner.inputs) else None
