"""An If on data as both of its branches and a select.

The branch that is not taken runs too, on inputs that the condition may be there to keep out: too short for a window,
or indices out of range. A branch that could fail is therefore fed stand-ins whenever it is not taken, of sizes and
values on which it has been seen to run.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...authoring.binding import each, leaves, values_of
from ...authoring.builder import Op
from ...authoring.tensor import Tensor
from ...errors import Unsupported
from ...graph.attributes import attributes_of
from ...graph.nodes import Array, Dim, Node, Value
from ...graph.serialize import needed
from ...graph.traits import ELEMENTWISE
from ...runtimes.failures import CannotLoad, Rejected
from .bodies import Bodies
from .static_shapes import SIZED_BY_FLOATS

_BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual
    Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"""
_OF_ANY_SIZE = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Constant Cos Cosh CumSum Elu Erf
    Exp Flatten Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log LogSoftmax Mish Neg Not Reciprocal
    ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare Relu Round Selu Shape Sigmoid Sign Sin Sinh Size
    Slice Softmax Softplus Softsign Sqrt Tan Tanh Transpose Unsqueeze"""
_ON_ANY_INTEGERS = "Abs Cast Clip Concat Flatten Identity MatMul Neg Shape Sign Size Transpose"
_MOVING = "Expand Gather GatherElements GatherND Pad Reshape Slice Split Squeeze Tile Unsqueeze"  # their first input
_SIZES, _MOST_ELEMENTS = [2**power for power in range(15)], 2**22


def _may_fail_on_values(node: Node) -> bool:
    """Whether data reaches it as an index, a size or an integer divisor."""
    first = 1 if node.op_type in _MOVING.split() or node.op_type.startswith("Reduce") else 0
    if node.op_type in ("Div", "Mod"):
        first = 1
    elif node.op_type in _BROADCASTING.split() or node.op_type in _ON_ANY_INTEGERS.split():
        return False
    data = [it for it in node.inputs[first:] if it and not it.is_constant]
    if node.subgraphs or node.op_type in SIZED_BY_FLOATS:
        return bool(data or node.subgraphs)
    return any(it.dtype is None or it.dtype.kind in "iu" for it in data)


def _may_fail_on_sizes(node: Node) -> bool:
    shapes = [value.shape for value in node.inputs if value]
    if node.op_type in _OF_ANY_SIZE.split() or all(value.count is not None for value in node.inputs if value):
        return False
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return True
    if node.op_type in _BROADCASTING.split():
        rank = max(map(len, known))
        return any(len(set(dims) - {1}) > 1 for dims in zip(*((1,) * (rank - len(it)) + it for it in known)))
    is_dense = node.op_type == "MatMul" and len(known[1]) == 2 and known[0][-1] == known[1][0]
    return not is_dense


def may_fail(nodes: Sequence[Node]) -> bool:
    return any(_may_fail_on_values(node) or _may_fail_on_sizes(node) for node in nodes)


@dataclass(frozen=True)
class _StandIn:
    """Inputs of these dynamic sizes, full of `number`."""

    sizes: Mapping[Dim, int]
    number: int

    def shape(self, value: Value) -> list[int]:
        return [dim if isinstance(dim, int) else self.sizes[dim] for dim in value.shape or ()]

    def content(self, value: Value) -> Array:
        """Broadcasts to the shape. A vector of sizes holds the stand-in's."""
        if value.sizes is None:
            return np.array(self.number, value.dtype)
        sizes = [dim if isinstance(dim, int) else self.sizes.get(dim, self.number) for dim in value.sizes.flat]
        return np.array(sizes, value.dtype).reshape(value.sizes.shape)

    def array(self, value: Value) -> Array:
        return np.full(self.shape(value), self.content(value), value.dtype)


def _stand_ins(inputs: Sequence[Value]) -> Iterator[_StandIn]:
    """Smallest first: one axis long and the others 1, or all alike."""
    names = list(dict.fromkeys(dim for value in inputs for dim in value.shape or () if isinstance(dim, str)))
    for size in _SIZES if names else [1]:
        for long in [*([name] for name in names if size > 1 and len(names) > 1), names]:
            for number in (0, 1):
                stand_in = _StandIn({name: size if name in long else 1 for name in names}, number)
                if size == 1 or sum(math.prod(stand_in.shape(value)) for value in inputs) <= _MOST_ELEMENTS:
                    yield stand_in


def _harmless(bodies: Bodies, nodes: list[Node], outputs: list[Value]) -> _StandIn:
    """Stand-ins on which ONNX Runtime runs these nodes."""
    read = set(outputs)
    needed(nodes, read)
    own = {value for node in nodes for value in node.outputs}
    captured = [it for it in values_of(list(bodies.captured.values())) if not it.is_constant]
    inputs = list(dict.fromkeys([*captured, *(it for it in read - own if it.sizes is not None)]))
    is_endless = any(it.op_type == "Loop" and not (it.inputs and it.inputs[0]) for it in nodes)
    if not is_endless and all(it.shape is not None and it.dtype not in (None, object) for it in inputs):
        for stand_in in _stand_ins(inputs):
            with contextlib.suppress(CannotLoad, Rejected, KeyError):
                bodies.evaluator.run(nodes, [it for it in dict.fromkeys(outputs) if it in own], stand_in.array)
                return stand_in
    raise Unsupported("a branch might fail where it is not taken, and no inputs were found on which it surely runs")


