"""Tries the kinds that stay on hard values: all in one model, so that it costs the runtime one load and one run."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ..check.hard_values import FLOATS, INTEGERS, PAST_53_BITS, HardValues, Strain, sets_for
from ..check.outputs import OutputJudge
from ..check.tolerance import where_finite
from ..check.whole_model import WholeModel
from ..graph.kinds import Kind, kind_of_node
from ..graph.nodes import RANDOM, Node
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.kernels import MOVERS
from .answer import Failure
from .judge import Judge
from .probes import Cutter, Known, Probe, used_outputs

# Besides those that only move elements: operators whose input is or decides a size. Nor does a sum care what it sums.
_INDIFFERENT = MOVERS | RANDOM | {"ConstantOfShape", "Range", "Shape", "Size", "Where"}
_UNDEFINED_OUT_OF_RANGE = ("Cast", "CastLike", "DynamicQuantizeLinear", "QuantizeLinear")
_LINEAR = """Add AveragePool BatchNormalization Conv ConvTranspose Div Einsum Gemm GlobalAveragePool MatMul MaxPool Mul
    Neg ReduceMean ReduceSum Relu Resize Sub"""
_OF_TWO = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Sub"
_LARGEST = 2**16  # elements of all that a node reads
_LOOSENESS = 100  # this looks for gross faults; runtimes approximate their functions


def on_hard_values(judge: Judge, cutter: Cutter, known: Known, tried: set[Kind]) -> dict[Kind, Failure]:
    """The kinds that give wrong values. `tried` gains those that were asked about."""
    nodes = {
        kind: it for it in reversed(cutter.nodes) if _is_at_risk(it, cutter) and (kind := kind_of_node(it)) not in tried
    }
    tried.update(nodes)
    try:
        known = cutter.traced(cutter.nodes, (it for node in nodes.values() for it in cutter.inputs_of([node])), known)
    except (CannotLoad, Rejected):
        return {}
    cases = [(kind, *case) for kind, node in nodes.items() for case in _cases(cutter, node, known)]
    if not cases:
        return {}
    together = _merged([probe for _, _, probe, _ in cases])
    got = judge.run(judge.written(together), together.feed, [info.name for info in together.model.graph.output])
    if isinstance(got, Failure):  # the model itself ran, so this says nothing about it
        return {}
    found: dict[Kind, Failure] = {}
    for number, (kind, values, probe, want) in enumerate(cases):
        ours = {name: _where_fair(np.asarray(got[f"c{number}_{name}"]), array) for name, array in want.items()}
        strict = judge.for_one_node(probe)
        loose = OutputJudge(
            replace(strict.tolerance, looseness=_LOOSENESS, noise=1e-3, is_foreign=False), strict.is_quantised
        )
        failure = judge.compare(ours, want, lambda want=want: dict.fromkeys(want, 0.0), loose)  # type: ignore[misc]
        if isinstance(failure, Failure):
            found.setdefault(kind, replace(failure, words=f"on {values.name}, {failure.words}"))
    return found


def _where_fair(got: Any, want: Any) -> Any:
    """`got`, but right wherever the result is not finite or needs 64 bits, which many runtimes never promise."""
    if got.size != want.size or got.dtype == object:
        return got
    got = got.reshape(want.shape)
    if want.dtype.kind in "iu" and got.dtype.kind in "iu":
        return np.where(np.abs(want.astype(float)) < 2**31, got.astype(want.dtype), want)
    return where_finite([got], [want])[0]


def _is_at_risk(node: Node, cutter: Cutter) -> bool:
    first = node.inputs[0] if node.inputs else None
    if first is None or first.dtype is None or node.subgraphs or node.op_type in _INDIFFERENT:
        return False
    if (
        node.outputs[0] in cutter.sizes
        or node.op_type.endswith(("Window", "Matrix", *_UNDEFINED_OUT_OF_RANGE))
        or node.source.domain
    ):
        return False
    return first.dtype.kind == "i" or (first.dtype.kind == "f" and node.op_type not in _LINEAR.split())


def _cases(cutter: Cutter, node: Node, known: Known) -> Iterator[tuple[HardValues, Probe, dict[str, Any]]]:
    """The node on each set of hard values that ONNX Runtime takes, with its results there."""
    random, inputs = np.random.default_rng(0), cutter.inputs_of([node])
    varied = [
        it for it in node.inputs[: 1 + (node.op_type in _OF_TWO.split())] if it in inputs and it not in cutter.sizes
    ]
    if not varied or not all(isinstance(known[it], np.ndarray) for it in inputs):
        return
    arrays = {value: known[value] for value in inputs}
    if len(inputs) == 1 and arrays[inputs[0]].size > _LARGEST:  # the last axis is the one that weights depend on
        arrays = {inputs[0]: arrays[inputs[0]][(slice(8),) * (arrays[inputs[0]].ndim - 1)]}
    if (
        sum(it.size for it in arrays.values()) + sum(it.count or 0 for it in node.inputs if it and it.is_stored)
        > _LARGEST
    ):
        return
    varied = varied[:1] if known[varied[0]].dtype.kind == "i" else varied  # a product of two would overflow 32 bits
    family = sets_for(known[varied[0]])
    for values in family if family in (FLOATS, INTEGERS) else ():
        if values.strain in (Strain.EXACT, Strain.EXTREME) and values is not PAST_53_BITS:
            drawn = arrays | {value: values.like(arrays[value], random) for value in varied if value}
            probe = cutter.probe([node], used_outputs(node), drawn, static=True)
            for info in probe.model.graph.output:
                for dim in info.type.tensor_type.shape.dim:
                    dim.Clear()
            try:
                want = WholeModel(probe.model.SerializeToString(), {}).run(probe.feed)
            except (CannotLoad, Rejected):
                continue
            if all(isinstance(it, np.ndarray) and it.size for it in want.values()):
                yield values, probe, want


def _merged(probes: list[Probe]) -> Probe:
    model, feed = onnx.ModelProto(), dict[str, Any]()
    model.CopyFrom(probes[0].model)
    model.graph.Clear()
    for number, probe in enumerate(probes):
        model.graph.MergeFrom(onnx.compose.add_prefix_graph(probe.model.graph, f"c{number}_"))
        feed |= {f"c{number}_{name}": array for name, array in probe.feed.items()}
    return Probe(model, feed)
