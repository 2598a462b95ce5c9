"""Follows dynamic sizes through the nodes that compute shapes, where ONNX's inference loses them.

In `Reshape(x, Concat(Gather(Shape(y), [0]), [-1]))` ONNX sees two unknown sizes. Here each small integer tensor
carries its elements by name (`Value.sizes`), so the result's first size is known to be that of `y`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..graph.nodes import Array, Dim, Value
from .folding import fold
from .symbols import Symbols

_LONGEST = 64
_TO_THE_END = 2**31 - 1


def elements(value: Value | None) -> Array | None:
    """A small integer tensor's elements, each a Dim or None."""
    if value is None or value.dtype is None or value.dtype.kind != "i":
        return None
    if value.sizes is not None:
        return value.sizes
    if value.shape is None or len(value.shape) > 2 or value.count is None or value.count > _LONGEST:
        return None
    array = value.constant()
    return np.full([int(dim) for dim in value.shape], None, object) if array is None else array.astype(object)


@dataclass
class _Node:
    """The node under inference, as the handlers below see it."""

    symbols: Symbols
    schema: onnx.defs.OpSchema
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    outputs: list[Value]

    @property
    def shape(self) -> list[Dim] | None:
        first = self.inputs[0]
        return None if first is None or first.shape is None else list(first.shape)

    def given(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def ints(self, position: int, attribute: str = "") -> list[Any] | None:
        """The elements of an input, or of the attribute that stood for it in older opsets."""
        if attribute in self.attributes:
            return list(self.attributes[attribute])
        found = elements(self.inputs[position]) if self.given(position) else None
        return None if found is None else found.ravel().tolist()

    def improve(self, dims: Sequence[Dim | None], output: int = 0) -> None:
        """Takes each of `dims` unless the size is already static."""
        value = self.outputs[output]
        old = value.shape if value.shape is not None else [self.symbols.fresh() for _ in dims]
        if len(old) == len(dims):
            value.shape = tuple(a if isinstance(a, int) or b is None else b for a, b in zip(old, dims))

    def holds(self, found: Array | None) -> None:
        """Records the elements of the first output: as a constant if all are numbers, otherwise by name."""
        value = self.outputs[0]
        if found is None or value.dtype is None or value.dtype.kind != "i" or value.dtype.itemsize < 4:
            return
        value.shape = found.shape
        if all(isinstance(item, int) and abs(item) < 2 ** (8 * value.dtype.itemsize - 1) for item in found.flat):
            value.array = found.astype(value.dtype)
        elif any(isinstance(item, str) for item in found.flat) or (found != None).any():  # noqa: E711
            value.sizes = found


def _shape(node: _Node) -> None:
    if node.shape is not None:
        node.holds(np.array(node.shape[node.attributes.get("start", 0) : node.attributes.get("end")], object))


def _size(node: _Node) -> None:
    if node.shape is not None:
        node.holds(np.array(node.symbols.product(node.shape), object))


def _reshape(node: _Node) -> None:
    dims, shape = node.ints(1), node.shape
    if dims is None:
        return
    if not node.attributes.get("allowzero"):
        dims = [(shape[i] if shape and i < len(shape) else None) if dim == 0 else dim for i, dim in enumerate(dims)]
    if -1 in dims:
        rest = [dim for dim in dims if dim != -1]
        left = None
        if shape is not None and None not in rest:
            left = node.symbols.quotient(node.symbols.product(shape), node.symbols.product(rest))
        dims[dims.index(-1)] = left
    node.improve(dims)


def _flatten(node: _Node) -> None:
    if (shape := node.shape) is not None:
        axis = node.attributes.get("axis", 1)
        node.improve([node.symbols.product(shape[:axis]), node.symbols.product(shape[axis:])])


def _expand(node: _Node) -> None:
    dims, shape = node.ints(1), node.shape
    if dims is not None and shape is not None:
        rank = max(len(dims), len(shape))
        pairs = zip([1] * (rank - len(shape)) + shape, [1] * (rank - len(dims)) + dims)
        node.improve([b if a == 1 else a if b in (1, a) or isinstance(a, int) else _static(b) for a, b in pairs])


def _broadcast(node: _Node) -> None:
    shapes = [value.shape for value in node.inputs if value and value.shape is not None]
    if len(shapes) == len(node.inputs) and (result := node.outputs[0].shape) and len(set(shapes)) > 1:
        kept = 2 if node.schema.name == "MatMul" else 0
        if min(map(len, shapes)) >= kept:
            columns = zip(*((1,) * (len(result) - len(shape)) + shape[: len(shape) - kept] for shape in shapes))
            node.improve([*map(node.symbols.broadcast, columns), *[None] * kept])


def _static(dim: Dim | None) -> int | None:
    return dim if isinstance(dim, int) else None


def _given_shape(position: int) -> Callable[[_Node], None]:
    def sharpen(node: _Node) -> None:
        stretches = node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        if (dims := node.ints(position)) and stretches and "axes" not in node.attributes:
            node.improve(dims)

    return sharpen


def _range(node: _Node) -> None:
    limit = node.ints(1)
    if limit and node.ints(0) == [0] and node.ints(2) == [1] and node.symbols.is_natural(limit[0]):
        node.improve(limit)


def _concat(node: _Node) -> None:
    shapes = [value.shape for value in node.inputs if value and value.shape]
    if len(shapes) == len(node.inputs):
        axis = node.attributes.get("axis", 1)
        total: Dim | None = 0
        for shape in shapes:
            total = node.symbols.apply("Add", total, shape[axis])
        dims: list[Dim | None] = list(shapes[0])
        dims[axis] = total
        node.improve(dims)


def _slice(node: _Node) -> None:
    starts, ends, shape = node.ints(1, "starts"), node.ints(2, "ends"), node.shape
    if starts is None or ends is None or shape is None:
        return
    axes = node.ints(3, "axes") if node.given(3) or "axes" in node.attributes else list(range(len(starts)))
    steps = node.ints(4) if node.given(4) else [1] * len(starts)
    if axes is None or steps is None or not all(isinstance(axis, int) for axis in axes):
        return
    dims: list[Dim | None] = list(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps):
        whole = end == shape[axis] or (isinstance(end, int) and end >= _TO_THE_END)
        if not (start == 0 and step == 1 and whole):
            recipe = (shape[axis], start, end, step)
            if None in recipe:
                dims[axis] = None
            elif start == end and (node.symbols.is_natural(step) or node.symbols.is_natural(start)):
                dims[axis] = 0  # backwards, bounds far below 0 clamp to the first element and to the place before it
            else:
                dims[axis] = node.symbols.derived("Slice", *recipe)
    node.improve(dims)


def _pad(node: _Node) -> None:
    pads, shape = node.ints(1, "pads"), node.shape
    if shape is not None and not node.given(3):
        pads = pads or [None] * 2 * len(shape)
        add = node.symbols.apply
        node.improve([add("Add", dim, add("Add", a, b)) for dim, a, b in zip(shape, pads, pads[len(shape) :])])


def _tile(node: _Node) -> None:
    if (repeats := node.ints(1)) and (shape := node.shape):
        node.improve([node.symbols.apply("Mul", dim, times) for dim, times in zip(shape, repeats)])


def _along_axis(default: int) -> Callable[[_Node], None]:
    def sharpen(node: _Node) -> None:
        if node.shape:
            dims: list[Dim | None] = list(node.shape)
            dims[node.attributes.get("axis", default)] = (node.ints(1) or [None])[0] if default == -1 else None
            for output in range(len(node.outputs)):
                node.improve(dims, output)

    return sharpen


def pooled_size(size: int, kernel: int, stride: int, before: int, after: int, dilation: int, ceil: bool) -> int:
    """A window that would start past the input is dropped, which ONNX's inference ignores below opset 22."""
    last = (size + before + after - dilation * (kernel - 1) - 1 + (stride - 1 if ceil else 0)) // stride
    return (min(last, (size + before - 1) // stride) if ceil else last) + 1


def _window(node: _Node) -> None:
    shape, kernel, get = node.shape, node.attributes.get("kernel_shape"), node.attributes.get
    if kernel is None and node.given(1) and (weight := node.inputs[1]) and weight.count:
        kernel = (weight.shape or ())[2:]
    if shape is None or kernel is None or get("auto_pad", "NOTSET") != "NOTSET" or node.outputs[0].shape is None:
        return
    n = len(kernel)
    pads, ceil = get("pads", [0] * 2 * n), bool(get("ceil_mode"))
    dims = list(node.outputs[0].shape[:2])
    for size, k, stride, a, b, d in zip(
        shape[2:], kernel, get("strides", [1] * n), pads, pads[n:], get("dilations", [1] * n)
    ):
        if isinstance(size, int) and not ceil and size + a + b <= d * (k - 1):
            dims.append(node.outputs[0].shape[len(dims)])  # no window fits; ONNX and its runtime round towards one
        elif isinstance(size, int):
            dims.append(pooled_size(size, k, stride, a, b, d, ceil))
        elif stride == 1 and a + b == d * (k - 1):
            dims.append(size)
        else:
            dims.append(node.symbols.derived("window", size, a + b - d * (k - 1), stride, ceil and a + 1))
    if len(dims) == len(shape):
        for output in node.outputs:
            output.shape = tuple(dims)


def _convolved(node: _Node) -> None:
    if (shape := node.shape) and node.outputs[0].shape is None:  # the kernel's own size is dynamic
        node.improve([shape[0], *[None] * (len(shape) - 1)])
    elif node.schema.name == "Conv":
        _window(node)


def _attention(node: _Node) -> None:
    """ONNX counts a dynamic size as 0: the width of the values, and the number of keys in the scores."""
    for output in (it for it in node.outputs[:3] if it.shape and it.shape[-1] == 0):
        output.shape = (*(output.shape or ())[:-1], node.symbols.fresh())
    keys = [it.shape and it.shape[-2] for it in (*node.inputs[1:2], *node.inputs[4:5]) if it]
    if len(node.outputs) > 3 and (shape := node.outputs[3].shape) and not all(isinstance(it, int) for it in keys):
        node.outputs[3].shape = (*shape[:-1], node.symbols.fresh())


def _resize(node: _Node) -> None:
    """ONNX multiplies a size by its scale in float64 and runtimes in float32, so 20 * 0.7 is 13 or 14."""
    _given_shape(3)(node)
    given = node.inputs[min(2, len(node.inputs) - 1)]
    scales, shape, result = (given or Value()).constant(_LONGEST), node.shape, node.outputs[0].shape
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


def _einsum(node: _Node) -> None:
    """ONNX takes each size from the first operand that has the axis, though a 1 there broadcasts."""
    terms, arrow, wanted = node.attributes["equation"].replace(" ", "").replace("...", ".").partition("->")
    result, sizes = node.outputs[0].shape, dict[object, list[Dim]]()

    def axes(term: str, rank: int) -> list[object]:
        before, dot, after = term.partition(".")
        return [*before, *range(len(term) - 1 - rank if dot else 0, 0), *after]

    for term, value in zip(terms.split(","), node.inputs):
        if result is None or value is None or value.shape is None:
            return
        for axis, size in zip(axes(term, len(value.shape)), value.shape):
            sizes.setdefault(axis, []).append(size)
    if not arrow:
        wanted = "." + "".join(sorted(it for it in terms if it.isalpha() and terms.count(it) == 1))
    dims = [node.symbols.broadcast(sizes.get(axis, ())) for axis in axes(wanted, len(result or ()))]
    if result is not None and len(dims) == len(result):  # the checker would refuse another number than its own
        pairs = zip(result, dims)
        node.outputs[0].shape = tuple(
            node.symbols.fresh() if a == 1 != b and isinstance(b, int) else b for a, b in pairs
        )


_BROADCASTING = """Add And Div Equal Greater GreaterOrEqual Less LessOrEqual MatMul Max Mean Min Mod Mul Or Pow Sub Sum
    Where Xor"""
_SHAPES: dict[str, Callable[[_Node], None]] = {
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
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "Split": _along_axis(0),
    "Tile": _tile,
    "TopK": _along_axis(-1),
}


def _moved(node: _Node) -> None:
    """An operator that only picks or arranges elements does the same to their names."""
    arrays = [value.constant(_LONGEST) if value else None for value in node.inputs[1:]]
    if all(value is None or array is not None for value, array in zip(node.inputs[1:], arrays)):
        found = fold(node.schema.name, [elements(node.inputs[0]), *arrays], node.attributes)
        node.holds(None if found is None else found.astype(object))


def _joined(node: _Node) -> None:
    node.holds(fold("Concat", [elements(value) for value in node.inputs], node.attributes))


def _pairwise(node: _Node, combine: Callable[[Any, Any], Any]) -> Array | None:
    operands = [elements(value) for value in node.inputs]
    if len(operands) != 2 or any(operand is None for operand in operands):
        return None
    return np.array(np.frompyfunc(combine, 2, 1)(*operands), object)


def _arithmetic(node: _Node) -> None:
    node.holds(_pairwise(node, lambda a, b: node.symbols.apply(node.schema.name, a, b)))


def _equal(node: _Node) -> None:
    def equal(a: Dim | None, b: Dim | None) -> bool | None:
        if a is not None and (a == b or (isinstance(a, int) and isinstance(b, int))):
            return a == b
        negative = any(isinstance(x, int) and x < 0 and node.symbols.is_natural(y) for x, y in ((a, b), (b, a)))
        return False if negative else None

    found = _pairwise(node, equal)
    if found is not None and None not in found.ravel().tolist():
        node.outputs[0].array = found.astype(bool)


def _where(node: _Node) -> None:
    condition = node.inputs[0].constant(_LONGEST) if node.inputs[0] else None
    yes, no = elements(node.inputs[1]), elements(node.inputs[2])
    if condition is not None and yes is not None and no is not None:
        node.holds(np.where(condition, yes, no))


def _product(node: _Node) -> None:
    dims, shape = node.ints(0), node.outputs[0].shape
    if dims and None not in dims and shape in ((), (1,)):
        node.holds(np.full([1] * len(shape or ()), node.symbols.product(dims), object))


_ELEMENTS: dict[str, Callable[[_Node], None]] = {
    **dict.fromkeys(("Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"), _moved),
    **dict.fromkeys(("Add", "Div", "Max", "Min", "Mul", "Sub"), _arithmetic),
    "Cast": lambda node: node.holds(elements(node.inputs[0])),
    "Concat": _joined,
    "Equal": _equal,
    "ReduceProd": _product,
    "Where": _where,
}


def sharpen(
    symbols: Symbols,
    schema: onnx.defs.OpSchema,
    inputs: Sequence[Value | None],
    attributes: dict[str, Any],
    outputs: list[Value],
) -> None:
    """Adds to `outputs` what follows from the inputs' named sizes."""
    handlers = [_SHAPES[schema.name]] if schema.name in _SHAPES else []
    if schema.name in _ELEMENTS and any(value and value.sizes is not None for value in inputs):
        handlers.append(_ELEMENTS[schema.name])
    for handler in handlers:
        try:
            handler(_Node(symbols, schema, inputs, attributes, outputs))
        except (IndexError, ValueError, TypeError, ZeroDivisionError):
            return  # a malformed node: ONNX's answer stands, and validation names the fault
