"""The shapes that ONNX's inference loses on dynamic sizes, or gets wrong: one function for each operator."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..graph.nodes import Dim, Value
from .propagation import LONGEST, Inferred, follow_elements

_TO_THE_END = 2**31 - 1


def _reshape(node: Inferred) -> None:
    dims, shape = node.ints(1), node.shape
    if dims is None:
        return
    if not node.attributes.get("allowzero"):
        copied = dict(enumerate(shape or ()))  # a 0 stands for the input's size on that axis
        dims = [copied.get(axis) if dim == 0 else dim for axis, dim in enumerate(dims)]
    if -1 in dims:
        rest = [dim for dim in dims if dim != -1]
        left = None
        if shape is not None and None not in rest:
            left = node.symbols.quotient(node.symbols.product(shape), node.symbols.product(rest))
        dims[dims.index(-1)] = left
    node.improve(dims)


def _flatten(node: Inferred) -> None:
    if (shape := node.shape) is not None:
        axis = node.attributes.get("axis", 1)
        node.improve([node.symbols.product(shape[:axis]), node.symbols.product(shape[axis:])])


def _expand(node: Inferred) -> None:
    dims, shape = node.ints(1), node.shape
    if dims is not None and shape is not None:
        rank = max(len(dims), len(shape))
        pairs = zip([1] * (rank - len(shape)) + shape, [1] * (rank - len(dims)) + dims)
        node.improve([_expanded(size, wanted) for size, wanted in pairs])


def _expanded(size: Dim, wanted: Dim | None) -> Dim | None:
    if size == 1:
        return wanted
    if wanted in (1, size) or isinstance(size, int):
        return size
    return wanted if isinstance(wanted, int) else None  # of two dynamic sizes, either may be 1


def _broadcast(node: Inferred) -> None:
    shapes = [value.shape for value in node.inputs if value and value.shape is not None]
    result = node.outputs[0].shape
    matrix_axes = 2 if node.schema.name == "MatMul" else 0  # which do not broadcast
    if len(shapes) < len(node.inputs) or not result or len(set(shapes)) < 2 or min(map(len, shapes)) < matrix_axes:
        return
    aligned = [(1,) * (len(result) - len(shape)) + shape[: len(shape) - matrix_axes] for shape in shapes]
    node.improve([*map(node.symbols.broadcast, zip(*aligned)), *[None] * matrix_axes])


def _given_shape(position: int) -> Callable[[Inferred], None]:
    def sharpen(node: Inferred) -> None:
        stretches = node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        if (dims := node.ints(position)) and stretches and "axes" not in node.attributes:
            node.improve(dims)

    return sharpen


def _range(node: Inferred) -> None:
    limit = node.ints(1)
    if limit and node.ints(0) == [0] and node.ints(2) == [1] and node.symbols.is_natural(limit[0]):
        node.improve(limit)


def _concat(node: Inferred) -> None:
    shapes = [value.shape for value in node.inputs if value and value.shape]
    if len(shapes) == len(node.inputs):
        axis = node.attributes.get("axis", 1)
        total: Dim | None = 0
        for shape in shapes:
            total = node.symbols.apply("Add", total, shape[axis])
        dims: list[Dim | None] = list(shapes[0])
        dims[axis] = total
        node.improve(dims)


def _slice(node: Inferred) -> None:
    starts, ends, shape = node.ints(1, "starts"), node.ints(2, "ends"), node.shape
    if starts is None or ends is None or shape is None:
        return
    axes = node.ints(3, "axes") if node.given(3) or "axes" in node.attributes else list(range(len(starts)))
    steps = node.ints(4) if node.given(4) else [1] * len(starts)
    if axes is None or steps is None or not all(isinstance(axis, int) for axis in axes):
        return
    dims: list[Dim | None] = list(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps):
        reaches_the_end = end == shape[axis] or (isinstance(end, int) and end >= _TO_THE_END)
        if start == 0 and step == 1 and reaches_the_end:
            continue
        if None in (start, end, step):
            dims[axis] = None
        elif start == end and (node.symbols.is_natural(step) or node.symbols.is_natural(start)):
            dims[axis] = 0  # backwards, bounds far below 0 clamp to the first element and to the place before it
        else:
            dims[axis] = node.symbols.derived("Slice", shape[axis], start, end, step)
    node.improve(dims)


def _pad(node: Inferred) -> None:
    pads, shape = node.ints(1, "pads"), node.shape
    if shape is not None and not node.given(3):
        pads = pads or [None] * 2 * len(shape)
        add = node.symbols.apply
        node.improve([add("Add", dim, add("Add", a, b)) for dim, a, b in zip(shape, pads, pads[len(shape) :])])


def _tile(node: Inferred) -> None:
    if (repeats := node.ints(1)) and (shape := node.shape):
        node.improve([node.symbols.apply("Mul", dim, times) for dim, times in zip(shape, repeats)])


def _with_one_new_size(node: Inferred, axis: int, size: Dim | None) -> None:
    if node.shape:
        dims: list[Dim | None] = list(node.shape)
        dims[axis] = size
        for output in range(len(node.outputs)):
            node.improve(dims, output)


def _split(node: Inferred) -> None:
    _with_one_new_size(node, node.attributes.get("axis", 0), None)


def _top_k(node: Inferred) -> None:
    k = node.ints(1)
    _with_one_new_size(node, node.attributes.get("axis", -1), k[0] if k else None)


def pooled_size(size: int, kernel: int, stride: int, before: int, after: int, dilation: int, ceil: bool) -> int:
    """A window that would start past the input is dropped, which ONNX's inference ignores below opset 22."""
    room = size + before + after - dilation * (kernel - 1) - 1
    if not ceil:
        return room // stride + 1
    return min((room + stride - 1) // stride, (size + before - 1) // stride) + 1


def _window(node: Inferred) -> None:
    """Pools and convolutions."""
    shape, inferred, get = node.shape, node.outputs[0].shape, node.attributes.get
    kernel = get("kernel_shape")
    if kernel is None and node.given(1) and (weight := node.inputs[1]) and weight.count:
        kernel = (weight.shape or ())[2:]
    if shape is None or inferred is None or kernel is None or get("auto_pad", "NOTSET") != "NOTSET":
        return
    n = len(kernel)
    pads, ceil = get("pads", [0] * 2 * n), bool(get("ceil_mode"))
    axes = zip(shape[2:], kernel, get("strides", [1] * n), pads, pads[n:], get("dilations", [1] * n))
    dims = list(inferred[:2])
    for size, width, stride, before, after, dilation in axes:
        growth = before + after - dilation * (width - 1)  # of the size, at a stride of 1
        if isinstance(size, int) and not ceil and size + growth <= 0:
            dims.append(inferred[len(dims)])  # no window fits; ONNX and its runtime round towards one
        elif isinstance(size, int):
            dims.append(pooled_size(size, width, stride, before, after, dilation, ceil))
        elif stride == 1 and growth == 0:
            dims.append(size)
        else:
            # With `ceil_mode`, the padding in front decides whether the last window is dropped.
            dims.append(node.symbols.derived("window", size, growth, stride, before if ceil else None))
    if len(dims) == len(shape):
        for output in node.outputs:
            output.shape = tuple(dims)


def _convolved(node: Inferred) -> None:
    if (shape := node.shape) and node.outputs[0].shape is None:  # the kernel's own size is dynamic
        node.improve([shape[0], *[None] * (len(shape) - 1)])
    elif node.schema.name == "Conv":
        _window(node)


def _attention(node: Inferred) -> None:
    """ONNX counts a dynamic size as 0: the width of the values, and the number of keys in the scores."""
    for output in (it for it in node.outputs[:3] if it.shape and it.shape[-1] == 0):
        output.shape = (*(output.shape or ())[:-1], node.symbols.fresh())
    keys = [it.shape and it.shape[-2] for it in (*node.inputs[1:2], *node.inputs[4:5]) if it]
    if len(node.outputs) > 3 and (shape := node.outputs[3].shape) and not all(isinstance(it, int) for it in keys):
        node.outputs[3].shape = (*shape[:-1], node.symbols.fresh())


def _resize(node: Inferred) -> None:
    """ONNX multiplies a size by its scale in float64 and runtimes in float32, so 20 * 0.7 is 13 or 14."""
    _given_shape(3)(node)
    given = node.inputs[min(2, len(node.inputs) - 1)]  # at opset 10, the scales are the second input
    scales, shape, result = (given or Value()).constant(LONGEST), node.shape, node.outputs[0].shape
    if scales is None or not scales.size or scales.dtype != np.float32 or shape is None or result is None:
        return
    dims = list(result)
    for axis, scale in zip(node.attributes.get("axes", range(len(shape))), scales):
        size = shape[axis]
        if scale == 1:
            dims[axis] = size
        elif isinstance(size, int) and int(np.float32(size) * scale) != dims[axis]:
            dims[axis] = node.symbols.fresh()
    node.outputs[0].shape = tuple(dims)


def _einsum(node: Inferred) -> None:
    """ONNX takes each size from the first operand that has the axis, though a 1 there broadcasts."""
    terms, arrow, wanted = node.attributes["equation"].replace(" ", "").replace("...", ".").partition("->")
    inferred = node.outputs[0].shape
    if inferred is None:
        return
    sizes: dict[object, list[Dim]] = {}
    for term, value in zip(terms.split(","), node.inputs):
        if value is None or value.shape is None:
            return
        for axis, size in zip(_einsum_axes(term, len(value.shape)), value.shape):
            sizes.setdefault(axis, []).append(size)
    if not arrow:
        wanted = "." + "".join(sorted(it for it in terms if it.isalpha() and terms.count(it) == 1))
    dims = [node.symbols.broadcast(sizes.get(axis, ())) for axis in _einsum_axes(wanted, len(inferred))]
    if len(dims) != len(inferred):
        return
    for axis, (theirs, ours) in enumerate(zip(inferred, dims)):
        if theirs == 1 and ours != 1 and isinstance(ours, int):  # ONNX's checker would refuse the true number
            dims[axis] = node.symbols.fresh()
    node.outputs[0].shape = tuple(dims)


def _einsum_axes(term: str, rank: int) -> list[object]:
    """A term's letters. The axes of its ellipsis, here a dot, count from the end, as they broadcast."""
    before, dot, after = term.partition(".")
    unnamed = rank - len(before) - len(after) if dot else 0
    return [*before, *range(-unnamed, 0), *after]


_BROADCASTING = """Add And Div Equal Greater GreaterOrEqual Less LessOrEqual MatMul Max Mean Min Mod Mul Or Pow Sub Sum
    Where Xor"""
_SHAPES: dict[str, Callable[[Inferred], None]] = {
    "Attention": _attention,
    **dict.fromkeys(_BROADCASTING.split(), _broadcast),
    "AveragePool": _window,
    "Concat": _concat,
    "ConstantOfShape": _given_shape(0),
    "Conv": _convolved,
    "ConvTranspose": _convolved,
    "Einsum": _einsum,
    "Expand": _expand,
    "Flatten": _flatten,
    "LpPool": _window,
    "MaxPool": _window,
    "MaxUnpool": _given_shape(2),
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "TopK": _top_k,
}


def sharpen(node: Inferred) -> None:
    """Adds to the node's outputs what follows from its inputs' named sizes."""
    # On a malformed node ONNX's answer stands, and validation names the fault.
    with suppress(IndexError, ValueError, TypeError, ZeroDivisionError):
        if improve := _SHAPES.get(node.schema.name):
            improve(node)
        follow_elements(node)
