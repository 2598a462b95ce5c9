"""Tries each signature that stays on the hard values that can reach it, and avoids it where the runtime is wrong.

Ranges say what can reach a node. Behind a norm or a table no input can drive a value far, but intervals grow with each
layer; so there a value is taken to stay within a margin of what was seen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...check.allowances import Allowance, Ledger
from ...check.hard_values import FLAT, FLOATS, INTEGERS, PAST_53_BITS, HardValues, Strain, sets_for
from ...check.tolerance import peak_of
from ...graph.nodes import RANDOM, Node, Value
from ...graph.parts import results_of
from ...graph.ranges import Range, Ranges, around, index_ranges, may_be_flat
from ...graph.signature import Signature, signature_of
from ...graph.traits import COMPARISONS, MEASURES, MOVERS, NORMS
from ...graph.traversal import label
from ...record import Unchecked
from ...runtimes.failures import CannotLoad, Rejected
from ..answers import OUT_OF_BUDGET, Answer, Refused, Right, Wrong
from ..candidate import Candidate, Context, Proposal, Repair, avoiding, for_values
from ..outcome import Outcome, Unmended
from ..probes import Known, Probe

# Besides those that only move elements: operators whose input is or decides a size. Nor does a sum care what it sums.
_INDIFFERENT = MOVERS | RANDOM | MEASURES | {"ConstantOfShape", "Range", "Where"}
_UNDEFINED_OUT_OF_RANGE = ("Cast", "CastLike", "DynamicQuantizeLinear", "QuantizeLinear", "Window", "Matrix")
_LINEAR = """Add AveragePool BatchNormalization Conv ConvTranspose Div Einsum Gemm GlobalAveragePool MatMul MaxPool Mul
    Neg ReduceMean ReduceSum Relu Resize Sub"""
_OF_TWO = COMPARISONS | {"Add", "Div", "Max", "Min", "Mod", "Mul", "Sub"}
_LARGEST = 2**16  # elements of all that a node reads
_MARGIN = 4
_HALF = Range(1e-4, 250)  # the magnitudes that float16 holds with all its digits, and whose squares it holds
_NOT_ASKED = Right()


@dataclass(frozen=True)
class _Trial:
    """One node on some sets of hard values, for all the `nodes` of its signature that the same sets can reach."""

    nodes: Sequence[Node]
    sets: Sequence[HardValues]
    probe: Probe
    answer: Answer = _NOT_ASKED

    @property
    def words(self) -> str:
        assert isinstance(self.answer, Wrong)
        return f"on {self.sets[self.answer.feed].name}, {self.answer.words}"


def right_on_them(best: Candidate, context: Context) -> Iterator[Proposal]:
    """All that fail at once, and then each alone, in case one's other form is refused."""
    faults, sources = _new_faults(best, context)
    if not faults:
        return
    together = _with_what_they_become(best, context)
    yield together
    if len(together.repairs) == 1:
        return
    for signature, words in faults.items():
        yield for_values(avoiding(best.attempt, {signature: words}, context.oracle.name, only_in=sources))


def _with_what_they_become(best: Candidate, context: Context) -> Proposal:
    """A plainer form often has the same fault. Probes show that at less cost than the whole model."""
    latest, repairs = best, list[Repair]()
    while not latest.attempt.transformed.is_blocked:
        faults, sources = _new_faults(latest, context)
        if not faults:
            break
        proposal = for_values(avoiding(latest.attempt, faults, context.oracle.name, only_in=sources))
        repairs += proposal.repairs
        latest = replace(best, attempt=context.attempt(proposal.plan))
    return Proposal(proposal.plan, repairs)


def _new_faults(best: Candidate, context: Context) -> tuple[dict[Signature, str], dict[Signature, frozenset[str]]]:
    """For each signature that is not avoided yet: how it is wrong, and for which nodes of the original."""
    faults: dict[Signature, str] = {}
    sources: dict[Signature, frozenset[str]] = {}
    for trial in (it for it in context.learned(best, "hard values", _trials) if isinstance(it.answer, Wrong)):
        signature, names = signature_of(trial.nodes[0]), {label(node.source) for node in trial.nodes}
        known = best.plan.choices.avoided.get(signature)
        if known and (known.sources is None or names <= known.sources):
            continue
        faults.setdefault(signature, trial.words)
        sources[signature] = sources.get(signature, (known and known.sources) or frozenset()) | names
    return faults, sources


def with_what_is_left(outcome: Outcome, best: Candidate, context: Context) -> Outcome:
    """A fault on an ordinary value is a refusal, and one on an extreme value is stated."""
    context.oracle.reserve(0.2)
    used, notes, unchecked = Ledger(), list(outcome.notes), list(outcome.unchecked)
    for trial in context.learned(best, "hard values", _trials):
        node, answer = trial.nodes[0], trial.answer
        if isinstance(answer, Wrong) and trial.sets[answer.feed] is FLAT:
            fault = replace(answer, words=trial.words, comparison=replace(answer.comparison, problem=trial.words))
            return replace(
                outcome, unmended=Unmended(fault, node, replace(trial.probe, feeds=[trial.probe.feeds[answer.feed]]))
            )
        if isinstance(answer, Wrong):
            used.add(Allowance.EXTREME_VALUES, label(node.source))
            notes.append(f"{outcome.name} passed, but its {node.op_type} is wrong {trial.words}")
        elif isinstance(answer, Refused):
            used.add(Allowance.NOT_ALONE, label(node.source))
        elif answer is OUT_OF_BUDGET:
            unchecked.append(Unchecked(f"{node.op_type} on hard values in {outcome.name}", OUT_OF_BUDGET.why))
    return replace(outcome, notes=notes, allowed=[*outcome.allowed, *used], unchecked=unchecked)


