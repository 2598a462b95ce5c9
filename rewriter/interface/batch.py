"""`--dynamic-batch`: a model for one row becomes one for any number of rows.

Every size that the graph computes stays that of one row: a Shape node divides the batch out, and a Reshape, an Expand
or a Resize multiplies it back in. So it does not matter whether a size is a constant or comes from a Shape.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ..errors import InputError
from ..graph.nodes import declared_dim, shown
from ..graph.traits import MEASURES
from ..graph.traversal import reads, subgraphs
from ..shapes.propagation import elements
from .batch_places import VIEWS, Place, RowsMix, Site, places_after
from .editing import Editor, by_name, is_standard, named

_TO_THE_END = np.iinfo(np.int64).max


class CannotBatch(Exception):
    def __init__(self, node: ir.Node, why: str) -> None:
        super().__init__(why)
        self.node = node


def batch_axes(graph: ir.Graph, given: Mapping[str, int]) -> dict[str, int]:
    """For each input that gets a batch. Where none is fixed at 1, the batch may be dynamic in name only."""
    inputs = by_name([value for value in graph.inputs if not value.is_initializer()])
    firsts = {name: declared_dim(it.shape[0]) for name, it in inputs.items() if it.shape and name not in given}
    axes = {name: 0 for name, size in firsts.items() if size == 1}
    if not axes and not given:
        axes = {name: 0 for name, size in firsts.items() if not isinstance(size, int)}
    for name, axis in given.items():
        shape = named("--batch-axis", name, inputs, "input").shape
        if shape is None or not -len(shape) <= axis < len(shape):
            raise InputError(f"--batch-axis: {name} is declared as {shape}, so it has no axis {axis}")
        if isinstance(size := declared_dim(shape[axis]), int) and size != 1:
            raise InputError(f"--batch-axis: axis {axis} of {name} is fixed at {size}, and only 1 can be freed")
        axes[name] = axis % len(shape)
    if not axes:
        raise InputError("--dynamic-batch: no input has a first axis of 1; name another axis with --batch-axis")
    return axes


def resize_axes(graph: ir.Graph, axes: Mapping[str, int], size: int | str) -> None:
    for value in graph.inputs:
        if value.name in axes and value.shape is not None:
            value.shape = ir.Shape([size if i == axes[str(value.name)] else dim for i, dim in enumerate(value.shape)])


def free_batch(editor: Editor, axes: Mapping[str, int]) -> dict[str, int]:
    """Returns the batch's axis in each input and output that has one. Raises CannotBatch."""
    graph = editor.graph
    taken = {str(dim) for value in graph.inputs for dim in value.shape or ()}
    name = next(it for it in ("batch", "batch_size", "rows", f"batch_{len(taken)}") if it not in taken)
    nodes = list(graph)
    batcher = _Batcher(editor, {value: Place(axes[str(value.name)]) for value in graph.inputs if value.name in axes})
    for node in nodes:
        try:
            batcher.visit(node)
        except RowsMix as why:
            raise CannotBatch(node, str(why)) from None
    resize_axes(graph, axes, name)
    found = dict(axes)
    for value in graph.outputs:
        place, shape, producer = batcher.places.get(value), editor.known(value).shape, value.producer()
        if place is None or producer is None:
            continue
        if shape is None or shape[place.axis] != 1:
            raise CannotBatch(producer, f"its result {value.name} is an output that has no axis of 1 for the batch")
        value.shape = ir.Shape([name if axis == place.axis else shown(dim) for axis, dim in enumerate(shape)])
        found[str(value.name)] = place.axis
    return found


