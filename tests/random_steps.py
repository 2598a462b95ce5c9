"""The steps by which a random graph grows.

Each value carries its content in several worlds, which are sets of input sizes, so a step knows what fits, and a
world in which it fails is dropped. Inputs lie on a grid of eighths. A value that stays on a grid is `exact`, and only
such a value meets a comparison or a rounding, so no result hangs on a last bit.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

# The size of each dynamic axis. The second input calls its length `n` too, as careless exports do, but it is `m`.
WORLDS = [
    {"b": 2, "n": 6, "m": 6, "w": 5},
    {"b": 3, "n": 13, "m": 13, "w": 18},
    {"b": 1, "n": 1, "m": 1, "w": 1},
    {"b": 1, "n": 41, "m": 41, "w": 2},
    {"b": 5, "n": 4, "m": 9, "w": 4},
    {"b": 4, "n": 7, "m": 1, "w": 3},
    {"b": 0, "n": 4, "m": 4, "w": 3},
    {"b": 2, "n": 0, "m": 0, "w": 3},
    {"b": 0, "n": 0, "m": 0, "w": 2},
]
NEEDED = {0, 1}  # the worlds in which every graph runs
LAYOUTS = [["b", "n"], ["b", "n", 4], ["b", 4, "n"], ["b", 4, "n", "w"]]
END = 2**63 - 1


class Misfit(Exception):
    """A step does not fit the values that it was given."""


@dataclass(eq=False)
class Value:
    name: str
    worlds: dict[int, np.ndarray]
    exact: bool = True

    @property
    def rank(self):
        return self.worlds[0].ndim

    @property
    def dtype(self):
        return self.worlds[0].dtype

    def static(self, axis):
        sizes = {array.shape[axis] for array in self.worlds.values()}
        if len(sizes) > 1:
            raise Misfit
        return sizes.pop()

    def info(self, shape=None):
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


class Builder:
    def __init__(self, draw, opset):
        self.draw, self.opset = draw, opset
        self.random = np.random.default_rng(draw(st.integers(0, 9)))
        self.nodes, self.weights, self.values = [], [], {}

    def one_of(self, *options):
        return self.draw(st.sampled_from(options))

    def axis_of(self, x):
        return self.one_of(*range(x.rank), -1)

    def grid(self, shape, dtype):
        return np.asarray(self.random.integers(-24, 25, shape) / 8, dtype)

    def value(self, worlds, exact=True):
        name = f"t{len(self.values)}"
        self.values[name] = Value(name, worlds, exact)
        return self.values[name]

    def constant(self, content):
        value = self.value(dict.fromkeys(range(len(WORLDS)), np.asarray(content)))
        self.weights.append(numpy_helper.from_array(value.worlds[0], value.name))
        return value

    def like(self, x, content):
        return self.constant(np.asarray(content, x.dtype))

    def node(self, op_type, *given, exact=True, results=1, **attributes):
        """Appends a node and computes it. `exact` says whether it keeps a value on a grid."""
        if not onnx.defs.has(op_type, self.opset):
            raise Misfit
        if "axes" in attributes and "axes" not in onnx.defs.get_schema(op_type, self.opset).attributes:
            given = (*given, attributes.pop("axes"))
        inputs = [it if isinstance(it, Value) else self.constant(it) for it in given]
        outputs = [self.value({}, exact and all(it.exact for it in inputs)) for _ in range(results)]
        node = helper.make_node(op_type, [it.name for it in inputs], [it.name for it in outputs], **attributes)
        self._compute(node, outputs)
        self.nodes.append(node)
        return outputs[0] if results == 1 else outputs

    def _compute(self, node, outputs):
        read = [self.values[name] for name in free_names([node])]
        graph = helper.make_graph([node], "step", [it.info() for it in read], [])
        evaluator = ReferenceEvaluator(graph, opsets={"": self.opset})
        for world in set(range(len(WORLDS))).intersection(*(it.worlds for it in read)):
            feeds = {it.name: it.worlds[world] for it in read}
            try:
                with warnings.catch_warnings(action="ignore"):
                    arrays = [np.asarray(it) for it in evaluator.run(list(node.output), feeds)]
            except Exception:  # the evaluator raises whatever NumPy did
                continue
            # Where a computed 0 copied another size, the graph no longer does what its author meant.
            is_ambiguous = node.op_type == "Reshape" and not arrays[0].size
            is_ambiguous = is_ambiguous and list(arrays[0].shape) != list(feeds[node.input[1]])
            if not is_ambiguous and all(it.size < 20000 and (abs(it.astype(float)) < 4096).all() for it in arrays):
                for output, array in zip(outputs, arrays):
                    output.worlds[world] = array
        for output in outputs:
            if not output.worlds.keys() >= NEEDED or not all(output.worlds[it].size for it in NEEDED):
                raise Misfit
            if len({it.ndim for it in output.worlds.values()}) > 1 or output.rank > 5:
                raise Misfit

    def size(self, x, axis):
        """As a vector of one element."""
        if self.one_of(True, False):
            return self.node("Gather", self.node("Shape", x), [axis])
        return self.node("Unsqueeze", self.node("Gather", self.node("Shape", x), axis), axes=[0])

    def subgraph(self, inputs, build):
        outer, self.nodes = self.nodes, []
        try:
            results = [self.node("Identity", it) for it in build()]
            infos = [it.info([] if it.dtype.kind != "f" else None) for it in inputs]
            return helper.make_graph(self.nodes, "body", infos, [it.info() for it in results]), results
        finally:
            self.nodes = outer


def free_names(nodes):
    """What the nodes read from outside."""
    found, made = {}, set()
    for node in nodes:
        found |= dict.fromkeys(name for name in node.input if name not in made)
        for graph in (it.g for it in node.attribute if it.HasField("g")):
            own = made | {it.name for it in graph.input}
            found |= dict.fromkeys(name for name in free_names(graph.node) if name not in own)
        made.update(node.output)
    return list(found)


# Steps. Each takes two floats of the graph so far, which may be the same, and gives a new one.


def smooth(b, x, y):
    return b.node(b.one_of("Tanh", "Sigmoid", "Erf", "Softsign", "Elu", "HardSwish", "Mish", "Atan"), x, exact=False)


def piecewise(b, x, y):
    return b.node(b.one_of("Relu", "Abs", "Neg", "Identity", *["Floor", "Ceil", "Round", "Sign"] * x.exact), x)


def combined(b, x, y):
    other = b.one_of(y, y, None) or b.like(x, b.one_of(0, 1, 0.5, b.grid([1] * x.rank, float)))
    operands = b.draw(st.permutations([x, other]))
    if (op_type := b.one_of("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean")) in ("Max", "Min", "Sum"):
        operands += [x] * b.one_of(0, 1, 3)
    return b.node(op_type, *operands, exact=op_type != "Mul")


def reshaped(b, x, y):
    sizes, at = [b.size(x, axis) for axis in range(x.rank)], b.one_of(*range(x.rank))
    how, allowzero = b.one_of("merge", "split", "swap"), b.opset >= 14 and b.one_of(False, True)
    if how == "merge":
        sizes[at : at + 2] = [b.node("Mul", sizes[at], b.size(x, at + 1))]
    elif how == "split":
        sizes[at : at + 1] = [b.constant([2]), b.node("Div", sizes[at], [2])]
    else:
        sizes[at:] = sizes[at:][::-1]
    if at and not allowzero and b.one_of(False, True):
        sizes[0] = b.constant([0])
    return b.node("Reshape", x, b.node("Concat", *sizes, axis=0), **{"allowzero": 1} if allowzero else {})


def viewed(b, x, y):
    op_type, axis = b.one_of("Unsqueeze", "Squeeze", "Flatten", "Transpose", "Tile", "Expand"), b.axis_of(x)
    if op_type == "Transpose":
        return b.node(op_type, x, perm=b.draw(st.permutations(range(x.rank))))
    if op_type == "Tile":
        return b.node(op_type, x, [b.one_of(1, 2) for _ in range(x.rank)])
    if op_type == "Expand":
        return b.node(op_type, x, b.node("Shape", y))
    return b.node(op_type, x, **{"axis": axis} if op_type == "Flatten" else {"axes": [axis]})


def sliced(b, x, y):
    axis, step = b.axis_of(x), b.one_of(1, 2, -1)
    start, end = b.one_of(0, 1, -2), b.one_of(END, -1, 3, 20)
    if step < 0:
        start, end = b.one_of(-1, 2), b.one_of(-END, 0)
    end = b.one_of([end], [end], None) or b.node("Sub", b.size(y, -1), [1])
    return b.node("Slice", x, [start], end, [axis], [step])


def joined(b, x, y):
    axis = b.axis_of(x)
    whole = b.node("Concat", *b.draw(st.lists(st.sampled_from([x, y]), min_size=1, max_size=5)), axis=axis)
    if b.one_of(True, False):
        return whole
    if b.opset < 18:  # where the parts must be equal
        whole = b.node("Concat", whole, whole, axis=axis)
    return b.one_of(*b.node("Split", whole, axis=axis, results=2, **{"num_outputs": 2} if b.opset >= 18 else {}))


def padded(b, x, y):
    pads = [b.one_of(0, 0, 1, 2) for _ in range(2 * x.rank)]
    return b.node("Pad", x, pads, mode=b.one_of("constant", "edge"))


def reduced(b, x, y):
    kind = b.one_of("Sum", "Max", "Min", "L1", "Mean", "L2", "SumSquare", "LogSumExp")
    exact = kind in ("Sum", "Max", "Min", "L1")
    return b.node(f"Reduce{kind}", x, axes=[b.axis_of(x)], keepdims=b.one_of(0, 1), exact=exact)


def along_an_axis(b, x, y):
    axis = b.axis_of(x)
    how = b.one_of("Softmax", "LogSoftmax", "CumSum", "TopK", "Trilu", *["ArgMax", "Hardmax"] * x.exact)
    if how == "CumSum":
        return b.node(how, x, axis, reverse=b.one_of(0, 1), exclusive=b.one_of(0, 1))
    if how == "TopK":
        return b.node(how, x, b.node("Min", b.size(x, axis), [2]), axis=axis, results=2)[0]
    if how == "Trilu":
        return b.node(how, x, upper=b.one_of(0, 1))
    if how == "ArgMax":
        return b.node("GatherElements", x, b.node(how, x, axis=axis), axis=axis)
    return b.node(how, x, axis=axis if b.opset >= 13 else -1, exact=False)


def selected(b, x, y):
    if not (x.exact and y.exact):
        raise Misfit
    condition = b.node(b.one_of("Less", "Equal", "GreaterOrEqual"), x, b.one_of(y, None) or b.like(x, 0.5))
    return b.node("Where", condition, x, y)


def through_integers(b, x, y):
    if not x.exact:
        raise Misfit
    whole = b.node("Cast", x, to=b.one_of(onnx.TensorProto.INT32, onnx.TensorProto.INT64))
    whole = b.one_of(whole, None) or b.node("Cast", whole, to=onnx.TensorProto.INT64)
    result = b.node(b.one_of("Add", "Mul", "Div", "Mod", "Max"), whole, b.like(whole, b.one_of(2, -3)))
    return b.node("Cast", result, to=helper.np_dtype_to_tensor_dtype(x.dtype))


def dense(b, x, y):
    product = b.node("MatMul", x, b.grid([x.static(-1), 4], x.dtype), exact=False)
    return b.node("Add", product, b.grid(b.one_of([4], [1, 4], []), x.dtype))


def windowed(b, x, y):
    if (spatial := x.rank - 2) not in (1, 2):
        raise Misfit
    kernel, op_type = b.one_of(1, 2, 3), b.one_of("Conv", "Conv", "MaxPool", "AveragePool", "GlobalAveragePool")
    window = {"kernel_shape": [kernel] * spatial, "strides": [b.one_of(1, 2)] * spatial}
    window["pads"] = [b.one_of(0, kernel // 2)] * 2 * spatial
    if op_type != "Conv":
        return b.node(op_type, x, exact=False, **{} if op_type.startswith("Global") else window)
    z = b.node("Conv", x, b.grid([2, x.static(1), *window["kernel_shape"]], x.dtype), exact=False, **window)
    return b.node(b.one_of("Mul", "Add"), z, b.grid([2, *[1] * spatial], x.dtype))


def normed(b, x, y):
    if b.one_of(True, False):
        return b.node("LayerNormalization", x, b.grid([x.static(-1)], x.dtype), epsilon=0.1, exact=False)
    if not x.exact:
        raise Misfit
    tiny = b.node("Mul", x, b.like(x, b.one_of(1, 2.0**-44)))
    norm = b.node(b.one_of("ReduceL1", "ReduceL2"), tiny, axes=[-1], exact=False)
    return b.node("Div", tiny, b.node("Max", norm, b.like(x, 1e-12)))


def branching(b, x, y):
    if x.exact and b.one_of(True, False):
        condition = b.node("Greater", b.node("ReduceSum", x, keepdims=0), b.like(x, 0))
    else:
        condition = b.node("Greater", b.node("Gather", b.node("Shape", x), b.axis_of(x)), b.one_of(1, 5))
    (yes, (first,)), (no, (second,)) = (b.subgraph([], lambda: [b.one_of(*PLAIN)(b, x, y)]) for _ in range(2))
    if first.rank != second.rank:
        raise Misfit
    return b.node("If", condition, then_branch=yes, else_branch=no, exact=first.exact and second.exact)


def looping(b, x, y):
    turn, going = (b.value(dict.fromkeys(x.worlds, np.array(it))) for it in (0, True))
    state = b.value(x.worlds, exact=False)
    step = b.one_of(smooth, combined, joined, padded, sliced, looping)
    body, (_, after) = b.subgraph([turn, going, state], lambda: [going, step(b, state, y)])
    if after.rank != x.rank:
        raise Misfit
    return b.node("Loop", b.one_of(2, 1, 3), True, x, body=body, exact=False)


PLAIN = [
    *(smooth, piecewise, combined, reshaped, viewed, sliced, joined, padded, reduced),
    *(along_an_axis, selected, through_integers, dense, windowed, normed),
]
STEPS = [*PLAIN, combined, reshaped, viewed, branching, looping]