def _trials(best: Candidate, context: Context) -> list[_Trial]:
    trials = _unasked(best, context) if context.oracle.runtime.computes else []
    answers = context.oracle.ask([trial.probe for trial in trials])
    return [replace(trial, answer=answer) for trial, answer in zip(trials, answers)]


def _unasked(best: Candidate, context: Context) -> list[_Trial]:
    cutter, run = best.attempt.cutter, context.run_of(best)
    ranges, groups = Ranges(index_ranges(cutter.nodes)), dict[object, list[Node]]()
    for node in cutter.nodes:
        if _is_at_risk(node) and node.outputs[0] not in cutter.sizes and (varied := _varied(node, cutter.sizes)):
            reach = [ranges[value] for value in varied]
            is_flat = node.op_type in NORMS and may_be_flat(varied[0])
            groups.setdefault((signature_of(node), *map(_class_of, reach), is_flat), []).append(node)
    if run is None or not groups:
        return []
    context.options.progress(f"trying hard values in {context.oracle.name}", 0, 1)
    wanted = [value for nodes in groups.values() for value in cutter.inputs_of(nodes[:1])]
    try:
        known = cutter.traced(cutter.nodes, wanted, cutter.fed(run.feeds))
    except (CannotLoad, Rejected):
        return []
    return [trial for nodes in groups.values() if (trial := _trial(nodes, best, context, known, ranges))]


def _is_at_risk(node: Node) -> bool:
    first = node.inputs[0] if node.inputs else None
    if first is None or first.dtype is None or node.subgraphs or (node.kept and node.source.domain):
        return False
    if node.op_type in _INDIFFERENT or node.op_type.endswith(_UNDEFINED_OUT_OF_RANGE):
        return False
    return first.dtype.kind == "i" or (first.dtype.kind == "f" and node.op_type not in _LINEAR.split())


def _varied(node: Node, sizes: set[Value]) -> list[Value]:
    operands = node.inputs[: 2 if node.op_type in _OF_TWO else 1]
    varied = [value for value in operands if value and not value.is_constant and value not in sizes]
    is_integer = any(np.dtype(value.dtype).kind == "i" for value in varied)
    return varied[:1] if is_integer else varied  # a product of two would overflow 32 bits


def _class_of(reach: Range) -> object:
    return reach.low < 0, reach.high > 0, reach.peak > 2**29


def _trial(nodes: Sequence[Node], best: Candidate, context: Context, known: Known, ranges: Ranges) -> _Trial | None:
    cutter, node = best.attempt.cutter, nodes[0]
    inputs, varied = cutter.inputs_of([node]), _varied(node, cutter.sizes)
    if not all(isinstance(known[value], np.ndarray) for value in inputs):
        return None
    arrays = {value: known[value] for value in inputs}
    if len(inputs) == 1 and (only := arrays[inputs[0]]).size > _LARGEST:  # weights depend on the last axis at most
        arrays = {inputs[0]: only[(slice(8),) * (only.ndim - 1)]}
    weights = sum(value.count or 0 for value in node.inputs if value and value.is_stored)
    family = sets_for(arrays[varied[0]])
    if sum(array.size for array in arrays.values()) + weights > _LARGEST or family not in (FLOATS, INTEGERS):
        return None
    sets = [it for it in family if it.strain in (Strain.EXACT, Strain.EXTREME) and it is not PAST_53_BITS]
    if node.op_type in NORMS and may_be_flat(varied[0]):
        sets.insert(0, FLAT)
    reach = {value: _reach(ranges[value], known[value]) for value in varied}
    random, in_half = np.random.default_rng(0), context.oracle.runtime.precision == "float16"
    draws = {it: {value: _drawn(it, arrays[value], reach[value], in_half, random) for value in varied} for it in sets}
    draws = {it: drawn for it, drawn in draws.items() if all(array is not None for array in drawn.values())}
    if not draws:
        return None
    probe = cutter.probe([node], results_of(node), *(arrays | drawn for drawn in draws.values()), static=True)
    for dim in (dim for info in probe.model.graph.output for dim in info.type.tensor_type.shape.dim):
        dim.Clear()
    # Only the sets that ONNX Runtime takes.
    fit = [i for i, want in enumerate(probe.wanted) if want and all(getattr(it, "size", 0) for it in want.values())]
    hard = replace(probe, feeds=[probe.feeds[i] for i in fit], is_hard=True)
    return _Trial(nodes, [list(draws)[i] for i in fit], hard) if fit else None


def _reach(interval: Range, seen: Any) -> Range:
    if interval.peak == np.inf or seen.dtype.kind != "f":
        return interval
    return interval.within(around(_MARGIN * max(peak_of(seen), 5)))


def _drawn(values: HardValues, like: Any, reach: Range, in_half: bool, random: np.random.Generator) -> Any:
    """None if such values cannot reach the node, or the runtime's number format cannot hold them."""
    array = values.like(like, random)
    if reach.low >= 0 or reach.high <= 0:
        array = np.asarray(np.abs(array) if reach.low >= 0 else -np.abs(array))
    if in_half and not _HALF.holds(np.abs(array[array != 0])):
        return None
    return array if reach.holds(array) else None