def _guarded(
    op: Op, x: Tensor, taken: Tensor, stand_in: _StandIn, values_too: bool, sizes: dict[Dim, Tensor]
) -> Tensor:
    """`x` where the branch is taken, and its stand-in where not. `sizes` collects what each dynamic size becomes."""
    value, y = x._value, x
    if value.is_constant:
        return x
    for axis, dim in enumerate(x.shape):
        if isinstance(dim, str):
            size = sizes.setdefault(dim, op.Where(taken, x.size(axis), stand_in.sizes[dim]))
            y = y.pad({axis: (0, stand_in.sizes[dim])}).slice(axis, 0, size)
    if y is not x:
        y._value.shape = op._shape_of([sizes[dim] if isinstance(dim, str) else dim for dim in x.shape])
    return op.Where(taken, y, stand_in.content(value)) if values_too or value.sizes is not None else y


def _branch(bodies: Bodies, graph: ir.Graph, taken: Tensor) -> tuple[list[Any], list[Any]]:
    """Its results, and those that it has without stand-ins, whose sizes have the model's names."""
    with bodies.recording() as nodes:
        plain = bodies.inlined(graph, [])
    nodes = needed(nodes, set(values_of(plain)))
    if not may_fail(nodes):
        return plain, plain
    stand_in, values_too = _harmless(bodies, nodes, values_of(plain)), any(map(_may_fail_on_values, nodes))
    sizes: dict[Dim, Tensor] = {}

    def guarded(x: Tensor) -> Tensor:
        return _guarded(bodies.op, x, taken, stand_in, values_too, sizes)

    return bodies.inlined(graph, [], {value: each(x, guarded, Tensor) for value, x in bodies.captured.items()}), plain


def _slice_of_both(op: Op, first: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """One of two vectors."""
    return op.concat([a, b]).slice(
        0, op.Where(first, 0, op.tensor(a.size(0))), a.size(0) + op.Where(first, 0, op.tensor(b.size(0)))
    )


def either(op: Op, first: Tensor, a: Any, b: Any) -> Any:
    """`a` if the scalar `first` holds, or else `b`: tensors of any shapes, or lists of as many of them."""
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return [either(op, first, *pair) for pair in zip(a, b)]
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or a._value.other_type or b._value.other_type:
        raise Unsupported("data decides the length of a sequence that it gives")
    if a.shape == b.shape:
        return a if a == b else op.Where(first, a, b)
    if a.rank != b.rank and op.allows("If"):  # a runtime that takes other Ifs needs to know each rank
        raise Unsupported("data decides the rank of its result")
    flat = _slice_of_both(op, first, a.reshape([a.numel]), b.reshape([b.numel]))
    if a.rank == b.rank:
        return flat.reshape([m if m == n else op.Where(first, op.tensor(m), n) for m, n in zip(a.sizes, b.sizes)])
    shape = _slice_of_both(op, first, op.tensor(a.sizes, np.int64), op.tensor(b.sizes, np.int64))
    return op.Reshape(flat, shape, allowzero=1 if op.opset >= 14 else None)


def _in_one_rank(result: ir.Value, a: Any, b: Any) -> tuple[Any, Any]:
    """Paddle's flags are scalars in one branch and vectors in the other, until an addition makes vectors of both."""
    if isinstance(a, Tensor) and isinstance(b, Tensor) and {*a.shape, *b.shape} == {1}:
        rank = max(a.rank, b.rank)
        if _is_broadcast_to(result, rank):
            return a.reshape([1] * rank), b.reshape([1] * rank)
    return a, b


def _is_broadcast_to(value: ir.Value, rank: int) -> bool:
    """Whether only elementwise nodes read it, until it meets a constant of at least this rank."""
    pending, seen = [value], {value}
    while pending:
        if (value := pending.pop()).is_graph_output():
            return False
        for user, _ in value.uses():
            if user.domain or user.op_type not in ELEMENTWISE:
                return False
            constants = (ir.convenience.get_const_tensor(it) for it in user.inputs if it)
            if all(it is None or len(it.shape) < rank for it in constants) and user.outputs[0] not in seen:
                seen.add(user.outputs[0])
                pending.append(user.outputs[0])
    return True


def selected(bodies: Bodies, node: ir.Node, inputs: Sequence[Any]) -> list[Any]:
    op, attributes, condition = bodies.op, attributes_of(node), inputs[0].reshape([])
    if (known := bodies.content(inputs[0])) is not None:
        return bodies.inlined(attributes["then_branch" if known.all() else "else_branch"], [])
    yes, plain_yes = _branch(bodies, attributes["then_branch"], condition)
    no, plain_no = _branch(bodies, attributes["else_branch"], ~condition)
    pairs = [_in_one_rank(*it) if bodies.is_inlined else it[1:] for it in zip(node.outputs, yes, no)]
    results = [either(op, condition, *pair) for pair in pairs]
    for result, a, b in zip(*map(leaves, (results, plain_yes, plain_no))):
        if a.rank == b.rank:  # a size that both branches have is the result's
            op._shaped(result, tuple(m if m == n else -1 for m, n in zip(a.shape, b.shape)))
    return results
