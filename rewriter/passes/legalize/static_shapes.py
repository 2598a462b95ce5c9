"""For `--static`: folds the arithmetic on sizes, and finds the sizes that inference does not.

Where a node's result has an open size although those of its inputs are static, ONNX Runtime computes the constants that
the size hangs on. Only a size that depends on data stays open.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from ...graph.draft import array_of
from ...graph.nodes import RANDOM, Array, Graph, Node, Value
from ...graph.parts import Part
from ...graph.traits import MEASURES, MOVERS
from ...runtimes.failures import CannotLoad, Rejected
from ...runtimes.onnxruntime import Pieces

_ALWAYS_FOLDED = 64  # elements
_COMPUTED = 2**24  # elements of a value that is computed to learn a size
# The sizes of their results depend on the values of a float input.
SIZED_BY_FLOATS = ("NonMaxSuppression", "NonZero", "OneHot", "Range", "Resize", "Unique", "Upsample")

_SIZED_BY_SHAPES = """Abs Add And Cast Clip Concat Conv Div Equal Exp Gather GatherElements Gemm Greater GreaterOrEqual
    Less LessOrEqual MatMul Max Min Mod Mul Neg Not Or Pow Relu Sigmoid Softmax Sqrt Sub Tanh Where"""


def is_static(value: Value) -> bool:
    return value.dtype is not None and value.count is not None


def is_open(inputs: Sequence[Value | None], outputs: Sequence[Value]) -> bool:
    """Whether a size is lost at this node."""
    return not all(map(is_static, outputs)) and all(is_static(value) for value in inputs if value)


def has_sizes_from_data(graph: Graph) -> bool:
    """Whether the values of an input, such as a shape or a list of axes, decide a size."""
    data = set(graph.inputs)
    for node in graph.nodes:
        read = [it for it in node.inputs if it in data]
        if node.op_type in ("Resize", "Upsample"):
            deciding = [it for it in node.inputs[1:] if it in data]
        else:
            deciding = [
                it for it in read if node.op_type in SIZED_BY_FLOATS or (it and np.dtype(it.dtype).kind in "bi")
            ]
        if deciding and not node.source.domain and is_open(node.inputs, node.outputs):
            return True
        if read and node.op_type not in MEASURES:
            data.update(node.outputs)
    return False


def is_worth_storing(inputs: Sequence[Value | None], result: Value) -> bool:
    """Whether a known result can replace its node without swelling the weights."""
    if result.array is None or result.array.dtype.isbuiltin != 1 or result.array.dtype == object:
        return False
    stored = sum(value.count or 0 for value in inputs if value and value.is_stored)
    return result.array.size <= max(_ALWAYS_FOLDED, stored)


class Evaluator:
    """Runs nodes of the new graph while it is being built."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets, self._pieces = opsets, Pieces()

    def run(self, nodes: Sequence[Node], wanted: Sequence[Value], fill: Callable[[Value], Array]) -> list[Array]:
        """`fill` gives each input that is no constant. Raises CannotLoad or Rejected."""
        part = Part(nodes, wanted, self._opsets, {})
        feeds = {part.names[it]: _content(it) if it.is_constant else fill(it) for it in part.inputs}
        return self._pieces.run(part.model, feeds, [part.names[value] for value in wanted])

    def compute(self, value: Value) -> bool:
        """Gives a value its content if it follows from constants alone. Says whether that is news."""
        if value.is_constant or not is_static(value) or (nodes := _from_constants(value)) is None:
            return False
        with contextlib.suppress(CannotLoad, Rejected):
            (value.array,) = self.run(nodes, [value], _content)
        return value.is_constant


def measure(node: Node, opsets: Mapping[str, int]) -> None:
    """Gives the outputs the shapes that they have on some data, if they have them on any."""
    data = [value for value in node.inputs if value and not value.is_constant]
    if not is_open(node.inputs, node.outputs) or any((value.count or 0) > _COMPUTED for value in data):
        return
    is_sized_by_data = node.op_type in SIZED_BY_FLOATS or node.source.domain
    if data and (is_sized_by_data or any(np.dtype(it.dtype).kind != "f" for it in data)):
        return
    wanted = [value for value, old in zip(node.outputs, node.source.outputs) if old.name]
    with contextlib.suppress(CannotLoad, Rejected):
        results = Evaluator(opsets).run([node], wanted, lambda it: np.ones([*map(int, it.shape or ())], it.dtype))
        for value, result in zip(wanted, results):
            if isinstance(result, np.ndarray):
                value.dtype, value.shape = result.dtype, result.shape


def deciding_defaults(graph: ir.Graph) -> list[ir.Value]:
    """The optional inputs that may decide a size. Some exporters list every initializer as one."""
    return [
        value
        for value in graph.inputs
        if (default := value.const_value) is not None and default.size <= _ALWAYS_FOLDED
        if default.dtype == ir.DataType.INT64 or any(user.op_type in SIZED_BY_FLOATS for user, _ in value.uses())
        if _may_reach_a_size(value)
    ]


def _may_reach_a_size(start: ir.Value) -> bool:
    """Whether its elements flow into anything but the data of nodes that are sized by their inputs' shapes."""
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        if value.is_graph_output() and value.graph is not start.graph:
            return True
        for user, position in value.uses():
            is_data = position == 0 and (user.op_type in MOVERS or user.op_type.startswith("Reduce"))
            if user.domain or not (is_data or user.op_type in _SIZED_BY_SHAPES.split()):
                return True
            pending += [it for it in user.outputs if it not in seen]
            seen.update(user.outputs)
    return False


def _content(value: Value) -> Array:
    return np.asarray(value.array) if value.weight is None else array_of(value.weight)


def _from_constants(value: Value) -> list[Node] | None:
    """The nodes that compute a value, in order, or None if it depends on data or chance."""
    ordered: dict[Node, None] = {}
    pending = [value]
    while pending:
        node = pending[-1].producer
        if node is None or node.op_type in RANDOM or node.op_type == "Dropout" or node.subgraphs:
            return None
        if not all(is_static(it) and (it.count or 0) <= _COMPUTED for it in node.outputs):
            return None
        if missing := next(
            (it for it in node.inputs if it and not it.is_constant and it.producer not in ordered), None
        ):
            pending.append(missing)
        else:
            ordered[node] = None
            pending.pop()
    return list(ordered)
