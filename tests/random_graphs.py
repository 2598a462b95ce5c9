"""Graphs that nobody chose, each with flags, and the property that a rewrite of one must have.

A graph grows a step at a time. Each value carries its content in several worlds, which are sets of input sizes, so a
step knows what fits, and a world in which it fails is dropped. Inputs lie on a grid of eighths. A value that stays on
a grid is `exact`, and only such a value meets a comparison or a rounding, so no result hangs on a last bit.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
import onnxruntime
from hypothesis import assume
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import rewriter

BASIC = """Abs Add And ArgMax AveragePool Cast Concat Constant Conv Cos Div Equal Exp Expand Floor Gather Greater
    Identity Less Log MatMul Max MaxPool Min Mul Neg Not Or Pad Pow ReduceMax ReduceSum Relu Reshape Sigmoid Sin Slice
    Softmax Sqrt Sub Tanh Transpose Where"""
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


@dataclass(frozen=True)
class Trial:
    """A model, the keywords to rewrite it with, and what the result must give on inputs that the check never sees."""

    model: onnx.ModelProto
    values: dict[str, Value] = field(repr=False)
    feeds: dict[int, dict[str, np.ndarray]] = field(repr=False)  # by world
    wanted: dict[int, dict[str, np.ndarray]] = field(repr=False)
    keywords: dict = field(default_factory=dict)

    def __repr__(self):
        return f"{onnx.printer.to_text(self.model)}\n{self.keywords}"

    def _repr_pretty_(self, printer, cycle):
        """Hypothesis would print every array."""
        printer.text(repr(self))

    def asking(self, **keywords):
        return replace(self, keywords=self.keywords | keywords)

    def only_in(self, worlds):
        return replace(self, feeds={world: it for world, it in self.feeds.items() if world in worlds})

    def converted(self, name, convert):
        """With one input or output in another form."""

        def each(worlds):
            return {world: it | {name: convert(it[name])} if name in it else it for world, it in worlds.items()}

        return replace(self, feeds=each(self.feeds), wanted=each(self.wanted))

    @property
    def interface(self):
        """An array for each input that callers must give, and for each output."""
        feeds, wanted = self.feeds[min(self.feeds)], self.wanted[min(self.feeds)]
        if self.is_cut:  # which may leave an input unread, and so removed
            return wanted
        return {name: it for name, it in (feeds | wanted).items() if it.ndim}

    @property
    def is_cut(self):
        return not self.keywords.keys().isdisjoint({"start_at", "end_at"})


@st.composite
def graphs(draw):
    b = Builder(draw, draw(st.integers(11, 23)))
    layout, dtype = b.one_of(*LAYOUTS), b.one_of(np.float32, np.float32, np.float32, np.float64)

    def drawn(dims):
        shapes = ([sizes.get(dim, dim) for dim in dims] for sizes in WORLDS)
        return b.value({world: b.grid(shape, dtype) for world, shape in enumerate(shapes)})

    pool = [drawn(["m" if dim == "n" else dim for dim in layout]), drawn(layout)]
    inputs = [it.info(layout) for it in pool]
    if b.one_of(False, True):  # an optional input, which every call overrides
        gain = drawn([])
        b.weights.append(numpy_helper.from_array(np.ones((), dtype), gain.name))
        inputs.append(gain.info([]))
        pool.append(b.node("Mul", pool[-1], gain))
    for _ in range(draw(st.integers(3, 14))):
        before = len(b.nodes)
        try:
            result = b.one_of(*STEPS)(b, b.one_of(pool[-1], pool[-1], b.one_of(*pool)), b.one_of(*pool))
            pool += [result] if result.rank else []
        except Misfit:
            del b.nodes[before:]
    assume(len(pool) > 3)
    return _trial(b, inputs, list(dict.fromkeys([pool[-1], b.one_of(*pool[3:])])))


def _trial(b, inputs, outputs):
    nodes, read = [], {it.name for it in outputs}
    for node in reversed(b.nodes):
        if not read.isdisjoint(node.output):
            nodes.insert(0, node)
            read.update(free_names([node]))
    inputs, weights = ([it for it in items if it.name in read] for items in (inputs, b.weights))
    graph = helper.make_graph(nodes, "random", inputs, [it.info([None] * it.rank) for it in outputs], weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", b.opset)])
    model.producer_name = "pytorch"
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError:
        assume(False)
    worlds = sorted(set.intersection(*(set(it.worlds) for it in outputs)))
    feeds = {world: {it.name: b.values[it.name].worlds[world] for it in inputs} for world in worlds}
    wanted = {world: {it.name: it.worlds[world] for it in outputs} for world in worlds}
    trial = _as_the_runtime_agrees(Trial(model, b.values, feeds, wanted))
    assume(trial.feeds.keys() >= NEEDED)
    return trial


def _as_the_runtime_agrees(trial):
    """Only the worlds in which ONNX Runtime agrees with the evaluator. If it lacks a kernel, the plain ones."""
    try:
        sessions = [_session(trial.model, optimise) for optimise in (False, True)]
    except Exception:  # the binding's own types share no base
        return trial.only_in([world for world in trial.feeds if world in NEEDED])

    def agrees(world):
        try:
            return not any(_difference(it.run(None, trial.feeds[world]), trial.wanted[world]) for it in sessions)
        except Exception:
            return False

    return trial.only_in(list(filter(agrees, trial.feeds)))


# Flags. Each takes a trial, and gives one that asks for more. One that changes the interface changes the data too.


def cut(draw, trial):
    made = [trial.values[name] for node in trial.model.graph.node for name in node.output]
    inner = [it for it in made if it.dtype.kind == "f" and it.rank and it.name not in trial.interface]
    if not inner:
        return trial
    value = draw(st.sampled_from(inner))
    arrays = {world: {value.name: value.worlds[world]} for world in trial.feeds}
    if draw(st.booleans()):
        return replace(trial.asking(end_at=[value.name]), wanted=arrays)
    return replace(trial.asking(start_at=[value.name]), feeds={it: trial.feeds[it] | arrays[it] for it in arrays})


def freed_batch(draw, trial):
    """The graph gets the fixed sizes of a world of one row. Three rows must then give what each gives alone."""
    world = 3
    if world not in trial.feeds or trial.keywords:
        return trial
    if any([axis for axis, size in enumerate(it.shape) if size == 1] != [0] for it in trial.wanted[world].values()):
        return trial
    model, first = onnx.ModelProto.FromString(trial.model.SerializeToString()), trial.feeds[world]
    for info in model.graph.input:
        for dim, size in zip(info.type.tensor_type.shape.dim, first[info.name].shape):
            dim.dim_value = size
    rows = [{name: it * sign if it.ndim else it for name, it in first.items()} for sign in (1, -1, 2)]
    with warnings.catch_warnings(action="ignore"):
        results = [ReferenceEvaluator(model).run(None, row) for row in rows]
    feeds = {name: np.concatenate([row[name] for row in rows]) if it.ndim else it for name, it in first.items()}
    wanted = dict(zip(trial.wanted[world], map(np.concatenate, zip(*results))))
    return replace(trial.asking(dynamic_batch=True), model=model, feeds={world: feeds}, wanted={world: wanted})


def other_layout(draw, trial):
    name = draw(st.sampled_from(list(trial.interface)))
    if trial.interface[name].ndim < 3:
        return trial
    keyword, axes = draw(st.sampled_from([("channels_first", (-1, 1)), ("channels_last", (1, -1))]))
    return trial.asking(**{keyword: [name]}).converted(name, lambda array: np.moveaxis(array, *axes))


def other_type(draw, trial):
    name = draw(st.sampled_from(list(trial.interface)))
    is_on_the_grid = name in {it.name for it in trial.model.graph.input}
    dtype = "float16" if is_on_the_grid else "float64"
    return trial.asking(io_type={name: dtype}).converted(name, lambda array: array.astype(dtype))


def static(draw, trial):
    world = draw(st.sampled_from(sorted(trial.feeds)[:2]))
    if trial.is_cut:
        return trial
    shapes = {name: array.shape for name, array in trial.feeds[world].items() if array.ndim}
    return trial.asking(static=True, shape=shapes).only_in([world])


def few_axes(draw, trial):
    ranks = [
        np.ndim(it) for world, feeds in trial.feeds.items() for it in (*feeds.values(), *trial.wanted[world].values())
    ]
    return trial.asking(max_rank=max(3, *ranks))


def forbidding(draw, trial):
    names = ["int64", *sorted({node.op_type for node in trial.model.graph.node})]
    return trial.asking(forbid=draw(st.lists(st.sampled_from(names), min_size=1, max_size=2)))


# With the odds against each. Those that change the interface come first, in the order in which they apply.
FLAGS: list[tuple[int, Callable[..., Trial]]] = [
    (7, cut),
    (2, freed_batch),
    (7, other_layout),
    (7, other_type),
    (1, lambda draw, trial: trial.asking(optimize=True)),
    (2, lambda draw, trial: trial.asking(opset=draw(st.integers(9, 23)))),
    (2, lambda draw, trial: trial.asking(only=[BASIC, *draw(st.sampled_from([[], ["max_inputs = 2"]]))])),
    (3, forbidding),
    (4, few_axes),
    (5, static),
]


@st.composite
def trials(draw):
    trial = draw(graphs())
    for odds, flag in FLAGS:
        if draw(st.sampled_from([*[False] * odds, True])):
            trial = flag(draw, trial)
    return trial


def verdict(trial):
    """The error of a refusal, or else "right". Raises AssertionError where the result is wrong."""
    try:
        with warnings.catch_warnings(action="ignore", category=rewriter.UncheckedWarning):
            result = rewriter.rewrite(trial.model, **trial.keywords).model
    except (rewriter.UnsupportedError, rewriter.CheckError) as refusal:
        return refusal
    onnx.checker.check_model(result, full_check=True)
    session, opened = _session(result, optimise=True), _opened(result)
    left = {it.name for it in result.graph.input}
    for world, feeds in trial.feeds.items():
        if trial.is_cut:
            feeds = {name: array for name, array in feeds.items() if name in left}
        problem = _difference(session.run(None, feeds), trial.wanted[world])
        assert not problem, f"at {WORLDS[world]}: {problem}"
        _require_true_shapes(result, opened.run(None, feeds))
    return "right"


def _session(model, optimise):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _opened(model):
    """A session that also gives every inner value, and is told no shape."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.graph.output.extend(copy.graph.value_info)
    del copy.graph.value_info[:]
    for info in copy.graph.output:
        info.type.tensor_type.ClearField("shape")
    return _session(copy, optimise=False)


def _require_true_shapes(model, arrays):
    """An output's names are the user's. Inside the graph, sizes of one name are equal."""
    named = {}
    for position, (info, array) in enumerate(zip((*model.graph.output, *model.graph.value_info), arrays)):
        dims = info.type.tensor_type.shape.dim
        for dim, size in zip(dims, array.shape, strict=info.type.tensor_type.HasField("shape")):
            declared = dim.dim_value if dim.HasField("dim_value") else size
            if dim.dim_param and position >= len(model.graph.output):
                declared = named.setdefault(dim.dim_param, size)
            assert declared == size, f"{info.name} is {array.shape}, against {helper.printable_type(info.type)}"


def _difference(got, wanted):
    for ours, theirs in zip(got, wanted.values(), strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}"
        tolerance = 1e-3 * max(1, abs(theirs).max(initial=0))
        if not (abs(ours - theirs) <= tolerance).all():
            return f"an error of {abs(ours - theirs).max()}"
    return None
