"""Graphs that nobody chose, each with flags, and with the outputs that a rewrite of it must give."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from hypothesis import assume
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from random_steps import LAYOUTS, NEEDED, STEPS, WORLDS, Builder, Misfit, Value, free_names
from random_verdict import difference, session_of

BASIC = """Abs Add And ArgMax AveragePool Cast Concat Constant Conv Cos Div Equal Exp Expand Floor Gather Greater
    Identity Less Log MatMul Max MaxPool Min Mul Neg Not Or Pad Pow ReduceMax ReduceSum Relu Reshape Sigmoid Sin Slice
    Softmax Sqrt Sub Tanh Transpose Where"""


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
        sessions = [session_of(trial.model, optimise) for optimise in (False, True)]
    except Exception:  # the binding's own types share no base
        return trial.only_in([world for world in trial.feeds if world in NEEDED])

    def agrees(world):
        try:
            return not any(difference(it.run(None, trial.feeds[world]), trial.wanted[world]) for it in sessions)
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