class _Batcher:
    def __init__(self, editor: Editor, inputs: Mapping[ir.Value, Place]) -> None:
        self._editor, self.places = editor, dict(inputs)
        first, place = next(iter(inputs.items()))
        start = next(iter(editor.graph), None)
        self._rows = editor.add(start, "Gather", editor.add(start, "Shape", first), editor.constant([place.axis]))

    def visit(self, node: ir.Node) -> None:
        if self.places.keys().isdisjoint(reads(node)):
            return
        if subgraphs(node):
            raise RowsMix("all rows would share one branch or one number of turns")
        site = Site(self._editor, node, [self.places.get(value) if value else None for value in node.inputs])
        if is_standard(node, *MEASURES):
            self._measure_one_row(site)
            return
        places = places_after(site)
        for position, axis in site.repeated.items():
            operand = node.inputs[position]
            assert operand is not None
            repeats = self._factors(node, len(site.shape(position)), axis)
            node.replace_input_with(position, self._editor.add(node, "Tile", operand, repeats))
        for value, place in zip(node.outputs, places):
            self.places[value] = place
            if value.shape is not None:
                value.shape = ir.Shape([None] * len(value.shape))
        if is_standard(node, *VIEWS):
            self._view(site, places[0])
        elif is_standard(node, "Expand"):
            self._expand(site, places[0])
        elif is_standard(node, "Resize"):
            self._resize(site, places[0])
        elif is_standard(node, "Slice"):
            self._slice(site, places[0])

    def _factors(self, before: ir.Node, count: int, position: int) -> ir.Value:
        """Ones, with the batch at one position."""
        left, right = ([self._editor.constant([1] * n)] if n else [] for n in (position, count - position - 1))
        return self._editor.add(before, "Concat", *left, self._rows, *right, axis=0)

    def _multiply(self, node: ir.Node, operand: int, count: int, position: int) -> ir.Value:
        sizes = node.inputs[operand]
        assert sizes is not None
        product = self._editor.add(node, "Mul", sizes, self._factors(node, count, position))
        node.replace_input_with(operand, product)
        return product

    def _replace(self, node: ir.Node, new: ir.Value) -> None:
        (old,) = node.outputs
        if old.is_graph_output():
            raise RowsMix("its result is an output that tells the size of the batch")
        old.replace_all_uses_with(new)
        self._editor.alias(new, old)

    def _measure_one_row(self, site: Site) -> None:
        editor, node = self._editor, site.node
        if (array := editor.known(node.outputs[0]).constant()) is not None:
            self._replace(node, editor.constant(array))
            return
        if node.op_type == "Size":
            raise RowsMix("it counts the elements of all rows")
        axes = range(len(site.shape()))[site.number("start", 0) : site.number("end", _TO_THE_END)]
        if (axis := site.only().axis) in axes and (data := node.inputs[0]):
            whole = editor.add(node, "Shape", data, **{name: it.value for name, it in node.attributes.items()})
            self._replace(node, editor.add(node, "Div", whole, self._factors(node, len(axes), axes.index(axis))))

    def _view(self, site: Site, place: Place) -> None:
        editor, node, result = self._editor, site.node, site.result
        if node.op_type == "Unsqueeze" or _keeps_its_axis(site, place):
            return
        open_axes = [axis for axis, dim in enumerate(result) if not isinstance(dim, int) and axis != place.axis]
        if not open_axes and 0 not in result:
            node.op_type = "Reshape"
            node.attributes.clear()
            node.resize_inputs(2)
            node.replace_input_with(1, editor.constant([-1 if i == place.axis else n for i, n in enumerate(result)]))
            return
        if node.op_type != "Reshape":
            raise RowsMix("it drops the axis that holds the batch")
        known = elements(editor.known(node.inputs[1]))
        size = None if known is None else known[place.axis]
        if size == -1 or (size == 0 and site.only().axis == place.axis):
            return
        product = self._multiply(node, 1, len(result), place.axis)
        if size is None and site.opset >= 12:  # it may be a -1
            node.replace_input_with(1, editor.add(node, "Max", product, editor.constant([-1])))

    def _expand(self, site: Site, place: Place) -> None:
        (count,) = site.shape(1)
        if site.result[place.axis] == 1:  # that broadcasts to any batch
            return
        if not isinstance(count, int):
            raise RowsMix("the number of its sizes is unknown")
        position, known = place.axis - len(site.result) + count, elements(self._editor.known(site.node.inputs[1]))
        if position >= 0 and (known is None or known[position] != 1):
            self._multiply(site.node, 1, count, position)

    def _resize(self, site: Site, place: Place) -> None:
        rank = len(site.result)
        axes = [axis % rank for axis in site.node.attributes.get_ints("axes") or range(rank)]
        if site.has(3) and site.shape(3) != (0,) and place.axis in axes:
            self._multiply(site.node, 3, len(axes), axes.index(place.axis))

    def _slice(self, site: Site, place: Place) -> None:
        """`x[:1]` of one row is all of it."""
        node, rank = site.node, len(site.result)
        if not site.has(2):
            axes = [axis % rank for axis in site.numbers("axes", 3) or range(len(site.numbers("ends", 2) or ()))]
        else:
            count = site.shape(2)[0]
            axes = [axis % rank for axis in site.numbers("axes", 3) or range(count if isinstance(count, int) else rank)]
        if place.axis not in axes:
            return
        position, ends = axes.index(place.axis), site.numbers("ends", 2) or []
        if (site.numbers("starts", 1) or [])[position] or (site.numbers("steps", 4) or [1] * len(ends))[position] != 1:
            site.apart_from([place.axis])
        dtype = self._editor.known(node.inputs[2]).dtype if site.has(2) else None
        ends[position] = np.iinfo(dtype or np.int64).max
        if site.has(2):
            node.replace_input_with(2, self._editor.constant(np.array(ends, dtype)))
        else:
            node.attributes.add(ir.AttrInt64s("ends", ends))


def _keeps_its_axis(site: Site, place: Place) -> bool:
    """Whether a Flatten or a Squeeze is right as it stands."""
    old, rank = site.only().axis, len(site.shape())
    if site.node.op_type == "Flatten":
        axis = site.number("axis", 1)
        return place.axis == int(old >= (axis + rank if axis < 0 else axis))
    if site.node.op_type != "Squeeze" or not (axes := [axis % rank for axis in site.numbers("axes", 1) or ()]):
        return False
    return old not in axes and place.axis == old - sum(axis < old for axis in axes)
